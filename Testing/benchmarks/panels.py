"""How long the panels' steps take and block the GUI thread, in the test host."""

import numpy as np

import slicer
from benchmarks.cases import LIVER_DIRECTORY, read_volumes
from benchmarks.speed_slicer import add_labels
from benchmarks.tables import print_table
from benchmarks.timing import time_call
from host.user import User


def iter_rows(ct, seeds):
    """Yield each step's longest blocking time, without the host's own brush and rendering."""
    user = User()
    from EnergySegLib.scene import new_nodes

    volume = new_nodes.add_volume(ct, "CT")
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    strokes = add_labels(seeds, volume)
    strokes.GetSegmentation().GetNthSegment(1).SetName("Background")

    def measure_step(name, action, *arguments):
        user.max_blocking_seconds = 0.0
        action(*arguments)
        _, seconds = time_call(user.wait_until_idle)
        return name, user.max_blocking_seconds, seconds

    def measure_cancel(name, panel, button):
        user.click(button)
        user.wait_until(lambda: panel.bar.progress.value > 0)
        row = measure_step(name, user.click, panel.bar.cancel_button)
        assert panel.bar.message.text == "Cancelled."
        return row

    panel = user.open("EnergySeg")
    user.expand_section(panel.strokes.section)
    yield measure_step(
        "EnergySeg: first preview", user.choose, panel.strokes.picker.menu, strokes.GetName()
    )
    user.click(panel.strokes.background_button)
    labels = panel.session.preview.pending.response.result.labels
    k = np.count_nonzero(labels.array, axis=(1, 2)).argmax()
    user.click_at(labels.grid.to_ras([k, *np.argwhere(labels.array[k])[100]]))
    yield measure_step("EnergySeg: a correcting stroke", lambda: None)
    yield measure_step("EnergySeg: Apply", user.click, panel.apply_button)
    yield measure_step("EnergySeg: Undo apply", user.click, panel.undo_button)
    yield measure_cancel("EnergySeg: Cancel", panel, panel.preview_button)

    panel = user.open("LiverCAD")
    yield measure_step("LiverCAD: analysis and 3D view", user.click, panel.analyse_button)
    yield measure_step("LiverCAD: jump to a lesion", user.click_row, panel.review.table.widget, 0)
    yield measure_step("LiverCAD: reject it and measure", user.click, panel.review.reject_button)
    user.select_tab(panel.tabs, "Plan")
    user.wait_until_idle()
    yield measure_step(
        "LiverCAD: change a plan, with 3D", user.click, panel.plan.boxes.segments["VI"]
    )
    user.expand_section(panel.inputs)
    yield measure_cancel("LiverCAD: Cancel", panel, panel.analyse_button)


if __name__ == "__main__":
    header = ["Step", "Longest blocking of the GUI thread, s", "Until all is shown, s"]
    volumes = read_volumes(LIVER_DIRECTORY / "ircad_01", "ct", "seeds")
    print_table("panels", header, iter_rows(*volumes))
