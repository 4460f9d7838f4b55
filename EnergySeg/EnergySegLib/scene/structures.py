"""Structures: one strokes segmentation each, linked to the segments that were applied from it."""

import uuid
from typing import Any

import numpy as np
import vtk
from slicer.i18n import tr as _

import slicer
from energyseg import InputError
from energyseg.core.segments import BACKGROUND_NAME
from EnergySegLib.scene import new_nodes, nodes, segments, strokes
from EnergySegLib.scene.new_nodes import SegmentStyle
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.results import AppliedResult, PendingResult, add_result
from EnergySegLib.worker.payloads import Barriers

# An attribute of the strokes and a tag of their results. Node IDs can change on import.
STRUCTURE_ID = "EnergySeg.StructureID"
# The size of a result when it was applied, which reveals later edits.
VOXEL_COUNT_TAG = "EnergySeg.VoxelCount"


def add_structure(volume: Node, output: Node) -> Node:
    """Add strokes whose name and colour no structure of `volume` or segment of `output` has."""
    sources = [*strokes.list_strokes(volume), *([output] if output else [])]
    existing = [segment for node in sources for segment in segments.get_segments(node)]
    default = {1: SegmentStyle(_("Object"), strokes.OBJECT_COLOUR)}
    style = new_nodes.make_distinct_styles(existing, default)[1]
    return strokes.add_strokes(volume, style.name, style.colour)


def get_result_ids(node: Node, output: Node) -> list[str]:
    """Return the IDs of the segments in `output` that were applied from the strokes `node`."""
    if not (node and output) or not (structure_id := node.GetAttribute(STRUCTURE_ID)):
        return []
    return [
        segment_id
        for segment_id in segments.get_segment_ids(output)
        if _get_tag(output.GetSegmentation().GetSegment(segment_id), STRUCTURE_ID) == structure_id
    ]


def find_output(node: Node) -> Node:
    """Return the segmentation with the results of the strokes `node`, or None if unfinished."""
    candidates = reversed(slicer.util.getNodesByClass(nodes.SEGMENTATION))
    return next((output for output in candidates if get_result_ids(node, output)), None)


def get_name(node: Node) -> str:
    sources = _get_results(node) or strokes.get_object_segments(node)
    return ", ".join(segment.GetName() for segment in sources) or node.GetName()


def rename_structure(node: Node, name: str) -> None:
    """Rename the only object segment of the strokes `node`, and its result."""
    if name.casefold() in ("", BACKGROUND_NAME):
        raise InputError(_("A structure needs a name other than Background."))
    for segment in (*strokes.get_object_segments(node), *_get_results(node)):
        segment.SetName(name)
    if volume := node.GetNodeReference(strokes.VOLUME_ROLE):
        node.SetName(slicer.mrmlScene.GenerateUniqueName(strokes.format_node_name(volume, name)))


def copy_result_style(node: Node) -> None:
    """Copy the style that a single result has now to the strokes, so that Apply preserves it."""
    objects, results = strokes.get_object_segments(node), _get_results(node)
    if len(objects) == len(results) == 1:
        objects[0].SetName(results[0].GetName())
        objects[0].SetColor(results[0].GetColor())
        objects[0].SetTerminology(results[0].GetTerminology())


def is_result_edited(node: Node, output: Node) -> bool:
    results = [output.GetSegmentation().GetSegment(key) for key in get_result_ids(node, output)]
    return any(_get_tag(item, VOXEL_COUNT_TAG) != str(_count_voxels(item)) for item in results)


def apply_structure(pending: PendingResult, node: Node, output: Node) -> AppliedResult:
    """Add the result of the strokes `node`, in place of their earlier result in `output`."""
    earlier_ids = get_result_ids(node, output) if nodes.is_a(output, nodes.SEGMENTATION) else []
    replaced = {segment_id: slicer.vtkSegment() for segment_id in earlier_ids}
    for segment_id, backup in replaced.items():
        backup.DeepCopy(output.GetSegmentation().GetSegment(segment_id))
        output.GetSegmentation().RemoveSegment(segment_id)
    try:
        applied = add_result(pending, output)
    except Exception:  # also MemoryError
        AppliedResult(output, replaced_segments=replaced).undo()
        raise
    applied.strokes, applied.replaced_segments = node, replaced
    node.SetNodeReferenceID(strokes.VOLUME_ROLE, pending.volume.GetID())
    node.SetAttribute(STRUCTURE_ID, node.GetAttribute(STRUCTURE_ID) or uuid.uuid4().hex)
    for segment in map(applied.node.GetSegmentation().GetSegment, applied.segment_ids):
        segment.SetTag(STRUCTURE_ID, node.GetAttribute(STRUCTURE_ID))
        segment.SetTag(VOXEL_COUNT_TAG, str(_count_voxels(segment)))
    return applied


def read_barriers(value: Any, seeds: Any) -> Barriers | None:
    """Read the segments in `value`. The earlier result of `seeds` is exempt."""
    output, ids = segments.resolve_segments(value)
    result_ids = get_result_ids(seeds, output) if nodes.is_a(seeds, nodes.SEGMENTATION) else []
    if not (ids := [segment_id for segment_id in ids if segment_id not in result_ids]):
        return None
    exempt = segments.read_layers(output, dict.fromkeys(result_ids, 1))
    return Barriers(segments.read_segmentation(output, ids), exempt)


def _get_results(node: Node) -> list[Any]:
    output = find_output(node)
    return [output.GetSegmentation().GetSegment(key) for key in get_result_ids(node, output)]


def _get_tag(segment: Any, name: str) -> str:
    value = vtk.reference("")
    segment.GetTag(name, value)
    return str(value)


def _count_voxels(segment: Any) -> int:
    return int(np.count_nonzero(segments.get_layer_voxels(segment) == segment.GetLabelValue()))
