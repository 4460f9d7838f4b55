"""Orthogonal grids, and the canonical axis order."""

from functools import lru_cache

import numpy as np

from energyseg.core.volume import ORTHOGONALITY_TOLERANCE, Array, Grid, Volume
from energyseg.image.resample import resample, resample_labels

# Array axes (k, j, i) point superior, posterior and left, as in most axial scans.
CANONICAL_DIRECTIONS = np.array([[0.0, 0, 1], [0, -1, 0], [-1, 0, 0]])
MAX_TILT_DEGREES = 20
# A shift of exactly half a pixel would round in the same direction on the way back.
TIE_BREAK_VOXELS = 0.0037


def make_covering_grid(grid: Grid, directions: Array, spacing: Array) -> Grid:
    """Return the smallest grid with these orthonormal axis directions that contains `grid`."""
    corners = grid.get_corners() @ directions.T
    shape = np.ceil(np.ptp(corners, axis=0) / spacing - 1e-6).astype(int) + 1
    return Grid.from_steps(shape, directions * spacing[:, None], corners.min(axis=0) @ directions)


def make_orthogonal_grid(grid: Grid) -> Grid:
    """Return an orthogonal grid with the same slice planes and pixel size."""
    order = np.argsort(np.arange(3) != _find_slice_axis(grid), kind="stable")[::-1]
    basis, triangle = np.linalg.qr(grid.steps[order].T)
    heights, inverse = np.diag(triangle), np.argsort(order)
    return make_covering_grid(grid, (basis * np.sign(heights)).T[inverse], np.abs(heights)[inverse])


def _find_slice_axis(grid: Grid) -> int:
    """Return the axis across the planes whose pixels are rectangular and closest to square."""

    def get_rank(axis: int) -> tuple[bool, bool, float]:
        first, second = np.delete(grid.directions, axis, 0)
        aspect = np.ptp(np.log(np.delete(grid.spacing, axis)))
        return abs(first @ second) > ORTHOGONALITY_TOLERANCE, grid.shape[axis] > 1, round(aspect, 3)

    return min(range(3), key=get_rank)


def remove_shear(volume: Volume, fill_value: float | None = None) -> Volume:
    """Shift slices by whole pixels onto an orthogonal grid; None fills with the nearest value.

    Nothing is interpolated, so `restore_shear` maps a result back to exactly the same voxels.
    """
    if not volume.grid.is_sheared:
        return volume
    is_in_plane = np.arange(3) != _find_slice_axis(volume.grid)
    grid = make_orthogonal_grid(volume.grid).shift(TIE_BREAK_VOXELS * is_in_plane)
    return resample_labels(volume, grid, fill_value)


def restore_shear(volume: Volume, grid: Grid) -> Volume:
    """Return a 3D or 4D `volume` on the sheared `grid` to which `remove_shear` was applied."""
    restored = resample_labels(volume, grid, None)
    first, second = np.delete(grid.directions, _find_slice_axis(grid), 0)
    if abs(first @ second) > ORTHOGONALITY_TOLERANCE:
        # Skewed pixels are shifted along two axes, and nearest neighbours do not invert that.
        indices = np.arange(np.prod(grid.shape), dtype=np.int32).reshape(grid.shape)
        sources = remove_shear(Volume(indices, grid.affine), -1).array
        inside = sources >= 0
        k, j, i = np.unravel_index(sources[inside], grid.shape)
        restored.array[..., k, j, i] = volume.array[..., inside]
    return restored


def reorient_to_canonical(volume: Volume) -> Volume:
    """Return a view with the axes permuted and flipped to be closest to the canonical ones."""
    grid = volume.grid
    orientation = _find_orientation(grid.steps.tobytes())
    order = orientation[:, 0].argsort()
    signs = orientation[order, 1].astype(int)
    origin = grid.to_ras((orientation[:, 1] < 0) * (np.array(grid.shape) - 1))
    array = volume.array.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    steps = grid.steps[order] * signs[:, None]
    return Volume(array, Grid.from_steps(array.shape, steps, origin).affine)


@lru_cache
def _find_orientation(steps: bytes) -> Array:
    """Return each array axis's nearest canonical axis, and its sign."""
    from nibabel import orientations  # slow to import

    cosines = np.eye(4)
    cosines[:3, :3] = CANONICAL_DIRECTIONS @ np.frombuffer(steps).reshape(3, 3).T
    return orientations.io_orientation(cosines)  # type: ignore[no-untyped-call]


def resample_to_canonical(volume: Volume, fill_value: float) -> Volume:
    """Return the volume on an orthogonal grid within `MAX_TILT_DEGREES` of the canonical axes."""
    oriented = reorient_to_canonical(volume)
    is_sheared = oriented.grid.is_sheared
    grid = make_orthogonal_grid(oriented.grid) if is_sheared else oriented.grid
    cosines = np.sum(grid.directions * CANONICAL_DIRECTIONS, axis=1)
    if cosines.min() <= np.cos(np.radians(MAX_TILT_DEGREES)):
        canonical = make_covering_grid(oriented.grid, CANONICAL_DIRECTIONS, oriented.spacing)
        return resample(oriented, canonical, fill_value=fill_value)
    array = np.ascontiguousarray(oriented.array, np.float32 if is_sheared else None)
    return remove_shear(oriented.with_array(array), fill_value)
