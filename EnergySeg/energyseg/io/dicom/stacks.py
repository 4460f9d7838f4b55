"""Grouping slices into stacks, each of which is one volume."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from energyseg.core.input_warnings import warn_about_input
from energyseg.core.volume import Array
from energyseg.io.dicom.headers import Series, Slice

# Positions are stored as rounded text.
POSITION_TOLERANCE_VOXELS = 0.15
PLANE_TOLERANCE = 2e-3  # for direction cosines, and pixel sizes in mm
HEIGHT_TOLERANCE_PIXELS = 0.1
# Volumes of the same anatomy together cover at least this multiple of its length.
MIN_OVERLAP_RATIO = 1.2
# A smaller fraction of repeated positions is the overlap between two parts of one volume.
MAX_SEAM_FRACTION = 0.1
MIN_PHASE_SLICES = 5


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices in ascending order along their normal."""

    slices: list[Slice]
    # Slices at the same positions that no attribute distinguishes from these.
    duplicates: tuple[tuple[Slice, Slice], ...] = ()

    @property
    def series(self) -> Series:
        return self.slices[0].series

    @property
    def heights(self) -> Array:
        return _compute_heights(self.slices)

    def __len__(self) -> int:
        return len(self.slices)

    def __str__(self) -> str:
        series = self.series
        name = f"{series.modality} series {series.number} {series.description}".strip()
        size = f"{series.shape[1]} x {series.shape[0]} x {len(self)}"
        suffix = ", scout" if series.is_scout else ""
        return f"{name}, {size} over {np.ptp(self.heights):.0f} mm{suffix}"


def find_stacks(slices: list[Slice]) -> list[Stack]:
    """Return the volumes among `slices`, by series number and then by time."""
    return [
        stack
        for series in _group_by(_sort_by_time(slices), lambda item: item.series)
        for parallel in _iter_parallel_sets(series)
        for stack in _split_volumes(parallel)
    ]


def find_cines(slices: list[Slice]) -> list[list[Stack]]:
    """Return each set of slices whose positions repeat, as a stack for each frame.

    A cine is one series, or a series for each slice with descriptions that differ only in digits.
    Failing that, each frame may be a series with its own description, as in a 4D CT.
    """
    slices = _sort_by_time([item for item in slices if not item.series.is_scout])
    for by_description in (True, False):
        groups = _group_by(slices, partial(_get_cine_key, by_description=by_description))
        cines = [_split_frames(part) for group in groups for part in _iter_parallel_sets(group)]
        if cines := [frames for frames in cines if len(frames) > 1]:
            return cines
    return []


def _sort_by_time(slices: list[Slice]) -> list[Slice]:
    return sorted(slices, key=lambda s: (s.series.number, s.series.uid, s.order, s.volume_keys))


def _make_stack(slices: list[Slice], duplicates: tuple[tuple[Slice, Slice], ...] = ()) -> Stack:
    order = np.argsort(_compute_heights(slices), kind="stable")
    return Stack([slices[index] for index in order], duplicates)


def _get_cine_key(item: Slice, by_description: bool) -> Hashable:
    series = item.series
    description = by_description and re.sub(r"[\d.]", "", series.description)
    contrast = [item.get_text(name) for name in ("ImageType", "EchoNumbers", "EffectiveEchoTime")]
    return series.study, series.modality, series.shape, description, *contrast


def _split_frames(slices: list[Slice]) -> list[Stack]:
    """Return a stack per frame. Later frames lack the positions that have fewer images."""
    positions = []
    for repeats in _group_by_height(slices):
        acquisitions = _group_by(repeats, lambda item: item.series)
        if len(acquisitions) > 1 and len(acquisitions[-1]) > 1:
            warn_about_input(
                "repeated-cine-slice",
                "A slice of a cine was acquired more than once; its last series was used.",
            )
            repeats = acquisitions[-1]
        positions.append(repeats)
    duplicates = _find_unordered_pairs(positions)
    frames = itertools.zip_longest(*positions)
    return [_make_stack(list(filter(None, frame)), duplicates) for frame in frames]


def _split_volumes(slices: list[Slice]) -> list[Stack]:
    """Separate the phases, echoes or frames in one series. `slices` are in order of time."""
    positions, is_ct = _group_by_height(slices), slices[0].series.modality == "CT"
    max_repeats = max(map(len, positions))
    # MRI often acquires the odd and the even slices of one volume separately.
    if (max_repeats > 1 or is_ct) and (groups := _split_by_attribute(slices, max_repeats)):
        return [stack for group in groups for stack in _split_volumes(group)]
    if max_repeats == 1:
        return list(map(_make_stack, _split_sweeps(slices) if is_ct else [slices]))
    if (extra_count := len(slices) - len(positions)) < MAX_SEAM_FRACTION * len(positions):
        warn_about_input(
            "repeated-slice-position",
            f"{extra_count} DICOM slices repeat a position; the earlier of each was used.",
        )
        return [_make_stack([repeats[0] for repeats in positions])]
    duplicates = _find_unordered_pairs(positions)
    if min(map(len, positions)) == max_repeats:
        return [_make_stack(list(volume), duplicates) for volume in zip(*positions, strict=True)]
    runs: list[dict[int, Slice]] = [{}]
    for item, rank in zip(slices, _rank_heights(slices), strict=True):
        if rank in runs[-1]:
            runs.append({})
        runs[-1][rank] = item
    return [_make_stack(list(run.values()), duplicates) for run in runs]


def _split_by_attribute(slices: list[Slice], max_repeats: int) -> list[list[Slice]]:
    """Group by the first attribute whose groups overlap in extent and share the repeats equally."""
    heights, ranks = _compute_heights(slices), _rank_heights(slices)
    for keys in zip(*(item.volume_keys for item in slices), strict=True):
        groups = _group_indices(keys)
        if sum(np.ptp(heights[group]) for group in groups) > MIN_OVERLAP_RATIO * np.ptp(heights):
            repeats = sum(
                max(Counter(ranks[index] for index in group).values()) for group in groups
            )
            if max_repeats in (1, repeats):
                return [[slices[index] for index in group] for group in groups]
    return []


def _find_unordered_pairs(positions: list[list[Slice]]) -> tuple[tuple[Slice, Slice], ...]:
    """Return the slices at one position whose order in time is unknown."""
    pairs = itertools.chain.from_iterable(map(itertools.pairwise, positions))
    return tuple((a, b) for a, b in pairs if (a.series, a.order) == (b.series, b.order))


def _split_sweeps(slices: list[Slice]) -> list[list[Slice]]:
    """Separate long runs of even steps over the same extent, which no attribute distinguishes."""
    heights = _compute_heights(slices)
    starts, steps = [0], np.diff(heights)
    for index, step in enumerate(steps):
        if not 0.5 < step / steps[starts[-1]] < 1.5:
            starts.append(index + 1)
    runs = np.split(np.arange(len(slices)), starts[1:])
    total_length = sum(np.ptp(heights[run]) for run in runs)
    are_long = min(map(len, runs)) >= MIN_PHASE_SLICES
    if are_long and total_length > MIN_OVERLAP_RATIO * np.ptp(heights):
        return [[slices[index] for index in run] for run in runs]
    return [slices]


def _iter_parallel_sets(slices: list[Slice]) -> Iterator[list[Slice]]:
    planes = np.array([item.orientation + item.spacing for item in slices])
    remaining = np.arange(len(slices))
    while len(remaining):
        matches = np.isclose(
            planes[remaining], planes[remaining[0]], rtol=0, atol=PLANE_TOLERANCE, equal_nan=True
        )
        is_parallel = matches.all(axis=1)
        yield [slices[index] for index in remaining[is_parallel]]
        remaining = remaining[~is_parallel]


def _group_indices(keys: Iterable[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def _group_by(slices: list[Slice], get_key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    return [[slices[index] for index in group] for group in _group_indices(map(get_key, slices))]


def _group_by_height(slices: list[Slice]) -> list[list[Slice]]:
    return [[slices[index] for index in group] for group in _group_indices(_rank_heights(slices))]


def _compute_heights(slices: list[Slice]) -> Array:
    """Return each slice's position along the normal, in mm."""
    return np.array([item.position for item in slices]) @ slices[0].normal


def _rank_heights(slices: list[Slice]) -> list[int]:
    """Return the rank of each slice's height among the distinct heights."""
    ascending = np.sort(heights := _compute_heights(slices))
    tolerance_mm = HEIGHT_TOLERANCE_PIXELS * min(slices[0].spacing)
    distinct = ascending[np.diff(ascending, prepend=-np.inf) > tolerance_mm]
    return np.searchsorted(distinct, heights, side="right").tolist()
