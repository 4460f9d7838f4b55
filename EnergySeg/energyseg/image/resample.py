"""Resampling from one grid to another by physical position."""

import itertools
from functools import lru_cache

import numpy as np

from energyseg.core.volume import POSITION_TOLERANCE_VOXELS, Array, Grid, Volume
from energyseg.image.parallel import as_float32, compile_kernel, parallel_for, parallel_for_rows

_KERNEL_TYPES = (np.dtype(np.int16), np.dtype(np.uint8), np.dtype(np.float32))


def resample(
    volume: Volume,
    grid: Grid,
    *,
    fill_value: float | None = None,
    clip: tuple[float, float] = (-np.inf, np.inf),
) -> Volume:
    """Return float32 intensities on `grid`: interpolated, or averaged when downsampling.

    Voxels outside the volume get `fill_value`, or the nearest value if that is None.
    `clip` applies before averaging, so that air or metal cannot displace an edge.
    """
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    low, high = np.float32(clip[0]), np.float32(clip[1])
    if volume.grid.matches(grid):
        copied = as_float32(array, copy=True)
        return Volume(copied.clip(low, high, out=copied), grid.affine)
    array = np.ascontiguousarray(array, None if array.dtype in _KERNEL_TYPES else np.float32)
    plan = _plan_separable(*_to_cache_key(volume.grid), *_to_cache_key(grid))
    if plan is None:
        coarse_spacing = np.maximum(volume.spacing, grid.spacing.min())
        source = resample(volume, volume.grid.with_spacing(coarse_spacing), clip=clip)
        return _resample_oblique(source, grid, fill_value, nearest=False)

    order, positions, taps = plan
    out = np.empty([len(coordinates) for coordinates in positions], np.float32)
    voxel_count = array.size + out.size
    parallel_for_rows(_resample_separable, len(out), voxel_count, array, out, low, high, *taps)
    if fill_value is not None:
        _fill_outside(out, positions, array.shape, fill_value)
    return Volume(np.ascontiguousarray(out.transpose(np.argsort(order))), grid.affine)


def resample_labels(labels: Volume, grid: Grid, fill_value: float | None = 0) -> Volume:
    """Return the nearest-neighbour resampling of `labels`, with `fill_value` as in `resample`.

    On a matching grid the result shares the input's array.
    """
    if labels.grid.matches(grid):
        return Volume(labels.array, grid.affine)
    if labels.array.ndim == 4:
        frames = [
            resample_labels(labels.with_array(frame), grid, fill_value) for frame in labels.array
        ]
        return Volume(np.stack([frame.array for frame in frames]), grid.affine)
    matrix, offset = _compute_index_map(labels.grid, grid)
    order = _find_parallel_axes(matrix, grid)
    if order is None:
        return _resample_oblique(labels, grid, fill_value, nearest=True)
    positions = _compute_axis_positions(matrix, offset, order, grid)
    nearest = [
        np.floor(coordinates + 0.5).clip(0, size - 1).astype(np.intp)
        for coordinates, size in zip(positions, labels.array.shape, strict=True)
    ]
    # Cropping first keeps the cost in proportion to the result.
    out = labels.array[
        tuple(slice(coordinates.min(), coordinates.max() + 1) for coordinates in nearest)
    ].copy()
    for axis in (2, 1, 0):
        if (np.diff(nearest[axis]) != 1).any():
            out = out.take(nearest[axis] - nearest[axis].min(), axis)
    if fill_value is not None:
        _fill_outside(out, positions, labels.array.shape, fill_value)
    return Volume(np.ascontiguousarray(out.transpose(np.argsort(order))), grid.affine)


def _to_cache_key(grid: Grid) -> tuple[tuple[int, ...], bytes]:
    return tuple(grid.shape), np.asarray(grid.affine, float).tobytes()


# Registration moves small fields between the same few grids thousands of times.
@lru_cache(maxsize=256)
def _plan_separable(
    shape: tuple[int, ...], affine: bytes, target_shape: tuple[int, ...], target_affine: bytes
) -> tuple[Array, list[Array], list[Array]] | None:
    """Return the axis order and each axis's positions and taps; None for oblique grids."""
    source = Grid(shape, np.frombuffer(affine).reshape(4, 4))
    target = Grid(target_shape, np.frombuffer(target_affine).reshape(4, 4))
    matrix, offset = _compute_index_map(source, target)
    order = _find_parallel_axes(matrix, target)
    if order is None:
        return None
    positions = _compute_axis_positions(matrix, offset, order, target)
    taps = [_compute_taps(positions[n], abs(matrix[order[n], n]), shape[n]) for n in range(3)]
    return order, positions, list(itertools.chain(*taps))


def _compute_index_map(source: Grid, target: Grid) -> tuple[Array, Array]:
    """Return the map for which source indices are `target indices @ matrix + offset`."""
    return target.steps @ np.linalg.inv(source.steps), source.to_indices(target.affine[:3, 3])


def _find_parallel_axes(matrix: Array, target: Grid) -> Array | None:
    """Return the target axis parallel to each source axis; None for oblique grids."""
    order = np.abs(matrix).argmax(axis=0)
    deviation = np.abs(matrix) * np.array(target.shape)[:, None]
    deviation[order, range(3)] = 0
    return order if len(set(order)) == 3 and deviation.max() < POSITION_TOLERANCE_VOXELS else None


def _compute_axis_positions(
    matrix: Array, offset: Array, order: Array, target: Grid
) -> list[Array]:
    return [
        offset[axis] + matrix[target_axis, axis] * np.arange(target.shape[target_axis])
        for axis, target_axis in enumerate(order)
    ]


def _compute_taps(positions: Array, step: float, size: int) -> tuple[Array, Array]:
    """Return source indices, and as weights their overlap with a window of width `step`."""
    width = max(1.0, step)
    first = np.floor(positions - width / 2 + 0.5)
    indices = first[:, None] + np.arange(int(np.ceil(width - 1e-6)) + 1)
    overlap = np.clip((width + 1) / 2 - np.abs(indices - positions[:, None]), 0, 1)
    weights = overlap / overlap.sum(axis=1, keepdims=True)
    return np.clip(indices, 0, size - 1).astype(np.uint32), weights.astype(np.float32)


def _fill_outside(out: Array, positions: list[Array], shape: tuple[int, ...], value: float) -> None:
    for axis, (coordinates, size) in enumerate(zip(positions, shape, strict=True)):
        np.moveaxis(out, axis, 0)[(coordinates < -0.5) | (coordinates >= size - 0.5)] = value


@compile_kernel
def _resample_separable(
    start: int,
    stop: int,
    source: Array,
    out: Array,
    low: np.float32,
    high: np.float32,
    k_taps: Array,
    k_weights: Array,
    j_taps: Array,
    j_weights: Array,
    i_taps: Array,
    i_weights: Array,
) -> None:
    row = np.empty(source.shape[2], np.float32)
    for k in range(start, stop):
        for j in range(out.shape[1]):
            for i in range(len(row)):
                row[i] = 0
            for a in range(k_taps.shape[1]):
                for b in range(j_taps.shape[1]):
                    weight = k_weights[k, a] * j_weights[j, b]
                    if weight > 0:
                        line = source[k_taps[k, a], j_taps[j, b]]
                        for i in range(len(row)):
                            row[i] += weight * min(max(np.float32(line[i]), low), high)
            for i in range(out.shape[2]):
                total = np.float32(0)
                for c in range(i_taps.shape[1]):
                    total += i_weights[i, c] * row[i_taps[i, c]]
                out[k, j, i] = total


def _resample_oblique(
    volume: Volume, grid: Grid, fill_value: float | None, nearest: bool
) -> Volume:
    from scipy import ndimage  # slow to import, and rarely needed

    matrix, offset = _compute_index_map(volume.grid, grid)
    out = np.empty(grid.shape, volume.array.dtype)
    covered = np.ones(volume.array.shape, bool)

    def sample_slab(start: int, stop: int) -> None:
        slab, mapping = out[start:stop], (matrix.T, offset + start * matrix[0])
        order = 0 if nearest else 1
        ndimage.affine_transform(volume.array, *mapping, output=slab, order=order, mode="nearest")
        if fill_value is not None:
            inside = ndimage.affine_transform(
                covered, *mapping, slab.shape, order=0, mode="grid-constant"
            )
            slab[~inside] = fill_value

    parallel_for(sample_slab, len(out))
    return Volume(out, grid.affine)
