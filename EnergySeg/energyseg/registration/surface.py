"""Rigid registration of points to a mask's surface (Lavallée and Szeliski 1995)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.orientation import remove_shear
from energyseg.image.transform import Transform
from energyseg.registration.pose import list_cube_rotations, list_planar_rotations

MIN_POINTS = 6
MAX_POINTS = 2000
# Every start is tried with this many points and evaluations, and the best few are refined.
START_POINTS, START_EVALUATIONS, REFINED_START_COUNT = 200, 8, 3
# In root mean square radii of the surface: points farther from it exert no force.
MAX_DISTANCE_RADII = 0.5
MAX_MEDIAN_DISTANCE_RADII = 0.1


def sample_surface(mask: Volume, name: str) -> Array:
    """Return `MAX_POINTS` RAS points on the mask's voxel faces, uniform in area."""
    mask = mask.crop(get_nonzero_box(mask.array, 1))
    faces = [np.argwhere(np.diff(mask.array, axis=n)) + np.eye(3)[n] / 2 for n in range(3)]
    areas = np.repeat(1 / mask.spacing, list(map(len, faces)))
    if not len(areas):
        raise InputError(f"{name} fills its image, so it has no surface. Pass a structure's mask.")
    random = np.random.default_rng(0)
    return mask.grid.to_ras(random.choice(np.concatenate(faces), MAX_POINTS, p=areas / areas.sum()))


def fit_points_to_surface(mask: Volume, ras: ArrayLike) -> tuple[Transform, float, str]:
    """Minimise the Huber loss of the points' signed distances to the surface of a boolean mask.

    Return the transform from the mask's space to that of the points, the median distance in mm,
    and the reason why the fit is unreliable, which is empty for a good fit.
    """
    points = np.asarray(ras, float)
    if points.shape[1:] != (3,) or len(points) < MIN_POINTS or not np.isfinite(points).all():
        raise InputError(
            f"A surface fit needs {MIN_POINTS} or more points of 3 finite coordinates."
        )
    surface = sample_surface(mask, "mask")
    points = np.random.default_rng(0).permutation(points)[:MAX_POINTS]
    centroid, offsets = surface.mean(axis=0), points - points.mean(axis=0)
    radius_mm = float(np.sqrt(surface.var(axis=0).sum()))
    limit_mm, mask = MAX_DISTANCE_RADII * radius_mm, remove_shear(mask, 0)
    mask = mask.crop(get_nonzero_box(mask.array, limit_mm / mask.spacing))
    distances, grid = compute_signed_distance(mask.array, mask.spacing, limit_mm), mask.grid
    if 1 in grid.shape:
        starts = list_planar_rotations(grid)
        axes = np.linalg.svd(np.delete(grid.steps, grid.shape.index(1), axis=0))[2]
        rotation_axes, translation_axes = axes[2:], axes[:2]
    else:
        # All 24 alignments of the principal axes, since two of them may be of similar length.
        fixed_axes, moving_axes = map(_compute_principal_axes, (surface - centroid, offsets))
        starts = fixed_axes @ list_cube_rotations() @ moving_axes.T
        rotation_axes = translation_axes = np.eye(3)

    def make_matrix(parameters: Array, start: Array) -> Array:
        """Return the 3x4 matrix from `offsets` to the mask; all parameters are in mm."""
        angles, shift = np.split(parameters, [len(rotation_axes)])
        rotation = Rotation.from_rotvec(angles @ rotation_axes / radius_mm).as_matrix() @ start
        return np.column_stack([rotation, centroid + shift @ translation_axes])

    def compute_residuals(parameters: Array, start: Array, count: int) -> Array:
        matrix = make_matrix(parameters, start)
        indices = grid.to_indices(offsets[:count] @ matrix[:, :3].T + matrix[:, 3])
        return ndimage.map_coordinates(distances, indices.T, float, order=1, mode="nearest")

    def minimise(parameters: Array, start: Array, count: int, **limits: int) -> tuple[Any, Array]:
        loss = {"loss": "huber", "f_scale": grid.min_spacing_mm, "x_scale": radius_mm / 4}
        fit = least_squares(compute_residuals, parameters, args=(start, count), **loss, **limits)
        return fit, start

    zero = np.zeros(len(rotation_axes) + len(translation_axes))
    fits = [minimise(zero, start, START_POINTS, max_nfev=START_EVALUATIONS) for start in starts]
    fits = sorted(fits, key=lambda item: item[0].cost)[:REFINED_START_COUNT]
    fits = [minimise(fit.x, start, MAX_POINTS) for fit, start in fits]
    fit, start = min(fits, key=lambda item: item[0].cost)
    matrix = np.vstack([make_matrix(fit.x, start), [0, 0, 0, 1]])
    matrix[:3, 3] -= matrix[:3, :3] @ points.mean(axis=0)
    median_mm, failure = float(np.median(np.abs(fit.fun))), ""
    min_radius_mm = min(radius_mm, np.sqrt(points.var(axis=0).sum()))
    if median_mm > max(MAX_MEDIAN_DISTANCE_RADII * min_radius_mm, grid.min_spacing_mm / 2):
        failure = (
            f"Alignment failed: the surfaces differ in shape or size (median distance "
            f"{median_mm:.1f} mm)."
        )
    return Transform(np.linalg.inv(matrix)), median_mm, failure


def _compute_principal_axes(offsets: Array) -> Array:
    """Return a proper rotation whose columns are the principal axes."""
    axes = np.linalg.eigh(offsets.T @ offsets)[1]
    return axes * np.linalg.det(axes)
