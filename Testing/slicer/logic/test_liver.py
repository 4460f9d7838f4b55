import numpy as np
import pytest
import vtk

import energyseg
import slicer
from energyseg import InputError
from energyseg.image.metrics import compute_dice
from energyseg.liver.phantom import CYST
from EnergySegLib.scene import nodes, segments
from host.fixtures import (
    add_demo_volume,
    add_segmentation,
    add_transform,
    get_segment_mask,
    get_segment_names,
    reload_scene,
)
from host.liver_scene import analyse_with_masks, load_analysed_scene, set_segment_mask
from LiverCADLib.logic import LiverLogic
from LiverCADLib.scene.record import RECORD_ATTRIBUTE, FindingsRecord

logic = LiverLogic()


def test_findings_match_core_and_have_terminology():
    ct, reference = add_demo_volume()
    expected = energyseg.liver.analyse(nodes.read_volume(ct))
    node = logic.analyse(ct)
    record, structures = logic.findings(node), expected.structures.array

    assert compute_dice(get_segment_mask(node, "Liver", ct), reference > 0) > 0.9
    assert np.array_equal(get_segment_mask(node, "Liver", ct), structures > 0)
    assert record.liver["volume_ml"] == expected.liver.volume_ml
    assert len(record.lesions) == len(expected.lesions) > 0
    for lesion, (key, measured) in zip(expected.lesions, record.lesions.items(), strict=True):
        assert np.array_equal(
            get_segment_mask(node, f"Lesion {lesion.number}", ct), structures == lesion.number + 1
        )
        assert measured["diameter_mm"] == lesion.diameter_mm
        assert "SCT^4147007^Mass" in node.GetSegmentation().GetSegment(key).GetTerminology()
    assert "~SCT^10200004^Liver~" in node.GetSegmentation().GetNthSegment(0).GetTerminology()
    couinaud, veins = (logic.get_overlay(node, name) for name in ("segments", "veins"))
    for label, name in enumerate(get_segment_names(couinaud), 1):
        mask = get_segment_mask(couinaud, name, ct)
        assert np.array_equal(mask, expected.couinaud.array == label)
    for label, name in enumerate(("Portal vein", "Hepatic veins"), 1):
        # The scene stores a quantised vessel score.
        assert compute_dice(get_segment_mask(veins, name, ct), expected.veins.array == label) > 0.98
    terminologies = [
        item.GetTerminology() for n in (couinaud, veins) for item in segments.get_segments(n)
    ]
    assert len(terminologies) == 10 and "277958008^Couinaud hepatic segment IV" in terminologies[3]
    assert "32764006^Portal vein" in terminologies[8]
    logic.measure(node, resect="1")
    assert logic.measure(node, resect="") == record


def test_measurements_and_surfaces_respect_transform():
    node, ct, reference = load_analysed_scene()
    plain = logic.findings(node)
    ct.SetAndObserveTransformNodeID(add_transform("linear").GetID())
    node = analyse_with_masks(ct, reference)
    record = logic.findings(node)
    assert record.liver["volume_ml"] == pytest.approx(1.2**3 * plain.liver["volume_ml"])
    assert record.counted[0]["diameter_mm"] == pytest.approx(1.2 * plain.counted[0]["diameter_mm"])
    assert np.array_equal(get_segment_mask(node, "Liver", ct), reference > 0)

    original, transformed = (slicer.util.getNode(name) for name in ("CT veins", "CT veins_1"))
    assert transformed.GetParentTransformNode() is ct.GetParentTransformNode()
    centres = [item.GetSegmentCenter("veins_2") for item in (original, transformed)]
    assert centres[1] == pytest.approx(centres[0], abs=15)

    logic.start_surfaces(node).wait()
    surface = node.GetClosedSurfaceInternalRepresentation(FindingsRecord.from_node(node).liver_id)
    mass = vtk.vtkMassProperties()
    mass.SetInputData(surface)
    assert mass.GetVolume() / 1000 == pytest.approx(plain.liver["volume_ml"], rel=0.02)
    bounds = surface.GetBounds()
    node.RemoveClosedSurfaceRepresentation()
    node.CreateClosedSurfaceRepresentation()
    assert bounds == pytest.approx(
        node.GetClosedSurfaceInternalRepresentation(
            FindingsRecord.from_node(node).liver_id
        ).GetBounds(),
        abs=2,
    )


def test_edits_reviews_and_added_lesions_are_measured_and_saved(tmp_path):
    node, ct, reference = load_analysed_scene()
    grid = nodes.read_volume(ct).grid
    positions = grid.get_positions()
    first, *others = logic.findings(node).lesions

    for segment_id in others:
        node.GetSegmentation().RemoveSegment(segment_id)
    logic.review(node, "Lesion 1", "rejected")
    added = logic.add_lesion(node, np.add(CYST.centre_ras, [[-9, 0, 0], [9, 0, 0]]))
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        ((reference > 0) & (positions[..., 2] < CYST.centre_ras[2] + 20)).astype(np.uint8),
        node,
        FindingsRecord.from_node(node).liver_id,
        ct,
    )
    record = logic.measure(node)

    assert get_segment_names(node) == ["Liver", "Lesion 1", "Lesion 4"]
    assert list(record.lesions) == [first, added]
    assert first not in segments.get_visible_segment_ids(node)
    (counted,) = record.counted
    assert counted["diameter_mm"] == pytest.approx(2 * CYST.radius_mm, abs=3)
    whole = get_segment_mask(node, "Liver", ct) | get_segment_mask(node, "Lesion 4", ct)
    assert record.liver["volume_ml"] == pytest.approx(whole.sum() * grid.voxel_ml)
    assert sum(record.liver["segment_ml"]) == pytest.approx(record.liver["volume_ml"], rel=0.01)
    assert counted["diagnosis"]["path"] and counted["segments"] and counted["enhancement"]
    saved = logic.findings(node)
    reload_scene(tmp_path)
    loaded = slicer.util.getNode("CT liver")
    assert logic.findings(loaded) == saved
    logic.measure(loaded)
    assert logic.findings(loaded) == saved


def test_invalid_input_raises(sphere):
    with pytest.raises(InputError):
        logic.analyse(sphere)
    with pytest.raises(InputError, match="sensitivity must be"):
        logic.analyse(sphere, sensitivity=7)
    with pytest.raises(InputError, match="not a segmentation that LiverCAD made"):
        logic.findings(add_segmentation(sphere))
    node, ct, _reference = load_analysed_scene()
    with pytest.raises(InputError, match="Pass a lesion"):
        logic.review(node, "Liver", "accepted")
    with pytest.raises(InputError, match=r"verdict must be one of .*not 'maybe'"):
        logic.review(node, "Lesion 1", "maybe")
    slicer.mrmlScene.RemoveNode(ct)
    with pytest.raises(InputError, match="no longer in the scene"):
        logic.measure(node)
    for text, message in {
        '{"format_version": 99}': "newer EnergySeg",
        '{"format_version": 1, "content": {}}': "damaged",
        "[": "damaged",
    }.items():
        node.SetAttribute(RECORD_ATTRIBUTE, text)
        with pytest.raises(InputError, match=message):
            logic.findings(node)


def test_whole_segmentation_follows_core_mask_rules():
    ct, reference = add_demo_volume()
    spleen = np.zeros(reference.shape, bool)
    spleen[:3, :5, :5] = True
    masks = add_segmentation(ct, Unnamed=spleen, Liver=reference > 0, Tumour=reference == 2)
    node = logic.analyse(ct, liver_mask=masks, lesion_mask=masks)
    assert np.array_equal(get_segment_mask(node, "Liver", ct), reference > 0)
    record = FindingsRecord.from_node(node)
    assert isinstance(record.liver, energyseg.liver.Liver)
    assert [type(lesion) for lesion in record.lesions.values()] == [energyseg.liver.Lesion] * 3
    (warning,) = (warning for warning in record.warnings if warning.code == "unused-segments")
    assert "lesion_mask=(segmentation" in warning and warning in record.scan_warnings


@pytest.mark.parametrize("keyword", ["liver_mask", "lesion_mask"])
def test_ambiguous_mask_error_gives_slicer_syntax(keyword):
    ct, reference = add_demo_volume()
    masks = add_segmentation(ct, First=reference == 1, Second=reference == 2)
    with pytest.raises(InputError, match=r"First, Second.*pass \(segmentation, 'name'") as error:
        logic.analyse(ct, **{keyword: masks})
    assert "FILE" not in str(error.value)


def test_lesion_counts_only_where_liver_was_not_erased(tmp_path):
    node, ct, reference = load_analysed_scene()
    before, voxel_ml = logic.findings(node), nodes.read_volume(ct).grid.voxel_ml
    first, third = (get_segment_mask(node, f"Lesion {number}", ct) for number in (1, 3))
    lower_half = first & (np.indices(first.shape)[0] < np.nonzero(first)[0].mean())
    erased = lower_half | third
    set_segment_mask(node, "Liver", ct, (reference > 0) & ~erased)

    after = logic.export(node, tmp_path)
    assert [lesion["number"] for lesion in after.counted] == [1, 2]
    assert after.counted[0]["volume_ml"] == pytest.approx((first & ~erased).sum() * voxel_ml)
    for name in ("volume_ml", "tumour_ml"):
        assert before.liver[name] - after.liver[name] == pytest.approx(erased.sum() * voxel_ml)
    assert f"under {lower_half.sum() * voxel_ml:.2f} mL of lesion 1" in after.warnings[-2]
    exported = energyseg.read(tmp_path / "labels.nii.gz").array
    assert np.array_equal(exported, reference * ~erased)

    node.GetSegmentation().RemoveSegment(segments.find_segment_id(node, "Lesion 3"))
    assert logic.measure(node).warnings == after.warnings[:-1]
    set_segment_mask(node, "Liver", ct, reference > 0)
    assert logic.measure(node).counted[0]["volume_ml"] == before.counted[0]["volume_ml"]


def test_lesion_painted_beyond_liver_counts_until_liver_is_erased_there():
    node, ct, reference = load_analysed_scene()
    before, outside = logic.findings(node), np.zeros(reference.shape, bool)
    outside[:2, :5, :5] = True
    outside_ml = outside.sum() * nodes.read_volume(ct).grid.voxel_ml
    set_segment_mask(node, "Lesion 1", ct, get_segment_mask(node, "Lesion 1", ct) | outside)
    for liver, added_ml in (
        (reference > 0, outside_ml),
        ((reference > 0) | outside, outside_ml),
        (reference > 0, 0),
    ):
        set_segment_mask(node, "Liver", ct, liver)
        volume_ml = logic.measure(node).counted[0]["volume_ml"]
        assert volume_ml == pytest.approx(before.counted[0]["volume_ml"] + added_ml)


def test_masks_outside_scan_raise():
    ct, reference = add_demo_volume()
    other, _reference = add_demo_volume(name="Other")
    other.SetOrigin(5000, 0, 0)
    outside = add_segmentation(other, Liver=reference > 0)
    for name, mask in (("liver_mask", outside), ("lesion_mask", outside)):
        with pytest.raises(InputError, match=f"No voxel of {name}"):
            logic.analyse(ct, **{name: mask})
    labels = slicer.util.addVolumeFromArray(reference, nodes.read_volume(other).affine)
    with pytest.raises(InputError, match="No voxel of segment_map"):
        logic.analyse(ct, segment_map=labels)
