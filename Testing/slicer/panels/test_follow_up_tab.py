import json

import numpy as np
import pytest

import slicer
from energyseg import InputError
from energyseg.liver.phantom import CYST, HCC, generate_abdomen
from host.fixtures import KIDNEY, KIDNEY_MASK, SPLEEN, add_segmentation, reload_scene
from host.liver_scene import analyse_with_masks, load_analysed_scene
from host.user import read_table
from LiverCADLib.follow_up.logic import FollowUpLogic
from LiverCADLib.logic import LiverLogic

OFFSET_MM = np.array([15.0, -20.0, 60.0])
logic = FollowUpLogic()


def analyse_later_scan():
    """The metastasis has disappeared, and the patient lies elsewhere."""
    ct, labels = generate_abdomen(spacing_mm=3, lesions=(CYST, HCC))
    affine = ct.affine.copy()
    affine[:3, 3] += OFFSET_MM
    scan = slicer.util.addVolumeFromArray(ct.array, affine, "Later")
    return analyse_with_masks(scan, labels.array)


def get_view_state(name):
    view = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
    layers = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")
    centre = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]
    return slicer.mrmlScene.GetNodeByID(layers.GetBackgroundVolumeID()).GetName(), centre


def test_follow_up_is_compared_viewed_corrected_saved_and_exported(user, tmp_path):
    baseline, later = load_analysed_scene()[0], analyse_later_scan()
    with pytest.raises(InputError, match="share a scan"):
        logic.follow_up(later, later)
    with pytest.raises(InputError, match="No follow-up ends"):
        logic.get_follow_up(later)
    panel = user.open("LiverCAD")
    tab = panel.follow_up
    user.choose(panel.findings.menu, "CT liver")
    user.select_tab(panel.tabs, "Follow-up")
    assert not tab.compare_button.enabled
    for picker, node in zip(tab.pickers, (baseline, later), strict=False):
        user.choose(picker.menu, node.GetName())
    user.type(tab.dates, "2024-01-01, 2024-03-01")
    user.click(tab.compare_button)
    user.wait_until_idle()
    table = read_table(tab.table)
    assert table["Role"] == ["target", "target", "benign"]
    assert table["Event"] == ["matched", "resolved", "matched"]
    assert tab.summary.text.startswith("RECIST 1.1: PR")

    user.click_row(tab.table.widget, 1)
    user.window.red.node.SetSliceOffset(user.window.red.node.GetSliceOffset() + 9)
    (left, left_centre), (right, right_centre) = map(get_view_state, ("Red", "Yellow"))
    assert (left, right) == ("CT", "Later")
    assert right_centre - left_centre == pytest.approx(OFFSET_MM, abs=3)
    assert not later.GetDisplayNode().IsDisplayableInView(user.window.red.node.GetID())

    user.click(tab.target_button)
    assert tab.summary.text.startswith("RECIST 1.1: SD")
    user.click_row(tab.table.widget, 0)
    user.choose(tab.lesion_menu, "Scan 2, lesion 1")
    user.click(tab.separate_button)
    assert tab.summary.text.startswith("RECIST 1.1: PD")

    reload_scene(tmp_path)
    user.wait_until_idle()
    later = slicer.util.getNode("Later liver")
    assert later.GetDisplayNode().GetNumberOfViewNodeIDs() == 0
    assert get_view_state("Red")[0] == get_view_state("Yellow")[0] == "CT"
    assert tab.dates.text == "2024-01-01, 2024-03-01"
    assert read_table(tab.table)["Event"] == ["resolved", "resolved", "matched", "new"]
    with pytest.raises(InputError, match="corrected copy"):
        logic.set_follow_up(later, None)
    logic.set_follow_up(later, logic.get_follow_up(later).join_tracks([1, 4]))

    LiverLogic().review(later, "Lesion 2", "rejected")
    LiverLogic().measure(later)
    panel.refresh()
    assert tab.summary.text.startswith("The findings have changed")
    logic.export_follow_up(later, tmp_path / "out")
    report = json.loads((tmp_path / "out" / "follow_up.json").read_text())
    assert (report["response"], report["days"]) == ("SD", [0, 60])
    assert [track["is_target"] for track in report["tracks"]] == [True, False, False]
    assert report["tracks"][2]["events"] == ["baseline", "resolved"]
    assert slicer.mrmlScene.GetFirstNodeByName("Later second look") is None

    # Without its segment and its rejection, the lesion counts as undetected.
    segmentation = later.GetSegmentation()
    segmentation.RemoveSegment(segmentation.GetSegmentIdBySegmentName("Lesion 2"))
    logic.export_follow_up(later, tmp_path / "out")
    report = json.loads((tmp_path / "out" / "follow_up.json").read_text())
    assert report["tracks"][2]["second_look"] == [False, True]
    assert slicer.util.getNode("Later second look")

    slicer.mrmlScene.RemoveNode(slicer.util.getNode("CT liver"))
    with pytest.raises(InputError, match="no longer in the scene"):
        logic.export_follow_up(later, tmp_path / "out")


def test_saved_views_are_restored_without_the_panel(user, sphere, organs, tmp_path):
    from LiverCADLib.follow_up.views import Side  # needs the host's `qt`

    masks = add_segmentation(organs, Kidney=KIDNEY_MASK)
    slicer.util.setSliceViewerLayers(background=sphere)
    sides = Side(sphere, [], tuple(SPLEEN)), Side(organs, [masks], tuple(KIDNEY))
    user.open("LiverCAD").follow_up.views.show(sides, 50)
    assert (len(user.window.views), get_view_state("Yellow")[0]) == (2, "CT")

    reload_scene(tmp_path, user.window.close_modules)
    assert (len(user.window.views), get_view_state("Yellow")[0]) == (4, "Sphere")
    assert user.window.yellow.node.GetOrientation() == "Sagittal"
    assert slicer.util.getNode("Segments").GetDisplayNode().GetNumberOfViewNodeIDs() == 0
