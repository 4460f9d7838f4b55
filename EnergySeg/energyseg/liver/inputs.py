"""Validation and preparation of the scans and masks that the liver analysis receives."""

import itertools
from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.core.volume import Array, Grid, Volume, find_bounding_box
from energyseg.image.orientation import resample_to_canonical
from energyseg.io import get_dicom_series
from energyseg.liver.masks import MaskInput, resolve_masks
from energyseg.liver.options import PHASES, SEGMENT_NAMES, LiverOptions, PhaseName
from energyseg.liver.organ.tissue import FAT_OR_AIR_BELOW_HU, SOFT_TISSUE_HU
from energyseg.liver.validation import get_foreign_mask_warnings
from energyseg.methods.preparation import prepare_image, prepare_labels, prepare_mask

AIR_HU = -1000.0
MIN_SLICE_COUNT = 5
MIN_EXTENT_MM, MAX_EXTENT_MM, MAX_SPACING_MM = 25.0, 2600.0, 12.0
SAMPLE_COUNT = 200_000
MIN_TISSUE_FRACTION = 0.005
RESCALE_OFFSET = 1024
# Below the noise of a fatty liver. Correct masks of 44 scans had at most 1.2% of such voxels.
NON_HEPATIC_BELOW_HU = -60
MAX_NON_HEPATIC_FRACTIONS = {"liver": 0.05, "lesion": 0.2}


@dataclass(frozen=True)
class Inputs:
    """Scans on canonical grids, and masks on the original grid of the first scan."""

    scans: list[Volume]
    stated_phases: list[PhaseName | None]
    liver: Volume | None
    lesions: Volume | None
    segments: Volume | None
    warnings: list[CodedWarning]


def prepare_inputs(
    scans: list[Volume],
    liver_mask: MaskInput | None,
    lesion_mask: MaskInput | None,
    segment_map: MaskInput | None,
    options: LiverOptions,
) -> Inputs:
    canonical_scans, scan_warnings = prepare_scans(scans)
    stated_phases, grid = options.parse_phases(len(scans)), scans[0].grid
    with collect_input_warnings() as mask_warnings:
        liver, lesions, segments = resolve_masks(grid, liver_mask, lesion_mask, segment_map)
    liver = None if liver is None else prepare_mask(grid, liver, "the liver mask")
    if (source := lesions) is not None:
        lesions = _prepare_lesion_mask(grid, source)
        mask_warnings += get_foreign_mask_warnings(scans, lesions, source.grid)
    segments = None if segments is None else _prepare_segment_map(grid, segments)
    for kind, mask in (("liver", liver), ("lesion", lesions)):
        if mask is not None:
            mask_warnings += _get_misplacement_warnings(scans[0], mask, kind)
    warnings = [*mask_warnings, *scan_warnings]
    return Inputs(canonical_scans, stated_phases, liver, lesions, segments, warnings)


def _get_misplacement_warnings(ct: Volume, mask: Volume, kind: str) -> list[CodedWarning]:
    """Detect the mask of another scan, or a flipped one, by the fat and air that it contains."""
    if (box := find_bounding_box(mask.array)) is None:
        return []
    mask = mask.crop(box)
    hu = ct.array[ct.grid.get_enclosing_box(mask.grid)][mask.array > 0]
    if (fraction := (hu < NON_HEPATIC_BELOW_HU).mean()) <= MAX_NON_HEPATIC_FRACTIONS[kind]:
        return []
    text = (
        f"The {kind} mask does not seem to fit this scan: {fraction:.0%} of it is fat or air. If "
        "it belongs to another scan or is flipped, every figure is wrong. Check its outline."
    )
    return [CodedWarning(f"misplaced-{kind}-mask", text)]


def prepare_scans(scans: list[Volume]) -> tuple[list[Volume], list[CodedWarning]]:
    """Validate the scans, and return them on canonical grids."""
    if len(scans) > len(PHASES):
        raise InputError(f"{len(scans)} scans were given. Give at most {len(PHASES)}, one a phase.")
    _validate_same_examination(scans)
    canonical_scans, warnings = [], []
    for number, ct in enumerate(scans, 1):
        prefix = f"Scan {number}: " if len(scans) > 1 else ""
        try:
            scan, scan_warnings = prepare_image(ct)
            _validate_extent(scan)
            _validate_hounsfield_units(scan)
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        canonical_scans.append(resample_to_canonical(scan, AIR_HU))
        for warning in (*scan_warnings, *get_geometry_warnings(ct)):
            warnings.append(CodedWarning(warning.code, prefix + warning))
    return canonical_scans, warnings


def _prepare_lesion_mask(grid: Grid, mask: Volume) -> Volume:
    """Keep instance labels. Unlike an empty liver mask, an empty lesion mask is valid."""
    if isinstance(mask, Volume) and not mask.array.any():
        return Volume(np.zeros(grid.shape, bool), grid.affine)
    if isinstance(mask, Volume) and mask.array.dtype.kind == "u" and mask.array.max() < 2**16:
        return prepare_labels(grid, mask, "the lesion mask")
    return prepare_mask(grid, mask, "the lesion mask")


def _prepare_segment_map(grid: Grid, segment_map: Volume) -> Volume:
    segments = prepare_labels(grid, segment_map, "the segment map")
    if (max_label := segments.array.max()) > len(SEGMENT_NAMES):
        raise InputError(
            f"The segment map contains label {max_label}. Number the segments 1 to 8, with IVa "
            "and IVb as 4."
        )
    return segments


def _validate_same_examination(scans: list[Volume]) -> None:
    numbered = [(n, series) for n, ct in enumerate(scans, 1) if (series := get_dicom_series(ct))]
    for (number, series), (other_number, other) in itertools.combinations(numbered, 2):
        subject = f"Scans {number} and {other_number} are DICOM series"
        if series.is_other_patient(other):
            raise InputError(
                f"{subject} of different patients, by their PatientID, PatientName or "
                "PatientBirthDate. Give one patient's phases; for many patients use 'energyseg "
                "batch'."
            )
        if series.is_other_date(other):
            raise InputError(
                f"{subject} from different dates, so they are not phases of one examination. To "
                "compare them, use 'energyseg follow-up'."
            )


def _validate_extent(ct: Volume) -> None:
    shape, spacing = np.array(ct.grid.shape), ct.spacing
    if shape.min() < MIN_SLICE_COUNT:
        raise InputError(
            f"Liver analysis needs a 3D scan of at least {MIN_SLICE_COUNT} slices, and this has "
            f"{shape.min()}. Load the whole series."
        )
    shortest, longest = np.sort(shape * spacing)[[0, -1]]
    if shortest < MIN_EXTENT_MM or longest > MAX_EXTENT_MM or spacing.max() > MAX_SPACING_MM:
        voxel_size = " x ".join(f"{mm:.3g}" for mm in spacing[::-1])
        raise InputError(
            f"Voxels of {voxel_size} mm give an extent of {shortest:.3g} to {longest:.4g} mm, "
            "which is implausible for an abdominal CT. Check the voxel size and its unit."
        )


def _is_hounsfield(values: Array) -> bool:
    """An abdominal CT contains both fat or air, and soft tissue."""
    soft_tissue = (values > SOFT_TISSUE_HU[0]) & (values < SOFT_TISSUE_HU[1])
    fractions = (values < FAT_OR_AIR_BELOW_HU).mean(), soft_tissue.mean()
    return bool(min(fractions) > MIN_TISSUE_FRACTION)


def _validate_hounsfield_units(ct: Volume) -> None:
    step = max(1, round((ct.array.size / SAMPLE_COUNT) ** (1 / 3)))
    sample = ct.array[::step, ::step, ::step].astype(np.float32)
    # Padding can be negative even without the rescale intercept, so test the body's values.
    unpadded = sample[sample > -RESCALE_OFFSET / 2]
    body = unpadded[unpadded > RESCALE_OFFSET / 2]
    is_offset = len(body) > 0.15 * len(unpadded) and abs(np.median(body) - RESCALE_OFFSET) < 100
    if is_offset and _is_hounsfield(sample - RESCALE_OFFSET):
        raise InputError(
            f"The values look like HU plus {RESCALE_OFFSET}: soft tissue lies near "
            f"{np.median(body):.0f}. If this is a CT, subtract the offset or load its DICOM."
        )
    if not _is_hounsfield(sample):
        raise InputError(
            f"This is not a CT of a body in HU: its values range from {sample.min():.4g} to "
            f"{sample.max():.4g}, without both fat or air (below {FAT_OR_AIR_BELOW_HU}) and soft "
            "tissue. Load the original CT, not a normalised or windowed copy. For MRI, use "
            "graph-cut."
        )


def get_geometry_warnings(ct: Volume) -> list[CodedWarning]:
    if not np.allclose(ct.spacing, 1) or ct.affine[:3, 3].any():
        return []
    text = (
        "The spacing is exactly 1 mm and the origin is 0, as when a converter drops the geometry. "
        "If it did, every volume and diameter is wrong."
    )
    return [CodedWarning("default-geometry", text)]
