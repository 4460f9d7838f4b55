"""The analysis of one case, in a thread or on a cluster's worker."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from energyseg.core.errors import Cancelled, InputError
from energyseg.core.progress import ProgressCallback
from energyseg.core.volume import Volume
from energyseg.io.format_version import read_versioned_json
from energyseg.io.manifest import Manifest
from energyseg.io.writers import write_table
from energyseg.liver import resolve_options
from energyseg.liver.batch.failures import describe_failure, release_frames
from energyseg.liver.batch.files import FEATURES_CSV, OUTLINES_JPG, RADIOMICS_FILES
from energyseg.liver.batch.fingerprint import compute_fingerprint, compute_hash
from energyseg.liver.batch.summary import CaseSummary, summarise_results
from energyseg.liver.cases import Case
from energyseg.liver.dicom_export import DICOM_FILES
from energyseg.liver.findings import Findings
from energyseg.liver.outputs import MANIFEST_JSON, REPORT_JSON, check_output_directory, save
from energyseg.liver.records import FORMAT_VERSION as REPORT_FORMAT_VERSION
from energyseg.liver.report.details import HEADING_FIELDS

# The fields of report.json and of its lesions that a batch leaves empty.
_READER_FIELDS = (*HEADING_FIELDS, "edits", "plans", "rejected_lesions")
_READER_LESION_FIELDS = ("known_diagnosis", "edits", "corrected_signs")


@dataclass(frozen=True)
class CaseTask:
    case: Case
    options: dict[str, Any]
    directory: Path  # a subdirectory of the batch's output directory
    dicom: bool
    radiomics: bool

    def resume(self) -> CaseSummary | None:
        """Return the summary, if the case's files prove that it is up to date."""
        with contextlib.suppress(InputError, OSError):  # `run` reports any that recurs
            manifest = Manifest.read(self.directory / MANIFEST_JSON)
            is_complete = manifest.find_unchanged_files(self.directory) == manifest.checksums.keys()
            if is_complete and manifest.fingerprint == self._compute_fingerprint():
                return summarise_results(self.directory)
        return None

    def run(self, progress: ProgressCallback) -> CaseSummary:
        """Analyse the case and save its results. Only `Cancelled` is raised."""
        try:
            return self._analyse_case(progress)
        except Cancelled:
            raise
        except Exception as error:  # no failure of one case stops the others
            summary = self.summarise_failure(error)
            release_frames(error)
            return summary

    def summarise_failure(self, error: Exception) -> CaseSummary:
        message = describe_failure(error, self.case, self.directory.parent)
        return CaseSummary({"status": "failed", "message": message})

    def _analyse_case(self, progress: ProgressCallback) -> CaseSummary:
        extra_names = [FEATURES_CSV, OUTLINES_JPG]
        if self.dicom:
            extra_names += DICOM_FILES
        if self.radiomics:
            extra_names += RADIOMICS_FILES
        if REPORT_JSON in check_output_directory(self.directory, self.case.paths, extra_names):
            _check_unreviewed(self.directory)
        # Computed first: an input that changes during the analysis must not count as analysed.
        fingerprint = self._compute_fingerprint()
        options = asdict(resolve_options(self.options))
        findings, scans = self.case.read_and_analyse(options, progress, self.dicom)
        writers = self._get_writers(findings, scans)
        save(
            findings, self.directory, dicom=self.dicom, extra_files=writers, fingerprint=fingerprint
        )
        return summarise_results(self.directory)

    def _get_writers(
        self, findings: Findings, scans: list[Volume]
    ) -> dict[str, Callable[[Path], None]]:
        from energyseg.liver.batch import features, outlines, phases  # these import numba

        aligned = phases.name_phases(findings, scans)
        image = outlines.render_outlines(findings, scans[0])
        table = features.measure_features(findings.structures, aligned)
        writers: dict[str, Callable[[Path], None]] = {
            FEATURES_CSV: partial(write_table, table),
            OUTLINES_JPG: partial(image.save, quality=85, subsampling=0),
        }
        if self.radiomics:
            writers |= phases.get_radiomics_writers(findings.structures, aligned)
        return writers

    def _compute_fingerprint(self) -> str:
        options = resolve_options(self.options)
        inputs = compute_fingerprint(self.case, options, self.directory.parent)
        return compute_hash((inputs, self.dicom, self.radiomics))


def _check_unreviewed(directory: Path) -> None:
    """Raise if `energyseg liver` or Slicer saved a reader's work in the case's directory."""
    report = read_versioned_json(directory / REPORT_JSON, REPORT_FORMAT_VERSION)
    if any(map(report.get, _READER_FIELDS)) or any(
        lesion.get("review") == "accepted" or any(map(lesion.get, _READER_LESION_FIELDS))
        for lesion in report["lesions"]
    ):
        raise InputError(
            f"The results in {directory} have a review or corrections, which the batch would "
            "replace. Move that directory. To use its outlines, give its segmentation.seg.nrrd "
            "in the columns liver_mask and lesion_mask."
        )
