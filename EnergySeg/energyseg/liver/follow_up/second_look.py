"""The second look: a difference between two time points' masks must show in their images too.

The detector's result for a faint lesion, or for part of one, varies with the noise. Wherever the
other scan shows the same contrast at the mapped position, it receives the mask as well.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from energyseg.core.volume import Array, Box, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import (
    dilate_mask,
    erode_mask,
    get_largest_component,
    iter_components,
    open_mask,
    select_connected_components,
)
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import compute_median, estimate_std
from energyseg.image.transform import Transform
from energyseg.liver.diagnosis.enhancement import MIN_COVERED_FRACTION, MIN_DIFFERENCE_HU, SHELL_MM
from energyseg.liver.diagnosis.features import DEPOSIT_ABOVE_BLOOD_HU, DEPOSIT_ABOVE_HU
from energyseg.liver.findings import LIVER_LABEL
from energyseg.liver.follow_up.alignment import pair_phases
from energyseg.liver.follow_up.lesion_map import LesionMap, Outline
from energyseg.liver.follow_up.tracks import MIN_UNEQUIVOCAL_CONFIDENCE
from energyseg.liver.lesions.mrf import MIN_DARK_RADIUS_MM

# A region is present if it keeps this fraction of its contrast, or changes by no more than noise.
MIN_CONTRAST_RATIO, NOISE_STDS = 0.5, 3.0
# Stricter for a part beyond a lesion's outline, where an error would hide real growth.
MIN_EXTENSION_RATIO = 0.75
# A new lesion is unequivocal from this change of contrast and this diameter.
UNEQUIVOCAL_STDS, MIN_UNEQUIVOCAL_MM = 5.0, 6.0
# Masks that agree within this distance are not revised.
TOLERANCE_MM = 1.5
MAX_GAP_MM = 4.0
# Partial volume reduces a remnant's contrast, and darkens the liver's surface.
MIN_REMNANT_RATIO, SURFACE_MM = 0.35, 1.5
MIN_ENCLOSED_FRACTION = 0.7
SEARCH_RADIUS_VOXELS, MAX_SEARCHED_MM = 2, 30.0
NOISE_SIGMAS_MM = np.array([1.5, 3.0, 6.0])
# Scans whose livers differ by less show lesions alike, whatever their phases are called.
MAX_LIVER_DIFFERENCE_HU = 25.0
HU_LIMITS = (-100.0, 400.0)


@dataclass(frozen=True)
class UncertainLesions:
    """The numbers of unmatched lesions whose absence from the other scan is uncertain."""

    equivocal: set[int]
    unassessable: set[int]  # the other time point lacks the phase that shows them


@dataclass(frozen=True)
class _PhasePair:
    """One phase of both time points on the source's grid; NaN where either is not covered."""

    source: Array
    target: Array
    parenchyma: Array
    spacing: Array
    target_deposit_hu: float
    is_comparable: bool

    @cached_property
    def _noise_hu(self) -> list[float]:
        difference = (self.source - self.target)[self.parenchyma]
        image = np.zeros(self.parenchyma.shape, np.float32)
        image[self.parenchyma] = (difference - compute_median(difference)).clip(-100, 100)
        return [
            estimate_std(smooth_gaussian(image, mm / self.spacing, 2)[self.parenchyma])
            for mm in NOISE_SIGMAS_MM
        ]

    def get_noise_hu(self, voxel_count: float) -> float:
        """Return the std of the difference between the scans, averaged over that many voxels."""
        # A Gaussian averages (4 pi sigma^2)^(3/2) of volume.
        sigma_mm = (voxel_count * self.spacing.prod()) ** (1 / 3) / np.sqrt(4 * np.pi)
        return float(np.interp(sigma_mm, NOISE_SIGMAS_MM, self._noise_hu))


@dataclass(frozen=True)
class _Contrasts:
    """A lesion's box in one phase of both time points, relative to the adjacent parenchyma."""

    phase: _PhasePair
    source: Array
    target: Array
    deposits: Array  # of lipiodol in the target

    def measure(self, region: Array) -> tuple[float, float, float]:
        """Return the region's contrast in the source and the target, and their difference's std."""
        noise_hu = self.phase.get_noise_hu(int(np.count_nonzero(region)))
        # The median ignores the fat beside a lesion at the liver's surface.
        return compute_median(self.source[region]), compute_median(self.target[region]), noise_hu


class SecondLook:
    """Searches `target` for what only `source` has marked. Images are compared in source space."""

    def __init__(
        self, source: LesionMap, target: LesionMap, to_target: Transform, to_source: Transform
    ) -> None:
        self._source, self._target, self._spacing = source, target, source.grid.spacing
        self._to_target, self._to_source = to_target, to_source

    def revise_target(self, matches: Mapping[int, Collection[int]]) -> UncertainLesions:
        """`matches` gives the target's lesions that match each of the source's."""
        uncertain = UncertainLesions(set(), set())
        for number, outline in self._source.outlines.items():
            if not matches.get(number):
                self._search_lesion(number, outline, uncertain)
            elif not self._target.is_reviewed:
                self._complete_lesions(outline, matches[number])
        return uncertain

    @cached_property
    def _target_labels(self) -> Array:
        labels = self._target.resample_structures()
        return self._to_target.warp(labels, self._source.grid, labels=True).array

    @cached_property
    def _phases(self) -> list[_PhasePair]:
        source, target = self._source.findings, self._target.findings
        liver = self._source.resample_structures().array == LIVER_LABEL
        liver &= self._target_labels == LIVER_LABEL
        pairs = []
        for index, target_index in pair_phases(source, target):
            phase, target_phase = source.study.phases[index], target.study.phases[target_index]
            warped = self._to_target.warp(target.study.scans[target_index], self._source.grid)
            hu, target_hu = source.study.scans[index].array, warped.array
            parenchyma = liver & np.isfinite(hu) & np.isfinite(target_hu)
            blood_hu = max(target_phase.aorta_hu, target_phase.portal_vein_hu)
            deposit_hu = max(DEPOSIT_ABOVE_HU, blood_hu + DEPOSIT_ABOVE_BLOOD_HU)
            is_comparable = phase.name == target_phase.name or (
                abs(phase.liver_hu - target_phase.liver_hu) < MAX_LIVER_DIFFERENCE_HU
            )
            is_comparable &= phase.is_early_arterial or not target_phase.is_early_arterial
            if parenchyma.any():
                pairs.append(
                    _PhasePair(hu, target_hu, parenchyma, self._spacing, deposit_hu, is_comparable)
                )
        return pairs

    def _search_lesion(self, number: int, outline: Outline, uncertain: UncertainLesions) -> None:
        box, mask = self._get_box(outline), outline.mask
        phases = self._list_contrasts(box, mask)
        if not phases:
            uncertain.unassessable.add(number)
            return
        contrasts, shift = _select_phase(phases, mask), np.zeros(3, int)
        if outline.diameter_mm <= MAX_SEARCHED_MM:
            shift = _find_shift(contrasts, dilate_mask(mask, self._spacing, SHELL_MM[0]))
            # Where a lesion has gone, the best match is often the dark surface of the liver.
            liver = self._find_interior(box)
            shifted_fraction = np.roll(liver, -shift, (0, 1, 2))[mask].mean()
            if shifted_fraction < MIN_ENCLOSED_FRACTION * liver[mask].mean():
                shift[:] = 0
        shifted = np.roll(contrasts.target, -shift, (0, 1, 2))
        source_hu, _, noise_hu = contrasts.measure(mask)
        target_hu = compute_median(shifted[mask])

        other_phases = {*self._source.findings.phases} - {*self._target.findings.phases}
        has_other_phase = len(self._source.findings.phases) > 1 and other_phases - {"unenhanced"}
        if has_other_phase and abs(source_hu) < max(MIN_DIFFERENCE_HU, NOISE_STDS * noise_hu):
            uncertain.unassessable.add(number)
            return
        is_present = _is_present(source_hu, target_hu, noise_hu, MIN_CONTRAST_RATIO)
        if not self._target.is_reviewed:
            if is_present:
                is_added = self._add_region(outline, mask, (), shift)
            else:
                remnant = self._find_remnant(contrasts, box, mask, source_hu)
                is_added = self._add_region(outline, remnant, ())
            if is_added:
                return
        if not contrasts.phase.is_comparable:
            uncertain.unassessable.add(number)
        if not self._source.is_reviewed and (
            is_present
            or abs(source_hu - target_hu) < UNEQUIVOCAL_STDS * noise_hu
            or outline.diameter_mm < MIN_UNEQUIVOCAL_MM
            or self._source.confidences.get(number, 1) < MIN_UNEQUIVOCAL_CONFIDENCE
        ):
            uncertain.equivocal.add(number)

    def _find_remnant(
        self, contrasts: _Contrasts, box: Box, mask: Array, source_hu: float
    ) -> Array:
        """Return the part of `mask` that is still abnormal: a smaller lesion, or a treated one."""
        spacing, noise_hu = self._spacing, contrasts.phase.get_noise_hu(1)
        labels = self._target_labels[box]
        liver = self._find_interior(box)
        smoothed = smooth_gaussian(contrasts.target * liver, NOISE_SIGMAS_MM[0] / spacing, 2)
        contrast = np.sign(source_hu) * smoothed
        threshold = max(MIN_REMNANT_RATIO * abs(source_hu), NOISE_STDS * noise_hu)
        abnormal = liver & (labels == LIVER_LABEL) & ((contrast > threshold) | contrasts.deposits)
        # A duct or a fissure continues beyond the lesion. It is also thin, as is noise.
        for part_box, part in iter_components(abnormal):
            if mask[part_box][part].mean() < MIN_ENCLOSED_FRACTION:
                abnormal[part_box] &= ~part | contrasts.deposits[part_box]
        abnormal &= mask
        depth = -compute_signed_distance(mask, spacing, MAX_SEARCHED_MM / 2)
        is_central = (depth >= depth.max() / 2) & (contrast > UNEQUIVOCAL_STDS * noise_hu)
        seeds = open_mask(abnormal, spacing, MIN_DARK_RADIUS_MM) | (abnormal & is_central)
        return get_largest_component(select_connected_components(abnormal, seeds, 6))

    def _complete_lesions(self, outline: Outline, numbers: Collection[int]) -> None:
        """Extend the target's lesions by the parts of `outline` that have not changed."""
        outlines = self._target.outlines
        diameters = [outlines[number].diameter_mm for number in numbers if number in outlines]
        if len(diameters) == 1 and outline.diameter_mm < diameters[0] + TOLERANCE_MM:
            return
        box, mask = self._get_box(outline), outline.mask
        phases = self._list_contrasts(box, mask)
        if not phases:
            return
        labels = self._target_labels[box]
        distances = np.array(
            [
                compute_signed_distance(labels == LIVER_LABEL + number, self._spacing, MAX_GAP_MM)
                for number in numbers
            ]
        )
        missing = mask & (labels <= LIVER_LABEL)
        beyond = missing & (distances.min(axis=0) > TOLERANCE_MM)
        unchanged = _select_unchanged(phases, beyond, MIN_EXTENSION_RATIO)
        # If most of the difference is real, the rest is the faint edge of the larger lesion.
        if 2 * np.count_nonzero(unchanged) < np.count_nonzero(beyond):
            unchanged[...] = False
        is_between = (distances < MAX_GAP_MM).sum(axis=0) > 1
        unchanged |= _select_unchanged(phases, missing & is_between, MIN_CONTRAST_RATIO)
        if unchanged.any():
            connected = dilate_mask(unchanged, self._spacing, TOLERANCE_MM + self._spacing.max())
            self._add_region(outline, mask & connected, numbers)

    def _find_interior(self, box: Box) -> Array:
        """Return the target's liver without the voxels that partial volume darkens."""
        radii_mm = np.maximum([self._target.slice_mm, 0, 0], SURFACE_MM)
        spacing = self._spacing * SURFACE_MM / radii_mm
        return erode_mask(self._target_labels[box] > 0, spacing, SURFACE_MM)

    def _get_box(self, outline: Outline) -> Box:
        return self._source.grid.get_enclosing_box(outline.coverage.grid)

    def _list_contrasts(self, box: Box, mask: Array) -> list[_Contrasts]:
        """Return the phases that cover most of the lesion at both time points."""
        distance = compute_signed_distance(mask, self._spacing, SHELL_MM[1])
        shell, contrasts = (distance > SHELL_MM[0]) & (distance < SHELL_MM[1]), []
        for phase in self._phases:
            covered = np.isfinite(phase.source[box]) & np.isfinite(phase.target[box])
            if covered[mask].mean() < MIN_COVERED_FRACTION:
                continue
            reference = shell & phase.parenchyma[box]
            relative = []
            for hu in (phase.source, phase.target):
                liver_hu = np.median(
                    hu[box][reference] if reference.any() else hu[phase.parenchyma]
                )
                relative.append(np.where(covered, hu[box].clip(*HU_LIMITS) - liver_hu, 0))
            deposits = phase.target[box] > phase.target_deposit_hu
            contrasts.append(_Contrasts(phase, relative[0], relative[1], deposits))
        return contrasts

    def _add_region(
        self, outline: Outline, region: Array, numbers: Collection[int], shift: Array | None = None
    ) -> bool:
        # The coverage of the adjacent voxels keeps the lesion's boundary at sub-voxel precision.
        is_edge = ~outline.mask & dilate_mask(region, self._spacing, self._spacing.max())
        grid = outline.coverage.grid if shift is None else outline.coverage.grid.shift(shift)
        coverage = Volume(outline.coverage.array * (region | is_edge), grid.affine)
        return self._target.add_region(coverage, self._to_source, self._to_target, numbers)


def _select_phase(phases: list[_Contrasts], region: Array) -> _Contrasts:
    """Return the phase in which the source shows `region` best."""
    return max(phases, key=lambda contrasts: abs(compute_median(contrasts.source[region])))


def _select_unchanged(phases: list[_Contrasts], region: Array, min_ratio: float) -> Array:
    """Return the connected components of `region` that the target shows too."""
    unchanged = np.zeros_like(region)
    for box, component in iter_components(region):
        part = np.zeros_like(region)
        part[box] = component
        if _is_present(*_select_phase(phases, part).measure(part), min_ratio):
            unchanged |= part
    return unchanged


def _is_present(source_hu: float, target_hu: float, noise_hu: float, min_ratio: float) -> bool:
    keeps_contrast = source_hu * target_hu >= min_ratio * source_hu**2
    return keeps_contrast or abs(source_hu - target_hu) <= NOISE_STDS * noise_hu


def _find_shift(contrasts: _Contrasts, region: Array) -> Array:
    """Return the shift in voxels at which the target correlates best with the source."""
    voxels, template = np.argwhere(region), contrasts.source[region]
    template = template - template.mean()
    padded = np.pad(contrasts.target, SEARCH_RADIUS_VOXELS, "edge")

    def correlate(offset: tuple[int, ...]) -> float:
        values = padded[tuple((voxels + offset).T)]
        return float(template @ values / (values.std() + 1))

    offsets = itertools.product(range(2 * SEARCH_RADIUS_VOXELS + 1), repeat=3)
    return np.array(max(offsets, key=correlate)) - SEARCH_RADIUS_VOXELS
