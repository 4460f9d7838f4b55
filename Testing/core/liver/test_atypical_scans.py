"""Resected livers, partial coverage and random images."""

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.liver.phantom import generate_abdomen


def test_liver_without_left_lobe_is_segmented(portal):
    ct, truth = portal
    right_mm = ct.grid.get_positions()[..., 0]
    resected = (truth.array > 0) & (right_mm < 35)
    assert resected.sum() > 0.15 * np.count_nonzero(truth.array)
    findings = es.liver.analyse(ct.with_array(np.where(resected, -90, ct.array)))
    assert compute_dice(findings.labels.array, (truth.array > 0) & ~resected) > 0.93


def test_partial_phase_coverage_warns_and_adds_no_lesion(portal):
    ct, truth = portal
    upper = generate_abdomen("arterial", (3, 2, 2))[0].crop(np.s_[48:, :, :])
    findings = es.liver.analyse(ct, upper, liver_mask=truth)
    assert findings.phases == ("portal", "arterial")
    # The cropped scan contains no portal vein, so a late arterial timing is not confirmed.
    codes = [warning.code for warning in findings.warnings]
    assert codes == ["early-arterial-phase", "partial-phase-coverage"]
    assert sorted(len(lesion.enhancement) for lesion in findings.lesions) == [1, 2, 2]


@pytest.mark.parametrize("priors", ["learned", "none"])
def test_small_random_inputs_give_findings_or_input_error(priors):
    rng, success_count = np.random.default_rng(0), 0
    for _ in range(10):
        shape = rng.choice([5, 6, 11, 20], 3)
        hu = 40 + ndimage.gaussian_filter(rng.normal(0, 200, shape), rng.random())
        affine = np.diag([*rng.uniform(5, 8, 3) * rng.choice([-1, 1], 3), 1])
        affine[1, 2] = rng.choice([0, 1.5])
        ct = es.Volume(hu, affine)
        masks = {
            name: ct.with_array(rng.random(shape) < rng.choice(fractions))
            for name, fractions in {"liver_mask": (0.01, 0.5, 1), "lesion_mask": (0, 0.02)}.items()
            if rng.random() < 0.7
        }
        try:
            findings = es.liver.analyse(ct, priors=priors, **masks)
        except es.InputError:
            continue
        success_count += 1
        assert findings.labels.grid.matches(ct.grid) and findings.liver.volume_ml > 0
    assert success_count
