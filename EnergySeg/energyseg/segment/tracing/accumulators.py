"""Hough accumulators: correlations of a template's normals with the image gradient.

The support of a template runs from 1, for a bright object with perfect edges, to -1 for a dark one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import uint64
from scipy import fft

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel
from energyseg.image.smoothing import smooth_gaussian
from energyseg.segment.tracing.slices import (
    compute_magnitude,
    estimate_edge_threshold,
    sample_gradient_magnitudes,
)

MIN_SUPPORT = 0.48
SEARCH_SIGMA_VOXELS = 0.7
POLARITY_SIGNS = {"bright": (1,), "dark": (-1,), "either": (1, -1)}
# int16 sums are twice as fast as float32. The product must fit, with a margin for rounding.
_VOTE_SCALE, _WEIGHT_SCALE = 30, 1000
_SUPPORT_SCALE = np.float32(1 / (_VOTE_SCALE * _WEIGHT_SCALE))
_LANES = 64


def compute_edge_votes(gradient: Array, threshold_factor: float = 1.0) -> Array:
    """Return the gradient with a magnitude that saturates at 1 above the edge threshold."""
    norm = compute_magnitude(gradient)
    threshold = np.float32(threshold_factor * estimate_edge_threshold(norm))
    norm *= norm
    norm += threshold * threshold
    return gradient / np.sqrt(norm, out=norm)


def compute_slice_votes(plane: Array, sigma_pixels: float) -> Array:
    """Return `compute_edge_votes` of a smoothed 2D image in one pass, and 0 on its border."""
    smoothed, votes = (
        smooth_gaussian(plane, sigma_pixels, 3),
        np.empty((2, *plane.shape), np.float32),
    )
    threshold = estimate_edge_threshold(sample_gradient_magnitudes(smoothed))
    _saturate_gradient(smoothed, np.float32(threshold), votes)
    return votes


@compile_kernel
def _saturate_gradient(plane: Array, threshold: np.float32, votes: Array) -> None:
    votes.fill(0)
    floor = np.float32(4) * threshold * threshold  # differences span two pixels
    for row in range(len(plane) - 2):
        above, centre, below = plane[row], plane[row + 1], plane[row + 2]
        j_votes, i_votes = votes[0, row + 1], votes[1, row + 1]
        for n in range(len(centre) - 2):
            j, i = below[n + 1] - above[n + 1], centre[n + 2] - centre[n]
            scale = np.float32(1) / np.sqrt(j * j + i * i + floor)
            j_votes[n + 1], i_votes[n + 1] = j * scale, i * scale


@dataclass(frozen=True)
class FftAccumulator:
    """Edge votes, Fourier-transformed once for any number of templates."""

    spectra: Array
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]

    @classmethod
    def from_votes(cls, votes: Array, max_radius_voxels: Array | int) -> Self:
        shape = votes.shape[1:]
        sizes = np.maximum(np.add(shape, max_radius_voxels), 2 * np.asarray(max_radius_voxels) + 1)
        padded_shape = tuple(fft.next_fast_len(int(size), real=True) for size in sizes)
        return cls(fft.rfftn(votes, padded_shape), shape, padded_shape)

    def compute_support(self, offsets: Array, normals: Array) -> Array:
        """Return the support at each centre, for (axis, n) `offsets` and their inward `normals`."""
        table = np.zeros((len(normals), *self.padded_shape), np.float32)
        for component, values in zip(table, normals, strict=True):
            np.add.at(component, tuple(np.rint(offsets).astype(int)), values)
        table = table / np.linalg.norm(normals, axis=0).sum()
        template = fft.rfftn(table, self.padded_shape).conj()
        product = self.spectra[0] * template[0]
        for spectrum, component in zip(self.spectra[1:], template[1:], strict=True):
            product += spectrum * component
        return fft.irfftn(product, self.padded_shape, overwrite_x=True)[*map(slice, self.shape)]


@dataclass(frozen=True)
class StencilAccumulator:
    """Small planar templates, for which direct summation is faster than the FFT.

    Templates are point-symmetric, so half of each is stored. `ends` delimits each template's
    `offsets` (flat, in the padded plane) and `weights`.
    """

    offsets: Array
    weights: Array
    ends: Array
    radius: int

    @classmethod
    def from_templates(cls, points: Array, normals: Array, width: int) -> Self:
        """`points` is (template, axis, n) in pixels; each template's normal lengths sum to 1."""
        half = np.rint(points[..., : points.shape[2] // 2]).astype(int)
        radius, offsets, weights = int(np.abs(half).max()), [], []
        for (j, i), components in zip(half, normals, strict=True):
            cells, inverse = np.unique(j * (width + 2 * radius) + i, return_inverse=True)
            offsets.append(cells)
            weights.append([np.bincount(inverse, values[: len(inverse)]) for values in components])
        ends = np.cumsum([len(cells) for cells in offsets])
        quantised = np.rint(np.hstack(weights) * _WEIGHT_SCALE).astype(np.int16)
        return cls(np.concatenate(offsets), quantised, ends, radius)

    def find_best_templates(self, votes: Array) -> tuple[Array, Array]:
        """Return the maximum support and its template, as (bright or dark, j, i)."""
        supports, templates = np.empty(votes.shape, np.float32), np.zeros(votes.shape, np.int16)
        _sum_votes(votes, self.offsets, self.weights, self.ends, self.radius, supports, templates)
        return supports, templates


@compile_kernel
def _sum_votes(
    votes: Array,
    offsets: Array,
    weights: Array,
    ends: Array,
    radius: int,
    supports: Array,
    templates: Array,
) -> None:
    _, height, width = votes.shape
    stride = width + 2 * radius
    # Whole blocks of _LANES pixels are summed, or a row's last few would take most of the time.
    padded_width = -(-width // _LANES) * _LANES
    quantised = np.zeros((2, (height + 2 * radius) * stride + _LANES), np.int16)
    for axis in range(2):
        for j in range(height):
            row = quantised[axis, (j + radius) * stride + radius :]
            for i in range(width):
                row[i] = np.int32(np.rint(votes[axis, j, i] * np.float32(_VOTE_SCALE)))
    j_votes, i_votes = quantised[0], quantised[1]
    total, maxima = np.empty(padded_width, np.int16), np.empty((2, width), np.int16)
    for j in range(height):
        centre = (j + radius) * stride + radius
        maxima.fill(0)
        for template in range(len(ends)):
            total.fill(0)
            for n in range(ends[template - 1] if template else 0, ends[template]):
                forward, backward = uint64(centre + offsets[n]), uint64(centre - offsets[n])
                a, b = weights[0, n], weights[1, n]
                for i in range(padded_width):
                    p, q = forward + uint64(i), backward + uint64(i)
                    total[i] += a * (j_votes[p] - j_votes[q]) + b * (i_votes[p] - i_votes[q])
            for polarity in range(2):
                for i in range(width):
                    support, best = maxima[polarity, i], templates[polarity, j, i]
                    templates[polarity, j, i] = np.int16(template) if total[i] > support else best
                    maxima[polarity, i] = max(support, total[i])
                    total[i] = -total[i]
        for polarity in range(2):
            for i in range(width):
                supports[polarity, j, i] = maxima[polarity, i] * _SUPPORT_SCALE
