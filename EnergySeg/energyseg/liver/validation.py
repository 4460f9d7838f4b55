"""Plausibility checks of a segmented liver."""

from collections.abc import Sequence

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.volume import Grid, Volume, expand_box, find_bounding_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import find_label_boxes
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.findings import LESION_LABEL, LIVER_LABEL, Lesion, Liver, Phase, Study
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.organ.seeds import NO_LIVER_MESSAGE
from energyseg.liver.organ.tissue import FAT_OR_AIR_BELOW_HU

LOCATION_SPACING_MM, MIN_RIGHT_OFFSET_MM, URINE_BELOW_HU = 4.0, 15.0, 25
BONE_ABOVE_HU, SKULL_DISTANCE_MM, MAX_BONE_FRACTION = 300, 9.0, 0.3
MIN_WHOLE_LIVER_ML = 300
MAX_LESION_GAP_MM = 5.0
MIN_MASK_CONTRAST_HU, MASK_SHELL_MM = 12.0, (1.0, 6.0)
LATTICE_TOLERANCE_VOXELS = 0.1
ADULT_LIVER_ML = (600, 4500)
MAX_TUMOUR_FRACTION, MIN_MAPPED_FRACTION, MIN_COVERED_FRACTION = 0.8, 0.95, 0.9


def validate_liver_location(ct: Volume, organ: Volume, has_portal_vein: bool) -> None:
    """Reject a brain, bladder or heart: as homogeneous as a liver, but located elsewhere."""
    slab = ct.crop((ct.grid.get_enclosing_box(organ.grid)[0], slice(None), slice(None)))
    hu = resample(slab, slab.grid.with_spacing(LOCATION_SPACING_MM), clip=(-200, 2 * BONE_ABOVE_HU))
    inside = resample_labels(organ, hu.grid).array
    if not inside.any():
        raise InputError(NO_LIVER_MESSAGE)
    distance = compute_signed_distance(inside, hu.spacing, SKULL_DISTANCE_MM + 1)
    shell_hu = hu.array[(distance > 0) & (distance < SKULL_DISTANCE_MM)]
    if shell_hu.size and (shell_hu > BONE_ABOVE_HU).mean() > MAX_BONE_FRACTION:
        raise InputError(f"{NO_LIVER_MESSAGE} The largest organ is enclosed in bone, like a brain.")
    # The last axis of a canonical grid points to the patient's left.
    body = inside | (hu.array > FAT_OR_AIR_BELOW_HU)
    right_offset_mm = (np.nonzero(body)[2].mean() - np.nonzero(inside)[2].mean()) * hu.spacing[2]
    volume_ml = np.count_nonzero(inside) * hu.grid.voxel_ml
    is_atypical = volume_ml < ADULT_LIVER_ML[0] or np.median(hu.array[inside]) < URINE_BELOW_HU
    is_too_small = volume_ml < MIN_WHOLE_LIVER_ML and not inside[[0, -1]].any()
    is_misplaced = right_offset_mm <= MIN_RIGHT_OFFSET_MM
    # A left remnant is small and central too, but it has a portal vein.
    if not has_portal_vein and (is_too_small or (is_atypical and is_misplaced)):
        raise InputError(NO_LIVER_MESSAGE)


def get_foreign_mask_warnings(
    scans: Sequence[Volume], lesions: Volume, source_grid: Grid
) -> list[CodedWarning]:
    """Detect a lesion mask of another scan that lies inside this liver.

    `lesions` was resampled from `source_grid` to the first scan. Neither test suffices alone:
    a true mask can be resampled, and a true lesion can be isodense.
    """
    if any(_is_on_lattice(source_grid, scan.grid) for scan in scans):
        return []
    if (box := find_bounding_box(lesions.array, MASK_SHELL_MM[1] / lesions.spacing)) is None:
        return []
    hu, mask = scans[0].array[box], lesions.array[box] > 0
    distance = compute_signed_distance(mask, lesions.spacing, MASK_SHELL_MM[1])
    is_tissue = hu > FAT_OR_AIR_BELOW_HU
    inside_hu = hu[mask & is_tissue]
    shell_hu = hu[(distance > MASK_SHELL_MM[0]) & (distance < MASK_SHELL_MM[1]) & is_tissue]
    if not (inside_hu.size and shell_hu.size):
        return []
    if (contrast_hu := abs(np.median(inside_hu) - np.median(shell_hu))) >= MIN_MASK_CONTRAST_HU:
        return []
    text = (
        "The lesion mask may belong to another scan: its voxel grid is not this scan's, and its "
        f"regions differ from the tissue around them by only {contrast_hu:.0f} HU. If it does, "
        "every lesion figure is wrong. Check its outline."
    )
    return [CodedWarning("foreign-lesion-mask", text)]


def _is_on_lattice(grid: Grid, scan: Grid) -> bool:
    """Return whether the voxel centres of `grid` are those of `scan`, in any order and extent."""
    indices = scan.to_indices([*grid.get_corners(), *grid.to_ras(np.eye(3))])
    return bool(np.abs(indices - indices.round()).max() < LATTICE_TOLERANCE_VOXELS)


def get_result_warnings(
    study: Study, structures: Volume, liver: Liver, lesions: Sequence[Lesion]
) -> tuple[CodedWarning, ...]:
    """Return the warnings that an edit of `structures` can change."""
    # The detector's lesions, which have a confidence, always lie in the liver.
    has_supplied_lesion = any(lesion.confidence is None for lesion in lesions)
    return (
        *get_liver_warnings(liver, study.phases),
        *get_coverage_warnings(study, structures),
        *(_get_detachment_warnings(structures) if has_supplied_lesion else ()),
    )


def get_coverage_warnings(study: Study, structures: Volume) -> list[CodedWarning]:
    scans = study.scans[1:]
    if not scans or not (liver := resample_labels(structures, scans[0].grid).array > 0).any():
        return []
    return [
        CodedWarning(
            "partial-phase-coverage",
            f"The {phase.name} scan covers only {fraction:.0%} of the liver. Check its phase; "
            "lesions outside it are classified without it.",
        )
        for phase, scan in zip(study.phases[1:], scans, strict=True)
        if (fraction := np.isfinite(scan.array[liver]).mean()) < MIN_COVERED_FRACTION
    ]


def find_detached_lesions(structures: Volume) -> list[int]:
    """Return the numbers of the lesions whose bounding box, with a margin, contains no liver."""
    labels, margin = structures.array, MAX_LESION_GAP_MM / structures.spacing
    return [
        label - LIVER_LABEL
        for label, box in find_label_boxes(labels, LESION_LABEL).items()
        if not (labels[expand_box(box, margin, labels.shape)] == LIVER_LABEL).any()
    ]


def _get_detachment_warnings(structures: Volume) -> list[CodedWarning]:
    numbers = list(map(str, find_detached_lesions(structures)))
    text = (
        f"These lesions lie apart from the liver, but count in its volume: {', '.join(numbers)}. "
        "Check that their outlines belong to this scan, and to the liver."
    )
    return [CodedWarning("detached-lesion", text)] if numbers else []


def get_liver_warnings(liver: Liver, phases: tuple[Phase, ...]) -> list[CodedWarning]:
    texts, phase_names = {}, [phase.name for phase in phases]
    if liver.truncated:
        texts["truncated-liver"] = "The scan's edge cuts the liver, so its true volume is larger."
    is_too_small = liver.volume_ml < ADULT_LIVER_ML[0] and not liver.truncated
    if is_too_small or liver.volume_ml > ADULT_LIVER_ML[1]:
        texts["unusual-liver-volume"] = (
            f"A liver of {liver.volume_ml:.0f} mL is unusual for an adult. "
            "Check the segmentation and the voxel size."
        )
    if liver.tumour_ml > MAX_TUMOUR_FRACTION * liver.volume_ml:
        texts["high-tumour-fraction"] = (
            f"Lesions fill {liver.tumour_ml / liver.volume_ml:.0%} of the liver. If you gave a "
            "lesion mask, check that it does not include the liver."
        )
    if "portal" not in phase_names:
        texts["no-portal-phase"] = (
            "No scan is in the portal venous phase. Lesions are then easier to miss, veins can "
            "be detected as lesions, and vessels and segments are less accurate."
        )
    arterial = [phase for phase in phases if phase.name == "arterial"]
    if arterial and all(phase.is_early_arterial for phase in arterial):
        texts["early-arterial-phase"] = (
            "The arterial phase is early, or does not cover the portal vein: its brightest vein is "
            f"at {arterial[0].portal_vein_hu:.0f} HU. Hyperenhancement that it does not show is "
            "unknown, not absent, so a LI-RADS category can be too low."
        )
    if len(set(phase_names)) < len(phase_names):
        texts["duplicate-phase"] = (
            f"Two scans have the same phase ({', '.join(phase_names)}), and signs were measured in "
            "the first that is not early arterial. If that is wrong, set the phases option."
        )
    if liver.segment_ml and sum(liver.segment_ml) < MIN_MAPPED_FRACTION * liver.volume_ml:
        texts["partial-segment-map"] = (
            f"The segment map covers only {sum(liver.segment_ml) / liver.volume_ml:.0%} of the "
            "liver, so segment and remnant volumes are too small."
        )
    elif 0 in liver.segment_ml and not liver.truncated:
        names = [name for name, ml in zip(SEGMENT_NAMES, liver.segment_ml, strict=True) if not ml]
        texts["absent-segments"] = (
            f"The liver has no tissue in these segments, as after a resection: {', '.join(names)}. "
            "If it is whole, check its outline. Borders in a remnant are less accurate."
        )
    return [CodedWarning(code, text) for code, text in texts.items()]
