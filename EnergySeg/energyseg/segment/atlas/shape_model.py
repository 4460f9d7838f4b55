"""Principal components of signed distance maps, fitted with a pose (Tsai et al. 2003)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.distance import compute_signed_distance
from energyseg.image.interpolation import interpolate_points
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.image.resample import resample
from energyseg.image.warp import sample_transformed
from energyseg.registration.pyramid import compute_isotropic_spacing
from energyseg.segment.atlas.components import Atlas, ShapeModel
from energyseg.segment.atlas.geometry import (
    compute_centroid,
    crop_grid_to_mask,
    get_voxel_mm,
    iter_rotations,
)

MAX_VOXELS = 100_000
MAX_MODES = 24
# Distances are clipped at this fraction of the structure's radius.
BAND_RADII = 0.4
MIN_BAND_VOXELS = 5
FIT_POINTS = 1500
FIT_BAND_VOXELS = 2
# The number of independent observations that the fitted points count as.
EFFECTIVE_POINTS = 300
MIN_LOG_SCALE_STD = 0.1
MAX_DEVIATIONS = 3
POSE_ITERATIONS = 8
ROTATION_PRECISION, MAX_LOG_SCALE_STEP = 10, 0.2
# Orientations usually agree, so a rotated pose must reduce the residual to this fraction.
ROTATED_RESIDUAL_FRACTION = 0.6


@dataclass(frozen=True)
class ShapeFit:
    """Maps the RAS point x to the model's point `rotation @ (x - centre) / scale`."""

    centre: Array
    rotation: Array
    scale: float
    weights: Array
    residual: float = np.inf

    @property
    def matrix(self) -> Array:
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([self.rotation, -self.rotation @ self.centre]) / self.scale
        return matrix


def learn_shape_model(atlases: Sequence[Atlas]) -> ShapeModel:
    masks = [atlas.labels.with_array(atlas.labels.array > 0) for atlas in atlases]
    radii = list(map(compute_equivalent_radius, masks))
    reference = int(np.argsort(radii)[len(radii) // 2])
    mask, centre = masks[reference], compute_centroid(masks[reference])
    band_mm = max(BAND_RADII * radii[reference], MIN_BAND_VOXELS * get_voxel_mm(mask.grid))
    grid = _make_model_grid(mask, centre, band_mm)
    distances = [_compute_coarse_distance(mask, 2 * band_mm) for mask in masks]

    def align_distance(distance: Volume, fit: ShapeFit) -> Array:
        values = sample_transformed(np.linalg.inv(fit.matrix), None, distance, grid)[0] / fit.scale
        return values.clip(-band_mm, band_mm).astype(np.float32)

    mean = align_distance(distances[reference], ShapeFit(centre, np.eye(3), 1.0, np.zeros(0)))
    rigid = ShapeModel(Volume(mean, grid.affine), np.zeros((*grid.shape, 0), np.float32), np.inf, 0)
    fits = [fit_pose(rigid, distance) for distance in distances]
    mean = np.mean(list(map(align_distance, distances, fits)), axis=0)
    rigid = replace(rigid, mean=Volume(mean, grid.affine))
    fits = [refine_fit(rigid, *pair, iterations=3) for pair in zip(distances, fits, strict=True)]
    maps = np.array(list(map(align_distance, distances, fits))).reshape(len(fits), -1)
    maps -= (mean := maps.mean(axis=0))
    variances, eigenvectors = np.linalg.eigh(maps @ maps.T)
    order = np.argsort(-variances)[: min(MAX_MODES, len(maps) - 1)]
    modes = maps.T @ eigenvectors[:, order] / np.float32(np.sqrt(max(len(maps) - 1, 1)))
    boundary = np.abs(mean) <= max(get_voxel_mm(grid), np.abs(mean).min())
    return ShapeModel(
        Volume(mean.reshape(grid.shape), grid.affine),
        modes.reshape(*grid.shape, len(order)),
        max(MIN_LOG_SCALE_STD, float(np.log([fit.scale for fit in fits]).std())),
        _measure_leave_one_out_error(maps[:, boundary]) if len(maps) > 1 else get_voxel_mm(grid),
    )


def fit_pose(shapes: ShapeModel, distance: Volume) -> ShapeFit:
    """Fit the mean shape to a contour, starting from several rotations."""
    mask, mean_mask = (
        phi.with_array(phi.array <= max(0, phi.array.min())) for phi in (distance, shapes.mean)
    )
    ratio = compute_equivalent_radius(mask) / compute_equivalent_radius(mean_mask)
    centre, limit = compute_centroid(mask), MAX_DEVIATIONS * shapes.log_scale_std
    scale = float(np.exp(np.log(ratio).clip(-limit, limit)))
    rigid = replace(shapes, modes=shapes.modes[..., :0])
    first, *others = (
        ShapeFit(centre, rotation, scale, np.zeros(0))
        for rotation in iter_rotations(mask, mean_mask)
    )
    unrotated = refine_fit(rigid, distance, first, POSE_ITERATIONS)
    rotated = min(
        (refine_fit(rigid, distance, fit, iterations=1) for fit in others), key=lambda f: f.residual
    )
    if rotated.residual < 2 * unrotated.residual:
        rotated = refine_fit(rigid, distance, rotated, POSE_ITERATIONS)
    is_rotated = rotated.residual < ROTATED_RESIDUAL_FRACTION * unrotated.residual
    return replace(rotated if is_rotated else unrotated, weights=np.zeros(shapes.modes.shape[-1]))


def refine_fit(shapes: ShapeModel, distance: Volume, fit: ShapeFit, iterations: int) -> ShapeFit:
    """Fit the pose and the mode weights to the distances near a contour, by Gauss-Newton."""
    voxel_mm, grid = get_voxel_mm(distance.grid), shapes.mean.grid
    band = np.argwhere(np.abs(distance.array) < FIT_BAND_VOXELS * voxel_mm)
    band = band[np.random.default_rng(0).permutation(len(band))[:FIT_POINTS]]
    points, targets = distance.grid.to_ras(band), distance.array[tuple(band.T)]
    shape, initial_weights = _reconstruct_shape(shapes, fit.weights), fit.weights
    gradients = np.tensordot(np.linalg.inv(grid.steps), compute_gradient(shape), 1)
    # Of translation, rotation, scale and weights. The first two only damp the step.
    precision = np.r_[
        [1 / voxel_mm**2] * 3,
        [ROTATION_PRECISION] * 3,
        shapes.log_scale_std**-2,
        np.ones(len(fit.weights)),
    ]
    for _ in range(iterations):
        positions = (points - fit.centre) @ fit.rotation.T / fit.scale
        indices = grid.to_indices(positions)
        k, j, i = indices.round().astype(int).clip(0, np.array(grid.shape) - 1).T
        modes, gradient = shapes.modes[k, j, i], gradients[:, k, j, i].T
        values = interpolate_points(shape, indices) + modes @ (fit.weights - initial_weights)
        errors = (fit.scale * values - targets) / voxel_mm
        scale_derivative = values - (gradient * positions).sum(axis=1)
        columns = [gradient, np.cross(positions, gradient), scale_derivative, modes]
        jacobian = np.column_stack(columns) * fit.scale / voxel_mm
        # Cauchy weights limit the influence of leaks and defects.
        weighted = jacobian.T * (EFFECTIVE_POINTS / max(len(errors), 1) / (1 + np.square(errors)))
        deviation = np.r_[np.zeros(6), np.log(fit.scale), fit.weights]
        step = -np.linalg.solve(
            weighted @ jacobian + np.diag(precision), weighted @ errors + precision * deviation
        )
        fit = ShapeFit(
            fit.centre - fit.scale * fit.rotation.T @ step[:3],
            Rotation.from_rotvec(step[3:6]).as_matrix() @ fit.rotation,
            fit.scale * float(np.exp(step[6].clip(-MAX_LOG_SCALE_STEP, MAX_LOG_SCALE_STEP))),
            (fit.weights + step[7:]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS),
            float(np.log1p(np.square(errors)).sum()),
        )
    return fit


def sample_shape(shapes: ShapeModel, fit: ShapeFit, grid: Grid) -> Array:
    """Return the fitted shape's signed distance in mm."""
    shape = shapes.mean.with_array(_reconstruct_shape(shapes, fit.weights))
    values, valid = sample_transformed(fit.matrix, None, shape, grid)
    return np.where(valid, values, shape.array.max()) * np.float32(fit.scale)


def _reconstruct_shape(shapes: ShapeModel, weights: Array) -> Array:
    return shapes.mean.array + shapes.modes @ weights.astype(np.float32)


def _measure_leave_one_out_error(maps: Array) -> float:
    """Return the root mean square residual of each map in the affine span of the others."""
    errors = []
    for index, held_out in enumerate(maps):
        others = np.delete(maps, index, axis=0).astype(float)
        others -= (mean := others.mean(axis=0))
        coefficients = np.linalg.lstsq(others @ others.T, others @ (held_out - mean))[0]
        errors.append(np.square(held_out - mean - coefficients @ others).mean())
    return float(np.sqrt(np.mean(errors)))


def _compute_coarse_distance(mask: Volume, limit_mm: float) -> Volume:
    grid = crop_grid_to_mask(mask.grid, mask, limit_mm / 2)
    spacing_mm = max(get_voxel_mm(grid), compute_isotropic_spacing(grid, 2 * MAX_VOXELS))
    fraction = resample(mask, grid.with_spacing(spacing_mm))
    inside = fraction.array >= fraction.array.max() / 2
    return fraction.with_array(compute_signed_distance(inside, fraction.spacing, limit_mm))


def _make_model_grid(mask: Volume, centre: Array, band_mm: float) -> Grid:
    crop = crop_grid_to_mask(mask.grid, mask, 0)
    margin = np.ceil(1.5 * band_mm / crop.spacing).astype(int) * (np.array(mask.array.shape) > 1)
    grid = Grid.from_steps(crop.shape + 2 * margin, crop.steps, crop.to_ras(-margin) - centre)
    return grid.with_spacing(max(get_voxel_mm(grid), compute_isotropic_spacing(grid, MAX_VOXELS)))
