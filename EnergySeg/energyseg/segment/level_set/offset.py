"""The uniform offset between an approximate contour and the edge that it runs parallel to.

Regional forces cannot remove a margin that surrounds the object, because the margin is then part
of the interior's statistics. One offset, averaged over the whole contour, is robust to clutter.
"""

import numpy as np

from energyseg.core.volume import Array, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.parallel import run_in_parallel
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import compute_median, estimate_median_and_std

STEP_VOXELS = 0.5
# The search range, as fractions of the maximum shift and of the object's inscribed radius.
SHIFT_FRACTION, DEPTH_FRACTION = 0.9, 0.7
# The relative score lost by any offset, and in addition by one of the maximum shift.
CONSTANT_PENALTY, LINEAR_PENALTY = 0.03, 0.07
# Rewards edges of one sign, which separates the two sides of an enhancing rim.
POLARITY_WEIGHT = 0.25
# The score must fall by this much inside an inward offset, which excludes interior texture.
MIN_PROMINENCE = 0.02
# At an outward offset, this fraction of the voxels must be within SIMILAR_STDS of the interior.
MIN_SIMILAR_FRACTION, SIMILAR_STDS = 0.45, 2.5
# The interior's statistics exclude this outer fraction of its depth.
RIM_FRACTION = 0.25


def estimate_interior_statistics(image: Array, phi: Array) -> tuple[float, float]:
    """Return the median and standard deviation of `image` well inside the signed distance `phi`."""
    return estimate_median_and_std(image[phi <= RIM_FRACTION * phi.min()], image)


def find_edge_offset(image: Volume, phi: Array, max_shift_mm: float) -> float:
    """Return the level of the signed distance `phi`, in mm, with the strongest parallel edges."""
    voxel_mm, voxels = image.grid.min_spacing_mm, np.flatnonzero(np.abs(phi) < max_shift_mm)
    if not len(voxels):
        return 0.0

    def sample_gradient(array: Array) -> Array:
        return compute_gradient(array, image.spacing).reshape(3, -1).take(voxels, axis=1)

    normals, gradients = run_in_parallel(
        lambda: sample_gradient(smooth_gaussian(phi, voxel_mm / image.spacing, truncate=2)),
        lambda: sample_gradient(image.array),
    )
    derivatives = np.einsum("an,an->n", gradients, normals)
    derivatives /= np.sqrt(np.einsum("an,an->n", normals, normals)) + 1e-6
    # Saturation keeps air and bone from outweighing the rest of the contour.
    magnitudes = np.abs(derivatives)
    derivatives /= magnitudes + (compute_median(magnitudes) or magnitudes.mean() or 1)
    median, std = estimate_interior_statistics(image.array, phi)
    is_similar = np.abs(image.array.take(voxels) - np.float32(median)) < SIMILAR_STDS * std

    step_mm, outward_mm = STEP_VOXELS * voxel_mm, SHIFT_FRACTION * max_shift_mm
    inward_mm = min(outward_mm, -DEPTH_FRACTION * float(phi.min()))
    offsets = np.arange(-(inward_mm // step_mm), outward_mm / step_mm) * step_mm
    bins = ((phi.take(voxels) + max_shift_mm) * (4 / step_mm)).astype(np.intp)
    counts = np.bincount(bins)
    distances = (np.arange(len(counts)) + 0.5) * (step_mm / 4) - max_shift_mm
    weights = np.exp(-np.square((distances - offsets[:, None]) / voxel_mm)) + 1e-9
    strengths, polarities, similar_fractions = (
        weights @ np.bincount(bins, values) / (weights @ counts)
        for values in (np.abs(derivatives), derivatives, is_similar)
    )
    scores = strengths + POLARITY_WEIGHT * np.abs(polarities)
    is_prominent = scores - np.minimum.accumulate(scores) > MIN_PROMINENCE
    is_valid = np.where(offsets < 0, is_prominent, similar_fractions > MIN_SIMILAR_FRACTION)
    penalties = CONSTANT_PENALTY + LINEAR_PENALTY * np.abs(offsets) / max_shift_mm
    scores = np.where(offsets == 0, scores, scores * is_valid * (1 - penalties))
    return float(offsets[scores.argmax()]) if scores.any() else 0.0
