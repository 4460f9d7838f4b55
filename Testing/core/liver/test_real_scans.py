"""The liver analysis on a few real scans. The benchmarks measure it on all of them."""

from functools import reduce

import numpy as np
import pytest

import energyseg as es
from energyseg.image.morphology import dilate_mask
from energyseg.image.resample import resample_labels
from helpers import scan_variants
from helpers.scan_variants import score_analysis


@pytest.fixture(scope="module")
def case(data):
    ct, labels = (es.read(data / f"liver/ircad_13/{name}.nii.gz") for name in ("ct", "labels"))
    return ct, labels, score_analysis(ct, labels)[0]


@pytest.mark.parametrize(
    "variants",
    [
        (scan_variants.extend_trunk, scan_variants.rotate_grid),
        (scan_variants.apply_shear, scan_variants.reorder_axes, scan_variants.add_noise),
    ],
    ids=["extended and rotated", "sheared, reordered and noisy"],
)
def test_scan_variants_keep_liver_dice_and_large_lesions(case, variants):
    ct, labels, baseline_dice = case
    scan = reduce(lambda scan, variant: variant(scan), variants, ct)
    dice, detected = score_analysis(scan, labels)
    assert dice > baseline_dice - 0.01 and len(detected) and detected.all()


@pytest.mark.parametrize("priors", ["learned", "none"])
def test_chest_and_pelvis_are_rejected(data, priors):
    for name, slices in (("ircad_19", slice(75, None)), ("totalseg_example", slice(55))):
        ct = es.read(data / "liver" / name / "ct.nii.gz").crop((slices, slice(None), slice(None)))
        with pytest.raises(es.InputError, match="No liver"):
            es.liver.analyse(ct, priors=priors)


def analyse_hcc_patient(data, directory):
    paths = [data / directory / f"{name}.nii.gz" for name in ("ct", "arterial", "native")]
    findings = es.liver.analyse(*(es.read(path) for path in paths if path.exists()), at_risk=True)
    assert findings.phases == ("portal", "arterial", "unenhanced")[: len(findings.phases)]
    return findings


@pytest.mark.parametrize(("patient", "is_early_arterial"), [("005", True), ("007", False)])
def test_proven_hcc_is_detected_and_classified(data, patient, is_early_arterial):
    findings = analyse_hcc_patient(data, f"follow_up/hcctace_{patient}_baseline")
    largest, codes = findings.lesions[0], [warning.code for warning in findings.warnings]
    assert largest.diameter_mm > 60
    assert largest.type == "hcc" and largest.diagnosis.lirads in ("LR-4", "LR-5")
    lesions = resample_labels(findings.structures, findings.study.veins.grid).array
    near_veins = dilate_mask(findings.study.veins.array > 0, findings.study.veins.spacing, 4.0)
    for label in np.unique(lesions[lesions > 1]):
        assert near_veins[lesions == label].mean() < 0.6, f"lesion {label - 1} is a vein"
    assert ("early-arterial-phase" in codes) == is_early_arterial


def test_hcc_after_chemoembolisation_is_classified_as_treated(data):
    largest = analyse_hcc_patient(data, "follow_up/hcctace_007_followup").lesions[0]
    assert (largest.type, largest.diagnosis.lirads) == ("treated", "LR-TR")


def test_large_faint_mass_is_segmented_whole(data):
    # The first pass of the detail network covers under a quarter of it.
    findings = es.liver.analyse(es.read(data / "liver/msd08_061/ct.nii.gz"))
    assert findings.lesions[0].volume_ml > 300
