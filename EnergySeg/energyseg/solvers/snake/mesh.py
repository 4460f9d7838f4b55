"""Curves and surfaces as points and cells, in voxel indices (k, j, i). A curve lies in k = 0."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel

SEGMENT_VOXELS = 2.0
MIN_POINTS = 28
# A longer edge triggers remeshing.
MAX_EDGE_VOXELS = 3.5
# At exactly 1/2, marching cubes is ambiguous where voxels touch diagonally.
SURFACE_LEVEL = 0.49
# Keeps rays off edges and vertices that lie on whole indices.
_RAY_OFFSET_K, _RAY_OFFSET_J = 1.37e-4, 2.71e-4


@dataclass(frozen=True)
class Mesh:
    """`cells` are segments or triangles, ordered so that normals point outward."""

    points: Array
    cells: Array

    @property
    def is_surface(self) -> bool:
        return self.cells.shape[1] == 3

    @property
    def is_closed(self) -> bool:
        return self.is_surface or len(self.cells) == len(self.points)

    @cached_property
    def volume(self) -> float:
        """The volume that a surface encloses."""
        a, b, c = self.points[self.cells.T]
        return float(np.einsum("nc,nc", a, np.cross(b, c))) / 6

    def rasterise(self, shape: tuple[int, ...]) -> Array:
        """Return the mask of voxels whose centres a closed mesh encloses."""
        points, cells = self.points, self.cells
        if not self.is_surface:  # extrude the curve along k
            points = np.concatenate([points - [1, 0, 0], points + np.array([1, 0, 0])])
            first, second = cells.T
            point_count = len(self.points)
            cells = np.concatenate(
                [
                    np.stack([first, second, second + point_count], 1),
                    np.stack([first, second + point_count, first + point_count], 1),
                ]
            )
        crossings = np.zeros(shape, np.int8)
        _count_ray_crossings(points, cells, crossings)
        return np.cumsum(crossings, axis=2, dtype=np.int8) > 0

    def remesh(self, shape: tuple[int, ...]) -> "Mesh | None":
        """Return an evenly sampled mesh without self-intersections; None if it has collapsed."""
        points = self.points
        if self.is_closed and not self.is_surface:
            points = _remove_loops(points)
            if compute_signed_area(points) < 1:
                return None
        min_edge, max_edge = _find_edge_length_range(self.points, self.cells)
        if self.is_surface:
            if self.volume < 1:
                return None
            return extract_surface(self.rasterise(shape)) if max_edge > MAX_EDGE_VOXELS else self
        is_oversampled = len(points) > MIN_POINTS and min_edge < 1
        if len(points) < len(self.points) or is_oversampled or max_edge > MAX_EDGE_VOXELS:
            return resample_curve(points, self.is_closed)
        return self


def compute_signed_area(points: Array) -> float:
    """Return a closed curve's area, positive if it rotates from the j axis to the i axis."""
    j, i = points[:, 1], points[:, 2]
    return float(j[:-1] @ i[1:] - j[1:] @ i[:-1] + j[-1] * i[0] - j[0] * i[-1]) / 2


def measure_arc_lengths(points: Array) -> Array:
    """Return the distance along a polyline from its first point to each point."""
    return np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])


def resample_curve(points: Array, closed: bool, step: float = SEGMENT_VOXELS) -> Mesh:
    """Return the polyline resampled at equal arc lengths."""
    if closed:
        points = points if compute_signed_area(points) > 0 else points[::-1]
        points = np.concatenate([points, points[:1]])
    arc_lengths = measure_arc_lengths(points)
    count = max(MIN_POINTS, round(arc_lengths[-1] / step))
    sample_lengths = np.linspace(0, arc_lengths[-1], count, endpoint=not closed)
    samples = np.stack(
        [np.interp(sample_lengths, arc_lengths, column) for column in points.T], axis=1
    )
    first = np.arange(count if closed else count - 1)
    return Mesh(samples, np.stack([first, (first + 1) % count], axis=1))


def extract_surface(mask: Array) -> Mesh | None:
    """Return the mask's surface, or None if it is empty."""
    from skimage.measure import marching_cubes  # slow to import, and curves don't need it

    if not mask.any():
        return None
    points, cells, _, _ = marching_cubes(
        np.pad(mask, 1), SURFACE_LEVEL, gradient_direction="ascent"
    )
    return Mesh(points.astype(float) - 1, np.ascontiguousarray(cells, np.int64))


def _remove_loops(points: Array) -> Array:
    while (crossing := _find_first_crossing(points))[1]:
        first, last = crossing[0] + 1, crossing[1] + 1
        points = max(
            points[first:last], np.delete(points, slice(first, last), 0), key=compute_signed_area
        )
    return points


@compile_kernel
def _find_edge_length_range(points: Array, cells: Array) -> tuple[float, float]:
    min_square, max_square = np.inf, 0.0
    for cell in range(len(cells)):
        for corner in range(cells.shape[1]):
            square = 0.0
            for c in range(3):
                square += (points[cells[cell, corner], c] - points[cells[cell, corner - 1], c]) ** 2
            min_square, max_square = min(min_square, square), max(max_square, square)
    return np.sqrt(min_square), np.sqrt(max_square)


@compile_kernel
def _compute_orientation(points: Array, a: int, b: int, c: int) -> float:
    term = (points[b, 1] - points[a, 1]) * (points[c, 2] - points[a, 2])
    return term - (points[b, 2] - points[a, 2]) * (points[c, 1] - points[a, 1])


@compile_kernel
def _find_first_crossing(points: Array) -> tuple[int, int]:
    """Return the first indices of two segments that intersect, or zeros."""
    count = len(points)
    for a in range(count - 2):
        for c in range(a + 2, count - (a == 0)):
            d = c + 1 if c + 1 < count else 0
            straddles = (
                _compute_orientation(points, a, a + 1, c)
                * _compute_orientation(points, a, a + 1, d)
                < -1e-9
            )
            if (
                straddles
                and _compute_orientation(points, c, d, a)
                * _compute_orientation(points, c, d, a + 1)
                < -1e-9
            ):
                return a, c
    return 0, 0


@compile_kernel
def _count_ray_crossings(points: Array, cells: Array, crossings: Array) -> None:
    """Along each row, add 1 at the first voxel after an entry and -1 after an exit."""
    depth, height, width = crossings.shape
    for cell in cells:
        a, b, c = points[cell[0]], points[cell[1]], points[cell[2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if area == 0:
            continue
        low_k, high_k = int(min(a[0], b[0], c[0])), int(max(a[0], b[0], c[0])) + 1
        low_j, high_j = int(min(a[1], b[1], c[1])), int(max(a[1], b[1], c[1])) + 1
        for k in range(max(low_k, 0), min(high_k, depth)):
            for j in range(max(low_j, 0), min(high_j, height)):
                z, y = k + _RAY_OFFSET_K - a[0], j + _RAY_OFFSET_J - a[1]
                to_b = (z * (c[1] - a[1]) - y * (c[0] - a[0])) / area
                to_c = (y * (b[0] - a[0]) - z * (b[1] - a[1])) / area
                if to_b >= 0 and to_c >= 0 and to_b + to_c <= 1:
                    i = max(0, int(np.ceil(a[2] + to_b * (b[2] - a[2]) + to_c * (c[2] - a[2]))))
                    if i < width:
                        crossings[k, j, i] += -1 if area > 0 else 1
