from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.findings import Phase
from energyseg.liver.options import PHASES
from energyseg.liver.phantom import CYST, HCC, METASTASIS, PhantomLesion, generate_abdomen
from energyseg.liver.phases.recognition import disambiguate_phases, recognise_phase

COARSE = (3, 2, 2)
POSTERIOR_RAS, ANTERIOR_RAS = (92, -30, 26), (98, 40, -4)
BLOOD = (42, 230, 170, 118)


def sample_sphere(centre, mm, count):
    """Return `count` points of a Fibonacci lattice on a sphere."""
    height, azimuth = np.linspace(-0.85, 0.85, count), 2.4 * np.arange(count)
    ring = np.sqrt(1 - height**2)
    return list(centre + mm * np.stack([ring * np.cos(azimuth), ring * np.sin(azimuth), height], 1))


def make_heterogeneous_lesion(centre):
    focus = np.add(centre, (2, 0, 0))
    return [
        PhantomLesion(centre, 9, (40, 50, 70, 85)),
        PhantomLesion(focus, 6, (40, 150, 150, 115)),
    ]


TYPICAL_LESIONS = {
    "cyst": [CYST],
    "haemangioma": [
        PhantomLesion(POSTERIOR_RAS, 22, (42, 44, 48, 70)),
        *(PhantomLesion(centre, 6, BLOOD) for centre in sample_sphere(POSTERIOR_RAS, 16, 9)),
    ],
    "fnh": [
        PhantomLesion(POSTERIOR_RAS, 22, (51, 135, 120, 92)),
        PhantomLesion(POSTERIOR_RAS, 7, (35, 50, 70, 105)),
    ],
    "adenoma": [PhantomLesion(POSTERIOR_RAS, 20, (56, 98, 112, 88))],
    "hcc": [HCC],
    "fibrolamellar": [
        PhantomLesion(POSTERIOR_RAS, 30, (45, 112, 110, 88)),
        PhantomLesion(POSTERIOR_RAS, 11, (32, 40, 50, 70)),
        PhantomLesion(POSTERIOR_RAS, 4, (450,) * 4),
    ],
    "cholangiocarcinoma": [PhantomLesion(POSTERIOR_RAS, 28, (38, 50, 68, 98), (40, 95, 90, 92))],
    "angiosarcoma": [
        lesion
        for centre in [*sample_sphere((78, 0, 30), 33, 11)]
        for lesion in make_heterogeneous_lesion(centre)
    ],
    "metastasis": [METASTASIS, replace(METASTASIS, centre_ras=ANTERIOR_RAS, radius_mm=11)],
}
# With only portal and arterial scans, these types would rest on an unknown sign.
FURTHER_PHASES = {name: ["delayed"] for name in ("fnh", "adenoma", "angiosarcoma")}


@pytest.fixture
def measure_phantom(portal_findings):
    """A function that measures aligned scans with their true labels, which skips the networks."""
    study = portal_findings.study

    def measure_scans(scans, truth):
        components = ndimage.label(truth.array == 2, np.ones((3, 3, 3)))[0]
        structures = np.minimum(truth.array, 1)
        for label, index in enumerate(np.argsort(-np.bincount(components.ravel())[1:]), 2):
            structures[components == index + 1] = label
        labels = resample_labels(truth, study.scans[0].grid).array
        cropped = tuple(resample(scan, study.scans[0].grid) for scan in scans)
        phases = disambiguate_phases(
            [recognise_phase(hu, labels > 0, labels == 2) for hu in cropped]
        )
        scans_study = replace(study, phases=tuple(phases), scans=cropped)
        return es.liver.measure(
            scans[0], truth.with_array(structures), scans_study, portal_findings.options
        )

    return measure_scans


def generate_phases(lesions, phases=("portal", "arterial")):
    """Return a scan for each phase, and their true labels."""
    scans, truths = zip(
        *(generate_abdomen(phase, COARSE, lesions) for phase in phases), strict=True
    )
    return scans, truths[0]


@pytest.mark.parametrize("expected_type", TYPICAL_LESIONS)
def test_typical_phantom_of_each_type_is_classified(measure_phantom, expected_type):
    phases = ("portal", "arterial", *FURTHER_PHASES.get(expected_type, ()))
    findings = measure_phantom(*generate_phases(TYPICAL_LESIONS[expected_type], phases))
    assert findings.phases == phases
    assert findings.lesions[0].type == expected_type, findings.lesions[0]


def test_heterogeneous_lesion_is_detected_and_classified():
    findings = es.liver.analyse(*generate_phases(TYPICAL_LESIONS["haemangioma"])[0])
    assert findings.lesions[0].type == "haemangioma", findings.lesions[0]


@pytest.mark.parametrize(("radius_mm", "expected_type"), [(6, "hcc"), (12, "indeterminate")])
def test_satellites_do_not_count_as_multiple_lesions(measure_phantom, radius_mm, expected_type):
    bright = (48, 150, 80, 70)
    lesions = [
        PhantomLesion(POSTERIOR_RAS, 32, bright),
        PhantomLesion(ANTERIOR_RAS, radius_mm, bright),
    ]
    mass, other = measure_phantom(*generate_phases(lesions)).lesions
    assert other.signs.nonrim_aphe and other.diameter_mm > 8 and mass.type == expected_type


@pytest.fixture(scope="module")
def four_phases():
    """The other scans are translated by 12 mm; one lesion is visible only when arterial."""
    arterial_only = PhantomLesion(ANTERIOR_RAS, 14, (54, 130, 114, 90))
    scans = [
        generate_abdomen(phase, COARSE, [METASTASIS, arterial_only])[0]
        for phase in np.roll(PHASES, 2)
    ]
    shift = np.zeros((4, 4))
    shift[:3, 3] = (4, -5, 10)
    moved = [es.Volume(scan.array, scan.affine + shift) for scan in scans[1:]]
    return scans[0], es.liver.analyse(scans[0], *moved, at_risk=True)


def test_four_phases_are_recognised_and_aligned(four_phases):
    findings = four_phases[1]
    assert findings.phases == ("portal", "delayed", "unenhanced", "arterial")
    assert findings.liver.parenchyma == "normal"
    cores = [row.core_hu for row in findings.lesions[0].enhancement]
    assert cores == pytest.approx([52, 58, 34, 40], abs=5)


def test_lesion_of_one_phase_is_measured_in_all(four_phases):
    _, arterial_only = four_phases[1].lesions
    assert arterial_only.centroid_ras == pytest.approx(ANTERIOR_RAS, abs=2.5)
    assert [row.core_hu for row in arterial_only.enhancement] == pytest.approx(
        [114, 90, 54, 130], abs=5
    )
    assert (arterial_only.type, arterial_only.diagnosis.lirads) == ("hcc", "LR-4")


def test_corrected_sign_changes_type(four_phases):
    ct, first = four_phases
    corrections = {2: {"nonrim_aphe": False, "nodular": True}}
    corrected = es.liver.measure(
        ct, first.structures, first.study, first.options, corrections=corrections
    )
    assert corrected.lesions[1].type == "haemangioma"


@pytest.mark.parametrize(("shift", "state"), [(-30, "fatty"), (35, "iron-laden")])
def test_steatosis_and_iron_are_flagged_in_unenhanced_scan(measure_phantom, shift, state):
    ct, truth = generate_abdomen("unenhanced", COARSE, ())
    ct = ct.with_array(ct.array + shift * truth.array.astype(int))
    assert measure_phantom([ct], truth).liver.parenchyma == state


def test_hypodense_lesion_in_fatty_liver_is_not_classified_as_cyst(measure_phantom):
    ct, truth = generate_abdomen("portal", COARSE, [CYST])
    fatty = ct.with_array(ct.array - 70 * (truth.array == 1))
    assert measure_phantom([fatty], truth).lesions[0].type != "cyst"


def test_stated_phase_overrides_and_unrelated_scan_is_excluded(portal):
    ct, truth = portal
    blocks = np.random.default_rng(0).choice([-100, 50, 150], (10, 17, 23))
    unrelated = ct.with_array(np.kron(blocks, np.ones((8, 8, 8), int)))
    findings = es.liver.analyse(ct, unrelated, liver_mask=truth, phases="Delayed, auto")
    assert findings.phases == ("delayed",) and findings.warnings[0].code == "phase-not-aligned"
    assert findings.warnings[0].startswith("Scan 2")


@pytest.mark.parametrize(
    ("later_liver", "names"), [(95, ["delayed", "portal"]), (130, ["portal", "arterial"])]
)
def test_venous_scans_are_ordered_by_aorta_and_liver(later_liver, names):
    phases = [Phase("portal", 140, 135, later_liver), Phase("portal", 190, 160, 105)]
    assert [phase.name for phase in disambiguate_phases(phases)] == names


def test_unenhanced_scan_with_lipiodol_is_not_taken_for_delayed():
    phases = [Phase("portal", 167, 162, 130), Phase("delayed", 42, 98, 59)]
    assert [phase.name for phase in disambiguate_phases(phases)] == ["portal", "unenhanced"]
