"""Fits a curve or a surface to the image's edges, and rasterises it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.resample import resample
from energyseg.methods.result import Result
from energyseg.segment.snake.forces import (
    EdgeImage,
    compute_force_field,
    prepare_target_image,
    suppress_competing_edges,
)
from energyseg.segment.snake.initial_contour import InitialContour, get_box_around_points
from energyseg.solvers.snake import SnakeForces, SnakeSolution, evolve_snake
from energyseg.solvers.snake.mesh import Mesh, compute_signed_area, resample_curve
from energyseg.solvers.stopping import combine_stops

# Internal force weights at tension=1 and rigidity=1, per unit of the umbrella operator.
TENSION, CURVE_RIGIDITY, SURFACE_RIGIDITY = 0.15, 25.0, 0.6
DEFAULT_SIGMA_VOXELS = 1.0
MIN_MARGIN_VOXELS = 32


@dataclass(frozen=True)
class SnakeOptions:
    force: str
    grow: bool
    balloon: float
    tension: float
    rigidity: float
    edge_scale: float
    iterations: int
    # (n, 3) RAS mm.
    attractors: Array
    repulsors: Array


def solve_snake(
    image: Volume, contour: InitialContour, options: SnakeOptions, progress: Progress
) -> Result:
    extent_mm = np.ptp(contour.points, axis=0).max()
    margin_mm = max(MIN_MARGIN_VOXELS * image.spacing.min(), extent_mm / 4)
    _validate_anchors(image.grid, contour, np.vstack([options.attractors, options.repulsors]))
    while True:  # the working grid may be oblique, so the margin grows instead of an index box
        grid, is_expandable = contour.make_grid(image.grid, margin_mm)
        patch = resample(image.crop(get_box_around_points(image.grid, grid.get_corners())), grid)
        if not np.ptp(patch.array) and not is_expandable.any():
            raise InputError("The image is constant around the initial contour: it has no edge.")
        mesh = contour.make_mesh(grid)
        solution = None if mesh is None else _fit_mesh(patch, mesh, image.grid, options, progress)
        if solution is None or (mesh := solution.mesh) is None:
            raise InputError(
                "The snake collapsed without finding an edge. Start closer to the boundary, or "
                f"increase balloon ({options.balloon:g})."
            )
        clearance = np.stack([mesh.points.min(axis=0), grid.shape - mesh.points.max(axis=0) - 1])
        if not (is_expandable & (clearance < 2)).any():
            break
        margin_mm *= 2

    return Result(
        rasterise_mesh(image.grid, grid, mesh),
        solution.energies,
        solution.stop,
        points=grid.to_ras(mesh.points),
        triangles=_orient_triangles(mesh, np.linalg.det(grid.steps)) if mesh.is_surface else None,
    )


def _validate_anchors(grid: Grid, contour: InitialContour, points: Array) -> None:
    indices = grid.to_indices(points)
    heights = np.abs((points - contour.points.mean(axis=0)) @ contour.directions[0])
    is_off_plane = contour.mask is None and (heights > grid.spacing.max()).any()
    if is_off_plane or ((indices < -0.5) | (indices > np.array(grid.shape) - 0.5)).any():
        raise InputError(
            "attractor_points and repulsor_points must lie inside the image, and in the plane of "
            "a curve. Place them in the same slice view."
        )


def _fit_mesh(
    patch: Volume, mesh: Mesh, image_grid: Grid, options: SnakeOptions, progress: Progress
) -> SnakeSolution:
    sigma = options.edge_scale / patch.spacing[0] or DEFAULT_SIGMA_VOXELS
    rigidity = options.rigidity * (SURFACE_RIGIDITY if mesh.is_surface else CURVE_RIGIDITY)
    weights = options.tension * TENSION, rigidity
    preview = partial(rasterise_mesh, image_grid, patch.grid)
    edges, is_growing, stop = EdgeImage.from_image(patch.array, sigma), False, Stop.CONVERGED
    is_at_boundary = False
    if mesh.is_closed:
        target, is_growing = prepare_target_image(mesh, patch.array, edges, options.grow)
        is_at_boundary = is_growing or (mesh.is_surface and target is not patch.array)
        # An attractor may ask for an edge between two other tissues, which the target omits.
        if is_growing or not len(options.attractors):
            edges = EdgeImage.from_image(target, sigma)
        if mesh.is_surface and not is_growing:
            edges = edges.limit_noise(mesh.rasterise(patch.array.shape))
    if is_growing:
        field = np.zeros((*edges.smoothed.shape, 4), np.float32)
        field[..., 3] = edges.smoothed
        forces = SnakeForces(field, *weights, growing=True)
        grown = evolve_snake(
            mesh, forces, options.iterations, progress.start_stage(0, 0.4), preview
        )
        mesh, stop = grown.mesh or mesh, grown.stop
    force = options.force
    if force == "auto":
        # From the boundary, GVF can lead a snake to other edges, and collapses a surface.
        force = "edges" if is_at_boundary else "gvf"
    attractors, repulsors = (
        patch.grid.to_indices(points) * [mesh.is_surface, 1, 1]
        for points in (options.attractors, options.repulsors)
    )
    edges = suppress_competing_edges(edges, mesh, attractors)
    field = compute_force_field(edges, force, progress.start_stage(0.4, 0.6))
    forces = SnakeForces(
        field, *weights, balloon=options.balloon, attractors=attractors, repulsors=repulsors
    )
    solution = evolve_snake(mesh, forces, options.iterations, progress.start_stage(0.6, 1), preview)
    return replace(solution, stop=combine_stops(stop, solution.stop))


def rasterise_mesh(grid: Grid, mesh_grid: Grid, mesh: Mesh) -> Volume:
    """Label the voxels inside a surface or a closed planar curve, or along an open curve."""
    labels = np.zeros(grid.shape, np.uint8)
    if mesh.is_surface:
        cells = _orient_triangles(mesh, np.linalg.det(mesh_grid.steps) * np.linalg.det(grid.steps))
        points = mesh_grid.to_ras(mesh.points)
        box = get_box_around_points(grid, points)
        labels[box] = Mesh(grid.crop(box).to_indices(points), cells).rasterise(labels[box].shape)
        return Volume(labels, grid.affine)

    if mesh.is_closed:
        indices = _fill_planar_curve(grid, mesh_grid, mesh)
    else:
        indices = grid.to_indices(mesh_grid.to_ras(resample_curve(mesh.points, False, 0.25).points))
    indices = np.floor(indices + 0.5).astype(int)
    labels[*indices[((indices >= 0) & (indices < grid.shape)).all(axis=1)].T] = 1
    return Volume(labels, grid.affine)


def _orient_triangles(mesh: Mesh, determinant: float) -> Array:
    return mesh.cells[:, ::-1].copy() if determinant < 0 else mesh.cells


def _fill_planar_curve(grid: Grid, mesh_grid: Grid, mesh: Mesh) -> Array:
    """Intersect the filled curve with the voxel columns along the axis closest to its normal."""
    vertices = grid.to_indices(mesh_grid.to_ras(mesh.points))
    normal = grid.steps @ mesh_grid.steps[0]
    axis = int(np.abs(normal).argmax())
    plane_axes = [other for other in range(3) if other != axis]
    projected = np.insert(vertices[:, plane_axes], 0, 0, axis=1)
    projected = projected if compute_signed_area(projected) > 0 else projected[::-1]
    low = np.floor(projected.min(axis=0)).clip(0)
    high = np.minimum(projected.max(axis=0) + 1, (1, *np.take(grid.shape, plane_axes)))
    inside = Mesh(projected - low, mesh.cells).rasterise(tuple((high - low).clip(1).astype(int)))
    columns = np.argwhere(inside[0]) + low[1:]
    heights = (vertices[0] @ normal - columns @ normal[plane_axes]) / normal[axis]
    return np.insert(columns, axis, heights, axis=1)
