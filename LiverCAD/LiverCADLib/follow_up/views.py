"""Two time points side by side, in axial views that scroll, pan and zoom together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import vtk

import slicer
from energyseg.liver.findings import Point
from EnergySegLib.scene.nodes import SEGMENTATION, Node, get_layout_node
from EnergySegLib.scene.serialization import decode_content, encode_content
from EnergySegLib.ui.panel import Panel
from LiverCADLib.scene.display import set_liver_window
from LiverCADLib.scene.slice_views import (
    get_composite_node,
    get_slice_node,
    read_slice_to_ras,
    set_field_of_view,
    set_slice_to_ras,
)

VIEW_NAMES = ("Red", "Yellow")
# The side-by-side layout lacks this view.
HIDDEN_VIEW_NAME = "Green"
# An attribute and a reference role: a scene can be saved while the views are shown.
PREVIOUS_STATE = "LiverCAD.BeforeFollowUp"


@dataclass(frozen=True)
class Side:
    scan: Node
    displayed: list[Node]  # shown in this view alone
    centre_ras: Point


class LinkedViews:
    """Slicer's own link would show equal coordinates, which differ between examinations."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._offset_mm, self._is_synchronizing = np.zeros(3), False

    @property
    def is_shown(self) -> bool:
        return _has_previous_state()

    def show(self, sides: Sequence[Side], field_mm: float, hidden: Sequence[Node] = ()) -> None:
        """Centre each view on its side's position. Hide other segmentations, and `hidden`."""
        if slicer.app.layoutManager() is None:
            return
        if not self.is_shown:
            self._arrange_views()
        self._unlink()
        _restore_displays()
        view_ids = {
            node: get_slice_node(HIDDEN_VIEW_NAME).GetID()
            for node in (*slicer.util.getNodesByClass(SEGMENTATION), *hidden)
            if node and node.GetDisplayVisibility()
        }
        for name, side in zip(VIEW_NAMES, sides, strict=True):
            view = get_slice_node(name)
            view_ids |= dict.fromkeys(filter(None, side.displayed), view.GetID())
            set_liver_window(side.scan)
            get_composite_node(name).SetBackgroundVolumeID(side.scan.GetID())
            view.SetOrientation("Axial")
            set_field_of_view(view, field_mm)
            view.JumpSliceByCentering(*side.centre_ras)
        for node, view_id in view_ids.items():
            display = node.GetDisplayNode()
            ids = list(map(display.GetNthViewNodeID, range(display.GetNumberOfViewNodeIDs())))
            state = {"is_visible": display.GetVisibility(), "view_ids": ids}
            display.SetAttribute(PREVIOUS_STATE, encode_content(state))
            _set_display(display, True, [view_id])
        self._offset_mm = np.subtract(sides[1].centre_ras, sides[0].centre_ras)
        for index, name in enumerate(VIEW_NAMES):
            events, callback = [vtk.vtkCommand.ModifiedEvent], partial(self._on_view_changed, index)
            self._panel.observe(f"follow-up view {name}", get_slice_node(name), events, callback)

    def restore(self) -> None:
        self._unlink()
        restore_views()

    def _arrange_views(self) -> None:
        layout = get_layout_node()
        arrangement = layout.GetViewArrangement()
        layout.SetViewArrangement(layout.SlicerLayoutSideBySideView)
        for name in VIEW_NAMES:
            layers = get_composite_node(name)
            state = {
                "arrangement": arrangement,
                "matrix": read_slice_to_ras(get_slice_node(name)).tolist(),
                "is_linked": layers.GetLinkedControl(),
            }
            layers.SetAttribute(PREVIOUS_STATE, encode_content(state))
            layers.SetNodeReferenceID(PREVIOUS_STATE, layers.GetBackgroundVolumeID())
            layers.SetLinkedControl(False)

    def _unlink(self) -> None:
        for name in VIEW_NAMES:
            self._panel.observe(f"follow-up view {name}", None, (), lambda: None)

    def _on_view_changed(self, index: int) -> None:
        if self._is_synchronizing:
            return
        source, target = get_slice_node(VIEW_NAMES[index]), get_slice_node(VIEW_NAMES[1 - index])
        matrix = read_slice_to_ras(source)
        matrix[:3, 3] += -self._offset_mm if index else self._offset_mm
        self._is_synchronizing = True
        try:
            slicer.util.updateVTKMatrixFromArray(target.GetSliceToRAS(), matrix)
            target.SetXYZOrigin(*source.GetXYZOrigin())
            set_field_of_view(target, min(source.GetFieldOfView()[:2]))
            target.UpdateMatrices()
        finally:
            self._is_synchronizing = False


def restore_views() -> None:
    """Undo `LinkedViews.show`, also in a scene that was saved then."""
    if not _has_previous_state():
        return
    _restore_displays()
    for name in VIEW_NAMES:
        view, layers = get_slice_node(name), get_composite_node(name)
        state = _pop_state(layers)
        set_slice_to_ras(view, state["matrix"])
        layers.SetBackgroundVolumeID(layers.GetNodeReferenceID(PREVIOUS_STATE))
        layers.RemoveNodeReferenceIDs(PREVIOUS_STATE)
        layers.SetLinkedControl(state["is_linked"])
    get_layout_node().SetViewArrangement(state["arrangement"])


def _has_previous_state() -> bool:
    layers = get_composite_node(VIEW_NAMES[0])
    return bool(layers and layers.GetAttribute(PREVIOUS_STATE))


def _restore_displays() -> None:
    for display in slicer.util.getNodesByClass("vtkMRMLDisplayNode"):
        if display.GetAttribute(PREVIOUS_STATE):
            _set_display(display, **_pop_state(display))


def _pop_state(node: Node) -> dict[str, Any]:
    text = node.GetAttribute(PREVIOUS_STATE)
    node.RemoveAttribute(PREVIOUS_STATE)
    return decode_content(text)[1]


def _set_display(display: Node, is_visible: bool, view_ids: list[str]) -> None:
    with slicer.util.NodeModify(display):
        display.RemoveAllViewNodeIDs()
        for view_id in view_ids:
            display.AddViewNodeID(view_id)
        display.SetVisibility(is_visible)
