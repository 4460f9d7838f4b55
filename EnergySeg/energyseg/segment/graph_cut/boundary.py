"""The cut that places a structure's boundary at full resolution, from the prior's logits."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.volume import Array, Box, Grid, Volume, expand_box, find_bounding_box
from energyseg.image.morphology import select_connected_components
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import subsample
from energyseg.solvers.mrf import solve_grid_potts

# Voxels with larger logits need no node. The band narrows further to keep to about MAX_NODES.
BAND_LOGIT = 3.0
FIXED_LOGIT = 2 * BAND_LOGIT
MAX_NODES = 80_000
# The cost of a boundary at smoothness 1, in logits times the side of the prior's cells.
BOUNDARY_COST = 0.03
INTENSITY_WEIGHT = 1.5
INTENSITY_BLUR_VOXELS = 0.6
BIN_COUNT = 32
SAMPLE_COUNT = 20_000
# A prime, so that a sample does not line up with the rows.
SAMPLE_STEP = 37


@dataclass(frozen=True)
class Structure:
    """`inside` covers the image's `box`."""

    logits: Volume
    box: Box
    inside: Array
    energy: float


def cut_boundary(
    channels: list[Volume],
    logits: Volume,
    foreground: Array,
    background: Array,
    mask: Volume | None,
    smoothness: float,
) -> Structure:
    """Return the minimum cut that obeys `mask` and the seeds, which are (n, 3) voxel indices."""
    grid = channels[0].grid
    box = _find_box(grid, logits, foreground)
    cell_size = float(logits.spacing[np.array(grid.shape) > 1].min(initial=logits.spacing.max()))
    unary = _add_intensity_term(channels, logits, grid.crop(box), cell_size)
    scores = resample(unary, grid.crop(box)).array
    origin = [span.start for span in box]
    negatives = background - origin
    negatives = negatives[((negatives >= 0) & (negatives < scores.shape)).all(axis=1)]
    positives = tuple((foreground - origin).T)
    scores[tuple(negatives.T)], scores[positives] = -FIXED_LOGIT, FIXED_LOGIT
    has_barrier = mask is not None and bool(((scores > 0) & ~mask.array[box]).any())
    if mask is not None:
        np.copyto(scores, -FIXED_LOGIT, where=~mask.array[box])

    sample, rank = np.abs(scores.ravel()[::SAMPLE_STEP]), MAX_NODES // SAMPLE_STEP
    limit = min(BAND_LOGIT, np.partition(sample, rank)[rank]) if rank < len(sample) else BAND_LOGIT
    inside, voxels = scores > 0, np.flatnonzero((scores > -limit) & (scores < limit))
    node_scores = scores.ravel()[voxels]
    image = np.stack([channel.array[box] for channel in channels])
    solution = solve_grid_potts(
        np.maximum([node_scores, -node_scores], 0),
        voxels,
        inside,
        image,
        grid.spacing / cell_size,
        smoothness=BOUNDARY_COST * smoothness,
        contrast=_estimate_contrast(image, voxels),
    )
    if has_barrier:
        inside = select_connected_components(inside, positives, 6)
    return Structure(logits, box, inside, solution.energies[-1])


def _find_box(grid: Grid, logits: Volume, foreground: Array) -> Box:
    low, high = foreground.min(axis=0), foreground.max(axis=0) + 1
    if (cells := find_bounding_box(logits.array > -BAND_LOGIT)) is not None:
        spans = grid.get_enclosing_box(logits.grid.crop(cells))
        low = np.minimum(low, [span.start for span in spans])
        high = np.maximum(high, [span.stop for span in spans])
    margin = np.ceil(logits.spacing / grid.spacing)
    return expand_box(tuple(map(slice, low.tolist(), high.tolist())), margin, grid.shape)


def _add_intensity_term(
    channels: list[Volume], logits: Volume, grid: Grid, cell_size: float
) -> Volume:
    """Return the logits at twice their resolution, plus an intensity term near the boundary.

    That resolution averages enough voxels for noise to leave no isolated voxels.
    """
    weight = INTENSITY_WEIGHT * max(0.0, 1 - grid.min_spacing_mm / cell_size)
    grid = grid.with_spacing(np.maximum(grid.spacing, cell_size / 2))
    scores = resample(logits, grid, fill_value=-FIXED_LOGIT).array
    voxels = np.flatnonzero(np.abs(scores) < BAND_LOGIT)
    if weight and len(voxels):
        evidence, is_inside = np.zeros(grid.shape, np.float32), scores.ravel()[voxels] > 0
        for channel in channels:
            values = resample(channel, grid).array.ravel()[voxels]
            evidence.ravel()[voxels] += weight * _compute_log_likelihood_ratio(values, is_inside)
        scores += smooth_gaussian(evidence, INTENSITY_BLUR_VOXELS)
    return Volume(scores, grid.affine)


def _compute_log_likelihood_ratio(values: Array, is_inside: Array) -> Array:
    """Return log p(value | inside) / p(value | outside), from the histograms of `values`."""
    low, high = np.percentile(values, [2, 98]).tolist()
    bins = ((values - low) * (BIN_COUNT / (high - low or 1))).clip(0, BIN_COUNT - 1).astype(int)
    counts = np.bincount(2 * bins + is_inside, minlength=2 * BIN_COUNT).reshape(-1, 2) + 1
    frequencies = counts / counts.sum(axis=0) + 0.1 / BIN_COUNT
    return np.log(frequencies[:, 1] / frequencies[:, 0]).astype(np.float32)[bins]


def _estimate_contrast(image: Array, voxels: Array) -> Array:
    """Return each channel's RMS difference between `voxels` and their neighbours, as GrabCut."""
    voxels = subsample(voxels, SAMPLE_COUNT)
    indices = np.array(np.unravel_index(voxels, image.shape[1:]))
    values = image[:, *indices].astype(np.float32)
    squares = np.zeros(len(image))
    for axis, size in enumerate(image.shape[1:]):
        for step in (-1, 1):
            neighbours = indices.copy()
            neighbours[axis] = (indices[axis] + step).clip(0, size - 1)
            squares += np.square(image[:, *neighbours] - values, dtype=float).sum(axis=1)
    return np.sqrt(squares / max(6 * len(voxels), 1))
