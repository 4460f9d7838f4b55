"""The heading, the review and the plans in the report's files, from Python and the command line."""

import csv
import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pydicom.sr.codedict import codes

import energyseg as es
from energyseg.cli import main
from energyseg.io import get_dicom_series, read_segmentation
from energyseg.liver.options import PHASES
from energyseg.liver.outputs import render_html, save
from energyseg.liver.planning import Plan, Planner, Wedge
from energyseg.liver.report.details import LesionReview, ReportDetails
from energyseg.liver.segmentations import build_segmentation
from helpers.dicom import make_ct_slices, save_shuffled
from helpers.planning import make_box_findings


@pytest.fixture(scope="module")
def findings():
    return make_box_findings(((0, 0, 2), (0, -2, 0), (-2, 0, 0)))


@pytest.fixture
def run_liver(findings, tmp_path, monkeypatch):
    """Return a function that runs the command, with `findings` as the result of the analysis."""

    @functools.wraps(es.liver.analyse)
    def analyse(ct, **_):
        return replace(findings, dicom_series=get_dicom_series(ct))

    monkeypatch.setattr(es.liver, "analyse", analyse)
    monkeypatch.chdir(tmp_path)
    es.write(findings.study.scans[0], "ct.nii")
    return lambda *flags, scan="ct.nii": main(["liver", scan, "-o", "out", *flags])


def extract_text(html):
    return " ".join(re.sub(r"<[^>]*>|&nbsp;", " ", html.partition("</style>")[2]).split())


def read_reports():
    html = Path("out/report.html").read_text("utf-8")
    return json.loads(Path("out/report.json").read_text()), extract_text(html)


def test_command_records_heading_and_review(run_liver, findings):
    heading = ["--case-label", "Läb 7", "--date", "2 May", "--reader", "AB", "--known-diagnosis"]
    review = ["--accept", "2", "--reject", "1", "--lesion-diagnosis", "2==cyst"]
    assert run_liver(*heading, "CRC", *review) == 0
    report, text = read_reports()
    assert "Case Läb 7 Date 2 May Reader AB Known diagnosis CRC" in text
    assert (report["case_label"], report["known_diagnosis"]) == ("Läb 7", "CRC")
    assert "all reviewed · 1 rejected" in text and "unreviewed" not in text
    assert re.search(r"Lesion 1 \(\d+ mm, segment VIII, S [\d.]+ mm\) was rejected", text)
    assert "Lesion 2: =cyst (known)" in text and "From the images alone: indeterminate" in text
    assert [(n["number"], n["review"]) for n in report["lesions"]] == [(2, "accepted")]
    assert [(n["number"], n["review"]) for n in report["rejected_lesions"]] == [(1, "rejected")]
    assert report["liver"]["tumour_ml"] == pytest.approx(0.512)
    assert report["liver"]["volume_ml"] == pytest.approx(findings.liver.volume_ml)
    assert np.count_nonzero(es.read("out/labels.nii.gz").array == 2) == 4**3
    (row,) = csv.DictReader(Path("out/lesions.csv").read_text().splitlines())
    assert (row["review"], row["known_diagnosis"]) == ("accepted", "'=cyst")


def test_page_distinguishes_unreviewed_lesions_and_lists_edits(findings):
    review = LesionReview(True, edits=("outline edited",), corrected_signs=("washout",))
    text = extract_text(render_html(findings, ReportDetails(reviews={1: review}, edits=("Cut.",))))
    assert "1 unreviewed" in text and "accepted , edited" in text and "not a probability" in text
    assert "Lesion 1: outline edited; washout set by the reader. Cut." in text
    assert re.findall(r"slice \d+ of 38 · (\w+)", text) == ["accepted", "unreviewed"]


def test_user_text_stays_text(findings):
    text = '</style><script>"{{ 7 * 7 }}'
    details = ReportDetails(text, text, text, text, {1: LesionReview(False, text, (text,))})
    html = render_html(findings, replace(details, edits=(text,)))
    assert "<script" not in html and html.count("</style>") == 1
    assert html.count("&lt;script&gt;&#34;{{ 7 * 7 }}") == 9


def test_dicom_heading_appears_only_on_request(run_liver, findings):
    ct = findings.study.scans[0]
    slices = make_ct_slices(ct.with_array(ct.array[:6].astype(np.int16)), StudyDate="20240229")
    save_shuffled(Path("dicom"), slices)
    assert run_liver(scan="dicom") == 0
    assert "Case \N{EN DASH} Date \N{EN DASH}" in read_reports()[1]
    assert run_liver("--case-from-dicom", scan="dicom") == 0
    assert f"Case {slices[0].PatientID} Date 2024-02-29" in read_reports()[1]


def test_plans_state_tumour_left_behind_first(run_liver):
    plans = [Plan.from_resect("right hepatectomy"), Plan("Both", wedges=(Wedge((1,)), Wedge((2,))))]
    Path("plans.json").write_text(json.dumps({"plans": [{"plan": n.to_dict()} for n in plans]}))
    assert run_liver("--plans", "plans.json") == 0
    report, text = read_reports()
    assert [plan["tumour_left_ml"] for plan in report["plans"]] == [0.512, 0]
    assert text.index("Tumour left behind: 0.5 mL, of lesion 2") < text.index("Remnant")
    assert Path("out/report.html").read_text("utf-8").count('class="plan alert"') == 1


def test_resect_option_is_shown_as_plan(findings):
    html = render_html(replace(findings, options=replace(findings.options, resect="4b")))
    assert 'class="plan alert">Tumour left behind: 3.1 mL' in html and "Resected liver" in html


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--accept", "3"], "no lesion 3 to review. The lesions are: 1, 2."),
        (["--reject", "0"], "no lesion 0"),
        (["--accept", "1,2", "--reject", "2"], "Lesion 2 is in --accept and in --reject"),
        (["--reject", "1-2"], "such as 1,3"),
        (["--lesion-diagnosis", "cyst"], "such as 2=cyst"),
        (["--reader", "x" * 301], "301 characters"),
        (["--case-label", "M\udcfcller"], "UTF-8"),
        (["--case-from-dicom"], "not DICOM"),
        (["--plans", "ct.nii"], "Can't read plans"),
    ],
)
def test_invalid_flag_is_refused_without_output(run_liver, capsys, flags, message):
    assert run_liver(*flags) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_invalid_details_are_refused(findings, tmp_path):
    with pytest.raises(es.InputError, match="date must be a string, not int"):
        ReportDetails(date=2024)
    with pytest.raises(es.InputError, match="corrected_signs has 'wash'"):
        LesionReview(corrected_signs=("wash",))
    with pytest.raises(es.InputError, match="still count it"):
        save(findings, tmp_path, details=ReportDetails(rejected=findings.lesions[:1]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_six_lesions_in_four_phases_and_plan_print_on_three_pages(findings, tmp_path):
    study = findings.study
    phases = tuple(replace(study.phases[0], name=name) for name in PHASES)
    study = replace(study, phases=phases, scans=study.scans * 4)
    labels = np.minimum(findings.structures.array, 1)
    for number in range(1, 7):
        labels[16:22, 12:18, 9 * number : 9 * number + 6] = number + 1
    structures = findings.structures.with_array(labels)
    six = es.liver.measure(study.scans[0], structures, study, findings.options)
    plan = Planner.from_findings(six).evaluate(Plan.from_resect("right hepatectomy"))
    page, pdf = tmp_path / "report.html", tmp_path / "report.pdf"
    page.write_text(render_html(six, plans=[plan]), "utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-quic", "--disable-component-update", "--disable-sync"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={pdf}"]
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
    assert len(re.findall(rb"/Type /Page\b", pdf.read_bytes())) in (2, 3)


def test_anatomy_has_segments_and_veins_with_standard_codes(findings, tmp_path):
    save(findings, tmp_path)
    anatomy = read_segmentation(tmp_path / "anatomy.seg.nrrd")
    numerals = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII")
    keywords = [*(f"CouinaudHepaticSegment{n}" for n in numerals), "PortalVein", "HepaticVein"]
    masks = [findings.couinaud.array == n for n in range(1, 9)]
    masks += [findings.veins.array == n for n in (1, 2)]
    assert anatomy.layers.grid.matches(findings.structures.grid)
    for segment, keyword, mask in zip(anatomy.segments, keywords, masks, strict=True):
        code = getattr(codes.SCT, keyword)
        assert segment.terminology.split("~")[2] == f"SCT^{code.value}^{code.meaning}"
        assert np.array_equal(anatomy.get_mask(segment), mask)


def test_extra_files_are_guarded_and_removed_by_next_run(findings, tmp_path):
    extra_files = {"extra.txt": lambda path: path.write_text("new")}
    save(findings, tmp_path, extra_files=extra_files)
    assert (tmp_path / "extra.txt").read_text() == "new"
    save(findings, tmp_path)
    assert not (tmp_path / "extra.txt").exists()
    (tmp_path / "extra.txt").write_text("mine")
    with pytest.raises(es.InputError, match=r"would replace extra\.txt"):
        save(findings, tmp_path, extra_files=extra_files)


def test_segmentation_keeps_lesion_numbers_above_the_lesion_count(findings):
    labels = findings.structures.array.astype(np.uint16)
    labels = np.where(labels == 2, 301, labels.clip(max=1))
    remaining = replace(
        findings,
        structures=findings.structures.with_array(labels),
        lesions=(replace(findings.lesions[0], number=300),),
    )
    segmentation = build_segmentation(remaining)
    lesion_layer = segmentation.layers.array[1]
    assert lesion_layer.any()
    assert np.array_equal(lesion_layer == segmentation.segments[1].value, labels == 301)
