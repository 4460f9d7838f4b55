"""The external forces of a snake, on an isotropic grid."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from energyseg.core.progress import Progress
from energyseg.core.volume import Array
from energyseg.image.derivatives import compute_gradient
from energyseg.image.diffusion import diffuse_perona_malik
from energyseg.image.interpolation import interpolate_points
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import (
    compute_median,
    estimate_median_and_std,
    estimate_noise,
    subsample,
)
from energyseg.solvers.snake.gvf import compute_gradient_vector_flow
from energyseg.solvers.snake.mesh import Mesh

# Gradients below the first multiple of the median are noise; those above the second are edges.
NOISE_FACTOR, EDGE_FACTOR = 1.5, 5.0
# In 3D the magnitude of noise varies less.
SURFACE_EDGE_FACTOR = 3.0
# A set of voxels contains an edge if this fraction of it exceeds EDGE_FACTOR.
MIN_EDGE_FRACTION = 0.05
MAX_SMALL_CONTOUR_VOXELS = 16
WINDOW_STDS = 3.5
# Noise floor of a noiseless image, as a fraction of the largest gradient.
MIN_NOISE_FRACTION = 0.01
# Damps the force within about a voxel of a ridge of the edge map, so that the snake converges.
RIDGE_DAMPING = 0.25
# The magnitude that is normalised to 0.5. GVF stays reliable at far smaller magnitudes.
HALF_FORCE_MAGNITUDE = {"gvf": 1e-4, "edges": 2e-2}

# An attractor suppresses other edges within this multiple of its distance from the contour. Edges
# are other if their intensity differs by more than its gradient times this many voxels.
SUPPRESSION_RATIO, EDGE_WIDTH_VOXELS = 2.5, 2.0

RAY_COUNT = 48
MIN_WALL_CONTRAST_TO_NOISE = 3.0
# Slopes per voxel along a ray, relative to the contrast: a plateau, and the steepest shading.
MAX_PLATEAU_SLOPE, MAX_SHADING_SLOPE = 0.03, 0.14
MIN_POLARITY_FRACTION = 0.6
# Differences below this fraction of the wall contrast are texture.
TEXTURE_FRACTION = 0.45
# Von Mises concentration of the rays' angular weights, and the step of the grid that samples them.
RAY_CONCENTRATION, CONTRAST_STEP_VOXELS = 8.0, 4
DIFFUSION_STEPS = 3


@dataclass(frozen=True)
class EdgeImage:
    """A smoothed image, its gradient magnitude, and the magnitude that noise alone produces."""

    smoothed: Array
    magnitude: Array
    noise: float

    @classmethod
    def from_image(cls, image: Array, sigma_voxels: float) -> Self:
        smoothed = smooth_gaussian(image, sigma_voxels)
        magnitude = _compute_norm(compute_gradient(smoothed, axis_last=True))
        noise = max(compute_median(magnitude), MIN_NOISE_FRACTION * magnitude.max())
        return cls(smoothed, magnitude, float(noise))

    def limit_noise(self, inside: Array) -> Self:
        """In a cluttered image the median gradient is anatomy, so the interior bounds it."""
        ordered = np.sort(self.magnitude[inside])
        interior = ordered[len(ordered) // 4] if len(ordered) else np.inf
        floor = MIN_NOISE_FRACTION * self.magnitude.max()
        return replace(self, noise=float(min(self.noise, max(interior, floor))))


def compute_force_field(edges: EdgeImage, force: str, progress: Progress) -> Array:
    """Return `SnakeForces.field`: the force towards the edges, then their potential."""
    edge_map = (edges.magnitude - NOISE_FACTOR * edges.noise).clip(0)
    if edge_map.any():
        # The logarithm keeps air and bone from dominating the edges between soft tissues.
        edge_map = np.log1p(edge_map / edge_map[edge_map > 0].mean())
    if force == "gvf":
        field = compute_gradient_vector_flow(edge_map, progress)
    else:
        field = compute_gradient(edge_map, axis_last=True)
    norm = _compute_norm(field) + RIDGE_DAMPING * edge_map + HALF_FORCE_MAGNITUDE[force]
    field /= norm[..., None]
    return np.concatenate([field, -edge_map[..., None]], axis=-1)


def suppress_competing_edges(edges: EdgeImage, mesh: Mesh, attractors: Array) -> EdgeImage:
    """Remove the edges that would pull the contour back from the one under each attractor."""
    magnitude, indices = edges.magnitude, np.ix_(*map(np.arange, edges.magnitude.shape))
    for point in attractors:
        intensity, gradient = (
            interpolate_points(array, point[None])[0] for array in (edges.smoothed, edges.magnitude)
        )
        radius = SUPPRESSION_RATIO * np.linalg.norm(mesh.points - point, axis=1).min()
        squares = sum((index - centre) ** 2 for index, centre in zip(indices, point, strict=True))
        is_other = np.abs(edges.smoothed - intensity) > EDGE_WIDTH_VOXELS * gradient
        magnitude = magnitude * ~(is_other & (squares < radius**2))
    return replace(edges, magnitude=magnitude)


def prepare_target_image(
    mesh: Mesh, image: Array, edges: EdgeImage, grow: bool
) -> tuple[Array, bool]:
    """Return the image whose edges the closed `mesh` follows, and whether it must grow first."""
    inside = mesh.rasterise(image.shape)
    if not inside.any():
        return image, False
    is_edge = edges.magnitude > EDGE_FACTOR * edges.noise
    centre, std = estimate_median_and_std(edges.smoothed[inside], edges.smoothed)
    vertices = tuple(mesh.points.round().clip(0, np.array(image.shape) - 1).astype(int).T)
    is_large = np.ptp(mesh.points, axis=0).max() > MAX_SMALL_CONTOUR_VOXELS
    threshold = edges.limit_noise(inside).noise
    threshold *= SURFACE_EDGE_FACTOR if mesh.is_surface else EDGE_FACTOR
    edge_fraction = np.mean(edges.magnitude[vertices] > threshold)
    if (is_large or mesh.is_surface) and edge_fraction > MIN_EDGE_FRACTION:
        # An approximate boundary: windowing removes the edges between two other tissues.
        half_width = WINDOW_STDS * max(std, edges.noise)
        return image.clip(np.float32(centre - half_width), np.float32(centre + half_width)), False
    if not grow or is_edge[inside].mean() > MIN_EDGE_FRACTION:
        return image, False
    return _compute_wall_map(image, edges, mesh, inside, centre, std), True


def _compute_wall_map(
    image: Array, edges: EdgeImage, mesh: Mesh, inside: Array, intensity: float, std: float
) -> Array:
    """Return 0 in the tissue that contains `mesh`, rising to 1 in the wall that encloses it."""
    centre = mesh.points.mean(axis=0)
    origins = subsample(mesh.points, RAY_COUNT)
    directions = _normalise(origins - centre)
    samples = origins[:, None] + directions[:, None] * np.arange(max(image.shape))[:, None]
    rays = interpolate_points(edges.smoothed, samples) - intensity
    # A contour that nearly fills its object has a large std, which must not hide the wall.
    texture = TEXTURE_FRACTION * compute_median(np.abs(rays).max(axis=1))
    texture = min(MIN_WALL_CONTRAST_TO_NOISE * std, texture)
    min_contrast = max(MIN_WALL_CONTRAST_TO_NOISE * edges.noise, texture) or 1.0

    noise = estimate_noise(image, inside)
    signed = diffuse_perona_malik(image, (1, 1, 1), contrast=noise, steps=DIFFUSION_STEPS)
    signed -= intensity
    difference = np.abs(signed)
    has_wall, indices = _find_walls(np.abs(rays), min_contrast)
    bright_fraction = np.mean(rays[has_wall, indices] > 0) if has_wall.any() else 0.5
    if max(bright_fraction, 1 - bright_fraction) > MIN_POLARITY_FRACTION:
        # The wall has one polarity, so differences of the other sign are shading.
        sign = 1 if bright_fraction > 0.5 else -1
        difference = sign * signed
        has_wall, indices = _find_walls(sign * rays, min_contrast)
    contrast: Array | float = min_contrast
    if has_wall.any():
        contrasts = np.abs(rays[has_wall, indices])
        contrast = _interpolate_by_direction(contrasts, directions[has_wall], centre, image.shape)
    return ((difference / contrast - TEXTURE_FRACTION) / (1 - TEXTURE_FRACTION)).clip(0, 1)


def _find_walls(rays: Array, min_contrast: float) -> tuple[Array, Array]:
    """Return which rays have a plateau after a steep rise, and the index of the first one."""
    steps = np.diff(rays, append=np.float32(0))
    is_plateau, max_steps = steps < MAX_PLATEAU_SLOPE * rays, np.maximum.accumulate(steps, axis=1)
    contrast = min_contrast
    for _ in range(3):  # each estimate of the contrast separates texture from wall better
        is_wall = is_plateau & (rays > max(min_contrast, TEXTURE_FRACTION * contrast))
        is_wall &= max_steps > MAX_SHADING_SLOPE * contrast
        has_wall = np.asarray(is_wall.any(axis=1))
        indices = is_wall.argmax(axis=1)[has_wall]
        if has_wall.any():
            contrast, previous = compute_median(rays[has_wall, indices]), contrast
            if contrast == previous:
                break
    return has_wall, indices


def _interpolate_by_direction(
    values: Array, directions: Array, centre: Array, shape: tuple[int, ...]
) -> Array:
    """Return at each voxel the mean of the `values` that lie in its direction from `centre`."""
    axes = [
        np.linspace(-0.5, size - 0.5, 2 * max(1, round(size / CONTRAST_STEP_VOXELS)) + 1)[1::2]
        for size in shape
    ]
    offsets = np.stack(np.broadcast_arrays(*np.ix_(*axes)), axis=-1) - centre
    scaled_directions = (RAY_CONCENTRATION * directions.T).astype(np.float32)
    weights = np.exp(_normalise(offsets).astype(np.float32) @ scaled_directions)
    means = weights @ values / weights.sum(axis=-1)
    for samples, size in zip(axes, shape, strict=True):  # each pass upsamples and rolls one axis
        indices = np.interp(np.arange(size), samples, np.arange(len(samples))).astype(np.float32)
        taps = (1 - np.abs(indices - np.arange(len(samples), dtype=np.float32)[:, None])).clip(0)
        means = means.transpose(1, 2, 0) @ taps
    return means


def _normalise(vectors: Array) -> Array:
    return vectors / _compute_norm(vectors)[..., None].clip(1e-6)


def _compute_norm(vectors: Array) -> Array:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + vectors[..., 2] ** 2)
