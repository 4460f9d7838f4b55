import numpy as np

import slicer
from energyseg.image.metrics import compute_dice
from host.cines import add_pulsating_sphere, get_browser, make_sphere_frame
from host.fixtures import add_segmentation, get_segment_mask, list_data_nodes

RESULT_CLASSES = (
    "vtkMRMLSequenceNode",
    "vtkMRMLTableNode",
    "vtkMRMLPlotChartNode",
    "vtkMRMLPlotSeriesNode",
)


def count_result_nodes():
    return [len(slicer.util.getNodesByClass(kind)) for kind in RESULT_CLASSES]


def test_tracking_starts_from_labelled_frame(user, sphere):
    cine = add_pulsating_sphere(selected_frame=1)
    browser, labels = get_browser(cine), add_segmentation(cine, Sphere=make_sphere_frame(1))
    panel = user.open("EnergySeg")
    user.choose_job(panel, "Follow through time")
    user.choose(panel.volume.menu, "Sphere")
    assert "Sequence" in panel.hint.text and not panel.preview_button.visible
    user.choose(panel.volume.menu, cine.GetName())
    user.choose(panel.form.pickers["labels"].menu, "Segments")
    frame = panel.form.options.controls["frame"]
    assert frame.value == 1
    user.type(frame, "4")
    assert browser.GetSelectedItemNumber() == 4
    browser.SetSelectedItemNumber(2)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        np.uint8(make_sphere_frame(2)), labels, "Sphere", cine
    )
    browser.SetSelectedItemNumber(0)
    user.wait_until_idle()
    assert frame.value == 2 and not panel.session.preview.applied

    before = list_data_nodes()
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert "at frame 3, ejection fraction 6" in panel.bar.message.text
    node = slicer.util.getFirstNodeByClassByName("vtkMRMLSegmentationNode", "Cine tracked")
    assert compute_dice(
        get_segment_mask(node, "Sphere", cine), make_sphere_frame(0)
    ) > 0.9 and count_result_nodes() == [2, 1, 1, 1]
    (chart,) = slicer.util.getNodesByClass("vtkMRMLPlotChartNode")
    selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    assert selection.GetActivePlotChartID() == chart.GetID()

    user.choose(panel.form.pickers["labels"].menu, node.GetName())
    browser.SetSelectedItemNumber(5)
    assert frame.value == 5 and panel.form.pickers["labels"].get_value() == (node, "Label_1")
    user.click(panel.undo_button)
    browser.SelectNextItem()
    assert list_data_nodes() == before and count_result_nodes() == [1, 0, 0, 0]
