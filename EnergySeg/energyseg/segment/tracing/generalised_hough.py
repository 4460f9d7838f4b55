"""The generalised Hough transform of a template mask.

A pose is the centre's three indices on the search grid, then scale steps and rotation steps.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Grid, Volume, get_nonzero_box
from energyseg.image.resample import resample, resample_labels
from energyseg.methods.result import Result
from energyseg.segment.snake.initial_contour import get_box_around_points
from energyseg.segment.tracing.accumulators import (
    MIN_SUPPORT,
    POLARITY_SIGNS,
    SEARCH_SIGMA_VOXELS,
    FftAccumulator,
    compute_edge_votes,
)
from energyseg.segment.tracing.slices import SliceStack, compute_smoothed_gradient
from energyseg.solvers.coarse_to_fine import make_coarse_grid

# The search grid limits both the template's radius and the image's size.
MAX_RADIUS_VOXELS, MAX_SEARCH_VOXELS = 45, 1_000_000
SCALE_STEP, ROTATION_STEP_DEGREES = 1.1, 10
MIN_BOUNDARY_GRADIENT = 1e-4
REFINEMENT_STEPS = (0.5, 0.25, 0.125)
# With more points than this, noise averages out and the edge threshold falls, down to a factor.
SMALL_TEMPLATE_POINTS, MIN_THRESHOLD_FACTOR = 150, 0.35
# A large object's neighbours are seldom all darker or all brighter, so it needs less support.
MIN_LARGE_TEMPLATE_SUPPORT = 0.3


@dataclass(frozen=True)
class _Template:
    """Boundary points as (axis, n) mm from the centre along `grid`, and their inward normals."""

    offsets: Array
    normals: Array
    grid: Grid

    @classmethod
    def from_mask(
        cls, mask: Volume, centre: Array, radius_mm: float, grid: Grid, axes: Array
    ) -> Self:
        radius = (np.ceil(radius_mm / grid.spacing).astype(int) + 3) * axes
        local_grid = Grid.from_steps(2 * radius + 1, grid.steps, centre - radius @ grid.steps)
        # NaN excludes the boundary where the image border truncates the mask.
        normals = _compute_gradient_per_mm(resample(mask, local_grid, fill_value=np.nan), 0, axes)
        normals[:, np.isnan(normals).any(axis=0)] = 0
        norms = np.linalg.norm(normals, axis=0)
        is_boundary = norms > max(norms.max() / 4, MIN_BOUNDARY_GRADIENT / grid.spacing.min())
        if not is_boundary.any():
            raise InputError("initial has no boundary inside the image. Draw a smaller shape.")
        offsets = (np.argwhere(is_boundary) - radius) * grid.spacing
        return cls(offsets.T, normals[:, is_boundary] / norms[is_boundary].sum(), grid)

    def transform(self, scale_steps: float, rotation_steps: float) -> tuple[Array, Array]:
        """Return the offsets in voxels, and the normals."""
        rotation = _make_rotation(rotation_steps)
        offsets = SCALE_STEP**scale_steps * rotation @ self.offsets
        return offsets / self.grid.spacing[:, None], rotation @ self.normals

    def compute_support(self, votes: Array, pose: Array) -> float:
        offsets, normals = self.transform(*pose[3:])
        indices = offsets + pose[:3, None]
        samples = [ndimage.map_coordinates(component, indices, order=1) for component in votes]
        return float((normals * samples).sum())


def find_shape(
    image: Volume,
    initial: Volume,
    mask: Volume | None,
    polarity: str,
    resize_percent: float,
    rotation_degrees: float,
    progress: Progress,
) -> Result:
    stack, shape = SliceStack.from_image(image, mask), initial.crop(get_nonzero_box(initial.array))
    directions = stack.image.grid.directions
    axes, corners = np.array([min(shape.array.shape) > 1, True, True]), shape.grid.get_corners()
    if not axes[0] and np.ptp(corners @ directions[0]) > stack.image.spacing[0] / 2:
        raise InputError("A planar initial must lie in the plane of the slices. Draw it there.")
    centre = shape.grid.to_ras(ndimage.center_of_mass(shape.array))
    radius_mm = float(np.linalg.norm(corners - centre, axis=1).max())
    coarse_spacing = make_coarse_grid(stack.image.grid, MAX_SEARCH_VOXELS).spacing
    grid = stack.image.grid.with_spacing(np.maximum(coarse_spacing, radius_mm / MAX_RADIUS_VOXELS))
    template = _Template.from_mask(initial, centre, radius_mm, grid, axes)
    threshold_factor = np.sqrt(SMALL_TEMPLATE_POINTS / template.offsets.shape[1])
    threshold_factor = float(np.clip(threshold_factor, MIN_THRESHOLD_FACTOR, 1))
    gradient = _compute_gradient_per_mm(resample(stack.image, grid), SEARCH_SIGMA_VOXELS, axes)
    votes = compute_edge_votes(gradient, threshold_factor)

    max_scale_steps = np.emath.logn(SCALE_STEP, 1 + resize_percent / 100)
    limits = np.array([max_scale_steps, rotation_degrees / ROTATION_STEP_DEGREES])
    sign, pose = _search_poses(
        template, votes, stack.resample_mask(grid), limits, polarity, progress
    )
    compute_support = partial(template.compute_support, sign * votes)
    moves = np.eye(5)[[*axes, True, True]]
    for step in REFINEMENT_STEPS:
        previous = None
        while pose is not previous:
            neighbours = [pose, *(pose + step * moves), *(pose - step * moves)]
            allowed = (other for other in neighbours if (np.abs(other[3:]) <= limits).all())
            previous, pose = pose, max(allowed, key=compute_support)
    support, supports = compute_support(pose), [MIN_LARGE_TEMPLATE_SUPPORT, MIN_SUPPORT]
    if support < np.interp(threshold_factor, [MIN_THRESHOLD_FACTOR, 1], supports):
        raise InputError(
            f"The shape was not found. Increase resize ({resize_percent:g}%) or turn "
            f"({rotation_degrees:g} degrees), or enlarge any ROI."
        )

    scale, position = float(SCALE_STEP ** pose[3]), grid.to_ras(pose[:3])
    matrix = directions.T @ _make_rotation(pose[4]) @ np.diag(np.where(axes, scale, 1)) @ directions
    origin = position + matrix @ (shape.affine[:3, 3] - centre)
    posed = Grid.from_steps(shape.array.shape, shape.grid.steps @ matrix.T, origin)
    labels = np.zeros(image.array.shape, np.uint8)
    box = get_box_around_points(image.grid, posed.get_corners())
    labels[box] = resample_labels(Volume(shape.array, posed.affine), image.grid.crop(box)).array
    if mask is not None:
        labels *= mask.array
    estimates = {
        "Shift (mm)": float(np.linalg.norm(position - centre)),
        "Size (%)": 100 * scale,
        "Turn (degrees)": float(abs(pose[4]) * ROTATION_STEP_DEGREES),
        "Edge support (%)": 100 * support,
    }
    return Result(image.with_array(labels), stop=Stop.CONVERGED, found=estimates)


def _search_poses(
    template: _Template,
    votes: Array,
    inside: Array,
    limits: Array,
    polarity: str,
    progress: Progress,
) -> tuple[int, Array]:
    """Return the sign and the pose with maximum support. `limits` bound scale and rotation."""
    ranges = (np.linspace(-limit, limit, 2 * int(np.ceil(limit)) + 1) for limit in limits)
    variants = list(itertools.product(*ranges))
    radii = [np.abs(template.transform(*variant)[0]).max(axis=1) for variant in variants]
    accumulator, peaks = FftAccumulator.from_votes(votes, np.ceil(np.max(radii, axis=0))), []
    for index, variant in enumerate(variants):
        progress(index / len(variants))
        supports = accumulator.compute_support(*template.transform(*variant)) * inside
        for sign in POLARITY_SIGNS[polarity]:
            centre = np.unravel_index(np.argmax(sign * supports), supports.shape)
            peaks.append((sign * supports[centre], sign, (*centre, *variant)))
    _, sign, pose = max(peaks)
    return sign, np.array(pose)


def _compute_gradient_per_mm(image: Volume, sigma_voxels: float, axes: Array) -> Array:
    scales = (axes / image.spacing).astype(np.float32)[:, None, None, None]
    return compute_smoothed_gradient(image.array, sigma_voxels * axes) * scales


def _make_rotation(steps: float) -> Array:
    return Rotation.from_euler("x", steps * ROTATION_STEP_DEGREES, degrees=True).as_matrix()
