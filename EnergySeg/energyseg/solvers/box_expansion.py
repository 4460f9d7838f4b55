"""Solve in a bounding box, and expand the box until it contains the solution."""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress
from energyseg.core.volume import Array, Box, intersect_boxes

Solution = TypeVar("Solution")

# The faces of a box as (axis, index): low and high along k, then j, then i.
FACES = tuple(itertools.product(range(3), (0, -1)))
NO_FACES: Array = np.zeros(len(FACES), bool)
# Each attempt reports this fraction of the remaining progress.
ATTEMPT_FRACTION = 0.8


def solve_in_expanding_box(
    solve: Callable[[Box, Progress], tuple[Solution, Array]],
    box: Box,
    limit: Box,
    progress: Progress = NO_PROGRESS,
    *,
    expand: Callable[[Box, Array], Box] | None = None,
) -> tuple[Solution, Box]:
    """Call `solve` until it flags no face that can move within `limit`; return its last result.

    `solve` returns a solution and a flag for each of FACES. `expand(box, faces)` replaces
    `expand_faces`.
    """
    completed = 0.0
    while True:
        start, completed = completed, completed + ATTEMPT_FRACTION * (1 - completed)
        solution, faces = solve(box, progress.start_stage(start, completed))
        faces = faces & find_expandable_faces(box, limit)
        if not faces.any():
            return solution, box
        box = expand(box, faces) if expand else expand_faces(box, faces, limit)


def expand_faces(box: Box, faces: Array, limit: Box) -> Box:
    """Move the flagged faces outward by half the box's size, up to `limit`."""
    spans = []
    for span, (low, high) in zip(box, faces.reshape(3, 2).tolist(), strict=True):
        step = (span.stop - span.start + 1) // 2
        spans.append(slice(span.start - step * low, span.stop + step * high))
    return intersect_boxes(tuple(spans), limit)


def find_expandable_faces(box: Box, limit: Box) -> Array:
    """Flag the faces of `box` that `limit` extends beyond."""
    pairs = zip(box, limit, strict=True)
    return np.array([(a.start > b.start, a.stop < b.stop) for a, b in pairs]).ravel()


def find_touched_faces(region: Array) -> Array:
    return np.array([get_face(region, index).any() for index in range(len(FACES))])


def get_face(array: Array, face_index: int) -> Array:
    """Return a view of the outermost layer at `FACES[face_index]`."""
    axis, index = FACES[face_index]
    return np.moveaxis(array, axis, 0)[index]


def get_border_values(array: Array) -> Array:
    """Return the values on all faces, except those across an axis of length 1."""
    indices = [index for index, (axis, _) in enumerate(FACES) if array.shape[axis] > 1] or [0]
    return np.concatenate([get_face(array, index).ravel() for index in indices])
