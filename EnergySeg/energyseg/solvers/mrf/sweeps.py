"""Node-by-node sweeps over a Potts energy: Gibbs sampling and min-sum message passing.

Costs are (node, label). `neighbours` and `edges` are compressed sparse rows, delimited by `starts`.
"""

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel
from energyseg.solvers.mrf.potts import PottsEnergy


def build_graph(potts: PottsEnergy) -> tuple[Array, Array, Array, Array, Array]:
    """Return the first five arguments of every sweep."""
    costs = np.ascontiguousarray(potts.costs.T, np.float32)
    nodes = np.concatenate([potts.first, potts.second])
    order = np.argsort(nodes, kind="stable")
    starts = np.append(0, np.bincount(nodes, minlength=len(costs)).cumsum())
    neighbours = np.concatenate([potts.second, potts.first])[order].astype(np.int32)
    edges = (order % max(1, len(potts.first))).astype(np.int32)
    return costs, potts.weights.astype(np.float32), starts, neighbours, edges


@compile_kernel
def sample_labels(
    costs: Array,
    weights: Array,
    starts: Array,
    neighbours: Array,
    edges: Array,
    labels: Array,
    temperature: float,
    uniforms: Array,
) -> None:
    """Sample each node's label from its conditional distribution; at temperature 0, ICM."""
    label_count = costs.shape[1]
    local_costs = np.empty(label_count)
    for node in range(len(costs)):
        for label in range(label_count):
            local_costs[label] = costs[node, label]
        for n in range(starts[node], starts[node + 1]):
            local_costs[labels[neighbours[n]]] -= weights[edges[n]]
        best = labels[node]
        for label in range(label_count):
            if local_costs[label] < local_costs[best]:
                best = label
        if temperature:
            minimum, total = local_costs[best], 0.0
            for label in range(label_count):
                total += np.exp((minimum - local_costs[label]) / temperature)
                local_costs[label] = total
            best = 0
            while best < label_count - 1 and local_costs[best] <= uniforms[node] * total:
                best += 1
        labels[node] = best


@compile_kernel
def pass_messages(
    costs: Array,
    weights: Array,
    starts: Array,
    neighbours: Array,
    edges: Array,
    messages: Array,
    direction: int,
    reweighted: bool,
) -> float:
    """Reverse each edge's message, in ascending (1) or descending (-1) node order.

    If `reweighted`, this is TRW-S (Kolmogorov 2006) and the return value is a lower bound.
    """
    node_count, label_count = costs.shape
    belief, outgoing = np.empty(label_count), np.empty(label_count)
    bound = 0.0
    for step in range(node_count):
        node = step if direction > 0 else node_count - 1 - step
        for label in range(label_count):
            belief[label] = costs[node, label]
        later_count = 0
        for n in range(starts[node], starts[node + 1]):
            later_count += neighbours[n] > node
            for label in range(label_count):
                belief[label] += messages[edges[n], label]
        chain_count = (
            max(later_count, starts[node + 1] - starts[node] - later_count, 1) if reweighted else 1
        )
        min_belief = np.inf
        for label in range(label_count):
            min_belief = min(min_belief, belief[label])
        bound += min_belief
        for n in range(starts[node], starts[node + 1]):
            if (neighbours[n] - node) * direction > 0:
                edge, minimum = edges[n], np.inf
                for label in range(label_count):
                    excess = belief[label] - min_belief
                    outgoing[label] = excess / chain_count - messages[edge, label]
                    minimum = min(minimum, outgoing[label])
                for label in range(label_count):
                    messages[edge, label] = min(outgoing[label] - minimum, weights[edge])
                bound += minimum
    return bound


@compile_kernel
def decode_labels(
    costs: Array,
    weights: Array,
    starts: Array,
    neighbours: Array,
    edges: Array,
    messages: Array,
    labels: Array,
) -> None:
    """After a descending pass, choose each node's best label given the preceding nodes."""
    label_count = costs.shape[1]
    local_costs = np.empty(label_count)
    for node in range(len(costs)):
        for label in range(label_count):
            local_costs[label] = costs[node, label]
        for n in range(starts[node], starts[node + 1]):
            if neighbours[n] < node:
                local_costs[labels[neighbours[n]]] -= weights[edges[n]]
            else:
                for label in range(label_count):
                    local_costs[label] += messages[edges[n], label]
        labels[node] = np.argmin(local_costs)
