"""The initial curve or surface of a snake, and the grid on which it evolves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Box, Grid, Volume, get_nonzero_box
from energyseg.image.orientation import reorient_to_canonical
from energyseg.image.resample import resample
from energyseg.solvers.snake.mesh import Mesh, compute_signed_area, extract_surface, resample_curve

MAX_GRID_VOXELS = 700_000
CLICK_RADIUS_VOXELS = 3.0
# Points may deviate from their plane by this fraction of their extent, or by half a voxel.
PLANARITY_TOLERANCE = 0.05
# An image axis that is more parallel to a curve's normal does not set the curve's resolution.
MAX_IN_PLANE_COSINE = 0.99
# Nearly isotropic voxels count as axial slices.
AXIS_PREFERENCE = (1.05, 1.0, 1.0)


@dataclass(frozen=True)
class InitialContour:
    """`points` are a curve's vertices or, for a surface, the corners of `mask`, in RAS mm."""

    points: Array
    # Orthonormal rows. For a curve, the first is the normal of its plane.
    directions: Array
    closed: bool = True
    mask: Volume | None = None

    def make_grid(self, image: Grid, margin_mm: float) -> tuple[Grid, Array]:
        """Return an isotropic grid around the contour, and the faces that `image` extends past."""
        coordinates = self.points @ self.directions.T
        corners = image.get_corners() @ self.directions.T
        image_low, image_high = corners.min(axis=0), corners.max(axis=0)
        low = (coordinates.min(axis=0) - margin_mm).clip(image_low, image_high)
        high = (coordinates.max(axis=0) + margin_mm).clip(image_low, image_high)
        is_expandable = np.stack([low > image_low, high < image_high])
        spacing = max(image.spacing.min(), np.cbrt(np.prod(high - low) / MAX_GRID_VOXELS))
        if self.mask is None:
            low[0] = high[0] = coordinates[:, 0].mean()
            is_expandable[:, 0] = False
            is_in_plane = (
                np.abs(image.steps @ self.directions[0]) < MAX_IN_PLANE_COSINE * image.spacing
            )
            spacing = image.spacing[is_in_plane].min()
        # Align with the image's voxel centres, so that interpolation does not blur.
        origin = image_low + np.floor((low - image_low) / spacing + 1e-6) * spacing
        origin[0] = low[0] if self.mask is None else origin[0]
        shape = np.ceil((high - origin) / spacing - 1e-6).astype(int) + 1
        grid = Grid.from_steps(shape, self.directions * spacing, origin @ self.directions)
        return grid, is_expandable

    def make_mesh(self, grid: Grid) -> Mesh | None:
        if self.mask is not None:
            coverage = resample(self.mask, grid, fill_value=0).array
            return extract_surface(coverage > coverage.max() / 2)
        return resample_curve(grid.to_indices(self.points) * [0, 1, 1], self.closed)


def make_initial_contour(
    image: Volume, points: ArrayLike | None, mask: Volume | None, closed: bool
) -> InitialContour:
    if points is not None and mask is None:
        return make_initial_curve(image, np.asarray(points), closed)
    if mask is None or points is not None:
        raise InputError("snake needs either points, for a curve, or initial, for a surface.")
    if not closed:
        raise InputError("closed=False has no effect with initial. Pass points for an open curve.")
    mask = reorient_to_canonical(mask)
    crop = mask.crop(get_nonzero_box(mask.array))
    if min(crop.array.shape) > 1:
        padded = mask.crop(get_nonzero_box(mask.array, 2))
        return InitialContour(crop.grid.get_corners(), mask.grid.directions, mask=padded)

    from skimage.measure import find_contours  # slow to import

    axis = int(np.argmin(crop.array.shape))
    vertices = max(find_contours(np.pad(crop.array.squeeze(axis), 1), 0.5), key=len) - 1
    return make_initial_curve(mask, crop.grid.to_ras(np.insert(vertices, axis, 0, axis=1)), True)


def make_initial_curve(image: Volume, points: Array, closed: bool) -> InitialContour:
    """Return a curve through `points`. If `closed`, a centre or a diameter gives a circle."""
    grid = reorient_to_canonical(image).grid
    indices = grid.to_indices(points)
    if not ((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=1).any():
        raise InputError("No point lies inside the image. Check that points are in RAS mm.")
    directions = _fit_plane(grid, points, np.ptp(indices, axis=0))
    extent = float(np.linalg.norm(np.ptp(points, axis=0)))
    if not closed and extent < grid.spacing.min():
        raise InputError("An open curve needs at least two points, a voxel or more apart.")
    if closed and abs(compute_signed_area(points @ directions.T)) < grid.spacing.min() ** 2:
        radius = max(extent / 2, CLICK_RADIUS_VOXELS * grid.spacing.min())
        angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ directions[1:]
        points = points.mean(axis=0) + radius * circle
    return InitialContour(points, directions, closed)


def get_box_around_points(grid: Grid, points: Array) -> Box:
    """Return a non-empty box of `grid` that covers the RAS `points` with a margin."""
    indices = grid.to_indices(points)
    low = np.clip(indices.min(axis=0) - 1, 0, np.array(grid.shape) - 1).astype(int)
    high = np.clip(indices.max(axis=0) + 3, low + 1, grid.shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def _fit_plane(grid: Grid, points: Array, extent_voxels: Array) -> Array:
    """Return the normal and two axes of the plane of `points`, preferring the planes of `grid`."""
    is_normal = (extent_voxels < 0.5) | (np.array(grid.shape) == 1)
    if is_normal.any():
        # A click or a line lies in several planes: choose the acquisition plane.
        thickness = np.where(np.array(grid.shape) == 1, np.inf, grid.spacing * AXIS_PREFERENCE)
        axis = int(np.argmax(np.where(is_normal, thickness, 0)))
        return np.roll(grid.directions, -axis, axis=0)
    centred = points - points.mean(axis=0)
    _, variances, basis = np.linalg.svd(centred.T @ centred)
    if variances[1] < 1e-6 * variances[0]:
        raise InputError("Points on an oblique line define no plane. Add a point off the line.")
    deviation = np.abs(centred @ basis[2]).max()
    if deviation > max(PLANARITY_TOLERANCE * np.ptp(centred @ basis[0]), grid.spacing.max() / 2):
        raise InputError(
            f"The points deviate {deviation:.1f} mm from one plane. Place them in one slice view, "
            "or pass a mask as initial to fit a surface."
        )
    return basis[[2, 0, 1]]
