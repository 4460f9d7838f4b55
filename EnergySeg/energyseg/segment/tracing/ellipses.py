"""Circles and ellipses by the Hough transform, tracked from slice to slice."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.parallel import compile_kernel
from energyseg.methods.result import Result
from energyseg.segment.tracing.accumulators import (
    MIN_SUPPORT,
    POLARITY_SIGNS,
    SEARCH_SIGMA_VOXELS,
    StencilAccumulator,
    compute_slice_votes,
)
from energyseg.segment.tracing.ellipse_tracker import Ellipse, EllipseTracker, sample_ellipses
from energyseg.segment.tracing.slices import (
    SliceStack,
    check_object_count,
    map_slices,
)

# Each octave of radii is searched at a resolution where it starts at this many pixels.
RADIUS_PIXELS, RADII_PER_OCTAVE = 5.0, 5
STRETCH_STEP, MAX_STRETCH = 0.3, 1.0
MAX_SEARCH_SLICES, MAX_WIDTH_PIXELS = 32, 400
CANDIDATES_PER_OBJECT = 8
PEAK_RADIUS_PIXELS = 2


@dataclass(frozen=True)
class EllipseSearch:
    count: int
    polarity: str
    min_radius: float
    max_radius: float
    is_circular: bool


def find_ellipses(
    image: Volume, mask: Volume | None, search: EllipseSearch, progress: Progress
) -> Result:
    if search.min_radius > search.max_radius:
        raise InputError(
            f"min_radius ({search.min_radius:g}) exceeds max_radius ({search.max_radius:g}). "
            "Swap them."
        )
    stack = SliceStack.from_image(image, mask)
    candidates = _find_candidates(stack, search, progress.start_stage(0, 0.6))
    pixel_mm = max(stack.image.spacing[1:].min(), search.min_radius / RADIUS_PIXELS)
    tracker = EllipseTracker(stack.resample_slices(pixel_mm), search.max_radius, search.is_circular)
    max_tracks = CANDIDATES_PER_OBJECT * search.count
    tracks: list[list[Ellipse]] = []
    for candidate in candidates:
        if len(tracks) < max_tracks and not _overlaps([candidate], tracks):
            progress(0.6 + 0.4 * len(tracks) / max_tracks)
            tracks.append(tracker.track(candidate))
    tracks.sort(key=lambda track: -sum(ellipse.score for ellipse in track))
    selected: list[list[Ellipse]] = []
    for track in tracks:
        is_supported = track[0].support > MIN_SUPPORT
        if len(selected) < search.count and is_supported and not _overlaps(track, selected):
            selected.append(track)
    if not selected:
        raise InputError(
            f"No such shape was found from min_radius ({search.min_radius:g} mm) to max_radius "
            f"({search.max_radius:g} mm). Widen that range, or any mask or ROI."
        )

    labels, estimates, contours = np.zeros(stack.image.array.shape, np.uint8), {}, []
    for label, track in enumerate(selected, 1):
        outlines = sample_ellipses(np.array([ellipse.parameters for ellipse in track]))[0]
        outlines = outlines / stack.image.spacing[1:, None] - 0.5
        for ellipse, points in zip(track, outlines, strict=True):
            _fill_ellipse(labels[ellipse.slice_index], points, label)
        contours.append(np.insert(outlines[0], 0, track[0].slice_index, axis=0).T)
        estimates[f"Largest radius of label {label} (mm)"] = max(
            ellipse.radius for ellipse in track
        )
    return Result(
        stack.restore_labels(labels),
        stop=Stop.CONVERGED,
        warnings=check_object_count(len(selected), search.count),
        points=stack.image.grid.to_ras(contours[0]),
        found=estimates,
    )


def _fill_ellipse(plane: Array, points: Array, label: int) -> None:
    centre = points.mean(axis=1)
    to_circle = np.linalg.inv(points[:, [0, points.shape[1] // 4]] - centre[:, None])
    bounds = np.ceil([points.min(axis=1), points.max(axis=1)]).clip(0, plane.shape).astype(int)
    box = tuple(map(slice, *bounds))
    j, i = (np.arange(*span) - middle for span, middle in zip(bounds.T, centre, strict=True))
    plane[box][sum((a * j[:, None] + b * i) ** 2 for a, b in to_circle) < 1] = label


def _overlaps(track: list[Ellipse], others: list[list[Ellipse]]) -> bool:
    sections = {ellipse.slice_index: ellipse for ellipse in track}
    pairs = (
        (sections[b.slice_index], b) for other in others for b in other if b.slice_index in sections
    )
    return any(a.measure_distance(b) < max(a.radius, b.radius) for a, b in pairs)


def _find_candidates(stack: SliceStack, search: EllipseSearch, progress: Progress) -> list[Ellipse]:
    """Return the accumulator peaks in a subset of the slices, by decreasing score."""
    spacing, extent = stack.image.spacing, stack.image.spacing * stack.image.array.shape
    slice_step = max(1, int(search.min_radius / spacing[0]), len(stack) // MAX_SEARCH_SLICES)
    radius_count = int(np.log2(search.max_radius / search.min_radius) * RADII_PER_OCTAVE) + 2
    radii = np.geomspace(search.min_radius, search.max_radius, radius_count)
    steps = [0.0] if search.is_circular else np.arange(-3, 4) * STRETCH_STEP
    stretches = [pair for pair in itertools.product(steps, steps) if np.hypot(*pair) < MAX_STRETCH]
    pixel_sizes = radii[0] * 2 ** np.floor(np.log2(radii / radii[0])) / RADIUS_PIXELS
    pixel_sizes = pixel_sizes.clip(max(spacing[1:].min(), extent[1:].max() / MAX_WIDTH_PIXELS))
    candidates: list[Ellipse] = []
    for octave, pixel_mm in enumerate(np.unique(pixel_sizes)):
        shapes = itertools.product(radii[pixel_sizes == pixel_mm], stretches)
        templates = np.array([(0, 0, radius, *stretch) for radius, stretch in shapes])
        stage = progress.start_stage(1 - 0.5**octave, 1 - 0.5 ** (octave + 1))
        planes = stack.resample_slices(pixel_mm, slice_step)
        candidates += _match_templates(stack, planes, templates, search, stage)
    return sorted(candidates, key=lambda ellipse: -ellipse.score)


def _match_templates(
    stack: SliceStack, planes: Volume, templates: Array, search: EllipseSearch, progress: Progress
) -> Iterator[Ellipse]:
    pixel_mm, inside = planes.spacing[1:], np.ascontiguousarray(stack.resample_mask(planes.grid))
    origins = planes.grid.to_ras(np.arange(len(inside))[:, None] * [1, 0, 0])
    slice_indices = stack.image.grid.to_indices(origins)[:, 0].round().astype(int).tolist()
    points, normals = sample_ellipses(templates)
    accumulator = StencilAccumulator.from_templates(
        points / pixel_mm[:, None], normals, inside.shape[2]
    )
    (j_mm, i_mm), shapes = pixel_mm.tolist(), templates[:, 2:].tolist()

    def match_slice(k: int) -> list[Ellipse]:
        votes = compute_slice_votes(planes.array[k], SEARCH_SIGMA_VOXELS)
        supports, best_templates = accumulator.find_best_templates(votes)
        ellipses = []
        for sign in POLARITY_SIGNS[search.polarity]:
            support, best = supports[int(sign < 0)], best_templates[int(sign < 0)]
            for peak in _find_peaks(support, inside[k], search.count + 1).tolist():
                j, i = divmod(peak, support.shape[1])
                parameters = (j + 0.5) * j_mm, (i + 0.5) * i_mm, *shapes[best[j, i]]
                ellipses.append(Ellipse(float(support[j, i]), slice_indices[k], sign, parameters))
        return ellipses

    return itertools.chain(*map_slices(match_slice, len(inside), progress))


@compile_kernel
def _find_peaks(plane: Array, inside: Array, count: int) -> Array:
    """Return the flat indices of the `count` highest positive local maxima in `inside`.

    Only pixels above the lowest peak so far are compared with their neighbours.
    """
    (height, width), radius = plane.shape, PEAK_RADIUS_PIXELS
    peaks, values = np.zeros(count, np.int64), np.zeros(count, np.float32)
    threshold = np.float32(0)
    for j in range(height):
        has_candidate = False
        for i in range(width):  # unlike the next loop, this one vectorises
            has_candidate |= plane[j, i] > threshold
        for i in range(width if has_candidate else 0):
            value = plane[j, i]
            if value > threshold and inside[j, i]:
                is_peak = True
                for b in range(max(j - radius, 0), min(j + radius + 1, height)):
                    for a in range(max(i - radius, 0), min(i + radius + 1, width)):
                        is_earlier_tie = (plane[b, a] == value) & (b * width + a < j * width + i)
                        is_peak &= not ((plane[b, a] > value) | is_earlier_tie) & inside[b, a]
                if is_peak:
                    lowest = values.argmin()
                    peaks[lowest], values[lowest] = j * width + i, value
                    threshold = values.min()
    return peaks[values > 0]
