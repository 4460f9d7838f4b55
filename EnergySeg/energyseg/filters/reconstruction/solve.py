"""The implementation of `deconvolve` and `fuse_stacks`."""

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.filters.reconstruction.operators import make_blur_operator, make_stack_operator
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import estimate_noise
from energyseg.methods.memory import require_memory
from energyseg.methods.preparation import prepare_image
from energyseg.methods.result import Result
from energyseg.solvers.inverse import BYTES_PER_VOXEL, solve_fista

FWHM_PER_SIGMA = 2.3548
# The weights at strength 1, in units of the noise between neighbours times the pixel size.
DECONVOLUTION_WEIGHT, FUSION_WEIGHT = 0.1, 0.03
# Two stacks must correlate this well after a blur of this sigma.
MIN_CORRELATION, MATCH_SIGMA_VOXELS = 0.7, 0.7


def deconvolve_image(
    image: Volume, fwhm_mm: float, strength: float, steps: int, progress: Progress
) -> Result:
    require_memory(BYTES_PER_VOXEL * image.array.size, "Deconvolution", "Crop the image.")
    pixel_mm, data = image.grid.min_spacing_mm, image.array[None].astype(np.float32)
    sigmas = (fwhm_mm or 2 * pixel_mm) / FWHM_PER_SIGMA / image.spacing
    operator = make_blur_operator(sigmas * np.greater(image.array.shape, 1))
    weight = strength * DECONVOLUTION_WEIGHT * estimate_noise(image.array) * pixel_mm
    spacing = image.spacing.clip(pixel_mm)
    sharp, energies = solve_fista(operator, data, data, spacing, weight, steps, progress)
    return Result(image.with_array(sharp[0]), energies, Stop.FIXED_STEPS)


def fuse_images(
    first: Volume,
    others: dict[str, Volume],
    spacing_mm: float,
    strength: float,
    steps: int,
    progress: Progress,
) -> Result:
    grid = first.grid.with_spacing(spacing_mm or first.grid.min_spacing_mm)
    require_memory(BYTES_PER_VOXEL * int(np.prod(grid.shape)), "Fusion", "Increase spacing.")
    stacks, warnings = [first.with_array(first.array.astype(np.float32))], []
    for name, image in others.items():
        prepared, image_warnings = prepare_image(image)
        stacks.append(_match_intensities(prepared, first, name))
        warnings += image_warnings
    start = np.nanmean([resample(stack, grid, fill_value=np.nan).array for stack in stacks], axis=0)
    operator = make_stack_operator(grid, [stack.grid for stack in stacks])
    is_inside = operator.forward(np.ones((1, *grid.shape), np.float32)) > 0
    data = np.concatenate([stack.array.ravel() for stack in stacks]) * is_inside
    density = is_inside.sum() / start.size
    weight = strength * FUSION_WEIGHT * estimate_noise(first.array) * grid.min_spacing_mm * density
    fused, energies = solve_fista(
        operator, data, start[None], grid.spacing, weight, steps, progress
    )
    return Result(Volume(fused[0], grid.affine), energies, Stop.FIXED_STEPS, tuple(warnings))


def _match_intensities(image: Volume, first: Volume, name: str) -> Volume:
    """Scale `image` to the mean and contrast of `first`, at a resolution that both have."""
    grid = first.grid.with_spacing(max(first.spacing.max(), image.spacing.max()))
    is_shared = np.isfinite(resample(image, grid, fill_value=np.nan).array)
    pairs: Array = np.array(
        [
            smooth_gaussian(resample(item, grid).array, MATCH_SIGMA_VOXELS)[is_shared]
            for item in (first, image)
        ]
    )
    if (
        not pairs.size
        or not np.ptp(pairs, axis=1).all()
        or np.corrcoef(pairs)[0, 1] < MIN_CORRELATION
    ):
        raise InputError(
            f"{name} does not show the image's anatomy with the same contrast at the same "
            "position. Pass stacks of one sequence, and register them first."
        )
    means, stds = pairs.mean(axis=1), pairs.std(axis=1)
    return image.with_array((image.array - means[1]) * (stds[0] / stds[1]) + means[0])
