"""Connected components, and binary morphology with radii in mm."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.volume import Array, Box, expand_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.parallel import compile_kernel, inline_kernel

# Neighbours of a voxel in 3D. In fewer dimensions, 6 joins faces and 26 also joins corners.
Connectivity = Literal[6, 26]


def label_components(mask: Array, connectivity: Connectivity) -> tuple[Array, int]:
    """Return the connected components, numbered from 1, and their count.

    The result is that of `ndimage.label`, which visits every voxel and takes several times longer.
    """
    voxels = np.array(mask, bool, copy=None, order="C", ndmin=3).view(np.uint8)
    components = np.zeros(voxels.shape, np.int32)
    count = _label_runs(voxels, int(connectivity == 26), components)
    return components.reshape(mask.shape), count


@compile_kernel
def _label_runs(mask: Array, max_gap: int, components: Array) -> int:
    """Merge each row's runs with earlier rows'. `max_gap` is 1 if corners connect, or 0."""
    depth, height, width = mask.shape
    first_runs, starts, stops = _find_runs(mask.reshape(depth * height, width))
    parents = np.arange(len(starts))
    for row in range(depth * height):
        k, j = divmod(row, height)
        for dk, dj in ((0, -1), (-1, 0), (-1, -1), (-1, 1)):
            if k + dk < 0 or not 0 <= j + dj < height or (dk and dj and not max_gap):
                continue
            other_row = row + dk * height + dj
            run, other = first_runs[row], first_runs[other_row]
            while run < first_runs[row + 1] and other < first_runs[other_row + 1]:
                if max(starts[run], starts[other]) < min(stops[run], stops[other]) + max_gap:
                    a, b = _find_root(parents, run), _find_root(parents, other)
                    parents[max(a, b)] = min(a, b)
                if stops[run] < stops[other]:
                    run += 1
                else:
                    other += 1
    count, rows = 0, components.reshape(depth * height, width)
    for row in range(depth * height):
        for run in range(first_runs[row], first_runs[row + 1]):
            # A parent precedes its children, so its entry already holds the component's number.
            count += parents[run] == run
            parents[run] = count if parents[run] == run else parents[parents[run]]
            rows[row, starts[run] : stops[run]] = parents[run]
    return count


@compile_kernel
def _find_runs(rows: Array) -> tuple[Array, Array, Array]:
    """Return the index of each row's first run, and each run's start and stop in its row."""
    first_runs = np.zeros(len(rows) + 1, np.int64)
    for index, row in enumerate(rows):
        count = np.int32(len(row) > 0 and row[0] > 0)
        for i in range(len(row) - 1):
            count += (row[i + 1] > 0) & (row[i] == 0)
        first_runs[index + 1] = first_runs[index] + count
    starts, stops = np.empty(first_runs[-1], np.int32), np.empty(first_runs[-1], np.int32)
    for index, row in enumerate(rows):
        i = 0
        for run in range(first_runs[index], first_runs[index + 1]):
            while not row[i]:
                i += 1
            starts[run] = i
            while i < len(row) and row[i]:
                i += 1
            stops[run] = i
    return first_runs, starts, stops


@inline_kernel
def _find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def find_label_boxes(labels: Array, min_label: int = 1) -> dict[int, Box]:
    """Return the bounding box of each label from `min_label` on that is present, in order.

    `ndimage.find_objects` takes several times longer, and holds the GIL.
    """
    bounds = np.zeros((int(labels.max(initial=0)) + 1, 2, 3), np.int64)
    bounds[:, 0] = labels.size
    _bound_runs(np.array(labels, copy=None, order="C", ndmin=3), min_label, bounds)
    return {
        label: tuple(map(slice, starts, stops))[-labels.ndim :]
        for label, (starts, stops) in enumerate(bounds.tolist())
        if stops[0]
    }


@compile_kernel
def _bound_runs(labels: Array, min_label: int, bounds: Array) -> None:
    """Extend each label's starts and stops in `bounds` to contain all its runs."""
    for k in range(labels.shape[0]):
        for j in range(labels.shape[1]):
            row, stop = labels[k, j], 0
            while stop < len(row):
                start, label = stop, int(row[stop])
                while stop < len(row) and row[np.uint64(stop)] == label:
                    stop += 1
                if label >= min_label:
                    for axis, (low, high) in enumerate(((k, k + 1), (j, j + 1), (start, stop))):
                        bounds[label, 0, axis] = min(bounds[label, 0, axis], low)
                        bounds[label, 1, axis] = max(bounds[label, 1, axis], high)


def iter_components(mask: Array, margin: ArrayLike = 0) -> Iterator[tuple[Box, Array]]:
    """Yield each 26-connected component's box, expanded by `margin` voxels, and its mask there."""
    components, _ = label_components(mask, 26)
    for label, tight_box in find_label_boxes(components).items():
        box = expand_box(tight_box, margin, mask.shape)
        yield box, components[box] == label


def get_largest_component(mask: Array, weights: Array | None = None) -> Array:
    """Return the 6-connected component with the most voxels, or the largest sum of `weights`."""
    components, count = label_components(mask, 6)
    if count < 2:
        return mask
    totals = np.bincount(components[mask], None if weights is None else weights[mask])
    return components == totals[1:].argmax() + 1


def select_connected_components(
    mask: Array, seeds: Array | tuple[Array, ...], connectivity: Connectivity
) -> Array:
    """Return the components of `mask` that contain one of `seeds`, a boolean mask or indices."""
    components, count = label_components(mask, connectivity)
    is_selected = np.zeros(count + 1, bool)
    is_selected[components[seeds]] = True
    selected = mask.astype(bool)
    selected[selected] = is_selected[components[selected]]
    return selected


def fill_holes(mask: Array) -> Array:
    """Fill 6-connected holes. Faster than scipy's function, which dilates one layer at a time."""
    background, _ = label_components(np.pad(~mask, 1, constant_values=True), 6)
    return background[1:-1, 1:-1, 1:-1] != background[0, 0, 0]


def dilate_mask(mask: Array, spacing: Array, radius_mm: float) -> Array:
    return compute_signed_distance(mask, spacing, radius_mm + 1) < radius_mm


def erode_mask(mask: Array, spacing: Array, radius_mm: float) -> Array:
    return compute_signed_distance(mask, spacing, radius_mm + 1) < -radius_mm


def close_mask(mask: Array, spacing: Array, radius_mm: float) -> Array:
    return mask | erode_mask(dilate_mask(mask, spacing, radius_mm), spacing, radius_mm)


def open_mask(mask: Array, spacing: Array, radius_mm: float) -> Array:
    return mask & dilate_mask(erode_mask(mask, spacing, radius_mm), spacing, radius_mm)
