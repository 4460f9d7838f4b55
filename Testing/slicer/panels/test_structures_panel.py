import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

import slicer
from energyseg.image.metrics import compute_dice
from host import application
from host.fixtures import (
    AFFINE,
    KIDNEY,
    KIDNEY_MASK,
    NODULE,
    NODULE_MASK,
    SPLEEN,
    SPLEEN_MASK,
    get_segment_mask,
    get_segment_names,
    reload_scene,
)


@pytest.fixture
def panel(user, organs, without_network):
    slicer.util.setSliceViewerLayers(background=organs, fit=True)
    panel = user.open("EnergySeg")
    user.click(panel.strokes.click_button)
    return panel


def get_preview_mask(user, panel):
    user.wait_until_idle()
    node = panel.session.preview.applied.node
    return get_segment_mask(node, get_segment_names(node)[0], panel.volume.node)


def get_rows(panel):
    rows = panel.strokes.structures.list
    return [rows.item(row).text() for row in range(rows.count)]


def select_row(user, panel, row):
    rows = panel.strokes.structures.list.qt_object
    user.click(rows.viewport(), rows.visualItemRect(rows.item(row)).center())
    user.wait_until_idle()


def click_apply(user, panel):
    """Click as soon as the button is enabled, which can be before the preview exists."""
    user.wait_until(lambda: panel.apply_button.enabled)
    user.click(panel.apply_button)


def finish_kidney(user, panel, button):
    user.type(panel.strokes.structures.name, "Kidney")
    user.click_at(KIDNEY)
    user.click_at(SPLEEN, modifier=Qt.ControlModifier)
    kidney = get_preview_mask(user, panel)
    user.click(button)
    user.wait_until_idle()
    return kidney


def test_clicks_add_exclude_and_overwrite_each_other(user, panel):
    user.click_at(NODULE, modifier=Qt.ShiftModifier)
    user.wait_until_idle()
    assert "Press Click" in panel.hint.text
    user.click_at(NODULE)
    assert np.array_equal(get_preview_mask(user, panel), NODULE_MASK)
    user.click_at(KIDNEY)
    assert get_preview_mask(user, panel)[SPLEEN_MASK].all()
    user.click_at(SPLEEN, NODULE, modifier=Qt.ControlModifier)
    preview = get_preview_mask(user, panel)
    assert compute_dice(preview, KIDNEY_MASK) > 0.98

    user.click(panel.strokes.clear_button)
    user.wait_until_idle()
    assert panel.session.preview.applied is None and not panel.bar.message.text
    panel.strokes.editor.qt_object.logic.Undo()
    assert np.array_equal(get_preview_mask(user, panel), preview)


def test_drags_and_clicks_for_other_tools_add_no_seeds(user, panel):
    user.drag(KIDNEY, SPLEEN)
    user.open("LiverCAD")
    user.click_at(KIDNEY)
    user.open("EnergySeg")
    user.choose_job(panel, "Lesion from one stroke")
    user.click(panel.form.pickers["points"].buttons["Point"])
    user.click_at(NODULE)
    assert panel.strokes.picker.node is None
    user.choose_job(panel, "Segment from strokes")
    user.click_at(np.add(KIDNEY, [0, 0, 500]))
    assert "outside the volume" in panel.bar.message.text
    user.click(panel.strokes.object_button)
    assert not panel.strokes.click_button.checked


@pytest.mark.parametrize("button", ["apply_button", "next_button"])
def test_second_structure_stops_at_finished_one(user, panel, organs, button):
    kidney = finish_kidney(user, panel, getattr(panel, button))
    user.click_at(SPLEEN)
    name = panel.strokes.structures.name.qt_object
    name.selectAll()
    QTest.keyClicks(name, "Spleen")  # without Return
    click_apply(user, panel)
    user.wait_until_idle()

    output = panel.output.node
    assert get_segment_names(output) == ["Kidney", "Spleen"]
    assert get_rows(panel) == ["Kidney: finished", "Spleen: finished", "(new structure)"]
    assert np.array_equal(get_segment_mask(output, "Kidney", organs), kidney)
    expected = (KIDNEY_MASK | SPLEEN_MASK) & ~kidney
    assert np.array_equal(get_segment_mask(output, "Spleen", organs), expected)


def test_painted_structures_do_not_share_strokes(user, panel, organs):
    for position in (NODULE, KIDNEY):
        user.click(panel.strokes.object_button)
        user.drag(position, position - [1, 0, 0])
        click_apply(user, panel)
        user.wait_until_idle()
    for name, mask in {"Object": NODULE_MASK, "Object 2": KIDNEY_MASK | SPLEEN_MASK}.items():
        assert np.array_equal(get_segment_mask(panel.output.node, name, organs), mask)


def test_finished_structure_is_corrected_after_reload_and_restored_by_undo(user, panel, tmp_path):
    kidney = finish_kidney(user, panel, panel.apply_button)
    panel.output.node.GetSegmentation().GetNthSegment(0).SetName("Left kidney")
    reload_scene(tmp_path)
    user.wait_until_idle()
    output, volume = panel.output.node, panel.volume.node
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    assert get_rows(panel) == ["Left kidney: finished", "(new structure)"]
    select_row(user, panel, 0)
    assert np.array_equal(get_preview_mask(user, panel), kidney)

    user.click_at(NODULE)
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert get_segment_names(output) == ["Left kidney"]
    assert np.array_equal(get_segment_mask(output, "Left kidney", volume), kidney | NODULE_MASK)
    user.click(panel.undo_button)
    assert np.array_equal(get_segment_mask(output, "Left kidney", volume), kidney)


def test_replacing_edited_structure_requires_confirmation(user, panel, organs):
    finish_kidney(user, panel, panel.apply_button)
    output, edit = panel.output.node, NODULE_MASK.astype(np.uint8)
    (segment_id,) = output.GetSegmentation().GetSegmentIDs()
    slicer.util.updateSegmentBinaryLabelmapFromArray(edit, output, segment_id, organs)
    select_row(user, panel, 0)
    assert "edited" in user.answer_dialog("Cancel", after_clicking=panel.apply_button)
    select_row(user, panel, 1)
    assert np.array_equal(get_segment_mask(output, "Kidney", organs), edit)
    assert output.GetDisplayNode().GetSegmentOpacity2DFill(segment_id) == 1


def test_click_during_apply_prevents_outdated_result(user, panel):
    user.click(panel.live.widget)
    user.click_at(NODULE)
    click_apply(user, panel)
    user.click_at(KIDNEY)
    user.wait_until_idle()
    assert "Not applied" in panel.bar.message.text
    user.click(panel.preview_button)
    assert get_preview_mask(user, panel)[KIDNEY_MASK].all() and panel.output.node is None


def test_finished_structure_is_not_reopened_by_volume_change(user, panel):
    finish_kidney(user, panel, panel.apply_button)
    output = panel.output.node
    slicer.util.addVolumeFromArray(np.zeros((5, 5, 5), np.int16), name="Other")
    user.choose(panel.volume.menu, "Other")
    assert get_rows(panel) == ["(new structure)"] and not panel.bar.message.text
    user.choose(panel.volume.menu, "CT")
    assert panel.strokes.picker.node is None and panel.output.node is output


def test_background_is_rejected_as_name(user, panel):
    user.type(panel.strokes.structures.name, "background")
    assert "other than Background" in panel.bar.message.text
    assert panel.strokes.structures.name.text == "Object"


def test_show_3d_displays_preview_and_results(user, panel):
    def count_green_pixels():
        user.wait_until_idle()
        red, green, blue = np.moveaxis(user.window.view_3d.draw().astype(int), 2, 0)
        return np.count_nonzero((green > red + 20) & (green > blue + 20))

    user.click_at(NODULE)
    assert count_green_pixels() == 0
    user.click(panel.show_3d.widget)
    assert count_green_pixels() > 1000
    user.click(panel.apply_button)
    assert count_green_pixels() > 1000
    user.click(panel.show_3d.widget)
    assert count_green_pixels() == 0


def test_brush_section_opens_below_buttons_and_panel_fits(user, panel):
    page, button = user.window.area.widget(), panel.apply_button.qt_object
    user.wait_until_idle()
    assert page.minimumSizeHint().width() <= application.PANEL_WIDTH
    top = button.mapTo(page, QPoint()).y()
    user.expand_section(panel.strokes.section)
    user.wait_until_idle()
    assert button.mapTo(page, QPoint()).y() <= top


def test_tools_are_enabled_when_volume_is_filled_later(user):
    panel = user.open("EnergySeg")
    slicer.util.addVolumeFromArray(np.zeros((5, 5, 5), np.int16), AFFINE)
    user.wait_until_idle()
    assert panel.strokes.object_button.enabled and panel.strokes.click_button.enabled


def test_corrected_result_depends_only_on_strokes(user, organs, tmp_path):
    """Uses the real network, and compares results only with each other."""
    slicer.util.setSliceViewerLayers(background=organs, fit=True)
    panel = user.open("EnergySeg")
    user.click(panel.strokes.click_button)
    for position, modifier in ((KIDNEY, Qt.NoModifier), (SPLEEN, Qt.ControlModifier)):
        user.click_at(position, modifier=modifier)
        expected = get_preview_mask(user, panel)

    user.click(panel.preview_button)
    assert np.array_equal(get_preview_mask(user, panel), expected)
    user.open("LiverCAD")
    user.open("EnergySeg")
    assert np.array_equal(get_preview_mask(user, panel), expected)
    reload_scene(tmp_path)
    user.wait_until_idle()
    volume = panel.volume.node
    result = panel.logic.run("graph-cut", volume, seeds=panel.logic.strokes_of(volume))
    assert np.array_equal(get_segment_mask(result, "Object", volume), expected)
