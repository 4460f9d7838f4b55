"""Inversion of a displacement field by Newton's method."""

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume
from energyseg.image.transform import Transform

MAX_ITERATIONS = 60
TOLERANCE_NODES = 1e-3
FOLDING_MESSAGE = (
    "The transform folds, so it has no inverse. Register the images in the opposite direction."
)


def find_preimages(field: Volume, targets: Array) -> Array:
    """Solve `x + field(x) = target` for each of the (n, 3) `targets`."""
    if not _is_locally_invertible(field):
        raise InputError(FOLDING_MESSAGE)
    displace = Transform(displacement=field).map_points
    tolerance_mm = TOLERANCE_NODES * field.grid.min_spacing_mm
    points = 2 * targets - displace(targets)
    active = np.arange(len(points))
    step_sizes, previous_errors = np.ones(len(points)), np.full(len(points), np.inf)
    for _ in range(MAX_ITERATIONS):
        residuals = targets[active] - displace(points[active])
        errors = np.linalg.norm(residuals, axis=1)
        # The field is piecewise linear, so full steps can cycle between two cells.
        step_sizes[active[errors >= previous_errors[active]]] /= 2
        previous_errors[active] = errors
        active, residuals = active[errors > tolerance_mm], residuals[errors > tolerance_mm]
        if not active.size:
            return points
        probes = displace(points[active, None] + tolerance_mm * np.eye(3))
        jacobians = (probes - (targets[active] - residuals)[:, None]).mT / tolerance_mm
        steps = np.linalg.solve(jacobians, residuals[..., None])[..., 0]
        points[active] += step_sizes[active, None] * steps
    raise InputError(FOLDING_MESSAGE)


def _is_locally_invertible(field: Volume) -> bool:
    jacobians = np.zeros((*field.grid.shape, 3, 3), np.float32) + field.grid.steps.astype("f4")
    for axis in np.flatnonzero(np.array(field.grid.shape) > 1):
        jacobians[..., axis, :] += np.moveaxis(np.gradient(field.array, axis=axis + 1), 0, -1)
    return bool((np.linalg.det(jacobians) / np.linalg.det(field.grid.steps) > 0).all())
