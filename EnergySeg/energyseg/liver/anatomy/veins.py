"""The portal and the hepatic veins as two connected trees."""

import numpy as np
from scipy import ndimage, special

from energyseg.core.volume import Array, Volume
from energyseg.image.morphology import label_components
from energyseg.solvers.geodesic.voxel_graph import VoxelGraph, trace_path
from energyseg.solvers.mrf.cuts import solve_min_cut

PORTAL, HEPATIC = 1, 2
SCORE_LIMIT = 4.0
# Dice is highest at a probability threshold below one half.
LOGIT_BIAS = 0.4
# The cost of a change of vein type between neighbouring voxels, in logits.
TYPE_SMOOTHNESS = 1.0
# Paths that connect a fragment stay above this logit, and cost at least this much per mm.
MIN_PATH_LOGIT, MIN_PATH_COST_PER_MM = -3.5, 0.01
# The reward for one mm3 of a fragment at a score of 1, in units of path cost.
REWARD_PER_MM3 = 0.5
PATH_SCORE = 0.3


def segment_veins(logits: Volume) -> tuple[Volume, Volume]:
    """Return a score that is positive in the veins, and labels: 1 portal, 2 hepatic.

    `logits` stacks the portal and the hepatic logits. Each label is one 26-connected component.
    """
    is_candidate = np.maximum(*logits.array) > MIN_PATH_LOGIT
    portal, hepatic = (channel[is_candidate] for channel in logits.array)
    probabilities = special.expit(portal) + special.expit(hepatic)
    scores = special.logit(probabilities.clip(max=special.expit(SCORE_LIMIT))) + LOGIT_BIAS

    # A minimum cut separates the two trees where their contact is thin.
    is_vein = scores > 0
    veins = VoxelGraph.from_mask(_scatter_values(is_vein, is_candidate), logits.spacing)
    weights = TYPE_SMOOTHNESS * logits.spacing.min() / veins.lengths_mm
    is_portal = solve_min_cut((portal - hepatic)[is_vein], veins.first, veins.second, weights)
    types = np.zeros(len(scores), np.uint8)
    types[is_vein] = np.where(is_portal, PORTAL, HEPATIC)

    for label, type_logits in ((PORTAL, portal), (HEPATIC, hepatic)):
        is_type = types == label
        is_allowed = is_type | ((types == 0) & (type_logits > MIN_PATH_LOGIT))
        type_scores = np.where(is_type, scores, np.minimum(type_logits + LOGIT_BIAS, 0))
        types[is_allowed] = label * _connect_fragments(
            logits.with_array(_scatter_values(is_allowed, is_candidate)), type_scores[is_allowed]
        )
    score = np.full(is_candidate.shape, -SCORE_LIMIT, np.float32)
    score[is_candidate] = np.where(types, np.where(is_vein, scores, PATH_SCORE), -np.abs(scores))
    return logits.with_array(score), logits.with_array(_scatter_values(types, is_candidate))


def _scatter_values(values: Array, mask: Array) -> Array:
    """Return the array that is `values` in `mask` and 0 elsewhere."""
    array = np.zeros(mask.shape, values.dtype)
    array[mask] = values
    return array


def _connect_fragments(allowed: Volume, scores: Array) -> Array:
    """Select one connected tree, by a greedy prize-collecting Steiner heuristic.

    `scores` and the result have one element for each voxel of the mask `allowed`. The fragment
    with the highest total score is the root. Each other fragment is joined to it along the
    shortest path, if its reward exceeds the cost of the new part of that path.
    """
    is_positive = scores > 0
    if not is_positive.any():
        return is_positive
    fragments = label_components(_scatter_values(is_positive, allowed.array), 26)[0][allowed.array]
    rewards = np.bincount(fragments, scores.clip(0)) * allowed.spacing.prod() * REWARD_PER_MM3
    is_selected = fragments == rewards.argmax()
    costs_per_mm = np.maximum(-scores, MIN_PATH_COST_PER_MM)
    graph = VoxelGraph.from_mask(allowed.array, allowed.spacing)
    costs, parents = graph.find_shortest_paths(costs_per_mm, np.flatnonzero(is_selected))
    members = ndimage.value_indices(fragments, ignore_value=0)
    for fragment in np.argsort(-rewards[1:]) + 1:
        (nodes,) = members[fragment]
        nearest = nodes[costs[nodes].argmin()]
        if np.isfinite(costs[nearest]):
            path = trace_path(parents, nearest, is_selected)
            if costs[nearest] - costs[path[-1]] < rewards[fragment]:
                is_selected[nodes] = is_selected[path] = True
    return is_selected
