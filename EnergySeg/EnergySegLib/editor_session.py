"""The logic of the Segment Editor effects. Imports no Qt."""

from collections.abc import Callable
from typing import Any

import numpy as np
from slicer.i18n import tr as _

import slicer
from energyseg import METHODS, InputError
from EnergySegLib.logic import SegmentationLogic
from EnergySegLib.scene import new_nodes, nodes, segments, strokes
from EnergySegLib.scene.clicks import Click
from EnergySegLib.scene.editor import get_mask_segment_id
from EnergySegLib.scene.inputs import SEEDS
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.results import PendingResult
from EnergySegLib.session import Request, SegmentationSession

SEGMENTATIONS = slicer.vtkSlicerSegmentationsModuleLogic
# Takes the segmentation node, a segment ID, a label map, and whether that replaces the segment.
SegmentModifier = Callable[[Node, str, Any, bool], None]


class EditorSession(SegmentationSession):
    """With `uses_segments`, the preview follows the editor's visible segments."""

    def __init__(self, logic: SegmentationLogic, get_editor_node: Callable[[], Node]) -> None:
        super().__init__(logic)
        self._get_editor_node = get_editor_node
        self.uses_segments = False
        self._inputs: tuple[Node, Node] = (None, None)

    @property
    def request(self) -> Request:
        raise NotImplementedError

    def synchronize(self) -> bool:
        """Reset if the editor's nodes changed or a needed segment is gone. Return if it did."""
        editor = self._get_editor_node()
        node = editor and editor.GetSegmentationNode()
        volume = editor and editor.GetSourceVolumeNode()
        ids = set(segments.get_segment_ids(node) if node else ())
        is_outdated = self._inputs != (node, volume) or not self._get_required_ids() <= ids
        if is_outdated:
            self.reset()
            self._inputs = node, volume
        return is_outdated

    def reset(self) -> None:
        self.uses_segments = False
        self.invalidate_preview()

    def apply_to_segments(self, pending: PendingResult, modify_segment: SegmentModifier) -> None:
        """Write each label to its segment, and reset."""
        editor, node, label_ids = self._get_editor_node(), self._inputs[0], self._get_label_ids()
        labels, mode = pending.response.result.labels, editor.GetOverwriteMode()
        editor.SetOverwriteMode(editor.OverwriteNone)
        try:
            for label in pending.styles:
                mask = labels.with_array((labels.array == label).astype(np.uint8))
                labelmap = new_nodes.make_labelmap(node, mask)
                is_enclosing = label in pending.response.enclosing_labels
                self._write_segment(modify_segment, label_ids[label - 1], labelmap, is_enclosing)
        finally:
            editor.SetOverwriteMode(mode)
        if self.preview.is_3d:
            segments.set_surfaces_visible(node, True)
        self.reset()

    def _write_segment(
        self, modify_segment: SegmentModifier, segment_id: str, labelmap: Any, is_enclosing: bool
    ) -> None:
        modify_segment(self._inputs[0], segment_id, labelmap, False)

    def _get_required_ids(self) -> set[str]:
        return set()

    def _get_visible_ids(self) -> list[str]:
        if (node := self._inputs[0]) is None:
            return []
        mask_id = get_mask_segment_id(self._get_editor_node())
        return [key for key in segments.get_visible_segment_ids(node) if key != mask_id]

    def _get_label_ids(self) -> list[str]:
        """Return the input segments' IDs in the order of their labels."""
        return [
            key
            for key in (self._get_visible_ids() if self.uses_segments else ())
            if segments.has_segment_voxels(self._inputs[0].GetSegmentation().GetSegment(key))
        ]


class SliceFillSession(EditorSession):
    """Adds to the visible segments the slices between their outlines."""

    def __init__(self, logic: SegmentationLogic, get_editor_node: Callable[[], Node]) -> None:
        super().__init__(logic, get_editor_node)
        self.options: dict[str, Any] = {}

    @property
    def request(self) -> Request:
        (node, volume), ids = self._inputs, self._get_label_ids()
        inputs, method = {"slices": (node, *ids) if ids else None}, METHODS["fill-between-slices"]
        return Request(method, volume, inputs, dict(self.options), self._get_editor_node())


class GraphCutSession(EditorSession):
    """Seeds are clicks or, with `uses_segments`, the visible segments that are not completed."""

    def __init__(self, logic: SegmentationLogic, get_editor_node: Callable[[], Node]) -> None:
        super().__init__(logic, get_editor_node)
        # Each click with the ID of the segment that was selected.
        self.clicks: list[tuple[str, Click]] = []
        self._click_node: Node = None

    @property
    def request(self) -> Request:
        node, volume = self._inputs
        editor, seed_ids = self._get_editor_node(), self._get_label_ids()
        source = node if self.uses_segments else self._click_node
        seeds = (source, *seed_ids) if seed_ids else None
        barrier_ids = [key for key in self._get_visible_ids() if key not in seed_ids]
        barriers = (node, *barrier_ids) if barrier_ids else None
        return Request(METHODS["graph-cut"], volume, {SEEDS: seeds}, {}, editor, barriers)

    def reset(self) -> None:
        self.set_clicks([])
        super().reset()

    def add_click(self, click: Click) -> None:
        self.synchronize()
        if self.uses_segments:
            raise InputError(_("The preview follows the painted segments. Paint, or press Cancel."))
        self.set_clicks([*self.clicks, (self._get_editor_node().GetSelectedSegmentID(), click)])

    def set_clicks(self, clicks: list[tuple[str, Click]]) -> None:
        previous = self._click_node
        self._click_node, self.clicks = self._build_click_node(clicks) if clicks else None, clicks
        new_nodes.remove_node(previous)

    def _write_segment(
        self, modify_segment: SegmentModifier, segment_id: str, labelmap: Any, is_enclosing: bool
    ) -> None:
        node = self._inputs[0]
        modify_segment(node, segment_id, labelmap, self.uses_segments)
        segment = node.GetSegmentation().GetSegment(segment_id)
        SEGMENTATIONS.SetSegmentStatus(segment, SEGMENTATIONS.Completed)
        node.GetDisplayNode().SetSegmentVisibility(segment_id, not is_enclosing)

    def _get_required_ids(self) -> set[str]:
        return {key for key, _click in self.clicks}

    def _get_label_ids(self) -> list[str]:
        if not self.uses_segments:
            has_inclusion = any(not click.is_exclusion for _key, click in self.clicks)
            is_usable = has_inclusion and nodes.is_in_scene(self._click_node)
            return segments.get_segment_ids(self._click_node) if is_usable else []
        get_segment = self._inputs[0].GetSegmentation().GetSegment
        return [
            key
            for key in super()._get_label_ids()
            if SEGMENTATIONS.GetSegmentStatus(get_segment(key)) != SEGMENTATIONS.Completed
        ]

    def _build_click_node(self, clicks: list[tuple[str, Click]]) -> Node:
        output, volume = self._inputs
        with new_nodes.build_temporary_segmentation(_("Clicks"), volume) as node:
            for key in dict.fromkeys(key for key, click in clicks if not click.is_exclusion):
                source = output.GetSegmentation().GetSegment(key)
                node.GetSegmentation().AddEmptySegment(key, source.GetName(), source.GetColor())
            background_id = strokes.add_background_segment(node)
            ids = segments.get_segment_ids(node)
            for key, click in clicks:
                strokes.paint_click(
                    node, background_id if click.is_exclusion else key, click.ras, ids
                )
        return node
