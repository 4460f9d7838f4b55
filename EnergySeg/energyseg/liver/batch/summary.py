"""A batch's summary table and its record of the version and settings."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from energyseg.core.errors import InputError
from energyseg.core.version import __version__
from energyseg.io.atomic import atomic_output_directory, check_outputs
from energyseg.io.format_version import check_format_version
from energyseg.io.spreadsheets import escape_formula
from energyseg.liver.batch.files import FEATURES_CSV, RECORD_JSON, SUMMARY_CSV
from energyseg.liver.outputs import LESIONS_CSV, REPORT_JSON

# Version 1 also held the cases' fingerprints, which are now in their manifests.
FORMAT_VERSION = 2
COLUMNS = (
    *("case", "status", "phases", "liver_ml", "truncated", "lesions", "tumour_ml"),
    *("largest_mm", "largest_type", "remnant_percent", "message", "folder"),
)
Row = dict[str, Any]


@dataclass(frozen=True)
class CaseSummary:
    row: Row  # in the summary table
    # The text of CSV tables with a row for each lesion; parsed, they take 20 times the memory.
    lesion_tables: tuple[str, ...] = ()

    @property
    def lesion_columns(self) -> list[str]:
        return [name for text in self.lesion_tables for name in text.split("\n")[0].split(",")]

    def iter_lesions(self) -> Iterator[Row]:
        tables = (csv.DictReader(io.StringIO(text)) for text in self.lesion_tables)
        for rows in zip(*tables, strict=True):
            yield {column: cell for row in rows for column, cell in row.items()}


def check_summary_replaceable(directory: Path) -> None:
    """Raise if the record or the summary exists and is not a batch's own."""
    record_path, summary_path = directory / RECORD_JSON, directory / SUMMARY_CSV
    check_outputs([summary_path, record_path])
    if record_path.exists():
        _check_record(record_path)
    if not summary_path.exists():
        return
    with summary_path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = re.findall(r"\w+", file.readline())
    if not (record_path.exists() and set(columns) <= set(COLUMNS)):
        raise InputError(
            f"{summary_path} would be replaced, and is not from an earlier run or has added "
            "columns. Move it, or choose another directory."
        )


def summarise_results(directory: Path) -> CaseSummary:
    """Return the summary of the case whose results are in `directory`."""
    report = json.loads((directory / REPORT_JSON).read_text("utf-8"))
    liver, lesions = report["liver"], report["lesions"]
    largest: Row = max(lesions, key=lambda lesion: lesion["diameter_mm"], default={})
    row = {
        "status": "ok",
        "folder": directory.name,
        "phases": " ".join(report["phases"]),
        "liver_ml": liver["volume_ml"],
        "truncated": liver["truncated"],
        "lesions": len(lesions),
        "tumour_ml": liver["tumour_ml"],
        "largest_mm": largest.get("diameter_mm"),
        "largest_type": largest.get("type"),
        "remnant_percent": (report["remnant"] or {}).get("percent"),
        "message": " ".join(report["warnings"]),
    }
    tables = ((directory / name).read_text("utf-8") for name in (LESIONS_CSV, FEATURES_CSV))
    return CaseSummary(row, tuple(tables))


def write_summary(output_directory: Path, rows: Iterable[Row], options: dict[str, Any]) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "settings": options,
    }
    with atomic_output_directory(output_directory, order=[RECORD_JSON]) as directory:
        (directory / RECORD_JSON).write_text(json.dumps(record, indent=2), "utf-8")
        path = directory / SUMMARY_CSV
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS)
            writer.writeheader()
            for row in rows:
                writer.writerow({column: escape_formula(cell) for column, cell in row.items()})


def _check_record(path: Path) -> None:
    try:
        record = json.loads(path.read_bytes())
        version, _ = int(record["format_version"]), record["settings"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or not from an earlier run. Move it and {SUMMARY_CSV}; finished "
            "cases are kept."
        ) from error
    check_format_version(path, version, FORMAT_VERSION)
