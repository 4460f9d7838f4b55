"""Radiological signs from a lesion's statistics. A sign that needs a missing phase is None."""

from itertools import combinations

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.metrics import compute_dice
from energyseg.image.morphology import dilate_mask, label_components
from energyseg.liver.diagnosis.enhancement import MIN_DIFFERENCE_HU, LesionZones, PhaseStatistics
from energyseg.liver.diagnosis.signs import Signs
from energyseg.liver.options import PhaseName

WATER_HU = (-12.0, 20.0)
MAX_CYST_MEDIAN_HU, MAX_CYST_ENHANCEMENT_HU = 30.0, 20.0
# In a liver darker than this, a solid lesion can have the density of water.
MIN_ENHANCED_LIVER_HU = 60.0
# A large HCC is partly necrotic, so a fraction suffices; the volume excludes noise and vessels.
MIN_PART_FRACTION, MIN_PART_ML = 0.15, 0.5
STRONG_APHE_HU = 35.0
MIN_RING_FRACTION = 0.6
MIN_WASHOUT_RATIO = 1.07
MIN_NODULE_CONTRAST_HU, MIN_SCAR_CONTRAST_HU = 20.0, 25.0
NODULE_FRACTIONS, MIN_SCAR_FRACTION = (0.06, 0.7), 0.3
UNENHANCED_TISSUE_HU, MIN_ENHANCEMENT_HU = 50.0, 15.0
DEPOSIT_ABOVE_HU, DEPOSIT_ABOVE_BLOOD_HU, MIN_DEPOSIT_VOXELS = 130.0, 60.0, 3
# Within this distance of a dense structure, partial volume and misalignment mimic enhancement.
PARTIAL_VOLUME_MM = 4.0
# Fat in a tumour is mixed with soft tissue, and therefore denser than adipose tissue.
INTRALESIONAL_FAT_BELOW_HU = -15.0
HAEMORRHAGE_HU = (62.0, 90.0)
MIN_FAT_FRACTION, MIN_BLOOD_FRACTION = 0.02, 0.08
MAX_HOMOGENEOUS_STD_HU, MAX_HOMOGENEOUS_NOISE_RATIO = 8.0, 1.6
# The squared semi-axes of a solid ellipsoid, relative to its variances.
ELLIPSOID_SQUARED_RADIUS = 5
MIN_LOBULATED_MM, MAX_LOBULATED_DICE = 20.0, 0.86

Phases = dict[PhaseName, PhaseStatistics]


def extract_signs(zones: LesionZones, phases: Phases, diameter_mm: float) -> Signs:
    """`phases` contains those that cover the lesion, the reference scan first."""
    if not phases:
        return Signs(diameter_mm=diameter_mm, too_few_phases=True)
    arterial, unenhanced = phases.get("arterial"), phases.get("unenhanced")
    venous = [phase for phase in (phases.get("portal"), phases.get("delayed")) if phase]
    enhanced = [arterial, *venous] if arterial else venous
    deposits = find_dense_deposits(phases)
    inner_deposits = deposits & (zones.depth > min(zones.rim_mm, PARTIAL_VOLUME_MM))
    is_calcified = bool(np.count_nonzero(inner_deposits) >= MIN_DEPOSIT_VOXELS)
    tissue = ~dilate_mask(deposits, zones.spacing, PARTIAL_VOLUME_MM) if is_calcified else ~deposits
    signs: dict[str, bool | None] = {
        "fluid": _is_fluid(phases),
        "calcification": is_calcified,
        # HU cannot separate the two, but lipiodol follows the arteries into the periphery.
        "lipiodol": None if is_calcified and (inner_deposits & ~zones.centre).any() else False,
        "blood_or_fat": _has_blood_or_fat(phases),
        "lobulated": diameter_mm >= MIN_LOBULATED_MM and _is_lobulated(zones),
        "too_few_phases": not (arterial and venous),
    }
    if arterial:
        signs |= _extract_arterial_signs(arterial, tissue)
    if not venous:
        return Signs(diameter_mm=diameter_mm, **signs)

    has_diffuse_aphe = arterial is not None and bool(arterial.hyperdense_core.mean() > 0.5)
    is_nodular = not has_diffuse_aphe and _has_peripheral_nodules(venous[0], phases, tissue)
    signs |= {"nodular": is_nodular, "capsule": any(map(_has_ring, venous)) and not is_nodular}
    if any(_has_washout(*pair, unenhanced, tissue) for pair in combinations(enhanced, 2)):
        signs["washout"] = True
    elif arterial and ("delayed" in phases or is_nodular):  # most HCCs wash out only when delayed
        signs["washout"] = False
    if not all(map(_matches_blood_pool, venous)) or is_calcified:
        signs["blood_pool"] = False
    elif arterial and "delayed" in phases:  # an HCC can be as bright as blood in the portal phase
        signs["blood_pool"] = has_diffuse_aphe
    if len(venous) == 2:
        signs["late_fill"] = not is_nodular and _has_delayed_enhancement(*venous)
    return Signs(diameter_mm=diameter_mm, **signs)


def _extract_arterial_signs(phase: PhaseStatistics, tissue: Array) -> dict[str, bool | None]:
    if _is_substantial(phase.hyperdense_core & tissue[phase.zones.core], phase.zones):
        signs = {
            "nonrim_aphe": True,
            "rim_aphe": False,
            "strong_aphe": phase.core_hu - phase.liver_hu >= STRONG_APHE_HU,
            "scar": _has_scar(phase),
            "homogeneous": _is_homogeneous(phase, phase.zones.core),
        }
    elif _has_ring(phase):
        signs = {"nonrim_aphe": False, "rim_aphe": True, "strong_aphe": False}
    else:
        signs = {"nonrim_aphe": False, "rim_aphe": False, "strong_aphe": False}
    # An early arterial phase can show a sign, but cannot exclude one.
    is_early = phase.phase.is_early_arterial
    return {name: None if is_early and not value else value for name, value in signs.items()}


def _is_substantial(core_part: Array, zones: LesionZones) -> bool:
    """Test whether a mask of core voxels shows a sign "in whole or in part", as LI-RADS puts it."""
    fraction, volume_ml = core_part.mean(), core_part.sum() * zones.spacing.prod() / 1000
    is_large_part = fraction >= MIN_PART_FRACTION and volume_ml >= MIN_PART_ML
    return bool(is_large_part or fraction > 2 * MIN_PART_FRACTION)


def _is_homogeneous(phase: PhaseStatistics, zone: Array) -> bool:
    return float(phase.smoothed[zone].std()) <= max(
        MAX_HOMOGENEOUS_STD_HU, MAX_HOMOGENEOUS_NOISE_RATIO * phase.noise_hu
    )


def _is_fluid(phases: Phases) -> bool | None:
    # The mask fits the first scan best; misalignment in the others only increases the HU.
    first, *others = phases.values()
    has_water_density = (
        WATER_HU[0] <= first.centre_hu <= WATER_HU[1]
        and max(np.median(first.hu[first.zones.mask]), first.core_hu) <= MAX_CYST_MEDIAN_HU
        and _is_homogeneous(first, first.zones.centre)
        and not _has_ring(first)
    )
    enhancement = np.ptp([phase.centre_hu for phase in phases.values()])
    if not has_water_density or enhancement > MAX_CYST_ENHANCEMENT_HU:
        return False
    # In a fatty or unenhanced liver, a necrotic tumour differs from a cyst only by enhancing.
    if "unenhanced" in phases:
        return bool(others) or None
    return max(phase.liver_hu for phase in phases.values()) > MIN_ENHANCED_LIVER_HU or None


def _has_ring(phase: PhaseStatistics) -> bool:
    threshold = max(phase.liver_hu, phase.core_hu) + MIN_DIFFERENCE_HU / 2 + phase.noise_hu / 2
    return bool((phase.rim_peaks_hu > threshold).mean() >= MIN_RING_FRACTION)


def _has_scar(phase: PhaseStatistics) -> bool:
    dark, centre = phase.smoothed < phase.core_hu - MIN_SCAR_CONTRAST_HU, phase.zones.centre
    periphery = phase.zones.core & ~centre
    return bool(
        periphery.any() and dark[centre].mean() > MIN_SCAR_FRACTION > 2 * dark[periphery].mean()
    )


def _has_peripheral_nodules(phase: PhaseStatistics, phases: Phases, tissue: Array) -> bool | None:
    """Test for separate regions of blood-pool density around a hypodense centre."""
    min_contrast = max(MIN_NODULE_CONTRAST_HU, 0.4 * (phase.blood_hu - phase.liver_hu))
    periphery = phase.zones.mask & ~phase.zones.centre
    nodules = (phase.smoothed > phase.liver_hu + min_contrast) & periphery & tissue
    has_dark_centre = phase.centre_hu < phase.liver_hu - 2 * MIN_DIFFERENCE_HU
    fraction = nodules[periphery].mean() if periphery.any() else 0
    is_discontinuous = label_components(nodules, 6)[1] >= 2
    if not (
        has_dark_centre
        and is_discontinuous
        and NODULE_FRACTIONS[0] < fraction < NODULE_FRACTIONS[1]
    ):
        return False
    # Nodules that lag behind the arteries can be slowly filling blood, or viable tumour.
    if arterial := phases.get("arterial"):
        arterial_contrast = np.median(arterial.smoothed[nodules]) - arterial.liver_hu
        if arterial_contrast < MIN_NODULE_CONTRAST_HU:
            return None
    # Faint calcium has the density of blood too, but the same in every phase.
    medians_hu = [np.median(other.smoothed[nodules]) for other in phases.values()]
    return len(phases) == 1 or bool(np.ptp(medians_hu) >= MIN_ENHANCEMENT_HU)


def _matches_blood_pool(phase: PhaseStatistics) -> bool:
    min_contrast = max(1.5 * MIN_DIFFERENCE_HU, 0.6 * (phase.blood_hu - phase.liver_hu))
    return phase.core_hu - phase.liver_hu > min_contrast


def _has_washout(
    earlier: PhaseStatistics,
    later: PhaseStatistics,
    unenhanced: PhaseStatistics | None,
    tissue: Array,
) -> bool:
    """Test for enhancing tissue that is darker than the liver in `later`, but not in `earlier`."""
    zones, core = earlier.zones, earlier.zones.core
    hyperdense = earlier.hyperdense_core & tissue[core]
    if _is_substantial(hyperdense, zones):
        later_hu = float(np.median(later.smoothed[core][hyperdense]))
        if later.liver_hu >= MIN_WASHOUT_RATIO * later_hu:
            return True
    baseline_hu = unenhanced.smoothed[core] if unenhanced else UNENHANCED_TISSUE_HU
    peak_hu = np.maximum(earlier.smoothed[core], later.smoothed[core])
    is_enhancing = (peak_hu >= baseline_hu + MIN_ENHANCEMENT_HU) & tissue[core]
    # The border between a part that stays bright and one that stays dark also turns dark.
    stays_bright = zones.mask & (later.smoothed > later.liver_hu + MIN_NODULE_CONTRAST_HU)
    is_border = dilate_mask(stays_bright, zones.spacing, PARTIAL_VOLUME_MM)[core]
    turns_dark = ~earlier.hypodense_core & later.hypodense_core
    return _is_substantial(is_enhancing & turns_dark & ~is_border, zones)


def _has_delayed_enhancement(portal: PhaseStatistics, delayed: PhaseStatistics) -> bool:
    threshold = max(portal.core_hu + MIN_DIFFERENCE_HU, delayed.liver_hu - 5)
    return portal.core_hu < portal.liver_hu - MIN_DIFFERENCE_HU and delayed.core_hu >= threshold


def find_dense_deposits(phases: Phases) -> Array:
    """Return the voxels that are too dense for blood in some phase: calcium or lipiodol."""
    return np.logical_or.reduce(
        [
            phase.hu > max(DEPOSIT_ABOVE_HU, phase.blood_hu + DEPOSIT_ABOVE_BLOOD_HU)
            for phase in phases.values()
        ]
    )


def _has_blood_or_fat(phases: Phases) -> bool | None:
    cores = {name: phase.smoothed[phase.zones.core] for name, phase in phases.items()}
    if any(
        (core < INTRALESIONAL_FAT_BELOW_HU).mean() > MIN_FAT_FRACTION for core in cores.values()
    ):
        return True
    if (core := cores.get("unenhanced")) is None:
        return None
    threshold = max(HAEMORRHAGE_HU[0], phases["unenhanced"].liver_hu + MIN_DIFFERENCE_HU)
    return bool(((core > threshold) & (core < HAEMORRHAGE_HU[1])).mean() > MIN_BLOOD_FRACTION)


def _is_lobulated(zones: LesionZones) -> bool:
    """Compare the mask with its ellipsoid of inertia, inside the liver."""
    indices = np.argwhere(zones.mask)
    precision = np.linalg.inv(np.cov(indices.T) + np.eye(3) / 12)
    liver = zones.mask | zones.parenchyma
    offsets = np.argwhere(liver) - indices.mean(axis=0)
    ellipsoid = np.sum(offsets @ precision * offsets, axis=1) <= ELLIPSOID_SQUARED_RADIUS
    return compute_dice(ellipsoid, zones.mask[liver]) < MAX_LOBULATED_DICE
