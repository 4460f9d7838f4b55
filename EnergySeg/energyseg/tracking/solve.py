"""The implementation of `track`: cropping, tracking in single slices, and warnings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import (
    Array,
    Box,
    Volume,
    expand_box,
    find_bounding_box,
    join_boxes,
    make_plane_box,
)
from energyseg.image.orientation import reorient_to_canonical
from energyseg.image.parallel import parallel_map
from energyseg.methods.result import Result
from energyseg.registration.alignment import MIN_SIDE_VOXELS
from energyseg.solvers.box_expansion import (
    find_expandable_faces,
    find_touched_faces,
    solve_in_expanding_box,
)
from energyseg.tracking.propagation import LabelPropagator
from energyseg.tracking.trajectories import estimate_trajectories

# The margin allows for a deep breath (less in a small animal), and grows with the labels' extent.
MIN_MARGIN_MM = 25
MIN_MARGIN_VOXELS = 40
MARGIN_FRACTION = 0.2
# The box is expanded when less than this fraction of the margin remains.
RESERVE_FRACTION = 0.25
MIN_CORRELATION = 0.5
IN_PLANE_WARNING = CodedWarning(
    "tracked-in-plane",
    "The labels lie on single slices, so each was tracked within its plane. Volumes are areas "
    "times the slice spacing, and the ejection fraction is a change of area.",
)
NOT_CYCLIC_WARNING = CodedWarning(
    "series-not-cyclic",
    "The last frame does not lead back to the first, so the series was not tracked as a cycle. "
    "It may lack the maximum or the minimum volume.",
)


@dataclass(frozen=True)
class _Diagnostics:
    # Of each frame with the reference frame.
    correlations: list[float]
    is_cyclic: bool
    has_converged: bool


def solve_tracking(series: Volume, labels: Volume, reference: int, progress: Progress) -> Result:
    if len(series.array) < 2:
        raise InputError("The series has only one frame. Tracking needs two or more.")
    if sorted(series.grid.shape)[1] < MIN_SIDE_VOXELS:
        raise InputError(
            f"The frames are too small to track: their shape is {series.grid.shape}, and two axes "
            f"need {MIN_SIDE_VOXELS} voxels. Use a larger crop."
        )
    output = np.zeros(series.array.shape, labels.array.dtype)
    output[reference] = labels.array
    # Canonical views make the result independent of the axis order.
    frames, label_maps = (
        [reorient_to_canonical(series.with_array(frame)) for frame in array]
        for array in (series.array, output)
    )
    slices = _find_isolated_slices(label_maps[reference])
    boxes = slices or [(slice(None),) * 3]
    runs = [
        _track_in_expanding_box(
            _crop_frames(frames, box),
            _crop_frames(label_maps, box),
            reference,
            progress.start_stage(index / len(boxes), (index + 1) / len(boxes)),
        )
        for index, box in enumerate(boxes)
    ]
    correlations = np.min([run.correlations for run in runs], axis=0)
    warnings = tuple(_iter_frame_warnings(label_maps, reference, correlations))
    if slices:
        warnings += (IN_PLANE_WARNING,)
    if not any(run.is_cyclic for run in runs):
        warnings += (NOT_CYCLIC_WARNING,)
    return Result(
        series.with_array(output),
        stop=Stop.CONVERGED if all(run.has_converged for run in runs) else Stop.FIXED_STEPS,
        warnings=warnings,
        quality=max(0.0, float(correlations.min())),
    )


def _find_isolated_slices(labels: Volume) -> list[Box]:
    """Return the labelled slices if no two are adjacent. Through-plane motion would erase them."""
    for axis in np.argsort(-labels.spacing, kind="stable").tolist():
        stack = np.moveaxis(labels.array, axis, 0)
        indices = np.flatnonzero(stack.any(axis=(1, 2))).tolist()
        if min(stack.shape[1:]) >= MIN_SIDE_VOXELS and (np.diff(indices) > 1).all():
            return [make_plane_box(axis, index) for index in indices]
    return []


def _track_in_expanding_box(
    frames: list[Volume], label_maps: list[Volume], reference: int, progress: Progress
) -> _Diagnostics:
    """Fill `label_maps` in place, from the one at `reference`."""
    grid, bounds = frames[0].grid, _find_label_bounds([label_maps[reference]])
    extent_mm = float((grid.spacing * grid.crop(bounds).shape).max())
    min_margin_mm = min(MIN_MARGIN_MM, MIN_MARGIN_VOXELS * grid.min_spacing_mm)
    margin = max(min_margin_mm, MARGIN_FRACTION * extent_mm) / grid.spacing

    def expand_bounds(voxels: Array) -> Box:
        return expand_box(_find_label_bounds(label_maps), voxels, grid.shape)

    def solve(box: Box, stage: Progress) -> tuple[_Diagnostics, Array]:
        run = _track_frames(
            _crop_frames(frames, box), _crop_frames(label_maps, box), reference, stage
        )
        return run, find_expandable_faces(box, expand_bounds(RESERVE_FRACTION * margin))

    return solve_in_expanding_box(
        solve,
        expand_box(bounds, margin, grid.shape),
        tuple(slice(0, size) for size in grid.shape),
        progress,
        expand=lambda box, _: join_boxes(box, expand_bounds(margin)),
    )[0]


def _track_frames(
    frames: list[Volume], label_maps: list[Volume], reference: int, progress: Progress
) -> _Diagnostics:
    stage = progress.start_stage(0, 0.6, "Aligning frames")
    motion = estimate_trajectories(frames, reference, stage)
    propagator = LabelPropagator(frames[reference], label_maps[reference])

    def propagate_to(frame: int) -> float:
        if frame == reference:
            return 1.0
        label_maps[frame].array[:] = 0
        return propagator.propagate(frames[frame], motion.fields[frame], label_maps[frame].array)

    stage = progress.start_stage(0.6, 1, "Refining contours")
    correlations = parallel_map(propagate_to, range(len(frames)), stage)
    return _Diagnostics(correlations, motion.is_cyclic, motion.has_converged)


def _crop_frames(frames: list[Volume], box: Box) -> list[Volume]:
    return [frame.crop(box) for frame in frames]


def _find_label_bounds(label_maps: list[Volume]) -> Box:
    return join_boxes(*filter(None, (find_bounding_box(labels.array) for labels in label_maps)))


def _iter_frame_warnings(
    label_maps: list[Volume], reference: int, correlations: Array
) -> Iterator[CodedWarning]:
    arrays = [labels.array for labels in label_maps]
    values = [set(np.unique(array[array != 0]).tolist()) for array in arrays]
    reference_faces = find_touched_faces(arrays[reference])
    for code, text, is_affected in (
        (
            "low-frame-correlation",
            "The tissue near the labels differs from the labelled frame in {}. Check the overlay.",
            correlations < MIN_CORRELATION,
        ),
        (
            "label-lost",
            "A label is lost in {}: it is too thin to track, or has left the image.",
            [bool(values[reference] - present) for present in values],
        ),
        (
            "labels-at-image-border",
            "The labels reach the image's edge in {}, so their volumes may be too small.",
            [(find_touched_faces(array) & ~reference_faces).any() for array in arrays],
        ),
    ):
        if indices := list(map(str, np.flatnonzero(is_affected))):
            noun = "frames" if len(indices) > 1 else "frame"
            yield CodedWarning(code, text.format(f"{noun} {', '.join(indices)}"))
