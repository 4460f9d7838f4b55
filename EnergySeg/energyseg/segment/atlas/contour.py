"""The level set of `leventon` and `shape_prior`."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.segment.atlas.components import Profile, ShapeModel
from energyseg.segment.atlas.geometry import get_active_axes, get_voxel_mm
from energyseg.segment.atlas.profiles import (
    Contour,
    compute_intensity_force,
    compute_target_curvatures,
)
from energyseg.segment.atlas.shape_model import ShapeFit, fit_pose, refine_fit, sample_shape
from energyseg.solvers.level_set import evolve

STEP_VOXELS = 2.0
SMOOTHNESS_VOXELS = 0.5
# The shape model's weight is halved at this leave-one-out error.
HALF_WEIGHT_ERROR_VOXELS = 0.5
# Where the shape's weight is low, the distance from the initial contour is penalised. The penalty
# is bounded, so that strong evidence can move the contour any distance.
DISTANCE_PENALTY = 0.15
MAX_DISTANCE_PENALTY = 0.6
LOG_RADIUS_TOLERANCE = 0.1
# Stop when an iteration changes at most this fraction of the contour's voxels.
TOLERANCE = 0.03
# Stop on oscillation: the net change over this many iterations is at most that of the last one.
OSCILLATION_WINDOW = 4


@dataclass(frozen=True)
class ContourSettings:
    smoothness: float
    iterations: int
    shape_weight: float


@dataclass(frozen=True)
class ContourPriors:
    profile: Profile
    uses_patches: bool
    # The median radius of the examples' structure.
    radius_mm: float
    shapes: ShapeModel | None


def evolve_contour(
    image: Volume,
    inside: Array,
    free: Array | None,
    priors: ContourPriors,
    settings: ContourSettings,
    progress: Progress,
) -> tuple[Array, tuple[float, ...], Stop]:
    """Return the final mask, the energies and the stop reason.

    The forces depend on the contour, so the energy is defined as their negative work.
    """
    voxel_mm, profile = get_voxel_mm(image.grid), priors.profile
    smoothness = SMOOTHNESS_VOXELS * voxel_mm * settings.smoothness
    fit: ShapeFit | None = None
    energies, history = [0.0], deque([inside], OSCILLATION_WINDOW)
    contour = Contour.from_mask(image.with_array(inside))
    anchor, min_size_error = contour.distance.array, np.inf
    for iteration in range(settings.iterations):
        if not len(voxels := contour.find_band(STEP_VOXELS)):
            break
        force = compute_intensity_force(profile, image, contour, voxels, priors.uses_patches)
        # Shift the minimum of the solver's area term from zero curvature to the learned one.
        force += smoothness * compute_target_curvatures(profile, contour.compute_curvatures(voxels))
        shape_weight = 0.0
        if shapes := priors.shapes:
            fit = fit or fit_pose(shapes, contour.distance)
            fit = refine_fit(shapes, contour.distance, fit, iterations=2)
            relative_error = shapes.error_mm / voxel_mm / HALF_WEIGHT_ERROR_VOXELS
            shape_weight = settings.shape_weight / (1 + relative_error**2)
            force -= shape_weight / voxel_mm * sample_shape(shapes, fit, image.grid).take(voxels)
        # The anchor follows the contour while that approaches the examples' size.
        size_error = abs(
            np.log(compute_equivalent_radius(image.with_array(inside)) / priors.radius_mm)
        )
        if min_size_error > max(size_error, LOG_RADIUS_TOLERANCE):
            anchor, min_size_error = contour.distance.array, size_error
        penalty = max(0, DISTANCE_PENALTY - shape_weight / 2) / voxel_mm * anchor.take(voxels)
        force -= penalty.clip(-MAX_DISTANCE_PENALTY, MAX_DISTANCE_PENALTY)
        dense_force = np.zeros(inside.size, np.float32)
        dense_force[voxels] = force
        solution = evolve(
            contour.distance.array,
            image.spacing,
            lambda _, band, values=dense_force: values[band],  # type: ignore[misc]
            smoothness=smoothness,
            iterations=1,
            max_shift_mm=STEP_VOXELS * voxel_mm,
            free=free,
        )
        previous, inside = inside, solution.phi < 0
        work = force @ (inside.take(voxels).astype(float) - previous.take(voxels))
        energies.append(energies[-1] - float(work) * voxel_mm ** len(get_active_axes(inside.shape)))
        progress((iteration + 1) / settings.iterations, energies[-1])
        changes = [np.count_nonzero(inside != mask) for mask in history]
        is_oscillating = len(history) == OSCILLATION_WINDOW and changes[0] <= changes[-1]
        if is_oscillating or min(changes) <= TOLERANCE * len(voxels) / (2 * STEP_VOXELS):
            break
        history.append(inside)
        contour = Contour.from_mask(image.with_array(inside))
    else:
        return inside, tuple(energies), Stop.ITERATION_LIMIT
    return inside, tuple(energies), Stop.CONVERGED
