"""The position of a lesion relative to the veins and the segments."""

import numpy as np

from energyseg.core.volume import Array, Box, Volume, expand_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.resample import resample_labels
from energyseg.liver.findings import Study
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.vessels import large_vessels

MAX_VESSEL_DISTANCE_MM, MAX_VESSEL_RADIUS_MM = 80.0, 20.0
MIN_SEGMENT_FRACTION = 0.1
# Pairs of an upper and a lower segment whose border is level with a main portal branch.
PORTAL_PLANE_SEGMENTS = ((2, 3), (8, 5))


class VesselLocator:
    """Distances to the large veins, on the study's grid."""

    def __init__(self, study: Study) -> None:
        self._veins, self._branches = study.veins, study.vein_branches
        self._large = large_vessels(study.veins.array, study.veins.spacing)
        self._large_indices = np.argwhere(self._large)

    def find_nearest(self, box: Box, mask: Array) -> tuple[float | None, str | None]:
        """Return the distance in mm from `mask`, in `box`, to a large vein, and the vein's name."""
        indices, spacing = np.argwhere(mask) + [side.start for side in box], self._veins.spacing
        # One voxel's distance bounds the search; the time grows steeply with the limit.
        bound_mm = self._measure_distances(indices[len(indices) // 2]).min(initial=np.inf)
        limit_mm = min(max(bound_mm, MAX_VESSEL_RADIUS_MM), MAX_VESSEL_DISTANCE_MM)
        near = expand_box(box, limit_mm / spacing + 1, self._large.shape)
        distance_map = compute_signed_distance(self._large[near], spacing, limit_mm)
        distances = distance_map[*(indices - [side.start for side in near]).T]
        if distances.min() >= MAX_VESSEL_DISTANCE_MM:
            return None, None
        wall = self._large_indices[self._measure_distances(indices[distances.argmin()]).argmin()]
        label, wall_ras = self._veins.array[*wall], self._veins.grid.to_ras(wall)
        branch = min(
            (branch for branch in self._branches if branch.label == label),
            # The nearest surface, with a preference for a main vein over its small branches.
            key=lambda b: np.linalg.norm(b.points_ras - wall_ras, axis=1).min() - 2 * b.radius_mm,
        )
        return max(0.0, float(distances.min() - spacing.min() / 2)), branch.name

    def _measure_distances(self, index: Array) -> Array:
        """Return the distance in mm from the voxel at `index` to each voxel of a large vein."""
        return np.linalg.norm((self._large_indices - index) * self._veins.spacing, axis=1)


def find_portal_plane(study: Study, liver: Array) -> float:
    """Return the superior coordinate of the plane between IVa and IVb: the left portal vein's.

    `liver` lies on the study's grid.
    """
    segments = resample_labels(study.segments, study.veins.grid)
    labels = segments.array * liver
    for upper, lower in PORTAL_PLANE_SEGMENTS:
        above, below = (_get_heights(segments.with_array(labels == n)) for n in (upper, lower))
        if len(above) and len(below):
            return float(np.quantile(np.r_[above, below], len(below) / (len(above) + len(below))))
    heights = _get_heights(segments.with_array(labels == 4))
    return float(np.median(heights)) if len(heights) else 0.0


def count_segment_iv_voxels(couinaud: Volume, plane_mm: float) -> tuple[int, int]:
    """Return the number of voxels in IVa and in IVb."""
    is_above = _get_heights(couinaud.with_array(couinaud.array == 4)) > plane_mm
    return int(is_above.sum()), int((~is_above).sum())


def rank_segments(
    couinaud: Volume, mask: Array, plane_mm: float
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Return the segments that contain `mask`, largest fraction first, as numbers and as names."""
    counts = np.bincount(couinaud.array[mask], minlength=len(SEGMENT_NAMES) + 1)[1:]
    order = np.argsort(-counts, kind="stable")
    numbers = tuple(int(n) + 1 for n in order if counts[n] >= MIN_SEGMENT_FRACTION * mask.sum())
    names = [SEGMENT_NAMES[number - 1] for number in numbers]
    if 4 in numbers:
        upper, lower = count_segment_iv_voxels(couinaud.with_array(couinaud.array * mask), plane_mm)
        halves = ["IVa", "IVb"] if upper >= lower else ["IVb", "IVa"]
        is_in_both = min(upper, lower) >= MIN_SEGMENT_FRACTION * mask.sum()
        names[numbers.index(4) : numbers.index(4) + 1] = halves if is_in_both else halves[:1]
    return numbers, tuple(names)


def _get_heights(mask: Volume) -> Array:
    indices = np.unravel_index(np.flatnonzero(mask.array), mask.array.shape)
    return mask.grid.steps[:, 2] @ indices + mask.affine[2, 3]
