import inspect
import json
from dataclasses import asdict

import numpy as np
import pytest

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.findings import Lesion, Liver, Remnant
from energyseg.liver.morphometry import measure_lesion
from energyseg.liver.phantom import CYST, HCC, METASTASIS, generate_abdomen
from energyseg.methods import parse_options
from helpers.volumes import make_sphere_mask

COARSE = (3, 2, 2)


def compute_scores(findings, truth):
    labels = resample_labels(findings.labels, truth.grid).array
    return compute_dice(labels, truth.array), compute_dice(labels == 2, truth.array == 2)


def test_liver_and_lesions_are_segmented_and_measured(portal, portal_findings):
    liver, lesions = compute_scores(portal_findings, portal[1])
    assert liver > 0.96 and lesions > 0.85
    assert portal_findings.labels.grid.matches(portal[0].grid) and portal_findings.warnings == ()
    assert portal_findings.liver.median_hu == pytest.approx(114, abs=2)
    for lesion, expected in zip(portal_findings.lesions, (HCC, METASTASIS, CYST), strict=True):
        assert lesion.centroid_ras == pytest.approx(expected.centre_ras, abs=2)
        assert lesion.confidence > 0.8
        assert np.cbrt(6000 / np.pi * lesion.volume_ml) == pytest.approx(
            2 * expected.radius_mm, abs=2
        )
        # On 2 mm pixels, the longest diameter of the true label exceeds that of its sphere.
        sphere = make_sphere_mask(portal[1], expected.radius_mm + 2, expected.centre_ras)
        mask = portal[1].with_array(sphere & (portal[1].array == 2))
        assert lesion.diameter_mm == pytest.approx(
            measure_lesion(mask, mask, 1).diameter_mm, abs=3.5
        )


def test_segments_and_vessels_partition_the_liver(portal_findings):
    labels = portal_findings.labels.array
    assert np.array_equal(portal_findings.couinaud.array > 0, labels > 0)
    assert set(np.unique(labels[portal_findings.vessels.array > 0])) == {1}
    assert sum(portal_findings.liver.segment_ml) == pytest.approx(portal_findings.liver.volume_ml)
    assert portal_findings.liver.tumour_ml == pytest.approx(
        sum(lesion.volume_ml for lesion in portal_findings.lesions)
    )
    hcc, metastasis, cyst = (lesion.segment for lesion in portal_findings.lesions)
    assert hcc in (5, 8) and metastasis in (6, 7) and cyst in (2, 3, 4)


def test_single_phase_classifies_only_cysts(portal_findings):
    assert [lesion.type for lesion in portal_findings.lesions] == ["indeterminate"] * 2 + ["cyst"]
    assert portal_findings.lesions[0].diagnosis.reason == "too few phases"


def test_analysis_without_priors_finds_liver_and_lesions(portal):
    liver, lesions = compute_scores(es.liver.analyse(portal[0], priors="none"), portal[1])
    assert liver > 0.9 and lesions > 0.75


@pytest.mark.parametrize("priors", ["learned", "none"])
def test_healthy_liver_has_no_lesions(priors):
    assert (
        es.liver.analyse(generate_abdomen(spacing_mm=COARSE, lesions=())[0], priors=priors).lesions
        == ()
    )


def test_hyperdense_lesion_is_detected_in_arterial_phase():
    ct, truth = generate_abdomen("arterial", COARSE, [HCC])
    findings = es.liver.analyse(ct)
    assert compute_scores(findings, truth)[1] > 0.75
    assert findings.phases == ("arterial",) and findings.warnings[0].code == "no-portal-phase"


def test_result_is_invariant_to_liver_enhancement(portal):
    ct, truth = portal
    brighter = ct.with_array(ct.array + 60 * (truth.array > 0))
    liver, lesions = compute_scores(es.liver.analyse(brighter), truth)
    assert liver > 0.96 and lesions > 0.85


def test_result_is_invariant_to_axis_order_and_dtype(portal, portal_findings):
    ct = portal[0]
    origin = ct.grid.to_ras([0, ct.array.shape[1] - 1, 0])
    array = ct.array[:, ::-1].transpose(2, 0, 1).astype(np.float64)
    steps = (ct.grid.steps * [[1], [-1], [1]])[[2, 0, 1]]
    permuted = es.Volume(array, es.Grid.from_steps(array.shape, steps, origin).affine)
    array.flags.writeable = False
    findings = es.liver.analyse(permuted)
    assert findings.labels.grid.matches(permuted.grid)
    assert min(compute_scores(findings, portal_findings.labels)) > 0.999
    assert findings.lesions[0].diameter_mm == pytest.approx(
        portal_findings.lesions[0].diameter_mm, abs=0.1
    )


def test_gantry_tilt_preserves_volumes(portal, portal_findings):
    ct, truth = portal
    affine = ct.affine.copy()
    affine[1, 2] = 0.8
    affine[1, 3] -= 30
    tilted = resample(ct, es.Grid(ct.grid.shape, affine), fill_value=-1000)
    findings = es.liver.analyse(tilted)
    assert findings.labels.grid.matches(tilted.grid) and compute_scores(findings, truth)[0] > 0.95
    assert findings.liver.volume_ml == pytest.approx(portal_findings.liver.volume_ml, rel=0.02)


def test_truncated_liver_and_nonfinite_voxels_are_reported(portal):
    ct, truth = (volume.crop(np.s_[:45, :, :]) for volume in portal)
    array = ct.array.astype(np.float32)
    array[0, 0, :7] = np.nan
    findings = es.liver.analyse(ct.with_array(array))
    nonfinite, truncated, *_ = findings.warnings
    assert nonfinite.code == "nonfinite-voxels" and "7 NaN" in nonfinite
    assert findings.study.warnings == (nonfinite,)
    assert findings.liver.truncated and truncated.code == "truncated-liver"
    assert compute_scores(findings, truth)[0] > 0.96


def test_supplied_liver_mask_is_kept(portal):
    ct, truth = portal
    findings = es.liver.analyse(ct, liver_mask=truth)
    liver, lesions = compute_scores(findings, truth)
    assert liver == 1 and lesions > 0.85


def test_supplied_lesion_mask_is_kept_and_may_be_empty(portal):
    ct, truth = portal
    findings = es.liver.analyse(ct, lesion_mask=truth.with_array(truth.array == 2))
    assert compute_scores(findings, truth)[1] == 1
    assert [lesion.confidence for lesion in findings.lesions] == [None] * 3
    empty = truth.with_array(truth.array * 0)
    assert es.liver.analyse(ct, liver_mask=truth, lesion_mask=empty).lesions == ()


def test_supplied_segment_map_determines_remnant(portal):
    ct, truth = portal
    halves = np.full(truth.array.shape, 7, np.uint8)
    halves[..., 80:] = 2
    masks = {"liver_mask": truth, "lesion_mask": truth.with_array(truth.array == 2)}
    findings = es.liver.analyse(ct, segment_map=truth.with_array(halves), resect="VII, 8", **masks)
    healthy = truth.array == 1
    assert findings.remnant.volume_ml == pytest.approx(healthy[..., 80:].sum() * ct.grid.voxel_ml)
    assert findings.remnant.percent == pytest.approx(100 * healthy[..., 80:].sum() / healthy.sum())
    with pytest.raises(es.InputError, match="1 to 8"):
        findings.liver.remnant([9])
    partial = es.liver.analyse(ct, segment_map=truth.with_array(halves * (halves == 7)), **masks)
    assert partial.warnings[0].code == "partial-segment-map"


def test_higher_sensitivity_detects_more_lesions():
    sizes = [((92, -42, 26), 4, 84), ((98, 36, -4), 5, 99), ((60, 0, 50), 7, 104)]
    sizes += [((75, 0, 10), 8, 98), ((105, 0, 0), 6, 94), ((80, -25, -10), 10, 102)]
    faint = [type(CYST)(centre, radius, (hu,) * 4) for centre, radius, hu in sizes]
    ct = generate_abdomen(spacing_mm=COARSE, lesions=faint)[0]
    few, many = (len(es.liver.analyse(ct, sensitivity=s).lesions) for s in (0.0, 1.0))
    assert few < many


def test_progress_is_monotonic_and_cancellable(portal, portal_analysis):
    fractions = [update.fraction for update in portal_analysis[1]]
    assert np.diff(fractions).min() > -1e-9 and fractions[-1] == 1

    def cancel(update):
        if update.fraction > 0:
            raise es.Cancelled

    with pytest.raises(es.Cancelled):
        es.liver.analyse(portal[0], progress=cancel)


def test_analyse_declares_and_documents_every_option():
    options = parse_options(es.liver.analyse)
    assert {name: o.default for name, o in options.items()} == asdict(es.liver.resolve_options({}))
    assert all(option.help for option in options.values())
    assert "sensitivity : float, default 0.5, 0 to 1" in inspect.getdoc(es.liver.analyse)


def test_prepare_study_and_measure_equal_analysis_with_supplied_masks(portal, portal_findings):
    ct, structures = portal[0], portal_findings.structures
    expected = es.liver.analyse(
        ct,
        liver_mask=structures.with_array(structures.array > 0),
        lesion_mask=structures.with_array(structures.array > 1),
        resect="5",
    )
    study = es.liver.prepare_study(ct, structures=structures)
    findings = es.liver.measure(ct, structures, study, expected.options)
    assert (findings.liver, findings.lesions) == (expected.liver, expected.lesions)
    assert findings.remnant == expected.remnant and len(findings.lesions) == 3


def test_measure_rejects_invalid_structures(portal, portal_findings):
    structures, study = portal_findings.structures, portal_findings.study
    for invalid, cause in [
        (structures.crop(np.s_[5:, :, :]), "grid of ct"),
        (structures.with_array(structures.array * 0), "liver is empty"),
        (structures.with_array(structures.array * 2), "no liver outside the lesions"),
    ]:
        with pytest.raises(es.InputError, match=cause):
            es.liver.measure(portal[0], invalid, study, portal_findings.options)


def test_findings_keep_their_types_through_json(portal_findings):
    liver, lesion = portal_findings.liver, portal_findings.lesions[0]
    for cls, value in ((Liver, liver), (Lesion, lesion), (Remnant, liver.remnant([2, 3]))):
        assert cls.from_dict(json.loads(json.dumps(asdict(value))) | {"review": "open"}) == value


def test_touching_lesions_with_different_labels_stay_separate(portal):
    ct, truth = portal
    instances = np.zeros(ct.grid.shape, np.int16)
    k, j, i = ct.grid.to_indices(HCC.centre_ras).round().astype(int)
    instances[k : k + 3, j : j + 4, i : i + 6] = [3, 3, 3, 3, 5, 5]
    findings = es.liver.analyse(ct, liver_mask=truth, lesion_mask=ct.with_array(instances))
    voxel_counts = [lesion.volume_ml / ct.grid.voxel_ml for lesion in findings.lesions]
    assert voxel_counts == pytest.approx([48, 24])
