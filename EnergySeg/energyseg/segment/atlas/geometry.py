"""Canonical views, and the size and pose of a structure."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from energyseg.core.volume import (
    Array,
    Grid,
    Volume,
    expand_box,
    find_bounding_box,
    get_nonzero_box,
)
from energyseg.image.morphology import close_mask
from energyseg.image.orientation import CANONICAL_DIRECTIONS, reorient_to_canonical
from energyseg.image.resample import resample

# Gaps of up to twice this width between adjacent labels are closed.
GAP_RADIUS_VOXELS = 2.0


def to_canonical_view(volume: Volume) -> Volume:
    """Return a view that is independent of the axis order. Any single slice becomes axial."""
    view = reorient_to_canonical(volume)
    if not is_2d(view.grid):
        return view
    order = np.argsort(np.array(view.array.shape) > 1, kind="stable")
    array, steps = view.array.transpose(order), CANONICAL_DIRECTIONS * view.spacing[order, None]
    return Volume(array, Grid.from_steps(array.shape, steps, np.zeros(3)).affine)


def is_2d(grid: Grid) -> bool:
    return 1 in grid.shape


def get_active_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if size > 1)


def get_voxel_mm(isotropic_grid: Grid) -> float:
    return float(isotropic_grid.spacing[np.argmax(isotropic_grid.shape)])


def crop_grid_to_mask(grid: Grid, mask: Volume, margin_mm: float) -> Grid:
    """Return the part of `grid` within `margin_mm` of the non-empty mask's bounding box."""
    box = grid.get_enclosing_box(mask.grid.crop(get_nonzero_box(mask.array)))
    return grid.crop(expand_box(box, margin_mm / grid.spacing, grid.shape))


def is_truncated(labels: Volume, full_grid: Grid) -> bool:
    """Return whether `labels` touch a face of their grid inside the parallel `full_grid`."""
    bounds, crop = get_nonzero_box(labels.array), full_grid.get_enclosing_box(labels.grid)
    return any(
        (inner.start == 0 < outer.start) or (inner.stop == size and outer.stop < full_size)
        for inner, outer, size, full_size in zip(
            bounds, crop, labels.array.shape, full_grid.shape, strict=True
        )
    )


def compute_centroid(mask: Volume) -> Array:
    """Return the centroid of the non-zero voxels in RAS mm."""
    inside = mask.array != 0
    counts = [inside.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    return mask.grid.to_ras([np.average(np.arange(len(n)), weights=n) for n in counts])


def fill_nearest_labels(labels: Array, spacing: Array) -> Array:
    """Give each voxel the nearest non-zero label."""
    if labels[labels > 0].min() == labels.max():
        return np.full_like(labels, labels.max())
    indices = ndimage.distance_transform_edt(
        labels == 0, spacing, return_distances=False, return_indices=True
    )
    return labels[tuple(indices)]


def close_label_gaps(labels: Volume, reference: Array, values: Sequence[int]) -> None:
    """Close narrow gaps between separately fitted labels that touch in `reference`, in place."""
    boxes, radius_mm = ndimage.find_objects(reference), GAP_RADIUS_VOXELS * labels.spacing.min()
    for pair in itertools.combinations(values, 2):
        crop = reference[expand_box(boxes[pair[0] - 1], 1, reference.shape)]
        if pair[1] not in crop or pair[1] not in crop[ndimage.binary_dilation(crop == pair[0])]:
            continue
        array = labels.array[find_bounding_box(np.isin(labels.array, pair)) or ()]
        masks = np.isin(array, pair), array == pair[0], array == pair[1]
        both, first, second = (close_mask(mask, labels.spacing, radius_mm) for mask in masks)
        is_between = ndimage.binary_dilation(masks[1]) & ndimage.binary_dilation(masks[2])
        if (gaps := both & (is_between | ~(first | second)) & (array == 0)).any():
            array[gaps] = fill_nearest_labels(array * masks[0], labels.spacing)[gaps]


def interpolate_labels(labels: Volume, grid: Grid) -> Volume:
    """Resample by the maximum of linearly interpolated indicators, which avoids staircasing."""
    array = np.zeros(grid.shape, labels.array.dtype)
    outer = grid.get_enclosing_box(crop_grid_to_mask(labels.grid, labels, 2 * labels.spacing.max()))
    crop = grid.crop(outer)
    best = resample(labels.with_array(labels.array == 0), crop, fill_value=1).array
    for value, bounds in enumerate(ndimage.find_objects(labels.array), 1):
        if bounds is not None:
            box = crop.get_enclosing_box(labels.grid.crop(expand_box(bounds, 2, labels.grid.shape)))
            fraction = resample(labels.with_array(labels.array == value), crop.crop(box)).array
            array[outer][box][fraction > best[box]] = value
            np.maximum(best[box], fraction, out=best[box])
    return Volume(array, grid.affine)


def iter_rotations(source: Volume, target: Volume) -> Iterator[Array]:
    """Yield the identity, then the rotations that match the principal axes of two masks."""
    yield np.eye(3)
    if is_2d(source.grid):
        yield from make_axis_rotations([2], range(20, 360, 20))
        return
    source_axes, target_axes = (
        np.linalg.eigh(np.cov(mask.grid.to_ras(np.argwhere(mask.array)).T, ddof=0))[1]
        for mask in (source, target)
    )
    for signs in itertools.product((1, -1), repeat=3):
        if np.linalg.det(rotation := target_axes * signs @ source_axes.T) > 0:
            yield rotation


def make_axis_rotations(ras_axes: Iterable[int], degrees: Iterable[float]) -> list[Array]:
    pairs = itertools.product(ras_axes, np.radians(list(degrees)))
    return [Rotation.from_rotvec(np.eye(3)[axis] * angle).as_matrix() for axis, angle in pairs]
