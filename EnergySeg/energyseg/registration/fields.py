"""Displacement fields: (3, k, j, i) Volumes of RAS mm."""

import itertools

import numpy as np

from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.resample import resample
from energyseg.image.warp import displace_arrays
from energyseg.registration.pyramid import dilate_with_cube, smooth_binomial

MIN_JACOBIAN = 0.1
MAX_LOCAL_SMOOTHINGS, SHRINK_FACTOR = 30, 0.9
INVERSION_ITERATIONS = 2


def make_node_grid(grid: Grid, cell_shape: Array) -> Grid:
    """Return the centres of the cells of `cell_shape` voxels that tile `grid`."""
    shape = np.array(grid.shape)
    origin = grid.to_ras((np.minimum(shape, cell_shape) - 1) / 2)
    return Grid.from_steps(-(-shape // cell_shape), grid.steps * cell_shape[:, None], origin)


def resample_field(field: Volume | None, grid: Grid) -> Volume:
    """Return `field` on `grid`. None is the zero field."""
    if field is None:
        return Volume(np.zeros((3, *grid.shape), np.float32), grid.affine)
    components = [resample(field.with_array(array), grid).array for array in field.array]
    return Volume(np.stack(components), grid.affine)


def to_voxels(vectors: Array, grid: Grid) -> Array:
    """Convert RAS vectors, with components on the first axis, to (k, j, i) voxels of `grid`."""
    return np.einsum("ab,a...->b...", np.linalg.inv(grid.steps).astype(np.float32), vectors)


def to_mm(vectors: Array, grid: Grid) -> Array:
    return np.einsum("ab,a...->b...", grid.steps.astype(np.float32), vectors)


def compose_fields(first: Volume, second: Volume) -> Volume:
    """Return the field that applies `first` and then `second`, which have the same grid."""
    displaced = displace_arrays(second.array, to_voxels(first.array, first.grid))
    return first.with_array(first.array + displaced)


def invert_field(field: Volume) -> Volume:
    """Approximate the inverse of a small displacement by fixed-point iteration."""
    inverse = field.with_array(-field.array)
    for _ in range(INVERSION_ITERATIONS):
        inverse = inverse.with_array(inverse.array - compose_fields(inverse, field).array)
    return inverse


def compute_determinants(m: Array) -> Array:
    """For 3x3 matrices on the first two axes; much faster than one LAPACK call per matrix."""
    x, y, z = (m[1, a - 2] * m[2, a - 1] - m[1, a - 1] * m[2, a - 2] for a in range(3))
    return m[0, 0] * x + m[0, 1] * y + m[0, 2] * z


def compute_min_jacobians(field: Volume) -> Array:
    """Return each node's minimum Jacobian determinant over its eight adjacent cells."""
    displacements, one_sided = to_voxels(field.array, field.grid), []
    for axis in range(3):
        padding = [(int(n == axis + 1),) * 2 for n in range(4)]
        edges = np.diff(np.pad(displacements, padding, "edge"), axis=axis + 1)
        edges[axis] += 1
        one_sided.append([np.delete(edges, end, axis + 1) for end in (0, -1)])
    corners = itertools.product(*one_sided)
    return np.min([compute_determinants(np.array(corner)) for corner in corners], axis=0)


def compute_rms_strain(field: Volume) -> float:
    """Return the root mean square Frobenius norm of the displacement's gradient."""
    gradients = (np.diff(field.array, axis=n + 1) / field.spacing[n] for n in range(3))
    return float(np.sqrt(sum(3 * np.square(item).mean() for item in gradients if item.size)))


def remove_folding(field: Volume) -> Volume:
    """Smooth where the Jacobian is below `MIN_JACOBIAN`; if that fails, scale the field down."""
    for iteration in itertools.count():
        folded = compute_min_jacobians(field) < MIN_JACOBIAN
        if not folded.any():
            break
        smoothed = list(map(smooth_binomial, field.array))
        array = np.where(dilate_with_cube(folded, 1), smoothed, field.array)
        field = field.with_array(
            array if iteration < MAX_LOCAL_SMOOTHINGS else SHRINK_FACTOR * array
        )
    return field


def extend_field(field: Volume, grid: Grid) -> Volume:
    """Replicate the border until the field covers `grid` with a margin of one node."""
    nodes = field.grid
    corners = nodes.to_indices(grid.get_corners())
    before = np.ceil(1 - corners.min(axis=0)).clip(0).astype(int)
    after = np.ceil(corners.max(axis=0) + 2 - nodes.shape).clip(0).astype(int)
    array = np.pad(field.array, [(0, 0), *zip(before, after, strict=True)], "edge")
    extended = Grid.from_steps(array.shape[1:], nodes.steps, nodes.to_ras(-before))
    return Volume(array, extended.affine)
