"""A lesion's observations over time, and the measures of its growth."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from energyseg.liver.diagnosis.signs import Signs
from energyseg.liver.diagnosis.tree import classify
from energyseg.liver.findings import Lesion, Point
from energyseg.liver.follow_up.response import (
    EPSILON,
    MIN_PROGRESSION_MM,
    MIN_TARGET_MM,
    History,
    compute_percent_change,
    is_progression,
)

# The time point's number and the lesion's number in its findings, both from 1.
LesionKey = tuple[int, int]
Revision = Literal["", "added", "extended"]
Role = Literal["target", "non-target", "new", "equivocal", "benign", "excluded"]
# LI-RADS v2018; the longest six calendar months have 184 days.
THRESHOLD_GROWTH_RATIO, THRESHOLD_GROWTH_DAYS = 1.5, 184
# mRECIST accepts a new lesion without the vascular pattern of HCC after this much growth.
MIN_ATYPICAL_GROWTH_MM = 10.0
MIN_UNEQUIVOCAL_CONFIDENCE = 0.6


@dataclass(frozen=True)
class Observation:
    """One lesion in one scan. Tuples have an entry for each time point."""

    time_index: int
    lesion: Lesion
    positions_ras: tuple[Point, ...]  # the lesion's centroid, mapped
    is_assessable: tuple[bool, ...]  # whether each time point could show the lesion
    viable_diameter_mm: float | None = None  # None without an adequate arterial phase
    # Whether the second look "added" the lesion or "extended" its mask.
    revision: Revision = ""
    # If it is new: whether noise, the scan's coverage or a tumour mimic can explain it.
    is_equivocal: bool = False

    @property
    def key(self) -> LesionKey:
        return self.time_index + 1, self.lesion.number


@dataclass(frozen=True)
class Track:
    """One lesion over time. Lesions that merge or split share a track, and their sizes add up."""

    number: int
    observations: tuple[tuple[Observation, ...], ...]  # for each time point
    days: tuple[int, ...] | None  # since the baseline
    role: Role
    is_confirmed: bool = False  # the reader counts it, whatever its type and conspicuity

    @property
    def is_target(self) -> bool:
        return self.role == "target"

    @property
    def keys(self) -> tuple[LesionKey, ...]:
        return tuple(observation.key for observation in chain(*self.observations))

    @property
    def first(self) -> Observation:
        return next(chain(*self.observations))

    @property
    def diameters_mm(self) -> tuple[float, ...]:
        return tuple(math.fsum(o.lesion.diameter_mm for o in part) for part in self.observations)

    @property
    def volumes_ml(self) -> tuple[float, ...]:
        return tuple(math.fsum(o.lesion.volume_ml for o in part) for part in self.observations)

    @property
    def viable_diameters_mm(self) -> tuple[float | None, ...]:
        """The arterially enhancing diameters; None where they cannot be measured."""
        diameters = ([o.viable_diameter_mm for o in part] for part in self.observations)
        return tuple(
            math.fsum(filter(None, part)) if is_assessable and None not in part else None
            for part, is_assessable in zip(diameters, self.is_assessable, strict=True)
        )

    @property
    def is_assessable(self) -> tuple[bool, ...]:
        """False where a scan cannot show the lesion as last seen, even if it shows a part."""
        return tuple(
            all(o.is_assessable[index] for o in self._get_nearest(max(index - 1, 0)))
            for index in range(len(self.observations))
        )

    @property
    def positions_ras(self) -> tuple[Point, ...]:
        """The centroid at each time point or, where the lesion is absent, its mapped position."""
        indices = range(len(self.observations))
        return tuple(self._get_nearest(index)[0].positions_ras[index] for index in indices)

    @property
    def events(self) -> tuple[str, ...]:
        """What happened at each time point; empty before the lesion appears."""
        counts = [len(part) for part in self.observations]
        events: list[str] = []
        for index, is_assessable in enumerate(self.is_assessable):
            count, previous = counts[index], counts[index - 1]
            if not count:
                event = "resolved" if any(counts[:index]) else ""
                event = event if is_assessable else "not assessable"
            elif not any(counts[:index]):
                event = "new" if index else "baseline"
            elif not previous:
                event = "reappeared" if events[-1] == "resolved" else "matched"
            else:
                event = "merged" if count < previous else "split" if count > previous else "matched"
            events.append(event)
        return tuple(events)

    @property
    def has_grown(self) -> bool:
        """Whether the diameter alone would be progression since the first observation."""
        return is_progression(self.diameters_mm[-1], self.diameters_mm[self.first.time_index])

    @property
    def is_weakly_detected(self) -> bool:
        """Whether a static finding rests on weak detections in later scans alone."""
        baseline, *later = self.observations
        detected = [o.lesion for o in chain(*later) if o.revision != "added"]
        return (
            bool(baseline and detected)
            and all(o.revision == "added" for o in baseline)
            and all((lesion.confidence or 1) < MIN_UNEQUIVOCAL_CONFIDENCE for lesion in detected)
            and not (self.is_confirmed or self.has_grown)
        )

    @property
    def volume_change_percent(self) -> float | None:
        """From the first observation to the last time point."""
        start, volumes = self.first.time_index, self.volumes_ml
        if start == len(volumes) - 1 or not self.is_assessable[-1]:
            return None
        return compute_percent_change(volumes[-1], volumes[start])

    @property
    def doubling_time_days(self) -> float | None:
        """Of the volume, assuming exponential growth; None without growth or dates."""
        change = self.volume_change_percent
        if self.days is None or change is None or change <= 0:
            return None
        interval_days = self.days[-1] - self.days[self.first.time_index]
        return interval_days / math.log2(1 + change / 100) if interval_days else None

    @property
    def threshold_growth(self) -> bool | None:
        """At the last time point; None without a single lesion in a scan of the last six months."""
        if self.days is None or len(self.observations[-1]) != 1:
            return None
        *earlier, last_mm = self.diameters_mm
        recent_mm = [
            diameter_mm
            for diameter_mm, part, day in zip(earlier, self.observations, self.days, strict=False)
            if len(part) == 1 and 0 < self.days[-1] - day <= THRESHOLD_GROWTH_DAYS
        ]
        return last_mm + EPSILON >= THRESHOLD_GROWTH_RATIO * min(recent_mm) if recent_mm else None

    @property
    def latest_lesion(self) -> Lesion:
        """The largest part of the last observation, classified with its threshold growth."""
        lesion = self._get_nearest(len(self.observations) - 1)[0].lesion
        if lesion.signs is None or lesion.signs.growth is not None or self.threshold_growth is None:
            return lesion
        signs = replace(lesion.signs, growth=self.threshold_growth)
        return replace(lesion, signs=signs, diagnosis=classify(signs))

    def find_unequivocal_index(self) -> int | None:
        """Return the first time point at which a new lesion is unequivocal."""
        start, diameters = self.first.time_index, self.diameters_mm
        if self.is_confirmed or not all(o.is_equivocal for o in self.observations[start]):
            return start
        min_mm = diameters[start] + MIN_PROGRESSION_MM - EPSILON
        return next((index for index, mm in enumerate(diameters) if mm >= min_mm), None)

    def make_history(self) -> History:
        """Return the input of the RECIST rules."""
        pairs = zip(self.diameters_mm, self.is_assessable, strict=True)
        diameters = tuple(mm if is_assessable else None for mm, is_assessable in pairs)
        new_index = self.find_unequivocal_index() if self.role == "new" else None
        return History(diameters, self.volumes_ml, self.is_target, new_index)

    def make_viable_history(self, is_target: bool) -> History | None:
        """Return the input of the mRECIST rules; None for a new lesion that they do not count."""
        diameters = self.viable_diameters_mm
        volumes = tuple(math.pi / 6000 * (mm or 0) ** 3 for mm in diameters)
        if self.role != "new":
            return History(diameters, volumes, is_target)
        start_mm = self.diameters_mm[self.first.time_index]
        for index, part in enumerate(self.observations):
            has_grown = self.diameters_mm[index] + EPSILON >= start_mm + MIN_ATYPICAL_GROWTH_MM
            if part and (self.is_confirmed or has_grown or any(map(_is_typical_hcc, part))):
                return replace(self.make_history(), new_index=index)
        return None

    def _get_nearest(self, index: int) -> tuple[Observation, ...]:
        """Return the observations at `index`, or else the last before it, or else the first."""
        parts = chain(self.observations[index::-1], self.observations)
        return next(part for part in parts if part)


def _is_typical_hcc(observation: Observation) -> bool:
    signs = observation.lesion.signs or Signs()
    is_measurable = observation.lesion.diameter_mm >= MIN_TARGET_MM
    return bool(is_measurable and signs.nonrim_aphe and signs.washout)
