from dataclasses import replace

import numpy as np
import pytest

import energyseg as es
from energyseg.liver.planning import find_border_landmarks, merge_lesions, move_border, split_lesion

BORDER = "right liver / left liver"
CENTERS = np.array([(14, 15, 15), (29, 15, 15)])


def make_structures(radii_mm):
    """Lesion 1 is the union of balls at `CENTERS`, and lesion 2 is one voxel."""
    structures = es.Volume(np.ones((30, 30, 44), np.uint8), np.eye(4))
    distances = np.linalg.norm(structures.grid.get_positions()[..., None, :] - CENTERS, axis=-1)
    structures.array[(distances < radii_mm).any(axis=-1)] = 2
    structures.array[1, 1, 1] = 3
    return structures


def test_unmoved_landmarks_change_nothing(box_findings):
    landmarks = find_border_landmarks(box_findings.couinaud, BORDER)
    assert len(landmarks) == 5 and np.abs(landmarks[:, 0]).max() < 1
    moved = move_border(box_findings.couinaud, BORDER, landmarks)
    assert np.array_equal(moved.array, box_findings.couinaud.array)


@pytest.mark.parametrize("offset_mm", [-8, 10])
def test_translated_landmarks_translate_the_border(box_findings, offset_mm):
    couinaud = box_findings.couinaud
    landmarks = find_border_landmarks(couinaud, BORDER) + np.array([offset_mm, 0, 0])
    moved = move_border(couinaud, BORDER, landmarks).array
    r, a, s = np.moveaxis(couinaud.grid.get_positions(), -1, 0)
    assert np.array_equal(moved >= 5, (r > offset_mm) & (couinaud.array > 0))
    assert np.array_equal(moved == 8, (moved >= 5) & (a > 0) & (s > 0))


def test_volumes_follow_a_moved_border(box_findings):
    segments = move_border(box_findings.couinaud, BORDER, [(10, 0, 0)])
    study, structures = replace(box_findings.study, segments=segments), box_findings.structures
    findings = es.liver.measure(study.scans[0], structures, study, box_findings.options)
    assert sum(findings.liver.segment_ml[4:]) == pytest.approx(50 * 4.8)


def test_border_passes_through_each_landmark(box_findings):
    landmarks = find_border_landmarks(box_findings.couinaud, BORDER)
    landmarks[0, 0] += 12
    moved = move_border(box_findings.couinaud, BORDER, landmarks)
    for offset_mm in (-1.5, 1.5):
        indices = moved.grid.to_indices(landmarks + np.array([offset_mm, 0, 0])).round().astype(int)
        assert ((moved.array[*indices.T] >= 5) == (offset_mm > 0)).all()


@pytest.mark.parametrize(
    ("border", "landmarks", "message"),
    [
        ("middle", [(0, 0, 0)], "border accepts"),
        ("I / other segments", [(0, 0, 0)], "no segment on one side"),
        (BORDER, [], "one or more points"),
        (BORDER, [(0, 300, 0)], "within 100 mm"),
    ],
)
def test_invalid_border_correction_is_refused(box_findings, border, landmarks, message):
    with pytest.raises(es.InputError, match=message):
        move_border(box_findings.couinaud, border, landmarks)


def test_segments_without_contact_have_no_landmarks(box_findings):
    labels = box_findings.couinaud.array
    with pytest.raises(es.InputError, match="do not touch"):
        find_border_landmarks(box_findings.couinaud.with_array(labels * (labels != 4)), BORDER)


@pytest.mark.parametrize("points", [(), [(31, 15, 15), (7, 15, 15)]])
def test_lesion_splits_at_its_neck_and_merges_again(points):
    structures = make_structures((11, 7))
    split = split_lesion(structures, 1, points)
    r = split.grid.get_positions()[..., 0]
    neck_mm = 14 + (15**2 + 11**2 - 7**2) / 30
    assert r[split.array == 2].max() < neck_mm + 1.5 and r[split.array == 4].min() > neck_mm - 1.5
    assert np.array_equal(merge_lesions(split, [3, 1]).array, structures.array)


def test_convex_lesion_splits_midway_between_points():
    split = split_lesion(make_structures((11, 0)), 1, [(10, 15, 15), (23, 15, 15)])
    assert split.grid.get_positions()[split.array == 4, 0].min() == 17


def test_merged_lesions_split_into_their_components():
    structures = make_structures((11, 7))
    assert np.array_equal(
        split_lesion(merge_lesions(structures, [1, 2]), 1).array, structures.array
    )


def test_split_widens_the_label_type():
    structures = make_structures((11, 7))
    structures.array[1, 1, 1] = 255
    assert split_lesion(structures, 1).array.max() == 256


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (split_lesion, [1], "no neck"),
        (split_lesion, [1, [(14, 15, 15)]], "two or more"),
        (split_lesion, [1, [(14, 15, 15), (40, 15, 15)]], "outside the lesion"),
        (split_lesion, [0], "no lesion 0"),
        (merge_lesions, [[1, 1]], "two or more"),
        (merge_lesions, [[1, 7]], "no lesion 7"),
    ],
)
def test_invalid_lesion_edit_is_refused(function, arguments, message):
    with pytest.raises(es.InputError, match=message):
        function(make_structures((11, 0)), *arguments)
