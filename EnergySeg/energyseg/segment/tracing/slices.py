"""A volume as a stack of its acquisition planes, and their edge strength."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.orientation import reorient_to_canonical
from energyseg.image.parallel import compile_kernel, parallel_map
from energyseg.image.resample import resample, resample_labels
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import compute_median
from energyseg.segment.seeds import get_domain_box

Value = TypeVar("Value")

MIN_WIDTH_PIXELS = 4
SLICES_PER_UPDATE = 32
# Pixels within this ratio of the requested size are not worth resampling.
MIN_RESAMPLING_RATIO = 1.1
GRADIENT_SAMPLE_COUNT = 8_000
# The edge threshold: a multiple of the median gradient, or a fraction of the largest one.
NOISE_FACTOR, MIN_GRADIENT_FRACTION = 2.0, 0.02


@dataclass(frozen=True)
class SliceStack:
    """Views of the mask's bounding box, with the slices along the first axis."""

    image: Volume
    mask: Volume | None
    original_grid: Grid

    @classmethod
    def from_image(cls, image: Volume, mask: Volume | None) -> Self:
        box = get_domain_box(image, mask)
        stacked = _orient_slices(image.crop(box))
        if min(stacked.array.shape[1:]) < MIN_WIDTH_PIXELS:
            raise InputError(
                f"The slices are too narrow (under {MIN_WIDTH_PIXELS} pixels) to contain an edge. "
                "Enlarge any mask or ROI."
            )
        return cls(stacked, mask and _orient_slices(mask.crop(box)), image.grid)

    def __len__(self) -> int:
        return len(self.image.array)

    def resample_slices(self, pixel_mm: float, step: int = 1) -> Volume:
        """Return the middle slice of every `step`, with pixels of about `pixel_mm`."""
        first = min(step, len(self)) // 2
        array, grid = self.image.array[first::step], self.image.grid
        steps = grid.steps * [[step], [1], [1]]
        grid = Grid.from_steps(array.shape, steps, grid.to_ras([first, 0, 0]))
        if np.abs(np.log(grid.spacing[1:] / pixel_mm)).max() < np.log(MIN_RESAMPLING_RATIO):
            return Volume(array, grid.affine)
        spacing = grid.spacing[0], pixel_mm, pixel_mm
        return resample(Volume(array, grid.affine), grid.with_spacing(spacing))

    def resample_mask(self, grid: Grid) -> Array:
        return resample_labels(self.mask, grid).array if self.mask else np.ones(grid.shape, bool)

    def restore_labels(self, labels: Array) -> Volume:
        """Apply the mask to `labels` of the stack's shape, and return them on `original_grid`."""
        masked = labels if self.mask is None else labels * self.mask.array
        return resample_labels(self.image.with_array(masked), self.original_grid)


def map_slices(function: Callable[[int], Value], count: int, progress: Progress) -> list[Value]:
    return parallel_map(function, range(count), progress, SLICES_PER_UPDATE)


def check_object_count(count: int, expected: int) -> tuple[CodedWarning, ...]:
    warning = CodedWarning("fewer-objects", f"Found {count} of {expected} objects (count).")
    return (warning,) if count < expected else ()


def compute_smoothed_gradient(image: Array, sigma_voxels: Array | float = 1.0) -> Array:
    return compute_gradient(smooth_gaussian(image, sigma_voxels, truncate=3))


def compute_magnitude(vectors: Array) -> Array:
    """Return the norm along the first axis, many times faster than `np.hypot`."""
    return np.sqrt(np.einsum("a...,a...", vectors, vectors))


@compile_kernel
def sample_gradient_magnitudes(plane: Array) -> Array:
    """Return the gradient magnitude at every second pixel of every second row of the interior."""
    magnitudes = np.empty(((plane.shape[0] - 1) // 2, (plane.shape[1] - 1) // 2), np.float32)
    for row in range(len(magnitudes)):
        above, centre, below = plane[2 * row], plane[2 * row + 1], plane[2 * row + 2]
        for n in range(magnitudes.shape[1]):
            j, i = below[2 * n + 1] - above[2 * n + 1], centre[2 * n + 2] - centre[2 * n]
            magnitudes[row, n] = np.sqrt(j * j + i * i) / np.float32(2)
    return magnitudes


def estimate_edge_threshold(magnitudes: Array) -> float:
    """Return the gradient magnitude that exceeds noise, ignoring constant air and padding."""
    maximum = float(magnitudes.max(initial=0))
    sample = magnitudes.ravel()[:: magnitudes.size // GRADIENT_SAMPLE_COUNT | 1]
    nonzero = sample[sample > 1e-4 * maximum]
    median = compute_median(nonzero) if nonzero.size else maximum
    if nonzero.size < sample.size / 2:  # in a noiseless image, the median is that of the edges
        median = min(median, maximum / 8)
    return max(NOISE_FACTOR * median, MIN_GRADIENT_FRACTION * maximum) or 1.0


def _orient_slices(volume: Volume) -> Volume:
    volume = reorient_to_canonical(volume)
    thickness = np.where(np.array(volume.array.shape) == 1, np.inf, volume.spacing.round(3))
    # Nearly isotropic voxels do not identify the acquisition plane, so prefer the axial one.
    order = np.roll(range(3), -int(np.argmax(thickness * [1.5, 1, 1])))
    array = volume.array.transpose(order)
    grid = Grid.from_steps(array.shape, volume.grid.steps[order], volume.affine[:3, 3])
    return Volume(array, grid.affine)
