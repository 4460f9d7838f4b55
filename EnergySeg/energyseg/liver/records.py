"""The results of the liver analysis as JSON and CSV."""

import csv
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from energyseg.core.version import NOTICE, __version__
from energyseg.io.spreadsheets import escape_formula
from energyseg.liver.diagnosis.signs import SIGN_DESCRIPTIONS
from energyseg.liver.diagnosis.tree import ANSWER_TEXTS
from energyseg.liver.findings import Findings, Lesion
from energyseg.liver.options import PHASES
from energyseg.liver.planning import Evaluation
from energyseg.liver.report.details import HEADING_FIELDS, ReportDetails
from energyseg.liver.report.reasons import list_reasons

FORMAT_VERSION = 1
CENTRELINES_FORMAT_VERSION = 1
_DECIMALS = 3
_CENTROID_COLUMNS = ("centroid_r_mm", "centroid_a_mm", "centroid_s_mm")
_ZONES = ("core_hu", "rim_hu", "liver_hu")
_COLUMNS = (
    *("number", "volume_ml", "diameter_mm", "perpendicular_mm"),
    *_CENTROID_COLUMNS,
    *("mean_hu", "sd_hu", "confidence", "segment", "vessel_distance_mm"),
    *("type", "reason", "runner_up", "lirads"),
    *(f"{phase}_{zone}" for phase in PHASES for zone in _ZONES),
    *("nearest_vessel", "differential"),
    *SIGN_DESCRIPTIONS,
    *("review", "known_diagnosis"),
)


def build_report(
    findings: Findings, details: ReportDetails | None = None, plans: Sequence[Evaluation] = ()
) -> dict[str, Any]:
    details = details or ReportDetails()
    details.check_lesions(findings)
    return to_json(
        {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "notice": NOTICE,
            **{name: getattr(details, name) for name in HEADING_FIELDS},
            "settings": asdict(findings.options),
            "phases": findings.phases,
            "scans": [asdict(phase) for phase in findings.study.phases],
            "warnings": findings.warnings,
            "liver": asdict(findings.liver),
            "remnant": findings.remnant and asdict(findings.remnant),
            "plans": [plan.summary.to_dict() for plan in plans],
            "lesions": [_to_lesion_record(lesion, details) for lesion in findings.lesions],
            "rejected_lesions": [
                _to_lesion_record(lesion, details) | {"review": "rejected"}
                for lesion in details.rejected
            ],
            "edits": details.edits,
        }
    )


def _to_lesion_record(lesion: Lesion, details: ReportDetails) -> dict[str, Any]:
    fields, review = asdict(lesion), details.get_review(lesion.number)
    diagnosis = fields.pop("diagnosis") or {}
    return {
        **fields,
        "segment": lesion.segment,
        "type": lesion.type,
        **diagnosis,
        "reasons": list(map(str, list_reasons(lesion, review.corrected_signs))),
        "review": "accepted" if review.is_accepted else "open",
        "known_diagnosis": review.known_diagnosis,
        "edits": review.edits,
        "corrected_signs": review.corrected_signs,
    }


def to_json(value: Any) -> Any:
    """Convert to built-in types, round floats, and replace non-finite ones by None."""
    if isinstance(value, np.ndarray) and value.dtype == float and np.isfinite(value).all():
        return value.round(_DECIMALS).tolist()  # much faster for the centrelines' points
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    if isinstance(value, float):
        return round(value, _DECIMALS) if math.isfinite(value) else None
    return value


def write_centrelines(findings: Findings, path: Path) -> None:
    branches = [asdict(branch) for branch in findings.study.vein_branches]
    content = {"format_version": CENTRELINES_FORMAT_VERSION, "branches": branches}
    path.write_text(json.dumps(to_json(content)) + "\n", "utf-8")


def write_lesion_table(lesions: list[dict[str, Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore")
        writer.writeheader()
        for lesion in lesions:
            centroid = zip(_CENTROID_COLUMNS, lesion["centroid_ras"], strict=True)
            hu = {f"{e['phase']}_{z}": e[z] for e in lesion["enhancement"] for z in _ZONES}
            signs = {n: ANSWER_TEXTS[lesion["signs"][n]].lower() for n in SIGN_DESCRIPTIONS}
            texts = {
                "differential": " ".join(lesion["differential"]),
                "known_diagnosis": escape_formula(lesion["known_diagnosis"]),
            }
            writer.writerow(lesion | dict(centroid) | hu | signs | texts)
