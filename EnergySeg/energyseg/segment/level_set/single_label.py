"""Evolves one label on a coarse grid, then refines it at full resolution."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from energyseg.core.errors import CodedWarning
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import (
    Array,
    Box,
    Grid,
    Volume,
    find_bounding_box,
    get_nonzero_box,
    intersect_boxes,
)
from energyseg.image.distance import compute_signed_distance
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.image.parallel import run_in_parallel
from energyseg.image.resample import resample, resample_labels
from energyseg.methods.result import Result
from energyseg.segment.level_set.energies import (
    MODELS,
    ContourProblem,
    LevelSetOptions,
    calibrate_regularisation,
)
from energyseg.segment.seeds import get_domain_box
from energyseg.solvers.box_expansion import (
    NO_FACES,
    find_touched_faces,
    solve_in_expanding_box,
)
from energyseg.solvers.coarse_to_fine import make_coarse_grid, max_pool_labels
from energyseg.solvers.level_set import LevelSetSolution
from energyseg.solvers.stopping import combine_stops

MAX_COARSE_VOXELS = 450_000
# Defaults of the localised model, as fractions of the label's equivalent-sphere radius.
SHIFT_FRACTION, MIN_SHIFT_VOXELS = 0.35, 4
RADIUS_FRACTION, MIN_RADIUS_VOXELS = 0.42, 8
# Refinement moves the contour by this many coarse voxels, or by two fine voxels if that is more.
REFINEMENT_SHIFT_VOXELS = 1.2
# Minimum margin of the first box when the displacement is unlimited.
MIN_MARGIN_VOXELS = 24


@dataclass(frozen=True)
class LabelState:
    """`labels` is updated in place as each of `values` evolves."""

    image: Volume
    initial: Volume
    labels: Volume
    seeds: Volume | None
    mask: Volume | None
    values: list[int]
    background: int
    starts_from_seeds: bool
    options: LevelSetOptions
    preview_grid: Grid


def evolve_label(state: LabelState, value: int, progress: Progress) -> Result:
    """Update `state.labels`. The result has the energies of the coarse stage."""
    label_mask = state.labels.with_array(state.labels.array == value)
    if not label_mask.array.any():
        text = f"Label {value} is empty: other labels took all of its voxels."
        return Result(state.labels, warnings=(CodedWarning("label-absorbed", text),))
    (coarse, problem), box = _solve_coarse(state, value, label_mask, progress.start_stage(0, 0.5))
    inside, stop = _refine_label(
        state, value, label_mask.crop(box), box, coarse, problem, progress.start_stage(0.5, 1)
    )
    unseeded = inside if state.seeds is None else inside & (state.seeds.array[box] == 0)
    if not np.ptp(problem.image.array) or not (unseeded.any() or inside.all()):
        warning = CodedWarning(
            "contour-collapsed",
            f"Label {value} is unchanged: its contour found no edge. Move initial closer to the "
            f"boundary, decrease smoothness ({state.options.smoothness:g}) or increase balloon.",
        )
        return Result(state.labels, coarse.energies, coarse.stop, (warning,))
    labels = state.labels.array[box]
    competing_labels = _find_competing_labels(state, value, state.initial.crop(box))
    np.copyto(labels, competing_labels, where=label_mask.array[box])
    np.copyto(labels, value, where=inside)
    return Result(state.labels, coarse.energies, combine_stops(coarse.stop, stop))


def _solve_coarse(
    state: LabelState, value: int, label_mask: Volume, progress: Progress
) -> tuple[tuple[LevelSetSolution, ContourProblem], Box]:
    options, domain = state.options, get_domain_box(state.image, state.mask)
    size_mm, voxel_mm = compute_equivalent_radius(label_mask), label_mask.grid.min_spacing_mm
    radius_mm = options.radius or max(RADIUS_FRACTION * size_mm, MIN_RADIUS_VOXELS * voxel_mm)
    shift_mm = options.max_shift or np.inf
    if options.model == "localised":
        shift_mm = options.max_shift or max(SHIFT_FRACTION * size_mm, MIN_SHIFT_VOXELS * voxel_mm)
    is_bounded = np.isfinite(shift_mm)
    margin_mm = shift_mm if is_bounded else max(size_mm, MIN_MARGIN_VOXELS * voxel_mm)
    first_box = domain
    if is_bounded or options.model != "convex":
        first_box = get_nonzero_box(label_mask.array, margin_mm / label_mask.spacing + 2)

    def solve_in_box(
        box: Box, stage: Progress
    ) -> tuple[tuple[LevelSetSolution, ContourProblem], Array]:
        grid = make_coarse_grid(label_mask.grid.crop(box), MAX_COARSE_VOXELS)
        initial = resample(label_mask.crop(box), grid).array > 0.5
        free = _apply_constraints(state, value, box, grid, initial)
        initial_labels = resample_labels(state.initial.crop(box), grid)
        competing_labels = _find_competing_labels(state, value, initial_labels)
        problem = ContourProblem(
            image=resample(state.image.crop(box), grid),
            initial=initial,
            free=free,
            competing_labels=np.broadcast_to(competing_labels, grid.shape),
            max_shift_mm=shift_mm,
            radius_mm=radius_mm,
            starts_from_seeds=state.starts_from_seeds,
            options=options,
            progress=stage,
            preview=partial(_make_preview, state, value, grid),
        )
        if not initial.any():  # thinner than the coarse voxels
            empty = LevelSetSolution(np.ones(grid.shape, np.float32), (), Stop.CONVERGED)
            return (empty, problem), NO_FACES
        if options.model == "localised":
            problem = calibrate_regularisation(problem)
        solution = MODELS[options.model](problem)
        return (solution, problem), NO_FACES if is_bounded else find_touched_faces(solution.phi < 0)

    return solve_in_expanding_box(
        solve_in_box, intersect_boxes(first_box, domain), domain, progress
    )


def _refine_label(
    state: LabelState,
    value: int,
    label_mask: Volume,
    box: Box,
    coarse: LevelSetSolution,
    problem: ContourProblem,
    progress: Progress,
) -> tuple[Array, Stop]:
    """Return the label's voxels in `box`, to which `label_mask` is cropped."""
    grid, max_shift = label_mask.grid, state.options.max_shift
    shift_mm = max(REFINEMENT_SHIFT_VOXELS * problem.voxel_mm, 2 * grid.min_spacing_mm)
    inside, thin = run_in_parallel(
        lambda: resample(problem.image.with_array(coarse.phi), grid).array < 0,
        partial(_find_thin_parts, label_mask, problem),
    )
    if thin is not None:
        inside |= label_mask.array & thin
    free = _apply_constraints(state, value, box, grid, inside)
    if max_shift:
        initial = state.initial.array[box] == value
        too_far = np.abs(compute_signed_distance(initial, grid.spacing, max_shift)) >= max_shift
        np.copyto(inside, label_mask.array, where=too_far)
        free &= ~too_far
    crop = find_bounding_box(inside, 2 * shift_mm / grid.spacing + 1)
    if crop is None:
        return inside, Stop.CONVERGED
    image = state.image.crop(box).crop(crop)
    competing_labels = _find_competing_labels(state, value, state.initial.crop(box).crop(crop))
    if callback := progress.callback:  # this energy does not continue that of the coarse stage
        progress = replace(progress, callback=lambda update: callback(replace(update, energy=None)))
    fine_problem = replace(
        problem,
        image=image.with_array(np.ascontiguousarray(image.array)),
        initial=inside[crop],
        free=free[crop],
        competing_labels=np.broadcast_to(competing_labels, image.array.shape),
        max_shift_mm=shift_mm,
        is_refinement=True,
        thin=None if thin is None else thin[crop],
        progress=progress,
        preview=partial(_make_preview, state, value, image.grid),
    )
    solution = MODELS[state.options.model](fine_problem)
    inside[crop] = solution.phi < 0
    return inside, solution.stop


def _find_thin_parts(label_mask: Volume, problem: ContourProblem) -> Array | None:
    """Return the neighbourhood of parts, such as vessels, that the coarse grid cannot resolve."""
    coarse = problem.image
    radius = (coarse.spacing < 2 * problem.voxel_mm).astype(int)
    core = ndimage.minimum_filter(problem.initial, 1 + 2 * radius)
    thin = max_pool_labels(label_mask, coarse.grid).array
    thin = thin & ~ndimage.maximum_filter(core, 3 + 4 * radius)
    if not thin.any():
        return None
    dilated = coarse.with_array(ndimage.maximum_filter(thin, 7))
    return resample_labels(dilated, label_mask.grid).array


def _apply_constraints(state: LabelState, value: int, box: Box, grid: Grid, inside: Array) -> Array:
    """Impose the seeds and the mask on `inside`, in place, and return the unconstrained voxels."""

    def pool_to_grid(mask: Array) -> Array:
        volume = Volume(mask, state.image.grid.crop(box).affine)
        return mask if mask.shape == grid.shape else max_pool_labels(volume, grid).array

    free = np.ones(grid.shape, bool)
    if state.mask is not None:
        free &= pool_to_grid(state.mask.array[box])
        inside &= free
    if state.seeds is not None:
        free &= ~pool_to_grid(state.seeds.array[box] != 0)
        inside &= free
        inside |= pool_to_grid(state.seeds.array[box] == value)
    return free


def _find_competing_labels(state: LabelState, value: int, initial: Volume) -> Array:
    """Return each voxel's label or, where that is `value`, the nearest other one in `initial`."""
    if len(state.values) == 1:
        return np.array(state.background, initial.array.dtype)
    competing = resample_labels(state.labels, initial.grid).array.copy()
    if (box := find_bounding_box((initial.array == value) | (competing == value), 1)) is None:
        return competing
    labels, has_value = initial.array[box], competing[box] == value
    shape = np.array(labels.shape)
    limit_mm = float((shape * initial.spacing)[shape > 1].min(initial=np.inf)) / 2
    min_distance = np.full(labels.shape, limit_mm, np.float32)
    competing[box][has_value] = state.background
    for other in set(np.unique(labels).tolist()) & {*state.values, state.background} - {value}:
        distance = compute_signed_distance(labels == other, initial.spacing, limit_mm)
        competing[box][has_value & (distance < min_distance)] = other
        np.minimum(min_distance, distance, out=min_distance)
    return competing


def _make_preview(state: LabelState, value: int, grid: Grid, inside: Array) -> Volume:
    labels = np.where(state.labels.array == value, state.background, state.labels.array)
    labels[resample_labels(Volume(inside, grid.affine), state.labels.grid).array] = value
    return resample_labels(state.labels.with_array(labels), state.preview_grid)
