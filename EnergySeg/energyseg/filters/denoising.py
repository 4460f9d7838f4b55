"""Edge-preserving denoising, scaled to the image's noise."""

import numpy as np

from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume
from energyseg.image.diffusion import diffuse_perona_malik
from energyseg.image.statistics import estimate_noise
from energyseg.solvers.total_variation import denoise_total_variation

# The weight at strength 1, in units of the noise between neighbours times the pixel size.
NOISE_WEIGHT = 0.6
# Between thick slices, differences beyond this multiple of those in the plane are anatomy.
MAX_NOISE_RATIO = 1.5
# Larger images are processed in overlapping slabs, which bounds the memory.
SLAB_VOXELS = 24_000_000
OVERLAP_SLICES = 8


def denoise_perona_malik(image: Volume, contrast: float, steps: int, progress: Progress) -> Volume:
    contrast = contrast or estimate_noise(image.array, max_ratio=MAX_NOISE_RATIO)
    return image.with_array(
        diffuse_perona_malik(
            image.array, image.spacing, contrast=contrast, steps=steps, progress=progress
        )
    )


def denoise_in_slabs(image: Volume, strength: float, steps: int, progress: Progress) -> Volume:
    noise, depth = estimate_noise(image.array, max_ratio=MAX_NOISE_RATIO), len(image.array)
    weight = strength * NOISE_WEIGHT * image.grid.min_spacing_mm
    thickness = max(SLAB_VOXELS // image.array[0].size, 2 * OVERLAP_SLICES)

    def denoise_slab(start: int) -> Array:
        first = max(0, start - OVERLAP_SLICES)
        slab = image.array[first : start + thickness + OVERLAP_SLICES]
        stage = progress.start_stage(start / depth, min(1, (start + thickness) / depth))
        denoised = denoise_total_variation(slab, image.spacing, weight, steps, stage, noise=noise)
        return denoised[start - first :][:thickness]

    if depth <= thickness:
        return image.with_array(denoise_slab(0))
    out = np.empty(image.array.shape, np.float32)
    for start in range(0, depth, thickness):
        out[start : start + thickness] = denoise_slab(start)
    return image.with_array(out)
