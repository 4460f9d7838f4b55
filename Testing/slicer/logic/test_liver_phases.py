import json

import numpy as np
import pytest

import slicer
from energyseg import InputError, Volume
from energyseg.liver.outputs import OUTPUT_FILES
from EnergySegLib.scene import new_nodes, nodes
from EnergySegLib.worker.client import get_shared_worker
from helpers.findings import read_files
from host.fixtures import add_demo_volume, add_segmentation, add_transform, reload_scene
from host.liver_scene import analyse_with_masks, load_analysed_scene
from LiverCADLib.logic import LiverLogic

logic = LiverLogic()


def get_types(record):
    return [lesion["diagnosis"]["type"] for lesion in record.counted]


def test_transformed_phase_is_classified_and_corrections_persist(tmp_path):
    plain, _truth = add_demo_volume("arterial", "Plain")
    scan, parent = nodes.read_volume(plain), add_transform("linear")
    local = np.linalg.solve(slicer.util.arrayFromTransformMatrix(parent), scan.affine)
    arterial = new_nodes.add_volume(Volume(scan.array, local), "Arterial")
    arterial.SetAndObserveTransformNodeID(parent.GetID())
    node = analyse_with_masks(*add_demo_volume(), arterial)
    record = logic.findings(node)
    assert [phase["name"] for phase in record.phases] == ["portal", "arterial"]
    assert get_types(record) == ["hcc", "indeterminate", "cyst"]

    logic.export(node, tmp_path / "before")
    corrected = logic.correct(node, "Lesion 3", fluid=False)
    assert get_types(corrected)[2] != "cyst"
    reload_scene(tmp_path)
    get_shared_worker().stop()
    node = slicer.util.getNode("CT liver")
    assert logic.measure(node) == corrected
    at_risk = logic.measure(node, at_risk=True)
    assert at_risk.counted[0]["diagnosis"]["lirads"] == "LR-5" and get_types(at_risk)[2] != "cyst"
    logic.correct(node, "Lesion 3", fluid="measured")
    assert logic.measure(node, at_risk=False) == record
    logic.export(node, tmp_path / "after")
    assert read_files(tmp_path / "after") == read_files(tmp_path / "before")

    slicer.mrmlScene.RemoveNode(slicer.util.getNode("Arterial"))
    with pytest.raises(InputError, match="A phase or the segment map"):
        logic.measure(node)


def test_reopened_scene_keeps_figures_after_rejections(tmp_path):
    """Phases measured again from the edited labels would include the rejected lesion."""
    node, _ct, _reference = load_analysed_scene()
    phases = logic.findings(node).phases
    logic.review(node, "Lesion 1", "rejected")
    expected = logic.measure(node, resect="5-8")
    reload_scene(tmp_path)
    get_shared_worker().clear_cache()
    node = slicer.util.getNode("CT liver")
    logic.measure(node, resect="")
    logic.set_options(node, {"resect": "5-8"})
    assert logic.export(node, tmp_path / "report") == expected and expected.phases == phases
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert report["scans"] == [pytest.approx(phase, abs=1e-3) for phase in phases]


def test_study_follows_linear_transform_of_scans_and_findings():
    node, ct, _reference = load_analysed_scene()
    before, transform = logic.findings(node), add_transform("linear")
    matrix = np.eye(4)
    matrix[:3, 3] = 30, -20, 10
    slicer.util.updateTransformMatrixFromArray(transform, matrix)
    for moved in (node, ct, slicer.util.getNode("Arterial")):
        moved.SetAndObserveTransformNodeID(transform.GetID())
    after = logic.measure(node)
    assert after.phases == before.phases and after.warnings == before.warnings
    assert after.liver["segment_ml"] == pytest.approx(before.liver["segment_ml"])
    for old, new in zip(before.counted, after.counted, strict=True):
        assert new["centroid_ras"] == pytest.approx(old["centroid_ras"] + matrix[:3, 3])
        assert new["vessel_distance_mm"] == pytest.approx(old["vessel_distance_mm"], abs=0.01)
        assert new["diagnosis"] == old["diagnosis"]


def test_changed_phase_voxels_rebuild_study_with_warning():
    node, _ct, _reference = load_analysed_scene()
    before, arterial = logic.findings(node), slicer.util.getNode("Arterial")
    slicer.util.updateVolumeFromArray(arterial, slicer.util.arrayFromVolume(arterial) + 10)
    after = logic.measure(node)
    assert after.phases[1]["liver_hu"] == pytest.approx(before.phases[1]["liver_hu"] + 10, abs=2)
    assert after.liver["segment_ml"] == before.liver["segment_ml"]
    assert "study-rebuilt" in [warning.code for warning in after.warnings]


@pytest.mark.parametrize("attribute", ["LiverCAD.Study", "LiverCAD.LesionCoverage"])
def test_damaged_stored_state_raises(attribute):
    node, _ct, _reference = load_analysed_scene()
    node.SetAttribute(attribute, node.GetAttribute(attribute)[:200])
    with pytest.raises(InputError, match="damaged"):
        logic.measure(node)


def test_export_includes_edits(tmp_path):
    node, _ct, _reference = load_analysed_scene()
    logic.set_options(node, {"resect": "2,3"})
    logic.review(node, "Lesion 1", "rejected")
    logic.correct(node, "Lesion 2", fluid=True)
    (tmp_path / "labels.nii.gz").write_text("the user's own")
    with pytest.raises(InputError, match="not from an earlier run"):
        logic.export(node, tmp_path)
    (tmp_path / "labels.nii.gz").unlink()
    record = logic.export(node, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert {file.name for file in tmp_path.iterdir()} == set(OUTPUT_FILES)
    assert [lesion["number"] for lesion in report["lesions"]] == [2, 3]
    assert report["lesions"][0]["type"] == "cyst"
    assert "simple fluid set by the reader" in (tmp_path / "report.html").read_text()
    assert report["remnant"]["volume_ml"] == pytest.approx(record.remnant["volume_ml"], abs=0.01)

    (tmp_path / "lesions.csv").write_text("edited by the user")
    with pytest.raises(InputError, match=r"lesions\.csv .* changed since"):
        logic.export(node, tmp_path)
    assert (tmp_path / "lesions.csv").read_text() == "edited by the user"

    node.GetSegmentation().RemoveAllSegments()
    assert logic.measure(node).liver is None
    with pytest.raises(InputError, match="nothing to export"):
        logic.export(node, tmp_path)


def test_overlapping_lesions_count_once_and_warn():
    node, _ct, _reference = load_analysed_scene()
    record = logic.measure(node)
    logic.add_lesion(node, record.counted[2]["diameter_ends_ras"])
    after = logic.findings(node)
    assert after.liver["tumour_ml"] == pytest.approx(record.liver["tumour_ml"], abs=1)
    assert after.warnings[-1].code == "lesions-overlap" and "3 and 4" in after.warnings[-1]


def test_segment_map_is_read_by_name_or_value():
    scan, reference = add_demo_volume(name="Other")
    upper = np.indices(reference.shape)[0] > reference.shape[0] // 2
    named = add_segmentation(scan, "Map", Segment_7=upper, IVa=~upper)
    valued = slicer.util.addVolumeFromArray(
        np.where(upper, 7, 4).astype(np.uint8), nodes.read_volume(scan).affine
    )
    expected = np.sum(upper & (reference > 0)) * nodes.read_volume(scan).grid.voxel_ml
    for inputs in (named, valued):
        node = analyse_with_masks(*add_demo_volume(), segment_map=inputs)
        get_shared_worker().clear_cache()
        volumes = logic.measure(node, resect="4").liver["segment_ml"]
        assert list(np.flatnonzero(volumes)) == [3, 6] and volumes[6] == pytest.approx(expected)
    for inputs, message in ((add_segmentation(scan, Left=upper), "named Left"), ("x", "must be a")):
        with pytest.raises(InputError, match=message):
            logic.analyse(scan, segment_map=inputs)


def test_invalid_phases_signs_and_options_raise():
    node, ct, _reference = load_analysed_scene()
    before = logic.findings(node)
    for message, action in {
        "chosen twice": lambda: logic.analyse(ct, ct),
        "Choose a volume": lambda: logic.analyse(ct, node),
        "signs from": lambda: logic.correct(node, "Lesion 1", spiky=True),
        "Pass a lesion": lambda: logic.correct(node, "Liver", scar=True),
        "must be True": lambda: logic.correct(node, "Lesion 1", scar="yes"),
        "without a new analysis": lambda: logic.measure(node, sensitivity=1),
    }.items():
        with pytest.raises(InputError, match=message):
            action()
    assert logic.findings(node) == before
