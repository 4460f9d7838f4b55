"""The comparison of analysed time points."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array
from energyseg.liver.findings import Findings, Point
from energyseg.liver.follow_up.alignment import (
    MIN_QUALITY,
    MIN_VESSEL_CORRELATION,
    LiverAlignment,
    align_livers,
    pair_phases,
)
from energyseg.liver.follow_up.lesion_map import LesionMap
from energyseg.liver.follow_up.matching import match_lesions
from energyseg.liver.follow_up.mimics import is_tumour_mimic
from energyseg.liver.follow_up.response import MIN_TARGET_MM
from energyseg.liver.follow_up.result import FollowUp
from energyseg.liver.follow_up.second_look import SecondLook, UncertainLesions
from energyseg.liver.follow_up.time_points import label_errors
from energyseg.liver.follow_up.tracks import Observation
from energyseg.liver.follow_up.viability import find_viable_part, measure_viable_diameter


def compare_findings(
    findings: Sequence[Findings],
    is_reviewed: Sequence[bool],
    days: tuple[int, ...] | None,
    progress: Progress,
) -> FollowUp:
    alignments = []
    for index, (earlier, later) in enumerate(pairwise(findings)):
        start, stop = (0.6 * n / (len(findings) - 1) for n in (index, index + 1))
        stage = progress.start_stage(start, stop, f"Aligning time point {index + 2}")
        alignments.append(align_livers(earlier, later, stage))
        _validate_patient(alignments[-1], index)

    progress.start_stage(0.6, 0.85, "Matching lesions")
    maps = []
    for index, item in enumerate(findings):
        with label_errors(index + 1):
            maps.append(LesionMap(item, is_reviewed[index]))
    uncertain = _run_second_look(maps, alignments)
    progress.start_stage(0.85, 1, "Measuring")
    revised = tuple(lesion_map.measure_revisions() for lesion_map in maps)
    has_arterial = _find_comparable_arterial_phases(findings)
    observations = tuple(
        observation
        for index, lesion_map in enumerate(maps)
        for observation in _iter_observations(
            index, revised, lesion_map, alignments, uncertain, has_arterial[index]
        )
    )
    groups = _group_lesions(maps, alignments)
    result = FollowUp(
        observations,
        tuple(groups[o.time_index, o.lesion.number] for o in observations),
        len(findings),
        days,
        max(MIN_TARGET_MM, round(2 * maps[0].slice_mm, 2)),
        has_arterial,
        tuple(_iter_warnings(findings, days)),
        findings=revised,
    )
    progress(1)
    return result


def _validate_patient(alignment: LiverAlignment, index: int) -> None:
    if not alignment.is_same_patient:
        raise InputError(
            f"Time points {index + 1} and {index + 2} don't seem to show the same patient: their "
            f"livers agree neither in shape (quality {alignment.quality:.2f}, minimum "
            f"{MIN_QUALITY}) nor in their vessels (correlation {alignment.vessel_correlation:.2f}, "
            f"minimum {MIN_VESSEL_CORRELATION}). Check that both scans are of one patient, and "
            "that both show the liver with contrast."
        )


def _match_points(
    points: dict[tuple[int, int], Array], later: LesionMap
) -> list[tuple[tuple[int, int], int]]:
    return match_lesions(points, {n: o.points_ras for n, o in later.outlines.items()}, later.grid)


def _run_second_look(
    maps: list[LesionMap], alignments: list[LiverAlignment]
) -> dict[tuple[int, int], UncertainLesions]:
    """Revise the masks forwards and then backwards in time. Keys are (source, target)."""
    steps = [(index, index + 1) for index in range(len(alignments))]
    uncertain = {}
    for source, target in (*steps, *(step[::-1] for step in reversed(steps))):
        alignment = alignments[min(source, target)]
        to_target, to_source = alignment.forward, alignment.backward
        if target < source:
            to_target, to_source = to_source, to_target
        points = {
            (source, number): to_target.map_points(outline.points_ras)
            for number, outline in maps[source].outlines.items()
        }
        matches = defaultdict(list)
        for (_, number), target_number in _match_points(points, maps[target]):
            matches[number].append(target_number)
        second_look = SecondLook(maps[source], maps[target], to_target, to_source)
        uncertain[source, target] = second_look.revise_target(matches)
    return uncertain


def _group_lesions(
    maps: list[LesionMap], alignments: list[LiverAlignment]
) -> dict[tuple[int, int], int]:
    """Return a track index for each (time index, lesion number)."""
    tracks = DisjointSet([(index, n) for index, item in enumerate(maps) for n in item.outlines])
    points: dict[tuple[int, int], Array] = {}
    for index, alignment in enumerate(alignments):
        points |= {(index, n): outline.points_ras for n, outline in maps[index].outlines.items()}
        points = {key: alignment.forward.map_points(value) for key, value in points.items()}
        for key, number in _match_points(points, maps[index + 1]):
            tracks.merge(key, (index + 1, number))
            # Unmatched lesions stay, because they can reappear.
            points.pop(key, None)
    return {key: index for index, keys in enumerate(tracks.subsets()) for key in keys}


def _iter_observations(
    index: int,
    findings: Sequence[Findings],
    lesion_map: LesionMap,
    alignments: list[LiverAlignment],
    uncertain: dict[tuple[int, int], UncertainLesions],
    has_arterial: bool,
) -> Iterator[Observation]:
    structures = lesion_map.resample_structures()
    for lesion in findings[index].lesions:
        positions = [np.array(lesion.centroid_ras)]
        for alignment in alignments[index:]:
            positions.append(alignment.forward.map_points(positions[-1]))
        for alignment in reversed(alignments[:index]):
            positions.insert(0, alignment.backward.map_points(positions[0]))
        is_assessable = tuple(
            _is_covered(findings[other], position)
            and not (
                (index, other) in uncertain
                and lesion.number in uncertain[index, other].unassessable
            )
            for other, position in enumerate(positions)
        )
        is_equivocal = index > 0 and (
            not is_assessable[index - 1]
            or lesion.number in uncertain[index, index - 1].equivocal
            or (not lesion_map.is_reviewed and is_tumour_mimic(lesion))
        )
        outline, viable_mm = lesion_map.outlines[lesion.number], None
        if has_arterial:
            mask = outline.coverage.with_array(outline.mask)
            if (viable := find_viable_part(findings[index].study, structures, mask)) is not None:
                viable_mm = min(measure_viable_diameter(viable, mask.spacing), lesion.diameter_mm)
        points: tuple[Point, ...] = tuple((float(r), float(a), float(s)) for r, a, s in positions)
        revision = lesion_map.revisions.get(lesion.number, "")
        yield Observation(index, lesion, points, is_assessable, viable_mm, revision, is_equivocal)


def _find_comparable_arterial_phases(findings: Sequence[Findings]) -> tuple[bool, ...]:
    """An early arterial phase shows less enhancement, so it is not compared with a late one."""
    is_early = [
        [phase.is_early_arterial for phase in item.study.phases if phase.name == "arterial"]
        for item in findings
    ]
    has_late = tuple(not all(flags) for flags in is_early)
    return has_late if any(has_late) else tuple(map(bool, is_early))


def _is_covered(findings: Findings, point: Array) -> bool:
    grid = findings.structures.grid
    indices = grid.to_indices(point)
    return bool(((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all())


def _iter_warnings(
    findings: Sequence[Findings], days: tuple[int, ...] | None
) -> Iterator[CodedWarning]:
    for number, item in enumerate(findings, 1):
        for warning in item.warnings:
            yield CodedWarning(getattr(warning, "code", ""), f"Time point {number}: {warning}")
    for number, (earlier, later) in enumerate(pairwise(findings), 1):
        first, second = pair_phases(earlier, later)[0]
        if earlier.phases[first] != later.phases[second]:
            yield CodedWarning(
                "different-phases",
                f"Time point {number} is {earlier.phases[first]} and time point {number + 1} is "
                f"{later.phases[second]}. Sizes are comparable only within one phase.",
            )
        if days and days[number - 1] == days[number]:
            yield CodedWarning(
                "same-date",
                f"Time points {number} and {number + 1} have the same date. If they are phases "
                "of one examination, give them as one time point.",
            )
