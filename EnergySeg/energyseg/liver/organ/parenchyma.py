"""The intensity and noise of the healthy parenchyma, against which lesions are detected."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.volume import Array, Volume
from energyseg.image.diffusion import diffuse_perona_malik
from energyseg.image.distance import compute_signed_distance
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_box, smooth_gaussian
from energyseg.liver.organ.tissue import find_histogram_peak

RIM_MM, MAX_DEPTH_MM = 2.5, 8.0
# The scale of the slow variation of enhancement across a liver.
BIAS_CELL_MM, BIAS_SIGMA_CELLS = 9.0, 2.5
MIN_CONTRAST_HU, MIN_CONTRAST_STDS = 12.0, 2.5
DIFFUSION_STEPS = 6


@dataclass(frozen=True)
class Parenchyma:
    """All arrays lie on the detail grid."""

    liver: Array
    depth_mm: Array  # below the liver's surface
    smoothed_hu: Array
    contrast: Volume  # to the local parenchyma, in units of `min_contrast_hu`; 0 outside the liver
    mode_hu: float
    min_contrast_hu: float  # the detection limit


def describe_parenchyma(hu: Volume, liver: Array) -> Parenchyma:
    depth = -compute_signed_distance(liver, hu.spacing, MAX_DEPTH_MM)
    interior = depth > min(RIM_MM, depth.max() / 2)
    noise = find_histogram_peak(hu.array[interior]).std
    smoothed = diffuse_perona_malik(
        hu.array, hu.spacing, contrast=1.5 * noise, steps=DIFFUSION_STEPS
    )
    peak = find_histogram_peak(smoothed[interior])

    relative = smoothed - np.float32(peak.mode)
    healthy = interior & (np.abs(relative) < 2.5 * peak.std)
    relative -= estimate_bias_field(
        hu.with_array(relative), healthy, BIAS_CELL_MM, BIAS_SIGMA_CELLS
    )
    residual_std = find_histogram_peak(relative[interior]).std
    min_contrast = max(MIN_CONTRAST_HU, MIN_CONTRAST_STDS * residual_std)

    # Rim voxels have partial volume with the surroundings; extrapolate them from the interior.
    relative *= interior
    rim = liver & ~interior
    weights = smooth_box(interior, 3)[rim]
    relative[rim] = smooth_box(relative, 3)[rim] / np.maximum(weights, 0.1)
    contrast = hu.with_array(relative / np.float32(min_contrast))
    return Parenchyma(liver, depth, smoothed, contrast, peak.mode, min_contrast)


def estimate_bias_field(
    relative: Volume, healthy: Array, cell_mm: float, sigma_cells: float
) -> Array:
    """Return the local mean of the `healthy` voxels, by normalised convolution on coarse cells."""
    cells = relative.grid.with_spacing(cell_mm)
    total, weight = (
        smooth_gaussian(resample(relative.with_array(array), cells).array, sigma_cells)
        for array in (relative.array * healthy, healthy)
    )
    return resample(Volume(total / (weight + 0.02), cells.affine), relative.grid).array
