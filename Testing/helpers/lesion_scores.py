"""Lesion detection scores, as docs/benchmarks.md defines them."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.volume import find_bounding_box
from energyseg.image.metrics import compute_dice
from energyseg.image.morphology import iter_components
from energyseg.liver.morphometry import measure_lesion

MIN_COUNTED_MM = 10
MIN_DETECTED_FRACTION = 0.3
MIN_TRUE_POSITIVE_FRACTION = 0.1


@dataclass(frozen=True)
class LesionScore:
    dice: float | None  # None if the reference has no lesions
    detected_count: int
    reference_count: int
    false_positive_count: int


def compute_coverages(reference, predicted, min_diameter_mm):
    """Return the predicted fraction of each reference lesion of at least `min_diameter_mm`."""
    coverages = []
    for box, lesion in iter_components(reference.array):
        mask = reference.crop(box).with_array(lesion)
        if measure_lesion(mask, mask, 1).diameter_mm >= min_diameter_mm:
            coverages.append(predicted[box][lesion].mean())
    return np.array(coverages)


def score_lesions(reference, predicted):
    """`reference` is a Volume and `predicted` an array on its grid, both boolean."""
    box = find_bounding_box(reference.array | predicted)
    if box is None:
        return LesionScore(None, 0, 0, 0)
    reference, predicted = reference.crop(box), predicted[box]
    coverages = compute_coverages(reference, predicted, MIN_COUNTED_MM)
    precisions = [reference.array[box][lesion].mean() for box, lesion in iter_components(predicted)]
    return LesionScore(
        compute_dice(reference.array, predicted) if reference.array.any() else None,
        int(np.count_nonzero(coverages >= MIN_DETECTED_FRACTION)),
        len(coverages),
        sum(precision < MIN_TRUE_POSITIVE_FRACTION for precision in precisions),
    )
