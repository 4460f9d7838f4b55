"""Further network passes for the lesions that the detail network misses: faint and small ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from energyseg.core.volume import Array, Box, Volume, get_nonzero_box
from energyseg.image.morphology import dilate_mask, iter_components
from energyseg.image.resample import resample
from energyseg.liver.lesions.multiphase import VEIN_MARGIN_MM
from energyseg.liver.models.networks import LiverNetworks
from energyseg.liver.organ.roi import LiverRoi, resample_mask_by_coverage
from energyseg.liver.organ.tissue import find_histogram_peak

# Downsampling reduces the noise, so the contrast can be amplified. The network then receives a
# faint mass as a distinct lesion of half its diameter.
SPACING_FACTOR, CONTRAST_GAIN = 2, 1.6
# Uneven perfusion is amplified too, but gives lower logits.
MIN_MASS_ML, MIN_MASS_LOGIT = 3.0, 2.5
MAX_DETECTED_FRACTION, MARGIN_MM = 0.25, 4.0
# The detail network is more reliable for larger regions, such as dilated ducts or the stomach.
MAX_SMALL_LESION_ML = 10.0


def add_missed_lesions(roi: LiverRoi, liver: Volume, networks: LiverNetworks | None) -> LiverRoi:
    """Return `roi` with higher lesion logits where only a further pass detects a lesion."""
    if networks is None or roi.lesion_logits is None:
        return roi
    mask = resample_mask_by_coverage(liver, roi.hu.grid)
    liver_hu = find_histogram_peak(roi.hu.array[mask]).mode
    coarse_logits = _predict_faint_masses(roi.hu, mask, liver_hu, networks)
    logits = merge_masses(roi.lesion_logits, coarse_logits, mask)
    box = get_nonzero_box(mask, MARGIN_MM / roi.hu.spacing)
    if (box_logits := networks.predict_small_lesions(roi.hu.array[box], liver_hu)) is not None:
        second_logits = np.full(mask.shape, -np.inf, np.float32)
        second_logits[box] = box_logits
        if roi.vein_logits is not None:
            # The second network had no vein labels, and confuses periportal tissue with lesions.
            veins = roi.vein_logits.array.max(axis=0) > 0
            second_logits[dilate_mask(veins, roi.hu.spacing, VEIN_MARGIN_MM)] = -np.inf
        logits = merge_small_lesions(logits, second_logits, mask)
    return replace(roi, lesion_logits=logits)


def merge_masses(lesion_logits: Volume, coarse_logits: Array, liver: Array) -> Volume:
    """Masses that `lesion_logits` already detects keep their finer boundary."""

    def is_missed_mass(box: Box, mass: Array) -> bool:
        return bool(
            mass.sum() * lesion_logits.grid.voxel_ml >= MIN_MASS_ML
            and np.percentile(coarse_logits[box][mass], 90) >= MIN_MASS_LOGIT
            and (lesion_logits.array[box][mass] > 0).mean() < MAX_DETECTED_FRACTION
        )

    return _merge_components(lesion_logits, coarse_logits, liver, is_missed_mass)


def merge_small_lesions(lesion_logits: Volume, second_logits: Array, liver: Array) -> Volume:
    """Add small lesions from a second network, which is trained on expert labels alone.

    The detail network learns a small lesion that its model labels omit as liver.
    """

    def is_small(_box: Box, lesion: Array) -> bool:
        return bool(lesion.sum() * lesion_logits.grid.voxel_ml <= MAX_SMALL_LESION_ML)

    # With the mean, the detail network can still reject a vein or a fissure.
    mean = (lesion_logits.array + second_logits) / 2
    return _merge_components(lesion_logits, mean, liver, is_small)


def _predict_faint_masses(
    hu: Volume, liver: Array, liver_hu: float, networks: LiverNetworks
) -> Array:
    coarse = resample(hu, hu.grid.with_spacing(SPACING_FACTOR * hu.spacing))
    in_liver = resample(hu.with_array(liver), coarse.grid).array > 0.5
    amplified = liver_hu + CONTRAST_GAIN * (coarse.array - liver_hu)
    logits = networks.predict_detail(np.where(in_liver, amplified, coarse.array), liver_hu).lesion
    return resample(coarse.with_array(logits), hu.grid).array


def _merge_components(
    logits: Volume, other_logits: Array, liver: Array, is_accepted: Callable[[Box, Array], bool]
) -> Volume:
    """Take the maximum of both logits around each accepted component of `other_logits`."""
    merged, spacing = logits.array.copy(), logits.spacing
    for box, component in iter_components((other_logits > 0) & liver, margin=MARGIN_MM / spacing):
        if is_accepted(box, component):
            near_component = dilate_mask(component, spacing, MARGIN_MM)
            np.maximum(merged[box], other_logits[box], out=merged[box], where=near_component)
    return logits.with_array(merged)
