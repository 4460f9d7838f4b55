"""Minimum cuts: binary labelling, and the moves of Boykov et al. (2001)."""

import maxflow
import numpy as np

from energyseg.core.volume import Array
from energyseg.solvers.mrf.potts import PottsEnergy, gather_by_label


def solve_min_cut(scores: Array, first: Array, second: Array, weights: Array) -> Array:
    """Return the smallest node set that maximises its `scores` minus the cut edges' `weights`."""
    if not len(scores):
        return np.zeros(0, bool)
    graph = maxflow.GraphFloat(len(scores), len(first))
    nodes = graph.add_nodes(len(scores))
    if len(first):
        graph.add_edges(first, second, weights, weights)
    graph.add_grid_tedges(nodes, np.maximum(-scores, 0), np.maximum(scores, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def expand_label(potts: PottsEnergy, labels: Array, label: int) -> Array:
    """Return the optimal alpha-expansion of `label`."""
    node_count = len(labels)
    scores = gather_by_label(potts.costs, labels) - potts.costs[label]
    # A node whose unary loss exceeds its weighted degree never switches, so it is omitted.
    movable = (labels != label) & (scores + potts.degrees > 0)
    incident = np.flatnonzero(movable.take(potts.first) | movable.take(potts.second))
    first, second, weights = potts.first[incident], potts.second[incident], potts.weights[incident]
    is_cut = labels[first] != labels[second]
    for node, other in ((first, second), (second, first)):
        # A cut edge between movable nodes adds half its weight to both scores and keeps half.
        saving = np.where(movable[other], is_cut / 2, is_cut * 1.0 - (labels[other] != label))
        scores = scores + np.bincount(node, saving * weights, node_count)
    switched = _cut_subgraph(movable, scores, first, second, np.where(is_cut, weights / 2, weights))
    labels = labels.copy()
    labels[np.flatnonzero(movable)[switched]] = label
    return labels


def swap_labels(potts: PottsEnergy, labels: Array, alpha: int, beta: int) -> Array:
    """Return the optimal alpha-beta swap."""
    movable = (labels == alpha) | (labels == beta)
    scores = potts.costs[beta] - potts.costs[alpha]
    is_alpha = _cut_subgraph(movable, scores, potts.first, potts.second, potts.weights)
    labels = labels.copy()
    labels[movable] = np.where(is_alpha, alpha, beta)
    return labels


def _cut_subgraph(
    selected: Array, scores: Array, first: Array, second: Array, weights: Array
) -> Array:
    inner = selected[first] & selected[second]
    nodes, weights = np.cumsum(selected, dtype=np.int32) - 1, weights[inner]
    return solve_min_cut(scores[selected], nodes[first[inner]], nodes[second[inner]], weights)
