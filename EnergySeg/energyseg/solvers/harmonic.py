"""The Dirichlet problem on an image's weighted 6-neighbour graph (the random walker)."""

import math
from functools import partial

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress, Stop
from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel, run_in_parallel
from energyseg.solvers.aggregation import MIN_PARALLEL_NODES, Rows
from energyseg.solvers.linear import Laplacian
from energyseg.solvers.stopping import combine_stops

# Iteration stops when no value changes by more.
TOLERANCE = 5e-4
MAX_ITERATIONS = 200
# A positive conductance across every image edge keeps the system well conditioned.
MIN_CONDUCTANCE = 1e-4
# Systems solved at once. It bounds memory, and is fixed so that results ignore the thread count.
BATCH_SIZE = 4
# Blocks that are swept in parallel. Fixed for the same reason.
BLOCK_COUNT = 4
# Measured peak memory per unknown voxel: the multigrid hierarchy, and each system in a batch.
GRAPH_BYTES, SYSTEM_BYTES = 200, 100


def estimate_dirichlet_bytes(unknown_count: int, function_count: int) -> int:
    return unknown_count * (GRAPH_BYTES + SYSTEM_BYTES * min(function_count, BATCH_SIZE))


def solve_dirichlet_problem(
    functions: Array,
    image: Array,
    spacing: Array,
    *,
    unknown: Array,
    known: Array,
    contrast: float,
    progress: Progress = NO_PROGRESS,
) -> tuple[tuple[float, ...], Stop]:
    """Solve in place for the `unknown` voxels of float32 `functions`, given the `known` voxels.

    Neighbours h mm apart that differ by d conduct (exp(-(d / contrast)²) + MIN_CONDUCTANCE) / h².
    Other voxels do not conduct, and every unknown voxel needs a path to a known one. Returns the
    Dirichlet energy after each iteration, relative to unknowns of zero, and the stop reason.
    """
    voxels = np.flatnonzero(unknown)
    if not len(voxels):
        return (), Stop.EXACT
    subsets = _dissect_voxels(voxels, image.shape)
    voxels, nodes = np.concatenate(subsets), np.zeros(image.size, np.uint32)
    nodes[voxels] = np.arange(1, len(voxels) + 1, dtype=np.uint32)
    arguments = nodes, known.ravel(), image.ravel(), image.shape, spacing**-2.0, 1 / contrast
    graphs = run_in_parallel(*(partial(_build_graph, subset, *arguments) for subset in subsets))
    parts, borders = map(list, zip(*graphs, strict=True))
    border_nodes, border_voxels, border_weights = map(np.concatenate, zip(*borders, strict=True))
    del subsets, arguments, nodes, graphs, borders
    progress(0.1)
    laplacian = Laplacian(parts, np.bincount(border_nodes, border_weights, len(voxels)))
    del parts

    rows, stop = functions.reshape(len(functions), -1), Stop.EXACT
    energies: list[float] = []
    progress = progress.start_stage(0.2, 1)
    for start in range(0, len(rows), BATCH_SIZE):
        batch = rows[start : start + BATCH_SIZE]
        residuals = [
            np.bincount(border_nodes, border_weights * row[border_voxels], len(voxels))
            for row in batch
        ]
        stage = progress.start_stage(start / len(rows), (start + len(batch)) / len(rows))
        solutions, batch_stop = _solve_batch(laplacian, residuals, energies, stage)
        batch[:, voxels] = solutions.clip(0, 1, out=solutions)
        stop = combine_stops(stop, batch_stop)
    return tuple(energies), stop


def _dissect_voxels(voxels: Array, shape: tuple[int, ...]) -> list[Array]:
    """Split sorted flat indices into blocks and, last, the slices or rows that separate them."""
    if len(voxels) < MIN_PARALLEL_NODES:
        return [voxels]
    max_stride = math.prod([size for size in shape if size > 1][1:])
    cuts = voxels[np.arange(1, BLOCK_COUNT) * len(voxels) // BLOCK_COUNT]
    bounds = np.searchsorted(voxels, np.column_stack([cuts, cuts + max_stride]).ravel())
    runs = np.split(voxels, bounds)
    if not all(map(len, runs)):  # too few slices
        return [voxels]
    return [*runs[::2], np.concatenate(runs[1::2])]


def _solve_batch(
    laplacian: Laplacian, residuals: list[Array], energies: list[float], progress: Progress
) -> tuple[Array, Stop]:
    """Solve for each right-hand side in `residuals`, and append the total energy to `energies`."""
    solutions = np.zeros((len(residuals), len(residuals[0])))
    solvers = [laplacian.iterate(*pair) for pair in zip(residuals, solutions, strict=True)]
    fraction = 0.0
    for _ in range(MAX_ITERATIONS):
        steps = run_in_parallel(*(solver.__next__ for solver in solvers))
        decreases, changes = zip(*steps, strict=True)
        energies.append((energies[-1] if energies else 0.0) - sum(decreases))
        fraction = max(fraction, np.log(max(*changes, TOLERANCE)) / np.log(TOLERANCE))
        progress(fraction, energies[-1])
        if max(changes) < TOLERANCE:
            return solutions, Stop.CONVERGED
    return solutions, Stop.ITERATION_LIMIT


@compile_kernel
def _build_graph(
    voxels: Array,
    nodes: Array,
    known: Array,
    image: Array,
    shape: tuple[int, int, int],
    axis_weights: Array,
    inverse_contrast: float,
) -> tuple[Rows, tuple[Array, Array, Array]]:
    """Return the rows of `voxels`, and (node, voxel, weight) of their edges to known voxels."""
    starts, capacity = np.zeros(len(voxels) + 1, np.uint32), 6 * len(voxels)
    neighbours, weights = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    border_nodes, border_voxels = np.empty(capacity, np.intp), np.empty(capacity, np.intp)
    border_weights = np.empty(capacity)
    strides = (shape[1] * shape[2], shape[2], 1)
    first, inner, border = nodes[voxels[0]] - 1, 0, 0
    for row in range(len(voxels)):
        voxel = voxels[row]
        for axis in range(3):
            position = voxel // strides[axis] % shape[axis]
            for step in (-1, 1):
                other = voxel + step * strides[axis]
                if not 0 <= position + step < shape[axis] or not (nodes[other] or known[other]):
                    continue
                difference = np.float32((image[other] - image[voxel]) * inverse_contrast)
                conductance = np.exp(-min(difference**2, np.float32(40))) + MIN_CONDUCTANCE
                weight = conductance * axis_weights[axis]
                if nodes[other]:
                    neighbours[inner], weights[inner] = nodes[other] - 1, weight
                    inner += 1
                else:
                    border_nodes[border], border_voxels[border] = first + row, other
                    border_weights[border] = weight
                    border += 1
        starts[row + 1] = inner
    return (
        (first, starts, neighbours[:inner], weights[:inner]),
        (border_nodes[:border], border_voxels[:border], border_weights[:border]),
    )
