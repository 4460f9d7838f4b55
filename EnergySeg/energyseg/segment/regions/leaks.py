"""Cuts a grown region where it passes through a neck into another structure.

A voxel's depth is its distance from the region's boundary. A core is a connected set of voxels
above some depth. Lowering that depth enlarges the seeds' core until it joins other cores.
"""

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import label_components, select_connected_components
from energyseg.image.resample import resample, resample_labels
from energyseg.image.smoothing import smooth_gaussian
from energyseg.solvers.coarse_to_fine import make_coarse_grid, max_pool_labels

MAX_COARSE_VOXELS = 500_000
MAX_DEPTH_VOXELS, SIGMA_VOXELS = 20, 0.7
# The depth threshold falls by this factor in each step, down to a fraction of the core's depth.
DEPTH_FACTOR, MIN_DEPTH_FRACTION = 0.82, 0.3
# A step leaks if the cores that it joins exceed this fraction of the seeds' core, plus this
# multiple of a cube whose side is that core's depth.
MAX_JOINED_FRACTION, MAX_JOINED_CUBES = 0.5, 3.0


def remove_leaks(region: Volume, seed_mask: Array) -> Array:
    """Return the seeds' thick structure in `region`, with its thin dead-end branches."""
    grid = make_coarse_grid(region.grid, MAX_COARSE_VOXELS)
    voxel_mm = grid.min_spacing_mm
    inside = resample(region, grid).array > 0.5
    depth = -compute_signed_distance(inside, grid.spacing, MAX_DEPTH_VOXELS * voxel_mm)
    depth = smooth_gaussian(depth, SIGMA_VOXELS * voxel_mm / grid.spacing, truncate=2)
    near_seeds = ndimage.maximum_filter(
        max_pool_labels(region.with_array(seed_mask), grid).array, 3
    )
    if inside.all() or depth[near_seeds].max() <= 0:
        return region.array
    core, threshold = _find_core(Volume(depth, grid.affine), near_seeds)
    other_cores = Volume((depth >= threshold) & ~core, grid.affine)
    if not other_cores.array.any():
        return region.array

    distance = compute_signed_distance(core, grid.spacing, threshold + 3 * voxel_mm)
    body = resample(Volume(distance, grid.affine), region.grid).array < threshold + voxel_mm
    branches, count = label_components(region.array & ~body, 6)
    is_leak = np.zeros(count + 1, bool)
    is_leak[branches[resample_labels(other_cores, region.grid).array]] = True
    is_leak[0] = False
    return select_connected_components(region.array & ~is_leak[branches] | seed_mask, seed_mask, 6)


def _find_core(depth: Volume, near_seeds: Array) -> tuple[Array, float]:
    """Return the seeds' part of the voxels above a depth in mm, and that depth."""
    values, axes = depth.array, np.array(depth.array.shape) > 1
    threshold = DEPTH_FACTOR * float(values[near_seeds].max())
    core = select_connected_components(values >= threshold, near_seeds, 6)
    while True:
        peak, lower = float(values[core].max()), DEPTH_FACTOR * threshold
        if lower <= MIN_DEPTH_FRACTION * peak:
            return core, threshold
        grown = select_connected_components(values >= lower, core, 6)
        joined_count = np.count_nonzero(grown & (values >= threshold) & ~core)
        cube_voxels = np.prod(peak / depth.spacing[axes])
        if joined_count > MAX_JOINED_FRACTION * core.sum() + MAX_JOINED_CUBES * cube_voxels:
            break
        core, threshold = grown, lower

    from skimage.segmentation import watershed  # slow to import

    lower = MIN_DEPTH_FRACTION * peak
    mask = select_connected_components(values >= lower, core, 6)
    markers = np.where(core, 1, 2 * (values >= threshold)) * mask
    return watershed(-values, markers, mask=mask) == 1, lower
