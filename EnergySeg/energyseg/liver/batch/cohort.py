"""The files that span a batch's cases: the lesion table, the contact sheet, the radiomics list."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from energyseg.io.atomic import atomic_output_directory
from energyseg.io.manifest import Manifest, find_replaceable_files
from energyseg.io.spreadsheets import escape_formula
from energyseg.liver.batch import files
from energyseg.liver.batch.summary import CaseSummary, Row
from energyseg.liver.options import PHASES
from energyseg.liver.outputs import LESIONS_CSV, REPORT_HTML

# PyRadiomics requires the last three names.
_RADIOMICS_COLUMNS = ("case", "phase", "Image", "Mask", "Label")


def check_cohort_replaceable(directory: Path, radiomics: bool) -> set[str]:
    """Return an earlier run's unchanged files; raise if any other would be replaced."""
    names = [name for name in files.COHORT_FILES if radiomics or name != files.RADIOMICS_CSV]
    return find_replaceable_files(directory / files.COHORT_MANIFEST_JSON, names)


def write_cohort_files(
    output_directory: Path, cases: Sequence[tuple[str, CaseSummary]], radiomics: bool
) -> None:
    """`cases` has each case's name and summary."""
    from energyseg.liver.report.page import render_template  # imports numba

    earlier_names = check_cohort_replaceable(output_directory, radiomics)
    columns = dict.fromkeys(name for _, summary in cases for name in summary.lesion_columns)
    lesions = ({"case": name} | row for name, summary in cases for row in summary.iter_lesions())
    page = render_template(
        Path(__file__).with_name(files.CONTACT_SHEET_HTML),
        cases=[{"case": name} | summary.row for name, summary in cases],
        image_name=files.OUTLINES_JPG,
        report_name=REPORT_HTML,
    )
    with atomic_output_directory(output_directory, files.COHORT_FILES, earlier_names) as directory:
        _write_rows(directory / LESIONS_CSV, ["case", *columns], lesions)
        (directory / files.CONTACT_SHEET_HTML).write_text(page, "utf-8", "replace")
        if radiomics:
            rows = _iter_radiomics_rows(cases)
            _write_rows(directory / files.RADIOMICS_CSV, _RADIOMICS_COLUMNS, rows)
        Manifest.from_files(directory.iterdir()).write(directory / files.COHORT_MANIFEST_JSON)


def _iter_radiomics_rows(cases: Sequence[tuple[str, CaseSummary]]) -> Iterator[Row]:
    """Yield a row for each lesion and each phase that covers it."""
    for name, summary in cases:
        for lesion in summary.iter_lesions():
            for phase in (phase for phase in PHASES if lesion[f"{phase}_mean_hu"]):
                image = f"{summary.row['folder']}/{files.PHASE_FILES[phase]}"
                mask = f"{summary.row['folder']}/{files.LESION_LABELS_FILE}"
                cells = (name, phase, image, mask, lesion["number"])
                yield dict(zip(_RADIOMICS_COLUMNS, cells, strict=True))


def _write_rows(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        # The other cells come from tables that were already escaped.
        writer.writerows(row | {"case": escape_formula(row["case"])} for row in rows)
