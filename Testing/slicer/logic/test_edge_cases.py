"""Unusual geometry, data types and scene states, through both modules' logic."""

import base64
import io

import numpy as np
import pytest

import slicer
from energyseg import InputError
from energyseg.image.metrics import compute_dice
from EnergySegLib.logic import SegmentationLogic
from EnergySegLib.scene import nodes
from host.fixtures import (
    AFFINE,
    RADIUS_MM,
    add_demo_volume,
    add_segmentation,
    add_sphere_strokes,
    add_transform,
    compute_distances,
    get_segment_mask,
    list_data_nodes,
    reload_scene,
)
from host.liver_scene import load_analysed_scene
from LiverCADLib.logic import LiverLogic
from LiverCADLib.worker.serialization import decode_value

segmentation_logic, liver_logic = SegmentationLogic(), LiverLogic()
TILT = np.array([[1, 0, 0, 0], [0, 1, 0.3, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
VOLUME_VARIANTS = {
    "other axes": lambda array: (array, AFFINE[:, [2, 0, 1, 3]] * [-1, 1, 1, 1]),
    "rounded": lambda array: (array, AFFINE + 3e-4 * np.eye(4, k=1)),
    "sheared": lambda array: (array, TILT @ AFFINE),
    "int8": lambda array: ((array // 2).astype(np.int8), AFFINE),
    "NaN": lambda array: (np.where(compute_distances() > 45, np.nan, array), AFFINE),
    "one slice": lambda array: (array[15:16], AFFINE),
}


@pytest.mark.parametrize("kind", VOLUME_VARIANTS)
def test_result_is_independent_of_geometry_and_dtype(sphere, kind):
    array, affine = VOLUME_VARIANTS[kind](slicer.util.arrayFromVolume(sphere))
    volume = slicer.util.addVolumeFromArray(array, affine, "<b>Müller 肝")
    radius = compute_distances()[15:16] if len(array) == 1 else compute_distances()
    seeds = add_segmentation(volume, Sphere=radius < 5, Background=abs(radius - 28) < 2)
    pending = segmentation_logic.start("graph-cut", volume, seeds=seeds).wait()
    reference = radius < RADIUS_MM
    assert (
        compute_dice(
            get_segment_mask(segmentation_logic.apply(pending).node, "Sphere", volume), reference
        )
        > 0.97
    )
    expected_ml = reference.sum() * abs(np.linalg.det(affine)) / 1000
    assert pending.response.volumes_ml[1] == pytest.approx(expected_ml, rel=0.03)
    assert np.array_equal(slicer.util.arrayFromVolume(volume), array, equal_nan=True)


def test_warp_padding_is_not_tissue():
    tissue = np.where(compute_distances() < RADIUS_MM, -100, 60).astype(np.int16)
    volume = slicer.util.addVolumeFromArray(tissue, AFFINE)
    volume.SetAndObserveTransformNodeID(add_transform("warp").GetID())
    world = nodes.read_volume(volume)
    covered_ml = np.count_nonzero(world.array > 0) * world.grid.voxel_ml
    assert covered_ml == pytest.approx(np.sum(tissue > 0) * 0.002 * 1.2**3, rel=0.1)


def test_oversized_volume_raises(sphere, monkeypatch):
    monkeypatch.setattr(nodes, "MAX_VOXELS", 1000)
    with pytest.raises(InputError, match="138,240 voxels, and the limit is 1,000"):
        liver_logic.analyse(sphere)


def test_deleted_output_raises(sphere):
    seeds, output = add_sphere_strokes(sphere), add_segmentation(sphere)
    slicer.mrmlScene.RemoveNode(output)
    with pytest.raises(InputError, match="no longer in the scene"):
        segmentation_logic.run("graph-cut", sphere, seeds=seeds, output=output)


def test_sheared_findings_survive_transform_and_export_omits_node_name(tmp_path):
    ct, reference = add_demo_volume(name="<script>Müller 肝")
    ct.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(TILT @ nodes.read_volume(ct).affine))
    node = liver_logic.analyse(ct, lesion_mask=add_segmentation(ct, Nothing=reference > 2))
    before, name, parent = liver_logic.findings(node), node.GetName(), add_transform("linear")
    assert (
        compute_dice(get_segment_mask(node, "Liver", ct), reference > 0) > 0.95
        and not before.lesions
    )

    for item in (ct, node):
        item.SetAndObserveTransformNodeID(parent.GetID())
    reload_scene(tmp_path)
    after = liver_logic.export(slicer.mrmlScene.GetFirstNodeByName(name), tmp_path / "ü 肝")
    scaled = [1.2**3 * ml for ml in before.liver["segment_ml"]]
    assert after.liver["segment_ml"] == pytest.approx(scaled, rel=1e-3)
    assert not any("Müller".encode() in file.read_bytes() for file in (tmp_path / "ü 肝").iterdir())


def test_stored_state_rejects_pickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    archive = io.BytesIO()
    np.savez(archive, content=np.array([Trap()]))
    for text in (base64.b64encode(archive.getvalue()).decode(), "not an archive"):
        with pytest.raises(InputError, match="damaged"):
            decode_value(text)
    assert not (tmp_path / "ran").exists()


def test_scan_cropped_in_place_gets_new_study():
    node, ct, _reference = load_analysed_scene()
    before, cropped = liver_logic.findings(node), nodes.read_volume(ct).crop(np.s_[2:, 5:, :])
    slicer.util.updateVolumeFromArray(ct, cropped.array.copy())
    ct.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(cropped.affine))
    after = liver_logic.measure(node)
    assert {"scan-moved", "study-rebuilt"} <= {warning.code for warning in after.warnings}
    assert after.liver["tumour_ml"] == pytest.approx(before.liver["tumour_ml"])
    assert after.liver["segment_ml"] == pytest.approx(before.liver["segment_ml"], rel=0.1)


def test_invalid_scans_and_masks_raise():
    ct, reference = add_demo_volume()
    scan, masks = (
        nodes.read_volume(ct),
        add_segmentation(ct, Liver=reference > 0, Lesions=reference == 2),
    )
    offset = slicer.util.addVolumeFromArray(scan.array + 1024, scan.affine)
    thin = slicer.util.addVolumeFromArray(scan.array[20:23], scan.affine)
    before = list_data_nodes()
    for cause, action in {
        "HU plus 1024": lambda: liver_logic.analyse(offset),
        "at least 5 slices": lambda: liver_logic.analyse(thin),
        "contains only lesions": lambda: liver_logic.analyse(
            ct, liver_mask=masks, lesion_mask=(masks, "Liver")
        ),
    }.items():
        with pytest.raises(InputError, match=cause):
            action()
    assert list_data_nodes() == before


def test_truncated_permuted_scan_with_nan_is_analysed_with_warning():
    ct, reference = add_demo_volume()
    scan = nodes.read_volume(ct).crop(np.s_[30:, :, :])
    hu = np.where(scan.array < -900, -3024.0, scan.array)
    hu[:, :2] = np.nan
    permuted = slicer.util.addVolumeFromArray(hu.T.copy(), scan.affine[:, [2, 1, 0, 3]])
    node = liver_logic.analyse(permuted)
    record = liver_logic.findings(node)
    assert compute_dice(get_segment_mask(node, "Liver", permuted), reference[30:].T > 0) > 0.95
    assert record.liver["truncated"] and "NaN" in record.warnings[0]


def test_constant_and_padded_volumes_preserve_strokes(sphere):
    padded = np.where(compute_distances() > 45, -3024, slicer.util.arrayFromVolume(sphere)).astype(
        np.int16
    )
    for array in (0 * padded, padded):
        volume = slicer.util.addVolumeFromArray(array, AFFINE)
        actual = get_segment_mask(
            segmentation_logic.run("graph-cut", volume, seeds=add_sphere_strokes(volume)),
            "Sphere",
            volume,
        )
        assert actual[compute_distances() < 5].all() and not actual[compute_distances() > 30].any()
    assert compute_dice(actual, compute_distances() < RADIUS_MM) > 0.97
