"""Voxels with their geometry."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from energyseg.core.errors import InputError

Array = NDArray[Any]
Box = tuple[slice, ...]

POSITION_TOLERANCE_VOXELS = 1e-2
ORTHOGONALITY_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel positions: `shape` is (k, j, i) and `affine` maps (i, j, k) to RAS mm."""

    shape: tuple[int, ...]
    affine: Array
    frame_of_reference_uid: str = field(default="", repr=False)  # as in `Volume`

    @property
    def steps(self) -> Array:
        """Row n is the RAS displacement of one step along array axis n."""
        return self.affine[:3, 2::-1].T

    @property
    def spacing(self) -> Array:
        """Voxel size in mm, in array order (k, j, i)."""
        return np.linalg.norm(self.steps, axis=1)

    @property
    def directions(self) -> Array:
        """Row n is the RAS unit vector of array axis n."""
        return self.steps / self.spacing[:, None]

    @property
    def min_spacing_mm(self) -> float:
        """The smallest spacing among the axes that are longer than one voxel."""
        spacing = self.spacing
        return float(spacing[np.array(self.shape) > 1].min(initial=spacing.max()))

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel in mL."""
        return abs(float(np.linalg.det(self.steps))) / 1000

    @property
    def is_sheared(self) -> bool:
        """Whether the axes are not orthogonal, as with a tilted gantry."""
        directions = self.directions
        return bool(np.abs(directions @ directions.T - np.eye(3)).max() > ORTHOGONALITY_TOLERANCE)

    def to_ras(self, indices: ArrayLike) -> Array:
        """RAS positions of (..., 3) array indices (k, j, i)."""
        return np.asarray(indices, float) @ self.steps + self.affine[:3, 3]

    def to_indices(self, ras: ArrayLike) -> Array:
        """Fractional array indices (k, j, i) of (..., 3) RAS positions."""
        return (np.asarray(ras, float) - self.affine[:3, 3]) @ np.linalg.inv(self.steps)

    def get_positions(self) -> Array:
        """RAS positions of all voxel centres, as (k, j, i, 3)."""
        return self.to_ras(np.moveaxis(np.indices(self.shape), 0, -1))

    def get_corners(self) -> Array:
        """RAS positions of the eight corner voxels' centres."""
        return self.to_ras(np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.shape) - 1))

    def matches(self, other: Grid) -> bool:
        """Return whether every voxel has the same position in both grids, within tolerance."""
        if self.shape != other.shape:
            return False
        if np.array_equal(self.affine, other.affine):
            return True
        deviation = np.abs(self.get_corners() - other.get_corners()).max()
        return bool(deviation < POSITION_TOLERANCE_VOXELS * self.spacing.min())

    def check_frame_of_reference(self, uid: str, name: str) -> None:
        """Raise if `name` and this grid are known to have unrelated coordinate systems."""
        if uid and self.frame_of_reference_uid not in ("", uid):
            raise InputError(
                f"The FrameOfReferenceUID of {name} differs from the scan's, so its positions "
                "belong to another scan. Give the series on which it was drawn or, if the two "
                "overlay correctly in Slicer, save it there as .seg.nrrd."
            )

    def crop(self, box: Box) -> Grid:
        """Return the grid of `box`, which has a slice for each of (k, j, i)."""
        spans = [range(*side.indices(size)) for side, size in zip(box, self.shape, strict=True)]
        origin = self.to_ras([span.start for span in spans])
        return Grid.from_steps([len(span) for span in spans], self.steps, origin)

    def get_enclosing_box(self, other: Grid) -> Box:
        """Return the smallest box of this grid that contains all voxel centres of `other`."""
        indices = self.to_indices(other.get_corners())
        start = np.floor(indices.min(axis=0) + POSITION_TOLERANCE_VOXELS)
        stop = np.ceil(indices.max(axis=0) - POSITION_TOLERANCE_VOXELS) + 1
        return tuple(map(slice, *np.clip([start, stop], 0, self.shape).astype(int).tolist()))

    def get_inscribed_box(self, part: Grid) -> Box:
        """Return the voxels with centres inside `part`, which has the same axis directions."""
        ends = self.to_indices(part.to_ras([[-0.5] * 3, np.array(part.shape) - 0.5]))
        start, stop = np.clip(np.ceil(ends - 1e-6), 0, self.shape).astype(int).tolist()
        return tuple(map(slice, start, stop))

    def shift(self, voxels: ArrayLike) -> Grid:
        """Return the grid translated by `voxels` along (k, j, i)."""
        return Grid.from_steps(self.shape, self.steps, self.to_ras(voxels))

    def with_spacing(self, spacing_mm: ArrayLike) -> Grid:
        """Return the same extent at about this spacing; axes of length 1 keep that length."""
        shape = np.array(self.shape)
        new_shape = np.maximum(1, np.round(shape * self.spacing / spacing_mm)).astype(int)
        new_shape[shape == 1] = 1
        scale = shape / new_shape
        return Grid.from_steps(new_shape, self.steps * scale[:, None], self.to_ras((scale - 1) / 2))

    @staticmethod
    def from_steps(shape: ArrayLike, steps: ArrayLike, origin: ArrayLike) -> Grid:
        """Return the grid with these `steps` whose first voxel is centred at the RAS `origin`."""
        affine = np.eye(4)
        affine[:3, 2::-1] = np.transpose(steps)
        affine[:3, 3] = origin
        return Grid(tuple(np.asarray(shape).tolist()), affine)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image or label map: `array` is (k, j, i) and `affine` maps (i, j, k) to RAS mm.

    Parameters
    ----------
    array : ndarray
        Real or boolean voxels. A 2D array becomes one slice. A 4D array is (frame, k, j, i).
    affine : (4, 4) array_like
        It may be oblique or sheared.
    frame_of_reference_uid : str, optional
        DICOM's identifier of the coordinate system; empty if unknown.
    """

    array: Array
    affine: Array
    frame_of_reference_uid: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        array, affine = np.asarray(self.array), np.array(self.affine, float)
        if array.ndim not in (2, 3, 4) or array.size == 0:
            raise InputError(f"An image needs 2 to 4 non-empty axes, not shape {array.shape}.")
        if array.dtype.kind not in "buif":
            raise InputError(f"Voxels must be real numbers, not {array.dtype}.")
        if affine.shape != (4, 4) or not np.isfinite(affine).all():
            raise InputError("The affine must be a finite 4x4 matrix from (i, j, k) to RAS mm.")
        if np.abs(affine[3] - (0, 0, 0, 1)).max() > 1e-6:
            raise InputError(
                f"The affine's last row is {affine[3].tolist()}, not [0, 0, 0, 1]. "
                "If the origin is in that row, pass the transpose."
            )
        if _is_singular(affine[:3, :3].tobytes()):
            raise InputError("The affine is singular: a voxel size is zero or two axes coincide.")
        object.__setattr__(self, "array", array[None] if array.ndim == 2 else array)
        object.__setattr__(self, "affine", affine)

    @property
    def grid(self) -> Grid:
        """The geometry without the voxels."""
        return Grid(self.array.shape[-3:], self.affine, self.frame_of_reference_uid)

    @property
    def spacing(self) -> Array:
        """Voxel size in mm, in array order (k, j, i)."""
        return self.grid.spacing

    def with_array(self, array: Array) -> Volume:
        """Return other voxels with the same geometry."""
        return Volume(array, self.affine, self.frame_of_reference_uid)

    def crop(self, box: Box) -> Volume:
        """A view of the box, at its true position."""
        frames = (slice(None),) * (self.array.ndim - 3)
        affine = self.grid.crop(box).affine
        return Volume(self.array[frames + box], affine, self.frame_of_reference_uid)


@lru_cache
def _is_singular(matrix: bytes) -> bool:
    """Cached, because fast methods create many Volumes on one grid."""
    return bool(np.linalg.matrix_rank(np.frombuffer(matrix).reshape(3, 3)) < 3)


def find_bounding_box(mask: Array, margin: ArrayLike = 0) -> Box | None:
    """Return the box of the non-zero voxels, expanded by `margin` voxels, or None."""
    margins = np.broadcast_to(np.ceil(margin).astype(int), mask.ndim)
    sides: list[slice] = []
    # `any` converts labels to bool first, which is several times slower.
    project: Any = np.max if mask.dtype.kind == "u" and mask.size else np.any
    for axis, size in enumerate(mask.shape):
        other_axes = tuple(n for n in range(mask.ndim) if n != axis)
        occupied = np.flatnonzero(project(mask[tuple(sides)], axis=other_axes))
        if occupied.size == 0:
            return None
        start, stop = occupied[0] - margins[axis], occupied[-1] + 1 + margins[axis]
        sides.append(slice(max(0, int(start)), min(size, int(stop))))
    return tuple(sides)


def get_nonzero_box(array: Array, margin: ArrayLike = 0) -> Box:
    """As `find_bounding_box`, for an array that is known to have a non-zero voxel."""
    box = find_bounding_box(array, margin)
    assert box is not None
    return box


def intersect_boxes(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def join_boxes(*boxes: Box) -> Box:
    """Return the smallest box that contains all `boxes`."""
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def expand_box(box: Box, margin: ArrayLike, shape: tuple[int, ...]) -> Box:
    """Return the box expanded by `margin` voxels a side, within `shape`."""
    margins = np.broadcast_to(np.ceil(margin).astype(int), len(shape)).tolist()
    return tuple(
        slice(max(0, side.start - extra), min(size, side.stop + extra))
        for side, extra, size in zip(box, margins, shape, strict=True)
    )


def make_plane_box(axis: int, index: int) -> Box:
    return tuple(slice(index, index + 1) if n == axis else slice(None) for n in range(3))
