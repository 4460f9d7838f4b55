"""Robust fitting of a superquadric to points."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from energyseg.core.volume import Array
from energyseg.image.vectors import normalise_vectors

# An exponent of 1 is an ellipsoid; smaller is a box, larger an octahedron.
EXPONENT_LIMITS = (0.2, 1.9)
# The Cauchy scale of each stage, as a fraction of the points' radius.
LOSS_SCALES = (0.2, 0.03)
# Draws the parameters that few points leave undetermined towards the initial ellipsoid.
REGULARISATION = 0.01
MAX_EVALUATIONS = 40


@dataclass(frozen=True)
class Superquadric:
    """`axes` has the unit vectors as columns; `radii` are the semi-axes in mm."""

    centre: Array
    axes: Array
    radii: Array
    exponents: Array

    def compute_distances(self, points: Array) -> Array:
        """Return the radial distance |p| (1 - F^(-e1 / 2)), which is negative inside."""
        local, (e1, e2) = np.abs((points - self.centre) @ self.axes) + 1e-6, self.exponents
        x, y, z = (local / self.radii).T
        level = (x ** (2 / e2) + y ** (2 / e2)) ** (e2 / e1) + z ** (2 / e1)
        return np.linalg.norm(local, axis=1) * (1 - level ** (-e1 / 2))

    def compute_normals(self, points: Array) -> Array:
        steps = 1e-3 * self.radii.min() * np.eye(3)
        gradients = np.transpose(
            [self.compute_distances(points + s) - self.compute_distances(points - s) for s in steps]
        )
        return normalise_vectors(gradients)


def fit_superquadric(points: Array, is_ellipsoid: bool = False) -> Superquadric:
    """Start from the principal axes, with each of them as the z axis in turn."""
    mean = points.mean(axis=0)
    variances, principal_axes = np.linalg.eigh(np.cov(points.T))
    size = np.sqrt(variances.sum())
    # The parameters: shift (3), rotation (3), log radii (3) and log exponents (2).
    limits = np.array([[-np.inf, np.inf]] * 6 + [[-2, 2]] * 3 + [np.log(EXPONENT_LIMITS)] * 2).T

    def make_shape(parameters: Array, roll: int) -> Superquadric:
        shift, rotation, log_radii, log_exponents = np.split(parameters, [3, 6, 9])
        return Superquadric(
            mean + size * shift,
            np.roll(principal_axes, roll, axis=1) @ Rotation.from_rotvec(rotation).as_matrix(),
            np.roll(np.sqrt(3 * variances), roll) * np.exp(log_radii),
            np.ones(2) if is_ellipsoid else np.exp(log_exponents),
        )

    def compute_residuals(parameters: Array, roll: int) -> Array:
        distances = make_shape(parameters, roll).compute_distances(points) / size
        return np.append(distances, REGULARISATION * parameters)

    fits = []
    for roll in range(1 if is_ellipsoid else 3):
        parameters = np.zeros(limits.shape[1])
        for scale in LOSS_SCALES[: 1 if is_ellipsoid else None]:
            fit = least_squares(
                compute_residuals,
                parameters,
                bounds=limits,
                ftol=1e-4,
                loss="cauchy",
                f_scale=scale,
                max_nfev=MAX_EVALUATIONS,
                args=(roll,),
            )
            parameters = fit.x
        fits.append((fit.cost, make_shape(parameters, roll)))
    return min(fits, key=lambda item: item[0])[1]
