from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import energyseg as es
from energyseg.image.resample import resample_labels
from energyseg.liver.findings import Phase, Study
from energyseg.liver.lesions.candidates import describe_candidates
from energyseg.liver.lesions.detection import Detection, has_reportable_size, refine_candidate
from energyseg.liver.lesions.extra_passes import (
    add_missed_lesions,
    merge_masses,
    merge_small_lesions,
)
from energyseg.liver.lesions.mrf import merge_fragments
from energyseg.liver.lesions.multiphase import select_across_phases
from energyseg.liver.lesions.saliency import SALIENCY_MAPS, compute_saliency
from energyseg.liver.models.candidate_scores import load_candidate_scores
from energyseg.liver.models.networks import DetailLogits
from energyseg.liver.organ.parenchyma import describe_parenchyma
from energyseg.liver.organ.roi import LiverRoi

K, J, I = np.ogrid[-48:48:1.5, -48:48:1.5, -48:48:1.5]  # noqa: E741
RADIUS = np.sqrt(K**2 + J**2 + I**2)
LIVER = RADIUS < 42
SCORES = load_candidate_scores()


def make_liver(mask, hu):
    noise = np.random.default_rng(0).normal(0, 8, LIVER.shape)
    scan = (np.where(LIVER, np.where(mask, hu, 110), -50) + noise).astype(np.float32)
    return scan, describe_parenchyma(es.Volume(scan, np.diag([1.5, 1.5, 1.5, 1])), LIVER)


@pytest.mark.parametrize("name", SALIENCY_MAPS)
@pytest.mark.parametrize("sign", [-1, 1])
def test_saliency_map_has_sign_of_lesion_and_is_zero_in_parenchyma(name, sign):
    saliency = compute_saliency(make_liver(RADIUS < 8, 110 + 40 * sign)[1], [name])
    assert sign * saliency[RADIUS < 4].mean() > 0.7
    assert np.abs(saliency[RADIUS > 20]).mean() < 0.05


@pytest.mark.parametrize(
    ("feature", "mask", "hu"),
    [
        ("tube", (K**2 + J**2 < 9) & (abs(I) < 25), 60),
        ("sheet", (abs(K) < 2) & (RADIUS < 14), 60),
        ("fat_or_bile", RADIUS < 6, -45),
        ("fat_or_bile", RADIUS < 8, -45),
        ("rim", (RADIUS > 39.5) & (J**2 + I**2 < 100) & (K > 0), 60),
        ("fat_or_bile", (K + 38) ** 2 + J**2 + I**2 < 14**2, 12),
    ],
)
def test_normal_structures_are_penalised(feature, mask, hu):
    def make_candidate(region, region_hu):
        scan, parenchyma = make_liver(region, region_hu)
        return describe_candidates(region & LIVER, scan, parenchyma, None, SCORES)[0]

    lesion, other = make_candidate(RADIUS < 8, 60), make_candidate(mask, hu)
    assert not any(lesion.features[name] for name in ("tube", "sheet", "rim", "fat_or_bile"))
    assert lesion.confidence > 0.8
    assert other.features[feature] >= 0.8 and other.confidence < lesion.confidence


def test_merge_fragments_closes_gaps_and_fills_holes():
    shell = (RADIUS < 15) & (RADIUS > 7) & (K != 0)
    merged = merge_fragments(shell, np.full(3, 1.5))
    assert merged[RADIUS < 13].all() and not merged[RADIUS > 15].any()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 4, 3), False), ((8, 4, 4), False), ((1, 7, 1), False), ((1, 6, 6), True)],
)
def test_lesion_under_4_mm_is_not_reportable(shape, expected):
    mask = es.Volume(np.ones(shape, bool), np.diag([0.7, 0.7, 2.5, 1]))
    assert has_reportable_size(mask) == expected


@pytest.mark.parametrize(
    ("phase_name", "contrast", "portal_state", "expected"),
    [
        ("arterial", 3, "normal", True),
        ("arterial", 3, "vein", False),
        ("arterial", 1, "normal", False),
        ("arterial", 1, "lesion", True),
        ("unenhanced", -3, "normal", False),
        ("unenhanced", -3, "uncovered", True),
    ],
)
def test_candidate_of_other_phase_needs_evidence(phase_name, contrast, portal_state, expected):
    scan, parenchyma = make_liver(RADIUS < 8, 160)
    (candidate,) = describe_candidates(
        RADIUS < 8, scan, parenchyma, np.full(scan.shape, 6.0), SCORES
    )
    make_volume = parenchyma.contrast.with_array
    # The vein is thinner than the candidate, and misaligned with it.
    vein = (portal_state == "vein") & ((K - 1.5) ** 2 + J**2 + 0 * I < 3.5**2)
    portal_hu = make_volume(np.where(portal_state == "uncovered", np.nan, scan))
    score = make_volume(np.full(scan.shape, 1.0 if portal_state == "lesion" else -1.0))
    phases = (Phase("portal", 160, 170, 110), Phase(phase_name, 0, 0, 0))
    labels = make_volume(vein.astype(np.uint8))
    study = Study(phases, (portal_hu,) * 2, make_volume(vein - 0.5), labels, labels, ())
    detections = [Detection([], score), Detection([replace(candidate, contrast=contrast)], score)]
    assert len(list(select_across_phases(detections, study, 0.5))) == expected


@pytest.mark.parametrize(
    ("mask", "vein_offset_mm", "expected"),
    [
        (RADIUS < 5, 0, False),
        (RADIUS < 5, 7, True),
        (RADIUS < 6.5, 0, True),
        ((K**2 + J**2 < 25) & (abs(I) < 12), 0, False),
    ],
)
def test_candidate_around_vein_is_rejected_unless_it_is_a_mass(mask, vein_offset_mm, expected):
    scan, parenchyma = make_liver(mask, 60)
    candidates = describe_candidates(mask, scan, parenchyma, np.full(scan.shape, 6.0), SCORES)
    vein = (K - vein_offset_mm) ** 2 + J**2 + 0 * I < 2**2
    hu, score, labels = map(parenchyma.contrast.with_array, (scan, vein - 0.5, vein.astype("u1")))
    study = Study((Phase("portal", 160, 170, 110),), (hu,), score, labels, labels, ())
    assert len(list(select_across_phases([Detection(candidates, score)], study, 0.5))) == expected


@pytest.mark.parametrize(
    ("radius_mm", "coarse_logit", "fine_radius_mm", "is_added"),
    [(15, 4, 0, True), (15, 4, 6, True), (15, 4, 12, False), (15, 1.5, 0, False), (7, 4, 0, False)],
)
def test_second_pass_adds_only_large_confident_undetected_masses(
    radius_mm, coarse_logit, fine_radius_mm, is_added
):
    fine = es.Volume(np.where(fine_radius_mm > RADIUS, 5.0, -5.0), np.diag([1.5, 1.5, 1.5, 1]))
    merged = merge_masses(fine, np.where(radius_mm > RADIUS, coarse_logit, -5.0), LIVER)
    assert np.array_equal(merged.array > 0, (radius_mm if is_added else fine_radius_mm) > RADIUS)


@pytest.mark.parametrize(
    ("radius_mm", "first_logit", "is_added"), [(8, -2.0, True), (18, -2.0, False), (8, -9.0, False)]
)
def test_second_network_adds_small_lesions_unless_rejected(radius_mm, first_logit, is_added):
    undetected = es.Volume(np.full(RADIUS.shape, first_logit), np.diag([1.5, 1.5, 1.5, 1]))
    merged = merge_small_lesions(undetected, np.where(radius_mm > RADIUS, 5.0, -5.0), LIVER)
    assert np.array_equal(merged.array > 0, (radius_mm > RADIUS) & is_added)


@pytest.mark.parametrize("vein_radius_mm", [0, 3])
def test_second_network_adds_no_lesion_around_a_vein(vein_radius_mm):
    hu = es.Volume(np.where(RADIUS < 5, 60.0, 100.0), np.diag([1.5, 1.5, 1.5, 1]))
    veins = hu.with_array(np.where(vein_radius_mm > RADIUS, 5.0, -5.0)[None])
    roi = LiverRoi(hu, None, hu.with_array(0 * hu.array - 1), veins)
    networks = SimpleNamespace(
        predict_detail=lambda coarse, _: DetailLogits(coarse, 0 * coarse - 5, None),
        predict_small_lesions=lambda cropped, _: np.where(cropped < 80, 5.0, -5.0),
    )
    logits = add_missed_lesions(roi, hu.with_array(LIVER), networks).lesion_logits.array
    assert (logits > 0).any() == (vein_radius_mm == 0)


@pytest.mark.parametrize(("mass_hu", "expected"), [(98, True), (110, False)])
def test_second_pass_amplifies_a_faint_mass_and_not_the_noise(mass_hu, expected):
    def predict_detail(hu, liver_hu):
        return DetailLogits(hu, np.where((hu > 80) & (hu < liver_hu - 15), 5.0, -5.0), None)

    scan, parenchyma = make_liver(RADIUS < 15, mass_hu)
    hu, liver, logits = map(parenchyma.contrast.with_array, (scan, LIVER, 0 * scan - 5))
    networks = SimpleNamespace(predict_detail=predict_detail, predict_small_lesions=lambda *_: None)
    detected = (
        add_missed_lesions(LiverRoi(hu, None, logits), liver, networks).lesion_logits.array > 0
    )
    assert (detected[RADIUS < 12].mean() > 0.8) == expected and not detected[RADIUS > 19].any()


@pytest.mark.parametrize("core_radius_mm", [0, 1])
def test_candidate_keeps_its_mask_if_the_contour_collapses(core_radius_mm):
    scan, parenchyma = make_liver(RADIUS < 3, 100)
    (candidate,) = describe_candidates(RADIUS < 3, scan, parenchyma, 0 * scan, SCORES)
    ct, liver, score = map(
        parenchyma.contrast.with_array, (scan, LIVER, np.where(core_radius_mm > RADIUS, 3.0, -3.0))
    )
    lesion = refine_candidate(candidate, score, liver, lambda grid: resample_labels(ct, grid))
    assert lesion.array.sum() == candidate.mask.sum()
