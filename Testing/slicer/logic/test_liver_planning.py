"""Console calls for the anatomy, plans and the report."""

from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

import energyseg
import slicer
from energyseg import InputError
from energyseg.liver.planning import Cut, Plan, Wedge
from EnergySegLib.scene import nodes
from helpers.dicom import make_ct_slices
from host.fixtures import (
    add_demo_volume,
    add_transform,
    get_segment_mask,
    get_segment_names,
    reload_scene,
)
from host.liver_scene import analyse_with_masks, load_analysed_scene, set_segment_mask
from LiverCADLib.logic import LiverLogic
from LiverCADLib.scene.plans import PLANS_ATTRIBUTE
from LiverCADLib.scene.record import FindingsRecord
from LiverCADLib.scene.scan_order import find_portal_index
from LiverCADLib.scene.sources import read_dicom_heading

logic = LiverLogic()


def test_edited_segments_and_veins_are_measured_saved_and_exported(worker, tmp_path):
    node, ct, reference = load_analysed_scene()
    before = logic.findings(node)
    couinaud, veins = (logic.get_overlay(node, name) for name in ("segments", "veins"))
    fifth, eighth = (get_segment_mask(couinaud, f"Segment {name}", ct) for name in ("V", "VIII"))
    set_segment_mask(couinaud, "Segment VIII", ct, fifth | eighth)  # overlaps segment V
    couinaud.GetSegmentation().RemoveSegment("segments_1")
    lesion = get_segment_mask(node, "Lesion 3", ct)
    hepatic = np.roll(lesion, 5, axis=2)
    set_segment_mask(veins, "Hepatic veins", ct, hepatic)
    edited = logic.measure(node)
    volumes_ml, old_ml = edited.liver["segment_ml"], before.liver["segment_ml"]
    assert volumes_ml[0] == volumes_ml[4] == 0 and volumes_ml[7] >= old_ml[4] + old_ml[7] - 1e-6
    assert sum(volumes_ml) == pytest.approx(before.liver["volume_ml"])
    assert not get_segment_mask(couinaud, "Segment V", ct).any()
    assert edited.counted[2]["vessel_distance_mm"] == 0 < before.counted[2]["vessel_distance_mm"]

    # Edits under erased liver return with it.
    set_segment_mask(node, "Liver", ct, (reference > 0) & ~fifth)
    logic.measure(node)
    assert not (get_segment_mask(couinaud, "Segment VIII", ct) & fifth).any()
    set_segment_mask(node, "Liver", ct, reference > 0)
    assert logic.measure(node) == edited

    slicer.mrmlScene.RemoveNode(couinaud)
    reload_scene(tmp_path, worker.clear_cache)
    node = slicer.util.getNode("CT liver")
    assert logic.export(node, tmp_path) == edited
    assert (energyseg.read(tmp_path / "couinaud.nii.gz").array[fifth] == 8).all()
    assert np.array_equal(energyseg.read(tmp_path / "veins.nii.gz").array == 2, hepatic)
    assert "The veins were edited." in (tmp_path / "report.html").read_text()
    assert len(get_segment_names(logic.get_overlay(node, "segments"))) == 8
    logic.reset_anatomy(node, "segments")
    assert logic.reset_anatomy(node, "veins") == before


def test_plans_follow_lesion_edits_and_transforms(tmp_path):
    node, ct, _reference = load_analysed_scene()
    cut = Cut([(51, 0, 0), (51, 50, 0), (51, 0, 50)])
    plane = logic.set_plan(node, Plan("Plane", cuts=[cut]))
    wedge = logic.set_plan(node, Plan("Wedge", wedges=[Wedge([2])]))
    logic.split_lesion(node, "Lesion 2", logic.findings(node).counted[1]["diameter_ends_ras"])
    after = logic.list_plans(node)[0]
    assert after.plan.wedges[0].lesions == (2, 4)
    assert after.tumour_left_ml == pytest.approx(wedge.tumour_left_ml)
    logic.merge_lesions(node, "Lesion 4", "Lesion 2")
    assert logic.list_plans(node) == [wedge, plane]

    logic.review(node, "Lesion 2", "rejected")
    with pytest.raises(InputError, match=r"Wedge: .* Correct or delete this plan"):
        logic.export(node, tmp_path)
    with pytest.raises(InputError, match="not rejected"):
        logic.merge_lesions(node, "Lesion 1", "Lesion 2")
    logic.remove_plan(node, "Wedge")
    transform = add_transform("linear")
    for item in (node, ct, slicer.util.getNode("Arterial")):
        item.SetAndObserveTransformNodeID(transform.GetID())
    (moved,) = logic.list_plans(node)
    assert moved.resected_ml == pytest.approx(1.2**3 * plane.resected_ml)
    assert FindingsRecord.from_node(node).edited_anatomy == []


def test_anatomy_under_nonlinear_transform_is_not_taken_as_edited():
    ct, reference = add_demo_volume(spacing_mm=5)  # VTK inverts the warp at each voxel
    ct.SetAndObserveTransformNodeID(add_transform("warp").GetID())
    node = analyse_with_masks(ct, reference)
    before = logic.findings(node)
    assert logic.measure(node) == before and FindingsRecord.from_node(node).edited_anatomy == []


def test_invalid_plans_and_corrections_change_nothing():
    node, _ct, _reference = load_analysed_scene()
    before = logic.findings(node)
    for message, action in {
        "must be an energyseg": lambda: logic.set_plan(node, "5-8"),
        "its own name": lambda: logic.set_plan(node, Plan(" ")),
        "lesion 9": lambda: logic.set_plan(node, Plan(wedges=[Wedge([9])])),
        "no plan 'Left'": lambda: logic.remove_plan(node, "Left"),
        "one of segments, veins,": lambda: logic.reset_anatomy(node, "plan"),
        "border accepts": lambda: logic.move_border(node, "III / IX", [(0, 0, 0)]),
        "Pass a lesion": lambda: logic.split_lesion(node, "Liver"),
        "two or more": lambda: logic.merge_lesions(node, "Lesion 1"),
        "only these fields": lambda: logic.set_heading(node, patient="A"),
        "must be a string": lambda: logic.set_heading(node, date=2024),
        "Shorten it": lambda: logic.set_known_diagnosis(node, "Lesion 1", "x" * 999),
    }.items():
        with pytest.raises(InputError, match=message):
            action()
    assert logic.findings(node) == before and logic.list_plans(node) == []
    node.SetAttribute(PLANS_ATTRIBUTE, '{"format_version": 2, "content": {}}')
    with pytest.raises(InputError, match="plans are damaged"):
        logic.list_plans(node)


def test_edit_during_job_is_not_overwritten():
    node, ct, _reference = load_analysed_scene()
    couinaud = logic.get_overlay(node, "segments")
    second, third = (get_segment_mask(couinaud, f"Segment {name}", ct) for name in ("II", "III"))
    border_job = logic.start_move_border(node, "IV / II, III", [(0, 40, 30)])
    measure_job = logic.start_measure(node)
    set_segment_mask(couinaud, "Segment II", ct, second | third)
    with pytest.raises(energyseg.Cancelled, match="edited meanwhile"):
        border_job.wait()
    assert measure_job.wait().liver["segment_ml"][2] == 0


def test_recognised_phases_override_scan_names():
    node, ct, _reference = load_analysed_scene()
    scans, record = [ct, slicer.util.getNode("Arterial")], FindingsRecord.from_node(node)
    scans[1].SetName("Portal")
    assert [find_portal_index(scans, node, item) for item in (None, record)] == [1, 0]
    record.phases.reverse()
    assert find_portal_index(scans, node, record) == 1


def test_dicom_export_requires_unmoved_series(tmp_path, monkeypatch):
    node, ct, _reference = load_analysed_scene()
    with pytest.raises(InputError, match="loaded in the DICOM module"):
        logic.export(node, tmp_path / "out", dicom=True)
    images = {}
    for index, image in enumerate(make_ct_slices(nodes.read_volume(ct))):
        image.save_as(tmp_path / f"{index}.dcm", enforce_file_format=True)
        images[str(index)] = image
    ct.SetAttribute("DICOM.instanceUIDs", " ".join(images))
    with pytest.raises(InputError, match="not in the DICOM database"):
        logic.export(node, tmp_path / "out", dicom=True)
    database = SimpleNamespace(
        fileForInstance=lambda uid: str(tmp_path / f"{uid}.dcm"),
        instanceValue=lambda uid, tag: images[uid][tag.replace(",", "")].value,
    )
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    assert read_dicom_heading(ct) == {"case_label": "P-17", "date": "2024-01-05"}

    logic.review(node, "Lesion 3", "rejected")
    logic.export(node, tmp_path / "out", dicom=True)
    seg = pydicom.dcmread(tmp_path / "out" / "segmentation.dcm")
    labels = [item.SegmentLabel for item in seg.SegmentSequence]
    assert seg.PatientID == "P-17" and "Lesion 2" in labels and "Lesion 3" not in labels
    assert "P-17" not in (tmp_path / "out" / "report.html").read_text()

    matrix, transform = np.eye(4), add_transform("linear")
    matrix[0, 3] = 3
    slicer.util.updateTransformMatrixFromArray(transform, matrix)
    for item in (node, ct):
        item.SetAndObserveTransformNodeID(transform.GetID())
    with pytest.raises(InputError, match="Remove its transform"):
        logic.export(node, tmp_path / "moved", dicom=True)
    for item in (node, ct):
        item.HardenTransform()
    with pytest.raises(InputError, match="not at the position"):
        logic.export(node, tmp_path / "moved", dicom=True)
    assert not (tmp_path / "moved").exists()
