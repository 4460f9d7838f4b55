"""Robust intensity statistics, which put the methods' weights on the image's scale."""

import numpy as np

from energyseg.core.volume import Array

MAD_TO_SIGMA = 1.4826
MAX_SAMPLES = 100_000
AIR_HU, AIR_NOISE_HU, PADDING_BELOW_HU = -1024, 100, -1500
# Replaces the standard deviation of a noiseless image, as a fraction of its range.
MIN_STD_FRACTION = 2e-3


def subsample(rows: Array, max_count: int = MAX_SAMPLES) -> Array:
    """Return a view of at most `max_count` evenly spaced rows."""
    return rows[:: len(rows) // max_count + 1]


def compute_median(values: Array) -> float:
    """On a few thousand values this is several times as fast as `np.median`."""
    ordered = np.sort(values, axis=None)
    return (float(ordered[(len(ordered) - 1) // 2]) + float(ordered[len(ordered) // 2])) / 2


def estimate_std(residuals: Array) -> float:
    """Return the standard deviation of zero-centred `residuals`, from their median magnitude."""
    return MAD_TO_SIGMA * compute_median(np.abs(residuals))


def estimate_median_and_std(values: Array, image: Array) -> tuple[float, float]:
    """Return the median of `values` from `image`, and a robust, non-zero standard deviation."""
    sample = subsample(values).astype(np.float32)
    median = compute_median(sample)
    std = estimate_std(sample - median)
    return median, float(std or MIN_STD_FRACTION * (float(image.max()) - image.min()) or 1)


def estimate_noise(image: Array, mask: Array | None = None, max_ratio: float = np.inf) -> float:
    """Return the standard deviation of neighbour differences, on the axis where it is largest.

    It is at most `max_ratio` times that on the median axis.
    """
    stride = image.size // MAX_SAMPLES + 1
    flat_indices = np.arange(0, image.size, stride) if mask is None else np.flatnonzero(mask)
    indices = np.unravel_index(flat_indices, image.shape)
    values = image[indices].astype(np.float32)
    if not np.ptp(values):
        return estimate_median_and_std(values, image)[1]
    # Padding and clipped regions are constant, so they carry no information on the noise.
    unclipped, stds = values > values.min(), []
    for axis, size in enumerate(image.shape):
        neighbours = (*indices[:axis], np.abs(indices[axis] - 1) % size, *indices[axis + 1 :])
        stds.append(estimate_median_and_std((image[neighbours] - values)[unclipped], values)[1])
    return min(max(stds), max_ratio * sorted(stds)[len(stds) // 2])


def has_padding(values: Array) -> bool:
    """Return whether a sample of a CT includes the fill value outside the reconstructed circle.

    Padding is far below air, and nothing lies between the two.
    """
    below_air = values[values < AIR_HU - AIR_NOISE_HU]
    return bool(values.min() < PADDING_BELOW_HU and below_air.std() < AIR_NOISE_HU)
