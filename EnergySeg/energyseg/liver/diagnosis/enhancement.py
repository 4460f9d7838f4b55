"""The zones of a lesion, and their intensity statistics in one phase."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array
from energyseg.image.distance import compute_signed_distance
from energyseg.image.smoothing import smooth_box, smooth_gaussian
from energyseg.image.statistics import estimate_std
from energyseg.liver.findings import Enhancement, Phase
from energyseg.liver.options import PhaseName

SHELL_MM = (3.0, 10.0)
MAX_DEPTH_MM = 45.0
RIM_FRACTION, MIN_RIM_MM, MAX_RIM_MM = 0.3, 2.0, 8.0
CENTRE_DEPTH_FRACTION = 0.65
LAYER_MM, SECTOR_COUNT = 1.5, 24
SMOOTHING_MM = 1.2
NOISE_PER_RESIDUAL_STD = 2.7
MIN_COVERED_FRACTION = 0.6
MIN_DIFFERENCE_HU = 10.0


@dataclass(frozen=True)
class LesionZones:
    """A lesion's box on the study's grid, partitioned by depth and direction."""

    mask: Array
    parenchyma: Array  # liver that is neither lesion nor vessel
    spacing: Array

    @cached_property
    def depth(self) -> Array:
        # Pad, so that a lesion truncated by the box does not have its core on the border.
        padded = compute_signed_distance(np.pad(self.mask, 1), self.spacing, MAX_DEPTH_MM)
        return -padded[1:-1, 1:-1, 1:-1]

    @cached_property
    def radius(self) -> float:
        return float(self.depth.max())

    @cached_property
    def rim_mm(self) -> float:
        thickness = np.clip(RIM_FRACTION * self.radius, MIN_RIM_MM, MAX_RIM_MM)
        return float(min(thickness, 0.7 * self.radius))

    @cached_property
    def core(self) -> Array:
        return self.depth > self.rim_mm

    @cached_property
    def rim(self) -> Array:
        rim = self.mask & ~self.core
        return rim if rim.any() else self.mask

    @cached_property
    def centre(self) -> Array:
        return self.depth > CENTRE_DEPTH_FRACTION * self.radius

    @cached_property
    def shell(self) -> Array:
        return self.parenchyma & (-self.depth > SHELL_MM[0]) & (-self.depth < SHELL_MM[1])

    @cached_property
    def boundary_bins(self) -> tuple[Array, Array]:
        """The band around the boundary, and each voxel's layer * SECTOR_COUNT + sector."""
        band = self.mask | (self.parenchyma & (self.depth > -SHELL_MM[0]))
        band &= self.depth <= self.rim_mm
        offsets = (np.argwhere(band) - np.argwhere(self.mask).mean(axis=0)) * self.spacing
        azimuth = np.arctan2(offsets[:, 1], offsets[:, 2]) / (2 * np.pi) + 0.5
        elevation = offsets[:, 0] / (np.linalg.norm(offsets, axis=1) + 1e-6)
        sector = 8 * np.digitize(elevation, [-1 / 3, 1 / 3]) + (8 * azimuth).astype(int) % 8
        layer = ((self.depth[band] + SHELL_MM[0]) / LAYER_MM).astype(int)
        return band, layer * SECTOR_COUNT + sector


@dataclass(frozen=True)
class PhaseStatistics:
    """The HU of a lesion's zones in one phase. `liver_hu` is that of the surrounding shell."""

    zones: LesionZones
    hu: Array
    smoothed: Array
    liver_hu: float
    noise_hu: float
    phase: Phase

    @property
    def blood_hu(self) -> float:
        return max(self.phase.aorta_hu, self.phase.portal_vein_hu)

    @property
    def margin_hu(self) -> float:
        """The smallest significant difference from the liver."""
        return max(MIN_DIFFERENCE_HU, 2 * self.noise_hu)

    @cached_property
    def core_hu(self) -> float:
        return float(np.median(self.hu[self.zones.core]))

    @cached_property
    def centre_hu(self) -> float:
        return float(np.median(self.hu[self.zones.centre]))

    @cached_property
    def hyperdense_core(self) -> Array:
        """For each core voxel, whether it is significantly brighter than the liver."""
        return self.smoothed[self.zones.core] > self.liver_hu + self.margin_hu

    @cached_property
    def hypodense_core(self) -> Array:
        """For each core voxel, whether it is significantly darker than the liver."""
        return self.smoothed[self.zones.core] < self.liver_hu - self.margin_hu

    @cached_property
    def rim_peaks_hu(self) -> Array:
        """For each sector, the mean HU of the brightest layer near the boundary."""
        band, bins = self.zones.boundary_bins
        bin_count = (bins.max(initial=0) // SECTOR_COUNT + 1) * SECTOR_COUNT
        counts = np.bincount(bins, minlength=bin_count).reshape(-1, SECTOR_COUNT)
        totals = np.bincount(bins, self.smoothed[band], bin_count).reshape(-1, SECTOR_COUNT)
        peaks = np.where(counts > 1, totals / np.maximum(counts, 1), -np.inf).max(axis=0)
        return peaks[np.isfinite(peaks)] if np.isfinite(peaks).any() else np.array([self.core_hu])

    def to_enhancement(self, phase: PhaseName) -> Enhancement:
        rim_hu = float(np.median(self.hu[self.zones.rim]))
        return Enhancement(phase, self.core_hu, rim_hu, self.liver_hu)


def measure_phase(zones: LesionZones, hu: Array, phase: Phase) -> PhaseStatistics | None:
    """Return None if the scan does not cover the lesion."""
    covered = np.isfinite(hu)
    if covered[zones.core].mean() < MIN_COVERED_FRACTION:
        return None
    if not covered.all():
        hu = hu[tuple(ndimage.distance_transform_edt(~covered, return_indices=True)[1])]
    smoothed = smooth_gaussian(hu, SMOOTHING_MM / zones.spacing, truncate=2)
    shell = zones.shell & covered
    if not shell.any():
        return PhaseStatistics(zones, hu, smoothed, phase.liver_hu, 0.0, phase)
    # Use the high-pass residual: perfusion around a tumour is inhomogeneous, but is not noise.
    residual = (smoothed - smooth_box(smoothed, 3))[shell]
    noise_hu = NOISE_PER_RESIDUAL_STD * estimate_std(residual)
    liver_hu = float(np.median(smoothed[shell]))
    return PhaseStatistics(zones, hu, smoothed, liver_hu, noise_hu, phase)
