"""The Potts energy on an arbitrary graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from energyseg.core.progress import Stop
from energyseg.core.volume import Array


@dataclass(frozen=True)
class PottsEnergy:
    """Node p costs `costs[label, p]`; edge n costs `weights[n]` if its nodes' labels differ."""

    costs: Array
    first: Array
    second: Array
    weights: Array

    @cached_property
    def degrees(self) -> Array:
        """The total weight of each node's edges."""
        ends, node_count = (self.first, self.second), self.costs.shape[1]
        return np.add(*(np.bincount(nodes, self.weights, node_count) for nodes in ends))

    def evaluate_pairwise(self, labels: Array) -> float:
        is_cut = labels.take(self.first) != labels.take(self.second)
        return float(self.weights[is_cut].sum(dtype=float))

    def evaluate(self, labels: Array) -> float:
        unary = float(gather_by_label(self.costs, labels).sum(dtype=float))
        return unary + self.evaluate_pairwise(labels)


@dataclass(frozen=True)
class PottsSolution:
    """A label per node, and the energy after each step. Some solvers give a `lower_bound`."""

    labels: Array
    energies: tuple[float, ...]
    stop: Stop
    lower_bound: float = -np.inf


def gather_by_label(rows: Array, labels: Array) -> Array:
    """Return `rows[labels[n], n]` for every n."""
    return rows.ravel()[labels.astype(np.intp) * len(labels) + np.arange(len(labels))]
