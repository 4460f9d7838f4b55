"""The findings that are stored in the attributes of a LiverCAD segmentation."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, Self

from slicer.i18n import tr as _

from energyseg import InputError
from energyseg.core.errors import CodedWarning
from energyseg.liver import Signs, resolve_options
from energyseg.liver.diagnosis.signs import SIGN_DESCRIPTIONS
from energyseg.liver.findings import Lesion, Liver, Phase, Remnant
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.report.details import HEADING_FIELDS, LesionReview, ReportDetails
from EnergySegLib.scene import nodes
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.serialization import decode_content, encode_content
from LiverCADLib.worker.payloads import Corrections, Measurements, Overlay, StoredState
from LiverCADLib.worker.structures import OVERLAP_CODE

RECORD_ATTRIBUTE = "LiverCAD.Findings"
# By field of `StoredState`. Separate from the record, which is read far more often, but covered
# by its format version.
STATE_ATTRIBUTES = {
    "study": "LiverCAD.Study",
    "lesion_coverage": "LiverCAD.LesionCoverage",
    "segments": "LiverCAD.SegmentEdits",
    "veins": "LiverCAD.VeinEdits",
    "couinaud": "LiverCAD.SegmentMap",
}
# The node selector's role for such segmentations.
FINDINGS_ROLE = "liver findings"
# The sign value that removes a correction.
MEASURED = "measured"
# The options that do not affect the segmentation.
MEASUREMENT_OPTIONS = ("at_risk", "resect")
MERGED_PREFIX = "merged into lesion "
# The code of warnings from format version 1, which stored only their text.
UNCLASSIFIED_CODE = "unclassified"


def read_state(node: Node) -> StoredState:
    values = {key: node.GetAttribute(name) or "" for key, name in STATE_ATTRIBUTES.items()}
    return StoredState(**values)


def write_state(node: Node, state: StoredState) -> None:
    for key, name in STATE_ATTRIBUTES.items():
        node.SetAttribute(name, getattr(state, key) or None)  # None removes the attribute


def _describe_volume_change(initial_ml: float | None, volume_ml: float, digits: int) -> str:
    """Return an empty string if the volume is unchanged."""
    if initial_ml is None or math.isclose(initial_ml, volume_ml, rel_tol=1e-7):
        return ""
    return f"from {initial_ml:.{digits}f} to {volume_ml:.{digits}f} mL"


def _classify_warning(text: str) -> CodedWarning:
    """Of the warnings of format version 1, only overlaps are updated without a measurement."""
    return CodedWarning(OVERLAP_CODE if " overlap, and " in text else UNCLASSIFIED_CODE, text)


class Review(StrEnum):
    OPEN = "open"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


@dataclass
class LesionEntry:
    """`lesion` is the last measurement, which remains while the segment is empty or deleted."""

    number: int
    review: Review
    corrections: Corrections = field(default_factory=dict)
    is_present: bool = False
    lesion: Lesion | None = None
    known_diagnosis: str = ""
    # Phrases for the report, and the volume after the last of those edits.
    edits: list[str] = field(default_factory=list)
    initial_ml: float | None = None

    def list_edits(self) -> list[str]:
        change = self.lesion and _describe_volume_change(self.initial_ml, self.lesion.volume_ml, 2)
        return [*self.edits, f"outline edited {change}"] if change else self.edits

    def add_edit(self, phrase: str) -> None:
        """Record an edit that the next measurement will include."""
        self.edits, self.initial_ml = [*self.list_edits(), phrase], None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        lesion = Lesion.from_dict(values) if "volume_ml" in values else None
        if lesion and "segment_names" not in values:  # format version 1 has no IVa and IVb
            names = tuple(SEGMENT_NAMES[number - 1] for number in lesion.segments)
            lesion = replace(lesion, segment_names=names)
        return cls(
            number=values["number"],
            review=Review(values["review"]),
            corrections=values["corrections"],
            is_present=values["present"],
            lesion=lesion,
            known_diagnosis=values.get("known_diagnosis", ""),
            edits=values.get("edits", []),
            initial_ml=values.get("initial_ml", lesion and lesion.volume_ml),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "review": self.review,
            "corrections": self.corrections,
            "present": self.is_present,
            "known_diagnosis": self.known_diagnosis,
            "edits": self.edits,
            "initial_ml": self.initial_ml,
            **(asdict(self.lesion) if self.lesion else {}),
        }


@dataclass(frozen=True)
class ConsoleFindings:
    """What the console calls return: a snapshot in which measurements are dictionaries."""

    liver: dict[str, Any] | None
    remnant: dict[str, Any] | None
    phases: list[dict[str, Any]]
    warnings: list[CodedWarning]
    lesions: dict[str, dict[str, Any]]
    counted: list[dict[str, Any]]


@dataclass
class FindingsRecord:
    """`entries` keeps every lesion by segment ID, because Undo can restore a deleted segment."""

    source_count: int
    liver_id: str
    options: dict[str, Any]
    scan_warnings: list[CodedWarning]
    entries: dict[str, LesionEntry] = field(default_factory=dict)
    liver: Liver | None = None
    phases: list[Phase] = field(default_factory=list)
    remnant: Remnant | None = None
    warnings: list[CodedWarning] = field(default_factory=list)
    checksum: int = 0
    heading: dict[str, str] = field(default_factory=dict)
    initial_liver_ml: float | None = None
    edited_anatomy: list[Overlay] = field(default_factory=list)

    @property
    def lesions(self) -> dict[str, Lesion]:
        """The lesions that have voxels, including rejected ones."""
        entries = self.entries.items()
        return {key: entry.lesion for key, entry in entries if entry.is_present and entry.lesion}

    @property
    def counted_ids(self) -> list[str]:
        return [key for key in self.lesions if self.entries[key].review != Review.REJECTED]

    @property
    def next_open_id(self) -> str | None:
        return next((key for key in self.lesions if self.entries[key].review == Review.OPEN), None)

    @property
    def next_number(self) -> int:
        return 1 + max((entry.number for entry in self.entries.values()), default=0)

    @property
    def rejected_numbers(self) -> list[int]:
        return [entry.number for entry in self.entries.values() if entry.review == Review.REJECTED]

    @property
    def corrections(self) -> dict[int, Corrections]:
        entries = self.entries.values()
        return {entry.number: entry.corrections for entry in entries if entry.corrections}

    @property
    def confidences(self) -> dict[int, float]:
        lesions = filter(None, (entry.lesion for entry in self.entries.values()))
        return {lesion.number: lesion.confidence for lesion in lesions if lesion.confidence}

    def get_measurements(self) -> Measurements:
        lesions = {lesion.number: lesion for lesion in self.lesions.values()}
        return Measurements(
            self.liver, lesions, self.phases, self.remnant, self.warnings, self.checksum
        )

    def set_measurements(self, measured: Measurements) -> None:
        self.liver, self.phases, self.remnant = measured.liver, measured.phases, measured.remnant
        self.warnings, self.checksum = measured.warnings, measured.checksum
        for entry in self.entries.values():
            entry.is_present = entry.number in measured.lesions
            entry.lesion = measured.lesions.get(entry.number, entry.lesion)
            if entry.initial_ml is None and entry.is_present and entry.lesion:
                entry.initial_ml = entry.lesion.volume_ml
        if self.initial_liver_ml is None and self.liver:
            self.initial_liver_ml = self.liver.volume_ml

    def get_entry(self, segment_id: str) -> LesionEntry:
        if segment_id not in self.entries:
            text = _("{segment!r} is not a lesion. Pass a lesion's segment name or ID.")
            raise InputError(text.format(segment=segment_id))
        return self.entries[segment_id]

    def get_report_details(self) -> ReportDetails:
        entries = [self.entries[key] for key in self.lesions]
        reviews = {
            entry.number: LesionReview(
                entry.review == Review.ACCEPTED,
                entry.known_diagnosis,
                tuple(entry.list_edits()),
                tuple(entry.corrections),
            )
            for entry in entries
        }
        rejected = (item for item in self.lesions.values() if item.number in self.rejected_numbers)
        return ReportDetails(
            **self.heading,
            reviews=reviews,
            rejected=tuple(rejected),
            edits=tuple(self._iter_edits()),
        )

    def _iter_edits(self) -> Iterator[str]:
        liver_ml = self.liver.volume_ml if self.liver else 0.0
        if change := _describe_volume_change(self.initial_liver_ml, liver_ml, 0):
            yield f"The liver outline was edited {change}."
        if Overlay.SEGMENTS in self.edited_anatomy:
            yield "The segment borders were edited."
        if Overlay.VEINS in self.edited_anatomy:
            yield "The veins were edited."
        for entry in self.entries.values():
            if entry.lesion and not entry.is_present:
                is_merged = entry.edits and entry.edits[-1].startswith(MERGED_PREFIX)
                yield f"Lesion {entry.number} was {entry.edits[-1] if is_merged else 'removed'}."

    def set_heading(self, fields: dict[str, str]) -> None:
        if unknown := fields.keys() - HEADING_FIELDS:
            text = _("The heading has only these fields: {names}; not {name!r}.")
            raise InputError(text.format(names=", ".join(HEADING_FIELDS), name=min(unknown)))
        self.heading |= fields
        self.get_report_details()  # validates the texts

    def set_signs(self, segment_id: str, signs: dict[str, Any]) -> None:
        entry = self.get_entry(segment_id)
        if unknown := signs.keys() - SIGN_DESCRIPTIONS.keys():
            text = _("There is no sign {name!r}. Pass signs from: {names}.")
            raise InputError(text.format(name=min(unknown), names=", ".join(SIGN_DESCRIPTIONS)))
        merged = entry.corrections | signs
        corrections = {name: value for name, value in merged.items() if value != MEASURED}
        validated = Signs(**corrections)
        entry.corrections = {name: getattr(validated, name) for name in corrections}

    def set_options(self, options: dict[str, Any]) -> None:
        if unknown := options.keys() - MEASUREMENT_OPTIONS:
            text = _("Only {names} can change without a new analysis, not {name!r}.")
            raise InputError(text.format(names=", ".join(MEASUREMENT_OPTIONS), name=min(unknown)))
        validated = resolve_options(self.options | options)
        self.options |= {name: getattr(validated, name) for name in options}

    @staticmethod
    def from_node(node: Node) -> "FindingsRecord":
        if not nodes.is_a(node, "vtkMRMLNode") or not node.GetAttribute(RECORD_ATTRIBUTE):
            raise InputError(
                _("This is not a segmentation that LiverCAD made. Pass the result of analyse.")
            )
        record = _parse_record(node.GetAttribute(RECORD_ATTRIBUTE))
        entries = {key: _copy_fields(entry) for key, entry in record.entries.items()}
        return replace(_copy_fields(record), entries=entries)

    def write_to(self, node: Node) -> None:
        node.SetAttribute(RECORD_ATTRIBUTE, encode_content(self._to_dict()))

    def to_console_findings(self) -> ConsoleFindings:
        plain = json.loads(json.dumps(self._to_dict()))  # tuples become lists
        lesions = {key: plain["entries"][key] for key in self.lesions}
        counted = [lesions[key] for key in self.counted_ids]
        return ConsoleFindings(
            plain["liver"], plain["remnant"], plain["phases"], self.warnings, lesions, counted
        )

    def _to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "entries": {key: entry.to_dict() for key, entry in self.entries.items()},
            "scan_warnings": [(warning.code, warning) for warning in self.scan_warnings],
            "warnings": [(warning.code, warning) for warning in self.warnings],
        }


# Each change of a plan reads the record many times, and parsing takes 1 ms for each lesion.
@lru_cache(maxsize=4)
def _parse_record(text: str) -> FindingsRecord:
    version, content = decode_content(text)
    content.pop("analysis_id", None)  # format version 1
    try:
        for key in ("scan_warnings", "warnings"):
            content[key] = [
                _classify_warning(item) if version == 1 else CodedWarning(*item)
                for item in content[key]
            ]
        entries = content["entries"].items()
        content["entries"] = {key: LesionEntry.from_dict(entry) for key, entry in entries}
        content["phases"] = [Phase(**phase) for phase in content["phases"]]
        content["liver"] = content["liver"] and Liver.from_dict(content["liver"])
        content["remnant"] = content["remnant"] and Remnant.from_dict(content["remnant"])
        if content["remnant"] and content["remnant"].tumour_left_ml is None:  # format version 1
            current = content["liver"].remnant(content["remnant"].resected)
            content["remnant"] = replace(content["remnant"], tumour_left_ml=current.tumour_left_ml)
        content.setdefault("initial_liver_ml", content["liver"] and content["liver"].volume_ml)
        return FindingsRecord(**content)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(_("The saved findings are damaged. Analyse the scan again.")) from None


def _copy_fields(item: Any) -> Any:
    """Copy a dataclass with its lists and dictionaries. Its other values are immutable."""
    return replace(
        item, **{k: v.copy() for k, v in vars(item).items() if isinstance(v, list | dict)}
    )
