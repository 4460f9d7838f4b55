"""Line segments by the Hough transform."""

import numpy as np
from skimage import draw

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume
from energyseg.image.parallel import compile_kernel
from energyseg.image.smoothing import smooth_gaussian
from energyseg.methods.result import Result
from energyseg.segment.tracing.edges import SIGMA_PIXELS, detect_edges
from energyseg.segment.tracing.slices import (
    SliceStack,
    check_object_count,
    estimate_edge_threshold,
    map_slices,
    sample_gradient_magnitudes,
)

MAX_WIDTH_PIXELS = 256
# Unit normals (j, i), one per degree.
NORMALS = np.array([(np.sin(angle), np.cos(angle)) for angle in np.radians(np.arange(180))])
PEAKS_PER_LINE = 3
# An edge pixel is an inlier within this distance of the line, and this angle of its normal.
MAX_DISTANCE_PIXELS, MAX_ANGLE_DEGREES = 1.5, 15
MAX_GAP_PIXELS = 5


def find_lines(
    image: Volume, mask: Volume | None, count: int, min_length_mm: float, progress: Progress
) -> Result:
    stack = SliceStack.from_image(image, mask)
    spacing, shape = stack.image.spacing[1:], stack.image.array.shape
    planes = stack.resample_slices(
        max(spacing.min(), (spacing * shape[1:]).max() / MAX_WIDTH_PIXELS)
    )
    inside = stack.resample_mask(planes.grid)
    by_slice = map_slices(
        lambda k: _find_segments(planes.array[k], inside[k], count), len(stack), progress
    )
    indices = [
        np.column_stack([(k, k), ends]) for k, items in enumerate(by_slice) for ends in items
    ]
    segments = planes.grid.to_ras(np.reshape(indices, (-1, 2, 3)))
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    longest = [index for index in np.argsort(-lengths)[:count] if lengths[index] >= min_length_mm]
    if not longest:
        raise InputError(
            f"No straight edge was found. Decrease min_length ({min_length_mm:g} mm), or enlarge "
            "any mask or ROI."
        )
    labels, estimates = np.zeros(shape, np.uint8), {}
    for label, index in enumerate(longest, 1):
        ends = stack.image.grid.to_indices(segments[index]).clip(0, np.array(shape) - 1)
        labels[draw.line_nd(*ends, endpoint=True)] = label
        estimates[f"Length of label {label} (mm)"] = float(lengths[index])
    return Result(
        stack.restore_labels(labels),
        warnings=check_object_count(len(longest), count),
        points=segments[longest[0]],
        found=estimates,
    )


def _find_segments(plane: Array, inside: Array, count: int) -> list[Array]:
    """Return the end points of the longest run of edge pixels on each accumulator peak."""
    if min(plane.shape) < 3:  # no interior pixel
        return []
    smoothed = smooth_gaussian(plane, SIGMA_PIXELS)
    threshold = estimate_edge_threshold(sample_gradient_magnitudes(smoothed))
    flat, width = np.flatnonzero(detect_edges(smoothed, threshold) & inside), plane.shape[1]
    pixels = np.column_stack(np.divmod(flat, width)).astype(float)
    dj, di = (smoothed.take(flat + stride) - smoothed.take(flat - stride) for stride in (width, 1))
    degrees = np.rint(np.degrees(np.arctan2(dj, di))).astype(np.int64)
    votes = np.zeros((len(NORMALS), 2 * sum(plane.shape)), np.int16)
    _add_votes(pixels, degrees, NORMALS, 1, votes)
    is_unused, segments = np.ones(len(pixels), bool), []
    for _ in range(PEAKS_PER_LINE * count):
        angle, offset = divmod(int(votes.argmax()), votes.shape[1])
        if votes[angle, offset] <= MAX_GAP_PIXELS:
            break
        ends = np.empty((2, 2))
        size = _fit_longest_run(pixels, degrees, NORMALS, is_unused, votes, angle, offset, ends)
        if size > MAX_GAP_PIXELS:
            segments.append(ends)
    return segments


@compile_kernel
def _fit_longest_run(
    pixels: Array,
    degrees: Array,
    normals: Array,
    is_unused: Array,
    votes: Array,
    angle: int,
    offset: int,
    ends: Array,
) -> int:
    """Fit `ends` to the longest run of inliers of a peak, and return the run's pixel count.

    The votes of all inliers are removed, so that the next peak is a different line.
    """
    sine, cosine, middle = normals[angle, 0], normals[angle, 1], votes.shape[1] // 2
    # For each unit step of the position t along the line: Σ 1, t, t², j, i, t j and t i.
    sums = np.zeros((votes.shape[1], 7))
    for n in range(len(pixels)):
        j, i = pixels[n, 0], pixels[n, 1]
        is_near = (
            is_unused[n] and abs(j * sine + i * cosine + middle - offset) < MAX_DISTANCE_PIXELS
        )
        if is_near and abs((degrees[n] - angle + 90) % 180 - 90) <= MAX_ANGLE_DEGREES:
            is_unused[n], t = False, j * cosine - i * sine
            _add_votes(pixels[n : n + 1], degrees[n : n + 1], normals, -1, votes)
            for term, value in enumerate((1.0, t, t * t, j, i, t * j, t * i)):
                sums[int(t + middle), term] += value
    run, first, last, max_count = np.zeros(7), 0.0, -np.inf, 0.0
    for step in range(len(sums)):
        if sums[step, 0]:
            position = sums[step, 1] / sums[step, 0]
            is_new_run = position - last > MAX_GAP_PIXELS
            first, last = position if is_new_run else first, position
            for term in range(7):
                run[term] = sums[step, term] + (0 if is_new_run else run[term])
            if run[0] > max_count:
                max_count, mean = run[0], run[1] / run[0]
                for axis in range(2):
                    slope = (run[5 + axis] - mean * run[3 + axis]) / (run[2] - mean * run[1])
                    ends[0, axis] = run[3 + axis] / max_count + (first - mean) * slope
                    ends[1, axis] = run[3 + axis] / max_count + (last - mean) * slope
    return int(max_count)


@compile_kernel
def _add_votes(pixels: Array, degrees: Array, normals: Array, weight: int, votes: Array) -> None:
    """Each pixel votes only for lines whose normal is close to its gradient direction."""
    middle = votes.shape[1] // 2 + 0.5
    for n in range(len(pixels)):
        j, i, angle = pixels[n, 0], pixels[n, 1], (degrees[n] - MAX_ANGLE_DEGREES) % 180
        for _ in range(2 * MAX_ANGLE_DEGREES + 1):
            row = np.uint64(angle)
            votes[row, np.uint32(j * normals[row, 0] + i * normals[row, 1] + middle)] += weight
            angle = angle + 1 if angle < 179 else 0
