"""Kass's snake for curves and surfaces, on an isotropic grid. Lengths are in voxels."""

from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import lru_cache, partial

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.interpolation import interpolate_trilinear
from energyseg.image.parallel import compile_kernel
from energyseg.solvers.snake.mesh import Mesh

# A force of 1 moves a point this far in an iteration, and at most this far in one of its steps.
ITERATION_VOXELS = 6.0
STEP_VOXELS = 0.5
MAX_CYCLE_STEPS = 12
# A bound on the largest eigenvalue of Δ², relative to that of Δ.
BILAPLACIAN_STIFFNESS = 2.5
# Converged when at most this fraction of the points moves further than this per iteration.
MAX_MOVING_FRACTION = 0.01
TOLERANCE_VOXELS = 0.15
# Part of a large surface always oscillates, so a steady volume also counts as convergence.
STEADY_ITERATIONS = 3
VOLUME_TOLERANCE = 0.01
# The forces of attractors and repulsors are clipped here, well above that of any edge.
MAX_POINT_FORCE = 4.0
# An attractor's spring, per voxel. It acts on the points within about SPRING_VOXELS of the nearest
# one, because a force on one point would have to be too stiff for explicit steps.
SPRING_STIFFNESS, SPRING_VOXELS = 1.5, 6.0
# The distance at which a repulsor's force is 1.
REPULSION_VOXELS = 6.0


@dataclass(frozen=True)
class SnakeForces:
    """`field` is float32 (k, j, i, 4): a force of magnitude up to 1, then a potential.

    A `growing` snake also moves outward where the potential is below 1/2, and inward elsewhere.
    """

    field: Array
    tension: float
    rigidity: float
    balloon: float = 0.0
    growing: bool = False
    attractors: Array = dataclass_field(default_factory=lambda: np.zeros((0, 3)))
    repulsors: Array = dataclass_field(default_factory=lambda: np.zeros((0, 3)))


@dataclass(frozen=True)
class SnakeSolution:
    """`mesh` is None if it collapsed. Energies are means over the points."""

    mesh: Mesh | None
    energies: tuple[float, ...]
    stop: Stop


def evolve_snake(
    mesh: Mesh,
    forces: SnakeForces,
    iterations: int,
    progress: Progress = NO_PROGRESS,
    preview: Callable[[Mesh], Volume] | None = None,
) -> SnakeSolution:
    """Integrate x' = tension Δx - rigidity Δ²x + forces until the mesh is stationary.

    Δ is the umbrella Laplacian. The endpoints of an open curve are fixed.
    """
    cycle = _compute_step_cycle(forces.tension + BILAPLACIAN_STIFFNESS * forces.rigidity)
    weights = (float(forces.tension), float(forces.rigidity), float(forces.balloon), forces.growing)
    anchors = forces.attractors, forces.repulsors
    energies, volumes = [], []
    for iteration in range(iterations):
        points, normals = mesh.points.copy(), np.empty_like(mesh.points)
        energies.append(
            _advance_points(points, mesh.cells, forces.field, *weights, *anchors, cycle, normals)
        )
        displacements = np.abs(np.einsum("nc,nc->n", points - mesh.points, normals))
        mesh = Mesh(points, mesh.cells)
        progress((iteration + 1) / iterations, energies[-1], preview and partial(preview, mesh))
        remeshed = mesh.remesh(forces.field.shape[:3])
        if remeshed is None:
            return SnakeSolution(None, tuple(energies), Stop.CONVERGED)
        if mesh.is_surface:
            volumes.append(mesh.volume)
        moving_fraction = np.count_nonzero(displacements > TOLERANCE_VOXELS) / len(points)
        if moving_fraction <= MAX_MOVING_FRACTION or _is_steady(volumes):
            return SnakeSolution(mesh, tuple(energies), Stop.CONVERGED)
        mesh = remeshed
    return SnakeSolution(mesh, tuple(energies), Stop.ITERATION_LIMIT)


def _is_steady(volumes: list[float]) -> bool:
    recent = volumes[-STEADY_ITERATIONS:]
    return len(recent) == STEADY_ITERATIONS and np.ptp(recent) < VOLUME_TOLERANCE * recent[-1]


@lru_cache
def _compute_step_cycle(stiffness: float) -> Array:
    """Return the time steps between two image samples, which are stable only as a whole cycle.

    This is fast explicit diffusion (Grewenig 2010): n steps advance as far as n² / 3 equal ones.
    """
    work = max(3 * STEP_VOXELS * stiffness, 1)
    # Rounding errors grow within a cycle, so a long one is split.
    repeats = int(np.ceil(work / MAX_CYCLE_STEPS**2))
    count = int(np.ceil(np.sqrt(work / repeats + 0.25) - 0.5))
    steps = np.tile(np.cos(np.pi * (2 * np.arange(count) + 1) / (4 * count + 2)) ** -2, repeats)
    return steps * (STEP_VOXELS / steps.sum())


@compile_kernel
def _apply_laplacian(values: Array, cells: Array, inverse_degrees: Array, out: Array) -> None:
    """Write the offset from each point to the mean of its neighbours."""
    out.fill(0)
    corners = cells.shape[1]
    for cell in range(len(cells)):
        for corner in range(1 if corners == 2 else 3):
            a = np.uint64(cells[cell, corner])
            b = np.uint64(cells[cell, corner + 1 if corner < 2 else 0])
            for c in range(3):
                step = values[b, c] - values[a, c]
                out[a, c] += step * inverse_degrees[a]
                out[b, c] -= step * inverse_degrees[b]


@compile_kernel
def _compute_normals(points: Array, cells: Array, out: Array) -> None:
    out.fill(0)
    for cell in range(len(cells)):
        a, b, c = cells[cell, 0], cells[cell, 1], cells[cell, -1]
        u0, u1, u2 = (
            points[b, 0] - points[a, 0],
            points[b, 1] - points[a, 1],
            points[b, 2] - points[a, 2],
        )
        v0, v1, v2 = (
            points[c, 0] - points[a, 0],
            points[c, 1] - points[a, 1],
            points[c, 2] - points[a, 2],
        )
        if cells.shape[1] == 2:
            v0, v1, v2 = 1.0, 0.0, 0.0
        for corner in range(cells.shape[1]):
            point = np.uint64(cells[cell, corner])
            out[point, 0] += u1 * v2 - u2 * v1
            out[point, 1] += u2 * v0 - u0 * v2
            out[point, 2] += u0 * v1 - u1 * v0
    for n in range(len(out)):
        scale = 1 / np.sqrt(out[n, 0] ** 2 + out[n, 1] ** 2 + out[n, 2] ** 2 + 1e-20)
        for axis in range(3):
            out[n, axis] *= scale


@compile_kernel
def _add_point_forces(
    points: Array, normals: Array, attractors: Array, repulsors: Array, speeds: Array
) -> None:
    """Add the normal forces of k |x - p|² for attractors, and of k / |x - p| for repulsors."""
    for index in range(len(attractors)):
        p, nearest, min_square = attractors[index], 0, np.inf
        for n in range(len(points)):
            square, _ = _measure_offset(points[n], p, normals[n])
            if square < min_square:
                nearest, min_square = n, square
        force = SPRING_STIFFNESS * _measure_offset(points[nearest], p, normals[nearest])[1]
        force = min(max(force, -MAX_POINT_FORCE), MAX_POINT_FORCE)
        for n in range(len(points)):
            square = _measure_offset(points[n], points[nearest], normals[n])[0]
            speeds[n] += force * np.exp(-min(square / (2 * SPRING_VOXELS**2), 30))
    for index in range(len(repulsors)):
        for n in range(len(points)):
            square, height = _measure_offset(points[n], repulsors[index], normals[n])
            force = min(REPULSION_VOXELS**2 / (square + 1e-9), MAX_POINT_FORCE)
            speeds[n] -= force * height / np.sqrt(square + 1e-9)


@compile_kernel
def _measure_offset(start: Array, end: Array, normal: Array) -> tuple[float, float]:
    """Return the squared length of `end` - `start`, and its component along `normal`."""
    square = height = 0.0
    for c in range(3):
        square += (end[c] - start[c]) ** 2
        height += (end[c] - start[c]) * normal[c]
    return square, height


@compile_kernel
def _advance_points(
    points: Array,
    cells: Array,
    field: Array,
    tension: float,
    rigidity: float,
    balloon: float,
    growing: bool,
    attractors: Array,
    repulsors: Array,
    cycle: Array,
    normals: Array,
) -> float:
    """Run one iteration in place and return the energy."""
    count, potential = len(points), field[..., 3]
    force_k, force_j, force_i = field[..., 0], field[..., 1], field[..., 2]
    inverse_degrees, speeds = np.zeros(count), np.zeros(count)
    for cell in range(len(cells)):
        for corner in range(cells.shape[1]):
            inverse_degrees[cells[cell, corner]] += cells.shape[1] - 1
    for n in range(count):
        inverse_degrees[n] = (
            1 / inverse_degrees[n] if inverse_degrees[n] > 1 else 0
        )  # 0 pins an open curve's ends
    laplacian, bilaplacian = np.empty((count, 3)), np.empty((count, 3))
    for _ in range(round(ITERATION_VOXELS / STEP_VOXELS)):
        _compute_normals(points, cells, normals)
        for n in range(count):
            k, j, i = points[n, 0], points[n, 1], points[n, 2]
            speeds[n] = (
                interpolate_trilinear(force_k, k, j, i) * normals[n, 0]
                + interpolate_trilinear(force_j, k, j, i) * normals[n, 1]
                + interpolate_trilinear(force_i, k, j, i) * normals[n, 2]
                + balloon
            )
            if growing:
                speeds[n] += 1 - 2 * interpolate_trilinear(potential, k, j, i)
        _add_point_forces(points, normals, attractors, repulsors, speeds)
        for step in cycle:
            _apply_laplacian(points, cells, inverse_degrees, laplacian)
            _apply_laplacian(laplacian, cells, inverse_degrees, bilaplacian)
            for n in range(count):
                for c in range(3 if inverse_degrees[n] else 0):
                    velocity = (
                        tension * laplacian[n, c]
                        - rigidity * bilaplacian[n, c]
                        + speeds[n] * normals[n, c]
                    )
                    points[n, c] += step * velocity
        for n in range(count):
            for c in range(3 if inverse_degrees[n] else 0):
                low = -0.5 if field.shape[c] > 1 else 0.0
                points[n, c] = min(max(points[n, c], low), field.shape[c] - 1 - low)

    energy = 0.0
    _apply_laplacian(points, cells, inverse_degrees, laplacian)
    for n in range(count):
        energy += interpolate_trilinear(potential, points[n, 0], points[n, 1], points[n, 2])
        energy += (
            rigidity / 2 * (laplacian[n, 0] ** 2 + laplacian[n, 1] ** 2 + laplacian[n, 2] ** 2)
        )
    for cell in range(len(cells)):
        for c in range(3):
            side = points[cells[cell, 1], c] - points[cells[cell, 0], c]
            energy += tension / 4 * side**2 * count / len(cells)
    return energy / count
