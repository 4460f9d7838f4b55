"""The results of the liver analysis. Field names are stored in scenes and reports."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.volume import Array, Volume
from energyseg.image.transform import Transform
from energyseg.io import DicomSeries
from energyseg.liver.diagnosis.signs import Signs
from energyseg.liver.diagnosis.tree import INDETERMINATE, Diagnosis, LesionType
from energyseg.liver.options import (
    SEGMENT_NUMBERS,
    LiverOptions,
    PhaseName,
    format_parts,
    get_segment_numbers,
    parse_parts,
)

Point = tuple[float, float, float]
ParenchymaState = Literal["normal", "fatty", "iron-laden"]
LIVER_LABEL, LESION_LABEL = 1, 2
EARLY_ARTERIAL_VEIN_BELOW_HU = 90.0
_SUBSEGMENT_NUMBERS = {
    token + suffix: number for token, number in SEGMENT_NUMBERS.items() for suffix in ("", "a", "b")
}


def parse_segment_number(name: str) -> int:
    """Return the Couinaud segment in a name such as "Segment IVa" or "liver_segment_7"."""
    numbers = {_SUBSEGMENT_NUMBERS.get(token, 0) for token in re.split(r"[\W_]", name.lower())}
    if len(numbers - {0}) != 1:
        raise InputError(
            f"The segment map has a segment named {name}. Name or number each I to VIII or 1 to 8, "
            "with IVa and IVb as 4."
        )
    return max(numbers)


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list | tuple) else value


def select_fields(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` that are fields of `cls`, with JSON's lists converted to tuples."""
    return {f.name: _to_tuples(values[f.name]) for f in fields(cls) if f.name in values}


@dataclass(frozen=True)
class Phase:
    """The contrast phase of one scan, and the HU from which it was recognised."""

    name: PhaseName
    aorta_hu: float
    portal_vein_hu: float
    liver_hu: float
    alignment: float | None = None  # registration quality, 0 to 1; None for the reference scan

    @property
    def is_early_arterial(self) -> bool:
        """Whether the portal vein is not yet enhanced; many HCCs then are not either."""
        return self.name == "arterial" and self.portal_vein_hu < EARLY_ARTERIAL_VEIN_BELOW_HU


@dataclass(frozen=True, eq=False)
class VeinBranch:
    """An unbranched part of a vein's centreline. It starts at its parent's last point."""

    name: str  # smaller branches have the name of the vein that they belong to
    label: int  # 1 portal, 2 hepatic or cava
    parent: int | None  # an index into the study's branches; None for a root
    length_mm: float
    radius_mm: float
    points_ras: Array


@dataclass(frozen=True)
class Study:
    """The registered scans and the liver's anatomy, on one canonical grid around the liver."""

    phases: tuple[Phase, ...]
    scans: tuple[Volume, ...]  # HU; NaN outside a scan's field of view
    vessel_score: Volume  # positive in a vessel
    segments: Volume  # 1 to 8; a supplied segment map keeps the reference scan's grid
    veins: Volume  # 1 portal with its trunk, 2 hepatic with the cava
    vein_branches: tuple[VeinBranch, ...]
    warnings: tuple[CodedWarning, ...] = ()  # about the inputs; independent of later edits
    # The registration of each of `scans[1:]`, by its index among the input scans.
    transforms: Mapping[int, Transform] = field(default_factory=dict)


@dataclass(frozen=True)
class Enhancement:
    """Median HU in one phase."""

    phase: PhaseName
    core_hu: float
    rim_hu: float
    liver_hu: float


@dataclass(frozen=True)
class Lesion:
    """Measurements in mm, mL and HU. Diameters lie in the axial plane; points are RAS."""

    number: int
    volume_ml: float
    diameter_mm: float
    perpendicular_mm: float
    diameter_ends_ras: tuple[Point, Point]
    perpendicular_ends_ras: tuple[Point, Point]
    centroid_ras: Point
    mean_hu: float
    sd_hu: float
    confidence: float | None  # None for a supplied lesion
    # The Couinaud segments that contain at least 10% of the lesion, largest fraction first.
    segments: tuple[int, ...] = ()
    segment_names: tuple[str, ...] = ()  # the same as Roman numerals, with IVa and IVb
    vessel_distance_mm: float | None = None
    nearest_vessel: str | None = None
    enhancement: tuple[Enhancement, ...] = ()
    signs: Signs | None = None
    diagnosis: Diagnosis | None = None

    @property
    def segment(self) -> int | None:
        return self.segments[0] if self.segments else None

    @property
    def type(self) -> LesionType:
        return INDETERMINATE if self.diagnosis is None else self.diagnosis.type

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Invert `dataclasses.asdict`, ignoring unknown keys."""
        values = select_fields(cls, values)
        values["enhancement"] = tuple(Enhancement(**row) for row in values.get("enhancement", ()))
        for name, field_type in (("signs", Signs), ("diagnosis", Diagnosis)):
            if values.get(name) is not None:
                values[name] = field_type(**select_fields(field_type, values[name]))
        return cls(**values)


@dataclass(frozen=True)
class Remnant:
    """The tumour-free liver after a resection, also as a percentage of that before it."""

    resected: tuple[int, ...]  # 4 also for one half of segment IV
    volume_ml: float
    percent: float
    resected_names: tuple[str, ...] = ()  # Roman numerals, with IVa and IVb
    tumour_left_ml: float | None = None  # None in findings that release 0.1.0 stored

    def format_line(self) -> str:
        """Return the tumour left behind, and then the remnant."""
        tumour_ml, parts = self.tumour_left_ml, self.resected_names or parse_parts(self.resected)
        return (
            ("" if tumour_ml is None else f"Tumour left behind: {format_tumour_ml(tumour_ml)}. ")
            + f"Remnant without {format_parts(parts)}: {self.volume_ml:.0f} mL, "
            f"{self.percent:.0f}% of the lesion-free liver"
        )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**select_fields(cls, values))


def format_tumour_ml(volume_ml: float) -> str:
    """Format a volume so that no tumour is rounded to zero."""
    if volume_ml < 0.1:
        return "under 0.1 mL" if volume_ml else "none"
    return f"{volume_ml:.{int(volume_ml < 10)}f} mL"


@dataclass(frozen=True)
class Liver:
    """The whole organ, including lesions; `median_hu` excludes them."""

    volume_ml: float
    median_hu: float
    truncated: bool
    tumour_ml: float = 0.0
    segment_ml: tuple[float, ...] = ()  # segments I to VIII, including lesions
    segment_tumour_ml: tuple[float, ...] = ()
    segment_iv_ml: tuple[float, ...] = ()  # IVa and IVb
    parenchyma: ParenchymaState | None = None  # None without an unenhanced phase
    segment_iv_tumour_ml: tuple[float, ...] = ()

    def remnant(self, resected: Iterable[int | str]) -> Remnant:
        """Return the remnant after resection of segments or hepatectomies: 5, "4a", "right"."""
        parts = parse_parts(resected)
        numbers = get_segment_numbers(parts)
        is_resected = np.isin(np.arange(len(self.segment_ml)) + 1, numbers)
        volumes_ml = np.array([self.segment_ml, self.segment_tumour_ml])
        # Tumour outside a supplied segment map is not resected.
        unassigned_ml = round(self.tumour_ml - volumes_ml[1].sum(), 6)
        left_ml = volumes_ml[:, ~is_resected].sum(axis=1)
        if ("IVa" in parts) != ("IVb" in parts):
            if not self.segment_iv_tumour_ml:
                raise InputError(
                    "These results of release 0.1.0 do not divide segment IV. Resect all of it, "
                    "or analyse the scan again."
                )
            half = int("IVa" in parts)
            left_ml += self.segment_iv_ml[half], self.segment_iv_tumour_ml[half]
        remnant_ml = float(left_ml[0] - left_ml[1])
        percent = 100 * remnant_ml / max(self.volume_ml - self.tumour_ml, 1e-9)
        return Remnant(numbers, remnant_ml, percent, parts, float(left_ml[1] + unassigned_ml))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return cls(**select_fields(cls, values))


@dataclass(frozen=True)
class Findings:
    """Label maps lie on the first scan's grid. In `structures`, 1 is liver and n + 1 lesion n."""

    structures: Volume
    couinaud: Volume
    vessels: Volume  # the veins inside the liver and outside the lesions
    veins: Volume  # 1 portal with its trunk, 2 hepatic with the cava
    liver: Liver
    lesions: tuple[Lesion, ...]
    study: Study
    warnings: tuple[CodedWarning, ...]
    options: LiverOptions
    dicom_series: DicomSeries | None = None  # of the first scan; it identifies the patient
    rejected: tuple[Lesion, ...] = ()  # by the reader; a follow-up does not add them again

    @property
    def labels(self) -> Volume:
        """1 is liver and 2 is lesion."""
        labels = np.minimum(self.structures.array, LESION_LABEL)
        return self.structures.with_array(labels.astype(np.uint8, copy=False))

    @property
    def phases(self) -> tuple[PhaseName, ...]:
        return tuple(phase.name for phase in self.study.phases)

    @property
    def remnant(self) -> Remnant | None:
        """The remnant for the `resect` option, if that is set."""
        return self.liver.remnant([self.options.resect]) if self.options.resected else None
