"""The result of a follow-up, and the reader's corrections of it. Needs only numpy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from energyseg.core.errors import CodedWarning, InputError
from energyseg.liver.findings import Findings, Lesion, select_fields
from energyseg.liver.follow_up.response import (
    MAX_TARGET_COUNT,
    MIN_TARGET_MM,
    RESPONSE_NAMES,
    Assessment,
    Response,
    assess_response,
)
from energyseg.liver.follow_up.tracks import LesionKey, Observation, Role, Track

SCOPE_NOTE = "Only the liver is assessed. Disease in other organs can change the response."
EQUIVOCAL_WARNING = (
    "Too small, too faint, not covered by the earlier scan, or possibly lipiodol or a perfusion "
    "change, and so not counted unless confirmed"
)
GROWTH_WARNING = "Grown by 20% and 5 mm but not a target, so judge whether this is progression"
BENIGN_TYPES = ("cyst", "haemangioma")


@dataclass(frozen=True)
class Corrections:
    """The reader's decisions. They name lesions, because tracks are renumbered by a match."""

    # In order: the first lesion joins the track of the second, or with None starts its own.
    matches: tuple[tuple[LesionKey, LesionKey | None], ...] = ()
    targets: tuple[LesionKey, ...] | None = None
    confirmed: tuple[LesionKey, ...] = ()
    excluded: tuple[LesionKey, ...] = ()
    non_target_progression: bool | None = None


@dataclass(frozen=True)
class FollowUp:
    """One patient's lesions over time. The methods that correct it return a new `FollowUp`."""

    observations: tuple[Observation, ...]
    groups: tuple[int, ...]  # the automatic matches: equal for the observations of one track
    time_count: int
    days: tuple[int, ...] | None = None  # since the baseline; None without dates
    min_target_mm: float = MIN_TARGET_MM
    has_arterial_phase: tuple[bool, ...] = ()  # one that is comparable with the others
    warnings: tuple[CodedWarning, ...] = ()
    corrections: Corrections = Corrections()
    # With the masks of the second look. `to_dict` omits them.
    findings: tuple[Findings, ...] = field(default=(), repr=False, compare=False)

    @property
    def response(self) -> Response:
        """By RECIST 1.1, at the last time point."""
        return self.recist[-1].response or "NE"

    @cached_property
    def tracks(self) -> tuple[Track, ...]:
        """Ordered by first appearance, and then by descending diameter."""
        groups = dict(zip((o.key for o in self.observations), self.groups, strict=True))
        for index, (key, other_key) in enumerate(self.corrections.matches, 1):
            groups[key] = groups[other_key] if other_key else -index
        members: dict[int, list[list[Observation]]] = {}
        for item in sorted(self.observations, key=lambda o: (o.time_index, -o.lesion.diameter_mm)):
            parts = members.setdefault(groups[item.key], [[] for _ in range(self.time_count)])
            parts[item.time_index].append(item)
        tracks = [
            self._assign_role(Track(number, tuple(map(tuple, parts)), self.days, "non-target"))
            for number, parts in enumerate(members.values(), 1)
        ]
        targets = self._select_targets(tracks, lambda o: o.lesion.diameter_mm)
        return tuple(replace(t, role="target") if t.number in targets else t for t in tracks)

    @cached_property
    def recist(self) -> tuple[Assessment, ...]:
        """The RECIST 1.1 assessment at each time point."""
        histories = [track.make_history() for track in self._list_counted_tracks()]
        return assess_response(histories, self.time_count, self.corrections.non_target_progression)

    @cached_property
    def mrecist_targets(self) -> tuple[int, ...]:
        """The numbers of the tracks that are targets by their enhancing diameter."""
        tracks = [track for track in self.tracks if track.viable_diameters_mm[0]]
        return self._select_targets(tracks, lambda o: o.viable_diameter_mm or 0)

    @cached_property
    def mrecist(self) -> tuple[Assessment, ...]:
        """The mRECIST assessment at each time point; empty without an enhancing target."""
        if not self.mrecist_targets or not any(self.has_arterial_phase[1:]):
            return ()
        histories = [
            history
            for track in self._list_counted_tracks()
            if (history := track.make_viable_history(track.number in self.mrecist_targets))
        ]
        return assess_response(histories, self.time_count, self.corrections.non_target_progression)

    def format_responses(self) -> list[str]:
        """Return a line on the last time point for RECIST 1.1 and, if it applies, for mRECIST."""
        lines = []
        for name, assessments in (("RECIST 1.1", self.recist), ("mRECIST", self.mrecist)):
            if assessments and (last := assessments[-1]).response:
                line = f"{name}: {last.response}, {RESPONSE_NAMES[last.response]}. {last.reason}"
                if last.baseline_change_percent is not None:
                    change = f"{last.baseline_change_percent:+z.0f}%"
                    line += f" The sum is {last.sum_mm:.0f} mm, {change} from the baseline."
                lines.append(line)
        return lines

    def list_warnings(self) -> list[CodedWarning]:
        """Return the scans' warnings, and those about tracks that the response does not reflect."""
        warnings = list(self.warnings)
        if self.response == "PD":
            return warnings
        equivocal = [t for t in self.tracks if t.role == "equivocal"]
        grown = [t for t in self.tracks if t.role in ("non-target", "benign") and t.has_grown]
        for code, text, tracks in (
            ("equivocal-lesion", EQUIVOCAL_WARNING, equivocal),
            ("growing-uncounted-lesion", GROWTH_WARNING, grown),
        ):
            if tracks:
                numbers = ", ".join(str(track.number) for track in tracks)
                warnings.append(CodedWarning(code, f"{text}: track {numbers}."))
        return warnings

    def get_track(self, number: int) -> Track:
        if number not in range(1, len(self.tracks) + 1):
            raise InputError(f"There is no track {number}: the count is {len(self.tracks)}.")
        return self.tracks[number - 1]

    def join_tracks(self, track_numbers: Iterable[int]) -> Self:
        """State that these tracks are one lesion."""
        keys = [key for number in sorted({*track_numbers}) for key in self.get_track(number).keys]
        matches = ((key, keys[0]) for key in keys[1:])
        return self._correct(matches=(*self.corrections.matches, *matches))

    def separate_lesion(self, time_point: int, lesion_number: int) -> Self:
        """Give a lesion of one time point, both counted from 1, its own track."""
        key = time_point, lesion_number
        if key not in (observation.key for observation in self.observations):
            raise InputError(f"Time point {time_point} has no lesion {lesion_number}.")
        return self._correct(matches=(*self.corrections.matches, (key, None)))

    def set_targets(self, track_numbers: Iterable[int] | None) -> Self:
        """Choose up to two targets, or with None restore the proposed ones."""
        if track_numbers is None:
            return self._correct(targets=None)
        tracks = [self.get_track(number) for number in sorted({*track_numbers})]
        if len(tracks) > MAX_TARGET_COUNT:
            raise InputError(
                f"RECIST 1.1 allows {MAX_TARGET_COUNT} targets in the liver, not {len(tracks)}. "
                "Remove one first."
            )
        result = self
        for track in tracks:
            if track.diameters_mm[0] < self.min_target_mm:
                raise InputError(
                    f"Track {track.number} measures {track.diameters_mm[0]:.1f} mm at the "
                    f"baseline, and a target needs {self.min_target_mm:.3g} mm. Choose another."
                )
            if track.role in ("benign", "equivocal", "excluded"):
                result = result.set_counted(track.number, True)
        return result._correct(targets=tuple(track.first.key for track in tracks))

    def set_counted(self, track_number: int, is_counted: bool | None) -> Self:
        """Confirm a track as tumour (True), exclude it (False), or restore its automatic role."""
        track = self.get_track(track_number)
        confirmed = [key for key in self.corrections.confirmed if key not in track.keys]
        excluded = [key for key in self.corrections.excluded if key not in track.keys]
        if is_counted is not None:
            (confirmed if is_counted else excluded).append(track.first.key)
        return self._correct(confirmed=tuple(confirmed), excluded=tuple(excluded))

    def set_non_target_progression(self, has_progressed: bool | None) -> Self:
        """Decide on unequivocal progression at the last time point; None is automatic."""
        return self._correct(non_target_progression=has_progressed)

    def with_corrections_of(self, earlier: Self) -> Self:
        """Adopt the corrections that still apply from a comparison of the first time points."""
        # The second look numbers its lesions anew each time, so their position identifies them.
        identities, earlier_identities = (
            {(o.key, o.lesion.centroid_ras if o.revision == "added" else None) for o in items}
            for items in (self.observations, earlier.observations)
        )
        valid = {key for key, _ in identities & earlier_identities}
        previous, targets = earlier.corrections, earlier.corrections.targets
        if targets:
            targets = tuple(key for key in targets if key in valid) or None
        corrections = Corrections(
            tuple(pair for pair in previous.matches if {*pair} <= {*valid, None}),
            targets,
            tuple(key for key in previous.confirmed if key in valid),
            tuple(key for key in previous.excluded if key in valid),
            previous.non_target_progression if earlier.time_count == self.time_count else None,
        )
        return replace(self, corrections=corrections)

    def to_dict(self) -> dict[str, Any]:
        values = asdict(replace(self, findings=(), warnings=()))
        return values | {"warnings": [(warning.code, str(warning)) for warning in self.warnings]}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        observations = tuple(
            replace(
                Observation(**select_fields(Observation, item)),
                lesion=Lesion.from_dict(item["lesion"]),
            )
            for item in values["observations"]
        )
        converted: dict[str, Any] = {
            "observations": observations,
            "warnings": tuple(CodedWarning(*pair) for pair in values["warnings"]),
            "corrections": Corrections(**select_fields(Corrections, values["corrections"])),
        }
        return cls(**select_fields(cls, values) | converted)

    def _correct(self, **changes: Any) -> Self:
        return replace(self, corrections=replace(self.corrections, **changes))

    def _list_counted_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.role in ("target", "non-target", "new")]

    def _assign_role(self, track: Track) -> Track:
        keys, first_part = {*track.keys}, track.observations[track.first.time_index]
        track = replace(track, is_confirmed=not keys.isdisjoint(self.corrections.confirmed))
        role: Role = "non-target"
        if not keys.isdisjoint(self.corrections.excluded):
            role = "excluded"
        # Only the first appearance decides: a treated tumour can turn cystic.
        elif not track.is_confirmed and all(o.lesion.type in BENIGN_TYPES for o in first_part):
            role = "benign"
        elif track.first.time_index:
            role = "equivocal" if track.find_unequivocal_index() is None else "new"
        elif track.is_weakly_detected:
            role = "equivocal"
        return replace(track, role=role)

    def _select_targets(
        self, tracks: Iterable[Track], get_diameter: Callable[[Observation], float]
    ) -> tuple[int, ...]:
        """Return the tracks of the chosen lesions, or else of the largest measurable ones."""
        candidates = [
            (observation, track.number)
            for track in tracks
            if track.role in ("target", "non-target")
            for observation in track.observations[0]
        ]
        if self.corrections.targets is not None:
            chosen = [pair for pair in candidates if pair[0].key in self.corrections.targets]
        else:
            measurable = [p for p in candidates if get_diameter(p[0]) >= self.min_target_mm]
            chosen = sorted(measurable, key=lambda p: -get_diameter(p[0]))[:MAX_TARGET_COUNT]
        return tuple(sorted({number for _, number in chosen}))
