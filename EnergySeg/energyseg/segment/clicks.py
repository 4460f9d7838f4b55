"""Conversion of clicked points to voxel indices."""

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Grid


def convert_points_to_voxels(grid: Grid, points: Array) -> Array:
    """Return the (n, 3) indices of the voxels that contain the RAS `points`."""
    voxels = np.floor(grid.to_indices(points) + 0.5).astype(int)
    is_outside = ((voxels < 0) | (voxels >= grid.shape)).any(axis=1)
    if is_outside.any():
        raise InputError(
            f"Point {is_outside.argmax() + 1} of points lies outside the image. Check that all "
            "are RAS mm on this scan."
        )
    return voxels
