"""The implementation of `myocardial_strain`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Grid, Volume, get_nonzero_box
from energyseg.image.derivatives import compute_gradient
from energyseg.image.interpolation import interpolate_points
from energyseg.image.parallel import parallel_map
from energyseg.image.resample import resample_labels
from energyseg.image.vectors import normalise_vectors
from energyseg.methods.result import Result
from energyseg.registration import fields
from energyseg.registration.alignment import MIN_SIDE_VOXELS
from energyseg.segment.walls.geometry import find_cavity, find_slice_axis
from energyseg.tracking.aha_segments import CAVITY, SEGMENT_COUNT, WALL, SegmentLayout
from energyseg.tracking.propagation import LabelPropagator
from energyseg.tracking.solve import MIN_CORRELATION
from energyseg.tracking.trajectories import estimate_trajectories

MARGIN_VOXELS = 12
INVERSION_ITERATIONS, INVERSION_STEP = 10, 0.7
# A series of several beats keeps more harmonics, up to this fraction of the motion's power.
HARMONICS, MIN_POWER_FRACTION = 5, 0.95
MAX_DIASTOLIC_STRAIN = 0.05
MEASURES = "circumferential", "radial", "thickening_percent"


def measure_strain(
    series: Volume, labels: Volume, points: ArrayLike, reference: int, progress: Progress
) -> Result:
    order = np.roll(range(3), -find_slice_axis(series.grid))
    box = get_nonzero_box(labels.array, MARGIN_VOXELS * (np.arange(3) != order[0]) + 1)
    part = series.grid.crop(box)
    grid = Grid.from_steps(np.take(part.shape, order), part.steps[order], part.affine[:3, 3])
    frames = [Volume(frame[box].transpose(order).copy(), grid.affine) for frame in series.array]
    wall, cavity = find_cavity(labels.array[box].transpose(order), 0)
    wall &= cavity.any(axis=(1, 2), keepdims=True)
    if len(frames) < 2 or min(grid.shape[1:]) < MIN_SIDE_VOXELS or not wall.any():
        raise InputError(
            "Strain needs two or more short-axis frames, and a wall that forms a ring in their "
            "slices. Pass the myocardium, without its cavity or with another label for it."
        )
    layout = SegmentLayout(grid, cavity, np.asarray(points))
    initial = Volume((CAVITY * cavity + WALL * wall).astype(np.uint8), grid.affine)
    motion = estimate_trajectories(frames, reference, progress.start_stage(0, 0.6))
    propagator = LabelPropagator(frames[reference], initial)

    def track_frame(frame: int) -> tuple[Array, Array, float]:
        if frame == reference:
            return np.zeros((2, *grid.shape), np.float32), initial.array, 1.0
        tracked = np.zeros(grid.shape, np.uint8)
        # Through-plane motion would move the wall out of the basal slice, and mimic thinning.
        shifts = fields.to_voxels(motion.fields[frame].array, grid)
        shifts[0] = 0
        field = motion.fields[frame].with_array(fields.to_mm(shifts, grid))
        correlation = propagator.propagate(frames[frame], field, tracked)
        return _invert_in_plane(field, grid), tracked, correlation

    tracks = parallel_map(track_frame, range(len(frames)), progress.start_stage(0.6, 0.95))
    displacements, label_maps, correlations = map(np.array, zip(*tracks, strict=True))
    if motion.is_cyclic:
        displacements = _keep_low_harmonics(displacements, wall)
        displacements -= displacements[reference].copy()

    segments, offsets = layout.locate_wall(initial.array)
    numbers, counts = np.unique(segments, return_counts=True)
    # (frame, segment, measure)
    values = np.empty((len(frames), len(numbers), len(MEASURES)))
    for frame, (displacement, tracked) in enumerate(zip(displacements, label_maps, strict=True)):
        for index, strain in enumerate(_compute_strains(displacement, grid, wall, offsets)):
            values[frame, :, index] = np.bincount(segments, strain)[numbers] / counts
        values[frame, :, 2] = _measure_relative_thickness(layout, tracked)[numbers]
    values[..., 2] = 100 * (values[..., 2] / values[reference, :, 2] - 1)
    means = np.average(values, axis=1, weights=counts)
    systole = int(means[:, 0].argmin())
    segment_map = np.zeros(grid.shape, np.uint8)
    segment_map[wall] = segments
    columns = [np.arange(len(frames)).repeat(len(numbers)), np.tile(numbers, len(frames))]
    columns += list(values.reshape(-1, len(MEASURES)).T)
    captions = "Circumferential strain", "Radial strain", "Wall thickening (%)"
    return Result(
        resample_labels(Volume(segment_map, grid.affine), series.grid),
        stop=Stop.CONVERGED if motion.has_converged else Stop.FIXED_STEPS,
        warnings=tuple(_iter_warnings(means[:, 0], correlations)),
        found={
            "End-systolic frame": systole,
            **dict(zip(captions, means[systole].tolist(), strict=True)),
        },
        table=dict(
            zip(("frame", "segment", *MEASURES), map(np.ndarray.tolist, columns), strict=True)
        ),
    )


def _compute_strains(displacement: Array, grid: Grid, wall: Array, offsets: Array) -> Array:
    """Return the circumferential and the radial strain of each voxel of `wall`."""
    radial = normalise_vectors(offsets)
    directions = np.array([radial[:, ::-1] * [1, -1], radial])
    gradient = np.array([compute_gradient(u, grid.spacing)[1:, wall] for u in displacement])
    # dᵀEd = (|Fd|² - 1) / 2 for a unit vector d.
    stretched = directions + np.einsum("abn,dnb->dna", gradient, directions)
    return ((stretched**2).sum(axis=2) - 1) / 2


def _measure_relative_thickness(layout: SegmentLayout, labels: Array) -> Array:
    """Return each segment's sum of 1 / radius, which is proportional to its mean thickness."""
    segments, offsets = layout.locate_wall(labels)
    return np.bincount(segments, 1 / np.hypot(*offsets.T).clip(1e-3), SEGMENT_COUNT + 1)


def _iter_warnings(circumferential: Array, correlations: Array) -> Iterator[CodedWarning]:
    if circumferential.max() > MAX_DIASTOLIC_STRAIN:
        text = f"The wall is longer in frame {circumferential.argmax()}. Label it at end diastole."
        yield CodedWarning("not-end-diastole", text)
    if correlations.min() < MIN_CORRELATION:
        text = f"Frame {correlations.argmin()} differs from the labelled one. Check it with track."
        yield CodedWarning("low-frame-correlation", text)


def _invert_in_plane(field: Volume, grid: Grid) -> Array:
    """Return the in-plane motion in mm of the reference voxels, given the field back to them."""
    shifts = fields.to_voxels(fields.resample_field(field, grid).array, grid)
    start = position = np.moveaxis(np.indices(grid.shape), 0, -1).astype(float)
    for _ in range(INVERSION_ITERATIONS):
        shift = np.stack([interpolate_points(array, position) for array in shifts], axis=-1)
        position = position + INVERSION_STEP * (start - shift - position)
    return np.moveaxis((position - start) * grid.spacing, -1, 0)[1:].astype(np.float32)


def _keep_low_harmonics(displacements: Array, wall: Array) -> Array:
    spectrum = np.fft.rfft(displacements, axis=0)
    power = np.cumsum((np.abs(spectrum[1:, :, wall]) ** 2).sum(axis=(1, 2)))
    spectrum[max(HARMONICS, np.searchsorted(power, MIN_POWER_FRACTION * power[-1]) + 1) + 1 :] = 0
    return np.fft.irfft(spectrum, len(displacements), axis=0)
