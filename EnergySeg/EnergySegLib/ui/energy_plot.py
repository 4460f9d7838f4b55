"""A small plot of the energy after each iteration."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import qt
from slicer.i18n import tr as _

from EnergySegLib.ui.widgets import make_column, make_label

WIDTH, HEIGHT, MARGIN = 300, 56, 4
# Two points show only a start and an end, not convergence.
MIN_POINTS, MAX_POINTS = 3, 100


class EnergyPlot:
    def __init__(self) -> None:
        self.picture, self.caption = qt.QLabel(), make_label()
        self.widget = make_column(self.picture, self.caption)
        self._energies: Sequence[float] | None = None
        self.show(())

    def show(self, energies: Sequence[float]) -> None:
        if energies == self._energies:
            return
        self._energies = energies
        values = np.array(energies, float)
        values = values[np.isfinite(values)]
        self.widget.visible = len(values) >= MIN_POINTS
        if len(values) < MIN_POINTS:
            return
        self.caption.text = _("Energy {first:.4g} to {last:.4g} in {count} steps").format(
            first=values[0], last=values[-1], count=len(values)
        )
        positions = np.linspace(0, 1, min(len(values), MAX_POINTS))
        samples = values[(positions * (len(values) - 1)).round().astype(int)]
        xs = MARGIN + positions * (WIDTH - 2 * MARGIN)
        ys = MARGIN + (values.max() - samples) / (np.ptp(values) or 1) * (HEIGHT - 2 * MARGIN)
        self.picture.setPixmap(_draw_polyline(np.column_stack([xs, ys]).astype(int).tolist()))


def _draw_polyline(points: list[list[int]]) -> qt.QPixmap:
    pixmap = qt.QPixmap(WIDTH, HEIGHT)
    pixmap.fill(qt.QColor(128, 128, 128, 40))
    pen = qt.QPen(qt.QColor(40, 130, 220))
    pen.setWidth(2)
    painter = qt.QPainter()
    painter.begin(pixmap)
    painter.setRenderHint(qt.QPainter.Antialiasing, True)
    painter.setPen(pen)
    for start, end in pairwise(points):
        painter.drawLine(*start, *end)
    painter.end()
    return pixmap
