"""Segmentations that hold seed strokes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk

import slicer
from energyseg import InputError
from energyseg.core.segments import BACKGROUND_NAME, Colour
from EnergySegLib.scene import new_nodes, nodes, segments
from EnergySegLib.scene.nodes import Node

BACKGROUND_TAG = "EnergySeg.Background"
VOLUME_ROLE = "EnergySeg.strokes"
OBJECT_COLOUR = (0.35, 0.8, 0.45)
BACKGROUND_COLOUR = (0.95, 0.75, 0.25)
# In units of the smallest spacing: a single voxel would be hard to see and to erase.
CLICK_RADIUS = 1.2


def is_background(segment: Any) -> bool:
    """Background strokes are seeds whose region is omitted from the result."""
    return bool(segment.HasTag(BACKGROUND_TAG)) or segment.GetName().casefold() == BACKGROUND_NAME


def format_node_name(volume: Node, name: str) -> str:
    prefix = volume.GetName() if name == _("Object") else f"{volume.GetName()} {name}"
    return _("{volume} strokes").format(volume=prefix)


def add_strokes(volume: Node, name: str, colour: Colour = OBJECT_COLOUR) -> Node:
    node = new_nodes.add_segmentation(format_node_name(volume, name), volume)
    node.SetNodeReferenceID(VOLUME_ROLE, volume.GetID())
    node.GetSegmentation().AddEmptySegment("", name, colour)
    add_background_segment(node)
    return node


def list_strokes(volume: Node) -> list[Node]:
    """Return the strokes segmentations of `volume`, oldest first."""
    candidates = slicer.util.getNodesByClass(nodes.SEGMENTATION) if volume else []
    return [node for node in candidates if node.GetNodeReference(VOLUME_ROLE) is volume]


def show_strokes(selected: Node) -> None:
    """Show `selected`, which may be None, and hide the strokes of all other structures."""
    for node in slicer.util.getNodesByClass(nodes.SEGMENTATION):
        if node.GetNodeReference(VOLUME_ROLE):
            node.SetDisplayVisibility(node is selected)


def add_background_segment(node: Node) -> str:
    segment_id = node.GetSegmentation().AddEmptySegment("", _("Background"), BACKGROUND_COLOUR)
    node.GetSegmentation().GetSegment(segment_id).SetTag(BACKGROUND_TAG, "1")
    return segment_id


def ensure_segment(node: Node, background: bool, preferred_id: str | None = None) -> str:
    """Return the ID of a visible object or background segment, adding one if needed."""
    segmentation, visible_ids = node.GetSegmentation(), segments.get_visible_segment_ids(node)
    for segment_id in sorted(visible_ids, key=lambda segment_id: segment_id != preferred_id):
        if is_background(segmentation.GetSegment(segment_id)) == background:
            return segment_id
    if background:
        return add_background_segment(node)
    return segmentation.AddEmptySegment("", _("Object"), OBJECT_COLOUR)


def get_object_segments(node: Node) -> list[Any]:
    visible = map(node.GetSegmentation().GetSegment, segments.get_visible_segment_ids(node))
    return [segment for segment in visible if not is_background(segment)]


def has_object_strokes(node: Node) -> bool:
    return node is not None and any(map(segments.has_segment_voxels, get_object_segments(node)))


def prepare_painting(node: Node, editor: Node, background: bool) -> str:
    """Show the strokes, and return the ID of the segment to paint."""
    if editor.GetOverwriteMode() == editor.OverwriteAllSegments:
        # Hidden segments are not strokes, and may be the user's own work.
        editor.SetOverwriteMode(editor.OverwriteVisibleSegments)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetVisibility(True)
    return ensure_segment(node, background, editor.GetSelectedSegmentID())


def paint_click(node: Node, segment_id: str, ras: ArrayLike, overwritten_ids: list[str]) -> None:
    """Add a few voxels at the world position `ras`, and remove them from `overwritten_ids`."""
    if (image := segments.get_reference_geometry(node)) is None:
        raise InputError(_("{name} has no reference geometry.").format(name=node.GetName()))
    position, affine = [0.0] * 3, nodes.read_matrix(image.GetImageToWorldMatrix)
    node.TransformPointFromWorld(np.asarray(ras, float).tolist(), position)
    centre = np.linalg.solve(affine, [*position, 1])[:3].round()
    first, last = np.reshape(image.GetExtent(), (3, 2)).T
    if not ((first <= centre) & (centre <= last)).all():
        raise InputError(_("The click is outside the volume. Click inside it."))
    first = np.maximum(first, centre - 1).astype(int)
    last = np.minimum(last, centre + 1).astype(int)
    offsets = np.indices(last - first + 1).T + first - centre
    spacing = np.array(image.GetSpacing())
    is_inside = np.linalg.norm(offsets * spacing, axis=3) <= CLICK_RADIUS * spacing.min()
    image.SetExtent(np.column_stack([first, last]).ravel().tolist())
    logic, extent = slicer.vtkSlicerSegmentationsModuleLogic, image.GetExtent()
    other_ids = [key for key in overwritten_ids if key != segment_id]
    # Overwriting covers only the target's layer, so the other segments are erased first.
    operations = [(key, 255 * ~is_inside, logic.MODE_MERGE_MIN) for key in other_ids]
    for key, voxels, mode in [*operations, (segment_id, is_inside, logic.MODE_MERGE_MASK)]:
        if key == segment_id or segments.get_labelmap(node, key) is not None:
            image.GetPointData().SetScalars(numpy_to_vtk(voxels.astype(np.uint8).ravel(), True))
            logic.SetBinaryLabelmapToSegment(image, node, key, mode, extent, False, other_ids)


def clear_strokes(node: Node) -> None:
    """Empty the visible segments. Hidden segments are not strokes."""
    for segment_id in segments.get_visible_segment_ids(node):
        slicer.vtkSlicerSegmentationsModuleLogic.ClearSegment(node, segment_id)
    # Without this event, the editor's next Undo would also revert the stroke before.
    node.GetSegmentation().InvokeEvent(slicer.vtkSegmentation.SourceRepresentationModified)
