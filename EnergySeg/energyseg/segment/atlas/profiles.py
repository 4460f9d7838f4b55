"""Intensity and curvature priors (Leventon et al. 2000).

The level set function is a distance, so all intensities on a voxel's normal are evidence for its
distance to the contour. Each patch of the contour has its own table, because the surrounding
tissue varies with position.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Volume
from energyseg.image.derivatives import compute_gradient
from energyseg.image.distance import compute_signed_distance
from energyseg.image.interpolation import interpolate_points
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.statistics import subsample
from energyseg.segment.atlas.components import (
    CURVATURES,
    INTENSITY_BINS,
    TABLE_RADIUS,
    Atlas,
    Profile,
)
from energyseg.segment.atlas.geometry import get_active_axes, get_voxel_mm
from energyseg.segment.atlas.intensity import quantise_intensities
from energyseg.segment.atlas.sparse_labels import find_plane_boundaries
from energyseg.solvers.clustering import refine_k_means

# In steps along the normal: the sampled intensities, and the candidate distances to the contour.
PROFILE_RADIUS = 4
SEARCH_RADIUS = TABLE_RADIUS - PROFILE_RADIUS
SEARCH_STD = 2.0
# Adjacent intensities are correlated, so each log-likelihood is downweighted.
LIKELIHOOD_WEIGHT = 0.45
INTENSITY_BANDWIDTH_BINS = 0.8
CURVATURE_BANDWIDTH = 0.3
OUTLIER_PROBABILITY = 0.02
MAX_PATCHES = 150
POINTS_PER_PATCH = 15
# The weight of the whole contour's table in each patch's table, in points.
PSEUDOCOUNT = 10
# The weight of a position, in standard deviations of the structure, relative to a unit normal.
POSITION_WEIGHT = 1.5
MAX_POINTS = 5000
MAX_CLUSTERED_POINTS = 16_000
K_MEANS_ITERATIONS = 5
SIGMA_VOXELS = 1.0
MAX_DISTANCE_VOXELS = 7
# The half-width of the band that is sampled: one voxel on each side of the contour.
TRAINING_BAND_VOXELS = 0.75


@dataclass(frozen=True)
class Contour:
    """A mask's signed distance in mm, and the (3, k, j, i) outward unit normals."""

    distance: Volume
    normals: Array

    @staticmethod
    def from_mask(mask: Volume) -> Contour:
        limit_mm = MAX_DISTANCE_VOXELS * get_voxel_mm(mask.grid)
        distance = compute_signed_distance(mask.array, mask.spacing, limit_mm)
        gradient = compute_gradient(smooth_gaussian(distance, SIGMA_VOXELS, truncate=2))
        normals = gradient / (np.linalg.norm(gradient, axis=0) + 1e-6)
        return Contour(mask.with_array(distance), normals)

    def find_band(self, half_width_voxels: float) -> Array:
        half_width_mm = half_width_voxels * get_voxel_mm(self.distance.grid)
        return np.flatnonzero(np.abs(self.distance.array) < half_width_mm)

    def project(self, voxels: Array) -> tuple[Array, Array, Array]:
        """Return the voxels' array indices, their normals, and their nearest contour points."""
        indices = np.column_stack(np.unravel_index(voxels, self.distance.array.shape))
        normals = self.normals.reshape(3, -1)[:, voxels].T
        distances = self.distance.array.take(voxels)[:, None] / self.distance.spacing
        return indices, normals, indices - normals * distances

    def compute_curvatures(self, voxels: Array) -> Array:
        """Return the sum of the principal curvatures in 1/mm, which is positive on a sphere."""
        grid = self.distance.grid
        derivatives = (
            np.gradient(self.normals[n], grid.spacing[n], axis=n).take(voxels)
            for n in get_active_axes(grid.shape)
        )
        return np.sum(list(derivatives), axis=0)

    def compute_features(self, points: Array, normals: Array) -> Array:
        """Return each point's standardised position and its normal, along the RAS axes."""
        grid = self.distance.grid
        inside = subsample(np.flatnonzero(self.distance.array < 0), MAX_POINTS)
        interior = grid.to_ras(np.column_stack(np.unravel_index(inside, grid.shape)))
        std = interior.std(axis=0) + get_voxel_mm(grid)
        positions = (grid.to_ras(points) - interior.mean(axis=0)) / std
        directions = normals @ grid.directions
        return np.hstack([POSITION_WEIGHT * positions, directions]).astype(np.float32)


def learn_profile(atlases: Sequence[Atlas], step_mm: float) -> Profile:
    samples = []
    for atlas in atlases:
        contour = Contour.from_mask(atlas.labels.with_array(atlas.labels.array > 0))
        # Exclude the interpolated contour between labelled slices.
        voxels = (
            find_plane_boundaries(atlas)
            if len(atlas.planes)
            else contour.find_band(TRAINING_BAND_VOXELS)
        )
        voxels = subsample(voxels, MAX_POINTS)
        _, normals, points = contour.project(voxels)
        samples.append(
            (
                _sample_normals(atlas.image, points, normals, step_mm, TABLE_RADIUS),
                contour.compute_features(points, normals),
                contour.compute_curvatures(voxels) * step_mm,
            )
        )
    bins, features, curvatures = map(np.concatenate, zip(*samples, strict=True))
    patches = _cluster_features(features, min(MAX_PATCHES, len(features) // POINTS_PER_PATCH))
    shape = (len(patches) + 1, bins.shape[1], INTENSITY_BINS)
    rows = _assign_patches(features, patches)[:, None] * shape[1] + range(shape[1])
    counts = np.bincount((rows * INTENSITY_BINS + bins).ravel(), minlength=np.prod(shape))
    counts = ndimage.gaussian_filter1d(
        counts.reshape(shape).astype(float), INTENSITY_BANDWIDTH_BINS
    )
    counts += PSEUDOCOUNT * counts.sum(axis=0) / len(bins)
    tables = counts / counts.sum(axis=2, keepdims=True)
    half_bin = (CURVATURES[1] - CURVATURES[0]) / 2
    edges = np.append(CURVATURES - half_bin, CURVATURES[-1] + half_bin)
    histogram = np.histogram(curvatures.clip(-1, 1), edges)[0] / len(bins)
    return Profile(step_mm, tables.astype(np.float32), patches, histogram)


def compute_intensity_force(
    profile: Profile, image: Volume, contour: Contour, voxels: Array, uses_patches: bool
) -> Array:
    """Return P(inside) - P(outside) for each voxel."""
    indices, normals, points = contour.project(voxels)
    bins = _sample_normals(image, indices, normals, profile.step_mm, PROFILE_RADIUS)
    patches = profile.patches if uses_patches else profile.patches[:0]
    rows = _assign_patches(contour.compute_features(points, normals), patches) * INTENSITY_BINS
    logs = LIKELIHOOD_WEIGHT * np.log(profile.intensities + OUTLIER_PROBABILITY / INTENSITY_BINS)
    logs = logs.transpose(0, 2, 1).reshape(-1, logs.shape[1])
    distances = np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1, dtype=np.float32)
    scores = np.tile(-np.square(distances / SEARCH_STD) / 2, (len(voxels), 1))
    for n, column in enumerate(bins.T):
        scores += np.ascontiguousarray(logs[:, n : n + len(distances)]).take(rows + column, axis=0)
    posterior = np.exp(scores - scores.max(axis=1, keepdims=True))
    return -(posterior @ np.sign(distances)) / posterior.sum(axis=1)


def compute_target_curvatures(profile: Profile, curvatures: Array) -> Array:
    """Apply one mean-shift step on the Parzen estimate of the examples' curvatures, in 1/mm."""
    squares = np.square((CURVATURES[:, None] - CURVATURES) / CURVATURE_BANDWIDTH)
    weights = np.exp(-squares / 2) * profile.curvatures
    targets = weights @ CURVATURES / weights.sum(axis=1)
    return np.interp(curvatures * profile.step_mm, CURVATURES, targets) / profile.step_mm


def _sample_normals(
    image: Volume, points: Array, normals: Array, step_mm: float, radius: int
) -> Array:
    """Return the intensity bins at up to `radius` steps along each normal, in both directions."""
    steps = np.arange(-radius, radius + 1)[:, None] * step_mm / image.spacing
    indices = points[:, None] + normals[:, None] * steps
    return quantise_intensities(interpolate_points(image.array, indices))


def _assign_patches(features: Array, patches: Array) -> Array:
    if not len(patches):
        return np.zeros(len(features), np.intp)
    return 1 + (features @ patches.T - np.square(patches).sum(axis=1) / 2).argmax(axis=1)


def _cluster_features(features: Array, count: int) -> Array:
    centres = features[np.linspace(0, len(features) - 1, count).astype(int)]
    if count:
        sample = subsample(features, MAX_CLUSTERED_POINTS)
        clustering = refine_k_means(sample.T, np.ones(len(sample)), centres, K_MEANS_ITERATIONS)
        centres = clustering.classes.centres
    return centres.astype(np.float32)
