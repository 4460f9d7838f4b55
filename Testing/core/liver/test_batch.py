import csv
import gc
import json
import os
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import batch as batch_command
from energyseg.cli import main
from energyseg.io import Source
from energyseg.liver import resolve_options
from energyseg.liver.batch import BatchEntry, run_batch, runner
from energyseg.liver.batch.fingerprint import compute_fingerprint
from energyseg.liver.cases import Case
from energyseg.liver.outputs import save
from energyseg.liver.report.details import LesionReview, ReportDetails
from helpers.dicom import make_series, save_shuffled
from helpers.findings import make_findings, read_files, stub_analysis, write_newer_format

CT = es.Volume(np.full((2, 2, 2), -50, np.int16), np.eye(4))


@pytest.fixture(autouse=True)
def analyses(tmp_path, monkeypatch):
    """The options of each call of a stub analysis, in a directory with cases a and b."""
    findings = make_findings()
    calls = stub_analysis(
        monkeypatch, lambda *_, **options: replace(findings, options=resolve_options(options))
    )
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        es.write(CT, f"cases/{name}.nii")
    return calls


def run_batch_command(*flags, cases="cases", output="out"):
    return main(["batch", cases, "-o", output, "--jobs", "1", *flags])


def read_summary(output="out"):
    return list(csv.DictReader(Path(output, "summary.csv").read_text("utf-8").splitlines()))


def read_column(name):
    return [row[name] for row in read_summary()]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"reader": "AB"},
        {"edits": ("The lesions were supplied, not detected.",)},
        {"reviews": {1: LesionReview(is_accepted=True)}},
        {"reviews": {1: LesionReview(known_diagnosis="Cyst")}},
    ],
)
def test_rerun_keeps_reviewed_results(fields):
    save(make_findings(), "out/a", details=ReportDetails(**fields))
    before = read_files(Path("out/a"))
    assert run_batch_command() == 0
    assert read_column("status") == ["failed" if fields else "ok", "ok"]
    if fields:
        assert "have a review or corrections" in read_column("message")[0]
        assert read_files(Path("out/a")) == before


def test_rerun_keeps_results_of_a_newer_release():
    save(make_findings(), "out/a")
    write_newer_format(Path("out/a/report.json"))
    before = read_files(Path("out/a"))
    assert run_batch_command() == 0 and "format version 99" in read_column("message")[0]
    assert read_files(Path("out/a")) == before


def test_batch_records_failure_continues_and_resumes(analyses):
    Path("bad.nii").write_text("no image")
    Path("list.csv").write_text("case,scan\nbroken,bad.nii\n=cmd()/../x,cases/a.nii\n")

    def count_analyses(*flags):
        assert run_batch_command(*flags, cases="list.csv") == 0
        return len(analyses)

    assert count_analyses() == 1
    failed, succeeded = rows = read_summary()
    assert (
        failed["status"] == "failed" and "Can't read <scan 1>. It is truncated" in failed["message"]
    )
    assert (succeeded["case"], succeeded["status"], succeeded["lesions"]) == (
        "'=cmd()/../x",
        "ok",
        "2",
    )
    assert Path("out", succeeded["folder"], "report.json").exists()
    assert json.loads(Path("out/batch.json").read_text())["version"] == es.__version__
    assert count_analyses() == 1 and read_summary() == rows
    os.utime("cases/a.nii", (0, 0))
    assert count_analyses() == 2
    assert count_analyses("--sensitivity", "0.6") == 3


def test_interrupted_run_with_other_settings_is_not_resumed_as_the_first(monkeypatch):
    assert run_batch_command("--resect", "4") == 0
    first = read_files(Path("out/a"))

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            batch_command, "run_batch", lambda *a, **_: run_batch(*a[:-1], raise_interrupt)
        )
        assert run_batch_command("--resect", "5") == 130
    assert read_column("remnant_percent")[0] == "100.0"
    assert "0.0" not in read_column("remnant_percent")
    assert run_batch_command("--resect", "4") == 0
    assert read_column("remnant_percent") == ["0.0", "0.0"]
    assert read_files(Path("out/a")) == first


def test_incomplete_results_are_redone_and_edited_ones_are_kept(analyses):
    run_batch_command()
    Path("out/a/vessels.nii.gz").unlink()
    Path("out/b/labels.nii.gz").write_text("corrected")
    assert run_batch_command() == 0 and len(analyses) == 3
    assert read_column("status") == ["ok", "failed"] and Path("out/a/vessels.nii.gz").exists()
    assert "labels.nii.gz in <output>" in read_column("message")[1]
    assert Path("out/b/labels.nii.gz").read_text() == "corrected"


def test_results_of_another_case_are_not_resumed(analyses):
    run_batch_command()
    shutil.copytree("out/a", "out/b", dirs_exist_ok=True)
    assert run_batch_command() == 0 and len(analyses) == 3


def test_resumes_after_inputs_were_unmounted_and_mounted_elsewhere(analyses):
    Path("list.csv").write_text("scan\ncases/a.nii\ncases/b.nii\n")
    run_batch_command(cases="list.csv")
    Path("cases").rename("elsewhere")
    assert run_batch_command(cases="list.csv") == 2
    assert run_batch_command(cases="elsewhere") == 0
    assert read_column("status") == ["ok", "ok"] and len(analyses) == 2


def test_resumes_with_output_among_the_cases(analyses):
    save_shuffled(Path("cases/c"), make_series(1))
    for _ in range(2):
        assert run_batch_command(output="cases") == 0
        assert [row["status"] for row in read_summary("cases")] == ["ok"] * 3
    assert len(analyses) == 3


@pytest.mark.parametrize(
    ("scan", "header", "data_file"),
    [
        ("a.nii", "", "a.nii"),
        ("a.hdr", "", "a.img"),
        ("a.mhd", "ElementDataFile = voxels 1.raw\r\n", "voxels 1.raw"),
        ("a.nhdr", "NRRD0004\ndata file: voxels.raw\n", "voxels.raw"),
        ("cases", None, "cases/b.nii"),
    ],
)
def test_fingerprint_depends_on_content_of_equal_size_and_time(scan, header, data_file):
    if header is not None:
        Path(scan).write_text(header)
    fingerprints = set()
    for content in "12":
        Path(data_file).write_text(content)
        os.utime(data_file, (0, 0))
        case = Case((Source(Path(scan)),))
        fingerprints.add(compute_fingerprint(case, resolve_options({}), Path("out")))
    assert len(fingerprints) == 2


def test_fingerprint_depends_on_mask_role_and_pick():
    scans, path = (Source(Path("cases/a.nii")),), Path("cases/b.nii")
    cases = [
        Case(scans, Source(path)),
        Case(scans, Source(path, "1")),
        Case(scans, None, Source(path)),
    ]
    assert len({compute_fingerprint(case, resolve_options({}), Path("out")) for case in cases}) == 3


def test_failures_name_no_path_or_series_description(capsys, monkeypatch):
    studies = [
        make_series(number, SeriesDescription="Doe liver", StudyInstanceUID=f"1.9.{number}")
        for number in (1, 2)
    ]
    save_shuffled(Path("Doe John"), [*studies[0], *studies[1]])
    es.write(CT, "Doe Jane/Doe's scan.nii")
    Path("Doe Jane/Doe.nii").write_text("no image")
    Path("list.csv").write_text(
        "case,scan\n1,Doe John\n2,Doe Jane/Doe.nii\n3,Doe/missing\n4,Doe Jane/Doe's scan.nii\n"
    )

    def read_volume(source, original=Source.read_volume):
        if "'" in source.path.name:
            raise OSError(5, "Input/output error", str(source.path))
        return original(source)

    monkeypatch.setattr(Source, "read_volume", read_volume)
    assert run_batch_command(cases="list.csv") == 2
    log = "".join(capsys.readouterr())
    assert (
        "Doe" not in log + Path("out/summary.csv").read_text() + Path("out/batch.json").read_text()
    )
    causes = ("2 series", "truncated", "no such file", "Input/output error")
    for message, cause in zip(read_column("message"), causes, strict=True):
        assert cause in message and "<scan 1>" in message and message in log


def test_refused_cases_are_freed_without_garbage_collection(monkeypatch):
    references, live_counts = [], []

    def raise_input_error(array):
        raise es.InputError("No liver.")

    def analyse(case, *_):
        live_counts.append(sum(reference() is not None for reference in references))
        array = np.zeros(8)
        references.append(weakref.ref(array))
        try:
            raise_input_error(array)
        except es.InputError as error:
            cycle = error
            raise es.InputError("Refused.") from cycle

    monkeypatch.setattr(Case, "read_and_analyse", analyse)
    gc.disable()
    try:
        run_batch([BatchEntry(name, Case(())) for name in "abc"], Path("out"), {})
    finally:
        gc.enable()
    assert live_counts == [0, 0, 0] and read_column("message") == ["Refused."] * 3


def test_summary_is_written_a_bounded_number_of_times(monkeypatch):
    write_summary, calls = runner.write_summary, []
    monkeypatch.setattr(runner, "write_summary", lambda *a: calls.append(write_summary(*a)))
    entries = [BatchEntry(str(number), Case(())) for number in range(200)]
    run_batch(entries, Path("out"), {"resect": "9"})
    assert len(calls) == runner.MAX_SUMMARY_UPDATES + 1
    assert read_column("status") == ["failed"] * 200


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("batch.json", "{", "damaged"),
        ("batch.json", '{"format_version": 3, "settings": {}}', "format version 3"),
        ("batch.json", None, "not from an earlier run"),
        ("summary.csv", "case;status;my notes\n", "added columns"),
    ],
)
def test_foreign_summary_or_record_is_kept(capsys, name, content, cause):
    run_batch_command()
    Path("out", name).unlink()
    if content:
        Path("out", name).write_text(content)
    before = read_files(Path("out"))
    assert run_batch_command() == 2 and cause in capsys.readouterr().err
    assert read_files(Path("out")) == before


def test_multi_patient_case_and_zero_jobs_are_refused(capsys):
    for number in range(5):
        es.write(CT, f"nested/images/{number}.nii")
    assert run_batch_command(cases="nested") == 2 and "5 scans" in capsys.readouterr().err
    assert run_batch_command("--jobs", "0") == 2 and "1 or more" in capsys.readouterr().err
