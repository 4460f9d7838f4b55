"""The measurements of an evaluated plan, and their formatting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from energyseg.liver.findings import Point, format_tumour_ml
from energyseg.liver.planning.plan import Plan, format_lesions

# The values of `Evaluation.labels`. NO_INFLOW takes precedence where both are lost.
RESECTED, REMNANT, NO_INFLOW, NO_OUTFLOW = 1, 2, 3, 4
# The formulas for the standard liver volume were fitted to adults.
MIN_ADULT_WEIGHT_KG = 35.0
# The text only counts cut veins with a smaller territory.
MIN_NAMED_TERRITORY_ML = 30.0


@dataclass(frozen=True)
class LesionMargin:
    number: int
    left_ml: float
    # The least distance to the transection surface: 0 if that crosses the lesion, and None if
    # the whole lesion is left behind or no such surface exists.
    margin_mm: float | None

    def format_margin(self) -> str:
        if self.left_ml:
            return "left behind" if self.margin_mm is None else "cut through"
        return "resected" if self.margin_mm is None else f"{self.margin_mm:.1f} mm"


@dataclass(frozen=True)
class CutVein:
    """The most central point at which a vein is divided."""

    name: str
    diameter_mm: float
    point_ras: Point
    territory_ml: float  # the liver that it supplies or drains before the resection


@dataclass(frozen=True)
class PlanSummary:
    """Remnant volumes exclude lesions. A figure is None if its input is missing."""

    plan: Plan
    tumour_left_ml: float
    remnant_ml: float
    remnant_percent: float  # of the lesion-free liver
    resected_ml: float  # including tumour
    remnant_body_weight_percent: float | None  # at 1 g/mL
    standard_liver_ml: float | None
    remnant_standard_percent: float | None
    no_inflow_ml: float | None
    no_outflow_ml: float | None
    functional_ml: float  # the remnant that loses neither
    margins: tuple[LesionMargin, ...]
    cut_veins: tuple[CutVein, ...]

    def format_lines(self) -> list[str]:
        """Return a line for each available figure, starting with the tumour left behind."""
        return [f"{title}: {text}" for title, text in self.format_fields().items() if text]

    def format_fields(self) -> dict[str, str]:
        """Return the texts of `format_lines` by title; empty if a figure is not available."""
        left_numbers = tuple(margin.number for margin in self.margins if margin.left_ml)
        tumour = format_tumour_ml(self.tumour_left_ml)
        if left_numbers:
            tumour += f", of {format_lesions(left_numbers)}"
        remnant = f"{self.remnant_ml:.0f} mL, {self.remnant_percent:.0f}% of the lesion-free liver"
        weight_percent, standard = self.remnant_body_weight_percent, ""
        if self.standard_liver_ml:
            standard = f"{self.remnant_standard_percent:.0f}% of {self.standard_liver_ml:.0f} mL"
        return {
            "Tumour left behind": tumour,
            "Resection": f"{self.plan.describe()}, {self.resected_ml:.0f} mL",
            "Remnant": remnant,
            "Remnant to body weight": "" if weight_percent is None else f"{weight_percent:.2f}%",
            "Remnant to standard liver volume": standard,
            "Remnant without inflow": _format_loss(self.no_inflow_ml, "portal vein"),
            "Remnant without outflow": _format_loss(self.no_outflow_ml, "hepatic vein"),
            "Least margins": "; ".join(
                f"lesion {margin.number}: {margin.format_margin()}"
                for margin in self.margins
                if margin.margin_mm is not None
            ),
            "Veins cut": self._format_cut_veins(),
        }

    def _format_cut_veins(self) -> str:
        named = [vein for vein in self.cut_veins if vein.territory_ml >= MIN_NAMED_TERRITORY_ML]
        texts = []
        for name, count in Counter(vein.name for vein in named).items():
            diameter_mm = max(vein.diameter_mm for vein in named if vein.name == name)
            prefix = f"{count}, up to " if count > 1 else ""
            texts.append(f"{name} ({prefix}{diameter_mm:.0f} mm)")
        if count := len(self.cut_veins) - len(named):
            texts.append(f"{count} minor {'branch' if count == 1 else 'branches'}")
        return "; ".join(texts) or "none of those found"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"plan": self.plan.to_dict()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        fields = dict(values)
        fields["plan"] = Plan.from_dict(values["plan"])
        fields["margins"] = tuple(LesionMargin(**margin) for margin in values["margins"])
        fields["cut_veins"] = tuple(
            CutVein(**vein | {"point_ras": tuple(vein["point_ras"])})
            for vein in values["cut_veins"]
        )
        return cls(**fields)


def compare_plans(summaries: Sequence[PlanSummary]) -> list[list[str]]:
    """Return a table of texts: a header row, a row for each figure and a column for each plan."""
    columns = [summary.format_fields() for summary in summaries]
    titles = [title for title in (columns or [{}])[0] if any(column[title] for column in columns)]
    return [
        ["", *(summary.plan.name for summary in summaries)],
        *([title, *(column[title] for column in columns)] for title in titles),
    ]


def compute_standard_liver_ml(weight_kg: float | None, height_cm: float | None) -> float | None:
    """Vauthey et al. 2002: from Mosteller's body surface area, or from the weight alone."""
    if weight_kg is None or weight_kg < MIN_ADULT_WEIGHT_KG:
        return None
    if height_cm is None:
        return 191.80 + 18.51 * weight_kg
    return max(-794.41 + 1267.28 * (weight_kg * height_cm / 3600) ** 0.5, 0.0) or None


def _format_loss(volume_ml: float | None, vein_name: str) -> str:
    return f"unknown, as no {vein_name} was found" if volume_ml is None else f"{volume_ml:.0f} mL"
