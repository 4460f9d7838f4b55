import gc
import os
import signal

import numpy as np
import pytest
from PySide6.QtCore import Qt

import slicer
from energyseg import METHODS
from energyseg.image.metrics import compute_dice
from energyseg.methods.options import validate_options
from energyseg.methods.registry import Job
from EnergySegLib.install import packages
from EnergySegLib.install.precompile import precompile_kernels
from EnergySegLib.worker.client import get_shared_worker
from host.fixtures import (
    AFFINE,
    CENTRE,
    RADIUS_MM,
    add_segmentation,
    add_sphere_strokes,
    compute_distances,
    get_segment_mask,
    list_data_nodes,
    reload_scene,
)
from host.tasks import return_arguments

SPHERE = compute_distances() < RADIUS_MM
RING = CENTRE + 24 * np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0], [1, 1, 0]])


@pytest.fixture
def panel(user, sphere, without_network):
    slicer.util.setSliceViewerLayers(background=sphere, fit=True)
    return user.open("EnergySeg")


def paint_strokes(user, panel):
    user.click(panel.strokes.object_button)
    user.drag(CENTRE - [6, 0, 0], np.add(CENTRE, [6, 0, 0]))
    user.click(panel.strokes.background_button)
    user.drag(*RING)


def get_preview_mask(panel, volume, name="Object"):
    return get_segment_mask(panel.session.preview.applied.node, name, volume)


def test_strokes_are_previewed_corrected_applied_and_undone(user, panel, sphere):
    assert not panel.apply_button.enabled
    assert "Press Click" in panel.apply_button.toolTip == panel.hint.text
    paint_strokes(user, panel)
    user.wait_until_idle()
    assert compute_dice(get_preview_mask(panel, sphere), SPHERE) > 0.95
    assert "Object: 11." in panel.bar.message.text
    inside = user.window.red.to_pixel(np.add(CENTRE, [0, 9, 0]))
    red, green, _ = user.window.red.draw()[inside.y(), inside.x()].astype(int)
    assert green > red + 10

    correction = compute_distances(np.add(CENTRE, [0, 11, 0])) < 1.5
    user.drag(np.add(CENTRE, [-2, 11, 0]), np.add(CENTRE, [2, 11, 0]))
    user.wait_until_idle()
    assert not get_preview_mask(panel, sphere)[correction].any()
    user.expand_section(panel.strokes.section)
    user.click(panel.strokes.editor.qt_object.buttons["Undo"])
    user.wait_until_idle()
    preview, seeds = (
        get_preview_mask(panel, sphere),
        get_segment_mask(panel.strokes.picker.node, "Object", sphere),
    )
    assert preview[correction].all()

    user.click(panel.apply_button)
    user.wait_until_idle()
    assert list_data_nodes() == ["Sphere", "Sphere segmentation", "Sphere strokes"]
    assert np.array_equal(get_segment_mask(panel.output.node, "Object", sphere), preview)
    saved_strokes = panel.logic.strokes_of(sphere)
    assert np.array_equal(get_segment_mask(saved_strokes, "Object", sphere), seeds)
    assert not panel.apply_button.enabled and not saved_strokes.GetDisplayVisibility()
    user.click(panel.undo_button)
    user.wait_until_idle()
    assert panel.output.node is None and not panel.undo_button.enabled
    assert np.array_equal(get_preview_mask(panel, sphere), preview)


def test_apply_ignores_outdated_preview(user, panel, sphere):
    paint_strokes(user, panel)
    user.wait_until_idle()
    user.drag(np.add(CENTRE, [-2, 11, 0]), np.add(CENTRE, [2, 11, 0]))
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert not get_segment_mask(panel.output.node, "Object", sphere)[
        compute_distances(np.add(CENTRE, [0, 11, 0])) < 1.5
    ].any()


def test_undo_of_edited_result_requires_confirmation(user, panel, sphere):
    paint_strokes(user, panel)
    user.wait_until_idle()
    user.click(panel.apply_button)
    user.wait_until_idle()
    node, edit = panel.output.node, (compute_distances() < 9).astype(np.uint8)
    (key,) = node.GetSegmentation().GetSegmentIDs()
    slicer.util.updateSegmentBinaryLabelmapFromArray(edit, node, key, sphere)
    assert "edited" in user.answer_dialog("Cancel", after_clicking=panel.undo_button)
    assert np.array_equal(get_segment_mask(node, "Object", sphere), edit)


def test_method_change_replaces_running_preview(user, panel, sphere, unblock_worker):
    paint_strokes(user, panel)
    user.wait_until(lambda: panel.bar.progress.value == 50)
    unblock_worker()
    user.choose(panel.chooser.methods, "grow-cut")
    user.wait_until_idle()
    assert panel.session.preview.pending.method.name == "grow-cut"


def test_line_markup_segments_lesion(user, panel, sphere):
    user.choose_job(panel, "Lesion from one stroke")
    user.click(panel.form.pickers["points"].buttons["Line"])
    user.click_at(CENTRE - [RADIUS_MM, 0, 0])
    user.wait_until_idle()
    assert "place the points" in panel.hint.text and panel.session.preview.applied is None
    user.click_at(np.add(CENTRE, [RADIUS_MM, 0, 0]))
    user.wait_until_idle()
    assert compute_dice(get_preview_mask(panel, sphere), SPHERE) > 0.9


def test_closed_curve_is_fitted(user, panel):
    user.choose_job(panel, "Fit a curve or surface")
    panel.form.options.set_value("closed", False)
    user.click(panel.form.pickers["points"].buttons["Loop"])
    user.click_at(*(CENTRE + (RING[:4] - CENTRE) / 3))
    user.click_at(CENTRE, button=Qt.RightButton)
    user.wait_until_idle()
    points = slicer.util.arrayFromMarkupsControlPoints(panel.session.preview.applied.new_nodes[-1])
    assert np.linalg.norm(points - CENTRE, axis=1) == pytest.approx(RADIUS_MM, abs=1.5)


def test_figures_are_cleared_with_job_and_two_energies_are_not_plotted(user, panel, sphere):
    add_segmentation(sphere, "Mine", Initial=compute_distances(CENTRE + 2.5) < 12)
    user.choose_job(panel, "Snap outline")
    user.choose(panel.form.pickers["initial"].menu, "Mine")
    user.wait_until_idle()
    user.click(panel.apply_button)
    assert panel.plot.picture.visible and panel.plot.caption.text.startswith("Energy")
    assert "mL" in panel.bar.message.text
    user.choose_job(panel, "Align two images")
    assert not panel.plot.widget.visible and not panel.bar.message.text
    panel.plot.show((2.0, 1.0))
    assert not panel.plot.widget.visible


def test_level_set_adds_to_source_segmentation(user, panel, sphere):
    initial = compute_distances(CENTRE + 1.5) < RADIUS_MM
    node = add_segmentation(sphere, "Mine", Other=compute_distances() > 30, Initial=initial)
    user.choose_job(panel, "Snap outline")
    picker = panel.form.pickers["initial"]
    user.choose(picker.menu, "Mine")
    user.choose(picker.segment_menu, "Initial")
    user.choose(panel.output.menu, "Mine")
    user.wait_until_idle()
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert compute_dice(get_segment_mask(node, "Initial 2", sphere), SPHERE) > 0.95
    assert np.array_equal(get_segment_mask(node, "Initial", sphere), initial)
    assert panel.session.preview.applied is None
    node.GetSegmentation().RemoveSegment("Initial")
    assert picker.get_value() is None


def test_roi_restricts_random_walker_and_uncertainty_is_shown(user, panel, sphere):
    user.choose(panel.chooser.methods, "random-walker")
    paint_strokes(user, panel)
    user.expand_section(panel.advanced)
    user.click(panel.form.pickers["roi"].buttons["Box"])
    user.click_at(np.add(CENTRE, [-27, -27, 0]), np.add(CENTRE, [27, 4, 0]))
    user.wait_until_idle()
    actual = get_preview_mask(panel, sphere)
    assert actual.any() and not actual[compute_distances(np.add(CENTRE, [0, 10, 0])) < 4].any()
    assert (
        user.window.red.logic.GetForegroundLayer().GetVolumeNode()
        is panel.session.preview.applied.uncertainty
    )


def test_filter_is_previewed_and_applied_as_volume(user, panel, sphere):
    get_background = user.window.red.logic.GetBackgroundLayer().GetVolumeNode
    user.choose_job(panel, "Prepare an image")
    user.click(panel.preview_button)
    user.wait_until_idle()
    assert get_background() is panel.session.preview.applied.node
    user.click(panel.apply_button)
    assert get_background().GetName() == "Sphere perona-malik" and panel.volume.node is sphere
    user.click(panel.undo_button)
    assert get_background() is sphere and list_data_nodes() == ["Sphere"]


@pytest.mark.parametrize(
    "event", ["cancel", "volume deleted", "strokes deleted", "scene closed", "worker killed"]
)
def test_interrupted_run_preserves_scene_and_next_run_succeeds(
    user, panel, sphere, unblock_worker, event
):
    add_segmentation(sphere, "Unrelated", Other=SPHERE)
    paint_strokes(user, panel)
    user.wait_until(lambda: panel.bar.progress.value == 50)
    assert "running job" in panel.apply_button.toolTip
    {
        "cancel": lambda: user.click(panel.bar.cancel_button),
        "volume deleted": lambda: slicer.mrmlScene.RemoveNode(sphere),
        "strokes deleted": lambda: slicer.mrmlScene.RemoveNode(panel.strokes.picker.node),
        "scene closed": lambda: slicer.mrmlScene.Clear(0),
        "worker killed": lambda: os.kill(get_shared_worker().pid, signal.SIGKILL),
    }[event]()
    before = list_data_nodes()
    user.wait_until_idle()
    assert ("stopped" if event == "worker killed" else "Cancelled") in panel.bar.message.text
    assert list_data_nodes() == before

    unblock_worker()
    if panel.volume.node is None:
        slicer.mrmlScene.AddNode(sphere)
    panel.strokes.picker.select(add_sphere_strokes(sphere))
    user.wait_until_idle()
    assert compute_dice(get_preview_mask(panel, sphere, "Sphere"), SPHERE) > 0.95


def test_settings_are_saved_without_preview(user, panel, tmp_path):
    paint_strokes(user, panel)
    user.choose(panel.chooser.methods, "grow-cut")
    user.type(panel.form.options.controls["seed_locality"], "2.5")
    user.wait_until_idle()
    assert panel.session.preview.applied

    def assert_default_method():
        user.wait_until_idle()
        assert panel.chooser.name == "graph-cut"

    reload_scene(tmp_path, assert_default_method)
    user.wait_until_idle()
    assert list_data_nodes() == ["Sphere", "Sphere strokes"]
    assert (
        panel.chooser.name == "grow-cut" and panel.strokes.picker.node.GetName() == "Sphere strokes"
    )
    assert panel.form.options.get_values()["seed_locality"] == 2.5


def test_newer_settings_version_is_reported_and_preserved(user, panel):
    parameters = panel.logic.getParameterNode()
    parameters.SetParameter("Settings", '{"format_version": 99}')
    user.wait_until_idle()
    assert "newer" in panel.hint.text and "99" in parameters.GetParameter("Settings")


def test_strokes_follow_volume_and_are_rejected_as_output(user, panel, sphere):
    paint_strokes(user, panel)
    user.choose(panel.output.menu, "Sphere strokes")
    assert "another segmentation" in panel.apply_button.toolTip
    slicer.util.addVolumeFromArray(np.zeros((5, 5, 5), np.int16), name="Other")
    user.choose(panel.volume.menu, "Other")
    user.wait_until_idle()
    assert panel.strokes.picker.node is panel.output.node is panel.session.preview.applied is None
    user.choose(panel.volume.menu, "Sphere")
    assert panel.strokes.picker.node.GetName() == "Sphere strokes"


def test_panel_selects_displayed_volume(user, sphere):
    other = slicer.util.addVolumeFromArray(np.zeros((5, 5, 5), np.int16))
    slicer.util.setSliceViewerLayers(background=other)
    assert user.open("EnergySeg").volume.node is other


def test_module_exit_releases_editor_and_hides_preview(user, panel):
    paint_strokes(user, panel)
    user.wait_until_idle()
    editor = panel.strokes.editor.qt_object
    user.open("LiverCAD")
    assert editor.active is None and not editor.has_shortcuts
    assert list_data_nodes() == ["Sphere", "Sphere strokes"]
    assert user.open("EnergySeg").session.preview.applied


def test_every_method_has_form_with_defaults(user, panel):
    for method in METHODS.values():
        user.choose_job(panel, method.job)
        user.choose(panel.chooser.methods, method.name)
        defaults = validate_options(method.options, {})
        assert validate_options(method.options, panel.form.options.get_values()) == defaults
        assert {*panel.form.pickers, "seeds", "examples"} >= {item.name for item in method.inputs}
        marks = {"seeds", "points", "initial", "moving", "examples", "labels"} & {
            declared.name for declared in method.inputs
        }
        marks |= {declared.name for declared in method.inputs if declared.required}
        assert panel.apply_button.enabled == (not marks) != bool(panel.hint.text)


def test_first_use_installs_after_confirmation_and_continues(
    bare_slicer, user, panel, sphere, monkeypatch, replace_tasks
):
    monkeypatch.setenv("PIP_FIND_LINKS", str(bare_slicer))
    replace_tasks(lambda task: return_arguments if task is precompile_kernels else task)
    paint_strokes(user, panel)
    user.wait_until_idle()
    question = user.answer_dialog("Cancel", after_clicking=panel.bar.install_button)
    assert "GPL" in question and f"{packages.DOWNLOAD_MB} MB" in question
    assert not panel.bar.is_busy and not packages.get_package_directory().parent.exists()

    user.answer_dialog("Ok", after_clicking=panel.apply_button)
    user.wait_until(lambda: "Unpacking" in panel.bar.progress.format)
    user.wait_until_idle()
    assert not panel.bar.install_button.visible
    assert compute_dice(get_segment_mask(panel.output.node, "Object", sphere), SPHERE) > 0.95


def test_registration_adds_transform_and_undo_removes_it(user, panel, sphere):
    slicer.util.addVolumeFromArray(slicer.util.arrayFromVolume(sphere), AFFINE, "Moving")
    user.choose_job(panel, "Align two images")
    user.choose(panel.form.pickers["moving"].menu, "Moving")
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert "Alignment quality" in panel.bar.message.text
    node = slicer.util.getNode("Moving to Sphere")
    assert node.IsA("vtkMRMLTransformNode") and node.GetName() in panel.bar.message.text
    user.click(panel.undo_button)
    assert not slicer.mrmlScene.IsNodePresent(node)


def test_script_updates_panel_through_parameter_node(user, panel, sphere):
    node, strokes = panel.logic.getParameterNode(), add_sphere_strokes(sphere)
    node.SetParameter("method", "grow-cut")
    node.SetParameter("grow-cut.options.seed_locality", "2")
    node.SetNodeReferenceID("strokes", strokes.GetID())
    user.wait_until_idle()
    assert panel.chooser.name == "grow-cut"
    assert panel.form.options.get_values() == {"seed_locality": 2}
    assert compute_dice(get_preview_mask(panel, sphere, "Sphere"), SPHERE) > 0.9

    node.SetParameter("grow-cut.options.seed_locality", "-1")
    assert node.GetParameter("grow-cut.options.seed_locality") == "0.0"
    other = slicer.util.addVolumeFromArray(np.zeros((5, 5, 5), np.int16))
    node.SetNodeReferenceID("volume", other.GetID())
    assert panel.volume.node is other
    assert panel.strokes.picker.node is node.GetNodeReference("strokes") is None


def test_option_without_effect_is_disabled_and_omitted(user, panel):
    user.choose_job(panel, "Snap outline")
    options = panel.form.options
    options.set_value("radius", 5.0)
    assert options.controls["radius"].enabled and options.get_values()["radius"] == 5
    options.set_value("model", "chan-vese")
    assert not options.controls["radius"].enabled and "radius" not in options.get_values()


def test_opacity_gesture_survives_removal_of_preview(user, panel):
    """Slicer's next Ctrl+press reads the display node of the last one through a raw pointer."""
    user.choose_job(panel, Job.LESION)
    user.click(panel.form.pickers["points"].buttons["Line"])
    user.click_at(CENTRE - [RADIUS_MM, 0, 0], np.add(CENTRE, [RADIUS_MM, 0, 0]))
    user.wait_until_idle()
    display, deletions = panel.session.preview.applied.node.GetDisplayNode(), []
    display.AddObserver("DeleteEvent", lambda *_: deletions.append(True))
    del display
    user.click_at(CENTRE, modifier=Qt.ControlModifier)

    user.choose(panel.form.pickers["points"].menu, "None")
    user.wait_until_idle()
    gc.collect()
    assert panel.session.preview.applied is None and not deletions
    user.click_at(CENTRE, modifier=Qt.ControlModifier)
