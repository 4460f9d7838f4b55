import numpy as np
import pytest

import slicer
from energyseg import Cancelled, InputError
from energyseg.image.metrics import compute_dice
from EnergySegLib.logic import SegmentationLogic
from host.cines import RADII_MM, add_pulsating_sphere, get_browser, make_sphere_frame
from host.fixtures import (
    AFFINE,
    add_segmentation,
    add_transform,
    get_segment_mask,
    get_segment_names,
    reload_scene,
)


def assert_tracks_sphere(node, cine):
    for frame in range(len(RADII_MM)):
        get_browser(cine).SetSelectedItemNumber(frame)
        assert compute_dice(get_segment_mask(node, "Sphere", cine), make_sphere_frame(frame)) > 0.9


@pytest.mark.parametrize("moved", [False, True])
def test_result_is_synchronized_with_cine_and_saved(moved, tmp_path):
    cine = add_pulsating_sphere(selected_frame=1)
    if moved:
        cine.SetAndObserveTransformNodeID(add_transform("linear").GetID())
    labels = add_segmentation(cine, Sphere=make_sphere_frame(1))
    node = SegmentationLogic().run("track", cine, labels=labels)
    assert get_segment_names(node) == ["Sphere"] and np.array_equal(
        get_segment_mask(node, "Sphere", cine), make_sphere_frame(1)
    )
    assert_tracks_sphere(node, cine)
    assert len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")) == 2
    assert np.array_equal(get_segment_mask(labels, "Sphere", cine), make_sphere_frame(1))

    (table,) = slicer.util.getNodesByClass("vtkMRMLTableNode")
    true_ml = [
        make_sphere_frame(n).sum() * 0.002 * (1.2**3 if moved else 1) for n in range(len(RADII_MM))
    ]
    assert slicer.util.arrayFromTableColumn(table, "1: Sphere (mL)") == pytest.approx(true_ml, 0.1)
    ids = node.GetID(), cine.GetID()
    reload_scene(tmp_path)
    assert_tracks_sphere(*map(slicer.mrmlScene.GetNodeByID, ids))


def test_edited_frame_is_preserved_and_valid_as_input():
    cine, logic = add_pulsating_sphere(), SegmentationLogic()
    browser, labels = get_browser(cine), add_segmentation(cine, Sphere=make_sphere_frame(2))
    sequence = browser.GetMasterSequenceNode()
    applied = logic.apply(logic.start("track", sequence, labels=labels, frame=2).wait())
    assert_tracks_sphere(applied.node, cine)
    assert not applied.is_edited

    browser.SetSelectedItemNumber(3)
    smaller = np.uint8(make_sphere_frame(3) & np.roll(make_sphere_frame(3), 4, axis=2))
    slicer.util.updateSegmentBinaryLabelmapFromArray(smaller, applied.node, "Label_1", cine)
    browser.SetSelectedItemNumber(0)
    assert compute_dice(get_segment_mask(applied.node, "Sphere", cine), make_sphere_frame(0)) > 0.9
    with pytest.raises(InputError, match="Go to frame 3"):
        logic.start("track", cine, labels=applied.node, frame=3)
    browser.SetSelectedItemNumber(3)
    again = logic.run("track", cine, labels=applied.node)
    assert applied.is_edited and np.array_equal(get_segment_mask(again, "Sphere", cine), smaller)


def test_playback_continues_job_but_input_change_cancels():
    cine, logic = add_pulsating_sphere(), SegmentationLogic()
    labels = add_segmentation(cine, Sphere=make_sphere_frame(0))
    job = logic.start("track", cine, labels=labels)
    get_browser(cine).SelectNextItem()
    assert job.wait().response.curves[1].smallest_frame == np.argmin(RADII_MM)
    job = logic.start("track", cine, labels=labels)
    cine.SetAndObserveTransformNodeID(add_transform("linear").GetID())
    with pytest.raises(Cancelled, match="moved"):
        job.wait()
    job = logic.start("track", cine, labels=labels)
    slicer.mrmlScene.RemoveNode(labels)
    with pytest.raises(Cancelled, match="removed"):
        job.wait()


def test_invalid_series_raises(sphere):
    cine, logic = add_pulsating_sphere(), SegmentationLogic()
    labels = add_segmentation(cine, Sphere=make_sphere_frame(0))

    def assert_rejected(cause, volume=cine, **keywords):
        with pytest.raises(InputError, match=cause):
            logic.run("track", volume, labels=labels, **keywords)

    assert_rejected("load the cine as a Sequence", sphere)
    assert_rejected(
        "load the cine as a Sequence", slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode")
    )
    assert_rejected("no frame 9", frame=9)
    assert_rejected("Omit output", output=labels)
    get_browser(cine).GetMasterSequenceNode().GetNthDataNode(2).SetOrigin(AFFINE[:3, 3] + 5)
    assert_rejected("differ in size or position")
    cine.SetAndObserveTransformNodeID(add_transform("warp").GetID())
    assert_rejected("non-linear transform")
