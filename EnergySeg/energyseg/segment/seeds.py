"""Seed handling that the stroke methods share."""

import itertools
from collections.abc import Iterable

import numpy as np
from isal.isal_zlib import crc32

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.volume import Array, Box, Volume, expand_box, get_nonzero_box, intersect_boxes
from energyseg.image.parallel import parallel_for
from energyseg.solvers.box_expansion import get_border_values

# The initial box is the seeds' bounding box plus this fraction of its size on each side.
MARGIN_FRACTION = 0.1
# Seeds on one slice give no depth, so every side starts at this fraction of the longest or more.
MIN_SIDE_FRACTION = 0.6
MIN_MARGIN_VOXELS = 3
# Enclosed seeds are centred within this Mahalanobis distance; a ring's radius is 1.4.
MAX_ENCLOSED_STDS = 1.2
LEAK_WARNING = CodedWarning(
    "possible-leak",
    "The object may extend to the image border. If it does, paint background all around it.",
)


def restrict_seeds_to_mask(
    seeds: Volume, mask: Volume | None
) -> tuple[Volume, tuple[CodedWarning, ...]]:
    """Return the seeds inside `mask`, and a warning if any are outside."""
    if mask is None:
        return seeds, ()
    inside = seeds.array * mask.array
    if not inside.any():
        raise InputError("Every seed lies outside the mask or ROI. Paint inside it, or remove it.")
    count = np.count_nonzero(seeds.array) - np.count_nonzero(inside)
    text = f"{count} seed voxels lie outside the mask or ROI and were ignored."
    return seeds.with_array(inside), (CodedWarning("seeds-outside-mask", text),) if count else ()


def warn_about_unreached_voxels(mask: Volume, reached: Array) -> tuple[CodedWarning, ...]:
    """Return a warning if `reached` has fewer non-zero voxels than `mask`."""
    count = np.count_nonzero(mask.array) - np.count_nonzero(reached)
    text = f"{count} voxels of the mask are not connected to any seed and have no label."
    return (CodedWarning("unreached-voxels", text),) if count else ()


def find_seed_indices(seeds: Array) -> Array:
    """Return `np.flatnonzero(seeds)`, several times faster for a large, sparse label map."""

    def search_slices(start: int, stop: int) -> list[Array]:
        seeded = (k for k in range(start, stop) if seeds[k].max())
        return [np.flatnonzero(seeds[k] != 0) + k * seeds[k].size for k in seeded]

    indices = itertools.chain(*parallel_for(search_slices, len(seeds)))
    return np.concatenate([np.zeros(0, np.intp), *indices])


def get_domain_box(image: Volume, mask: Volume | None) -> Box:
    """Return the bounding box of `mask`, or the whole grid."""
    if mask is None:
        return tuple(slice(0, size) for size in image.array.shape)
    return get_nonzero_box(mask.array)


def get_initial_box(seeds: Volume, limit: Box) -> Box:
    box = get_nonzero_box(seeds.array)
    sizes = np.array([span.stop - span.start for span in box])
    min_sizes = MIN_SIDE_FRACTION * (sizes * seeds.spacing).max() / seeds.spacing
    margin = np.maximum(MARGIN_FRACTION * sizes, (min_sizes - sizes) / 2)
    return intersect_boxes(
        expand_box(box, np.maximum(margin, MIN_MARGIN_VOXELS), seeds.array.shape), limit
    )


def find_border_label(labels: Array) -> tuple[int, float]:
    """Return the most frequent non-zero label on the array's border, and its fraction there."""
    border = get_border_values(labels)
    counts = np.bincount(border[border > 0] if border.any() else labels[labels > 0])
    return int(counts.argmax()), float(counts.max() / counts.sum())


def find_enclosing_label(seeds: Volume, seed_indices: Array) -> int:
    """Return the label whose seeds enclose all others, or 0. `seed_indices` are flat."""
    labels = seeds.array.ravel()[seed_indices]
    positions = np.column_stack(np.unravel_index(seed_indices, seeds.array.shape)) * seeds.spacing
    if not np.ptp(labels):
        return 0
    for label in np.unique(labels)[::-1].tolist():
        label_points, other_points = positions[labels == label], positions[labels != label]
        variances, axes = np.linalg.eigh(
            np.cov(label_points.T, bias=True) + np.diag(seeds.spacing**2) / 12
        )
        variances[0] = variances[1]  # treat a planar ring as a shell
        offset = (other_points.mean(axis=0) - label_points.mean(axis=0)) @ axes / np.sqrt(variances)
        is_wider = label_points.var(axis=0).sum() > other_points.var(axis=0).sum()
        if is_wider and np.linalg.norm(offset) < MAX_ENCLOSED_STDS:
            return int(label)
    return 0


def compute_fingerprint(volumes: Iterable[Volume | None], options: object) -> tuple[object, ...]:
    """Return a value that changes with the voxels, grids or options, even after in-place edits."""
    return options, *(
        volume and (volume.array.shape, volume.affine.tobytes(), crc32(volume.array.data))
        for volume in volumes
    )
