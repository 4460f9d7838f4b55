"""The sequence of stages of the liver analysis."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Grid, Volume, get_nonzero_box
from energyseg.image.morphology import iter_components
from energyseg.image.resample import resample_labels
from energyseg.liver.assessment import measure_findings
from energyseg.liver.findings import LIVER_LABEL, Findings, Study
from energyseg.liver.inputs import prepare_inputs
from energyseg.liver.lesions.detection import Detection, has_reportable_size
from energyseg.liver.lesions.extra_passes import add_missed_lesions
from energyseg.liver.lesions.multiphase import detect_in_phases, fuse_lesions, get_confident_mask
from energyseg.liver.masks import MaskInput
from energyseg.liver.models.candidate_scores import load_candidate_scores
from energyseg.liver.models.networks import load_networks
from energyseg.liver.options import LiverOptions
from energyseg.liver.organ.roi import extract_liver_roi, resample_mask_by_coverage
from energyseg.liver.organ.segmentation import segment_liver
from energyseg.liver.phases.acquisitions import align_phases
from energyseg.liver.phases.study import build_study

MAX_LESION_COUNT = 1000
# The time to align one more phase, relative to that of segmenting the liver.
RELATIVE_ALIGNMENT_TIME = 0.6


def run_analysis(
    scans: list[Volume],
    liver_mask: MaskInput | None,
    lesion_mask: MaskInput | None,
    segment_map: MaskInput | None,
    options: LiverOptions,
    progress: Progress,
) -> Findings:
    progress = progress.start_stage(0, 1, "Checking the scans")
    inputs = prepare_inputs(scans, liver_mask, lesion_mask, segment_map, options)
    ct, canonical_ct = scans[0], inputs.scans[0]
    networks, scores = load_networks(options.priors), load_candidate_scores(options.priors)

    liver_fraction = 0.75 / (1 + RELATIVE_ALIGNMENT_TIME * (len(scans) - 1))
    if inputs.liver is None:
        stage = progress.start_stage(0.03, liver_fraction, "Finding the liver")
        liver, roi = segment_liver(canonical_ct, networks, stage)
    else:
        liver = _resample_cropped(inputs.liver, canonical_ct.grid)
        roi = extract_liver_roi(canonical_ct, liver, networks)
    stage = progress.start_stage(liver_fraction, 0.75)
    acquisitions, warnings = align_phases(inputs, liver, roi, networks, stage)

    progress.start_stage(0.75, 0.85, "Finding lesions, vessels and segments")
    if inputs.lesions is None:

        @cache
        def detect() -> list[Detection]:
            """Runs within `build_study`, where the extra passes overlap with the anatomy."""
            reference = replace(acquisitions[0], roi=add_missed_lesions(roi, liver, networks))
            return detect_in_phases([reference, *acquisitions[1:]], options.sensitivity, scores)

        study = build_study(
            acquisitions, lambda: get_confident_mask(detect()), inputs.segments, warnings, networks
        )
        stage = progress.start_stage(0.85, 0.92, "Outlining lesions")
        lesions = fuse_lesions(acquisitions, detect(), study, liver, options.sensitivity, stage)
    else:
        lesions = inputs.lesions
        roi_lesions = resample_mask_by_coverage(lesions.with_array(lesions.array > 0), roi.hu.grid)
        study = build_study(acquisitions, lambda: roi_lesions, inputs.segments, warnings, networks)

    progress.start_stage(0.92, 1, "Measuring")
    liver = inputs.liver or _resample_cropped(liver, ct.grid)
    if inputs.lesions is None:
        lesions = liver.with_array(resample_labels(lesions, liver.grid).array * liver.array)
    structures, confidences = _label_structures(ct.grid, liver, lesions, inputs.lesions is not None)
    findings = measure_findings(ct, structures, study, options, confidences, {})
    progress(1.0)
    return findings


def run_preparation(
    scans: list[Volume],
    structures: Volume,
    segment_map: MaskInput | None,
    options: LiverOptions,
    progress: Progress,
) -> Study:
    progress = progress.start_stage(0, 1, "Checking the scans")
    lesion_mask = structures.with_array(structures.array > LIVER_LABEL)
    liver_mask = structures.with_array(structures.array > 0)
    inputs = prepare_inputs(scans, liver_mask, lesion_mask, segment_map, options)
    assert inputs.liver is not None and inputs.lesions is not None
    liver = _resample_cropped(inputs.liver, inputs.scans[0].grid)
    roi = extract_liver_roi(inputs.scans[0], liver, None)
    acquisitions, warnings = align_phases(inputs, liver, roi, None, progress.start_stage(0.1, 0.8))
    progress.start_stage(0.8, 1, "Finding vessels and segments")
    roi_lesions = resample_mask_by_coverage(inputs.lesions, roi.hu.grid)
    study = build_study(acquisitions, lambda: roi_lesions, inputs.segments, warnings, None)
    progress(1.0)
    return study


def _resample_cropped(mask: Volume, grid: Grid) -> Volume:
    """Resample a non-empty mask to the crop of `grid` that encloses it."""
    cropped = mask.crop(get_nonzero_box(mask.array))
    return resample_labels(cropped, grid.crop(grid.get_enclosing_box(cropped.grid)))


def _iter_lesions(lesions: Volume, split_by_value: bool) -> Iterator[tuple[Volume, Array]]:
    """Yield a crop of `lesions` and a mask for each 26-connected component."""
    for box, mask in iter_components(lesions.array):
        cropped = lesions.crop(box)
        if not split_by_value:
            yield cropped, mask
            continue
        for value in np.unique(cropped.array[mask]):
            for instance_box, instance in iter_components(mask & (cropped.array == value)):
                yield cropped.crop(instance_box), instance


def _label_structures(
    grid: Grid, liver: Volume, lesions: Volume, is_supplied: bool
) -> tuple[Volume, dict[int, float]]:
    """Return the structures, with lesions numbered by descending volume, and their confidences.

    `lesions` contains the supplied instance labels, or the detector's confidence in percent.
    """
    components = []
    for cropped, mask in _iter_lesions(lesions, split_by_value=is_supplied):
        if is_supplied or has_reportable_size(cropped.with_array(mask)):
            components.append((cropped, mask))
        if len(components) > MAX_LESION_COUNT:
            raise InputError(
                f"There are over {MAX_LESION_COUNT} separate lesions. If you gave a lesion mask, "
                "check that it is the right file, and remove its small components."
            )
    components.sort(key=lambda component: -component[1].sum())

    structures = np.zeros(grid.shape, np.min_scalar_type(LIVER_LABEL + len(components)))
    structures[grid.get_enclosing_box(liver.grid)] = liver.array
    confidences = {}
    for number, (cropped, mask) in enumerate(components, 1):
        structures[grid.get_enclosing_box(cropped.grid)][mask] = LIVER_LABEL + number
        confidences[number] = int(cropped.array[mask].max()) / 100
    return Volume(structures, grid.affine), {} if is_supplied else confidences
