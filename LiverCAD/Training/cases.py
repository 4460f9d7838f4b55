"""Finding and reading the labelled scans."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Grid
from energyseg.image.orientation import resample_to_canonical
from energyseg.image.resample import resample_labels
from energyseg.io import read
from energyseg.liver.models.windows import HU_RANGE
from Training.dataset import LESION, LIVER, Case
from Training.losses import SEGMENT_COUNT


@dataclass(frozen=True)
class CaseEntry:
    directory: Path
    patient: str
    has_expert_lesions: bool = True


def find_cases(data_directory: Path) -> list[CaseEntry]:
    """Return the `train` split of cases.json, or else each subdirectory with a ct.nii.gz."""
    if (index_path := data_directory / "cases.json").exists():
        entries = [
            CaseEntry(
                data_directory / row["id"],
                row.get("patient", row["id"]),
                row.get("lesions_labelled", True),
            )
            for row in json.loads(index_path.read_text(encoding="utf-8-sig"))
            if row["split"] == "train"
        ]
    else:
        directories = sorted(path.parent for path in data_directory.glob("*/ct.nii.gz"))
        entries = [CaseEntry(directory, directory.name) for directory in directories]
    if not entries:
        raise InputError(
            f"No cases in {data_directory}: each needs a directory with ct.nii.gz and "
            "labels.nii.gz."
        )
    return entries


def select_fold(entries: list[CaseEntry], fold: int, fold_count: int) -> list[CaseEntry]:
    """Return the scans of every `fold_count`-th patient."""
    if not 0 <= fold < fold_count:
        raise InputError(f"--hold-out needs 0 <= FOLD < FOLDS, not {fold} and {fold_count}.")
    patients = sorted({entry.patient for entry in entries})[fold::fold_count]
    return [entry for entry in entries if entry.patient in patients]


def read_case(entry: CaseEntry) -> Case:
    ct = resample_to_canonical(read(entry.directory / "ct.nii.gz"), HU_RANGE[0])
    labels, vessels, segments = (
        _read_labels(entry.directory / f"{name}.nii.gz", ct.grid)
        for name in ("labels", "vessels", "couinaud")
    )
    if not (labels == LIVER).any():
        raise InputError(
            f"{entry.directory} has no liver: labels.nii.gz must hold 1 for liver, 2 for lesions."
        )
    if labels.max() > LESION:
        raise InputError(
            f"{entry.directory / 'labels.nii.gz'} has the value {labels.max()}. Use 1 for liver "
            "and 2 for all lesions."
        )
    if np.isin(np.arange(1, SEGMENT_COUNT + 1), segments).all():
        nearest = ndimage.distance_transform_edt(segments == 0, ct.spacing, False, True)
        segments = segments[*nearest]
    else:
        # An incomplete map has merged the missing segments into their neighbours.
        segments = np.zeros_like(segments)
    hu = ct.array.clip(*HU_RANGE).astype(np.int16)
    return Case(hu, labels, vessels, segments, ct.spacing, entry.has_expert_lesions)


def _read_labels(path: Path, grid: Grid) -> Array:
    if not path.exists():
        return np.zeros(grid.shape, np.uint8)
    return resample_labels(read(path), grid).array.astype(np.uint8)
