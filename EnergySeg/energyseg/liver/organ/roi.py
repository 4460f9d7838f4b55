"""Localisation of the liver, and the networks' logits in the region of interest around it."""

from dataclasses import dataclass, replace

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Grid, Volume, find_bounding_box
from energyseg.image.morphology import get_largest_component
from energyseg.image.resample import resample
from energyseg.liver.models.networks import DetailLogits, LiverNetworks
from energyseg.liver.models.windows import DETAIL_SPACING_MM, HU_RANGE, ORGAN_SPACING_MM
from energyseg.liver.organ.seeds import NO_LIVER_MESSAGE
from energyseg.liver.organ.tissue import find_histogram_peak

ROI_MARGIN_MM = 15.0
ROI_LOGIT, CONFIDENT_LOGIT = -1.5, 3.0
# The organ and the detail network make different errors, so their logits are averaged.
ORGAN_WEIGHT = 0.25
MIN_LIVER_ML, MIN_PORTAL_VEIN_ML = 60.0, 2.0
# With less confident liver than this, the scan is tested for a flipped axis.
TYPICAL_LIVER_ML, TYPICAL_CONFIDENT_FRACTION = 700.0, 0.68
MIN_FLIPPED_VOLUME_RATIO, MIN_FLIPPED_FRACTION_GAIN = 1.1, 0.05
AXIS_NAMES = {2: "left and right", 1: "front and back", 0: "head and feet"}


@dataclass(frozen=True)
class LiverRoi:
    """HU and logits on the detail grid around the liver. Logits are None without networks."""

    hu: Volume
    liver_logits: Volume | None = None
    lesion_logits: Volume | None = None
    vein_logits: Volume | None = None  # portal and hepatic, stacked
    veins: tuple[Volume, Volume] | None = None  # `segment_veins(vein_logits)`, if already computed

    @property
    def has_portal_vein(self) -> bool:
        if self.vein_logits is None:
            return False
        voxel_count = np.count_nonzero(self.vein_logits.array[0] > CONFIDENT_LOGIT)
        return bool(voxel_count * self.hu.grid.voxel_ml > MIN_PORTAL_VEIN_ML)


def resample_to_organ_grid(ct: Volume) -> Volume:
    return resample(ct, ct.grid.with_spacing(ORGAN_SPACING_MM), clip=HU_RANGE)


def locate_liver(ct: Volume, networks: LiverNetworks, progress: Progress) -> LiverRoi:
    coarse = resample_to_organ_grid(ct)
    logits = networks.predict_organ(coarse.array)
    _validate_prediction(coarse, logits, networks)
    progress(0.35)
    mask = get_largest_component(logits > ROI_LOGIT, logits.clip(0))
    hu = _resample_to_detail_grid(ct, coarse.with_array(mask))
    liver_hu = find_histogram_peak(coarse.array[mask & (logits > 0)]).mode
    detail = networks.predict_detail(hu.array, liver_hu)
    organ = resample(coarse.with_array(logits), hu.grid).array
    liver = detail.liver + np.float32(ORGAN_WEIGHT) * (organ - detail.liver)
    return _make_roi(hu, replace(detail, liver=liver))


def extract_liver_roi(ct: Volume, liver: Volume, networks: LiverNetworks | None) -> LiverRoi:
    """Return the ROI around an already segmented liver."""
    hu = _resample_to_detail_grid(ct, liver)
    return predict_roi(hu, resample_mask_by_coverage(liver, hu.grid), networks)


def predict_roi(hu: Volume, liver: Array, networks: LiverNetworks | None) -> LiverRoi:
    if networks is None:
        return LiverRoi(hu)
    logits = networks.predict_detail(hu.array, find_histogram_peak(hu.array[liver]).mode)
    return _make_roi(hu, logits)


def get_vein_logits(roi: LiverRoi, liver: Array) -> Volume:
    """Return the vein logits of `roi` or, where it has none, those of the shipped network."""
    logits = roi.vein_logits or predict_roi(roi.hu, liver, LiverNetworks()).vein_logits
    assert logits is not None
    return logits


def _make_roi(hu: Volume, logits: DetailLogits) -> LiverRoi:
    veins = None if logits.veins is None else hu.with_array(logits.veins)
    return LiverRoi(hu, hu.with_array(logits.liver), hu.with_array(logits.lesion), veins)


def resample_mask_by_coverage(mask: Volume, grid: Grid) -> Array:
    """Select the voxels with at least half the maximum coverage, so that a tiny mask survives."""
    coverage = resample(mask, grid, fill_value=0).array
    return (coverage >= coverage.max() / 2) & (coverage > 0)


def crop_grid_to_liver(liver: Volume, margin_mm: float) -> Grid:
    box = find_bounding_box(liver.array, margin_mm / liver.spacing)
    if box is None:
        raise InputError(NO_LIVER_MESSAGE)
    return liver.grid.crop(box)


def _resample_to_detail_grid(ct: Volume, liver: Volume) -> Volume:
    grid = crop_grid_to_liver(liver, ROI_MARGIN_MM).with_spacing(DETAIL_SPACING_MM)
    return resample(ct, grid, clip=HU_RANGE)


def _validate_prediction(coarse: Volume, logits: Array, networks: LiverNetworks) -> None:
    def measure_confidence(prediction: Array) -> tuple[float, float]:
        """Return the confident liver's volume in mL, and its fraction of all possible liver."""
        count = int(np.count_nonzero(get_largest_component(prediction > CONFIDENT_LOGIT)))
        possible_count = int(np.count_nonzero(prediction > ROI_LOGIT))
        return float(count * coarse.grid.voxel_ml), float(count / max(possible_count, 1))

    volume_ml, fraction = measure_confidence(logits)
    if volume_ml > TYPICAL_LIVER_ML and fraction > TYPICAL_CONFIDENT_FRACTION:
        return
    flipped = {
        name: measure_confidence(networks.predict_organ(np.flip(coarse.array, axis)))
        for axis, name in AXIS_NAMES.items()
    }
    axis_name = max(flipped, key=lambda name: flipped[name][0] * flipped[name][1])
    flipped_ml, flipped_fraction = flipped[axis_name]
    # Volume alone would refuse a left remnant, whose mirror image with the spleen is larger.
    is_larger = flipped_ml > max(MIN_FLIPPED_VOLUME_RATIO * volume_ml, TYPICAL_LIVER_ML / 2)
    if is_larger and flipped_fraction > fraction + MIN_FLIPPED_FRACTION_GAIN:
        raise InputError(
            f"The anatomy is plausible only with {axis_name} swapped, so the file's orientation "
            "is probably wrong. Load the original series. For true situs inversus, segment the "
            "liver with graph-cut and pass that as the liver mask."
        )
    if volume_ml < MIN_LIVER_ML:
        raise InputError(NO_LIVER_MESSAGE)
