"""Canny edge detection in a smoothed 2D image."""

import numpy as np
from numba import uint64

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel, inline_kernel

SOBEL_GAIN = 8


def detect_canny_edges(smoothed: Array, low: float, high: float) -> Array:
    """Return one-pixel-wide edges, with hysteresis thresholds `low` and `high` per pixel.

    `smoothed` is float32 and contiguous. No edge lies on the image border.
    """
    edges, width = np.zeros(smoothed.size, np.uint8), smoothed.shape[1]
    if min(smoothed.shape) > 2:
        thresholds = np.float32(SOBEL_GAIN * low), np.float32(SOBEL_GAIN * high)
        _mark_maxima(smoothed.ravel(), width, *thresholds, edges)
        _trace_edges(np.flatnonzero(edges == 2), width, edges)
    return edges.reshape(smoothed.shape) == 2


@inline_kernel
def _apply_sobel(above: Array, centre: Array, below: Array, n: int) -> tuple[float, float]:
    """Return the gradient at `centre[n + 1]`."""
    diagonal, antidiagonal = below[n + 2] - above[n], below[n] - above[n + 2]
    j, i = below[n + 1] - above[n + 1], centre[n + 2] - centre[n]
    return j + j + diagonal + antidiagonal, i + i + diagonal - antidiagonal


@compile_kernel
def _mark_maxima(image: Array, width: int, low: np.float32, high: np.float32, edges: Array) -> None:
    """Mark weak gradient maxima 1 and strong ones 2. Branchless loops vectorise."""
    magnitudes, count = np.empty(len(image), np.float32), len(image) - 2 * width - 2
    second, third, out = image[width:], image[2 * width :], magnitudes[width + 1 :]
    for n in range(count):
        j, i = _apply_sobel(image, second, third, n)
        out[n] = np.sqrt(j * j + i * i)
    for n in range(width):
        magnitudes[n] = magnitudes[len(image) - 1 - n] = 0
    for n in range(width, len(image), width):
        magnitudes[n - 1] = magnitudes[n] = 0

    above, centre, below = magnitudes, magnitudes[width:], magnitudes[2 * width :]
    marks = edges[width + 1 :]
    for n in range(count):
        j, i = _apply_sobel(image, second, third, n)
        north_west, north, north_east = above[n], above[n + 1], above[n + 2]
        west, magnitude, east = centre[n], centre[n + 1], centre[n + 2]
        south_west, south, south_east = below[n], below[n + 1], below[n + 2]
        # The neighbours along the gradient, interpolated and multiplied by `major`.
        is_steep, is_falling = abs(j) > abs(i), j * i > 0
        major, minor = max(abs(j), abs(i)), min(abs(j), abs(i))
        ahead = south if is_steep else (east if is_falling else west)
        behind = north if is_steep else (west if is_falling else east)
        ahead = (major - minor) * ahead + minor * (south_east if is_falling else south_west)
        behind = (major - minor) * behind + minor * (north_west if is_falling else north_east)
        is_maximum = (magnitude * major >= max(ahead, behind)) & (magnitude > low)
        marks[n] = np.uint8(is_maximum) + np.uint8(is_maximum & (magnitude > high))


@compile_kernel
def _trace_edges(strong: Array, width: int, edges: Array) -> None:
    """Promote the weak maxima that are connected to the flat indices `strong`."""
    stack, count = np.empty(len(edges), np.int32), len(strong)
    for slot in range(count):
        stack[slot] = strong[slot]
    visited_count = 0
    while visited_count < count:
        centre = stack[visited_count]
        for row in (centre - width, np.int64(centre), centre + width):
            if (edges[uint64(row - 1)] | edges[uint64(row)] | edges[uint64(row + 1)]) & 1:
                for n in range(row - 1, row + 2):
                    if edges[uint64(n)] == 1:
                        edges[uint64(n)], stack[count] = 2, n
                        count += 1
        visited_count += 1

    # Remove staircase corners, which 8-connectivity does not need.
    for slot in range(count):
        n = stack[slot]
        row = width if edges[uint64(n + width)] == 2 else -width
        column = 1 if edges[uint64(n + 1)] == 2 else -1
        is_corner = edges[uint64(n + row)] & edges[uint64(n + column)] & 2
        edges[uint64(n)] = 2 ^ (is_corner & ~edges[uint64(n - row - column)])
