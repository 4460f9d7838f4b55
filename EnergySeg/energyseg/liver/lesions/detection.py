"""Lesion detection in one phase: saliency, MRF, false-positive rejection, contour refinement."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.resample import resample
from energyseg.liver.lesions import mrf
from energyseg.liver.lesions.candidates import MIN_SIZE_MM, Candidate, describe_candidates
from energyseg.liver.lesions.saliency import SALIENCY_MAPS, compute_saliency
from energyseg.liver.models.candidate_scores import CandidateScores
from energyseg.liver.morphometry import has_min_diameter
from energyseg.liver.organ.parenchyma import Parenchyma, describe_parenchyma
from energyseg.liver.organ.roi import LiverRoi
from energyseg.segment.level_set.refinement import refine_contour

CONTOUR_RADIUS_MM, CONTOUR_SMOOTHNESS_MM, CONTOUR_SHIFT_MM = 8.0, 0.5, 3.0
MAX_UNARY_FORCE, DISTANCE_PENALTY_PER_MM = 3.0, 0.2
# Outward forces: saliency alone underestimates a lesion's extent, and the logits overestimate it.
SALIENCY_FORCE, LOGIT_FORCE = 0.5, -0.5
MIN_CONFIDENCE = (0.62, 0.04)  # at sensitivity 0 and 1
MAX_VESSEL_FRACTION = 0.6


@dataclass(frozen=True)
class Detection:
    """The candidates of one phase, and the unary score of the MRF that produced them."""

    candidates: list[Candidate]
    unary_score: Volume


def detect_candidates(
    roi: LiverRoi,
    liver: Array,
    sensitivity: float,
    scores: CandidateScores,
    map_names: Iterable[str] = SALIENCY_MAPS,
) -> Detection:
    hu, parenchyma = roi.hu, describe_parenchyma(roi.hu, liver)
    logits = None if roi.lesion_logits is None else roi.lesion_logits.array
    saliency = compute_saliency(parenchyma, map_names)
    unary_score = mrf.compute_unary_score(saliency, logits, sensitivity)
    candidates = find_candidates(hu, parenchyma, saliency, logits, unary_score, scores)
    return Detection(candidates, hu.with_array(unary_score))


def find_candidates(
    hu: Volume,
    parenchyma: Parenchyma,
    saliency: Array,
    logits: Array | None,
    unary_score: Array,
    scores: CandidateScores,
) -> list[Candidate]:
    regions = mrf.cut_lesions(parenchyma, unary_score)
    if logits is None:
        regions = mrf.remove_thin_structures(regions, saliency, hu.spacing)
    regions = mrf.merge_fragments(regions, hu.spacing) & parenchyma.liver
    return describe_candidates(regions, hu.array, parenchyma, logits, scores)


def select_candidates(
    candidates: list[Candidate], vessels: Array, sensitivity: float
) -> list[Candidate]:
    min_confidence = MIN_CONFIDENCE[0] + sensitivity * (MIN_CONFIDENCE[1] - MIN_CONFIDENCE[0])
    return [
        candidate
        for candidate in candidates
        if candidate.confidence >= min_confidence
        and vessels[candidate.box][candidate.mask].mean() < MAX_VESSEL_FRACTION
    ]


def has_reportable_size(lesion: Volume) -> bool:
    """Test the final mask: refinement can shrink a candidate, or split fragments off it."""
    volume_mm3 = np.count_nonzero(lesion.array) * lesion.spacing.prod()
    return volume_mm3 >= np.pi / 6 * MIN_SIZE_MM**3 and has_min_diameter(lesion, MIN_SIZE_MM)


def refine_candidate(
    candidate: Candidate,
    unary_score: Volume,
    liver: Volume,
    resample_scan: Callable[[Grid], Volume],
) -> Volume | None:
    """Return the candidate's refined mask on a crop of the grid of `liver`; None if it is empty."""
    score = unary_score.crop(candidate.box)
    box = liver.grid.get_inscribed_box(score.grid)
    in_liver = liver.array[box]
    if not in_liver.any():
        return None
    ct = resample_scan(liver.grid.crop(box))
    distance = compute_signed_distance(candidate.mask, score.spacing, CONTOUR_SHIFT_MM + 2)
    force = score.array.clip(-MAX_UNARY_FORCE, MAX_UNARY_FORCE)
    force += SALIENCY_FORCE if candidate.logit is None else LOGIT_FORCE
    initial_phi = resample(score.with_array(distance), ct.grid)
    contour = refine_contour(
        ct,
        initial_phi,
        radius_mm=CONTOUR_RADIUS_MM,
        smoothness_mm=CONTOUR_SMOOTHNESS_MM,
        max_shift_mm=CONTOUR_SHIFT_MM,
        # A solid tumour extends beyond its hypodense part; a cyst ends at half its edge contrast.
        distance_penalty=0 if candidate.is_cystic else DISTANCE_PENALTY_PER_MM,
        prior_force=0 if candidate.is_cystic else score.with_array(force),
        free=in_liver,
    )
    mask = (contour.phi < 0) & in_liver
    # The curvature term can collapse a faint lesion; that is no evidence against it.
    if not has_reportable_size(ct.with_array(mask)):
        mask = (initial_phi.array < 0) & in_liver
    return ct.with_array(mask) if mask.any() else None
