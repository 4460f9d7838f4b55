"""The return type of every method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from energyseg.core.errors import CodedWarning
from energyseg.core.progress import Stop
from energyseg.core.segments import Segment, make_default_segment
from energyseg.core.volume import Array, Volume
from energyseg.image.transform import Transform


@dataclass(frozen=True)
class Result:
    """A method's output, on the grid of its input image.

    Attributes
    ----------
    volume : Volume
        The labels or the image; also available as `labels` and `image`.
    energies : tuple of float
        The energy after each iteration.
    stop : Stop
        Why the solver stopped.
    warnings : tuple of CodedWarning
        Messages, each with a `code`.
    probabilities : Volume or None
        4D; entry n is the probability of the n-th lowest label.
    points, triangles : ndarray or None
        The vertices of a curve or surface in RAS mm, and the triangles of a surface.
    state : object
        Intermediate results, reused when this result is passed as `previous`.
    transform : Transform or None
        A registration's mapping from fixed to moving points.
    quality : float or None
        How well the registered images are aligned, from 0 to 1.
    found : dict
        Named values that the method estimated, such as a threshold.
    segments : tuple of Segment
        The names and colours of the labels, taken from the examples.
    lines : tuple of ndarray
        The branches of a tree, as polylines in RAS mm.
    table : dict
        Measurements, as a list of values for each column name.
    """

    volume: Volume
    energies: tuple[float, ...] = ()
    stop: Stop = Stop.EXACT
    warnings: tuple[CodedWarning, ...] = ()
    probabilities: Volume | None = None
    points: Array | None = None
    triangles: Array | None = None
    state: object = field(default=None, repr=False)
    transform: Transform | None = None
    quality: float | None = None
    found: dict[str, float] = field(default_factory=dict)
    segments: tuple[Segment, ...] = ()
    lines: tuple[Array, ...] = ()
    table: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def labels(self) -> Volume:
        """The output of a segmentation."""
        return self.volume

    @property
    def image(self) -> Volume:
        """The output of a filter, or the warped image of a registration."""
        return self.volume

    def get_cells(self) -> tuple[Array, Array]:
        """Return the vertices of a surface and its triangles, or of a tree and its segments."""
        if self.points is not None and self.triangles is not None:
            return self.points, self.triangles
        ends = np.cumsum(list(map(len, self.lines)))
        starts = np.delete(np.arange(ends[-1]), ends - 1)
        return np.concatenate(self.lines), np.column_stack([starts, starts + 1])

    def with_label_names(self) -> Self:
        """Add a column of the names in `segments` to a table that has a row for each label."""
        if "label" not in self.table:
            return self
        named = {segment.value: segment for segment in reversed(self.segments)}
        names = [(named.get(n) or make_default_segment(n)).name for n in self.table["label"]]
        return replace(self, table={"name": names} | self.table)


def make_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, list[Any]]:
    """Return one or more `rows` in the form of `Result.table`."""
    return dict(zip(columns, map(list, zip(*rows, strict=True)), strict=True))
