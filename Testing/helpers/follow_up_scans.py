"""Follow-up scans simulated from a labelled scan, with known changes of its lesions."""

import numpy as np
from scipy import ndimage

from energyseg import Volume
from helpers.known_warps import make_smooth_warp

CROP_MARGIN_MM, MIN_PIXEL_MM = 30, 1.2
WARP_MM, ORIGIN_SHIFT_MM, NOISE_HU = 12, (14, -22, 37), 10
NEW_LESION_MM = 16
EDGE_MM, FILL_SIGMA_MM, MAX_PARENCHYMA_DIFFERENCE_HU = 3, 8, 40
# The Gaussian does not reach the centre of a large lesion, so a wide box filter is added.
FILL_BOX_MM, FILL_BOX_WEIGHT = 80, 0.2
# The scale factor of the largest lesion and of the others, and whether a lesion is added.
SCENARIOS = {
    "rescan": (1, 1, False),
    "stable": (1.08, 0.9, False),
    "shrunk": (0.55, 0.55, False),
    "grown": (1.45, 1.45, False),
    "added": (1, 1, True),
    "largest removed": (0, 0.7, False),
    "all removed": (0, 0, False),
}


def prepare_baseline(ct, labels):
    """Return the scan around the liver, and labels in which n + 1 is the nth largest lesion."""
    (box,) = ndimage.find_objects((labels.array > 0).astype(np.uint8))
    margins = np.ceil(CROP_MARGIN_MM / ct.spacing).astype(int)
    box = tuple(slice(max(0, s.start - m), s.stop + m) for s, m in zip(box, margins, strict=True))
    ct, labels = ct.crop(box), labels.crop(box)
    grid = ct.grid.with_spacing(np.maximum(ct.spacing, MIN_PIXEL_MM))
    indices = np.moveaxis(ct.grid.to_indices(grid.get_positions()), -1, 0)
    hu = ndimage.map_coordinates(ct.array, indices, np.float32, order=1, mode="nearest")
    labels = ndimage.map_coordinates(labels.array, indices, order=0, mode="nearest")
    components, _ = ndimage.label(labels == 2, np.ones((3, 3, 3)))
    ranks = np.argsort(np.argsort(-np.bincount(components.ravel())))
    structures = np.where(components > 0, ranks[components] + 1, labels > 0).astype(np.uint8)
    return Volume(hu, grid.affine), Volume(structures, grid.affine)


def simulate_follow_up(ct, structures, scenario, seed):
    """Return the changed, warped, moved and noisier scan, and its labels with the same values."""
    largest_scale, other_scale, has_new_lesion = SCENARIOS[scenario]
    random, spacing = np.random.default_rng(seed), ct.spacing
    hu, labels, liver = ct.array.copy(), structures.array.copy(), structures.array > 0
    scales = dict.fromkeys(range(3, labels.max() + 1), other_scale) | {2: largest_scale}
    scales = {value: scale for value, scale in scales.items() if scale != 1}
    if scales:
        _erase_lesions(hu, labels, np.isin(labels, list(scales)), spacing, random)
    for value, scale in scales.items():
        if scale:
            _paste_lesion(hu, labels, ct, structures.array == value, scale, None, value)
    if has_new_lesion:
        source = structures.array == 2
        source_mm = (6 / np.pi * source.sum() * spacing.prod()) ** (1 / 3)
        depth = ndimage.distance_transform_edt(np.pad(labels == 1, 1), spacing)[1:-1, 1:-1, 1:-1]
        centre = random.choice(np.argwhere(depth > min(NEW_LESION_MM, 0.9 * depth.max())))
        value = structures.array.max() + 1
        _paste_lesion(hu, labels, ct, source, NEW_LESION_MM / source_mm, centre, value)
    labels *= liver

    positions = ct.grid.get_positions()
    warp_mm = WARP_MM / 4 if scenario == "rescan" else WARP_MM
    positions += make_smooth_warp(ct.grid, warp_mm, seed)(positions)
    indices = np.moveaxis(ct.grid.to_indices(positions), -1, 0)
    hu = ndimage.map_coordinates(hu, indices, order=1, mode="nearest")
    labels = ndimage.map_coordinates(labels, indices, order=0, mode="nearest")
    hu += NOISE_HU * random.standard_normal(hu.shape, np.float32)
    affine = ct.affine.copy()
    affine[:3, 3] += ORIGIN_SHIFT_MM
    return Volume(hu.round().astype(np.int16), affine), Volume(labels, affine)


def _erase_lesions(hu, labels, lesions, spacing, random):
    """Fill the lesions and their blurred edges with the surrounding parenchyma."""
    edge_size = 2 * np.ceil(EDGE_MM / spacing).astype(int) + 1
    region = ndimage.maximum_filter(lesions, edge_size) & (labels > 0)
    region &= lesions | (labels == 1)
    # Partial volume darkens the liver's surface, which would leave a dark patch beside it.
    healthy = (labels == 1) & ~region & ndimage.minimum_filter(labels > 0, edge_size)
    parenchyma = hu[healthy]
    median = np.median(parenchyma)
    # Enhancement varies across a liver, so a constant would leave a visible patch.
    weights = (healthy & (np.abs(hu - median) < MAX_PARENCHYMA_DIFFERENCE_HU)).astype(np.float32)
    box_size = (FILL_BOX_MM / spacing).astype(int)
    total, weight = (
        ndimage.gaussian_filter(array, FILL_SIGMA_MM / spacing)[region]
        + FILL_BOX_WEIGHT * ndimage.uniform_filter(array, box_size)[region]
        for array in ((hu - median) * weights, weights)
    )
    std = 1.48 * np.median(np.abs(np.diff(parenchyma))) / np.sqrt(2)
    hu[region] = random.normal(median + total / (weight + 1e-4), std)
    labels[lesions] = 1


def _paste_lesion(hu, labels, ct, mask, scale, centre, value):
    """Copy a lesion with its edge, scaled about its centroid, to `centre` inside the liver."""
    voxels = np.argwhere(mask)
    centroid = voxels.mean(axis=0)
    centre = centroid if centre is None else centre
    radius = scale * (np.abs(voxels - centroid).max(axis=0) + 3) + 1
    start = np.maximum(centre - radius, 0).astype(int)
    box = tuple(map(slice, start, (centre + radius + 1).astype(int)))
    offsets = np.moveaxis(np.indices(hu[box].shape), 0, -1) + start - centre
    indices = np.moveaxis(centroid + offsets / scale, -1, 0)
    coverage = ndimage.map_coordinates(mask, indices, np.float32, order=1) * (labels[box] > 0)
    pasted = ndimage.map_coordinates(ct.array, indices, order=1, mode="nearest")
    hu[box] += np.minimum(1.5 * coverage, 1) * (pasted - hu[box])
    labels[box][coverage > 0.5] = value
