"""The best translation for each of several rotations, from an exhaustive search by FFT."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.transform import Transform
from energyseg.registration.pyramid import MaskedImage, compute_isotropic_spacing
from energyseg.registration.similarity import PAIRS, compute_descriptors, unpack_descriptors

MAX_SHIFTS, COARSENING_FACTOR = 400_000, 1.2
# Below this fraction of the maximum overlap, a high correlation is likely to be spurious.
MIN_OVERLAP = 0.15
# Identical images would otherwise have infinite evidence at any overlap.
MAX_CORRELATION = 0.999
_OPPOSITE_PAIRS = np.nonzero(np.triu((PAIRS.sum(axis=1)[:, None] == -PAIRS.sum(axis=1)).all(2)))


def compute_evidence(correlation: ArrayLike, sample_count: ArrayLike) -> Array:
    """Return the Gaussian log-likelihood ratio of a match, up to a constant factor."""
    return -np.log1p(-np.square(np.clip(correlation, 0, MAX_CORRELATION))) * sample_count


def find_translation(fixed: MaskedImage, region: Volume, moving: MaskedImage) -> Transform:
    """Return the translation that best matches the descriptors within `region`."""
    return next(iter_matches(fixed, region, moving, [np.eye(4)], MAX_SHIFTS))[1]


def iter_matches(
    fixed: MaskedImage,
    region: Volume,
    moving: MaskedImage,
    rotations: Sequence[Array],
    max_shifts: int,
    min_overlap: float = MIN_OVERLAP,
) -> Iterator[tuple[float, Transform]]:
    """Yield the evidence and the transform of the best translation for each 4x4 rotation."""
    corners = [Transform(r.T).map_points(moving.image.grid.get_corners()) for r in rotations]
    grid, spacing_mm = _select_search_grid(fixed.image.grid, np.array(corners), max_shifts)
    values, valid = fixed.resample_to(grid).sample(Transform(), grid)
    mask = valid & (MaskedImage(region).resample_to(grid).image.array > 0.5)
    fixed_channels = _compute_channels(values, valid, mask, moving.suppress_texture)
    moving = moving.coarsen(spacing_mm)

    @lru_cache(maxsize=64)
    def compute_fixed_spectra(shape: tuple[int, ...]) -> Array:
        return fft.rfftn(fixed_channels, shape, (1, 2, 3)).conj()

    for rotation, points in zip(rotations, corners, strict=True):
        lattice = _extend_lattice(grid, points)
        values, valid = moving.sample(Transform(rotation), lattice)
        sizes = np.add(grid.shape, lattice.shape)
        shape = tuple(fft.next_fast_len(size - 1, real=True) for size in sizes)
        channels = _compute_channels(values, valid, valid, moving.suppress_texture)
        evidence, shift = _find_peak(compute_fixed_spectra(shape), channels, shape, min_overlap)
        matrix = np.eye(4)
        matrix[:3, 3] = lattice.to_ras(shift) - grid.to_ras([0] * 3)
        yield evidence, Transform(rotation @ matrix)


def _select_search_grid(fixed: Grid, corners: Array, max_shifts: int) -> tuple[Grid, float]:
    """Coarsen `fixed` until no set of moving `corners` needs more than `max_shifts`."""
    grid, spacing_mm = fixed, compute_isotropic_spacing(fixed, math.prod(fixed.shape))
    while (np.ptp(grid.to_indices(corners), axis=1) + grid.shape).prod(axis=1).max() > max_shifts:
        spacing_mm *= COARSENING_FACTOR
        grid = fixed.with_spacing(spacing_mm)
        if sorted(grid.shape)[1] == 1:
            raise InputError(
                "The fixed image or its mask is too narrow for the extent that must be searched. "
                "Check the voxel sizes of both images, and crop the moving one."
            )
    return grid, spacing_mm


def _compute_channels(values: Array, valid: Array, mask: Array, suppress_texture: bool) -> Array:
    """Return the features within `mask`, then their squared norm, then `mask`."""
    features = unpack_descriptors(compute_descriptors(values, valid, suppress_texture), mask)
    # Opposite pairs of neighbours measure the same direction.
    features = (features[_OPPOSITE_PAIRS[0]] + features[_OPPOSITE_PAIRS[1]]) / 2
    return np.concatenate([features, [np.square(features).sum(axis=0), mask]], dtype=np.float32)


def _find_peak(
    fixed_spectra: Array, moving: Array, shape: tuple[int, ...], min_overlap: float
) -> tuple[float, Array]:
    """Return the highest evidence of the masked normalised cross-correlation, and its shift."""
    a, b = fixed_spectra, fft.rfftn(moving, shape, (1, 2, 3))
    spectra = (a[:-2] * b[:-2]).sum(axis=0), a[-2] * b[-1], a[-1] * b[-2]
    product, fixed_energy, moving_energy = fft.irfftn(spectra, shape, (1, 2, 3))
    energy = np.sqrt(fixed_energy.clip(1) * moving_energy.clip(1))
    scores = compute_evidence(product / energy, energy) * (energy > min_overlap * energy.max())
    peak = np.array(np.unravel_index(scores.argmax(), shape))
    return float(scores.max()), np.where(peak < moving.shape[1:], peak, peak - shape)


def _extend_lattice(lattice: Grid, points: Array) -> Grid:
    """Return the part of the infinite `lattice` that covers `points`, so zero is a candidate."""
    corners = lattice.to_indices(points)
    first, last = corners.min(axis=0).round(), corners.max(axis=0).round()
    shape = (last - first + 1).astype(int)
    first = np.where(shape == 1, corners.mean(axis=0), first)
    return Grid.from_steps(shape, lattice.steps, lattice.to_ras(first))
