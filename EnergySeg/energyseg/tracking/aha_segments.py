"""The 16 segments of the American Heart Association (Cerqueira et al. 2002)."""

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Grid

CAVITY, WALL = 1, 2
SEGMENT_COUNT = 16
# The heart's apex points left, anteriorly and inferiorly.
APEX_DIRECTION_RAS = np.array([-1, 0.7, -0.7])
# A larger difference between the end slices' areas, relative to the maximum, identifies the apex.
MIN_TAPER = 0.2


class SegmentLayout:
    """The segments of a short-axis stack, from its cavity and the insertion `points`."""

    def __init__(self, grid: Grid, cavity: Array, points: Array) -> None:
        self._spacing, areas = grid.spacing[1:], cavity.sum(axis=(1, 2))
        slices = np.flatnonzero(areas)
        taper = (areas[slices[0]] - areas[slices[-1]]) / areas.max()
        apex_sign = (
            np.sign(taper if abs(taper) > MIN_TAPER else grid.steps[0] @ APEX_DIRECTION_RAS) or 1
        )
        # 0 basal, 1 mid-cavity, 2 apical, and -1 without a ring.
        self._levels = np.full(len(areas), -1)
        thirds = (3 * (np.arange(len(slices)) + 0.5) // len(slices)).astype(int)
        self._levels[slices] = thirds[:: int(apex_sign)] if len(slices) > 2 else 1
        indices = grid.to_indices(points)
        if len(points) > 2 or (indices < -1).any() or (indices > grid.shape).any():
            raise InputError("points must be one or both insertion points, beside the wall.")
        nearest = slices[np.abs(slices - indices[:, :1]).argmin(axis=1)]
        centres = [np.argwhere(cavity[index]).mean(axis=0) for index in nearest]
        y, x = ((indices[:, 1:] - centres) * self._spacing).T
        angles = np.arctan2(x, y)
        # Seen from the apex, the septum follows the anterior insertion anticlockwise.
        self._start, self._sign = angles[0], apex_sign * np.sign(np.linalg.det(grid.steps))
        if len(points) == 2:
            self._sign = np.sign(np.sin(angles[1] - angles[0])) or self._sign

    def locate_wall(self, labels: Array) -> tuple[Array, Array]:
        """Return each wall voxel's segment, and its offset in mm from the cavity's centroid."""
        indices, centres = np.argwhere(labels == WALL), np.zeros((len(labels), 2))
        for index in np.unique(indices[:, 0]):
            is_cavity = labels[index] == CAVITY
            centres[index] = np.argwhere(is_cavity if is_cavity.any() else labels[index]).mean(0)
        offsets = (indices[:, 1:] - centres[indices[:, 0]]) * self._spacing
        levels = self._levels[indices[:, 0]]
        degrees = self._sign * np.degrees(np.arctan2(offsets[:, 1], offsets[:, 0]) - self._start)
        sixths = 6 * levels + 1 + (degrees // 60 + 1) % 6
        quarters = 13 + ((degrees - 15) // 90 + 1) % 4
        return (np.where(levels == 2, quarters, sixths) * (levels >= 0)).astype(int), offsets
