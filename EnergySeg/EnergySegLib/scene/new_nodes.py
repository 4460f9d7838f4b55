"""Creating nodes from data in world coordinates."""

import colorsys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk

import slicer
from energyseg import InputError, Volume
from energyseg.core.segments import Colour
from energyseg.core.volume import POSITION_TOLERANCE_VOXELS, Array
from EnergySegLib.scene import nodes, segments
from EnergySegLib.scene.nodes import Node

# Node selectors filter by this attribute.
ROLE_ATTRIBUTE = "EnergySeg.Role"
HUE_COUNT = 60
MODEL_COLOUR = (1.0, 0.85, 0.2)
# A slice view's opacity gesture (Ctrl+drag) stores a raw pointer to a segmentation's display node,
# and reads it at the next Ctrl+press. Slicer would crash then, if that node had been freed.
_removed_display_nodes: list[Node] = []


@dataclass(frozen=True)
class SegmentStyle:
    name: str
    colour: Colour
    terminology: str = ""


def add_node(
    class_name: str, name: str, volume: Node = None, temporary: bool = False, role: str = ""
) -> Node:
    """Add a node under the transform of `volume`. A temporary node is neither listed nor saved."""
    node = _create_node(class_name, name, volume, temporary)
    if role:
        node.SetAttribute(ROLE_ATTRIBUTE, role)
    selection = nodes.get_selection_node()
    active_class = selection.GetActivePlaceNodeClassName()
    active_id = selection.GetActivePlaceNodeID()
    slicer.mrmlScene.AddNode(node)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSaveWithScene(not temporary)
    if temporary:  # Slicer activates each new markup, and the user's points would go into it
        selection.SetActivePlaceNodeClassName(active_class)
        selection.SetActivePlaceNodeID(active_id)
    return node


@contextmanager
def build_temporary_segmentation(name: str, volume: Node) -> Iterator[Node]:
    """Yield a segmentation to fill and style, and then add it to the scene. Never modify it later.

    It has no subject hierarchy item, so Slicer would log an error for each of its events.
    """
    node = _create_node(nodes.SEGMENTATION, name, volume, temporary=True)
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    display = slicer.vtkMRMLSegmentationDisplayNode()
    display.SetSaveWithScene(False)
    node.SetAndObserveDisplayNodeID(slicer.mrmlScene.AddNode(display).GetID())
    try:
        yield node
    except BaseException:
        slicer.mrmlScene.RemoveNode(display)
        raise
    slicer.mrmlScene.AddNode(node)


def _create_node(class_name: str, name: str, volume: Node, temporary: bool) -> Node:
    node = getattr(slicer, class_name)()
    node.SetName(name if temporary else slicer.mrmlScene.GenerateUniqueName(name))
    node.SetHideFromEditors(temporary)
    node.SetSaveWithScene(not temporary)
    node.SetScene(slicer.mrmlScene)  # resolves references before the node is added
    # Under a non-linear transform, results stay in world coordinates.
    if volume is not None and nodes.get_world_matrix(volume) is not None:
        node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def remove_node(node: Node) -> None:
    if nodes.is_in_scene(node):
        display = node.GetDisplayNode() if node.IsA("vtkMRMLDisplayableNode") else None
        slicer.mrmlScene.RemoveNode(node)
        if nodes.is_in_scene(display):
            slicer.mrmlScene.RemoveNode(display)
        if nodes.is_a(display, "vtkMRMLSegmentationDisplayNode"):
            _removed_display_nodes.append(display)


def add_volume(image: Volume, name: str, volume: Node = None, temporary: bool = False) -> Node:
    node = add_node(nodes.VOLUME, name, volume, temporary)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(_to_local_affine(node, image)))
    slicer.util.updateVolumeFromArray(node, image.array)
    return node


def add_model(points: Array, cells: Array, name: str, volume: Node) -> Node:
    """Add triangles or line segments between world positions."""
    mesh, cell_array = vtk.vtkPolyData(), vtk.vtkCellArray()
    node = add_node("vtkMRMLModelNode", name, volume)
    if (matrix := nodes.get_world_matrix(node)) is not None:
        points = np.linalg.solve(matrix[:3, :3], (points - matrix[:3, 3]).T).T
    mesh.SetPoints(vtk.vtkPoints())
    mesh.GetPoints().SetData(numpy_to_vtk(np.ascontiguousarray(points), deep=True))
    cell_array.SetData(cells.shape[1], numpy_to_vtk(cells.ravel(), True, vtk.VTK_ID_TYPE))
    (mesh.SetPolys if cells.shape[1] == 3 else mesh.SetLines)(cell_array)
    node.SetAndObservePolyData(mesh)
    node.GetDisplayNode().SetColor(MODEL_COLOUR)
    node.GetDisplayNode().SetLineWidth(3)
    node.GetDisplayNode().SetVisibility2D(True)
    return node


def add_segmentation(name: str, volume: Node, role: str = "") -> Node:
    """Add an empty segmentation on the grid of `volume`."""
    node = add_node(nodes.SEGMENTATION, name, volume, role=role)
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    return node


def make_distinct_styles(
    existing: Sequence[Any], styles: Mapping[int, SegmentStyle]
) -> dict[int, SegmentStyle]:
    """Number each name that an `existing` segment has, and replace its colour by a distant hue."""
    existing_colours = [segment.GetColor() for segment in existing]
    names = {segment.GetName() for segment in existing}
    result = {
        label: replace(style, name=_make_unique_name(names, style.name))
        for label, style in styles.items()
    }
    hues = np.array([colorsys.hsv_to_rgb(n / HUE_COUNT, 0.65, 0.9) for n in range(HUE_COUNT)])
    for label, style in styles.items():
        if any(np.allclose(style.colour, colour, atol=0.01) for colour in existing_colours):
            used = np.array([*existing_colours, *(other.colour for other in result.values())])
            distances = np.linalg.norm(hues[:, None] - used, axis=2).min(axis=1)
            result[label] = replace(result[label], colour=tuple(hues[distances.argmax()].tolist()))
    return result


def add_segments(
    node: Node, labels: Volume, styles: Mapping[int, SegmentStyle], id_prefix: str = ""
) -> list[str]:
    """Add the labels in `styles` as a new layer, so that no existing segment changes."""
    if node.GetScene() is None:
        text = _("{name} is no longer in the scene. Choose another segmentation.")
        raise InputError(text.format(name=node.GetName()))
    segmentation = node.GetSegmentation()
    if segmentation.GetSourceRepresentationName() != segments.LABELMAP:
        text = _("The source representation of {name} is not a label map. Choose another output.")
        raise InputError(text.format(name=node.GetName()))
    labelmap, ids = make_labelmap(node, labels), []
    for label, style in styles.items():
        segment = slicer.vtkSegment()
        names = {existing.GetName() for existing in segments.get_segments(node)}
        segment.SetName(_make_unique_name(names, style.name))
        segment.SetColor(style.colour)
        if style.terminology:
            segment.SetTag("TerminologyEntry", style.terminology)
        segment.SetLabelValue(label)
        segment.AddRepresentation(segments.LABELMAP, labelmap)
        segmentation.AddSegment(segment, id_prefix and f"{id_prefix}{label}")
        ids.append(segmentation.GetSegmentIdBySegment(segment))
    return ids


def make_labelmap(node: Node, labels: Volume) -> Any:
    """Return `labels` as an oriented image on the reference grid of the segmentation `node`."""
    is_linear, affine = nodes.get_world_matrix(node) is not None, _to_local_affine(node, labels)
    size = labels.array.shape[::-1]
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(size)
    image.GetPointData().SetScalars(numpy_to_vtk(labels.array.ravel(), deep=True))
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(affine))
    if not is_linear:
        image = nodes.transform_image(image, None, node.GetParentTransformNode())
    if (reference := segments.get_reference_geometry(node)) is None:
        return image
    reference_affine = nodes.read_matrix(reference.GetImageToWorldMatrix)
    to_reference = np.linalg.solve(reference_affine, affine)[:3]
    start = to_reference[:, 3].round()
    error = np.abs(to_reference[:, :3] - np.eye(3)) @ size + np.abs(to_reference[:, 3] - start)
    if is_linear and error.max() < POSITION_TOLERANCE_VOXELS:
        image.SetExtent(np.column_stack([start, start + size - 1]).astype(int).ravel().tolist())
        image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(reference_affine))
        return image
    resampled = slicer.vtkOrientedImageData()
    slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(
        image, reference, resampled, False, True
    )
    return resampled


def set_points(node: Node, points: Array) -> None:
    slicer.util.updateMarkupsControlPointsFromArray(node, np.asarray(points, float), True)


def _to_local_affine(node: Node, image: Volume) -> Array:
    matrix = nodes.get_world_matrix(node)
    return image.affine if matrix is None else np.linalg.inv(matrix) @ image.affine


def _make_unique_name(names: set[str], name: str) -> str:
    candidate, number = name, 1
    while candidate in names:
        number += 1
        candidate = f"{name} {number}"
    return candidate
