"""Active shape and appearance models: a point distribution model fitted to intensity profiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.interpolation import interpolate_points
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.methods.result import Result
from energyseg.segment.atlas.components import Atlas
from energyseg.segment.atlas.geometry import close_label_gaps
from energyseg.segment.atlas.intensity import saturate_intensities
from energyseg.segment.atlas.localisation import measure_atlases
from energyseg.segment.atlas.point_model import PointModel, Template, compute_principal_modes
from energyseg.solvers.snake.mesh import Mesh

# The sample spacing of the profiles at each level, in voxels.
LEVEL_STEPS = (1.5, 1.0)
STEPS_PER_LEVEL = 5
# In samples: half a profile's length, and the search range along the normal.
PROFILE_RADIUS, SEARCH_RADIUS = 6, 1
# Added to the profiles' variances, on the scale of saturated intensities.
MIN_VARIANCE = 1e-3
# The standard deviation of a landmark in samples, and that of an intensity under `appearance`.
LANDMARK_STD, APPEARANCE_STD = 3.0, 1.0
MAX_MODE_STDS = 3.0
# Steps beyond the model, for the detail that a few examples cannot span.
FREE_STEPS = 2


@dataclass(frozen=True)
class ProfileModel:
    """Each vertex's mean profile and inverse covariance, and the modes of all profiles together."""

    step_mm: float
    means: Array
    precisions: Array
    modes: Array

    @staticmethod
    def learn(
        atlases: Sequence[Atlas], shapes: Sequence[Array], template: Template, step_mm: float
    ) -> ProfileModel:
        profiles = np.array(
            [
                _sample_profiles(atlas.image, shape, template.compute_normals(shape) * step_mm, 0)
                for atlas, shape in zip(atlases, shapes, strict=True)
            ]
        )
        residuals = profiles - profiles.mean(axis=0)
        products = np.einsum("nva,nvb->vab", residuals, residuals) / len(profiles)
        # Neighbours share their covariances, because examples are few.
        covariances = np.tensordot(template.kernels[-1], products, 1)
        precisions = np.linalg.inv(covariances + MIN_VARIANCE * np.eye(profiles.shape[2]))
        modes = compute_principal_modes(profiles.reshape(len(profiles), -1))
        return ProfileModel(step_mm, profiles.mean(axis=0), precisions, modes)

    def search(self, image: Volume, vertices: Array, normals: Array) -> tuple[Array, float]:
        """Return each vertex's expected shift in mm, and the mean squared Mahalanobis distance."""
        samples = _sample_profiles(image, vertices, normals * self.step_mm, SEARCH_RADIUS)
        windows = np.lib.stride_tricks.sliding_window_view(samples, self.means.shape[1], axis=1)
        residuals = windows - self.means[:, None]
        costs = np.vecdot(residuals @ self.precisions, residuals)
        weights = np.exp((costs.min(axis=1, keepdims=True) - costs) / 2)
        shifts = weights @ np.arange(-SEARCH_RADIUS, SEARCH_RADIUS + 1) / weights.sum(axis=1)
        return shifts * self.step_mm, float(costs[:, SEARCH_RADIUS].mean())

    def linearise(self, image: Volume, vertices: Array, normals: Array, basis: Array) -> Array:
        """Return the (parameter + 1, sample) Jacobian and residual, outside the appearance modes.

        `basis` is each parameter's displacement of each vertex along its normal.
        """
        samples = _sample_profiles(image, vertices, normals * self.step_mm, 1)
        derivatives = (samples[:, 2:] - samples[:, :-2]) / (2 * self.step_mm)
        rows = np.vstack([basis[:, :, None] * derivatives, [self.means - samples[:, 1:-1]]])
        rows = rows.reshape(len(rows), -1)
        return rows - rows @ self.modes.T / np.square(self.modes).sum(axis=1) @ self.modes


def fit_active_shape(
    image: Volume, initial: Volume, atlases: Sequence[Atlas], appearance: bool, progress: Progress
) -> Result:
    """Fit the model of `atlases` to the normalised `image`, from the mask `initial`."""
    voxel_mm, radius_mm = measure_atlases(atlases)
    median = min(atlases, key=lambda item: abs(compute_equivalent_radius(item.labels) - radius_mm))
    template, shapes = Template.from_labels(median.labels), []
    for atlas in atlases:
        shapes.append(template.register_to(atlas.labels))
        progress(0.6 * len(shapes) / len(atlases))
    model = PointModel.learn(shapes)
    has_all_labels = set(np.unique(initial.array).tolist()) - {0} == set(template.values.tolist())
    start = template.register_to(initial) if has_all_labels else template.match_moments(initial)
    vertices, energies = model.project(start, MAX_MODE_STDS)[0], []
    for step_voxels in LEVEL_STEPS:
        profiles = ProfileModel.learn(atlases, shapes, template, step_voxels * voxel_mm)
        for _ in range(STEPS_PER_LEVEL):
            vertices, energy = _update_shape(image, vertices, template, model, profiles, False)
            energies.append(energy)
            progress(0.6 + 0.4 * len(energies) / (len(LEVEL_STEPS) + 1) / STEPS_PER_LEVEL, energy)
    if appearance:
        for _ in range(STEPS_PER_LEVEL):
            vertices = _update_shape(image, vertices, template, model, profiles, True)[0]
    for _ in range(FREE_STEPS):
        normals = template.compute_normals(vertices)
        shifts = profiles.search(image, vertices, normals)[0]
        vertices = vertices + template.kernels[-1] @ (shifts[:, None] * normals)
    labels = _rasterise_meshes(image, vertices, template)
    return Result(
        labels, tuple(energies), Stop.FIXED_STEPS, points=vertices, triangles=template.triangles
    )


def _update_shape(
    image: Volume,
    vertices: Array,
    template: Template,
    model: PointModel,
    profiles: ProfileModel,
    uses_appearance: bool,
) -> tuple[Array, float]:
    """Take one Gauss-Newton step in the pose and the mode weights, under their Gaussian prior."""
    vertices, weights, modes = model.project(vertices, MAX_MODE_STDS)
    normals, centred = template.compute_normals(vertices), vertices - vertices.mean(axis=0)
    size = np.sqrt(centred.var(axis=0).sum())
    # A unit of each pose parameter is a weak prior, of the size of the structure.
    translations = np.broadcast_to(size * np.eye(3)[:, None], (3, *centred.shape))
    generators = np.vstack([modes, translations, np.cross(np.eye(3)[:, None], centred), [centred]])
    basis = np.vecdot(generators, normals)
    shifts, energy = profiles.search(image, vertices, normals)
    if uses_appearance:
        rows = profiles.linearise(image, vertices, normals, basis) / APPEARANCE_STD
    else:
        rows = np.vstack([basis, shifts]) / (LANDMARK_STD * profiles.step_mm)
    gradient = rows[:-1] @ rows[-1] - np.append(weights, np.zeros(len(basis) - len(weights)))
    step = np.linalg.solve(rows[:-1] @ rows[:-1].T + np.eye(len(basis)), gradient)
    return model.project(vertices + np.tensordot(step, generators, 1), MAX_MODE_STDS)[0], energy


def _sample_profiles(image: Volume, vertices: Array, steps: Array, extra_count: int) -> Array:
    """Return (vertex, sample) intensities along `steps`, with `extra_count` more at each end."""
    offsets = np.arange(-PROFILE_RADIUS - extra_count, PROFILE_RADIUS + extra_count + 1)
    indices = image.grid.to_indices(vertices[:, None] + steps[:, None] * offsets[:, None])
    return saturate_intensities(interpolate_points(image.array, indices))


def _rasterise_meshes(image: Volume, vertices: Array, template: Template) -> Volume:
    labels = image.with_array(np.zeros(image.array.shape, template.values.dtype))
    triangles = template.triangles[:, :: 1 if np.linalg.det(image.grid.steps) > 0 else -1]
    indices, values = image.grid.to_indices(vertices), np.unique(template.values).tolist()
    for value in values:
        cells = np.ascontiguousarray(triangles[template.values[triangles[:, 0]] == value])
        labels.array[Mesh(indices, cells).rasterise(labels.array.shape)] = value
    close_label_gaps(labels, template.labels.array, values)
    return labels
