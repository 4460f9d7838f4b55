"""Learning the weights of a binary cut's energy from labelled examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume
from energyseg.evaluation.pareto import list_grid_edges

MAX_ITERATIONS, TOLERANCE = 150, 1e-4


@dataclass(frozen=True)
class CutWeights:
    """An energy on feature images that are standardised by `means` and `stds`.

    `unary` weighs each feature and a constant, per mm³. `pairwise` weighs the boundary's area, and
    its area scaled by exp(-d² / 2) for the difference d of each feature across it.
    """

    unary: Array
    pairwise: Array
    means: Array
    stds: Array

    def segment(self, features: Volume) -> Volume:
        """Return the mask of minimum energy for the (feature, k, j, i) or 3D `features`."""
        mask = _Problem(features, self.means, self.stds).minimise(np.r_[self.unary, self.pairwise])
        return features.with_array(mask.reshape(features.grid.shape))


class _Problem:
    def __init__(self, features: Volume, means: Array, stds: Array) -> None:
        self.first, self.second, areas = list_grid_edges(features)
        values = (_get_rows(features, len(means)) - means[:, None]) / stds[:, None]
        similarities = np.exp(-0.5 * (values[:, self.first] - values[:, self.second]) ** 2)
        self.voxel_mm3 = 1000 * features.grid.voxel_ml
        self.unary = np.vstack([values, np.ones(values.shape[1])]) * self.voxel_mm3
        self.pairwise = np.vstack([areas, areas * similarities])

    def minimise(self, weights: Array, rewards: Array | float = 0.0) -> Array:
        from energyseg.solvers.mrf.cuts import solve_min_cut

        unary, pairwise = np.split(weights, [len(self.unary)])
        scores = rewards - unary @ self.unary
        return solve_min_cut(scores, self.first, self.second, pairwise.clip(0) @ self.pairwise)

    def compute_terms(self, mask: Array) -> Array:
        return np.r_[self.unary @ mask, self.pairwise @ (mask[self.first] != mask[self.second])]


def learn_cut_weights(
    examples: Sequence[tuple[Volume, Volume]], *, penalty: float = 1e8
) -> CutWeights:
    """Learn a cut's weights as a structured support vector machine (Szummer et al. 2008).

    Parameters
    ----------
    examples : sequence of (features, mask)
        `features` is an image, or a 4D stack of images such as intensities and logits.
    penalty : float
        The C in |w|² + C ξ², where ξ bounds the fraction of mislabelled voxels. Lower
        regularises more.

    Returns
    -------
    CutWeights
        Its `segment` applies the energy to new features.
    """
    from scipy.optimize import nnls

    from energyseg.methods.preparation import prepare_mask

    if not examples:
        raise InputError("examples is empty. Pass at least one pair of features and mask.")
    if not penalty > 0:
        raise InputError(f"penalty must be positive, not {penalty}.")
    count = examples[0][0].array.size // int(np.prod(examples[0][0].grid.shape))
    values = np.hstack([_get_rows(features, count) for features, _ in examples])
    means, stds = values.mean(axis=1), np.where(np.ptp(values, axis=1), values.std(axis=1), 1)
    problems = [_Problem(features, means, stds) for features, _ in examples]
    truths = [prepare_mask(f.grid, mask, "the mask").array.ravel() for f, mask in examples]
    total_mm3 = sum(problem.unary[-1].sum() for problem in problems)
    # Each constraint is margins @ w + ξ >= loss; the first ones keep the pairwise weights >= 0.
    size = 2 * count + 2
    weights, slack = np.zeros(size), 0.0
    constraints = list(np.eye(size + 2)[count + 1 : size])
    for _ in range(MAX_ITERATIONS):
        row = np.zeros(size + 2)
        for problem, truth in zip(problems, truths, strict=True):
            mask = problem.minimise(weights, np.where(truth, -1, 1) * problem.voxel_mm3)
            row[:size] += (problem.compute_terms(mask) - problem.compute_terms(truth)) / total_mm3
            row[-1] += np.count_nonzero(mask != truth) * problem.voxel_mm3 / total_mm3
        if row[-1] - row[:size] @ weights < slack + TOLERANCE:
            break
        # With the slack as a variable, this is a least-distance problem (Lawson and Hanson).
        row[size] = penalty**-0.5
        constraints.append(row)
        matrix, target = np.transpose(constraints), np.eye(size + 2)[-1]
        residual = matrix @ nnls(matrix, target)[0] - target
        weights, slack = -residual[:size] / residual[-1], -residual[size] / residual[-1] * row[size]
    return CutWeights(weights[: count + 1], weights[count + 1 :].clip(0), means, stds)


def _get_rows(features: Volume, count: int) -> Array:
    rows = features.array.reshape(-1, int(np.prod(features.grid.shape))).astype(float)
    if len(rows) != count:
        raise InputError(f"features must hold {count} images, and holds {len(rows)}.")
    if not np.isfinite(rows).all():
        raise InputError("features holds NaN or Inf. Replace them with finite values.")
    return rows
