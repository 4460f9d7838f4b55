"""Region merging on a region adjacency graph."""

import numpy as np
from scipy import sparse

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel
from energyseg.solvers.aggregation import merge_edges

# The tolerance rises through these fractions, so that the most similar regions merge first.
TOLERANCE_FRACTIONS = (0.25, 0.5, 0.75, 1.0)
# A region with more boundary faces per voxel is noise, or partial volume between two others.
MAX_FACES_PER_VOXEL = 1.5
# Each round keeps this fraction of the regions, so that small ones first merge with one another.
KEPT_FRACTION = 0.6


class RegionGraph:
    """The regions of a label map, with their sizes, means and shared faces. Label 0 is excluded."""

    def __init__(self, labels: Array, image: Array) -> None:
        self._inside = labels > 0
        values = labels[self._inside]
        self._voxel_regions = (np.cumsum(np.bincount(values) > 0) - 1)[values]
        self._sizes = np.bincount(self._voxel_regions).astype(float)
        self._sums = np.bincount(self._voxel_regions, image[self._inside])
        self._roots = np.arange(len(self._sizes))
        self._ndim = max(1, sum(size > 1 for size in labels.shape))
        indices = np.full(labels.shape, -1, np.int32)
        indices[self._inside] = self._voxel_regions
        pairs = []
        for axis in range(3):
            view = np.moveaxis(indices, axis, 0)
            is_boundary = (view[1:] != view[:-1]) & (view[1:] >= 0) & (view[:-1] >= 0)
            pairs.append([view[1:][is_boundary], view[:-1][is_boundary]])
        edges = np.concatenate(pairs, axis=1)
        faces = sparse.csr_array(
            (np.ones(edges.shape[1], np.float32), tuple(edges)), shape=(len(self._sizes),) * 2
        )
        faces += faces.T
        self._faces = faces.indptr.astype(np.uint32), faces.indices.astype(np.uint32), faces.data

    def merge_similar(self, tolerance: float, min_contact: float = 0.0) -> None:
        """Merge neighbours whose means are within `tolerance`.

        `min_contact` is their shared area, relative to a face of a cube of the smaller one's size.
        """
        exponent = 1 - 1 / self._ndim
        for fraction in TOLERANCE_FRACTIONS:
            while self._merge_once(fraction * tolerance, min_contact * self._sizes**exponent):
                pass

    def merge_small(self, max_count: int) -> None:
        """Merge the smallest regions until `max_count` remain, and then the thin ones."""
        count = len(self._sizes)
        while count > max_count:
            count = max(max_count, int(KEPT_FRACTION * min(count, len(self._sizes))))
            while self._merge_once(np.inf, np.where(self._rank_by_size() >= count, 0, np.inf)):
                pass
        while self._merge_once(np.inf, np.where(self._find_thin_regions(), 0, np.inf)):
            pass

    def to_labels(self) -> tuple[Array, Array]:
        """Return labels from 1 by decreasing size, and each label's mean (infinite for 0)."""
        labels, ranks = np.zeros(self._inside.shape, np.int32), self._rank_by_size()
        labels[self._inside] = (ranks + 1)[self._roots][self._voxel_regions]
        return labels, np.append(np.inf, (self._sums / self._sizes)[np.argsort(ranks)])

    def _rank_by_size(self) -> Array:
        return np.argsort(np.argsort(-self._sizes, kind="stable"))

    def _find_thin_regions(self) -> Array:
        starts, _, faces = self._faces
        areas = np.diff(np.append(0, faces.cumsum(dtype=float))[starts])
        return areas > MAX_FACES_PER_VOXEL * self._sizes

    def _merge_once(self, tolerance: float, min_faces: Array) -> bool:
        """Merge each region into at most one larger neighbour. Return whether any merged."""
        regions, means = np.arange(len(self._sizes)), self._sums / self._sizes
        targets = _find_targets(*self._faces, self._sizes, means, float(tolerance), min_faces)
        if (targets == regions).all():
            return False
        while ((ancestors := targets[targets]) != targets).any():
            targets = ancestors
        merged = (np.cumsum(targets == regions) - 1)[targets]
        self._sizes, self._sums = np.bincount(merged, self._sizes), np.bincount(merged, self._sums)
        self._roots = merged[self._roots]
        self._faces = merge_edges((0, *self._faces), merged.astype(np.uint32), len(self._sizes))[1:]
        return True


@compile_kernel
def _find_targets(
    starts: Array,
    neighbours: Array,
    faces: Array,
    sizes: Array,
    means: Array,
    tolerance: float,
    min_faces: Array,
) -> Array:
    """Return the larger neighbour into which each region merges, or the region itself."""
    targets = np.empty(len(sizes), np.int64)
    for region in range(len(sizes)):
        targets[region], min_cost, size = region, np.inf, sizes[region]
        for edge in range(starts[region], starts[region + 1]):
            other = neighbours[edge]
            is_larger = (sizes[other] > size) | ((sizes[other] == size) & (other < region))
            difference = abs(means[region] - means[other])
            is_allowed = is_larger & (difference <= tolerance) & (faces[edge] >= min_faces[region])
            # The size factor keeps one large region from absorbing all of its neighbours.
            cost = difference * np.sqrt(sizes[other]) / faces[edge]
            if is_allowed & (cost < min_cost):
                targets[region], min_cost = other, cost
    return targets
