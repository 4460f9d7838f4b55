"""Perona-Malik edge-preserving diffusion."""

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.progress import NO_PROGRESS, Progress
from energyseg.core.volume import Array
from energyseg.image.parallel import as_float32, compile_kernel, parallel_for_rows

# A fraction of the stability limit, at which pixel-scale noise would oscillate undamped.
TIME_STEP_FRACTION = 0.85


def diffuse_perona_malik(
    image: Array,
    spacing: ArrayLike,
    *,
    contrast: float,
    steps: int,
    progress: Progress = NO_PROGRESS,
) -> Array:
    """Return the float32 image after `steps` steps with conductance 1 / (1 + (d / contrast)²).

    d is the intensity difference between neighbours. The mean is preserved, and no new extremum
    appears.
    """
    rates = np.where(np.array(image.shape) > 1, np.asarray(spacing, float) ** -2, 0)
    current = as_float32(image, copy=True)
    if contrast <= 0 or not rates.any():
        return current
    rates = (rates * TIME_STEP_FRACTION / (2 * rates.sum())).astype(np.float32)
    updated = np.empty_like(current)
    row_count, scale = image.shape[0] * image.shape[1], np.float32(1 / contrast)
    for step in range(steps):
        parallel_for_rows(_step_diffusion, row_count, image.size, current, updated, rates, scale)
        current, updated = updated, current
        progress((step + 1) / steps)
    return current


@compile_kernel
def _compute_flux(difference: np.float32, inverse_contrast: np.float32) -> np.float32:
    relative = difference * inverse_contrast
    return difference / (np.float32(1) + relative * relative)


@compile_kernel
def _step_diffusion(
    start: int, stop: int, image: Array, out: Array, rates: Array, inverse_contrast: np.float32
) -> None:
    depth, height, width = image.shape
    rate_k, rate_j, rate_i = rates[0], rates[1], rates[2]
    left_flux = np.zeros(width + 1, np.float32)
    right_flux = left_flux[1:]
    for row in range(start, stop):
        k, j = row // height, row % height
        centre, result = image[k, j], out[k, j]
        below, above = image[max(k - 1, 0), j], image[min(k + 1, depth - 1), j]
        before, after = image[k, max(j - 1, 0)], image[k, min(j + 1, height - 1)]
        for i in range(width - 1):
            right_flux[i] = _compute_flux(centre[i + 1] - centre[i], inverse_contrast)
        for i in range(width):
            value = centre[i]
            flux_k = _compute_flux(below[i] - value, inverse_contrast) + _compute_flux(
                above[i] - value, inverse_contrast
            )
            flux_j = _compute_flux(before[i] - value, inverse_contrast) + _compute_flux(
                after[i] - value, inverse_contrast
            )
            result[i] = value + (
                rate_k * flux_k + rate_j * flux_j + rate_i * (right_flux[i] - left_flux[i])
            )
