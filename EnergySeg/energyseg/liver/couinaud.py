"""The Couinaud segments I to VIII."""

import numpy as np
from scipy import ndimage, special

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume, expand_box, find_bounding_box
from energyseg.image.interpolation import interpolate_points
from energyseg.image.morphology import find_label_boxes, label_components
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.models.networks import LiverNetworks
from energyseg.liver.models.windows import HU_RANGE, SEGMENT_SPACING_MM
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.organ.roi import resample_mask_by_coverage
from energyseg.liver.organ.tissue import find_histogram_peak
from energyseg.solvers.mrf import FAST_TOLERANCE, solve_grid_potts

SMOOTHNESS_MM = 2.0
# A border is cheaper across a step of this size in HU (a fissure) or in the vein mask.
FISSURE_CONTRAST_HU, VEIN_CONTRAST = 40.0, 0.5
# Voxels whose most probable segment exceeds this probability keep it.
FIXED_PROBABILITY = 0.93
# A segment that is the most probable in less than this volume, weighted by probability, is absent.
MIN_SEGMENT_ML = 4.0


def find_segments(
    hu: Volume, liver: Array, vessels: Array, networks: LiverNetworks | None = None
) -> Volume:
    """Return segments 1 to 8 as uint8 for every voxel of `hu`, also outside `liver`.

    A Potts model decides, with the network's log probabilities as the unary term. Borders are
    cheaper along `vessels`, the hepatic veins, and along fissures. `hu` is on a canonical grid.
    """
    if not liver.any():
        raise InputError("The liver mask is empty, so it has no segments.")
    coarse = resample(hu, hu.grid.with_spacing(SEGMENT_SPACING_MM), clip=HU_RANGE)
    coarse_liver = resample_mask_by_coverage(hu.with_array(liver), coarse.grid)
    liver_hu = find_histogram_peak(coarse.array[coarse_liver]).mode
    logits = (networks or LiverNetworks()).predict_segments(coarse.array, liver_hu, coarse_liver)
    logits = logits[:, coarse_liver]
    probabilities = special.softmax(logits, axis=0)
    best_indices, confidence = probabilities.argmax(axis=0), probabilities.max(axis=0)
    volumes_ml = np.bincount(best_indices, confidence, len(logits)) * coarse.grid.voxel_ml
    present = np.flatnonzero(volumes_ml >= min(MIN_SEGMENT_ML, volumes_ml.max()))

    # The logits outside the liver are untrained, so the nearest liver voxel's result is used.
    nearest = ndimage.distance_transform_edt(~coarse_liver, coarse.spacing, False, True)
    nodes = (np.cumsum(coarse_liver) - 1).reshape(coarse_liver.shape)[*nearest]
    probabilities = special.softmax(logits[present], axis=0)
    labels, is_free = (
        resample_labels(
            coarse.with_array(values.astype(np.uint8)[nodes]), hu.grid, None
        ).array.copy()
        for values in (probabilities.argmax(axis=0), probabilities.max(axis=0) < FIXED_PROBABILITY)
    )
    voxels = np.flatnonzero(liver & (is_free > 0))
    points = hu.grid.to_ras(np.column_stack(np.unravel_index(voxels, liver.shape)))
    indices = coarse.grid.to_indices(points)
    costs = [interpolate_points(-np.log(row + 1e-6)[nodes], indices) for row in probabilities]
    solve_grid_potts(
        np.array(costs),
        voxels,
        labels,
        np.stack([hu.array, vessels], dtype=np.float32),
        hu.spacing,
        smoothness=SMOOTHNESS_MM,
        contrast=(FISSURE_CONTRAST_HU, VEIN_CONTRAST),
        tolerance=FAST_TOLERANCE,
    )
    segments = (present + 1).astype(np.uint8)[labels]
    _merge_fragments(segments, liver)
    return hu.with_array(segments)


def _merge_fragments(segments: Array, liver: Array) -> None:
    """Give all but the largest component of each segment to the segment that it touches most."""
    inside = segments * liver
    for number in range(1, len(SEGMENT_NAMES) + 1):
        box = find_bounding_box(inside == number, 2)
        if box is None:
            continue
        components, count = label_components(inside[box] == number, 6)
        if count == 1:
            continue
        largest = np.bincount(components[components > 0]).argmax()
        for component, tight_box in find_label_boxes(components).items():
            if component == largest:
                continue
            near = expand_box(tight_box, 2, components.shape)
            fragment, neighbours = components[near] == component, inside[box][near]
            surface = ndimage.binary_dilation(fragment) & ~fragment
            contacts = np.bincount(neighbours[surface], minlength=len(SEGMENT_NAMES) + 1)[1:]
            if contacts.any():
                neighbours[fragment] = contacts.argmax() + 1
                # Also the adjacent background, which is liver on a finer grid.
                margin = ndimage.maximum_filter(fragment, 5) & (neighbours == 0)
                segments[box][near][fragment | margin] = contacts.argmax() + 1
