"""Splitting and merging lesions in a map where 1 is liver and n + 1 is lesion n."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Box, Volume, find_bounding_box
from energyseg.liver.findings import LIVER_LABEL
from energyseg.liver.planning.plan import validate_points

# A neck's radius is at least this much smaller than that of the lobes on both sides.
MIN_NECK_DEPTH_MM = 1.0
MAX_DEPTH_MM, MAX_POINT_DISTANCE_MM = 60.0, 5.0


def merge_lesions(structures: Volume, numbers: Iterable[int]) -> Volume:
    """Return `structures` with these lesions as one, which has the lowest of their numbers."""
    numbers = sorted(set(numbers))
    if len(numbers) < 2:
        raise InputError(f"Merging needs two or more lesion numbers, not {numbers}.")
    merged = structures.array.copy()
    for number in numbers:
        box, mask = _crop_lesion(structures, number)
        merged[box][mask] = LIVER_LABEL + numbers[0]
    return structures.with_array(merged)


def split_lesion(structures: Volume, number: int, points_ras: ArrayLike = ()) -> Volume:
    """Return `structures` with a lesion divided. No voxel is added or lost.

    Parameters
    ----------
    structures : Volume
    number : int
        The largest part keeps this number, and the others follow the highest one in use.
    points_ras : (n, 3) array, optional
        A point in each part. Parts meet at the necks between the points or, without necks,
        midway. Without points, the parts are its components, or else its two largest lobes.
    """
    from energyseg.image.morphology import label_components

    points = np.array(validate_points(points_ras, "points_ras"))
    box, mask = _crop_lesion(structures, number)
    lesion = structures.crop(box).with_array(mask)
    parts, component_count = label_components(mask, 26)
    if len(points):
        parts = _split_at_points(lesion, points)
    elif component_count == 1:
        parts = _split_lobes(lesion, 2)
    sizes = np.bincount(parts[mask])
    part_count = np.count_nonzero(sizes)
    if part_count < max(2, len(points)):
        raise InputError(
            f"Lesion {number} has no neck or points that divide it. Give two or more separate "
            "points, one in each part."
        )
    first_label = int(structures.array.max()) + 1
    labels = np.zeros(len(sizes), int)
    order = np.argsort(-sizes, kind="stable")[:part_count]
    labels[order] = [LIVER_LABEL + number, *range(first_label, first_label + part_count - 1)]
    dtype = np.promote_types(structures.array.dtype, np.min_scalar_type(labels.max()))
    result = structures.array.astype(dtype)
    result[box][mask] = labels[parts[mask]]
    return structures.with_array(result)


def _crop_lesion(structures: Volume, number: int) -> tuple[Box, Array]:
    mask = structures.array == LIVER_LABEL + number
    box = find_bounding_box(mask, 1)
    if box is None or number < 1:
        raise InputError(f"There is no lesion {number}. Give a number from the lesion table.")
    return box, mask[box]


def _split_lobes(lesion: Volume, max_count: int | None = None) -> Array:
    """Return the watershed of the lesion's depth from its thickest lobes; 0 where there is none."""
    from scipy import ndimage
    from skimage.morphology import local_maxima, reconstruction
    from skimage.segmentation import watershed

    from energyseg.image.distance import compute_signed_distance
    from energyseg.image.morphology import label_components

    depth = -compute_signed_distance(lesion.array, lesion.spacing, MAX_DEPTH_MM).astype(float)
    # The reconstruction joins maxima that no neck separates, also those of equal depth.
    peaks = local_maxima(reconstruction(depth - MIN_NECK_DEPTH_MM, depth)) & lesion.array
    markers, count = label_components(peaks, 26)
    order = np.argsort(-np.array(ndimage.maximum(depth, markers, np.arange(count) + 1))) + 1
    markers *= np.isin(markers, order[:max_count])
    return watershed(-depth, markers, connectivity=3, mask=lesion.array)


def _split_at_points(lesion: Volume, points_ras: Array) -> Array:
    """Give each lobe to the points inside it; each voxel then takes the nearest of those."""
    from scipy.spatial import KDTree

    voxels_ras = lesion.grid.to_ras(np.argwhere(lesion.array))
    distances_mm, voxels = KDTree(voxels_ras, balanced_tree=False).query(points_ras)
    if distances_mm.max() > MAX_POINT_DISTANCE_MM:
        point = points_ras[distances_mm.argmax()].round(1).tolist()
        raise InputError(f"The point at RAS {point} is outside the lesion. Move it inside.")
    lobes = _split_lobes(lesion)[lesion.array]
    labels = np.zeros(len(lobes), int)
    for lobe in np.unique(lobes):
        is_in_lobe, candidates = lobes == lobe, np.flatnonzero(lobes[voxels] == lobe)
        if len(candidates):
            nearest = KDTree(points_ras[candidates]).query(voxels_ras[is_in_lobe])[1]
            labels[is_in_lobe] = candidates[nearest]
        else:
            labels[is_in_lobe] = KDTree(points_ras).query(voxels_ras[is_in_lobe].mean(axis=0))[1]
    parts = np.zeros(lesion.array.shape, int)
    parts[lesion.array] = labels
    return parts
