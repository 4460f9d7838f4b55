import io
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import main, reference
from energyseg.cli.flags import format_flag
from energyseg.cli.methods import get_command_name
from energyseg.image.metrics import compute_dice
from energyseg.io import Segment, Segmentation, Source, read_points, read_segmentation
from energyseg.liver.phantom import generate_abdomen
from helpers.commands import run_command

AFFINE = np.diag([-1.0, -1, 2, 1])
k, j, i = np.ogrid[:16, :40, :40]
SPHERE = (2 * (k - 8)) ** 2 + (j - 20) ** 2 + (i - 20) ** 2 < 10**2
IMAGE = es.Volume(100 * SPHERE + np.random.default_rng(0).normal(0, 5, SPHERE.shape), AFFINE)


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seeds = np.zeros(SPHERE.shape, np.uint8)
    seeds[8, 20, 16:24], seeds[:, 3, 3:37], seeds[:, 37, 3:37] = 4, 9, 9
    named = (Segment("Tumour", 4, colour=(1, 0, 0)), Segment("Rest", 9))
    es.write(IMAGE, "image.nii.gz")
    es.write(Segmentation(es.Volume(seeds, AFFINE), named), "seeds.seg.nrrd")
    es.write(es.Volume(np.stack([IMAGE.array * 0, IMAGE.array]), AFFINE), "cine.nii")


def test_segment_keeps_seed_names_and_values(capsys):
    assert run_command("segment image.nii.gz --seeds seeds.seg.nrrd -o new/out.seg.nrrd") == 0
    result = read_segmentation("new/out.seg.nrrd")
    assert result.segments == read_segmentation("seeds.seg.nrrd").segments
    assert compute_dice(result.get_mask(result.segments[0]), SPHERE) > 0.95
    assert "Tumour: 4." in capsys.readouterr().out


def test_segment_named_background_needs_no_seeds():
    seeds = read_segmentation("seeds.seg.nrrd")
    tumour = seeds.segments[0]
    background = replace(tumour, name="Background", value=9)
    es.write(seeds.with_segments([tumour, background]), "click.seg.nrrd")
    assert run_command("segment image.nii.gz --seeds click.seg.nrrd -o out.nii") == 0
    assert np.array_equal(np.unique(es.read("out.nii").array), sorted([tumour.value, 9]))


def test_segment_passes_frame_options_and_roi():
    line = "segment cine.nii:2 --method grow-cut --seeds seeds.seg.nrrd --seed-locality 50"
    assert run_command(f"{line} --roi 0 0 0 -39 -25 30 -o out.mha") == 0
    roi = [[0, 0, 0], [-39, -25, 30]]
    direct = es.grow_cut(IMAGE, es.read("seeds.seg.nrrd"), roi=roi, seed_locality=50)
    assert np.array_equal(es.read("out.mha").array, direct.labels.array)


def test_random_walker_writes_probabilities():
    line = "segment image.nii.gz --method random-walker --seeds seeds.seg.nrrd -o out.nii"
    assert run_command(f"{line} --probabilities maps.nii.gz") == 0
    assert es.read("maps.nii.gz", 1).array[8, 20, 20] == pytest.approx(1)


def test_snake_reads_and_writes_markups():
    rows = [f"p,{20 + 8 * np.cos(angle)},{20 + 8 * np.sin(angle)},16" for angle in range(6)]
    Path("start.fcsv").write_text("\n".join(["# CoordinateSystem = LPS", *rows]))
    assert (
        run_command("segment image.nii.gz --method snake --points start.fcsv -o out.mrk.json") == 0
    )
    radii = np.linalg.norm(read_points("out.mrk.json") - [-20, -20, 16], axis=1)
    assert radii.mean() == pytest.approx(10, abs=1)


def test_surface_is_not_saved_as_curve(capsys):
    es.write(IMAGE.with_array(SPHERE), "ball.nii")
    assert (
        run_command("segment image.nii.gz --method snake --initial ball.nii -o out.mrk.json") != 0
    )
    assert "Only a curve started from --points" in capsys.readouterr().err
    assert not Path("out.mrk.json").exists()


@pytest.mark.parametrize(
    "words", [["liver", "", "-o", "out"], ["liver", "image.nii.gz", "-o", ""], ["batch", ""]]
)
def test_empty_path_is_refused(capsys, words):
    assert main(words) != 0
    assert "the path is empty" in capsys.readouterr().err


def test_filter_matches_python_and_prints_warnings(capsys):
    with_nan = IMAGE.with_array(np.where(k + j + i == 0, np.nan, IMAGE.array))
    es.write(with_nan, "with_nan.nrrd")
    assert run_command("filter with_nan.nrrd --method perona-malik --steps 2 -o out.nrrd") == 0
    assert np.array_equal(es.read("out.nrrd").array, es.perona_malik(with_nan, steps=2).image.array)
    assert capsys.readouterr().err.startswith("Warning: 1 NaN")


@pytest.mark.parametrize("name", ["perona-malik", "total-variation"])
def test_filter_with_fixed_steps_reports_no_iteration_limit(capsys, name):
    assert run_command(f"filter image.nii.gz --method {name} -o out.nrrd") == 0
    assert capsys.readouterr().out == "Wrote out.nrrd\n"


SEGMENT = "segment image.nii.gz --seeds seeds.seg.nrrd"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("paint", "invalid choice"),
        ("segment image.nii.gz", "required: -o"),
        ("segment image.nii.gz -o out.nii", "needs --seeds"),
        ("segment absent.nii --seeds seeds.seg.nrrd -o out.nii", "no such file"),
        ("segment cine.nii --seeds seeds.seg.nrrd -o out.nii", "as in cine.nii:1"),
        ("segment image.nii.gz --seeds image.nii.gz -o out.nii", "whole numbers"),
        ("segment image.nii.gz --method one-stroke --points 1,2,3 -o out.nii", "three numbers"),
        (f"{SEGMENT} --initial image.nii.gz -o out.nii", "goes with --method level-set"),
        (f"{SEGMENT} --method perona-malik -o out.nii", "invalid choice"),
        (f"{SEGMENT} --smoothness -1 -o out.nii", "must be from 0"),
        (f"{SEGMENT} --smoothness 1,5 -o out.nii", "invalid float"),
        (f"{SEGMENT} -o out.png", "suffix must be"),
        (f"{SEGMENT} -o ./image.nii.gz", "also an input"),
        (f"{SEGMENT}:Tumour -o seeds.seg.nrrd", "also an input"),
        (f"{SEGMENT} -o image.nii.gz/out.nii", "not a writable directory"),
        (f"{SEGMENT} --method random-walker -o a.nii --probabilities a.nii", "same file"),
        ("filter image.nii.gz:1 -o out.nii", "one 3D image"),
        (f"filter {'long' * 99} -o out.nii", "name too long"),
        ("liver a b c d e -o out", "5 scans"),
        ("liver image.nii.gz --sensitivity 2 -o out", "from 0 to 1"),
        ("liver image.nii.gz --seeds x -o out", "does not take --seeds"),
    ],
)
def test_refusal_is_one_line_with_status_2_and_no_output(capsys, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_command(line) == 2
    out, err = capsys.readouterr()
    assert cause in err and err.count("\n") == 1 and not out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("failure", "status", "cause"),
    [(KeyboardInterrupt, 130, "Interrupted"), (MemoryError, 2, "Memory")],
)
def test_interrupt_and_memory_error_print_one_message(capsys, monkeypatch, failure, status, cause):
    def raise_failure(*arguments, **keywords):
        raise failure

    monkeypatch.setattr(es.Method, "__call__", raise_failure)
    assert run_command(f"{SEGMENT} -o out.nii") == status
    assert cause in capsys.readouterr().err and not Path("out.nii").exists()


def test_source_parse_prefers_existing_file_name():
    Path("a").touch()
    assert Source.parse("image.nii.gz:1,2") == Source(Path("image.nii.gz"), "1,2")
    Path("image.nii.gz:1,2").touch()
    assert Source.parse("image.nii.gz:1,2").pick is None


@pytest.mark.parametrize("method", es.METHODS.values(), ids=es.METHODS)
def test_help_and_reference_list_every_flag(capsys, method):
    with pytest.raises(SystemExit):
        run_command(f"{get_command_name(method)} --help --method {method.name}")
    shown = capsys.readouterr().out
    page = reference.render_command_reference()
    section = page.partition(f"### {method.name}\n")[2].partition("###")[0]
    for name in (*method.options, *(e.name for e in method.inputs if e.kind != "image")):
        assert format_flag(name) in shown and f"`{format_flag(name)}`" in section


@pytest.mark.parametrize("command", ["liver", "plan", "batch", "follow-up", "learn", "warp"])
def test_reference_lists_every_flag_of_command_without_methods(capsys, command):
    with pytest.raises(SystemExit):
        run_command(f"{command} --help")
    shown = " ".join(capsys.readouterr().out.split())
    flags = set(re.findall(r"\[(--[\w-]+)", shown))
    section = reference.render_command_reference().partition(f"### energyseg {command}\n")[2]
    assert flags and flags <= set(re.findall(r"--[\w-]+", section.partition("###")[0]))
    assert "(default )" not in shown


def test_command_skips_unused_packages_and_leaves_them_importable(tmp_path):
    es.write(es.Volume(np.arange(512.0).reshape(8, 8, 8), np.eye(4)), tmp_path / "in.nii")
    script = (
        "import sys\nfrom energyseg.cli import main\n"
        "assert main(['filter', 'in.nii', '-o', 'out.nii']) == 0\n"
        "import scipy.ndimage\n"
        "assert not sys.modules.keys() & {'pydicom', 'numpy.f2py.f2py2e', 'energyseg.cli.liver'}\n"
        "import numpy.testing, pydicom\n"
        "numpy.testing.assert_equal(len(pydicom.Dataset()), 0)"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(es.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)


def test_parser_imports_only_numpy():
    script = (
        "import sys, numpy\nbefore = set(sys.modules)\n"
        "import energyseg.cli\nfrom energyseg.liver.report import details, reasons, terminology\n"
        "energyseg.cli.parser.build_parsers()\n"
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names"
        " - {'numpy'})"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(es.__file__).parents[1])}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "{'energyseg'}\n"


def test_unencodable_path_does_not_fail(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run_command("segment image.nii.gz --seeds seeds.seg.nrrd -o 肝.nii") == 0


def test_demo_output_can_be_measured_again(capsys):
    assert run_command("demo") == 0
    assert re.search(r"Dice against its true labels: liver 0\.9", capsys.readouterr().out)
    saved = "demo-output/segmentation.seg.nrrd"
    line = "liver demo-output/phantom.nii.gz demo-output/phantom_arterial.nii.gz"
    line += f" --liver-mask {saved} --lesion-mask {saved}"
    assert run_command(f"{line} -o again") == 0
    first, again = (
        json.loads(Path(n, "report.json").read_text()) for n in ("demo-output", "again")
    )
    assert [lesion["type"] for lesion in first["lesions"]] == ["hcc", "indeterminate", "cyst"]
    assert again["liver"]["volume_ml"] == first["liver"]["volume_ml"]
    for field in ("volume_ml", "diameter_mm", "centroid_ras", "type"):
        assert [e[field] for e in again["lesions"]] == [e[field] for e in first["lesions"]]
    assert run_command(f"{line} -o demo-output") == 2


def test_input_warnings_and_settings_reach_report(capsys):
    for name, volume in zip(("ct.nii", "labels.nii"), generate_abdomen(spacing_mm=5), strict=True):
        es.write(volume, name)
    line = "liver ct.nii --liver-mask labels.nii:1,2 --lesion-mask labels.nii --sensitivity 0.7"
    assert run_command(f"{line} --at-risk -o out") == 0
    out, err = capsys.readouterr()
    assert "Indeterminate, too few phases, LR-NC" in out
    report = json.loads(Path("out/report.json").read_text())
    assert len(report["lesions"]) == 3 and report["settings"]["sensitivity"] == 0.7
    assert "only label 2" in report["warnings"][0] and "only label 2" in err


def test_sigterm_while_writing_leaves_no_files(monkeypatch):
    before = set(Path().iterdir())
    monkeypatch.setattr(Path, "replace", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run_command("filter image.nii.gz -o new/out.nii") == 130
    assert set(Path().iterdir()) == before


def test_generated_references_list_every_public_function():
    page = reference.render_python_reference()
    names = [name for name in es.__all__ if callable(getattr(es, name))]
    assert [name for name in [*names, "analyse", "read_segmentation"] if name not in page] == []
