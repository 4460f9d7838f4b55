"""A thin-plate spline through pairs of points (Bookstein 1989)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import RBFInterpolator

from energyseg.core.errors import InputError
from energyseg.core.volume import Grid, Volume
from energyseg.image.transform import Transform
from energyseg.registration.pyramid import compute_isotropic_spacing

MAX_NODES = 200_000
# Points with a smaller standard deviation along a principal axis are coplanar or collinear.
MIN_STD_MM = 0.5


def fit_thin_plate_spline(
    fixed_points: ArrayLike | None, moving_points: ArrayLike | None, grid: Grid
) -> Transform:
    """Sample the spline over `grid`. For coplanar points it is constant along the normal."""
    fixed, moving = np.asarray(fixed_points), np.asarray(moving_points)
    if fixed_points is None or fixed.shape != moving.shape:
        raise InputError(
            "The landmarks model needs fixed_points and as many moving_points, in the same order."
        )
    centroid = fixed.mean(axis=0)
    _, singular_values, directions = np.linalg.svd(fixed - centroid, full_matrices=False)
    axes = directions[singular_values / np.sqrt(len(fixed)) > MIN_STD_MM].T
    if axes.shape[1] < 2:
        raise InputError("fixed_points lie on one line. Pass three or more non-collinear points.")
    positions = (fixed - centroid) @ axes
    if len(np.unique(positions.round(2), axis=0)) < len(fixed):
        raise InputError("Two fixed_points have the same position. Remove one of the pairs.")
    matrix = np.eye(4)
    matrix[:3, 3] = moving.mean(axis=0) - centroid
    spline = RBFInterpolator(positions, moving - fixed - matrix[:3, 3], kernel="thin_plate_spline")
    nodes = grid.with_spacing(max(grid.spacing.min(), compute_isotropic_spacing(grid, MAX_NODES)))
    ras = nodes.get_positions().reshape(-1, 3)
    displacements = spline((ras - centroid) @ axes).T.reshape(3, *nodes.shape)
    return Transform(matrix, Volume(displacements.astype(np.float32), nodes.affine))
