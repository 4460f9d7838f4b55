"""Meshes, and the plan command."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import main
from energyseg.liver.outputs import save
from energyseg.liver.planning import RESECTED, read_planner, read_plans
from energyseg.liver.planning.meshes import write_stl
from helpers.findings import AFFINE, read_files, stub_analysis, write_newer_format
from helpers.planning import make_box_findings, measure_ml


def read_watertight_stl(path):
    """Return the volume in mL and the centre in RAS, after asserting that the mesh is closed."""
    records = np.frombuffer(path.read_bytes(), "(3,)<f4, (3,3)<f4, <u2", offset=84)
    corners = records["f1"].astype(float) * (-1, -1, 1)
    vertices, indices = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    starts = indices.reshape(-1, 3)
    ends = np.roll(starts, 1, axis=1)
    edges = np.unique(starts * len(vertices) + ends)
    # Each directed edge occurs once, and so does its reverse.
    assert len(edges) == starts.size and (starts != ends).all()
    assert np.array_equal(edges, np.unique(ends * len(vertices) + starts))
    return np.linalg.det(corners).sum() / 6000, (vertices.min(axis=0) + vertices.max(axis=0)) / 2


@pytest.mark.parametrize(("mirror", "radius_mm"), [(1, 15), (-1, 15), (1, 3)])
def test_mesh_has_the_volume_and_position_of_its_mask(tmp_path, mirror, radius_mm):
    grid = es.Grid((16, 50, 50), AFFINE * (mirror, 1, 1, 1))
    center = grid.to_ras((7.3, 25, 24))
    distances_mm = np.linalg.norm(grid.get_positions() - center, axis=-1)
    mask = es.Volume(distances_mm < radius_mm, grid.affine)
    write_stl(mask, tmp_path / "ball.stl")
    volume_ml, mesh_center = read_watertight_stl(tmp_path / "ball.stl")
    assert volume_ml == pytest.approx(measure_ml(mask), rel=0.01)
    assert mesh_center == pytest.approx(center, abs=1.25)


@pytest.mark.parametrize("density", [0.1, 0.5, 0.9])
def test_mesh_of_noise_is_watertight(tmp_path, density):
    mask = np.random.default_rng(0).random((14, 14, 14)) < density
    write_stl(es.Volume(mask, AFFINE), tmp_path / "noise.stl")
    assert read_watertight_stl(tmp_path / "noise.stl")[0] > 0


@pytest.fixture(scope="module")
def saved_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    save(make_box_findings(((0, 0, 2), (0, -4, 0), (2, 0, 0))), directory)
    return directory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_plan(results, *arguments):
    return main(["plan", str(results), "-o", "out", *arguments])


def test_command_evaluates_and_extends_plans(saved_results, capsys):
    Path("plane.csv").write_text("r,a,s\n-40,0,0\n-40,9,0\n-40,0,9\n")
    Path("branch.csv").write_text("l,p,s\n-50,0,-4\n")
    assert run_plan(saved_results, "--resect", "right hepatectomy", "--weight-kg", "70") == 0
    assert "Plan 1\n  Tumour left behind: 0.5 mL, of lesion 2\n" in capsys.readouterr().out
    arguments = "--wedge 1 --wedge 2:4 --flipped-cut plane.csv --territory branch.csv --name Wedges"
    assert run_plan(saved_results, "--plans", "out/plans.json", *arguments.split()) == 0

    _, plan = read_plans("out/plans.json")
    assert (plan.name, plan.weight_kg, plan.territories) == ("Wedges", 70, ((50, 0, -4),))
    first, second = json.loads(Path("out/plans.json").read_text())["plans"]
    assert [margin["margin_mm"] for margin in second["margins"]] == pytest.approx([10, 4], abs=0.5)
    labels = es.read("out/plan_1.nii.gz")
    assert labels.grid.matches(es.read(saved_results / "labels.nii.gz").grid)
    assert measure_ml(labels.with_array(labels.array == RESECTED)) == pytest.approx(288)
    meshes = {path.stem: read_watertight_stl(path) for path in Path("out").glob("*.stl")}
    assert len(meshes) == 9
    assert meshes["plan_1_resected"][0] == pytest.approx(first["resected_ml"], rel=0.01)
    assert meshes["lesion_1"][1] == pytest.approx((34, 20, 14), abs=0.1)

    assert run_plan(saved_results) == 0
    assert not list(Path("out").glob("plan_*")) and Path("out/liver.stl").exists()


def test_replaced_plan_and_unused_height_give_warnings(saved_results, capsys):
    assert run_plan(saved_results, "--wedge", "1:5") == 0
    assert run_plan(saved_results, "--plans", "out/plans.json", "--weight-kg", "70") == 0
    assert "was replaced" not in capsys.readouterr().err
    assert run_plan(saved_results, "--resect", "Right hemihepatectomy", "--height-cm", "170") == 0
    warnings = capsys.readouterr().err
    assert "(wedge of lesion 1 at 5 mm) was replaced" in warnings and "--weight-kg" in warnings
    assert read_plans("out/plans.json")[0].hepatectomies == ("right hepatectomy",)


def test_report_is_refused_as_results_and_as_plans(saved_results, capsys):
    assert run_plan(saved_results / "report.json", "--wedge", "1") == 2
    assert "is not a directory" in capsys.readouterr().err
    assert run_plan(saved_results, "--plans", str(saved_results / "report.json")) == 2
    assert "it is a report" in capsys.readouterr().err


@pytest.fixture
def run_changed_analysis(saved_results, monkeypatch):
    """Plan a wedge in `out`, and return a function that runs `liver` with changed structures."""
    shutil.copytree(saved_results, "out")
    assert run_plan("out", "--wedge", "1") == 0
    findings = make_box_findings(((0, 0, 2), (0, -4, 0), (2, 0, 0)))
    es.write(findings.structures, "ct.nii")

    def run_liver(labels, shift_mm, *arguments):
        affine = findings.structures.affine.copy()
        affine[0, 3] += shift_mm
        structures = es.Volume(np.uint8(labels)[findings.structures.array], affine)
        stub_analysis(monkeypatch, lambda *_, **__: replace(findings, structures=structures))
        return main(["liver", "ct.nii", *arguments])

    return run_liver


@pytest.mark.parametrize(
    ("labels", "shift_mm", "arguments", "message"),
    [
        ([0, 1, 2, 3], 20, "-o new --plans out/plans.json", "are for another scan"),
        ([0, 1, 3, 2], 0, "-o new --plans out/plans.json", "now belongs to a lesion 70 mm away"),
        ([0, 1, 2, 3], 20, "-o out", "its meshes are for another scan"),
    ],
)
def test_plans_of_another_analysis_are_refused(
    run_changed_analysis, capsys, labels, shift_mm, arguments, message
):
    before = read_files(Path("out"))
    assert run_changed_analysis(labels, shift_mm, *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert read_files(Path("out")) == before and not Path("new").exists()


def test_plan_command_refuses_plans_of_a_larger_liver(saved_results, capsys):
    assert run_plan(saved_results, "--wedge", "1") == 0
    content = json.loads(Path("out/plans.json").read_text())
    assert content["structures"][1]["centroid_ras"] == pytest.approx((34, 20, 14), abs=0.01)
    content["structures"][0]["volume_ml"] *= 1.3
    Path("other.json").write_text(json.dumps(content), "utf-16")
    assert run_plan(saved_results, "--plans", "other.json") == 2
    assert "are for another scan" in capsys.readouterr().err


def test_changed_segmentation_warns_about_stale_meshes(run_changed_analysis, capsys):
    assert run_changed_analysis([0, 1, 2, 3], 0, "-o", "out", "--plans", "out/plans.json") == 0
    assert "out of date" not in capsys.readouterr().err
    assert run_changed_analysis([0, 1, 2, 3], 2, "-o", "out") == 0
    assert "out of date" in capsys.readouterr().err


def test_foreign_file_is_not_replaced(saved_results, capsys):
    Path("out").mkdir()
    Path("out/liver.stl").write_text("edited")
    assert run_plan(saved_results) == 2
    assert "would replace liver.stl" in capsys.readouterr().err
    assert read_files(Path("out")) == {"liver.stl": b"edited"}


def test_changed_results_are_refused(saved_results, capsys):
    shutil.copytree(saved_results, "changed")
    Path("changed/centrelines.json").write_text("{}")
    assert run_plan("changed") == 2
    assert "has no centrelines.json as written" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--wedge 1:x", "--wedge takes"),
        ("--wedge 5", "the lesions are: 1, 2"),
        ("--plans missing.json", "Can't read plans"),
        ("--weight-kg 80", "no plan to apply"),
        ("--name Right", "no plan to apply"),
        pytest.param("--wedge 1 --name M\udcfcller", "not valid Unicode", id="surrogate"),
    ],
)
def test_invalid_arguments_leave_no_output(saved_results, capsys, arguments, message):
    assert run_plan(saved_results, *arguments.split()) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.parametrize("name", ["report.json", "centrelines.json"])
def test_results_of_a_newer_release_are_refused(tmp_path, box_findings, name):
    save(box_findings, tmp_path)
    write_newer_format(tmp_path / name)
    with pytest.raises(es.InputError, match=f"{name} has format version 99.*Update EnergySeg"):
        read_planner(tmp_path)


def test_plans_of_a_newer_release_are_refused(tmp_path):
    (path := tmp_path / "plans.json").write_text('{"format_version": 99, "plans": {"A": 1}}')
    with pytest.raises(es.InputError, match=r"^\S+ has format version 99.*Update EnergySeg.$"):
        read_plans(path)
