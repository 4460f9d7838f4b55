"""The command line with atypical files and environments."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.io import atomic
from energyseg.liver.phantom import generate_abdomen
from helpers.commands import run_command

AFFINE = np.array([[-1.0, 0, 0, 20], [0, -1, 0, 20], [0, 0, 2, -16], [0, 0, 0, 1]])
TILT = np.array([[1, 0, 0, 0], [0, 1, 0.3, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
k, j, i = np.ogrid[:16, :40, :40]
RADIUS = np.sqrt((2 * (k - 8)) ** 2 + (j - 20) ** 2 + (i - 20) ** 2)
HU = np.random.default_rng(0).normal(100 * (RADIUS < 10), 5).astype(np.int16)
SPHERES = {
    "other axes": (HU, AFFINE[:, [2, 0, 1, 3]] * [-1, 1, 1, 1]),
    "rounded": (HU, AFFINE + 3e-4 * np.eye(4, k=1)),
    "sheared": (HU, TILT @ AFFINE),
    "padded": (np.where(RADIUS > 22, -3024, HU), AFFINE),
    "NaN": (np.where(RADIUS > 22, np.nan, HU), AFFINE),
}


@pytest.fixture(autouse=True)
def use_non_ascii_directory(tmp_path, monkeypatch):
    (tmp_path / "Müller 肝").mkdir()
    monkeypatch.chdir(tmp_path / "Müller 肝")


@pytest.mark.parametrize("kind", SPHERES)
def test_segment_handles_any_geometry_and_seed_grid(capsys, kind):
    scan = es.Volume(*SPHERES[kind])
    seeds = scan.with_array(np.select([RADIUS < 4, abs(RADIUS - 17) < 1], [1, 2]).astype(np.uint8))
    es.write(scan, "scan.nii.gz")
    es.write(seeds.crop(np.s_[1:, 2:, 1:]), "seeds.nrrd")
    assert run_command("segment scan.nii.gz --seeds seeds.nrrd -o out.nii.gz") == 0
    result = es.read("out.nii.gz")
    assert result.grid.matches(scan.grid) and compute_dice(result.array == 1, RADIUS < 10) > 0.95
    printed_ml = float(capsys.readouterr().out.split()[2])
    assert printed_ml == pytest.approx(np.sum(RADIUS < 10) * scan.grid.voxel_ml, rel=0.05)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("liver sizes.nii", "1 x 1 x 2 mm, but its pixel sizes (pixdim) are 1 x 1 x 5"),
        ("liver cut.nii", "truncated"),
        ("liver huge.nii", "the limit is"),
        ("liver colour.mha", "RGB"),
        ("liver thin.nii", "at least 5 slices"),
        ("liver constant.nii", "not a CT"),
        ("liver bare.nrrd", "patient's orientation"),
        ("segment ball.nii --seeds constant.nii", "nothing in seeds"),
    ],
)
def test_invalid_input_is_refused_with_cause(capsys, line, cause):
    for name, array in {"ball": HU, "thin": HU[:3], "constant": 0 * HU}.items():
        es.write(es.Volume(array, AFFINE), f"{name}.nii")
    stored = Path("ball.nii").read_bytes()
    Path("cut.nii").write_bytes(stored[:-99])
    for name, field, values in (("sizes", "pixdim", (1, 1, 5)), ("huge", "dim", 30_000)):
        header = nibabel.Nifti1Header(stored[:348])
        header[field][1:4] = values
        Path(f"{name}.nii").write_bytes(header.binaryblock + stored[348:])
    sitk.WriteImage(sitk.Image([8, 8, 8], sitk.sitkVectorUInt8, 3), "colour.mha")
    Path("bare.nrrd").write_text(
        "NRRD0004\ntype: int\ndimension: 3\nsizes: 1 1 1\nencoding: txt\n\n7"
    )
    assert run_command(f"{line} -o out.nii") == 2
    assert cause in capsys.readouterr().err and not Path("out.nii").exists()


def test_read_only_output_is_refused_before_reading(capsys, monkeypatch):
    monkeypatch.setattr(atomic.os, "access", lambda *_: False)  # root may write anywhere
    assert run_command("liver unread.nii -o out") == 2
    assert "not a writable directory" in capsys.readouterr().err


def test_sigkill_while_writing_preserves_earlier_result():
    Path("out.nii").write_text("earlier")
    script = (
        "import os, pathlib, numpy as np, energyseg as es\n"
        "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"
        "es.write(es.Volume(np.ones((2, 2)), np.eye(4)), 'out.nii')"
    )
    assert run_script(script).returncode == -9
    assert Path("out.nii").read_text() == "earlier"


def test_analysis_opens_no_socket_and_writes_nothing_to_home(tmp_path):
    """Python sees no compiled library's sockets, but onnxruntime's telemetry leaves files."""
    ct = generate_abdomen(spacing_mm=5)[0]
    es.write(ct.crop(np.s_[len(ct.array) // 2 :, :, :]), "ct.nii")
    (home := tmp_path / "home").mkdir()
    script = (
        "import os, sys\nfrom energyseg.cli import main\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and os._exit(9))\n"
        "sys.exit(main(['liver', 'ct.nii', '-o', 'out']))"
    )
    assert run_script(script, HOME=str(home)).returncode == 0
    assert not list(home.iterdir())
    assert json.loads(Path("out/report.json").read_text())["liver"]["truncated"]


def run_script(script, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    environment = inherited | variables | {"PYTHONPATH": str(Path(es.__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", script], env=environment, check=False)
