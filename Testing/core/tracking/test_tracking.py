import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import energyseg as es
from energyseg.cli import main
from energyseg.core.segments import Segment, Segmentation
from energyseg.image.metrics import compute_dice
from helpers.cine_phantoms import CAVITY, WALL, make_cardiac_cine

AFFINE = np.diag([-1.5, -1.5, 3, 1])
RADII = (14, 12.5, 11, 10, 11, 12.5)
k, j, i = np.ogrid[:14, :40, :40]


def make_sphere_cine(radii=RADII, shifts=None):
    """Return a cine and its labels. `shifts` are in voxels along i."""
    parameters = zip(radii, shifts or [0] * len(radii), strict=True)
    truth = np.array(
        [
            (2 * (k - 7)) ** 2 + (j - 20) ** 2 + (i - 20 - s) ** 2 < (r / 1.5) ** 2
            for r, s in parameters
        ]
    )
    array = np.random.default_rng(0).normal(100 * truth, 8).astype(np.int16)
    return es.Volume(array, AFFINE), truth


CINE, TRUTH = make_sphere_cine()
FIRST = CINE.with_array(TRUTH[0])


def compute_min_dice(labels, truth=TRUTH):
    return min(map(compute_dice, labels.array > 0, truth))


@pytest.mark.parametrize("shortening", [0, 0.15])
def test_strongly_contracting_ventricle_and_wall_are_tracked(shortening):
    cine, truth = make_cardiac_cine(0.65, frames=12, pixel_mm=2, slice_mm=5, shortening=shortening)
    result = es.track(cine, truth)
    tracked, cavity = result.labels.array, es.volume_curves(result.labels)[CAVITY]
    assert np.array_equal(tracked[0], truth.array[0]) and not result.warnings
    assert min(map(compute_dice, tracked == CAVITY, truth.array == CAVITY)) > 0.9
    assert min(map(compute_dice, tracked == WALL, truth.array == WALL)) > 0.8
    assert cavity.ejection_fraction == pytest.approx(65, abs=5)
    assert cavity.largest_frame == 0 and cavity.smallest_frame in (4, 5)


def test_real_cine_matches_end_systolic_labels(data):
    directory = data / "cardiac_sunnybrook" / "SCD0000101"
    cine, start, end = (es.read(directory / f"{n}.nii.gz") for n in ("cine", "labels", "labels_es"))
    labels = es.track(cine, start, frame=18).labels
    assert compute_dice(labels.array[7] == CAVITY, end.array == CAVITY) > 0.9
    assert es.volume_curves(labels)[CAVITY].ejection_fraction == pytest.approx(26.3, abs=5)


def test_five_periods_cause_no_drift():
    cine, truth = make_sphere_cine(RADII * 5)
    labels = es.track(cine, cine.with_array(truth * np.uint16(300)), frame=7).labels
    assert (
        compute_min_dice(labels, truth) > 0.9
        and compute_dice(labels.array[25] == 300, truth[25]) > 0.98
    )


def test_result_is_invariant_to_axis_order_and_intensity_scale():
    transposed = es.Volume(CINE.array.transpose(0, 3, 2, 1) / 1024, AFFINE[:, [2, 1, 0, 3]])
    tracked = es.track(transposed, FIRST).labels.array.transpose(0, 3, 2, 1)
    assert compute_dice(tracked > 0, es.track(CINE, FIRST).labels.array > 0) > 0.995


def test_sheared_series_with_nan_is_tracked_on_its_grid():
    affine, array = AFFINE.copy(), CINE.array.astype(float)
    affine[1, 2], array[2, 0, :3] = 0.6, np.nan
    result = es.track(es.Volume(array, affine), es.Volume(TRUTH[0], affine))
    assert compute_min_dice(result.labels) > 0.9 and "NaN" in result.warnings[0]


def test_sphere_leaving_initial_box_keeps_its_volume():
    cine, truth = make_sphere_cine([8] * 12, list(range(-12, 12, 2)))
    result = es.track(cine, cine.with_array(truth), frame=1)
    assert compute_min_dice(result.labels, truth) > 0.9
    assert result.labels.array.sum() == pytest.approx(truth.sum(), 0.04)
    assert len(result.warnings) == 1 and result.warnings[0].code == "series-not-cyclic"


@pytest.mark.parametrize("slices", [[7], [5, 7, 9]])
def test_isolated_slices_are_tracked_in_plane(slices):
    truth = TRUTH * np.isin(k, slices)
    result = es.track(CINE, CINE.with_array(truth[0]))
    assert compute_min_dice(result.labels, truth) > 0.88 and "single slices" in result.warnings[0]
    assert np.flatnonzero(result.labels.array.any(axis=(0, 2, 3))).tolist() == slices


def test_warnings_list_affected_frames():
    array = CINE.array.copy()
    array[3] = np.random.default_rng(0).normal(50, 8, array[3].shape)
    result = es.track(CINE.with_array(array), FIRST)
    assert (
        result.quality < 0.5 and "differs from the labelled frame in frame 3." in result.warnings[0]
    )

    cine, truth = make_sphere_cine([8] * 14, list(range(2, 30, 2)))
    warnings = " ".join(es.track(cine, cine.with_array(truth)).warnings)
    assert "image's edge in frames" in warnings and "A label is lost" in warnings


@pytest.mark.parametrize(
    ("cine", "labels", "frame", "cause"),
    [
        (FIRST, FIRST, 0, "needs a 4D series"),
        (CINE.array, FIRST, 0, "must be a Volume"),
        (CINE.with_array(CINE.array[:1]), FIRST, 0, "only one frame"),
        (CINE.crop(np.s_[6:9, 18:22, :]), FIRST, 0, "too small"),
        (CINE, None, 0, "needs labels"),
        (CINE, FIRST, 6, "from 0 to 5"),
        (CINE, FIRST, -1, "frame must be from 0"),
        (CINE, CINE.with_array(TRUTH[:4]), 0, "4 frames and the series has 6"),
        (CINE, CINE.with_array(TRUTH * (np.arange(6) == 2)[:, None, None, None]), 0, "labels: 2"),
    ],
)
def test_invalid_inputs_are_refused(cine, labels, frame, cause):
    with pytest.raises(es.InputError, match=cause):
        es.track(cine, labels, frame=frame)


def test_progress_callback_cancels():
    def cancel_early(update):
        if update.fraction > 0.3:
            raise es.Cancelled

    with pytest.raises(es.Cancelled):
        es.track(CINE, FIRST, progress=cancel_early)


def test_volume_curves_count_labels_and_refuse_invalid_maps(tmp_path):
    array = np.array([[1, 1, 1, 1, 3], [1, 0, 0, 3, 3]], float).reshape(2, 1, 1, 5)
    curves = es.volume_curves(es.Volume(array, np.diag([10, 10, 20, 1])))
    assert str(curves[1]) == "8 mL at frame 0, 2 mL at frame 1, ejection fraction 75.0%"
    assert list(curves) == [1, 3] and curves[3].ml == pytest.approx([2, 4])
    for invalid in (array[0], array * 0, array / 2, -array):
        with pytest.raises(es.InputError, match="A volume curve needs"):
            es.volume_curves(es.Volume(invalid, AFFINE))
    with pytest.raises(es.InputError, match=r"\.csv or \.png"):
        es.write_volume_curves(curves, tmp_path / "curve.txt")


@pytest.fixture
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    es.write(CINE, "cine.nrrd")
    es.write(CINE.with_array(np.uint8(TRUTH)), "all.nii")
    segments = (Segment("=Cavity", 4, colour=(1, 0, 0)),)
    es.write(Segmentation(CINE.with_array(np.uint8(4 * TRUTH[1])), segments), "one.seg.nrrd")


def test_command_writes_labels_table_and_chart(input_files, capsys):
    command = "track cine.nrrd --labels one.seg.nrrd --frame 1 -o out/a.b.nii.gz"
    assert main(command.split()) == 0
    labels = es.read("out/a.b.nii.gz")
    assert labels.grid.matches(CINE.grid) and compute_min_dice(labels) > 0.9
    curve = es.volume_curves(labels)[4]
    assert f"=Cavity: {curve}" in capsys.readouterr().out
    rows = list(csv.DictReader(Path("out/a.b_volumes.csv").read_text().splitlines()))
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx(curve.ml, 1e-4)
    assert (rows[5]["frame"], rows[5]["label"], rows[5]["name"]) == ("5", "4", "'=Cavity")
    assert float(rows[0]["ejection_fraction_percent"]) == round(curve.ejection_fraction, 2)
    with Image.open("out/a.b_volumes.png") as plot:
        heights = (np.array(plot)[:400, :, :3] == (204, 0, 0)).all(axis=2).argmax(axis=0)
    heights = np.trim_zeros(heights)
    assert heights.argmax() / len(heights) == pytest.approx(3 / 5, abs=0.05)


def test_command_accepts_4d_labels_picks_and_slices_as_frames(input_files):
    es.write(CINE.with_array(CINE.array[:, 7]), "flat.nii")
    es.write(CINE.with_array(np.uint8(TRUTH[2, 7])), "slice.nii")
    es.write(CINE.with_array(np.uint8(TRUTH[2] + 2 * (i < 2))), "two.nii")
    labels = CINE.with_array(np.uint8(TRUTH[:, 7]))
    es.write(labels.crop((slice(2, 3), slice(None), slice(None))), "cropped.nii")
    flipped = labels.affine @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 5], [0, 0, 0, 1]]
    es.write(es.Volume(labels.array[::-1], flipped), "flipped.nii")
    for inputs, truth in (
        ("flat.nii --labels cropped.nii --slices-are-frames", TRUTH[:, 7:8]),
        ("flat.nii --labels flipped.nii --slices-are-frames", TRUTH[:, 7:8]),
        ("cine.nrrd --labels all.nii", TRUTH),
        ("cine.nrrd --labels two.nii:1", TRUTH),
        ("flat.nii --labels slice.nii --slices-are-frames", TRUTH[:, 7:8]),
    ):
        assert main(f"track {inputs} --frame 2 -o out.nrrd".split()) == 0
        assert compute_min_dice(es.read("out.nrrd"), truth) > 0.9


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cine.nrrd --labels all.nii -o o.nii", "required: --frame"),
        ("cine.nrrd --labels all.nii --frame 6 -o o.nii", "no frame 6"),
        ("cine.nrrd --labels all.nii:1 --frame 1 -o o.nii", "--frame chooses its frame"),
        ("cine.nrrd:1 --labels all.nii --frame 0 -o o.nii", "add --slices-are-frames"),
        ("cine.nrrd --labels all.nii --frame 0 --slices-are-frames -o o.nii", "is for 3D files"),
        ("cine.nrrd --labels all.nii --frame 0 -o o.seg.nrrd", "holds no frames"),
        ("cine.nrrd --labels all.nii --frame 0 -o all.nii", "also an input"),
    ],
)
def test_command_refusal_writes_nothing(input_files, capsys, command, cause):
    before = set(Path().iterdir())
    assert main(["track", *command.split()]) == 2
    assert cause in capsys.readouterr().err and set(Path().iterdir()) == before


def test_stop_reports_whether_flow_converged():
    assert es.track(CINE.with_array(CINE.array[[0, 0]]), FIRST).stop == es.Stop.CONVERGED
    assert es.track(CINE.with_array(CINE.array[[0, 3]]), FIRST).stop == es.Stop.FIXED_STEPS


@pytest.mark.parametrize("name", [r"$\undefined{$", "_hidden", "lone \udc80 surrogate"])
def test_chart_shows_segment_name_as_plain_text(tmp_path, name):
    curves, sizes = {1: es.VolumeCurve(np.array([2.0, 1.0]))}, []
    for text in (name, name * 20):
        es.write_volume_curves(curves, tmp_path / "chart.png", [Segment(text, 1)])
        with Image.open(tmp_path / "chart.png") as chart:
            sizes.append(chart.width)
    assert sizes[1] > sizes[0]


@pytest.mark.parametrize("has_gap", [False, True])
def test_wall_has_no_ejection_fraction(tmp_path, has_gap):
    radius = np.hypot(j - 20, i - 20) + 0 * k
    frames = np.array([np.select([radius < r, radius < 14], [1, 2]) for r in (10, 7)])
    frames[..., 19:22, 27:] *= not has_gap
    frames[..., 18:21, 16:19] = 0  # a papillary muscle
    curves = es.volume_curves(es.Volume(frames, AFFINE))
    assert curves[1].ejection_fraction > 40 and curves[2].ejection_fraction is None
    assert "ejection" not in str(curves[2])
    es.write_volume_curves(curves, tmp_path / "curves.csv")
    rows = list(csv.DictReader((tmp_path / "curves.csv").read_text().splitlines()))
    assert [bool(row["ejection_fraction_percent"]) for row in rows] == [True, True, False, False]
