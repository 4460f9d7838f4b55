"""The output files of the liver analysis."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from energyseg.io import AnyPath, write
from energyseg.io.atomic import atomic_output_directory, check_outputs, check_replaceable
from energyseg.io.manifest import Manifest
from energyseg.liver.dicom_export import DICOM_FILES, write_dicom_files
from energyseg.liver.findings import Findings
from energyseg.liver.migration import reconstruct_manifest
from energyseg.liver.planning import Evaluation
from energyseg.liver.planning.files import PLANS_JSON
from energyseg.liver.planning.provenance import check_neighbouring_plans
from energyseg.liver.records import build_report, write_centrelines, write_lesion_table
from energyseg.liver.report.details import ReportDetails
from energyseg.liver.segmentations import build_anatomy, build_segmentation

(
    LABELS_FILE,
    SEGMENTATION_FILE,
    ANATOMY_FILE,
    COUINAUD_FILE,
    VESSELS_FILE,
    VEINS_FILE,
    CENTRELINES_JSON,
    LESIONS_CSV,
    REPORT_JSON,
    REPORT_HTML,
    MANIFEST_JSON,
) = OUTPUT_FILES = (
    "labels.nii.gz",
    "segmentation.seg.nrrd",
    "anatomy.seg.nrrd",
    "couinaud.nii.gz",
    "vessels.nii.gz",
    "veins.nii.gz",
    "centrelines.json",
    "lesions.csv",
    "report.json",
    "report.html",
    "report.manifest.json",
)
# Plans and meshes are computed from these.
PLANNING_FILES = (SEGMENTATION_FILE, COUINAUD_FILE, VEINS_FILE, CENTRELINES_JSON)


def save(
    findings: Findings,
    directory: AnyPath,
    *,
    details: ReportDetails | None = None,
    plans: Sequence[Evaluation] = (),
    dicom: bool = False,
    extra_files: Mapping[str, Callable[[Path], object]] | None = None,
    fingerprint: str | None = None,
) -> None:
    """Write the label maps, the lesion table and the reports to `directory`, atomically.

    Only unchanged files of an earlier run are replaced; any other file with an output's name
    raises `InputError`, as does a plans.json of another liver.

    Parameters
    ----------
    findings : Findings
    directory : path
    details : ReportDetails, optional
        The case label, date, reader, known diagnosis and review.
    plans : sequence, optional
        Results of `Planner.evaluate` for these findings.
    dicom : bool
        Also write a DICOM SEG and SR, with the patient's identifiers. The scan must be DICOM.
    extra_files : mapping, optional
        By file name, a function that writes one more output to the path that it receives.
    fingerprint : str, optional
        Identifies the inputs and settings in the manifest.
    """
    from energyseg.image.parallel import run_in_parallel  # loads numba

    details, extra_files = details or ReportDetails(), extra_files or {}
    directory, report = Path(directory), build_report(findings, details, plans)
    extra_names = (*extra_files, *(DICOM_FILES if dicom else ()))
    earlier_names = check_output_directory(directory, extra_names=extra_names)
    check_neighbouring_plans(directory / PLANS_JSON, findings.structures)
    # After a kill, the manifest lists every file present, and report.json implies a complete set.
    names = {*OUTPUT_FILES, *extra_names, *earlier_names}
    order = sorted(names, key=lambda name: (name != MANIFEST_JSON, name == REPORT_JSON, name))
    with atomic_output_directory(directory, order, earlier_names) as temporary_directory:
        if dicom:
            write_dicom_files(findings, temporary_directory)
        run_in_parallel(
            lambda: (temporary_directory / REPORT_HTML).write_text(
                render_html(findings, details, plans), "utf-8"
            ),
            *(partial(writer, temporary_directory / name) for name, writer in extra_files.items()),
            lambda: write(build_segmentation(findings), temporary_directory / SEGMENTATION_FILE),
            lambda: write(build_anatomy(findings), temporary_directory / ANATOMY_FILE),
            lambda: write(findings.labels, temporary_directory / LABELS_FILE),
            lambda: write(findings.couinaud, temporary_directory / COUINAUD_FILE),
            lambda: write(findings.vessels, temporary_directory / VESSELS_FILE),
            lambda: write(findings.veins, temporary_directory / VEINS_FILE),
            lambda: write_centrelines(findings, temporary_directory / CENTRELINES_JSON),
        )
        (temporary_directory / REPORT_JSON).write_text(json.dumps(report, indent=2) + "\n", "utf-8")
        write_lesion_table(report["lesions"], temporary_directory / LESIONS_CSV)
        manifest = Manifest.from_files(temporary_directory.iterdir(), fingerprint)
        manifest.write(temporary_directory / MANIFEST_JSON)
        if earlier_names and not (directory / MANIFEST_JSON).exists():
            with atomic_output_directory(directory) as migration_directory:
                earlier_manifest = Manifest.from_files(directory / name for name in earlier_names)
                earlier_manifest.write(migration_directory / MANIFEST_JSON)


def check_output_directory(
    directory: Path, inputs: Iterable[Path] = (), extra_names: Iterable[str] = ()
) -> set[str]:
    """Return the names of the earlier run's files that `save` would replace or remove.

    Raise if it would replace one of `inputs`, or a file that no run wrote with that content.
    """
    names, inputs = (*OUTPUT_FILES, *extra_names), list(inputs)
    check_outputs([directory / name for name in names], inputs)
    existing_names = [name for name in names if (directory / name).exists()]
    if not existing_names:
        return set()
    if MANIFEST_JSON in existing_names:
        manifest = Manifest.read(directory / MANIFEST_JSON)
    else:
        manifest = reconstruct_manifest(directory)
    earlier_names = manifest.find_unchanged_files(directory)
    check_outputs([directory / name for name in earlier_names], inputs)
    check_replaceable(directory, names, {*earlier_names, MANIFEST_JSON})
    return earlier_names


def render_html(
    findings: Findings, details: ReportDetails | None = None, plans: Sequence[Evaluation] = ()
) -> str:
    from energyseg.liver.report.page import render_page  # loads numba

    return render_page(findings, details or ReportDetails(), plans)
