"""Adding a method's result to the scene, and removing it again."""

from dataclasses import dataclass, field
from typing import Any

from slicer.i18n import tr as _

from energyseg import InputError, Method
from energyseg.methods.signature import Output
from EnergySegLib.scene import charts, new_nodes, nodes, segments, transforms
from EnergySegLib.scene.new_nodes import SegmentStyle
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.sequences import SegmentationSequence, VolumeSequence
from EnergySegLib.scene.versions import get_segment_versions
from EnergySegLib.worker.payloads import MethodResponse


@dataclass(frozen=True)
class PendingResult:
    """A finished run that is not yet in the scene."""

    method: Method
    volume: Node
    response: MethodResponse
    styles: dict[int, SegmentStyle]
    is_closed_curve: bool
    moving_transform: transforms.ParentTransform | None
    series: VolumeSequence | None

    @property
    def name(self) -> str:
        return f"{self.volume.GetName()} {self.method.name}"

    @property
    def error(self) -> str:
        """Why the result cannot be applied, or an empty string."""
        if self.method.output.has_labels and not self.styles:
            return _("The result is empty. Mark the object itself, inside any mask.")
        return ""


@dataclass
class AppliedResult:
    """What a result added to the scene. `node` is the segmentation, volume or table."""

    node: Node
    new_nodes: list[Node] = field(default_factory=list)
    segment_ids: list[str] = field(default_factory=list)
    segment_versions: dict[str, int] = field(default_factory=dict)
    uncertainty: Node = None
    transform: Node = None
    sequence: SegmentationSequence | None = None
    chart: Node = None
    table: Node = None
    # The strokes that the result finished, and the segments of their earlier result.
    strokes: Node = None
    replaced_segments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_edited(self) -> bool:
        """Whether `undo` would discard later edits."""
        if self.sequence:
            return self.sequence.is_edited
        current = get_segment_versions(self.node) if self.segment_versions else {}
        return any(current.get(key, old) != old for key, old in self.segment_versions.items())

    def undo(self) -> None:
        """Remove the result, but keep a segmentation that has since gained other segments."""
        if self.sequence:
            self.sequence.remove()
        current_ids = set(segments.get_segment_ids(self.node) if self.segment_ids else ())
        for node in self.new_nodes:
            if node is not self.node or current_ids <= set(self.segment_ids):
                new_nodes.remove_node(node)
        if nodes.is_in_scene(self.node):
            for segment_id in current_ids.intersection(self.segment_ids):
                self.node.GetSegmentation().RemoveSegment(segment_id)
            for segment_id, segment in self.replaced_segments.items():
                self.node.GetSegmentation().AddSegment(segment, segment_id)


def add_result(
    pending: PendingResult, output: Node = None, temporary: bool = False
) -> AppliedResult:
    """Add nodes, or segments to `output`, without changing existing ones."""
    kind, table = pending.method.output, pending.response.result.table
    if pending.series and kind.has_labels:
        if output is not None:
            raise InputError(_("The result is a new sequence of segmentations. Omit output."))
        sequence = pending.series.add_labels(pending.response.result.labels, pending.styles)
        added = charts.add_chart(sequence.proxy.GetName(), pending.response.curves, pending.styles)
        return AppliedResult(sequence.proxy, added, sequence=sequence, chart=added[0])
    if kind in (Output.TABLE, Output.SERIES_TABLE):
        node = charts.add_table(pending.name, table)
        return AppliedResult(node, [node], table=node)
    if kind.has_labels:
        applied = _add_labels(pending, output, temporary)
    else:
        applied = _add_image(pending, temporary)
    if table and not temporary:
        applied.table = charts.add_table(pending.name, table)
        applied.new_nodes.append(applied.table)
    return applied


def _add_image(pending: PendingResult, temporary: bool) -> AppliedResult:
    volume, result = pending.volume, pending.response.result
    node = new_nodes.add_volume(result.image, pending.name, volume, temporary)
    if pending.method.output is Output.MAP:
        node.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeIron")
        node.GetDisplayNode().SetAutoWindowLevel(False)
        node.GetDisplayNode().SetWindowLevelMinMax(0, float(result.image.array.max()))
    elif pending.method.output is not Output.FEATURE_IMAGE and (source := volume.GetDisplayNode()):
        node.GetDisplayNode().SetAutoWindowLevel(False)
        node.GetDisplayNode().SetWindowLevel(source.GetWindow(), source.GetLevel())
    if temporary or not (pending.moving_transform and result.transform):
        return AppliedResult(node, [node])
    transform = transforms.add_transform(result.transform, pending.moving_transform, volume)
    return AppliedResult(node, [node, transform], transform=transform)


def _add_labels(pending: PendingResult, output: Node, temporary: bool) -> AppliedResult:
    if pending.error:
        raise InputError(pending.error)
    if output is not None and not nodes.is_a(output, nodes.SEGMENTATION):
        raise InputError(_("output must be a segmentation node."))
    volume, response, result = pending.volume, pending.response, pending.response.result
    applied = AppliedResult(output)
    if output is None:
        name = _("{volume} segmentation").format(volume=volume.GetName())
        output = applied.node = new_nodes.add_segmentation(name, volume)
        applied.new_nodes.append(output)
    styles = new_nodes.make_distinct_styles(segments.get_segments(output), pending.styles)
    if temporary:  # the segments of a node outside the scene cannot be hidden
        styles = {key: styles[key] for key in styles if key not in response.enclosing_labels}
    applied.segment_ids = new_nodes.add_segments(output, result.labels, styles)
    output.CreateDefaultDisplayNodes()
    versions = get_segment_versions(output)
    applied.segment_versions = {key: versions[key] for key in versions.keys() & applied.segment_ids}
    for label, segment_id in zip(styles, applied.segment_ids, strict=True):
        if label in response.enclosing_labels:
            output.GetDisplayNode().SetSegmentVisibility(segment_id, False)
    if result.points is not None and result.triangles is None:
        is_closed = pending.is_closed_curve
        class_name = "vtkMRMLMarkupsClosedCurveNode" if is_closed else "vtkMRMLMarkupsCurveNode"
        curve = new_nodes.add_node(class_name, pending.name, volume, temporary)
        curve.GetDisplayNode().SetPropertiesLabelVisibility(False)
        curve.GetDisplayNode().SetGlyphScale(1.0)
        curve.SetLocked(temporary)
        new_nodes.set_points(curve, result.points)
        applied.new_nodes.append(curve)
    if not temporary and (result.lines or pending.method.output is Output.SURFACE):
        applied.new_nodes.append(new_nodes.add_model(*result.get_cells(), pending.name, volume))
    if response.uncertainty is not None:
        name = _("{name} uncertainty (%)").format(name=pending.name)
        applied.uncertainty = new_nodes.add_volume(response.uncertainty, name, volume, temporary)
        applied.new_nodes.append(applied.uncertainty)
    return applied
