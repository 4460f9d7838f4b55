"""Linear systems on weighted graphs: conjugate gradients with aggregation multigrid.

Nodes are aggregated along their strongest edges, so no aggregate straddles an image edge, and the
iteration count is almost independent of the image's size and contrast.
"""

from collections.abc import Iterator

import numpy as np
from numba import uint64

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel
from energyseg.solvers.aggregation import Rows, aggregate_nodes, concatenate_rows, map_parts

# From 100 nodes OpenBLAS starts threads, which then spin on the other cores.
MAX_DIRECT_NODES = 80

# Unsigned indices avoid numba's check for negative indices.
_ONE = np.uint64(1)


class Laplacian:
    """The matrix of  Σ w (x - neighbour)² + Σ anchor x²; each component needs some anchor.

    `parts` are consecutive. The last is a separator: no edge joins two of the others, the blocks,
    so Gauss-Seidel sweeps those in parallel with the result of a serial sweep.
    """

    def __init__(self, parts: list[Rows], anchors: Array, coarse_steps: int = 2) -> None:
        self._coarse_steps = coarse_steps
        self._diagonal = anchors.copy()
        # The matrix is symmetric, so the sweeps need only its lower triangle.
        self._lower = map_parts(_extract_lower_triangle, parts, self._diagonal)
        self._inverse = 1 / self._diagonal
        self._coarse: Laplacian | None = None
        if len(anchors) <= MAX_DIRECT_NODES:
            _, starts, neighbours, weights = concatenate_rows(parts)
            matrix = np.diag(self._diagonal)
            matrix[np.arange(len(anchors)).repeat(np.diff(starts)), neighbours] = -weights
            self._inverse = np.linalg.inv(matrix)
        else:
            self._groups, parts, anchors = aggregate_nodes(parts, self._diagonal, anchors)
            # Two coarse steps (a K-cycle) keep plain aggregation effective over many levels.
            # On every other level they need as few iterations as on all, for less work.
            self._coarse = Laplacian(parts, anchors, 1 if coarse_steps == 2 else 2)

    def iterate(self, residual: Array, solution: Array) -> Iterator[tuple[float, float]]:
        """Improve `solution`, initially zero, in place; `residual` starts as the right-hand side b.

        Each flexible conjugate-gradient step yields the decrease of x'Ax / 2 - x'b and the
        maximum change of any node.
        """
        while self._coarse is None:
            solution += (change := self._inverse @ residual)
            yield float(change @ residual) / 2, float(np.abs(change).max())
            residual[:] = 0
        direction, matrix_direction, preconditioned, product = np.zeros((4, len(residual)))
        (*blocks, separator), curvature = self._lower, 0.0
        sweep = self._inverse, residual, preconditioned
        vectors = preconditioned, product, matrix_direction, residual
        while True:
            coarse_residual, correction = np.zeros((2, len(self._coarse._diagonal)))
            map_parts(_sweep_forward, blocks, *sweep, self._groups, coarse_residual)
            _sweep_forward(separator, *sweep, self._groups, coarse_residual)
            steps = self._coarse.iterate(coarse_residual, correction)
            for _ in range(self._coarse_steps):
                next(steps)
            map_parts(_prolong, self._lower, self._groups, correction, preconditioned, product)
            _sweep_backward(separator, *sweep, product)
            map_parts(_sweep_backward, blocks, *sweep, product)
            sums = map_parts(_multiply, self._lower, self._diagonal, *vectors)
            square, overlap, descent = map(sum, zip(*sums, strict=True))
            beta = overlap / curvature if curvature > 0 else 0.0
            curvature = square - beta * overlap
            step = descent / curvature if curvature > 0 else 0.0
            changes = map_parts(_descend, self._lower, *vectors, direction, solution, beta, step)
            yield step * descent / 2, max(changes)


@compile_kernel
def _extract_lower_triangle(rows: Rows, diagonal: Array) -> Rows:
    """Return the edges to lower-numbered nodes, and add each node's weights to `diagonal`."""
    first, starts, neighbours, weights = rows
    new_starts = np.empty(len(starts), np.uint32)
    new_neighbours = np.empty(len(weights) + 1, np.uint32)
    new_weights = np.empty(len(weights) + 1, np.float32)
    new_starts[0] = total = 0
    for row in range(len(starts) - 1):
        degree = 0.0
        for edge in range(starts[row], starts[row + 1]):
            degree += weights[edge]
            new_neighbours[total], new_weights[total] = neighbours[edge], weights[edge]
            total += neighbours[edge] < first + row
        new_starts[row + 1] = total
        diagonal[first + row] += degree
    return first, new_starts, new_neighbours[:total], new_weights[:total]


@compile_kernel
def _sweep_forward(
    rows: Rows,
    inverse: Array,
    rhs: Array,
    preconditioned: Array,
    groups: Array,
    coarse_residual: Array,
) -> None:
    """Sweep Gauss-Seidel forward from zero, and restrict the residual to the groups."""
    first, starts, neighbours, weights = rows
    for row in range(len(starts) - 1):
        node = uint64(first + row)
        value, edge, stop = rhs[node], uint64(starts[row]), uint64(starts[row + 1])
        while edge < stop:
            value += weights[edge] * preconditioned[neighbours[edge]]
            edge += _ONE
        preconditioned[node] = value = value * inverse[node]
        edge = uint64(starts[row])
        while edge < stop:
            coarse_residual[groups[neighbours[edge]]] += weights[edge] * value
            edge += _ONE


@compile_kernel
def _prolong(
    rows: Rows, groups: Array, correction: Array, preconditioned: Array, product: Array
) -> None:
    """Add the coarse `correction`, and clear `product` for the backward sweep."""
    for node in range(uint64(rows[0]), uint64(rows[0] + len(rows[1]) - 1)):
        preconditioned[node] += correction[groups[node]]
        product[node] = 0


@compile_kernel
def _sweep_backward(
    rows: Rows, inverse: Array, rhs: Array, preconditioned: Array, product: Array
) -> None:
    """Sweep Gauss-Seidel backward, and add the upper triangle's weighted sums to `product`."""
    first, starts, neighbours, weights = rows
    for row in range(len(starts) - 2, -1, -1):
        node = uint64(first + row)
        value, edge, stop = rhs[node], uint64(starts[uint64(row)]), uint64(starts[uint64(row + 1)])
        while edge < stop:
            value += weights[edge] * preconditioned[neighbours[edge]]
            edge += _ONE
        preconditioned[node] = value = (value + product[node]) * inverse[node]
        edge = uint64(starts[uint64(row)])
        while edge < stop:
            product[neighbours[edge]] += weights[edge] * value
            edge += _ONE


@compile_kernel
def _multiply(
    rows: Rows,
    diagonal: Array,
    preconditioned: Array,
    product: Array,
    matrix_direction: Array,
    residual: Array,
) -> tuple[float, float, float]:
    """Complete `product` to Az for z = `preconditioned`; return z'Az, z'Ad and z'r."""
    first, starts, neighbours, weights = rows
    square = overlap = descent = 0.0
    for row in range(len(starts) - 1):
        node = uint64(first + row)
        total = diagonal[node] * preconditioned[node] - product[node]
        edge, stop = uint64(starts[row]), uint64(starts[row + 1])
        while edge < stop:
            total -= weights[edge] * preconditioned[neighbours[edge]]
            edge += _ONE
        product[node] = total
        square += preconditioned[node] * total
        overlap += preconditioned[node] * matrix_direction[node]
        descent += preconditioned[node] * residual[node]
    return square, overlap, descent


@compile_kernel
def _descend(
    rows: Rows,
    preconditioned: Array,
    product: Array,
    matrix_direction: Array,
    residual: Array,
    direction: Array,
    solution: Array,
    beta: float,
    step: float,
) -> float:
    """Step along the next conjugate direction, and return the maximum change."""
    max_change = 0.0
    for node in range(uint64(rows[0]), uint64(rows[0] + len(rows[1]) - 1)):
        direction[node] = preconditioned[node] - beta * direction[node]
        matrix_direction[node] = product[node] - beta * matrix_direction[node]
        solution[node] += step * direction[node]
        residual[node] -= step * matrix_direction[node]
        max_change = max(max_change, abs(step * direction[node]))
    return max_change
