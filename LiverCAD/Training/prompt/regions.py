"""Model-labelled regions: compact thresholded components that edges almost fully enclose."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]
Region = tuple[float, tuple[slice, ...], Mask]

HU_RANGES = [(low, np.inf) for low in (-15, 25, 60, 85, 110, 140, 180)] + [(-20, 45)]
OPENING_RADII_MM = (3.5, 5.5, 8.0, 12.0)
VOLUME_RANGE_ML = (3.0, 1500.0)
MAX_HOLE_MM2 = 700.0
MIN_ENCLOSED_FRACTION = 0.68
MIN_SOLIDITY = 0.56
MIN_EDGE_STRENGTH = 0.03  # per mm, on the arcsinh scale of `label_regions`
MAX_REGIONS = 14


def compute_depth(mask: Mask, spacing: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the distance of each voxel of `mask` to the nearest voxel outside it."""
    image = sitk.GetImageFromArray((~mask).astype(np.uint8))
    image.SetSpacing(spacing[::-1].tolist())
    distance = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
    return np.maximum(sitk.GetArrayFromImage(distance), 0)


def _compute_solidity(mask: Mask) -> float:
    """Return the volume of `mask` over that of the ellipsoid with the same second moments."""
    indices = np.argwhere(mask)
    covariance = np.cov(indices.T, bias=True) + np.eye(3) / 12
    return float(len(indices) / (4 / 3 * np.pi * np.sqrt(125 * np.linalg.det(covariance))))


def _has_neck(depth: NDArray[np.float32]) -> bool:
    """Return whether a second part is much thicker than its connection to the first."""
    for threshold in np.arange(3.5, 0.7 * depth.max(), 2.0):
        parts, _ = ndimage.label(depth > threshold)
        if len(np.unique(parts[depth > max(1.5 * threshold, 0.45 * depth.max())])) > 1:
            return True
    return False


def _is_spine(region: Mask, box: tuple[slice, ...], spacing: NDArray[np.float64], x: float) -> bool:
    """Return whether `region` is a wide column near the midline `x`; users want one vertebra."""
    indices = np.argwhere(region)
    length_mm = (np.ptp(indices[:, 0]) + 1) * spacing[0]
    offset_mm = abs(indices[:, 2].mean() + box[2].start - x) * spacing[2]
    area_mm2 = len(indices) * spacing.prod() / length_mm
    return bool(length_mm > 55 and offset_mm < 30 and area_mm2 > 650)


def _fill_axial_holes(mask: Mask, max_pixels: float) -> Mask:
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    holes, _ = ndimage.label(~mask, in_plane)
    filled: Mask = mask | (np.bincount(holes.ravel()) < max_pixels)[holes]
    return filled


def _iter_regions(
    mask: Mask, gradient: NDArray[np.float32], spacing: NDArray[np.float64]
) -> Iterator[Region]:
    """Yield the score, box and mask of each accepted component of each opening of `mask`."""
    depth = compute_depth(mask, spacing)
    voxel_ml = spacing.prod() / 1000
    for radius in OPENING_RADII_MM:
        cores, _ = ndimage.label(depth > radius)
        sizes_ml = np.bincount(cores.ravel()) * voxel_ml
        margins = np.ceil((radius + 4) / spacing).astype(int) + 1
        for value, core_box in enumerate(ndimage.find_objects(cores), 1):
            if not 0.7 < sizes_ml[value] < VOLUME_RANGE_ML[1] / 2:
                continue
            if _compute_solidity(cores[core_box] == value) < MIN_SOLIDITY / 2:
                continue
            box = tuple(
                slice(max(s.start - m, 0), s.stop + m)
                for s, m in zip(core_box, margins, strict=True)
            )
            region = mask[box] & (compute_depth(cores[box] != value, spacing) <= radius + 4)
            shell = ndimage.binary_dilation(region) & ~region
            if not VOLUME_RANGE_ML[0] < region.sum() * voxel_ml < VOLUME_RANGE_ML[1]:
                continue
            enclosed_fraction = 1 - mask[box][shell].mean()
            solidity = _compute_solidity(region)
            if enclosed_fraction < MIN_ENCLOSED_FRACTION or solidity < MIN_SOLIDITY:
                continue
            surface = region & ndimage.binary_dilation(shell)
            strength = np.quantile(gradient[box][surface | shell], 0.3)
            if strength > MIN_EDGE_STRENGTH and not _has_neck(depth[box] * region):
                score = strength * enclosed_fraction**2 * solidity * region.sum() ** 0.4
                yield score, box, region


def label_regions(
    hu: NDArray[np.float32], spacing: NDArray[np.float64], excluded: Mask
) -> NDArray[np.uint8]:
    """Label the best-scoring disjoint regions of a CT whose axis 0 is axial."""
    smooth = ndimage.gaussian_filter(hu, 1.0 / spacing)
    compressed = np.arcsinh((np.clip(smooth, -300, 600) - 60) / 100)
    gradient = np.sqrt(sum(part**2 for part in np.gradient(compressed, *spacing)))
    regions: list[Region] = []
    for low, high in HU_RANGES:
        mask = (smooth > low) & (smooth < high)
        max_hole_mm2 = MAX_HOLE_MM2 if low > 70 else MAX_HOLE_MM2 / 20
        mask = _fill_axial_holes(mask, max_hole_mm2 / spacing[1:].prod())
        regions += _iter_regions(mask & ~excluded, gradient, spacing)
    labels, count = np.zeros(hu.shape, np.uint8), 0
    midline = np.nonzero(hu > -500)[2].mean()
    for _, box, region in sorted(regions, key=lambda item: -item[0]):
        if _is_spine(region, box, spacing, midline):
            continue
        if count < MAX_REGIONS and (labels[box][region] > 0).mean() < 0.05:
            count += 1
            labels[box][region & (labels[box] == 0)] = count
    return labels
