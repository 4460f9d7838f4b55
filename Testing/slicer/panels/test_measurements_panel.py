"""The job menus, and the methods whose result is a curve, a model or a table."""

import numpy as np
import pytest

import slicer
from energyseg import METHODS, InputError
from energyseg.io import write_model
from EnergySegLib.logic import SegmentationLogic
from host.cines import add_pulsating_sphere
from host.fixtures import CENTRE, add_segmentation, compute_distances, list_data_nodes

TUBE = np.any([compute_distances(CENTRE + np.array([x, 0, 0])) < 4 for x in range(-20, 21, 2)], 0)
SHELL = abs(compute_distances() - 16) < 2


def get_column(table, name):
    return slicer.util.arrayFromTableColumn(table, name)


def get_nodes(kind):
    return [
        n for n in slicer.util.getNodesByClass(f"vtkMRML{kind}Node") if not n.GetHideFromEditors()
    ]


def test_first_menu_has_five_jobs_and_second_the_rest(user, sphere):
    panel = user.open("EnergySeg")
    chooser = panel.chooser
    assert chooser.jobs.count == 6 and not chooser.other_jobs.visible
    user.choose(chooser.jobs, "Other")
    assert chooser.other_jobs.count == len({method.job for method in METHODS.values()}) - 5
    user.choose(chooser.other_jobs, "Measure a vessel")
    assert chooser.name == "centreline"
    user.choose(chooser.jobs, "Snap outline")
    assert chooser.name == "level-set" and not chooser.other_jobs.visible


def test_tree_adds_model_and_shown_table_that_undo_removes(user, sphere):
    add_segmentation(sphere, Vessel=TUBE)
    panel, before = user.open("EnergySeg"), list_data_nodes()
    user.choose_job(panel, "Measure a vessel")
    user.choose(panel.chooser.methods, "vessel-tree")
    user.choose(panel.form.pickers["vessels"].menu, "Segments")
    user.wait_until_idle()
    assert "Branches: 1" in panel.bar.message.text and not get_nodes("Table")
    user.click(panel.apply_button)
    user.wait_until_idle()
    (table,), (model,) = get_nodes("Table"), get_nodes("Model")
    assert get_column(table, "radius_mm") == pytest.approx([4], abs=0.5)
    offsets = slicer.util.arrayFromModelPoints(model) - CENTRE
    assert np.median(abs(offsets[:, 1:])) < 0.5 and 38 < np.ptp(offsets[:, 0]) < 48
    selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    assert selection.GetActiveTableID() == table.GetID()
    user.click(panel.undo_button)
    assert not get_nodes("Table") + get_nodes("Model")
    assert set(list_data_nodes()) == set(before)


def test_comparison_matches_segments_by_name(user, sphere):
    add_segmentation(sphere, Shell=SHELL, Vessel=TUBE & ~SHELL).SetName("Reference")
    add_segmentation(sphere, Vessel=TUBE & ~SHELL, Shell=SHELL).SetName("Result")
    panel = user.open("EnergySeg")
    user.choose_job(panel, "Compare segmentations")
    for name, picker in zip(("Result", "Reference"), panel.form.pickers.values(), strict=True):
        user.choose(picker.menu, name)
        user.choose(picker.segment_menu, "All visible")
    user.wait_until_idle()
    user.click(panel.apply_button)
    user.wait_until_idle()
    (table,) = get_nodes("Table")
    assert [table.GetCellText(row, 0) for row in range(2)] == ["Vessel", "Shell"]
    assert get_column(table, "dice").tolist() == [1, 1]
    user.click(panel.undo_button)
    assert not get_nodes("Table")


def test_comparison_refuses_segments_outside_the_volume(sphere):
    segmentation = add_segmentation(sphere, Shell=SHELL)
    sphere.SetOrigin(*np.add(sphere.GetOrigin(), [30, 0, 0]))
    with pytest.raises(InputError, match="voxels of labels lie outside the image"):
        SegmentationLogic().run("compare", sphere, labels=segmentation, reference=segmentation)


def test_logic_returns_tables_and_adds_curve_and_map(sphere):
    logic, ends = SegmentationLogic(), CENTRE + np.array([[-15, 0, 0], [15, 0, 0]])
    table = logic.run("centreline", sphere, points=ends, vessels=add_segmentation(sphere, A=TUBE))
    assert get_nodes("MarkupsCurve")[0].GetCurveLengthWorld() == pytest.approx(30, abs=1.5)
    assert get_column(table, "position_mm")[-1] == pytest.approx(30, abs=1.5)
    table = logic.run("wall-thickness", sphere, wall=add_segmentation(sphere, Wall=SHELL))
    thickness = slicer.util.arrayFromVolume(slicer.util.getNode("Sphere wall-thickness"))
    assert thickness[SHELL].mean() == pytest.approx(4, abs=0.4) and table.GetNumberOfRows() > 15

    cine = add_pulsating_sphere()
    table = logic.run(
        "myocardial-strain", cine, wall=add_segmentation(cine, W=SHELL), points=ends[:1]
    )
    assert get_column(table, "circumferential").reshape(6, 16)[3].mean() < -0.1


@pytest.mark.parametrize("cells", [[[0, 1], [1, 2]], [[0, 1, 2]]])
def test_slicer_reads_written_model_at_its_position(tmp_path, cells):
    points = np.array([[1.0, 2, 3], [4, 5, 9], [7, -8, 9]])
    write_model(points, np.array(cells), tmp_path / "model.vtk")
    model = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLModelNode")
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLModelStorageNode")
    storage.SetFileName(str(tmp_path / "model.vtk"))
    assert storage.ReadData(model) and model.GetMesh().GetNumberOfCells() == len(cells)
    assert slicer.util.arrayFromModelPoints(model) == pytest.approx(points)
