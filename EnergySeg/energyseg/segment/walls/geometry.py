"""The slice axis of a scan, and the cavity that a wall encloses."""

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Grid
from energyseg.image.morphology import fill_holes

THICK_SLICE_RATIO = 2.5
# A smaller hole, relative to the wall, is an error in the segmentation.
MIN_CAVITY_FRACTION = 0.02


def find_slice_axis(grid: Grid) -> int:
    """Return the axis of length 1, or else that of the largest spacing."""
    return grid.shape.index(1) if 1 in grid.shape else int(grid.spacing.round(3).argmax())


def has_thick_slices(grid: Grid) -> bool:
    return 1 in grid.shape or grid.spacing.max() > THICK_SLICE_RATIO * grid.spacing.min()


def find_cavity(labels: Array, axis: int | None) -> tuple[Array, Array]:
    """Return the label that encloses the most voxels, in 3D or in the slices, and those voxels."""
    wall, cavity = np.zeros((2, *labels.shape), bool)
    max_count = 0
    for value, box in enumerate(ndimage.find_objects(labels), 1):
        if box is not None:
            mask = labels[box] == value
            if axis is None:
                holes = fill_holes(mask) & ~mask
            else:
                in_plane = ndimage.generate_binary_structure(3, 1)
                np.moveaxis(in_plane, axis, 0)[::2] = False
                holes = ndimage.binary_fill_holes(mask, in_plane) & ~mask
            if holes.sum() > max(max_count, MIN_CAVITY_FRACTION * mask.sum()):
                wall[:], cavity[:] = False, False
                wall[box], cavity[box], max_count = mask, holes, holes.sum()
    return wall, cavity
