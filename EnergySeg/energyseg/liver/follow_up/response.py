"""The response rules of RECIST 1.1 (Eisenhauer et al. 2009), which mRECIST shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Response = Literal["CR", "PR", "SD", "PD", "NE"]
RESPONSE_NAMES: dict[Response, str] = {
    "CR": "complete response",
    "PR": "partial response",
    "SD": "stable disease",
    "PD": "progressive disease",
    "NE": "not evaluable",
}
MAX_TARGET_COUNT, MIN_TARGET_MM = 2, 10.0
# A target that is visible but too small to measure counts as this diameter.
DEFAULT_DIAMETER_MM = 5.0
RESPONSE_RATIO, PROGRESSION_RATIO, MIN_PROGRESSION_MM = 0.7, 1.2, 5.0
# The guideline's equivalent of PROGRESSION_RATIO for disease that is not measured by diameter.
PROGRESSION_VOLUME_FRACTION = 0.73
# Keeps a value that lies exactly on a threshold from being rounded across it.
EPSILON = 1e-9


@dataclass(frozen=True)
class History:
    """One lesion at each time point: 0 where it is absent, None where it cannot be assessed."""

    diameters_mm: tuple[float | None, ...]
    volumes_ml: tuple[float, ...]
    is_target: bool = False
    # For a lesion that the baseline lacks: the index from which it is unequivocal.
    new_index: int | None = None


@dataclass(frozen=True)
class Assessment:
    """The response at one time point. Sums are of the targets' diameters."""

    response: Response | None  # None at the baseline
    reason: str
    sum_mm: float | None = None  # None unless every target is measured
    nadir_mm: float | None = None  # the smallest earlier sum
    baseline_change_percent: float | None = None
    nadir_change_percent: float | None = None
    non_targets: str = "none"  # none, resolved, present, progression or not evaluable
    new_lesion_count: int = 0


def assess_response(
    histories: Sequence[History], time_count: int, non_target_progression: bool | None = None
) -> tuple[Assessment, ...]:
    """Return an assessment for each time point.

    `non_target_progression` replaces the automatic decision at the last time point.
    """
    targets = [history for history in histories if history.is_target]
    others = [h for h in histories if not h.is_target and h.new_index is None]
    baseline_mm = _sum_diameters(targets, 0) if targets else None
    assessments = [
        Assessment(None, "Baseline.", baseline_mm, non_targets=_describe_non_targets(others, 0))
    ]
    for index in range(1, time_count):
        known_mm = _sum_diameters(targets, index)
        is_measured = bool(targets) and _are_assessable(targets, index)
        nadir_mm = min((a.sum_mm for a in assessments if a.sum_mm is not None), default=None)
        has_progressed = non_target_progression if index == time_count - 1 else None
        if has_progressed is None:
            has_progressed = _have_non_targets_progressed(others, targets, index)
        non_targets = "progression" if has_progressed else _describe_non_targets(others, index)
        new_count = sum(
            h.new_index is not None and h.new_index <= index and h.diameters_mm[index] != 0
            for h in histories
        )
        is_any_visible = any(h.diameters_mm[index] for h in (*targets, *others))

        outcome: tuple[Response, str]
        if nadir_mm is not None and is_progression(known_mm, nadir_mm):
            outcome = "PD", "The targets' sum is at least 20% and 5 mm above the nadir."
        elif new_count:
            outcome = "PD", "1 new lesion." if new_count == 1 else f"{new_count} new lesions."
        elif has_progressed:
            outcome = "PD", "Unequivocal progression of non-target lesions."
        elif assessments[-1].response == "CR" and is_any_visible:
            outcome = "PD", "A lesion has reappeared after a complete response."
        elif baseline_mm is None:
            outcome = _assess_without_targets(non_targets)
        elif not is_measured:
            outcome = "NE", "A target cannot be measured in this scan."
        else:
            outcome = _assess_targets(known_mm, baseline_mm, non_targets)
        sum_mm = known_mm if is_measured else None
        from_baseline = compute_percent_change(sum_mm, baseline_mm)
        from_nadir = compute_percent_change(sum_mm, nadir_mm)
        assessments.append(
            Assessment(
                *outcome, sum_mm, nadir_mm, from_baseline, from_nadir, non_targets, new_count
            )
        )
    return tuple(assessments)


def compute_percent_change(value: float | None, reference: float | None) -> float | None:
    return 100 * (value / reference - 1) if value is not None and reference else None


def _assess_targets(sum_mm: float, baseline_mm: float, non_targets: str) -> tuple[Response, str]:
    if sum_mm == 0 and non_targets in ("none", "resolved"):
        return "CR", "All lesions have disappeared."
    if sum_mm == 0:
        return "PR", f"The targets have disappeared, and non-target lesions are {non_targets}."
    if sum_mm <= RESPONSE_RATIO * baseline_mm + EPSILON:
        return "PR", "The targets' sum is at least 30% below the baseline."
    return "SD", "The targets' sum meets the criteria of neither response nor progression."


def _assess_without_targets(non_targets: str) -> tuple[Response, str]:
    if non_targets == "resolved":
        return "CR", "All lesions have disappeared."
    if non_targets == "present":
        return "SD", "Non-CR/non-PD: there is no target, and non-target lesions persist."
    if non_targets == "none":
        return "NE", "The baseline has no lesion that these criteria count."
    return "NE", "There is no target, and a non-target lesion cannot be assessed in this scan."


def _are_assessable(histories: Sequence[History], index: int) -> bool:
    return all(history.diameters_mm[index] is not None for history in histories)


def _sum_diameters(histories: Sequence[History], index: int) -> float:
    diameters = (history.diameters_mm[index] for history in histories)
    return float(sum(max(mm, DEFAULT_DIAMETER_MM) for mm in diameters if mm))


def is_progression(sum_mm: float, nadir_mm: float) -> bool:
    return sum_mm + EPSILON >= max(PROGRESSION_RATIO * nadir_mm, nadir_mm + MIN_PROGRESSION_MM)


def _describe_non_targets(histories: Sequence[History], index: int) -> str:
    if not histories:
        return "none"
    if not _are_assessable(histories, index):
        return "not evaluable"
    return "present" if _sum_diameters(histories, index) else "resolved"


def _have_non_targets_progressed(
    others: Sequence[History], targets: Sequence[History], index: int
) -> bool:
    """Test for growth that is substantial relative to the whole tumour burden, not to itself."""

    def sum_volumes(histories: Sequence[History], time_index: int) -> float:
        return sum(history.volumes_ml[time_index] for history in histories)

    earlier = (n for n in range(index) if _are_assessable(others, n))
    nadir = min(earlier, key=lambda n: sum_volumes(others, n), default=None)
    if nadir is None:
        return False
    increase_ml = sum_volumes(others, index) - sum_volumes(others, nadir)
    burden_ml = sum_volumes([*others, *targets], nadir)
    return increase_ml + EPSILON >= PROGRESSION_VOLUME_FRACTION * burden_ml and is_progression(
        _sum_diameters(others, index), _sum_diameters(others, nadir)
    )
