"""Reading segmentation nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from slicer.i18n import tr as _

import slicer
from energyseg import Grid, InputError
from energyseg.core.segments import Segment
from energyseg.core.volume import Array
from EnergySegLib.scene import nodes
from EnergySegLib.scene.nodes import Node
from EnergySegLib.worker.layers import is_aligned
from EnergySegLib.worker.payloads import Layer, SceneSegmentation

LABELMAP = "Binary labelmap"


def get_segment_ids(node: Node) -> list[str]:
    return list(node.GetSegmentation().GetSegmentIDs())


def get_segments(node: Node) -> list[Any]:
    return list(map(node.GetSegmentation().GetSegment, get_segment_ids(node)))


def get_visible_segment_ids(node: Node) -> list[str]:
    display = node.GetDisplayNode()
    ids = get_segment_ids(node)
    return list(filter(display.GetSegmentVisibility, ids)) if display else ids


def find_segment_id(node: Node, id_or_name: str) -> str:
    if id_or_name in get_segment_ids(node):
        return id_or_name
    if segment_id := node.GetSegmentation().GetSegmentIdBySegmentName(id_or_name):
        return segment_id
    raise InputError(
        _("{node} has no segment {segment}.").format(node=node.GetName(), segment=id_or_name)
    )


def resolve_segments(value: Any) -> tuple[Node, list[str]]:
    """Return the visible segments of a node, or those named in `(node, id_or_name, ...)`."""
    node, *names = value if isinstance(value, tuple) else (value,)
    if not nodes.is_a(node, nodes.SEGMENTATION):
        raise InputError(
            _("Expected a segmentation, a (segmentation, segment) pair or a label map volume.")
        )
    return node, [find_segment_id(node, name) for name in names] or get_visible_segment_ids(node)


def get_reference_geometry(node: Node) -> Any:
    """Return an oriented image without voxels, or None."""
    geometry = node.GetSegmentation().GetConversionParameter("Reference image geometry")
    if not geometry:
        return None
    reference = slicer.vtkOrientedImageData()
    slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, reference, False)
    return reference


def is_aligned_with(node: Node, volume: Node) -> bool:
    """Return False if the grids are known to differ, which requires linear transforms."""
    reference = get_reference_geometry(node)
    node_matrix, volume_matrix = nodes.get_world_matrix(node), nodes.get_world_matrix(volume)
    if reference is None or node_matrix is None or volume_matrix is None:
        return True
    shape = volume.GetImageData().GetDimensions()[::-1]
    node_grid = Grid(shape, node_matrix @ nodes.read_matrix(reference.GetImageToWorldMatrix))
    volume_grid = Grid(shape, volume_matrix @ nodes.read_matrix(volume.GetIJKToRASMatrix))
    return is_aligned(node_grid, volume_grid)


def get_labelmap(node: Node, segment_id: str) -> Any:
    """Return the segment's shared label map, or None if that is empty."""
    image = node.GetSegmentation().GetSegment(segment_id).GetRepresentation(LABELMAP)
    return image if nodes.has_voxels(image) else None


def get_layer_voxels(segment: Any) -> Array:
    """Return a view of the segment's shared label map, which may be empty."""
    image = segment.GetRepresentation(LABELMAP)
    return nodes.as_volume(image).array if nodes.has_voxels(image) else np.empty((0, 0, 0))


def has_segment_voxels(segment: Any) -> bool:
    return any(segment.GetLabelValue() in plane for plane in get_layer_voxels(segment))


def set_surfaces_visible(node: Node, is_visible: bool) -> None:
    """Create or remove the closed surfaces, as the Segment Editor's Show 3D does."""
    if is_visible:
        node.CreateClosedSurfaceRepresentation()
    elif node.GetSegmentation().GetSourceRepresentationName() == LABELMAP:
        node.RemoveClosedSurfaceRepresentation()


def read_layers(node: Node, labels: Mapping[str, int], in_world: bool = True) -> list[Layer]:
    """Return views of the layers of the segments in `labels`, which maps IDs to output labels."""
    if labels and not node.GetSegmentation().CreateRepresentation(LABELMAP):
        text = _("{name} cannot be converted to a label map.")
        raise InputError(text.format(name=node.GetName()))
    layers: dict[int, tuple[Any, dict[int, int]]] = {}
    for segment_id, label in labels.items():
        if (image := get_labelmap(node, segment_id)) is not None:
            value = node.GetSegmentation().GetSegment(segment_id).GetLabelValue()
            layers.setdefault(id(image), (image, {}))[1][value] = label
    return [
        Layer(nodes.to_world_volume(image, node) if in_world else nodes.as_volume(image), mapping)
        for image, mapping in layers.values()
    ]


def read_segmentation(node: Node, segment_ids: Sequence[str]) -> SceneSegmentation:
    """Number the segments from 1, with their names, colours and terminology."""
    labels = {segment_id: label for label, segment_id in enumerate(segment_ids, 1)}
    sources = map(node.GetSegmentation().GetSegment, labels)
    segments = tuple(
        Segment(source.GetName(), label, 0, source.GetColor(), source.GetTerminology())
        for source, label in zip(sources, labels.values(), strict=True)
    )
    return SceneSegmentation(node.GetName(), read_layers(node, labels), segments)
