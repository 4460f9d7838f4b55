"""All measurements, signs and diagnoses of a segmented liver."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Box, Volume, expand_box, find_bounding_box
from energyseg.image.morphology import find_label_boxes
from energyseg.image.parallel import run_in_parallel
from energyseg.image.resample import resample_labels
from energyseg.io import get_dicom_series
from energyseg.liver.anatomy.location import (
    VesselLocator,
    count_segment_iv_voxels,
    find_portal_plane,
    rank_segments,
)
from energyseg.liver.anatomy.vein_map import resample_veins
from energyseg.liver.diagnosis.enhancement import SHELL_MM, LesionZones, measure_phase
from energyseg.liver.diagnosis.features import extract_signs
from energyseg.liver.diagnosis.multiplicity import classify_lesions
from energyseg.liver.diagnosis.signs import SignCorrections, Signs
from energyseg.liver.findings import (
    LESION_LABEL,
    LIVER_LABEL,
    Findings,
    Lesion,
    Liver,
    ParenchymaState,
    Study,
)
from energyseg.liver.morphometry import measure_lesion, measure_liver
from energyseg.liver.options import SEGMENT_NAMES, LiverOptions
from energyseg.liver.organ.roi import resample_mask_by_coverage
from energyseg.liver.validation import get_result_warnings

STEATOSIS_BELOW_HU, IRON_OVERLOAD_ABOVE_HU = 40.0, 75.0
# Without this shift, floating-point rounding would assign voxels that lie on a segment border.
TIE_BREAK_VOXELS = (1e-3,) * 3


def measure_findings(
    ct: Volume,
    structures: Volume,
    study: Study,
    options: LiverOptions,
    confidences: Mapping[int, float],
    corrections: SignCorrections,
) -> Findings:
    if not structures.grid.matches(ct.grid):
        raise InputError("structures must lie on the grid of ct. Resample it to that grid first.")
    box = find_bounding_box(structures.array)
    if box is None:
        raise InputError("The liver is empty, so there is nothing to measure.")
    cropped = structures.crop(box).with_array(np.ascontiguousarray(structures.array[box]))
    is_parenchyma = cropped.array == LIVER_LABEL
    if not is_parenchyma.any():
        raise InputError(
            "There is no liver outside the lesions. Check the liver mask, and that the lesion "
            "mask contains only lesions."
        )
    couinaud, vessels = (np.zeros(ct.grid.shape, np.uint8) for _ in range(2))

    def map_veins() -> Array:
        veins = resample_veins(study, ct.grid)
        np.logical_and(veins[box], is_parenchyma, out=vessels[box].view(bool))
        return veins

    veins, (couinaud[box], liver, lesions) = run_in_parallel(
        map_veins, partial(_measure_structures, ct, cropped, study, confidences)
    )
    warnings = (*study.warnings, *get_result_warnings(study, structures, liver, lesions))
    label_maps = (structures, ct.with_array(couinaud), ct.with_array(vessels), ct.with_array(veins))
    classified = classify_lesions(lesions, options.at_risk, corrections)
    return Findings(*label_maps, liver, classified, study, warnings, options, get_dicom_series(ct))


def _measure_structures(
    ct: Volume, structures: Volume, study: Study, confidences: Mapping[int, float]
) -> tuple[Array, Liver, list[Lesion]]:
    """Return the segments on the grid of `structures`, a crop of `ct`, and the measurements."""
    labels = structures.array
    segments = Volume(study.segments.array, study.segments.grid.shift(TIE_BREAK_VOXELS).affine)
    couinaud, context = run_in_parallel(
        lambda: resample_labels(segments, structures.grid).array * (labels > 0),
        lambda: _LesionContext(structures, study),
    )

    def measure_labelled_lesion(label: int, box: Box) -> Lesion:
        mask, number = structures.crop(box).with_array(labels[box] == label), label - LIVER_LABEL
        lesion = measure_lesion(ct, mask, number, confidences.get(number))
        lesion_couinaud = mask.with_array(couinaud[box])
        numbers, names = rank_segments(lesion_couinaud, mask.array, context.portal_plane_mm)
        return context.describe_lesion(replace(lesion, segments=numbers, segment_names=names), mask)

    lesion_boxes = find_label_boxes(labels, LESION_LABEL)
    liver, *lesions = run_in_parallel(
        partial(_measure_whole_liver, ct, structures, couinaud, study, context.portal_plane_mm),
        *(partial(measure_labelled_lesion, label, box) for label, box in lesion_boxes.items()),
    )
    return couinaud, liver, lesions


class _LesionContext:
    """The parenchyma and the distance to large vessels, on the study's grid."""

    def __init__(self, structures: Volume, study: Study) -> None:
        self.study, self.grid = study, study.vessel_score.grid
        labels = resample_labels(structures, self.grid).array
        liver = labels == LIVER_LABEL
        vessels = (study.vessel_score.array > 0) & liver
        self.parenchyma = liver & ~vessels
        self.vessel_locator = VesselLocator(study)
        self.portal_plane_mm = find_portal_plane(study, labels > 0)

    def describe_lesion(self, lesion: Lesion, mask: Volume) -> Lesion:
        """Add the enhancement, the signs and the vessel distance."""
        grid, spacing = self.grid, self.grid.spacing
        box = expand_box(grid.get_enclosing_box(mask.grid), SHELL_MM[1] / spacing, grid.shape)
        parenchyma = self.parenchyma[box]
        inside = resample_mask_by_coverage(mask, grid.crop(box)) if parenchyma.size else None
        if inside is None or not inside.any():
            return replace(lesion, signs=Signs(diameter_mm=lesion.diameter_mm))
        zones = LesionZones(inside, parenchyma & ~inside, spacing)
        phases = {}
        scans = zip(self.study.phases, self.study.scans, strict=True)
        # Of two arterial scans, the late one shows hyperenhancement best.
        for phase, scan in sorted(scans, key=lambda pair: pair[0].is_early_arterial):
            if phase.name not in phases and (stats := measure_phase(zones, scan.array[box], phase)):
                phases[phase.name] = stats
        distance_mm, vessel_name = self.vessel_locator.find_nearest(box, inside)
        return replace(
            lesion,
            vessel_distance_mm=distance_mm,
            nearest_vessel=vessel_name,
            enhancement=tuple(stats.to_enhancement(name) for name, stats in phases.items()),
            signs=extract_signs(zones, phases, lesion.diameter_mm),
        )


def _measure_whole_liver(
    ct: Volume, structures: Volume, couinaud: Array, study: Study, portal_plane_mm: float
) -> Liver:
    tumour, voxel_ml = structures.array > LIVER_LABEL, structures.grid.voxel_ml

    def measure_segments(labels: Array) -> tuple[float, ...]:
        numbers = range(1, len(SEGMENT_NAMES) + 1)
        return tuple(int(np.count_nonzero(labels == number)) * voxel_ml for number in numbers)

    segment_iv_counts = count_segment_iv_voxels(structures.with_array(couinaud), portal_plane_mm)
    tumour_segments = structures.with_array(couinaud * tumour)
    segment_iv_tumour_counts = count_segment_iv_voxels(tumour_segments, portal_plane_mm)
    unenhanced = next((phase for phase in study.phases if phase.name == "unenhanced"), None)
    return replace(
        measure_liver(ct, structures, structures.with_array(tumour)),
        tumour_ml=int(np.count_nonzero(tumour)) * voxel_ml,
        segment_ml=measure_segments(couinaud),
        segment_tumour_ml=measure_segments(couinaud[tumour]),
        segment_iv_ml=tuple(count * voxel_ml for count in segment_iv_counts),
        segment_iv_tumour_ml=tuple(count * voxel_ml for count in segment_iv_tumour_counts),
        parenchyma=None if unenhanced is None else _classify_parenchyma(unenhanced.liver_hu),
    )


def _classify_parenchyma(unenhanced_hu: float) -> ParenchymaState:
    if unenhanced_hu < STEATOSIS_BELOW_HU:
        return "fatty"
    return "iron-laden" if unenhanced_hu > IRON_OVERLOAD_ABOVE_HU else "normal"
