"""The forces of the mutual-information, Mumford-Shah and geometric-potential models.

Each builder takes the image, the initial mask and the neighbourhood radius in mm.
"""

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import MAX_SAMPLES, compute_median, estimate_noise, subsample
from energyseg.solvers.box_expansion import get_border_values
from energyseg.solvers.level_set import ForceFunction

PARZEN_BINS, PARZEN_SIGMA_BINS = 64, 1.5
MIN_DENSITY = 1e-3
# The smooth approximations' length scale, and the size of their cells, as a fraction of radius.
LENGTH_FRACTION = 0.5
# Gradients below this multiple of the median are noise.
NOISE_FACTOR = 2.5
# The force is halved where the potential is this fraction of its maximum.
HALF_POTENTIAL_FRACTION = 1e-3


def build_mutual_information_force(image: Volume, initial: Array, _radius: float) -> ForceFunction:
    """log p_in(I) - log p_out(I), from Parzen estimates on equally populated intensity bins."""
    sample = subsample(image.array.ravel(), MAX_SAMPLES)
    edges = np.quantile(sample, np.arange(1, PARZEN_BINS) / PARZEN_BINS)
    bins = np.searchsorted(edges, image.array).ravel()
    totals = np.bincount(bins, minlength=PARZEN_BINS)

    def compute_force(field: Array, voxels: Array) -> Array:
        inner = np.bincount(bins[field.ravel() > 0], minlength=PARZEN_BINS)
        counts = np.array([inner, totals - inner], float)
        densities = ndimage.gaussian_filter1d(counts, PARZEN_SIGMA_BINS)
        logs = np.log(densities / densities.sum(axis=1, keepdims=True).clip(1) + MIN_DENSITY)
        forces = (logs[0] - logs[1]).astype(np.float32)[bins].reshape(field.shape)
        # Single voxels' likelihoods are noisy enough to pin the contour.
        sigma = image.grid.min_spacing_mm / image.spacing
        return smooth_gaussian(forces, sigma, truncate=2).take(voxels).clip(-1, 1)

    return compute_force


def build_mumford_shah_force(image: Volume, initial: Array, radius_mm: float) -> ForceFunction:
    """(I - u_out)² - (I - u_in)², where each u minimises ∫ (I - u)² in its region + L² |∇u|².

    The force is normalised by the local contrast.
    """
    from scipy import sparse  # slow to import, and the other models don't need it
    from scipy.sparse.linalg import cg

    length_mm = LENGTH_FRACTION * radius_mm
    grid = image.grid.with_spacing(np.maximum(image.spacing, length_mm))
    stiffness = sparse.csr_array((1, 1))
    for size, step_mm in zip(grid.shape, grid.spacing, strict=True):
        differences = sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)
        stiffness = sparse.kronsum(differences.T @ differences / step_mm**2, stiffness, "csr")
    stiffness *= length_mm**2
    values = image.array - np.float32(np.median(image.array[initial]))
    noise = estimate_noise(image.array)

    def fit_region(region: Array) -> Array:
        weights, sums = (
            resample(image.with_array(array), grid).array.ravel().astype(float)
            for array in (region, region * values)
        )
        fitted = cg(stiffness + sparse.diags_array(weights), sums, rtol=1e-3)[0]
        return resample(Volume(fitted.reshape(grid.shape), grid.affine), image.grid).array

    def compute_force(field: Array, voxels: Array) -> Array:
        inner, outer = (fit_region(region).take(voxels) for region in (field > 0, field <= 0))
        force = (inner - outer) * (2 * values.take(voxels) - inner - outer)
        return (force / (np.square(inner - outer) + np.float32(noise) ** 2)).clip(-1, 1)

    return compute_force


def build_geometric_potential_force(image: Volume, initial: Array, _radius: float) -> ForceFunction:
    """Σ_y ∇I(y)·(y - x) / |y - x|^(n + 1), whose kernel has the spectrum i k / |k|."""
    from scipy import fft  # slow to import, and the other models don't need it

    smoothed = smooth_gaussian(image.array, image.grid.min_spacing_mm / image.spacing)
    gradient = compute_gradient(smoothed, image.spacing)
    magnitude = np.linalg.norm(gradient, axis=0)
    gradient *= magnitude > NOISE_FACTOR * compute_median(magnitude)
    # Padding separates the periodic copies of the image.
    shape = [fft.next_fast_len(3 * size // 2, real=True) for size in initial.shape]
    frequencies = np.ix_(
        *map(fft.fftfreq, shape[:2], image.spacing[:2]), fft.rfftfreq(shape[2], image.spacing[2])
    )
    spectrum = sum(k * fft.rfftn(g, shape) for k, g in zip(frequencies, gradient, strict=True))
    norm = np.sqrt(sum(k**2 for k in frequencies)).clip(1e-12)
    potential = fft.irfftn(-1j * spectrum / norm, shape)[*map(slice, initial.shape)]
    # The potential is positive inside bright objects.
    potential *= np.sign(smoothed[initial].mean() - np.median(get_border_values(smoothed)))
    scale = HALF_POTENTIAL_FRACTION * np.abs(potential).max() or 1
    force = (potential / (np.abs(potential) + scale)).astype(np.float32)
    return lambda _, voxels: force.take(voxels)
