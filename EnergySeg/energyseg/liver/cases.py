"""The liver analysis of one patient's files."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from energyseg import liver
from energyseg.core.errors import InputError
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.core.progress import ProgressCallback
from energyseg.core.volume import Volume
from energyseg.io import Source, get_dicom_series, is_image_file, read_phases
from energyseg.liver.dicom_export import check_dicom_source
from energyseg.liver.findings import Findings
from energyseg.liver.options import PHASES
from energyseg.methods.imports import import_in_background

MASK_NAMES = ("liver_mask", "lesion_mask", "segment_map")


@dataclass(frozen=True)
class Case:
    """One patient's input files."""

    scans: tuple[Source, ...]
    liver_mask: Source | None = None
    lesion_mask: Source | None = None
    segment_map: Source | None = None

    @property
    def masks(self) -> dict[str, Source]:
        return {name: source for name in MASK_NAMES if (source := getattr(self, name))}

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in (*self.scans, *self.masks.values())]

    def analyse(
        self, options: dict[str, Any], progress: ProgressCallback | None = None
    ) -> Findings:
        """Read the files and run `liver.analyse`. The readers' warnings join the findings'."""
        return self.read_and_analyse(options, progress, require_dicom=False)[0]

    def read_and_analyse(
        self, options: dict[str, Any], progress: ProgressCallback | None, require_dicom: bool
    ) -> tuple[Findings, list[Volume]]:
        """Return the findings of `analyse`, and the scans.

        With `require_dicom`, a first scan that DICOM outputs cannot refer to is refused beforehand.
        """
        if len(self.scans) > len(PHASES):
            raise InputError(
                f"{len(self.scans)} scans were given, and the analysis takes up to {len(PHASES)} "
                "phases of one patient. For DICOM give the directory; for many patients give "
                "batch the directory of their files."
            )
        with collect_input_warnings() as warnings:
            with import_in_background("energyseg.liver.pipeline"):
                scans = [
                    scan for source in self.scans for scan in read_scans(source, options["priors"])
                ]
            if require_dicom:
                check_dicom_source(get_dicom_series(scans[0]))
            keywords: dict[str, Any] = {**self.masks, **options}
            try:
                with import_in_background("energyseg.liver.report.page", "energyseg.io.nrrd"):
                    findings = liver.analyse(*scans, progress=progress, **keywords)
            except InputError as error:  # a reader's warning often explains the cause
                raise InputError(" ".join([str(error), *warnings])) from error
        return replace(findings, warnings=(*warnings, *findings.warnings)), scans


def read_scans(source: Source, priors: str) -> list[Volume]:
    """Read one scan, or the phases that cover the liver in a DICOM study without a pick."""
    if source.pick or (source.path.is_file() and is_image_file(source.path)):
        return [source.read_volume()]
    return read_phases(source.path, len(PHASES), partial(_measure_liver_ml, priors=priors))


def _measure_liver_ml(ct: Volume, priors: str) -> float:
    """Return the volume of a coarse segmentation, or 0 if the scan shows no liver."""
    from energyseg.image.orientation import resample_to_canonical
    from energyseg.liver.inputs import AIR_HU
    from energyseg.liver.models.networks import load_networks
    from energyseg.liver.organ.segmentation import segment_liver_coarse

    networks = load_networks(priors)
    try:
        mask = segment_liver_coarse(resample_to_canonical(ct, AIR_HU), networks)[0]
    except InputError:
        return 0
    return int(mask.array.sum()) * mask.grid.voxel_ml
