"""Liver segmentation: geodesic distances from seeds, a graph cut, and contour refinement."""

from dataclasses import replace

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import NO_PROGRESS, Progress
from energyseg.core.volume import Array, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import (
    close_mask,
    dilate_mask,
    erode_mask,
    fill_holes,
    get_largest_component,
    iter_components,
    open_mask,
)
from energyseg.image.parallel import run_in_parallel
from energyseg.image.resample import resample
from energyseg.liver.anatomy.veins import segment_veins
from energyseg.liver.models.networks import LiverNetworks
from energyseg.liver.models.windows import ORGAN_SPACING_MM
from energyseg.liver.organ.roi import (
    LiverRoi,
    crop_grid_to_liver,
    extract_liver_roi,
    locate_liver,
    resample_to_organ_grid,
)
from energyseg.liver.organ.seeds import (
    NO_LIVER_MESSAGE,
    Seeds,
    find_seeds_from_intensity,
    find_seeds_from_logits,
)
from energyseg.liver.validation import validate_liver_location
from energyseg.segment.level_set.refinement import refine_contour
from energyseg.solvers.geodesic import compute_geodesic_distance
from energyseg.solvers.mrf import solve_binary_cut

PATH_PENALTY_HU_PER_MM, MAX_GEODESIC_DISTANCE_HU = 0.15, 1e4
CUT_SMOOTHNESS_MM, CUT_CONTRAST_HU = 2.5, 15.0

FISSURE_RADIUS_MM = 8.0
CONCAVITY_RADIUS_MM, MAX_PROTRUSION_MM, MIN_TUMOUR_RADIUS_MM = 30.0, 12.0, 6.0
MIN_LIVER_CONTACT = 0.42
# The median excludes bile; the voxel threshold excludes fat.
MIN_TUMOUR_MEDIAN_HU, MIN_TUMOUR_VOXEL_HU = 29.0, 12.0
CONCAVITY_ITERATIONS = 3

CONTOUR_RADIUS_MM, CONTOUR_SMOOTHNESS_MM, CONTOUR_SHIFT_MM = 10.0, 1.0, 4.0
# Smaller voxels add noise and time, and no precision: the level set is interpolated.
MIN_CONTOUR_SPACING_MM = 1.2
FORCE_PER_LOGIT, MAX_LOGIT = 2.0, 4.0
DISTANCE_PENALTY_PER_MM = 0.2
# Reference contours follow the outer part of the blurred edge, not its centre.
OUTWARD_FORCE = 0.3


def segment_liver(
    ct: Volume, networks: LiverNetworks | None, progress: Progress
) -> tuple[Volume, LiverRoi]:
    """Return the liver on a crop of the canonical scan's grid, and its ROI."""
    stage = progress.start_stage(0, 0.75)
    if networks is None:
        coarse_liver, roi = segment_liver_coarse(ct, None, stage)
        return _outline_liver(ct, coarse_liver, roi, progress), roi
    roi = locate_liver(ct, networks, stage)
    # The veins do not depend on the liver, whose cut and contour leave a core idle.
    liver, veins = run_in_parallel(
        lambda: _outline_liver(ct, _cut_liver_from_logits(roi), roi, progress),
        lambda: roi.vein_logits and segment_veins(roi.vein_logits),
    )
    return liver, replace(roi, veins=veins)


def _outline_liver(ct: Volume, coarse_liver: Volume, roi: LiverRoi, progress: Progress) -> Volume:
    validate_liver_location(ct, coarse_liver, roi.has_portal_vein)
    stage = progress.start_stage(0.75, 1, "Outlining the liver")
    liver = refine_liver_contour(ct, coarse_liver, roi, stage)
    if not liver.array.any():
        raise InputError(NO_LIVER_MESSAGE)
    return liver


def segment_liver_coarse(
    ct: Volume, networks: LiverNetworks | None, progress: Progress = NO_PROGRESS
) -> tuple[Volume, LiverRoi]:
    if networks is None:
        seeds = find_seeds_from_intensity(resample_to_organ_grid(ct))
        progress(0.5)
        liver = _add_peripheral_tumours(_cut_liver(seeds), seeds)
        return liver, extract_liver_roi(ct, liver, None)
    roi = locate_liver(ct, networks, progress.start_stage(0, 0.9))
    return _cut_liver_from_logits(roi), roi


def _cut_liver_from_logits(roi: LiverRoi) -> Volume:
    assert roi.liver_logits is not None
    grid = roi.hu.grid.with_spacing(ORGAN_SPACING_MM)
    logits = resample(roi.liver_logits, grid).array
    return _cut_liver(find_seeds_from_logits(resample(roi.hu, grid), logits))


def _cut_liver(seeds: Seeds) -> Volume:
    """Solve a binary cut whose unary term favours the geodesically nearer seeds."""
    hu, spacing = np.ascontiguousarray(seeds.smoothed.array), seeds.smoothed.spacing
    free = ~seeds.liver & ~seeds.background
    near_free = dilate_mask(free, spacing, 1.5 * spacing.max())
    to_liver, to_background = (
        compute_geodesic_distance(
            hu,
            seed_mask.view(np.uint8),
            spacing,
            mask=free | (seed_mask & near_free),
            distance_penalty=PATH_PENALTY_HU_PER_MM,
        ).distance.clip(max=MAX_GEODESIC_DISTANCE_HU)
        for seed_mask in (seeds.liver, seeds.background)
    )
    score = seeds.unary_bias + (to_background - to_liver) / (to_background + to_liver + 1e-3)
    score[seeds.background], score[seeds.liver] = -1, 1
    inside = solve_binary_cut(
        score, hu, spacing, free=free, smoothness=CUT_SMOOTHNESS_MM, contrast=CUT_CONTRAST_HU
    ).inside
    # Thick slices can disconnect a thin left lobe, so connectivity is tested after a dilation.
    connected = get_largest_component(dilate_mask(inside, spacing, spacing.max()), seeds.liver)
    return seeds.smoothed.with_array(fill_holes(inside & connected))


def _add_peripheral_tumours(liver: Volume, seeds: Seeds) -> Volume:
    """Add the vessels and tumours in concavities; intensity seeds select only parenchyma."""
    hu, spacing = seeds.smoothed.array, liver.spacing
    mask = open_mask(liver.array, spacing, spacing.max()) | seeds.liver
    mask = get_largest_component(mask, seeds.liver)
    for _ in range(CONCAVITY_ITERATIONS):
        mask = fill_holes(mask | (close_mask(mask, spacing, FISSURE_RADIUS_MM) & (hu > 0)))
        tumours = _find_tumours_in_concavities(mask, hu, spacing, seeds.liver_hu)
        if not tumours.any():
            break
        mask |= tumours
    return liver.with_array(mask)


def _find_tumours_in_concavities(liver: Array, hu: Array, spacing: Array, liver_hu: float) -> Array:
    """Return thick, hypodense soft tissue that is partly enclosed by the liver."""
    hypodense = (hu > MIN_TUMOUR_VOXEL_HU) & (hu < liver_hu - 20) & ~liver
    hull = dilate_mask(liver, spacing, CONCAVITY_RADIUS_MM)
    hull = erode_mask(hull, spacing, CONCAVITY_RADIUS_MM - MAX_PROTRUSION_MM)
    tumours = np.zeros_like(liver)
    cores = erode_mask(hypodense & hull, spacing, MIN_TUMOUR_RADIUS_MM)
    for box, core in iter_components(cores, margin=16 / spacing):
        region = dilate_mask(core, spacing, MIN_TUMOUR_RADIUS_MM + 2) & hypodense[box]
        contact = liver[box][dilate_mask(region, spacing, 5) & ~region].mean()
        if contact > MIN_LIVER_CONTACT and np.median(hu[box][core]) > MIN_TUMOUR_MEDIAN_HU:
            tumours[box] |= region
    return tumours


def refine_liver_contour(
    ct: Volume, liver: Volume, roi: LiverRoi, progress: Progress = NO_PROGRESS
) -> Volume:
    """Evolve the boundary of the coarse `liver`, and return the mask on a crop of `ct`."""
    ct = ct.crop(ct.grid.get_inscribed_box(crop_grid_to_liver(liver, CONTOUR_SHIFT_MM + 2)))
    distance = liver.with_array(
        compute_signed_distance(liver.array, liver.spacing, CONTOUR_SHIFT_MM + 3)
    )
    force = np.full(roi.hu.grid.shape, OUTWARD_FORCE, np.float32)
    if roi.liver_logits is not None and roi.lesion_logits is not None:
        force += FORCE_PER_LOGIT * roi.liver_logits.array.clip(-MAX_LOGIT, MAX_LOGIT)
        # Counteract the region term, which would exclude a hypodense tumour as it excludes fat.
        force += (roi.lesion_logits.array > 0) & (roi.liver_logits.array > -1)
    image = resample(ct, ct.grid.with_spacing(np.maximum(ct.spacing, MIN_CONTOUR_SPACING_MM)))
    contour = refine_contour(
        image,
        distance,
        radius_mm=CONTOUR_RADIUS_MM,
        smoothness_mm=CONTOUR_SMOOTHNESS_MM,
        max_shift_mm=CONTOUR_SHIFT_MM,
        distance_penalty=DISTANCE_PENALTY_PER_MM,
        prior_force=roi.hu.with_array(force),
        progress=progress,
    )
    return ct.with_array(resample(image.with_array(contour.phi), ct.grid).array < 0)
