"""The results of the liver analysis as named, coded segments."""

from dataclasses import replace
from typing import Any

import numpy as np

from energyseg.core.volume import Array, find_bounding_box
from energyseg.io import Segmentation
from energyseg.liver.findings import LIVER_LABEL, Findings
from energyseg.liver.report.terminology import (
    COUINAUD_SEGMENTS,
    LIVER_SEGMENT,
    VEIN_SEGMENTS,
    make_lesion_segment,
)


def build_segmentation(findings: Findings) -> Segmentation:
    """Return the liver, including its lesions, and a segment for each lesion in a second layer."""
    structures = findings.structures.array
    lesions = [make_lesion_segment(lesion.number) for lesion in findings.lesions]
    dtype = np.min_scalar_type(max((segment.value for segment in lesions), default=LIVER_LABEL))
    layers = _allocate_layers(2 if lesions else 1, structures.shape, dtype)
    if box := find_bounding_box(structures):
        labels = structures[box]
        layers[0][box] = labels > 0
        if lesions:
            layers[1][box] = labels * (labels > LIVER_LABEL)
    volume = findings.structures.with_array(layers if lesions else layers[0])
    return Segmentation(volume, (LIVER_SEGMENT, *lesions))


def build_anatomy(findings: Findings) -> Segmentation:
    """Return the Couinaud segments, and the veins in a second layer, with standard codes."""
    layers = _allocate_layers(2, findings.couinaud.array.shape, np.dtype(np.uint8))
    for layer, labels in zip(layers, (findings.couinaud, findings.veins), strict=True):
        if box := find_bounding_box(labels.array):
            layer[box] = labels.array[box]
    veins = (replace(segment, layer=1) for segment in VEIN_SEGMENTS)
    return Segmentation(findings.couinaud.with_array(layers), (*COUINAUD_SEGMENTS, *veins))


def _allocate_layers(count: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The layer axis varies fastest in the file; this memory order avoids a slow transpose."""
    return np.moveaxis(np.zeros((*shape, count), dtype), -1, 0)
