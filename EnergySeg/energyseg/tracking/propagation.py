"""Propagation of the reference frame's labels to another frame, with contour refinement."""

import numpy as np

from energyseg.core.volume import (
    Array,
    Grid,
    Volume,
    expand_box,
    find_bounding_box,
    get_nonzero_box,
)
from energyseg.image.distance import compute_signed_distance
from energyseg.image.warp import sample_transformed
from energyseg.registration import fields
from energyseg.segment.level_set.refinement import refine_contour

# In voxels of the finest axis.
MAX_SHIFT_VOXELS = 3.0
RADIUS_VOXELS = 8.0
# A larger value would shrink a small lesion in every frame except the reference.
SMOOTHNESS_VOXELS = 0.15
DISTANCE_PENALTY_VOXELS = 1.2
ITERATIONS = 2


class LabelPropagator:
    """Stores each label as a signed distance, which allows sub-voxel displacements."""

    def __init__(self, image: Volume, labels: Volume) -> None:
        self._image = image.with_array(np.ascontiguousarray(image.array, np.float32))
        self._voxel_mm = image.grid.min_spacing_mm
        self._band_mm = max(2 * MAX_SHIFT_VOXELS * self._voxel_mm, float(image.spacing.max()))
        self._band_voxels = self._band_mm / image.spacing
        values = np.unique(labels.array[labels.array > 0]).tolist()
        self._distances = {value: self._compute_distance(labels.array == value) for value in values}
        self._union = self._compute_distance(labels.array > 0) if len(values) > 1 else None

    def propagate(self, frame: Volume, field: Volume, labels: Array) -> float:
        """Fill `labels`. Return the correlation of `frame` with the reference near the contours."""
        grid = frame.grid
        min_phi = np.zeros(grid.shape, np.float32)
        if self._union is not None:
            # Labels are refined independently, which must not open gaps between them.
            min_phi[_warp(self._union, field, grid) < -self._voxel_mm] = np.inf
        max_shift = np.abs(fields.to_voxels(field.array, grid)).max(axis=(1, 2, 3))
        samples = [np.zeros((2, 0), np.float32)]
        for value, distance in self._distances.items():
            box = expand_box(grid.get_enclosing_box(distance.grid), max_shift, grid.shape)
            phi = _warp(distance, field, grid.crop(box))
            if (inner := find_bounding_box(phi < 0, self._band_voxels)) is None:
                continue
            observed = frame.crop(box).crop(inner)
            expected, initial = _warp(self._image, field, observed.grid), phi[inner]
            # Subtracting the force in `expected` preserves the offset of a contour that was drawn
            # off the edge, as around a papillary muscle.
            refined = refine_contour(
                observed,
                observed.with_array(initial),
                radius_mm=RADIUS_VOXELS * self._voxel_mm,
                smoothness_mm=SMOOTHNESS_VOXELS * self._voxel_mm,
                max_shift_mm=MAX_SHIFT_VOXELS * self._voxel_mm,
                distance_penalty=1 / (DISTANCE_PENALTY_VOXELS * self._voxel_mm),
                reference=observed.with_array(expected),
                iterations=ITERATIONS,
            ).phi
            labels[box][inner][refined < min_phi[box][inner]] = value
            np.minimum(min_phi[box][inner], refined, out=min_phi[box][inner])
            band = np.abs(initial) < self._band_mm
            samples.append(np.array([observed.array[band], expected[band]]))
        pairs = np.concatenate(samples, axis=1)
        if not pairs.size or not np.ptp(pairs, axis=1).all():
            return 0.0
        return float(np.corrcoef(*pairs)[0, 1])

    def _compute_distance(self, mask: Array) -> Volume:
        crop = self._image.with_array(mask).crop(get_nonzero_box(mask, self._band_voxels))
        return crop.with_array(compute_signed_distance(crop.array, crop.spacing, self._band_mm))


def _warp(volume: Volume, field: Volume, grid: Grid) -> Array:
    return sample_transformed(np.eye(4), field, volume, grid)[0]
