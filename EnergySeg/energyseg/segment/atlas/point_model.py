"""A point distribution model: meshes with corresponding vertices, and their principal modes.

Vertices are (n, 3) in RAS mm. The meshes of all labels are concatenated, which couples them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.derivatives import compute_gradient
from energyseg.image.distance import compute_signed_distance
from energyseg.image.interpolation import interpolate_points
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.vectors import normalise_vectors
from energyseg.methods.memory import require_memory
from energyseg.segment.surfaces.solve import extract_zero_level

# The template's vertex spacing, as a fraction of the structure's radius.
VERTEX_SPACING_RADII = 0.14
SIGMA_VOXELS = 0.7
AFFINE_STEPS = 6
# The kernel widths of the non-rigid steps, in vertex spacings.
KERNEL_WIDTHS = (4.0, 2.0, 1.0)
STEPS_PER_KERNEL = 3
MIN_MODE_VARIANCE = 1e-8
BYTES_PER_VERTEX_PAIR = 20
PROCRUSTES_ITERATIONS = 3


@dataclass(frozen=True)
class Template:
    """One example's meshes. `values` is the label of each vertex."""

    vertices: Array
    triangles: Array
    values: Array
    labels: Volume
    spacing_mm: float
    # Row-normalised Gaussian weights between vertices, for each of KERNEL_WIDTHS.
    kernels: tuple[Array, ...]

    @staticmethod
    def from_labels(labels: Volume) -> Template:
        spacing_mm = VERTEX_SPACING_RADII * compute_equivalent_radius(labels)
        parts: list[tuple[Array, Array, Array]] = []
        for value in np.unique(labels.array[labels.array > 0]):
            field = _compute_label_distance(labels, labels.array == value)
            step_mm = max(min(spacing_mm, -field.array.min()), field.spacing.min())
            coarse = resample(field, field.grid.with_spacing(step_mm))
            if coarse.array.min() > -0.01 * step_mm:  # a sheet that smoothing has removed
                coarse = labels.with_array(np.where(labels.array == value, -1.0, 1.0))
            vertices, triangles = extract_zero_level(coarse)
            first = sum(len(part[0]) for part in parts)
            parts.append((vertices, triangles + first, np.full(len(vertices), value)))
        vertices, triangles, values = map(np.concatenate, zip(*parts, strict=True))
        require_memory(
            BYTES_PER_VERTEX_PAIR * len(vertices) ** 2,
            "The mesh",
            "Use shape-prior for thin structures.",
        )
        squares = cdist(vertices, vertices, "sqeuclidean").astype(np.float32) / spacing_mm**2
        kernels = (np.exp(-(squares / (2 * width**2)).clip(0, 30)) for width in KERNEL_WIDTHS)
        normalised = tuple(kernel / kernel.sum(axis=1, keepdims=True) for kernel in kernels)
        return Template(vertices, triangles, values, labels, spacing_mm, normalised)

    def compute_normals(self, vertices: Array) -> Array:
        a, b, c = vertices[self.triangles.T]
        normals = np.zeros_like(vertices)
        np.add.at(normals, self.triangles, np.cross(b - a, c - a)[:, None])
        return normalise_vectors(normals)

    def match_moments(self, labels: Volume) -> Array:
        """Return the vertices under the affine map that matches the centroid and the covariance."""
        (source_mean, source_root), (mean, root) = map(_compute_moments, (self.labels, labels))
        return (self.vertices - source_mean) @ np.linalg.solve(source_root, root) + mean

    def register_to(self, labels: Volume) -> Array:
        """Return the vertices warped onto the boundaries of `labels`, which has the same values."""
        vertices = self.match_moments(labels)
        fields = {v: _compute_label_distance(labels, labels.array == v) for v in set(self.values)}
        gradients = {v: compute_gradient(field.array, field.spacing) for v, field in fields.items()}

        def compute_projection_steps() -> Array:
            steps = np.zeros(vertices.shape, np.float32)
            for value, field in fields.items():
                indices = field.grid.to_indices(vertices[self.values == value])
                distances, *gradient = (
                    interpolate_points(array, indices) for array in (field.array, *gradients[value])
                )
                steps[self.values == value] = -(distances * gradient).T @ field.grid.directions
            return steps

        for _ in range(AFFINE_STEPS):
            design = np.column_stack([vertices, np.ones(len(vertices))])
            vertices += design @ np.linalg.lstsq(design, compute_projection_steps())[0]
        for kernel in self.kernels:
            for _ in range(STEPS_PER_KERNEL):
                vertices += kernel @ compute_projection_steps()
        return self._restore_volumes(vertices + compute_projection_steps(), labels)

    def _restore_volumes(self, vertices: Array, labels: Volume) -> Array:
        """Offset each mesh to its label's volume, which smoothing and flat triangles reduce."""
        a, b, c = vertices[self.triangles.T] - vertices.mean(axis=0)
        values, area_vectors = self.values[self.triangles[:, 0]], np.cross(b - a, c - a) / 2
        areas = np.bincount(values, np.linalg.norm(area_vectors, axis=1)).clip(1e-9)
        volumes = np.bincount(values, np.vecdot(a, area_vectors) / 3)
        expected = np.bincount(labels.array.ravel()) * labels.grid.voxel_ml * 1000
        offsets = ((expected - volumes) / areas).clip(-self.spacing_mm, self.spacing_mm)
        return vertices + offsets[self.values, None] * self.compute_normals(vertices)


@dataclass(frozen=True)
class PointModel:
    """`modes` is (mode, vertex, 3), each scaled to one standard deviation."""

    mean: Array
    modes: Array

    @staticmethod
    def learn(shapes: Sequence[Array]) -> PointModel:
        """Generalised Procrustes analysis, and PCA in the tangent space of the mean."""
        mean = shapes[0] - shapes[0].mean(axis=0)
        size = np.mean([np.linalg.norm(shape - shape.mean(axis=0)) for shape in shapes])
        for _ in range(PROCRUSTES_ITERATIONS):
            mean *= size / np.linalg.norm(mean)
            aligned = np.array([_remove_pose(mean, shape) for shape in shapes])
            mean = aligned.mean(axis=0)
        modes = compute_principal_modes(aligned.reshape(len(shapes), -1))
        return PointModel(mean, modes.reshape(-1, *mean.shape))

    def project(self, vertices: Array, max_stds: float) -> tuple[Array, Array, Array]:
        """Return the nearest plausible shape, its mode weights, and its modes in its pose."""
        flat = self.modes.reshape(len(self.modes), self.mean.size)
        weights = flat @ (_remove_pose(self.mean, vertices) - self.mean).ravel() / (flat**2).sum(1)
        weights = weights.clip(-max_stds, max_stds)
        matrix = _fit_pose(self.mean, vertices)
        shape = (self.mean + np.tensordot(weights, self.modes, 1)) @ matrix
        return shape + vertices.mean(axis=0), weights, self.modes @ matrix


def compute_principal_modes(samples: Array) -> Array:
    """Return the principal components of the rows, each scaled to one standard deviation."""
    _, singular_values, directions = np.linalg.svd(
        samples - samples.mean(axis=0), full_matrices=False
    )
    stds = singular_values / np.sqrt(max(1, len(samples) - 1))
    return (directions * stds[:, None])[stds**2 > MIN_MODE_VARIANCE]


def _fit_pose(mean: Array, shape: Array) -> Array:
    """Return the scaled rotation M for which `mean` @ M is closest to the centred `shape`."""
    left, singular_values, right = np.linalg.svd(mean.T @ (shape - shape.mean(axis=0)))
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    return (left * signs) @ right * (singular_values @ signs) / np.square(mean).sum()


def _remove_pose(mean: Array, shape: Array) -> Array:
    return (shape - shape.mean(axis=0)) @ np.linalg.pinv(_fit_pose(mean, shape))


def _compute_moments(labels: Volume) -> tuple[Array, Array]:
    """Return the centroid, and the symmetric square root of the covariance."""
    points = labels.grid.to_ras(np.argwhere(labels.array))
    variances, axes = np.linalg.eigh(np.cov(points.T, ddof=0))
    stds = np.sqrt(variances + labels.spacing.min() ** 2 / 12)
    return points.mean(axis=0), axes * stds @ axes.T


def _compute_label_distance(labels: Volume, mask: Array) -> Volume:
    """Return the smoothed signed distance, on a grid that is padded so that the surface closes."""
    box = get_nonzero_box(mask)
    radius_mm = compute_equivalent_radius(labels.with_array(mask))
    padding = int(radius_mm / 2 / labels.spacing.min()) + 3
    distance = compute_signed_distance(np.pad(mask[box], padding), labels.spacing, radius_mm)
    grid = labels.grid.crop(box).shift([-padding] * 3)
    return Volume(smooth_gaussian(distance, SIGMA_VOXELS, truncate=2), grid.affine)
