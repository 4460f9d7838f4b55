import numpy as np
import pytest

import energyseg
import slicer
from energyseg import Cancelled, InputError, Volume
from energyseg.image.metrics import compute_dice
from EnergySegLib.logic import SegmentationLogic
from EnergySegLib.scene import nodes, segments
from host.fixtures import (
    AFFINE,
    CENTRE,
    RADIUS_MM,
    add_segmentation,
    add_sphere_strokes,
    add_transform,
    compute_distances,
    get_segment_mask,
    get_segment_names,
    list_data_nodes,
)

logic = SegmentationLogic()
SPHERE = compute_distances() < RADIUS_MM
SPHERE_ML = 4 / 3 * np.pi * RADIUS_MM**3 / 1000


def add_markup(kind, points):
    node = slicer.mrmlScene.AddNewNodeByClass(f"vtkMRMLMarkups{kind}Node")
    slicer.util.updateMarkupsControlPointsFromArray(node, np.array(points, float), True)
    return node


def add_editor_node(node):
    editor = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(node)
    return editor


def test_nodes_and_arrays_match_core_result(sphere):
    image = Volume(slicer.util.arrayFromVolume(sphere), AFFINE)
    seeds = image.with_array(np.select([compute_distances() < 5, compute_distances() > 30], [1, 2]))
    expected = energyseg.graph_cut(image, seeds, smoothness=3).labels.array

    result = logic.run("graph-cut", sphere, seeds=add_sphere_strokes(sphere), smoothness=3)
    on_arrays = logic.run_on_arrays("graph_cut", image, seeds=seeds, smoothness=3)

    assert get_segment_names(result) == ["Sphere"]
    assert np.array_equal(get_segment_mask(result, "Sphere", sphere), expected == 1)
    assert np.array_equal(on_arrays.labels.array, expected)


@pytest.mark.parametrize("method", ["grow-cut", "random-walker", "level-set"])
def test_stroke_method_segments_sphere(sphere, method):
    assert (
        compute_dice(
            get_segment_mask(
                logic.run(method, sphere, seeds=add_sphere_strokes(sphere)), "Sphere", sphere
            ),
            SPHERE,
        )
        > 0.9
    )


def test_object_enclosing_background_warns_of_leak(sphere):
    inside_out = add_segmentation(
        sphere, Sphere=compute_distances() > 30, Background=compute_distances() < 5
    )
    for seeds, warned in ((inside_out, True), (add_sphere_strokes(sphere), False)):
        warnings = logic.start("graph-cut", sphere, seeds=seeds).wait().response.result.warnings
        assert [warning.code for warning in warnings].count("possible-leak") == warned


def test_label_values_are_preserved_and_enclosing_label_is_hidden(sphere):
    array = np.select([compute_distances() < 5, compute_distances() > 30], [300, 7]).astype(
        np.int16
    )
    seeds = slicer.util.addVolumeFromArray(array, AFFINE, "Seeds", "vtkMRMLLabelMapVolumeNode")
    result = logic.run("graph-cut", sphere, seeds=seeds)
    assert get_segment_names(result) == ["Label 7", "Label 300"]
    assert segments.get_visible_segment_ids(result) == segments.get_segment_ids(result)[1:]
    assert compute_dice(get_segment_mask(result, "Label 300", sphere), SPHERE) > 0.95


def test_apply_and_undo_preserve_existing_segments(sphere):
    other = compute_distances(np.add(CENTRE, [10, 0, 0])) < 9
    output, seeds = add_segmentation(sphere, Sphere=other), add_sphere_strokes(sphere)
    applied = logic.apply(logic.start("graph-cut", sphere, seeds=seeds).wait(), output)
    assert get_segment_names(output) == ["Sphere", "Sphere 2"]
    assert len({output.GetSegmentation().GetNthSegment(n).GetColor() for n in (0, 1)}) == 2
    assert compute_dice(get_segment_mask(output, "Sphere 2", sphere), SPHERE) > 0.95
    assert np.array_equal(get_segment_mask(seeds, "Sphere", sphere), compute_distances() < 5)
    applied.undo()
    assert get_segment_names(output) == ["Sphere"]
    assert np.array_equal(get_segment_mask(output, "Sphere", sphere), other)


@pytest.mark.parametrize("kind", ["linear", "warp"])
def test_transformed_result_is_measured_in_world_coordinates(sphere, kind, without_network):
    seeds, parent = add_sphere_strokes(sphere), add_transform(kind)
    for node in (sphere, seeds):
        node.SetAndObserveTransformNodeID(parent.GetID())
    pending = logic.start("graph-cut", sphere, seeds=seeds).wait()
    assert pending.response.volumes_ml[1] == pytest.approx(SPHERE_ML * 1.2**3, rel=0.08)
    for output in (None, add_segmentation(sphere)):
        (layer,) = segments.read_layers(
            (applied := logic.apply(pending, output)).node, {applied.segment_ids[0]: 1}
        )
        centre = layer.volume.grid.to_ras(np.argwhere(layer.volume.array).mean(axis=0))
        assert centre == pytest.approx(
            parent.GetTransformToParent().TransformPoint(CENTRE), abs=0.5
        )


def test_strokes_and_output_on_other_grid_are_resampled(sphere):
    affine = np.diag([1.5, 1.5, 1.5, 1])
    affine[:3, 3] = CENTRE - 30
    other = slicer.util.addVolumeFromArray(np.zeros((41, 41, 41), np.int16), affine)
    radius = 1.5 * np.linalg.norm(np.indices((41, 41, 41)) - 20, axis=0)
    seeds = add_segmentation(other, Sphere=radius < 5, Background=radius > 28)
    result = logic.run("graph-cut", sphere, seeds=seeds, output=add_segmentation(other))
    assert compute_dice(get_segment_mask(result, "Sphere", other), radius < RADIUS_MM) > 0.93


def test_roi_and_mask_restrict_result(sphere):
    roi = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    roi.SetCenter(np.add(CENTRE, [0, 0, 20]))
    roi.SetSize(80, 80, 48)
    front = np.indices(SPHERE.shape)[1] < 34
    mask = add_segmentation(sphere, Front=front), "Front"
    actual = get_segment_mask(
        logic.run("graph-cut", sphere, seeds=add_sphere_strokes(sphere), roi=roi, mask=mask),
        "Sphere",
        sphere,
    )
    assert compute_dice(actual, SPHERE & front & (np.indices(SPHERE.shape)[0] >= 13)) > 0.97


@pytest.mark.parametrize("mode", ["InsideSingleSegment", "OutsideAllSegments", "intensity"])
def test_editor_masking_restricts_result(sphere, mode):
    front = (np.indices(SPHERE.shape)[1] < 26) | (mode == "InsideSingleSegment") & (
        compute_distances() < 6
    )
    seeds = add_segmentation(
        sphere, Sphere=compute_distances() < 4, Background=compute_distances() > 30, Front=front
    )
    editor = add_editor_node(seeds)
    seeds.GetDisplayNode().SetSegmentVisibility("Front", mode == "InsideSingleSegment")
    if mode == "intensity":
        editor.SourceVolumeIntensityMaskOn()
        editor.SetSourceVolumeIntensityMaskRange(-100, 112)
        allowed = slicer.util.arrayFromVolume(sphere) <= 112
    else:
        editor.SetMaskSegmentID("Front")
        editor.SetMaskMode(getattr(seeds, f"EditAllowed{mode}"))
        allowed = front if mode == "InsideSingleSegment" else ~front
    result = logic.run("grow-cut", sphere, seeds=seeds, editor=editor)
    actual = get_segment_mask(result, "Sphere", sphere)
    assert get_segment_names(result) == ["Sphere"]
    assert not (actual & ~allowed).any()
    assert compute_dice(actual, SPHERE & allowed) > 0.9


def test_line_and_closed_curve_markups_are_accepted(sphere):
    line = add_markup("Line", [CENTRE - [RADIUS_MM, 0, 0], np.add(CENTRE, [RADIUS_MM, 0, 0])])
    assert (
        compute_dice(
            get_segment_mask(logic.run("one-stroke", sphere, points=line), "Object", sphere), SPHERE
        )
        > 0.9
    )

    loop = add_markup(
        "ClosedCurve", CENTRE + 11 * np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    )
    curve = logic.apply(logic.start("snake", sphere, points=loop).wait()).new_nodes[-1]
    assert curve.GetCurveClosed()
    assert np.linalg.norm(nodes.read_points(curve) - CENTRE, axis=1) == pytest.approx(14, abs=1.5)


def test_strokes_match_single_initial_segment(sphere):
    initial = add_segmentation(sphere, Initial=compute_distances(CENTRE + 1.5) < RADIUS_MM)
    result = logic.run(
        "level-set", sphere, initial=(initial, "Initial"), seeds=add_sphere_strokes(sphere)
    )
    assert get_segment_names(result) == ["Initial"]
    assert compute_dice(get_segment_mask(result, "Initial", sphere), SPHERE) > 0.95


def test_filter_preserves_geometry_and_detects_voxel_edits(sphere):
    sphere.SetAndObserveTransformNodeID(add_transform("linear").GetID())
    smooth = logic.run("perona-malik", sphere)
    assert nodes.read_volume(smooth).grid.matches(nodes.read_volume(sphere).grid)
    assert slicer.util.arrayFromVolume(smooth)[SPHERE].std() < 6
    slicer.util.arrayFromVolume(sphere)[:] += 1000
    assert slicer.util.arrayFromVolume(logic.run("perona-malik", sphere)).min() > 900


def test_moving_image_is_aligned_to_volume(sphere):
    moving = slicer.util.addVolumeFromArray(slicer.util.arrayFromVolume(sphere), AFFINE)
    moving.SetOrigin(np.add(moving.GetOrigin(), [5, -3, 2]))
    logic.run("register", sphere, moving=moving, model="rigid")
    aligned = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")[-1]
    assert aligned not in (sphere, moving)
    assert compute_dice(slicer.util.arrayFromVolume(aligned) > 50, SPHERE) > 0.95


@pytest.mark.parametrize("event", ["volume removed", "strokes removed", "volume moved"])
def test_removed_or_moved_input_cancels_job(sphere, event):
    seeds = add_sphere_strokes(sphere)
    job = logic.start("graph-cut", sphere, seeds=seeds)
    if event == "volume moved":
        sphere.SetOrigin(5, 5, 5)
    else:
        slicer.mrmlScene.RemoveNode(sphere if event == "volume removed" else seeds)
    with pytest.raises(Cancelled, match=event.split()[1]):
        job.wait()


def test_invalid_input_raises_and_preserves_scene(sphere):
    seeds, empty = (
        add_sphere_strokes(sphere),
        add_segmentation(sphere, Nothing=compute_distances() < 0),
    )
    only_background = add_segmentation(sphere, Background=compute_distances() > 30)
    meshes = add_segmentation(sphere)
    meshes.SetSourceRepresentationToClosedSurface()
    empty_volume = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Blank")
    colour = slicer.util.addVolumeFromArray(
        np.zeros((4, 4, 4, 3), np.uint8), name="Colour", nodeClassName="vtkMRMLVectorVolumeNode"
    )
    nothing_editable = add_editor_node(seeds)
    nothing_editable.SourceVolumeIntensityMaskOn()
    nothing_editable.SetSourceVolumeIntensityMaskRange(5000, 6000)
    before = list_data_nodes()
    for message, keywords in {
        "no method": {"method": "magic"},
        "Choose a volume": {"volume": None},
        "Blank is empty": {"volume": empty_volume},
        "several components": {"volume": colour},
        "needs seeds": {"seeds": None},
        "No voxel of seeds": {"seeds": empty},
        "background label": {"seeds": only_background},
        "no segment Spleen": {"seeds": (seeds, "Spleen")},
        "not a label map": {"seeds": sphere},
        "Expected a segmentation": {"seeds": "Strokes"},
        "markups node or RAS": {"roi": seeds},
        "no option 'smoothnes'": {"smoothnes": 1},
        "must be a segmentation": {"output": sphere},
        "source representation": {"output": meshes},
        "nothing editable": {"editor": nothing_editable},
    }.items():
        with pytest.raises(InputError, match=message):
            logic.run(**{"method": "graph-cut", "volume": sphere, "seeds": seeds} | keywords)
    assert list_data_nodes() == before
