"""The implementation of `wall_thickness`."""

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.derivatives import compute_gradient
from energyseg.image.interpolation import interpolate_points
from energyseg.image.morphology import select_connected_components
from energyseg.image.vectors import normalise_vectors
from energyseg.methods.result import Result, make_table
from energyseg.segment.walls.geometry import find_cavity, find_slice_axis, has_thick_slices
from energyseg.solvers.harmonic import solve_dirichlet_problem

STEP_VOXELS, MAX_STEPS = 0.5, 400
MAX_UNMEASURED_FRACTION = 0.1
# Slices at this multiple of the pixel size exchange no flux, so each is solved in its plane.
DECOUPLED_SPACING_RATIO = 1000


def measure_thickness(labels: Volume, inside: Volume | None, progress: Progress) -> Result:
    axis, is_thick = find_slice_axis(labels.grid), has_thick_slices(labels.grid)
    box = get_nonzero_box(labels.array, 2)
    array, spacing = labels.array[box], labels.spacing
    is_known = np.ones(array.shape, bool)
    if inside is not None:
        wall, cavity = (array > 0) & ~inside.array[box], inside.array[box]
    elif is_thick or not (pair := find_cavity(array, None))[1].any():
        # An open wall, such as a tube, has no outside beyond its last ring.
        candidates = {n: find_cavity(array, n) for n in ([axis] if is_thick else range(3))}
        axis = max(candidates, key=lambda n: candidates[n][1].sum())
        wall, cavity = candidates[axis]
        is_known &= cavity.any(axis=tuple({0, 1, 2} - {axis}), keepdims=True)
    else:
        wall, cavity = pair
    in_plane = np.arange(3) != axis if is_thick else np.ones(3, bool)
    unknown = wall & is_known
    unknown &= select_connected_components(unknown | cavity, cavity, 6)
    if not unknown.any() or (unknown | cavity).all():
        raise InputError(
            "wall encloses no cavity and does not touch inside. Pass a closed wall or rings, or "
            "pass the structure on one side as inside."
        )
    outside = ~cavity & ~unknown
    potential = outside.astype(np.float32)
    solve_dirichlet_problem(
        potential[None],
        np.zeros(wall.shape, np.float32),
        np.where(in_plane, spacing, DECOUPLED_SPACING_RATIO * spacing.min()),
        unknown=unknown,
        known=is_known & ~unknown,
        contrast=1.0,
        progress=progress.start_stage(0, 0.5),
    )
    rings = get_nonzero_box(is_known)
    gradient = compute_gradient(potential[rings], spacing) * in_plane[:, None, None, None]
    step_mm = STEP_VOXELS * labels.grid.min_spacing_mm
    lengths = sum(
        _measure_streamlines(unknown[rings], target[rings], sign * gradient, step_mm / spacing)
        for sign, target in ((-1, cavity), (1, outside))
    )
    thickness = np.zeros(labels.array.shape, np.float32)
    thickness[box][unknown] = np.nan_to_num(lengths * step_mm)
    if not len(values := thickness[box][thickness[box] > 0]):
        raise InputError("No streamline crosses wall. Check that it has two sides.")
    rows = [
        (index, *_summarise_thickness(plane[plane > 0]).values())
        for index, plane in enumerate(np.moveaxis(thickness, axis, 0))
        if plane.any()
    ]
    names = "slice", "mean_mm", "percentile_5_mm", "percentile_95_mm"
    unmeasured = 1 - len(values) / wall.sum()
    text = f"{unmeasured:.0%} of the wall lies between no two sides, and has no thickness."
    warning = CodedWarning("wall-unmeasured", text)
    return Result(
        labels.with_array(thickness),
        warnings=(warning,) if unmeasured > MAX_UNMEASURED_FRACTION else (),
        found=_summarise_thickness(values),
        table=make_table(names, rows),
    )


def _summarise_thickness(values: Array) -> dict[str, float]:
    """Weight by area, since a thicker part has more voxels."""
    low, high = np.percentile(values, [5, 95], weights=1 / values, method="inverted_cdf").tolist()
    mean = float(1 / np.mean(1 / values))
    return {"Mean thickness (mm)": mean, "5th percentile (mm)": low, "95th percentile (mm)": high}


def _measure_streamlines(wall: Array, target: Array, field: Array, step: Array) -> Array:
    """Return the steps from each voxel of `wall` along `field` to `target`, or NaN if none."""
    positions, occupancy = np.argwhere(wall).astype(float), target.astype(np.float32)
    lengths, active = np.full(len(positions), np.nan), np.arange(len(positions))
    before, field = np.zeros(len(positions)), field.astype(np.float32)
    for index in range(MAX_STEPS):
        directions = np.column_stack([interpolate_points(array, positions) for array in field])
        positions += normalise_vectors(directions) * step
        after = interpolate_points(occupancy, positions)
        is_done = after >= 0.5
        lengths[active[is_done]] = index + (0.5 - before[is_done]) / (after - before)[is_done]
        active, positions, before = active[~is_done], positions[~is_done], after[~is_done]
        if not len(active):
            break
    return lengths
