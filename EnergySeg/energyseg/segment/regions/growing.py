"""Region growing: the connected voxels whose intensity is close to that of the seeds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Box, Volume, get_nonzero_box, intersect_boxes
from energyseg.image.diffusion import diffuse_perona_malik
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import dilate_mask, select_connected_components
from energyseg.image.statistics import (
    compute_median,
    estimate_median_and_std,
    estimate_noise,
    subsample,
)
from energyseg.methods.result import Result
from energyseg.segment.clicks import convert_points_to_voxels
from energyseg.segment.regions.leaks import remove_leaks
from energyseg.segment.seeds import get_domain_box, restrict_seeds_to_mask
from energyseg.solvers.box_expansion import find_touched_faces, solve_in_expanding_box

INITIAL_MARGIN_VOXELS = 48
DIFFUSION_STEPS = 6
# Statistics include this neighbourhood of the seeds, so that a single click suffices.
SAMPLE_RADIUS_VOXELS = 2
DEFAULT_TOLERANCE_STDS = 2.0
THIN_STRUCTURE_STDS = 3


def make_seeds(image: Volume, seeds: Volume | None, points: ArrayLike | None) -> Volume:
    if seeds is not None and points is None:
        return seeds
    if points is None or seeds is not None:
        raise InputError("region-growing needs either seeds or points.")
    clicks = np.zeros(image.array.shape, np.uint8)
    clicks[*convert_points_to_voxels(image.grid, np.asarray(points)).T] = 1
    return image.with_array(clicks)


def grow_regions(
    image: Volume,
    seeds: Volume,
    mask: Volume | None,
    tolerance: float,
    neck_mm: float,
    progress: Progress,
) -> Result:
    seeds, warnings = restrict_seeds_to_mask(seeds, mask)
    values = np.unique(seeds.array[seeds.array != 0]).tolist()
    labels = np.zeros_like(seeds.array)
    estimates: dict[str, float] = {}
    medians = np.full(values[-1] + 1, np.inf, np.float32)
    for index, value in enumerate(values):
        stage = progress.start_stage(index / len(values), (index + 1) / len(values))
        seed_mask = seeds.array == value
        medians[value], std, noise = _measure_seeds(image.array, seed_mask)
        half_width = tolerance or _estimate_tolerance(image.array, seed_mask, medians[value], std)
        low, high = float(medians[value]) - half_width, float(medians[value]) + half_width
        estimates |= {f"Lowest of label {value}": low, f"Highest of label {value}": high}
        region, box = _grow_region(image, seed_mask, mask, (low, high), noise, neck_mm, stage)
        # A voxel in two regions goes to the one with the nearer median.
        overlap = region & (labels[box] > 0)
        intensities, other_medians = image.array[box][overlap], medians[labels[box][overlap]]
        region[overlap] = np.abs(intensities - medians[value]) < np.abs(intensities - other_medians)
        labels[box][region] = value
    np.copyto(labels, seeds.array, where=seeds.array != 0)
    return Result(image.with_array(labels), warnings=warnings, found=estimates)


def _measure_seeds(image: Array, seed_mask: Array) -> tuple[float, float, float]:
    """Return the median, the standard deviation and the noise around the seeds."""
    box, width = get_nonzero_box(seed_mask, SAMPLE_RADIUS_VOXELS), 2 * SAMPLE_RADIUS_VOXELS + 1
    crop, sample = image[box], seed_mask[box]
    if np.count_nonzero(sample) < width**3:
        sample = ndimage.maximum_filter(sample, width)
    median, std = estimate_median_and_std(crop[sample], crop)
    # Seeds in a thin structure differ from most of their neighbourhood.
    seed_median = float(np.median(crop[seed_mask[box]]))
    median = seed_median if abs(seed_median - median) > THIN_STRUCTURE_STDS * std else median
    return median, std, estimate_noise(crop, sample)


def _estimate_tolerance(image: Array, seed_mask: Array, median: float, std: float) -> float:
    """The std of a mixed tissue, such as bone, would also admit the tissue that surrounds it."""
    surroundings = image[get_nonzero_box(seed_mask, INITIAL_MARGIN_VOXELS)]
    sample = subsample(surroundings.ravel())
    contrast = compute_median(np.abs(sample - np.float32(median)))
    limit = max(contrast / 2, DEFAULT_TOLERANCE_STDS * estimate_noise(surroundings))
    return min(DEFAULT_TOLERANCE_STDS * std, limit)


def _grow_region(
    image: Volume,
    seed_mask: Array,
    mask: Volume | None,
    window: tuple[float, float],
    noise: float,
    neck_mm: float,
    progress: Progress,
) -> tuple[Array, Box]:
    def grow_in_box(box: Box, stage: Progress) -> tuple[Array, Array]:
        denoised = diffuse_perona_malik(
            image.array[box], image.spacing, contrast=noise, steps=DIFFUSION_STEPS, progress=stage
        )
        candidates = ((denoised >= window[0]) & (denoised <= window[1])) | seed_mask[box]
        del denoised
        if mask is not None:
            candidates &= mask.array[box]
        if neck_mm > image.spacing.min():
            candidates = _remove_necks(candidates, seed_mask[box], image.spacing, neck_mm)
        region = select_connected_components(candidates, seed_mask[box], 6)
        if not neck_mm:
            region = remove_leaks(image.crop(box).with_array(region), seed_mask[box])
        return region, find_touched_faces(region)

    domain = get_domain_box(image, mask)
    box = intersect_boxes(get_nonzero_box(seed_mask, INITIAL_MARGIN_VOXELS), domain)
    return solve_in_expanding_box(grow_in_box, box, domain, progress)


def _remove_necks(region: Array, seed_mask: Array, spacing: Array, neck_mm: float) -> Array:
    """Return the part of `region` that a sphere of diameter `neck_mm` covers from the seeds."""
    diameter = neck_mm + spacing.min()
    cores = compute_signed_distance(region, spacing, diameter) <= -diameter / 2
    cores = select_connected_components(cores, dilate_mask(seed_mask, spacing, diameter), 6)
    if not cores.any():
        raise InputError(
            f"The region is narrower than neck ({neck_mm:g} mm) at its seeds. Lower neck."
        )
    return (region & dilate_mask(cores, spacing, diameter)) | seed_mask
