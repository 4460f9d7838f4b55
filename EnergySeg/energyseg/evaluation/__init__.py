"""Comparing segmentations, and choosing an energy's weights. Importing this loads no solver."""

from typing import Annotated

from energyseg.core.volume import Volume
from energyseg.evaluation.pareto import ParetoFront, compute_pareto_front
from energyseg.evaluation.tuning import Tuning, tune_options
from energyseg.evaluation.weights import CutWeights, learn_cut_weights
from energyseg.methods import (
    Job,
    Labels,
    Option,
    Output,
    Progress,
    ProgressCallback,
    ReferenceLabels,
    Result,
    register_method,
)

__all__ = [
    "CutWeights",
    "ParetoFront",
    "Tuning",
    "compare",
    "compute_pareto_front",
    "learn_cut_weights",
    "tune_options",
]


@register_method(Job.COMPARISON, Output.TABLE)
def compare(
    image: Volume,
    labels: Labels,
    reference: ReferenceLabels,
    *,
    tolerance: Annotated[float, Option(unit="mm", limits=(0, 100))] = 2.0,
    progress: ProgressCallback | None = None,
) -> Result:
    """Scores each label against a reference: Dice, volume error and surface distances.

    Parameters
    ----------
    image : Volume
        Only its grid is used, which must contain both segmentations.
    labels : Volume
        The segmentation to score.
    reference : Volume
        The correct segmentation.
    tolerance : float
        Surface Dice is the fraction of both surfaces within this distance of the other.
    progress : callable, optional

    Returns
    -------
    Result
        `table` has a row per label. `labels` is 1 where both agree, 2 where `reference` is 0,
        3 where `labels` is 0, and 4 where they have different labels.

    Notes
    -----
    Distances are between the centres of boundary faces, weighted by area. The Hausdorff distance
    is the larger of both directions' 95th percentiles.

    References
    ----------
    Nikolov et al. (2021), Journal of Medical Internet Research 23(7):e26151.
    """
    from energyseg.evaluation.comparison import compare_labels

    return compare_labels(labels, reference, tolerance, Progress(progress))
