"""Gaussian blurs and other separable filters, many times as fast as scipy's. Edges repeat."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numba import uint64
from numpy.typing import ArrayLike

from energyseg.core.volume import Array
from energyseg.image.parallel import as_float32, compile_kernel, inline_kernel, parallel_for


def smooth_gaussian(image: Array, sigma_voxels: ArrayLike, truncate: float = 4.0) -> Array:
    """Return the blurred image as float32, for up to three axes."""
    sigmas = zip(np.full(image.ndim, sigma_voxels).tolist(), image.shape, strict=True)
    return correlate_separable(
        image, [make_gaussian_kernel(sigma, truncate * (size > 1)) for sigma, size in sigmas]
    )


def smooth_box(image: Array, size_voxels: ArrayLike) -> Array:
    """Return the mean in a window with odd `size_voxels`, as float32."""
    sizes = np.full(image.ndim, size_voxels).tolist()
    return correlate_separable(image, [np.full(size, 1 / size) for size in sizes])


@lru_cache
def make_gaussian_kernel(sigma: float, truncate: float) -> Array:
    radius = int(truncate * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    return taps / taps.sum()


def correlate_axis(image: Array, taps: ArrayLike, axis: int) -> Array:
    """Apply `correlate_separable` along one axis only."""
    return correlate_separable(image, [taps if n == axis else [1] for n in range(image.ndim)])


def correlate_separable(image: Array, taps: Sequence[ArrayLike]) -> Array:
    """Return the image as float32, correlated along each axis with an odd number of taps."""
    missing_axes = 3 - image.ndim
    source = as_float32(image).reshape((1,) * missing_axes + image.shape)
    weights = [np.array(axis_taps, np.float32) for axis_taps in (*[[1]] * missing_axes, *taps)]
    out = np.empty_like(source)
    parallel_for(_correlate, len(source), source, out, *weights)
    return out.reshape(image.shape)


@compile_kernel
def _correlate(
    start: int, stop: int, source: Array, out: Array, k_taps: Array, j_taps: Array, i_taps: Array
) -> None:
    depth, height, width = source.shape
    radius, area = len(i_taps) // 2, height * width
    plane, padded = np.empty(area, np.float32), np.empty(width + 2 * radius, np.float32)
    voxels, results = source.reshape(-1), out.reshape(-1)
    for k in range(start, stop):
        for j in range(height):
            _sum_rows(voxels, j * width, area, k, depth, k_taps, plane, j * width, width)
        for j in range(height):
            _sum_rows(plane, 0, width, j, height, j_taps, padded, radius, width)
            for n in range(radius):
                padded[n], padded[radius + width + n] = padded[radius], padded[radius + width - 1]
            target = k * area + j * width
            _sum_rows(padded, 0, 1, radius, len(i_taps), i_taps, results, target, width)


@inline_kernel
def _sum_rows(
    source: Array,
    origin: int,
    stride: int,
    centre: int,
    count: int,
    taps: Array,
    out: Array,
    target: int,
    width: int,
) -> None:
    """Write at `target` the sum of the rows around row `centre`, weighted by `taps`.

    Row n of `count` starts at `origin + n * stride`. Four taps per pass save loads and stores.
    """
    first, start = centre - len(taps) // 2, uint64(target)
    a, weight_a = uint64(origin + stride * max(first, 0)), taps[0]
    for i in range(uint64(width)):
        out[start + i] = weight_a * source[a + i]
    for n in range(1, len(taps), 4):
        m = min(n + 2, len(taps) - 2)
        a = uint64(origin + stride * min(max(first + n, 0), count - 1))
        b = uint64(origin + stride * min(max(first + n + 1, 0), count - 1))
        c = uint64(origin + stride * min(max(first + m, 0), count - 1))
        d = uint64(origin + stride * min(max(first + m + 1, 0), count - 1))
        weight_a, weight_b = taps[n], taps[n + 1]
        weight_c, weight_d = (taps[m], taps[m + 1]) if m > n else (np.float32(0), np.float32(0))
        for i in range(uint64(width)):
            total = out[start + i] + weight_a * source[a + i] + weight_b * source[b + i]
            out[start + i] = total + weight_c * source[c + i] + weight_d * source[d + i]
