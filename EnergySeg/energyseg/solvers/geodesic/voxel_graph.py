"""The graph of the 26-connected voxels of a sparse mask."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from energyseg.core.volume import Array

# One of each pair of opposite neighbours.
FORWARD_OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=3))[14:])


@dataclass(frozen=True)
class VoxelGraph:
    """Node n is the voxel at `indices[n]`. Edges join `first`, which is sorted, and `second`."""

    indices: Array
    first: Array
    second: Array
    lengths_mm: Array

    @classmethod
    def from_mask(cls, mask: Array, spacing: Array) -> Self:
        """The nodes are in the order of `array[mask]`."""
        padded = np.pad(mask, 1)
        voxels = np.flatnonzero(padded)
        nodes = np.zeros(padded.size, np.int32)
        nodes[voxels] = np.arange(len(voxels))
        neighbours = voxels[:, None] + FORWARD_OFFSETS @ padded.strides
        first, directions = np.nonzero(padded.ravel()[neighbours])
        return cls(
            np.column_stack(np.unravel_index(voxels, padded.shape)) - 1,
            first.astype(np.int32),
            nodes[neighbours[first, directions]],
            np.linalg.norm(FORWARD_OFFSETS * spacing, axis=1)[directions],
        )

    def list_breadth_first(self, root: int) -> Array:
        """Return the nodes that are connected to `root`, nearest first."""
        return csgraph.breadth_first_order(
            self._to_matrix(self.lengths_mm), root, directed=False, return_predecessors=False
        )

    def find_shortest_paths(self, costs_per_mm: Array, roots: Array) -> tuple[Array, Array]:
        """Return each node's path cost from the nearest root, and its parent on that path.

        The parent is negative for roots, and for unreachable nodes, whose cost is infinite.
        """
        weights = self.lengths_mm * (costs_per_mm[self.first] + costs_per_mm[self.second]) / 2
        costs, parents, _ = csgraph.dijkstra(
            self._to_matrix(weights),
            directed=False,
            indices=roots,
            return_predecessors=True,
            min_only=True,
        )
        return costs, parents

    def _to_matrix(self, weights: Array) -> sparse.csr_array:
        count = len(self.indices)
        row_starts = np.searchsorted(self.first, np.arange(count + 1)).astype(np.int32)
        return sparse.csr_array((weights, self.second, row_starts), (count, count))


def trace_path(parents: Array, node: int, is_end: Array) -> list[int]:
    """Return the nodes from `node` toward the root, up to and including the first in `is_end`."""
    path = [node]
    while not is_end[path[-1]]:
        path.append(int(parents[path[-1]]))
    return path
