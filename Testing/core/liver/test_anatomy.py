from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.core.errors import InputError
from energyseg.core.volume import Volume
from energyseg.image.metrics import compute_dice
from energyseg.image.resample import resample_labels
from energyseg.liver import phantom
from energyseg.liver.couinaud import find_segments
from energyseg.liver.organ.roi import extract_liver_roi
from energyseg.liver.phantom.anatomy import HEPATIC_VEINS, PORTAL_BRANCHES
from energyseg.liver.vessels import find_vessels

BRIGHT_BALL = phantom.PhantomLesion((100, -44, 40), 10, (44, 150, 170, 110))
BRIGHT_RIM = phantom.PhantomLesion((-14, 58, 38), 14, (34, 40, 52, 58), (40, 150, 160, 100))
HUGE_TUMOUR = phantom.PhantomLesion((90, 0, 20), 50, (30, 35, 45, 50))
# A point in each segment of the phantom's liver, in RAS mm.
SEGMENT_POINTS = {
    2: (-30, 55, 48),
    3: (-5, 68, 10),
    4: (40, 65, 45),
    5: (105, 30, -25),
    6: (110, -35, -25),
    7: (85, -50, 40),
    8: (90, 25, 50),
}


@cache
def make_roi(phase="portal", lesions=()):
    ct, labels = phantom.generate_abdomen(phase, (2, 1.5, 1.5), lesions)
    hu = extract_liver_roi(ct, labels.with_array(labels.array > 0), None).hu
    labels = resample_labels(labels, hu.grid).array
    return hu, labels > 0, labels == 2


@cache
def compute_portal_anatomy():
    hu, liver, _ = make_roi()
    vessels = find_vessels(hu, liver).array > 0
    return vessels, find_segments(hu, liver, vessels).array


def to_index(volume, ras):
    return tuple(volume.grid.to_indices(ras).round().astype(int))


def test_vessels_are_the_enhanced_veins_inside_the_liver():
    hu, liver, _ = make_roi()
    vessels, _ = compute_portal_anatomy()
    assert compute_dice(vessels, liver & (ndimage.gaussian_filter(hu.array, 0.5) > 135)) > 0.7
    assert not vessels[~liver].any()


def test_analysis_separates_and_names_the_main_veins(portal_findings):
    veins = portal_findings.veins
    for label, vessels in ((1, PORTAL_BRANCHES[:2]), (2, HEPATIC_VEINS)):
        assert {veins.array[to_index(veins, vessel[1][:3])] for vessel in vessels} == {label}
        assert ndimage.label(veins.array == label, np.ones((3, 3, 3)))[1] == 1
    branches = portal_findings.study.vein_branches
    for vessel, side in zip(HEPATIC_VEINS, ("right", "middle", "left"), strict=True):
        distances = [np.linalg.norm(b.points_ras - vessel[1][:3], axis=1).min() for b in branches]
        assert branches[np.argmin(distances)].name == f"{side} hepatic vein"


def test_vessels_are_stable_under_an_intensity_offset():
    hu, liver, _ = make_roi()
    shifted = find_vessels(hu.with_array(hu.array + 60 * (hu.array > 0)), liver).array > 0
    assert compute_dice(shifted, compute_portal_anatomy()[0]) > 0.85


def test_bright_lesions_are_not_vessels():
    hu, liver, lesions = make_roi(lesions=(BRIGHT_BALL, BRIGHT_RIM))
    assert (find_vessels(hu, liver).array[lesions] > 0).mean() < 0.2
    assert not (find_vessels(hu, liver, lesions).array[lesions] > 0).any()
    assert find_vessels(hu, liver, liver).array.max() < 0


def test_segments_have_their_anatomical_positions():
    hu, liver, _ = make_roi()
    segments = compute_portal_anatomy()[1]
    assert [segments[to_index(hu, ras)] for ras in SEGMENT_POINTS.values()] == list(SEGMENT_POINTS)
    caudate = hu.grid.to_ras(np.argwhere(liver & (segments == 1)).mean(axis=0))
    assert np.linalg.norm(caudate - (24, 5, 25)) < 25


def test_every_voxel_has_a_segment_and_every_segment_is_connected():
    _, liver, _ = make_roi()
    segments = compute_portal_anatomy()[1]
    assert segments.dtype == np.uint8
    assert np.unique(segments).tolist() == list(range(1, 9))
    assert [ndimage.label(liver & (segments == n))[1] for n in range(1, 9)] == [1] * 8


def test_border_moves_to_a_nearby_hepatic_vein():
    hu, liver, _ = make_roi()
    veins = np.zeros_like(liver)
    posterior = np.isin(find_segments(hu, liver, veins).array, (6, 7)) & liver
    row = int(np.median(posterior.argmax(axis=1)[posterior.any(axis=1)])) + 2
    veins[:, row : row + 6] = True
    moved = np.isin(find_segments(hu, liver, veins).array, (6, 7)) & liver
    assert moved[:, row - 1].sum() < 0.8 * posterior[:, row - 1].sum()


@pytest.mark.parametrize(("phase", "lesions"), [("unenhanced", ()), ("portal", (HUGE_TUMOUR,))])
def test_segments_are_stable_without_contrast_and_around_a_large_tumour(phase, lesions):
    hu, liver, _ = make_roi(phase, lesions)
    segments = find_segments(hu, liver, np.zeros_like(liver)).array
    assert (segments == compute_portal_anatomy()[1])[liver].mean() > 0.85


@pytest.mark.parametrize("slices", [slice(None, -25), slice(45, None)])
def test_truncated_liver_keeps_its_segments(slices):
    hu, liver, _ = make_roi()
    vessels, whole = compute_portal_anatomy()
    box = (slices, slice(None), slice(None))
    segments = find_segments(hu.crop(box), liver[box], vessels[box]).array
    assert (segments == whole[box])[liver[box]].mean() > 0.8


@pytest.mark.parametrize("resected", [(5, 6, 7, 8), (2, 3, 4)])
def test_resected_segments_get_no_tissue(portal, portal_findings, resected):
    ct = portal[0]
    is_resected = np.isin(portal_findings.couinaud.array, resected)
    findings = es.liver.analyse(ct.with_array(np.where(is_resected, -100, ct.array)))
    assert [n for n, ml in enumerate(findings.liver.segment_ml, 1) if not ml] == list(resected)
    assert "absent-segments" in [warning.code for warning in findings.warnings]
    assert "absent-segments" not in [warning.code for warning in portal_findings.warnings]


@pytest.mark.parametrize("size", [1, 3, 12])
def test_tiny_liver_has_a_segment_and_no_vessels(size):
    hu = Volume(np.full((size, 8, 8), 100, np.float32), np.eye(4))
    liver = np.zeros((size, 8, 8), bool)
    liver[:, 2 : 2 + size, 2 : 2 + size] = True
    vessels = find_vessels(hu, liver).array > 0
    assert not vessels.any()
    assert find_segments(hu, liver, vessels).array.min() >= 1


def test_empty_liver_is_refused():
    hu, liver, _ = make_roi()
    with pytest.raises(InputError, match="empty"):
        find_segments(hu, liver & False, liver & False)


def test_left_remnant_is_not_refused_as_mirrored_or_misplaced(data):
    directory = data / "liver" / "msd08_329"
    ct, segments = (es.read(directory / f"{name}.nii.gz") for name in ("ct", "couinaud"))
    liver = es.liver.analyse(ct.with_array(np.where(segments.array > 4, -100, ct.array))).liver
    assert sum(liver.segment_ml[4:]) < 0.05 * liver.volume_ml
