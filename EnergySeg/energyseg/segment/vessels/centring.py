"""Centring a path in its vessel's cross-sections, which also measures their radii."""

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Volume
from energyseg.image.interpolation import interpolate_points
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.vectors import normalise_vectors
from energyseg.solvers.snake.mesh import measure_arc_lengths

RAY_COUNT, RAY_SAMPLES, ITERATIONS = 16, 32, 3
SIGMA_VOXELS = 0.5
# A ray that enters a side branch is truncated at this multiple of the median ray length.
MAX_RAY_RATIO = 1.5


def centre_path(image: Volume, path: Array, radii: Array, is_mask: bool) -> tuple[Array, Array]:
    """Cast rays in each normal plane, and return the centre and radius of their first edges."""
    grid, voxel_mm = image.grid, image.grid.min_spacing_mm
    image = image.with_array(smooth_gaussian(image.array, SIGMA_VOXELS * voxel_mm / grid.spacing))
    is_2d, max_radius = 1 in grid.shape, 1.5 * radii.max() + voxel_mm
    angles = np.linspace(0, 2 * np.pi, 2 if is_2d else RAY_COUNT, endpoint=False)[:, None, None]
    for _ in range(ITERATIONS):
        lengths = measure_arc_lengths(path)
        samples = np.linspace(0, lengths[-1], max(3, round(lengths[-1] / voxel_mm) + 1))
        *columns, radii = (np.interp(samples, lengths, column) for column in (*path.T, radii))
        sigma = max(2, float(np.median(radii)) / voxel_mm)
        path, radii = _smooth_curve(np.transpose(columns), sigma), _smooth_values(radii, sigma)
        tangents = normalise_vectors(np.gradient(_smooth_curve(path, 2 * sigma), axis=0))
        axes = (
            grid.directions[np.argmin(grid.shape)] if is_2d else np.eye(3)[abs(tangents).argmin(1)]
        )
        first = normalise_vectors(np.cross(tangents, axes))
        rays = np.cos(angles) * first + np.sin(angles) * np.cross(tangents, first)
        steps = (2 * radii + 2 * voxel_mm) / RAY_SAMPLES
        offsets = (rays * steps[:, None])[:, :, None] * np.arange(RAY_SAMPLES)[:, None]
        profiles = sample_volume(image, path[:, None] + offsets)  # (ray, point, sample)
        inside = np.median(profiles[..., : RAY_SAMPLES // 8], axis=(0, 2))
        outside = np.median(profiles[..., -RAY_SAMPLES // 4 :], axis=(0, 2))
        profiles -= 0.5 if is_mask else _smooth_values((inside + outside) / 2, 1.5)[:, None]
        profiles[..., 0], profiles[..., -1] = profiles[..., 0].clip(1e-9), -1e-9
        edges = (profiles < 0).argmax(axis=2)[..., None]
        before, after = (np.take_along_axis(profiles, edges - n, 2)[..., 0] for n in (1, 0))
        distances = (edges[..., 0] - after / (after - before)) * steps
        distances = np.minimum(distances, MAX_RAY_RATIO * np.median(distances, axis=0))
        path = path + (1 if is_2d else 2) * (distances[..., None] * rays).mean(axis=0)
        radii = distances.mean(axis=0).clip(voxel_mm / 4, max_radius)
    return _smooth_curve(path, sigma), _smooth_values(radii, 1.0)


def sample_volume(volume: Volume, positions: Array) -> Array:
    return interpolate_points(volume.array, volume.grid.to_indices(positions))


def _smooth_values(values: Array, sigma: float) -> Array:
    return ndimage.gaussian_filter1d(values, sigma, 0, mode="nearest")


def _smooth_curve(path: Array, sigma: float) -> Array:
    """Keep both ends, and add the smoothed residual, so that bends do not shrink."""
    width = int(8 * sigma)
    padded = np.pad(path, [(width, width), (0, 0)], "reflect", reflect_type="odd")
    smooth = _smooth_values(padded, sigma)
    return (2 * smooth - _smooth_values(smooth, sigma))[width:-width]
