"""Refinement of an approximate contour at full resolution."""

from functools import partial

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress
from energyseg.core.volume import Array, Volume
from energyseg.image.parallel import run_in_parallel
from energyseg.image.resample import resample
from energyseg.solvers.level_set import LevelSetSolution, PreviewFunction, evolve
from energyseg.solvers.level_set.local_means import LocalMeans


def refine_contour(
    image: Volume,
    distance: Volume,
    *,
    radius_mm: float,
    smoothness_mm: float,
    max_shift_mm: float,
    distance_penalty: float = 0.0,
    max_distance_penalty: float = np.inf,
    prior_force: Volume | float = 0.0,
    reference: Volume | None = None,
    free: Array | None = None,
    edge_weights: Array | None = None,
    iterations: int = 3,
    tolerance: float = 1e-4,
    progress: Progress = NO_PROGRESS,
    preview: PreviewFunction | None = None,
) -> LevelSetSolution:
    """Evolve the zero level of the signed `distance` on the grid of `image`.

    The outward force is Lankton's local-means force within `radius_mm` (-1 to 1), minus the same
    force in `reference`, plus `prior_force`, minus `distance_penalty` per mm of `distance`.
    `distance` and `prior_force` may be on any grid. See `evolve` for the other parameters.
    """
    phi = resample(distance, image.grid).array
    local_means = LocalMeans(image.array, image.spacing, radius_mm)
    reference_means = None
    if reference is not None:
        reference_means = LocalMeans(reference.array, image.spacing, radius_mm)
    prior = (
        resample(prior_force, image.grid).array if isinstance(prior_force, Volume) else prior_force
    )

    def compute_prior_force(voxels: Array) -> Array | float:
        force = prior.take(voxels) if isinstance(prior, np.ndarray) else prior
        if not distance_penalty:
            return force
        penalty = phi.take(voxels) * np.float32(distance_penalty)
        return force - penalty.clip(-max_distance_penalty, max_distance_penalty, out=penalty)

    def compute_force(field: Array, voxels: Array) -> Array:
        force, static_force = run_in_parallel(
            partial(local_means.compute_force, field, voxels), partial(compute_prior_force, voxels)
        )
        if reference_means is not None:
            force -= reference_means.compute_force(field, voxels)
        force += static_force
        return force

    return evolve(
        phi,
        image.spacing,
        compute_force,
        smoothness=smoothness_mm,
        iterations=iterations,
        tolerance=tolerance,
        max_shift_mm=max_shift_mm,
        edges=edge_weights,
        free=free,
        progress=progress,
        preview=preview,
    )
