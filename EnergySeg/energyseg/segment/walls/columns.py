"""The columns along which `coupled_surfaces` searches: rays in slices, or surface normals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.interpolation import interpolate_points
from energyseg.image.morphology import fill_holes, label_components
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.vectors import normalise_vectors
from energyseg.solvers.snake.mesh import Mesh

RAY_COUNT, MESH_VERTICES = 60, 1500
# A slice has several regions if the second largest exceeds this fraction of the largest.
MAX_SECOND_REGION_FRACTION = 0.25
PADDING_VOXELS = 3


@dataclass(frozen=True)
class Columns:
    """Lines through the initial surface. Positions are array indices, and directions per mm."""

    origins: Array
    directions: Array
    edges: Array
    # Returns the mask of the surface that lies at these offsets in mm.
    rasterise: Callable[[Array], Array]


def make_ray_columns(mask: Volume, axis: int) -> Columns:
    """Return radial columns about the centroid of each slice of `mask`."""
    stack, spacing = np.moveaxis(mask.array, axis, 0), np.delete(mask.spacing, axis)
    slices = np.flatnonzero(stack.any(axis=(1, 2)))
    angles = np.linspace(-np.pi, np.pi, RAY_COUNT, endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)]) / spacing
    polar, origins = [], []
    for index in slices:
        components, count = label_components(stack[index], 26)
        sizes = np.sort(np.bincount(components.ravel())[1:])
        if count > 1 and sizes[-2] > MAX_SECOND_REGION_FRACTION * sizes[-1]:
            raise InputError(
                "initial has several regions in one slice. Pass one cavity, or set columns "
                "to normals."
            )
        centre = np.argwhere(stack[index]).mean(axis=0)
        y, x = (np.moveaxis(np.indices(stack.shape[1:]), 0, -1) - centre).T * spacing[:, None, None]
        distances, directions = np.hypot(y, x).T, np.arctan2(x, y).T
        steps = np.arange(0, distances[stack[index]].max() + spacing.max(), spacing.min() / 2)
        samples = np.moveaxis(centre + steps[:, None, None] * rays, -1, 0)
        is_inside = ndimage.map_coordinates(stack[index], samples, order=0)
        radii = ndimage.gaussian_filter1d((is_inside * steps[:, None]).max(axis=0), 2, mode="wrap")
        origins.append(np.insert(centre + radii[:, None] * rays, axis, index, axis=1))
        polar.append((distances, directions, radii))

    def rasterise(offsets: Array) -> Array:
        inside = np.zeros(stack.shape, bool)
        rows = zip(slices, polar, offsets.reshape(-1, RAY_COUNT), strict=True)
        for index, (distances, directions, radii), row in rows:
            smooth = ndimage.gaussian_filter1d(radii + row, 1, mode="wrap")
            inside[index] = distances < np.interp(directions, angles, smooth, period=2 * np.pi)
        return np.moveaxis(inside, 0, axis)

    nodes = np.arange(len(slices) * RAY_COUNT).reshape(-1, RAY_COUNT)
    is_adjacent = np.diff(slices) == 1
    first = np.r_[nodes, nodes[:-1][is_adjacent]].ravel()
    second = np.r_[np.roll(nodes, 1, axis=1), nodes[1:][is_adjacent]].ravel()
    directions = np.tile(np.insert(rays, axis, 0, axis=1), (len(slices), 1))
    return Columns(np.concatenate(origins), directions, np.array([first, second]), rasterise)


def make_normal_columns(mask: Volume) -> Columns:
    """Return columns through the vertices of the smoothed surface of `mask`."""
    filled, spacing = fill_holes(mask.array), mask.spacing
    padded = np.pad(filled, 1)
    area = sum(np.diff(padded, axis=n).sum() / spacing[n] for n in range(3)) * spacing.prod()
    grid = mask.grid.with_spacing(max(np.sqrt(area / MESH_VERTICES), mask.grid.min_spacing_mm))
    field = smooth_gaussian(
        np.pad(resample(mask.with_array(filled), grid).array, PADDING_VOXELS), 1
    )
    points, cells, _, _ = marching_cubes(field, field.max() / 2, gradient_direction="ascent")
    gradient = compute_gradient(smooth_gaussian(field, 1), grid.spacing)
    normals = -np.column_stack([interpolate_points(component, points) for component in gradient])
    directions = normalise_vectors(normals) / spacing
    origins, cells = (
        mask.grid.to_indices(grid.to_ras(points - PADDING_VOXELS)),
        cells.astype(np.int64, "C"),
    )
    edges = np.unique(np.sort(cells[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0).T

    def rasterise(offsets: Array) -> Array:
        return Mesh(origins + directions * offsets[:, None], cells).rasterise(filled.shape)

    return Columns(origins, directions, edges, rasterise)
