"""Tuning a method's options on labelled cases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume
from energyseg.image.metrics import compute_dice
from energyseg.methods import METHODS, Progress, ProgressCallback

MIN_POPULATION, FOLD_COUNT = 8, 3
# A smaller increase in Dice does not justify leaving the defaults.
MIN_DICE_INCREASE = 0.002


@dataclass(frozen=True)
class Tuning:
    """The `options` to use, and the mean Dice of the defaults and of tuning on unseen cases."""

    options: dict[str, float]
    default_dice: float
    cross_validated_dice: float


def tune_options(
    method: str,
    cases: Sequence[tuple[Volume, Volume, Mapping[str, Any]]],
    names: Sequence[str],
    *,
    generations: int = 4,
    progress: ProgressCallback | None = None,
) -> Tuning:
    """Search a method's numeric options by differential evolution, for the highest mean Dice.

    Parameters
    ----------
    method : str
        A method that returns labels, such as "level-set".
    cases : sequence of (image, reference, keywords)
        Two or more. `keywords` are the method's inputs and fixed options for that image.
    names : sequence of str
        The options to tune, within their limits.
    generations : int
        Each runs the method about 24 times per case, or 12 times per option if that is more.
    progress : callable, optional
        Receives each `Update`, and cancels by raising `Cancelled`.

    Returns
    -------
    Tuning
        Its `options` are the defaults, unless three-fold cross-validation shows a higher Dice.
    """
    from scipy.optimize import differential_evolution

    from energyseg.methods.preparation import prepare_labels

    declared = METHODS.get(method.replace("_", "-"))
    if declared is None or not declared.output.has_labels:
        raise InputError(
            f"method must name a method with labels, such as level-set, not {method!r}."
        )
    if len(cases) < 2:
        raise InputError(f"Cross-validation needs 2 or more cases, not {len(cases)}.")
    numeric = {name: option for name, option in declared.options.items() if option.limits}
    if not names or not numeric.keys() >= set(names):
        raise InputError(
            f"names must list some of: {', '.join(numeric) or 'none'}. It is {names!r}."
        )
    defaults = {name: numeric[name].default for name in names}
    limits = np.array([numeric[name].limits for name in names], float)
    # The search is linear near 0 and logarithmic far above the default.
    scales = np.abs([value or 1 for value in defaults.values()]) / 4
    references = [
        prepare_labels(image.grid, labels, "the reference").array for image, labels, _ in cases
    ]

    def decode_options(position: Array) -> tuple[float, ...]:
        values = zip(names, np.clip(np.sinh(position) * scales, *limits.T).tolist(), strict=True)
        return tuple(round(v) if isinstance(defaults[name], int) else v for name, v in values)

    @cache
    def score_case(values: tuple[float, ...], index: int) -> float:
        (image, _, keywords), reference = cases[index], references[index]
        try:
            labels = declared(image, **{**keywords, **dict(zip(names, values, strict=True))}).labels
        except InputError:
            if values == tuple(defaults.values()):
                raise
            return 0.0
        label_values = np.unique(reference[reference > 0])
        return float(
            np.mean([compute_dice(labels.array == n, reference == n) for n in label_values])
        )

    def search_options(indices: Array, stage: Progress) -> tuple[float, ...]:
        def compute_loss(position: Array) -> float:
            stage(0)
            return -float(np.mean([score_case(decode_options(position), n) for n in indices]))

        solution = differential_evolution(
            compute_loss,
            np.arcsinh(limits / scales[:, None]),
            maxiter=generations,
            popsize=max(4, math.ceil(MIN_POPULATION / len(names))),
            tol=0,
            rng=0,
            polish=False,
            x0=np.arcsinh(list(defaults.values()) / scales),
        )
        return decode_options(solution.x)

    indices, fold_count = np.arange(len(cases)), min(FOLD_COUNT, len(cases))
    default_dice = float(np.mean([score_case(tuple(defaults.values()), n) for n in indices]))
    scores = []
    for fold in range(fold_count):
        stage = Progress(progress).start_stage(fold / (fold_count + 1), 1)
        best = search_options(indices[indices % fold_count != fold], stage)
        scores += [score_case(best, n) for n in indices[fold::fold_count]]
    if (dice := float(np.mean(scores))) < default_dice + MIN_DICE_INCREASE:
        return Tuning(defaults, default_dice, dice)
    best = search_options(indices, Progress(progress).start_stage(fold_count / (fold_count + 1), 1))
    return Tuning(dict(zip(names, best, strict=True)), default_dice, dice)
