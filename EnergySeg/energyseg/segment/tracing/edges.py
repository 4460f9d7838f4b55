"""Canny edges in each slice, with gaps linked."""

from functools import partial

import numpy as np

from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume
from energyseg.image.canny import detect_canny_edges
from energyseg.image.parallel import compile_kernel, run_in_parallel
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import subsample
from energyseg.methods.result import Result
from energyseg.segment.tracing.slices import (
    SliceStack,
    estimate_edge_threshold,
    map_slices,
    sample_gradient_magnitudes,
)

SIGMA_PIXELS, TRUNCATE = 1.5, 3.0
SAMPLED_SLICES, NOISE_SAMPLE_COUNT = 8, 40_000
# The high threshold over the low one. At 2, noise alone starts an edge every few slices.
HYSTERESIS_RATIO = 2.5
# The median of Rayleigh noise over its first decile, and the most that anatomy may add to that.
MEDIAN_TO_DECILE, MAX_CLUTTER_RATIO = 2.56, 3.0
# Linked end points have gradients that are parallel, and normal to the link, within this angle.
MAX_LINK_ANGLE = np.radians(45)


def link_edges(
    image: Volume,
    mask: Volume | None,
    sigma_mm: float,
    sensitivity: float,
    gap_mm: float,
    progress: Progress,
) -> Result:
    stack = SliceStack.from_image(image, mask)
    planes, pixel_mm = stack.image.array, stack.image.spacing[1:]
    sigma = (sigma_mm or SIGMA_PIXELS * pixel_mm.min()) / pixel_mm
    sampled = ((np.arange(SAMPLED_SLICES) + 0.5) * len(stack) / SAMPLED_SLICES).astype(int)
    jobs = {k: partial(smooth_gaussian, planes[k], sigma, TRUNCATE) for k in sampled.tolist()}
    samples = dict(zip(jobs, run_in_parallel(*jobs.values()), strict=True))
    magnitudes = np.array(list(map(sample_gradient_magnitudes, samples.values())))
    threshold = estimate_edge_threshold(magnitudes) * _estimate_noise_fraction(magnitudes)
    threshold /= sensitivity
    labels = np.zeros(planes.shape, np.uint8)

    def trace_slice(k: int) -> None:
        smoothed = samples[k] if k in samples else smooth_gaussian(planes[k], sigma, TRUNCATE)
        edges = detect_edges(smoothed, threshold)
        _link_gaps(edges, smoothed, pixel_mm, gap_mm)
        labels[k] = edges

    map_slices(trace_slice, len(stack), progress)
    return Result(stack.restore_labels(labels))


def _estimate_noise_fraction(magnitudes: Array) -> float:
    """Return the part of the median gradient that is noise. In a crop of anatomy it is small."""
    sample = np.sort(subsample(magnitudes[magnitudes > 0], NOISE_SAMPLE_COUNT))
    if not sample.size:
        return 1.0
    decile, median = sample[len(sample) // 10], sample[len(sample) // 2]
    return float(np.clip(MEDIAN_TO_DECILE * decile / median, 1 / MAX_CLUTTER_RATIO, 1))


def detect_edges(smoothed: Array, low_threshold: float) -> Array:
    return detect_canny_edges(smoothed, low_threshold, HYSTERESIS_RATIO * low_threshold)


def _link_gaps(edges: Array, smoothed: Array, pixel_mm: Array, gap_mm: float) -> None:
    """Link pairs of end points in place, the nearest first."""
    width, (j_mm, i_mm) = edges.shape[1], pixel_mm
    end_points = np.flatnonzero(_mark_end_points(edges.view(np.uint8).ravel(), width))
    pairs, lengths = _find_gaps(end_points, smoothed.ravel(), width, j_mm, i_mm, float(gap_mm))
    _draw_links(pairs[np.argsort(lengths, kind="stable")], edges)


@compile_kernel
def _draw_links(pairs: Array, edges: Array) -> None:
    """Draw a line between each pair of flat indices, unless an earlier line ends at either."""
    is_linked, width = np.zeros(edges.size, np.bool_), edges.shape[1]
    for n in range(len(pairs)):
        first, second = pairs[n, 0], pairs[n, 1]
        if not (is_linked[first] or is_linked[second]):
            is_linked[first] = is_linked[second] = True
            j, i = divmod(first, width)
            dj, di = second // width - j, second % width - i
            step_count = max(abs(dj), abs(di))
            for step in range(1, step_count):
                fraction = step / step_count
                edges[int(j + fraction * dj + 0.5), int(i + fraction * di + 0.5)] = True


@compile_kernel
def _mark_end_points(edges: Array, width: int) -> Array:
    """Return the flat mask of edge pixels with one neighbour. No edge is on the border."""
    is_end = np.zeros(len(edges), np.bool_)
    above, centre, below, out = edges, edges[width:], edges[2 * width :], is_end[width + 1 :]
    for n in range(len(below) - 2):
        neighbour_count = centre[n] + centre[n + 2]
        for step in range(3):
            neighbour_count += above[n + step] + below[n + step]
        out[n] = (np.uint8(neighbour_count) == 1) & (centre[n + 1] == 1)
    return is_end


@compile_kernel
def _find_gaps(
    indices: Array, image: Array, width: int, j_mm: float, i_mm: float, gap_mm: float
) -> tuple[Array, Array]:
    """Return the linkable pairs of the end points at sorted flat `indices`, and their distances."""
    # A row of `ends` is a position in mm, then a unit gradient.
    ends, count = np.empty((len(indices), 4)), len(indices)
    for end, n in enumerate(indices):
        a = (image[n + width] - image[n - width]) / j_mm
        b = (image[n + 1] - image[n - 1]) / i_mm
        norm = max(np.sqrt(a * a + b * b), 1e-20)
        ends[end, 0], ends[end, 1] = n // width * j_mm, n % width * i_mm
        ends[end, 2], ends[end, 3] = a / norm, b / norm
    pairs, lengths, size = np.empty((0, 2), np.int64), np.empty(0), 0
    for is_filling in range(2):  # the first pass only counts
        pairs, lengths, size = np.empty((size, 2), np.int64), np.empty(size), 0
        for first in range(count):
            for second in range(first + 1, count):
                j, i = ends[second, 0] - ends[first, 0], ends[second, 1] - ends[first, 1]
                if j > gap_mm:
                    break
                if j * j + i * i > gap_mm**2:
                    continue
                length = np.sqrt(j * j + i * i)
                a, b, c, d = ends[first, 2], ends[first, 3], ends[second, 2], ends[second, 3]
                offset = max(abs(a * j + b * i), abs(c * j + d * i))
                is_parallel = a * c + b * d > np.cos(MAX_LINK_ANGLE)
                if is_parallel and offset < np.sin(MAX_LINK_ANGLE) * length:
                    if is_filling:
                        pairs[size, 0], pairs[size, 1] = indices[first], indices[second]
                        lengths[size] = length
                    size += 1
    return pairs, lengths
