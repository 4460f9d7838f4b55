"""Comparison, tuning, learned weights and the Pareto front."""

import csv
import itertools
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.cli import main
from energyseg.core.volume import get_nonzero_box
from energyseg.evaluation import CutWeights
from energyseg.image.metrics import compute_dice
from energyseg.io import Segment, Segmentation
from energyseg.methods import Job, Option, Output
from energyseg.methods.registry import declare_method
from helpers.volumes import make_empty_volume, make_noisy_image, make_sphere_mask

EMPTY = make_empty_volume((30, 44, 44), (1.5, 1, 1))
SMALL, LARGE = (EMPTY.with_array(make_sphere_mask(EMPTY, radius)) for radius in (16, 19))


def test_concentric_spheres_are_three_millimetres_apart():
    table = es.compare(EMPTY, SMALL, LARGE).table
    assert table["mean_distance_mm"] == pytest.approx([3], abs=0.3)
    assert table["hausdorff_95_mm"] == pytest.approx([3], abs=0.5)  # it includes the voxel steps
    assert table["volume_error_percent"] == pytest.approx([100 * (16 / 19) ** 3 - 100], abs=1)
    assert table["dice"] == pytest.approx([2 / (1 + (19 / 16) ** 3)], abs=0.01)
    assert table["surface_dice"][0] < 0.15
    assert es.compare(EMPTY, SMALL, LARGE, tolerance=4).table["surface_dice"] == [1]


def test_compare_refuses_labels_outside_the_image():
    cropped_small = SMALL.crop(get_nonzero_box(SMALL.array))
    with pytest.raises(es.InputError, match="voxels of labels lie outside the image"):
        es.compare(cropped_small, LARGE, cropped_small)
    cropped_large = LARGE.crop(get_nonzero_box(LARGE.array))
    dice = es.compare(cropped_large, SMALL, LARGE).table["dice"]
    assert dice == [compute_dice(SMALL.array, LARGE.array)]


def test_command_matches_segments_by_name_and_reports_unmatched(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shell = EMPTY.with_array(LARGE.array & ~SMALL.array)
    masks = {"=Core": SMALL, "Shell": shell, "Rest": EMPTY.with_array(~LARGE.array)}
    for path, names in (
        ("a.seg.nrrd", ["=Core", "Shell"]),
        ("b.seg.nrrd", ["Rest", "Shell", "=Core"]),
    ):
        es.write(Segmentation.from_masks((Segment(name, 1), masks[name]) for name in names), path)
    es.write(EMPTY, "grid.nii")
    line = "measure grid.nii --method compare --labels a.seg.nrrd --reference b.seg.nrrd -o a.csv"
    assert main(f"{line} --map a2.seg.nrrd".split()) == 2 and main(line.split()) == 0
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    cells = [(row["name"], row["dice"], row["mean_distance_mm"]) for row in rows]
    assert cells == [("'=Core", "1", "0"), ("Shell", "1", "0"), ("Rest", "0", "")]
    assert "Only one segmentation has label 3" in capsys.readouterr().err


def test_pareto_front_is_hull_of_all_labellings():
    scores = es.Volume(np.random.default_rng(3).normal(size=(4, 4)), np.diag([1.0, 2, 1, 1]))
    masks = np.reshape(list(itertools.product((False, True), repeat=16)), (-1, 4, 4))
    costs = -2 * (masks * scores.array).sum(axis=(1, 2))
    areas = np.diff(masks, axis=1).sum(axis=(1, 2)) + 2 * np.diff(masks, axis=2).sum(axis=(1, 2))
    front, weights = es.compute_pareto_front(scores, tolerance=0), np.geomspace(1e-3, 9, 400)
    optima = [np.argmin(costs + weight * areas) for weight in weights]
    assert (
        front.areas_mm2.tolist() == sorted({*areas[optima]}, reverse=True) and len(front.masks) > 3
    )
    for weight, optimum in zip(weights, optima, strict=True):
        assert np.array_equal(front.select_mask(weight).array[0], masks[optimum])


def test_learned_weights_reproduce_held_out_cuts():
    rng, plane = np.random.default_rng(0), make_empty_volume((1, 40, 40))
    truth = CutWeights(np.array([-1, 0.5, 0.2]), np.array([0.3, 0.4, 0]), np.zeros(2), np.ones(2))
    noise = rng.normal(size=(9, 2, 1, 40, 40))
    noise[:, 0] = 10 * ndimage.gaussian_filter(noise[:, 0], (0, 0, 3, 3))
    examples = [(features, truth.segment(features)) for features in map(plane.with_array, noise)]
    learned = es.learn_cut_weights(examples[:6])
    masks = np.array(
        [(learned.segment(features).array, mask.array) for features, mask in examples[6:]]
    )
    assert compute_dice(masks[:, 0], masks[:, 1]) > 0.99 and learned.pairwise.min() >= 0
    with pytest.raises(es.InputError, match="must hold 2 images"):
        learned.segment(plane)


def threshold_image(
    image, *, threshold: Annotated[float, Option(limits=(0, 200))] = 50.0, progress
):
    return es.Result(image.with_array(np.uint8(image.array > threshold)))


@pytest.mark.parametrize(("offset", "is_changed"), [(0, False), (50, True)])
def test_tuning_keeps_defaults_unless_unseen_cases_improve(monkeypatch, offset, is_changed):
    method = declare_method(threshold_image, Job.TISSUES, Output.LABELS)
    monkeypatch.setitem(es.METHODS, method.name, method)
    mask = SMALL.crop(np.s_[15:16, :, :])
    cases = [(make_noisy_image(mask, offset + 100 * mask.array, n), mask, {}) for n in (6, 8, 10)]
    tuning = es.tune_options(method.name, cases, ["threshold"])
    assert tuning.cross_validated_dice > 0.99 and (tuning.default_dice < 0.9) == is_changed
    assert tuning.options["threshold"] == (pytest.approx(100, abs=25) if is_changed else 50)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: es.tune_options("sobel", [(EMPTY, SMALL, {})] * 2, ["steps"]),
            "method with labels",
        ),
        (lambda: es.tune_options("k-means", [(EMPTY, SMALL, {})] * 2, ["solver"]), "smoothness"),
        (lambda: es.tune_options("grow-cut", [(EMPTY, SMALL, {})], ["x"]), "2 or more"),
        (lambda: es.learn_cut_weights([]), "examples is empty"),
        (lambda: es.learn_cut_weights([(EMPTY, SMALL)], penalty=0), "penalty must be positive"),
        (lambda: es.learn_cut_weights([(EMPTY.with_array(EMPTY.array * np.nan), SMALL)]), "NaN"),
        (lambda: es.compute_pareto_front(EMPTY.with_array(EMPTY.array * np.nan)), "without NaN"),
        (lambda: es.compute_pareto_front(make_empty_volume((9, 512, 512))), "Crop it"),
    ],
)
def test_invalid_input_is_refused(call, message):
    with pytest.raises(es.InputError, match=message):
        call()
