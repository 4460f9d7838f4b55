"""Variants of a scan with the same anatomy, and the accuracy of the liver analysis on them."""

import numpy as np
from scipy.spatial.transform import Rotation

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.image.orientation import make_covering_grid
from energyseg.image.resample import resample, resample_labels
from helpers.lesion_scores import MIN_DETECTED_FRACTION, compute_coverages

LARGE_LESION_MM = 20


def reorder_axes(ct):
    shape, steps = np.array(ct.grid.shape), ct.grid.steps * [[-1], [1], [-1]]
    grid = es.Grid.from_steps(shape[[1, 2, 0]], steps[[1, 2, 0]], ct.grid.get_corners()[5])
    return resample_labels(ct, grid)


def rotate_grid(ct):
    rotation = Rotation.from_rotvec(15 * np.array([0.6, 0, 0.8]), degrees=True).as_matrix()
    directions = ct.grid.steps / ct.spacing[:, None] @ rotation
    return resample(ct, make_covering_grid(ct.grid, directions, ct.spacing), fill_value=-1000)


def apply_shear(ct):
    affine = ct.affine.copy()
    affine[1, 2] = 0.3 * ct.spacing[0]
    affine[1, 3] -= affine[1, 2] * len(ct.array) / 2
    return resample(ct, es.Grid(ct.grid.shape, affine), fill_value=-1000)


def extend_trunk(ct):
    """Add 60 slices at each end, by reflecting the outermost eight."""
    inferior, superior = (
        np.pad(slices, [(60, 0), (0, 0), (0, 0)], "reflect")
        for slices in (ct.array[:8], ct.array[-8:][::-1])
    )
    array = np.concatenate([inferior, ct.array[8:-8], superior[::-1]])
    grid = es.Grid.from_steps(array.shape, ct.grid.steps, ct.grid.to_ras([-60, 0, 0]))
    return es.Volume(array, grid.affine)


def add_noise(ct):
    return ct.with_array(ct.array + np.random.default_rng(0).normal(0, 15, ct.array.shape))


def score_analysis(scan, labels):
    """Return the liver Dice, and whether each large lesion of `labels` is detected."""
    predicted = resample_labels(es.liver.analyse(scan).labels, labels.grid).array
    lesions = labels.with_array(labels.array == 2)
    coverages = compute_coverages(lesions, predicted == 2, LARGE_LESION_MM)
    return compute_dice(predicted, labels.array), coverages >= MIN_DETECTED_FRACTION
