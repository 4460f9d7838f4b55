import csv
import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import main
from energyseg.image.resample import resample, resample_labels
from energyseg.liver import follow_up
from energyseg.liver.findings import Enhancement
from energyseg.liver.follow_up.matching import match_lesions
from energyseg.liver.follow_up.mimics import is_tumour_mimic
from energyseg.liver.follow_up.viability import measure_viable_diameter
from energyseg.liver.report.details import reject_lesions
from helpers.findings import read_files
from helpers.follow_up import make_liver_findings

LEFT, RIGHT, FRONT, TOP = (0, 0, 24), (0, 0, -24), (-6, -26, 0), (20, 8, 0)


def make_lesion(centre, diameter_mm, marked_mm=None):
    return centre, diameter_mm, -55, diameter_mm if marked_mm is None else marked_mm


def compare_lesions(*time_points, **keywords):
    findings = (make_liver_findings(*lesions, seed=n) for n, lesions in enumerate(time_points))
    return follow_up.compare(*findings, **keywords)


@pytest.fixture(scope="module")
def changed():
    return compare_lesions(
        [make_lesion(LEFT, 20), make_lesion(RIGHT, 16), make_lesion(FRONT, 12)],
        [make_lesion(LEFT, 30), make_lesion(RIGHT, 10), make_lesion(TOP, 12)],
        dates=["2024-01-01", "2024-03-01"],
    )


def test_growth_shrinkage_and_new_and_resolved_lesions_are_measured(changed):
    assert [track.events[1] for track in changed.tracks] == ["matched"] * 2 + ["resolved", "new"]
    diameters = [track.diameters_mm for track in changed.tracks]
    assert np.allclose(diameters, [(20, 30), (16, 10), (12, 0), (0, 12)], atol=1.3)
    assert (changed.response, changed.days) == ("PD", (0, 60))
    before, after = changed.tracks[2].positions_ras
    assert np.subtract(after, before) == pytest.approx([20, -10, 30], abs=3)


def test_outputs_are_written_and_never_replace_other_files(changed, tmp_path):
    follow_up.save(changed, tmp_path)
    files = read_files(tmp_path)
    report = json.loads(files["follow_up.json"])
    assert (report["format_version"], report["response"]) == (1, "PD")
    assert [track["is_target"] for track in report["tracks"]] == [True, True, False, False]
    assert report["tracks"][2]["diameters_mm"][1] == report["tracks"][3]["volumes_ml"][0] == 0
    rows = list(csv.DictReader(files["follow_up.csv"].decode().splitlines()))
    assert [(row["track"], row["day"], row["event"]) for row in rows[-1:]] == [("4", "60", "new")]
    page = files["follow_up.html"].decode()
    assert page.count("<img") == 8 and "<svg" in page and "other organs" in page
    assert b"2024-0" not in b"".join(files.values())
    tracks = es.read(tmp_path / "tracks_2.nii.gz")
    volume_ml = np.count_nonzero(tracks.array == 4) * tracks.grid.voxel_ml
    assert volume_ml == pytest.approx(report["tracks"][3]["volumes_ml"][1], abs=1e-3)

    follow_up.save(changed, tmp_path)
    (tmp_path / "follow_up.csv").write_text("notes")
    with pytest.raises(es.InputError, match=r"would replace follow_up\.csv"):
        follow_up.save(changed, tmp_path)
    assert read_files(tmp_path) == files | {"follow_up.csv": b"notes"}


def test_second_look_repairs_masks_that_the_images_contradict():
    result = compare_lesions(
        [
            make_lesion(LEFT, 28, 16),
            make_lesion(RIGHT, 16),
            make_lesion(FRONT, 12, 0),
            make_lesion(TOP, 16),
        ],
        [
            make_lesion(LEFT, 28),
            make_lesion(RIGHT, 16, 0),
            make_lesion(FRONT, 12),
            make_lesion(TOP, 8, 0),
        ],
    )
    assert result.response == "SD"
    diameters = sorted(track.diameters_mm[::-1] for track in result.tracks)
    assert np.allclose(diameters, [(8, 16), (12, 12), (16, 16), (28, 28)], atol=2)
    revisions = sorted(o.revision for o in result.observations if o.revision)
    assert revisions == ["added", "added", "added", "extended"]
    for findings in result.findings:
        assert findings.liver.tumour_ml == pytest.approx(sum(x.volume_ml for x in findings.lesions))


def test_extended_lesion_keeps_its_corrected_signs():
    baseline = make_liver_findings(make_lesion(LEFT, 28, 16))
    (lesion,) = baseline.lesions
    corrected = replace(lesion, signs=replace(lesion.signs, fluid=True))
    later = make_liver_findings(make_lesion(LEFT, 28), seed=1)
    (track,) = follow_up.compare(replace(baseline, lesions=(corrected,)), later).tracks
    assert (track.first.revision, track.role) == ("extended", "benign")


def test_lesion_beyond_the_study_is_refused():
    later = make_liver_findings(make_lesion(TOP, 12), seed=1)
    vessel_score = later.study.vessel_score.crop(np.s_[:20, :, :])
    later = replace(later, study=replace(later.study, vessel_score=vessel_score))
    with pytest.raises(es.InputError, match="Time point 2: Lesion 1 lies far outside"):
        follow_up.compare(make_liver_findings(), later)


def test_duct_is_not_the_precursor_of_a_new_lesion():
    duct = [make_lesion((0, offset_mm, 0), 7, 0) for offset_mm in range(-24, 25, 3)]
    (track,) = compare_lesions(duct, [*duct, make_lesion((0, 0, 0), 18)]).tracks
    assert track.role == "new"


@pytest.mark.parametrize(("slice_mm", "expected"), [(2, "matched"), (8, "resolved")])
def test_dark_dome_is_a_remnant_only_if_thicker_than_a_slice(slice_mm, expected):
    baseline = make_liver_findings(make_lesion((24, 0, 0), 44))
    later = make_liver_findings(make_lesion((42, 0, 0), 32, 0), seed=1)
    grid = later.structures.grid.with_spacing((slice_mm, 1.5, 1.5))
    scan, structures = resample(later.study.scans[0], grid), resample_labels(later.structures, grid)
    later = es.liver.measure(scan, structures, later.study, later.options)
    assert follow_up.compare(baseline, later).tracks[0].events[1] == expected


def test_second_look_does_not_add_a_rejected_lesion():
    lesions = make_lesion(LEFT, 28), make_lesion(RIGHT, 16)
    baseline, later = (make_liver_findings(*lesions, seed=seed) for seed in (0, 1))
    reviewed, _ = reject_lesions(later.study.scans[0], later, [2])
    assert follow_up.compare(baseline, reviewed).tracks[1].events[1] == "resolved"
    undetected = replace(reviewed, rejected=())
    assert follow_up.compare(baseline, undetected).tracks[1].events[1] == "matched"


def test_reviewed_findings_are_final():
    result = compare_lesions([make_lesion(LEFT, 28, 16)], [make_lesion(LEFT, 28)], reviewed=[1])
    assert result.response == "PD" and not any(o.revision for o in result.observations)


@pytest.mark.parametrize(
    ("contrasts", "expected"), [((0, -55), "merged"), ((-55, 0), "split"), ((-55, -55), "matched")]
)
def test_lesions_merge_and_split_only_if_the_images_show_it(contrasts, expected):
    pair = make_lesion((0, 0, -9), 14), make_lesion((0, 0, 9), 14)
    time_points = [[((0, 0, 0), 32, hu, 0), *pair] for hu in contrasts]
    time_points[expected == "merged"] = [make_lesion((0, 0, 0), 32)]
    (track,) = compare_lesions(*time_points).tracks
    assert track.events[1] == expected


def test_lesion_that_reappears_keeps_its_track():
    result = compare_lesions([make_lesion(LEFT, 20)], [], [make_lesion(LEFT, 12)])
    assert [track.events for track in result.tracks] == [("baseline", "resolved", "reappeared")]
    assert [assessment.response for assessment in result.recist] == [None, "CR", "PD"]


def test_lesion_outside_a_scan_is_neither_resolved_nor_unequivocally_new():
    whole = make_liver_findings(make_lesion(TOP, 14))
    partial = make_liver_findings(seed=1, slice_count=25)
    assert follow_up.compare(whole, partial).response == "NE"
    assert follow_up.compare(partial, whole).tracks[0].role == "equivocal"


def test_lesion_of_a_missing_phase_is_not_resolved():
    lesion = LEFT, 20, {"arterial": 60}, 20
    baseline = make_liver_findings(lesion, phases=("portal", "arterial"))
    result = follow_up.compare(baseline, make_liver_findings(seed=1))
    assert (result.tracks[0].events[1], result.response) == ("not assessable", "NE")


@pytest.mark.parametrize(("phase", "expected"), [("arterial", "CR"), ("early", None)])
def test_lipiodol_is_neither_viable_nor_resolved(phase, expected):
    tumour = LEFT, 26, {"portal": -25, "arterial": 60}, 26
    baseline = make_liver_findings(tumour, phases=("portal", "arterial"))
    treated = make_liver_findings((LEFT, 26, 300, 0), seed=1, phases=("portal", phase))
    result = follow_up.compare(baseline, treated)
    assert result.response == "SD"
    assert result.tracks[0].viable_diameters_mm[0] == pytest.approx(26, abs=2)
    assert (result.mrecist[-1].response if result.mrecist else None) == expected


@pytest.mark.parametrize(
    ("contrasts_hu", "is_mimic"),
    [
        ({"portal": 35, "unenhanced": 25}, True),
        ({"portal": 35, "arterial": 30}, True),
        ({"portal": 300}, True),
        ({"portal": 0, "arterial": 40}, True),
        ({"portal": 35, "unenhanced": 0}, False),
        ({"portal": 20, "arterial": 60}, False),
        ({"portal": -20, "arterial": 40}, False),
        ({"portal": 35}, False),
        ({"arterial": 40}, False),
    ],
    ids=str,
)
def test_deposits_and_perfusion_changes_are_tumour_mimics(contrasts_hu, is_mimic):
    findings = make_liver_findings((LEFT, 16, contrasts_hu, 16), phases=tuple(contrasts_hu))
    assert is_tumour_mimic(findings.lesions[0]) == is_mimic


def test_tumour_in_fatty_liver_is_not_a_deposit(changed):
    enhancement = Enhancement("portal", 90, 90, 60), Enhancement("unenhanced", 42, 42, 15)
    assert not is_tumour_mimic(replace(changed.observations[0].lesion, enhancement=enhancement))


@pytest.mark.parametrize(("reviewed", "expected"), [([], "SD"), ([2], "PD")])
def test_new_tumour_mimic_is_progression_only_if_reviewed(reviewed, expected):
    tumour, deposit = make_lesion(LEFT, 20), (RIGHT, 14, 300, 14)
    assert compare_lesions([tumour], [tumour, deposit], reviewed=reviewed).response == expected


def test_viable_diameter_crosses_no_necrosis():
    radius = np.hypot(*np.indices((1, 61, 61))[1:] - 30)
    ring = (radius < 25) & (radius > 20)
    assert measure_viable_diameter(ring, np.ones(3)) == pytest.approx(30, abs=2)


def test_assignment_beats_the_nearest_neighbour():
    grid = es.Grid((1, 1, 60), np.eye(4))
    earlier = {name: np.array([[x, 0, 0]]) for name, x in {"a": 10, "b": 17, "c": 39}.items()}
    later = {number: np.array([[x, 0, 0]]) for number, x in {1: 14, 2: 21, 3: 50}.items()}
    assert match_lesions(earlier, later, grid) == [("a", 1), ("b", 2)]


def test_two_patients_are_refused_by_their_anatomy():
    with pytest.raises(es.InputError, match="same patient"):
        follow_up.compare(make_liver_findings(), make_liver_findings(patient=1))


def test_dicom_series_give_the_identity_and_the_dates(changed):
    def with_series(findings, patient, day):
        series = SimpleNamespace(patient=patient, date=np.datetime64(day).item())
        series.is_other_patient = lambda other: other.patient != patient
        return replace(findings, dicom_series=series)

    pair = list(map(with_series, changed.findings, "AB", ["2024-01-01", "2024-01-01"]))
    with pytest.raises(es.InputError, match="DICOM identifiers"):
        follow_up.compare(*pair)
    result = follow_up.compare(*pair, ignore_identifiers=True)
    assert result.days == (0, 0) and "same-date" in [warning.code for warning in result.warnings]
    with pytest.raises(es.InputError, match="oldest first"):
        follow_up.compare(*map(with_series, changed.findings, "AA", ["2024-01-02", "2024-01-01"]))


@pytest.mark.parametrize(
    ("keywords", "message"), [({"reviewed": [0]}, "from 1 to 2"), ({}, "must be a Volume")]
)
def test_invalid_arguments_are_refused(keywords, message):
    with pytest.raises(es.InputError, match=message):
        follow_up.compare("a.nii", "b.nii", **keywords)


@pytest.fixture
def scan_files(changed, tmp_path, monkeypatch):
    """Two time points, whose analysis returns the findings of `changed` and records its inputs."""
    calls = []

    def analyse(scans, liver_mask, lesion_mask, *_):
        calls.append((len(scans), lesion_mask))
        return next(
            item for item in changed.findings if item.structures.grid.matches(scans[0].grid)
        )

    monkeypatch.setattr("energyseg.liver.pipeline.run_analysis", analyse)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "before").mkdir()
    for name, index in {"before/arterial": 1, "before/ct": 0, "after": 1, "a+b": 1}.items():
        es.write(changed.findings[index].study.scans[0], f"{name}.nii")
    return calls


def test_scans_are_analysed_with_progress(scan_files):
    baseline, later, updates = es.read("before/ct.nii"), es.read("after.nii"), []
    result = follow_up.compare(baseline, [later, later], progress=updates.append)
    assert (result.response, [count for count, _ in scan_files]) == ("PD", [1, 2])
    fractions = [round(update.fraction, 6) for update in updates]
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_command_takes_phases_masks_and_corrections(scan_files, tmp_path, capsys):
    flags = "--lesion-masks auto a+b.nii --exclude 4 --targets 2 --dates 2024-01-01,2024-01-31"
    assert main(f"follow-up before after.nii+after.nii -o out {flags}".split()) == 0
    assert [(count, bool(mask)) for count, mask in scan_files] == [(2, False), (2, True)]
    report = json.loads((tmp_path / "out" / "follow_up.json").read_text())
    assert [track["role"] for track in report["tracks"]][1::2] == ["target", "excluded"]
    assert report["days"] == [0, 30]
    assert f"RECIST 1.1: {report['response']}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a+b.nii", "needs 2 to 20 time points"),
        ("before after.nii+missing.nii", "no missing.nii"),
        ("before a+b.nii --dates 2024-01-01", "1 entries for 2"),
        ("before a+b.nii --dates 1.1.2024,2.2.2024", "form 2024-03-15"),
        ("before a+b.nii --lesion-masks auto", "1 entries for 2"),
        ("before a+b.nii --resect 5", "--resect"),
        ("after.nii before after.nii", "1 and 3 are the same scan"),
        ("results after.nii", "holds results, not a scan"),
    ],
)
def test_command_refuses_before_the_analysis(scan_files, tmp_path, capsys, arguments, message):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "report.json").write_text("{}")
    assert main(f"follow-up {arguments} -o out".split()) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not scan_files and not (tmp_path / "out").exists()
