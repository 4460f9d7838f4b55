"""A mapping from one image's space to another's, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.volume import Array, Grid, Volume


@dataclass(frozen=True, eq=False)
class Transform:
    """Maps a fixed point x to the moving point `matrix @ (x + displacement(x))`, in RAS mm.

    `displacement` has three frames, R, A and S. It is interpolated linearly, and its
    edges repeat outside its grid.
    """

    matrix: Array = field(default_factory=lambda: np.eye(4))
    displacement: Volume | None = None

    def map_points(self, ras: ArrayLike, *, inverse: bool = False) -> Array:
        """Map (..., 3) points from the fixed to the moving image, or back if `inverse`."""
        from scipy import ndimage  # slow to import

        points = np.array(ras, float)
        if inverse:
            from energyseg.image.inversion import find_preimages  # imports this module

            points = Transform(np.linalg.inv(self.matrix)).map_points(points)
            if self.displacement is None:
                return points
            return find_preimages(self.displacement, points.reshape(-1, 3)).reshape(points.shape)
        if (shifts := self.displacement) is not None:
            rows = points.reshape(-1, 3)
            indices = shifts.grid.to_indices(rows).T
            components = [
                ndimage.map_coordinates(frame, indices, float, order=1, mode="nearest")
                for frame in shifts.array
            ]
            points = (rows + np.transpose(components)).reshape(points.shape)
        return points @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def invert(self, grid: Grid) -> Transform:
        """Return the mapping from moving to fixed points, valid over the moving image's `grid`."""
        inverse_matrix = np.linalg.inv(self.matrix)
        if self.displacement is None:
            return Transform(inverse_matrix)
        # The inverse varies faster wherever the field compresses, so it needs finer nodes.
        spacing_mm = self.displacement.grid.min_spacing_mm / 2
        inner = grid.with_spacing(np.maximum(grid.spacing, spacing_mm))
        nodes = Grid(tuple(size + 2 for size in inner.shape), inner.shift([-1] * 3).affine)
        moving = nodes.get_positions()
        shifts = Transform(self.matrix).map_points(self.map_points(moving, inverse=True)) - moving
        field = np.ascontiguousarray(np.moveaxis(shifts, -1, 0), np.float32)
        return Transform(inverse_matrix, Volume(field, nodes.affine))

    def warp(self, volume: Volume, grid: Grid, *, labels: bool = False) -> Volume:
        """Resample `volume`, in the moving space, on `grid`, in the fixed space.

        An image becomes float32, with NaN where it has no voxels. Labels keep their type and get 0.
        """
        from energyseg.image.warp import warp_volume  # imports numba

        return warp_volume(self.matrix, self.displacement, volume, grid, labels)
