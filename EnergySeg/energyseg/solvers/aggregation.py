"""Coarsening of a weighted graph, by merging nodes along their strongest edges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel, run_in_parallel

# An unpaired neighbour is preferred if its coupling is this fraction of the strongest.
STRONG_COUPLING_FRACTION = 0.4
# The minimum edge weight relative to the diagonals in each pairing pass: Gauss-Seidel cannot
# smooth the error between two weakly coupled aggregates.
MIN_COUPLINGS = (0.25, 0.25, 0.1, 0.0)
# Nodes whose anchor exceeds this fraction of their diagonal form one aggregate. Paired with
# other nodes, they would pin weakly coupled clusters.
ANCHORED_FRACTION = 0.5
# Pairing stops when at most this fraction of the nodes remains.
COARSENING_RATIO = 0.33
# For fewer nodes, dispatching to threads costs more than it saves.
MIN_PARALLEL_NODES = 10_000

# Consecutive rows of a compressed sparse row matrix: the first row's node, then the rows' starts,
# neighbours and float32 weights.
Rows = tuple[int, Array, Array, Array]


def map_parts(kernel: Callable[..., Any], parts: list[Rows], *arguments: Any) -> list[Any]:
    """Return `kernel(rows, *arguments)` for each of `parts`, computed in parallel."""
    if len(parts) < 2:  # the dispatch would dominate a small level
        return [kernel(rows, *arguments) for rows in parts]
    return run_in_parallel(*(partial(kernel, rows, *arguments) for rows in parts))


def concatenate_rows(parts: list[Rows]) -> Rows:
    _, starts, neighbours, weights = zip(*parts, strict=True)
    degrees = np.concatenate([[0], *map(np.diff, starts)])
    return 0, degrees.cumsum(dtype=np.uint32), np.concatenate(neighbours), np.concatenate(weights)


def aggregate_nodes(
    parts: list[Rows], diagonal: Array, anchors: Array
) -> tuple[Array, list[Rows], Array]:
    """Return each node's aggregate, and the aggregates' parts and anchors.

    No aggregate spans two parts, so the parts are joined once they stop coarsening or are small.
    """
    groups, masses = np.arange(len(anchors), dtype=np.uint32), diagonal
    for min_coupling in MIN_COUPLINGS:
        pairs = np.empty(len(anchors), np.uint32)
        sums = map_parts(_pair_nodes, parts, masses, anchors, min_coupling, pairs)
        counts = [len(part_masses) for part_masses, _ in sums]
        masses, anchors = map(np.concatenate, zip(*sums, strict=True))
        for rows, count in zip(parts[1:], counts, strict=False):
            pairs[rows[0] :] += count
        parts, groups = map_parts(merge_edges, parts, pairs, len(anchors)), pairs.take(groups)
        if len(anchors) <= COARSENING_RATIO * len(groups):
            break
    if not MIN_PARALLEL_NODES <= len(anchors) <= COARSENING_RATIO * len(groups):
        parts = [concatenate_rows(parts)]
    return groups, parts, anchors


@compile_kernel
def _pair_nodes(
    rows: Rows, masses: Array, anchors: Array, min_coupling: float, groups: Array
) -> tuple[Array, Array]:
    """Pair each node with a strong unpaired neighbour, or add it to its strongest one's group.

    Writes `groups`, numbered from 0 within `rows`, and returns their masses and anchors.
    """
    first, starts, neighbours, weights = rows
    size, count = len(starts) - 1, 0
    masses, anchors, groups = masses[first:], anchors[first:], groups[first:]
    taken, group_masses = np.zeros(size, np.uint8), np.zeros(size)
    for node in range(size):
        if anchors[node] > ANCHORED_FRACTION * masses[node]:
            groups[node], taken[node], count, group_masses[0] = 0, 1, 1, 1e30
    for node in range(size):
        if taken[node]:
            continue
        strongest, partner, best, best_free = node, node, 0.0, 0.0
        for edge in range(starts[node], starts[node + 1]):
            other: int = neighbours[edge] - first
            if not 0 <= other < size:
                continue
            mass = group_masses[groups[other]] if taken[other] else masses[other]
            coupling = weights[edge] * (1 / masses[node] + 1 / mass)
            if coupling > max(best, min_coupling):
                strongest, best = other, coupling
            if coupling > max(best_free, min_coupling) and not taken[other]:
                partner, best_free = other, coupling
        if best_free >= STRONG_COUPLING_FRACTION * best:
            groups[node], groups[partner], taken[partner] = count, count, 1
            group_masses[count] = masses[partner] if partner != node else 0
            count += 1
        else:
            groups[node] = groups[strongest]
        taken[node] = 1
        group_masses[groups[node]] += masses[node]
    mass_sums, anchor_sums = np.zeros(count), np.zeros(count)
    for node in range(size):
        mass_sums[groups[node]] += masses[node]
        anchor_sums[groups[node]] += anchors[node]
    return mass_sums, anchor_sums


@compile_kernel
def merge_edges(rows: Rows, groups: Array, group_count: int) -> Rows:
    """Return the rows of the nodes' `groups`, which are consecutive, with summed weights."""
    first, starts, neighbours, weights = rows
    size, low, high = len(starts) - 1, group_count, 0
    heads, next_member = np.zeros(group_count, np.uint32), np.zeros(size + 1, np.uint32)
    for row in range(size):
        group: int = groups[first + row]
        next_member[row + 1], heads[group] = heads[group], row + 1
        low, high = min(low, group), max(high, group + 1)
    new_starts, slots = np.zeros(high - low + 1, np.uint32), np.zeros(group_count, np.uint32)
    new_neighbours = np.empty(len(weights), np.uint32)
    new_weights = np.empty(len(weights), np.float32)
    total = 0
    for group in range(low, high):
        member, row_start = heads[group], total
        while member:
            for edge in range(starts[member - 1], starts[member]):
                other = groups[neighbours[edge]]
                if slots[other] > row_start:
                    new_weights[slots[other] - 1] += weights[edge]
                elif other != group:
                    new_neighbours[total], new_weights[total] = other, weights[edge]
                    total += 1
                    slots[other] = total
            member = next_member[member]
        new_starts[group - low + 1] = total
    return low, new_starts, new_neighbours[:total], new_weights[:total]
