"""Recognition of clicks among a slice view's mouse events."""

import math
from dataclasses import dataclass
from typing import Any

import vtk

from EnergySegLib.scene import markups
from EnergySegLib.scene.nodes import Node

CLICK_EVENTS = vtk.vtkCommand.LeftButtonPressEvent, vtk.vtkCommand.LeftButtonReleaseEvent
# A longer movement is a drag, such as Slicer's pan with Shift.
MAX_CLICK_PIXELS = 4


@dataclass(frozen=True)
class Click:
    ras: tuple[float, ...]
    is_exclusion: bool


def is_intercepted(interactor: Any, event: int) -> bool:
    """Whether the view must not receive `event`: Ctrl+press would start its opacity gesture."""
    is_press = event == vtk.vtkCommand.LeftButtonPressEvent
    return is_press and bool(interactor.GetControlKey()) and not interactor.GetAltKey()


class ClickDetector:
    """Leaves the view its own gestures, except for those that `is_intercepted` selects."""

    def __init__(self) -> None:
        self._press: tuple[tuple[int, int], Click] | None = None

    def process_event(self, interactor: Any, event: int, slice_node: Node) -> Click | None:
        """Return the click that `event` completes, if any. Ctrl or Shift makes it an exclusion."""
        pixel, interaction = interactor.GetEventPosition(), markups.get_interaction_node()
        if event == vtk.vtkCommand.LeftButtonPressEvent:
            ras = slice_node.GetXYToRAS().MultiplyPoint((*pixel, 0, 1))[:3]
            click = Click(ras, bool(interactor.GetControlKey() or interactor.GetShiftKey()))
            is_idle = interaction.GetCurrentInteractionMode() == interaction.ViewTransform
            self._press = (pixel, click) if is_idle else None
        elif event == vtk.vtkCommand.LeftButtonReleaseEvent and self._press:
            (start, click), self._press = self._press, None
            return click if math.dist(start, pixel) <= MAX_CLICK_PIXELS else None
        return None
