import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

import slicer
from energyseg.image.metrics import compute_dice
from EnergySegLib.scene.editor import get_editor_node
from host.fixtures import (
    KIDNEY,
    KIDNEY_MASK,
    NODULE,
    NODULE_MASK,
    SPLEEN,
    SPLEEN_MASK,
    add_segmentation,
    compute_distances,
    get_segment_mask,
    list_data_nodes,
)

pytestmark = pytest.mark.usefixtures("without_network")
EMPTY = np.zeros_like(KIDNEY_MASK)


def activate_effect(user, node, volume, name="Graph cut"):
    """Return the editor widget and the effect's panel, with the first segment selected."""
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    get_editor_node("SegmentEditor")
    editor = user.window.selectModule("SegmentEditor").editor
    editor.setSegmentationNode(node)
    editor.setSourceVolumeNode(volume)
    editor.setCurrentSegmentID(node.GetSegmentation().GetNthSegmentID(0))
    user.click(editor.buttons[name])
    user.wait_until_idle()
    return editor, editor.active_scripted_effect.panel


def get_preview_mask(user, panel, name, volume):
    user.wait_until_idle()
    return get_segment_mask(panel.session.preview.applied.node, name, volume)


def test_one_segment_and_one_click_give_structure(user, organs):
    node = add_segmentation(organs, Nodule=EMPTY)
    editor, panel = activate_effect(user, node, organs)
    effect = editor.active_scripted_effect
    assert "<ol>" in effect.helpText() and not effect.icon().pixmap(16, 16).isNull()
    assert not panel.apply_button.enabled
    user.click(panel.show_3d)
    user.click_at(NODULE)
    assert np.array_equal(get_preview_mask(user, panel, "Nodule", organs), NODULE_MASK)
    assert not get_segment_mask(node, "Nodule", organs).any()

    user.click(panel.apply_button)
    user.wait_until_idle()
    assert np.array_equal(get_segment_mask(node, "Nodule", organs), NODULE_MASK)
    assert node.GetClosedSurfaceInternalRepresentation("Nodule").GetNumberOfPoints()
    assert list_data_nodes() == ["CT", "Segments"]
    user.click(editor.buttons["Undo"])
    assert not get_segment_mask(node, "Nodule", organs).any()


def test_exclusion_corrects_preview_and_finished_segment_is_barrier(user, organs):
    node = add_segmentation(organs, Kidney=EMPTY, Spleen=EMPTY)
    editor, panel = activate_effect(user, node, organs)
    user.click_at(KIDNEY, NODULE)
    user.click(panel.undo_button)
    assert np.array_equal(
        get_preview_mask(user, panel, "Kidney", organs), KIDNEY_MASK | SPLEEN_MASK
    )
    user.click_at(SPLEEN, modifier=Qt.ControlModifier)
    kidney = get_preview_mask(user, panel, "Kidney", organs)
    assert compute_dice(kidney, KIDNEY_MASK) > 0.98
    user.click(panel.apply_button)

    editor.setCurrentSegmentID("Spleen")
    user.click_at(SPLEEN)
    user.click(panel.apply_button)  # before the preview
    user.wait_until_idle()
    assert np.array_equal(get_segment_mask(node, "Kidney", organs), kidney)
    expected = (KIDNEY_MASK | SPLEEN_MASK) & ~kidney
    assert np.array_equal(get_segment_mask(node, "Spleen", organs), expected)


def test_painted_segments_grow_and_hidden_or_completed_ones_are_preserved(user, organs):
    hidden = compute_distances(NODULE + 4) < 3
    node = add_segmentation(
        organs, Spleen=compute_distances(SPLEEN) < 3, Hidden=hidden, Kidney=KIDNEY_MASK
    )
    node.GetDisplayNode().SetSegmentVisibility("Hidden", False)
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    logic.SetSegmentStatus(node.GetSegmentation().GetSegment("Kidney"), logic.Completed)
    editor, panel = activate_effect(user, node, organs)
    user.click(panel.grow_button)
    expected = SPLEEN_MASK & ~KIDNEY_MASK
    assert np.array_equal(get_preview_mask(user, panel, "Spleen", organs), expected)
    user.click_at(NODULE)
    assert "painted segments" in panel.bar.message.text

    user.click(editor.buttons["Paint"])
    user.drag(NODULE, NODULE - [1, 0, 0])
    assert np.array_equal(get_preview_mask(user, panel, "Spleen", organs), expected | NODULE_MASK)
    user.click(panel.apply_button)
    for name, mask in {
        "Spleen": expected | NODULE_MASK,
        "Hidden": hidden,
        "Kidney": KIDNEY_MASK,
    }.items():
        assert np.array_equal(get_segment_mask(node, name, organs), mask)
    editor_node = get_editor_node("SegmentEditor")
    assert editor_node.GetOverwriteMode() == editor_node.OverwriteAllSegments


@pytest.mark.parametrize("event", ["cancel", "segment removed", "scene closed"])
def test_slow_update_opens_no_dialog_and_can_be_abandoned(user, organs, unblock_worker, event):
    node = add_segmentation(organs, Nodule=EMPTY)
    panel = activate_effect(user, node, organs)[1]
    user.click_at(NODULE)
    user.wait_until(lambda: panel.bar.progress.value == 50)
    assert not QApplication.activeModalWidget()
    {
        "cancel": lambda: user.click(panel.cancel_button),
        "segment removed": lambda: node.GetSegmentation().RemoveSegment("Nodule"),
        "scene closed": lambda: slicer.mrmlScene.Clear(0),
    }[event]()
    user.wait_until_idle()
    assert not panel.session.clicks and set(list_data_nodes()) <= {"CT", "Segments"}


def test_slice_fill_completes_visible_segments_and_can_be_undone(user, organs):
    def keep_slices(mask, fractions):
        indices = np.flatnonzero(mask.any(axis=(1, 2)))
        kept = np.quantile(indices, fractions, method="nearest")
        return mask & np.isin(np.arange(len(mask)), kept)[:, None, None]

    outlines = {
        "Hidden": keep_slices(SPLEEN_MASK, [0, 1]),
        "Empty": EMPTY,
        "Kidney": keep_slices(KIDNEY_MASK & ~SPLEEN_MASK, [0, 0.5, 1]),
        "Nodule": keep_slices(NODULE_MASK, [0, 0.5, 1]),
    }
    node = add_segmentation(organs, **outlines)
    node.GetDisplayNode().SetSegmentVisibility("Hidden", False)
    editor, panel = activate_effect(user, node, organs, "Guided slice fill")
    effect = editor.active_scripted_effect
    assert "<ol>" in effect.helpText() and not effect.icon().pixmap(16, 16).isNull()
    assert not panel.apply_button.enabled and "Preview" in panel.hint.text
    user.click(panel.checkboxes["refine"])
    user.click(panel.preview_button)
    blend = get_preview_mask(user, panel, "Nodule", organs)
    user.click(panel.checkboxes["refine"])
    preview = get_preview_mask(user, panel, "Nodule", organs)
    assert compute_dice(preview, NODULE_MASK) > max(0.95, compute_dice(blend, NODULE_MASK))

    user.click(panel.apply_button)
    user.wait_until_idle()
    assert np.array_equal(get_segment_mask(node, "Nodule", organs), preview)
    assert compute_dice(get_segment_mask(node, "Kidney", organs), KIDNEY_MASK) > 0.9
    assert np.array_equal(get_segment_mask(node, "Hidden", organs), outlines["Hidden"])
    assert list_data_nodes() == ["CT", "Segments"]
    user.click(editor.buttons["Undo"])
    for name in ("Kidney", "Nodule"):
        assert np.array_equal(get_segment_mask(node, name, organs), outlines[name])
