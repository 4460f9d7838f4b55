"""An implicit function that is zero at given points, by radial basis functions."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import RBFInterpolator

from energyseg.core.volume import Array
from energyseg.image.vectors import normalise_vectors
from energyseg.segment.surfaces.superquadric import fit_superquadric

# Each point gives three constraints.
MAX_POINTS = 300
# Relative to the points' radius: the offset of their copies, and the tolerance of a plane.
OFFSET_FRACTION, PLANE_TOLERANCE = 0.03, 2e-3
MIN_CONTOUR_POINTS = 8
# Keeps the system regular where contours cross, as a fraction of the offset.
SMOOTHING = 0.1


def fit_implicit_function(points: Array) -> Callable[[Array], Array]:
    """Return a function of (n, 3) points that is about their signed distance near the surface."""
    size = float(np.sqrt(points.var(axis=0).sum()))
    selected = np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)).astype(int)
    normals = fit_superquadric(points[selected], is_ellipsoid=True).compute_normals(points)
    for run, contour_normals in _iter_contours(points, PLANE_TOLERANCE * size):
        normals[run] = contour_normals
    offsets = np.array([-1, 0, 1]) * OFFSET_FRACTION * size
    return RBFInterpolator(
        np.concatenate([(points + offset * normals)[selected] for offset in offsets]),
        np.repeat(offsets, len(selected)),
        smoothing=SMOOTHING * offsets[-1],
        kernel="linear",
        degree=1,
    )


def _iter_contours(points: Array, tolerance_mm: float) -> Iterator[tuple[slice, Array]]:
    """Yield each run of points that is a closed planar curve, and its outward in-plane normals."""
    start = 0
    while start + MIN_CONTOUR_POINTS <= len(points):
        stop = start + MIN_CONTOUR_POINTS - 1
        # Doubling steps keep the search for the end of a plane near linear in time.
        step = 1
        while step:
            run = points[start : stop + step]
            if stop + step <= len(points) and _fit_plane(run)[1] < tolerance_mm:
                stop, step = stop + step, 2 * step
            else:
                step //= 2
        if stop - start < MIN_CONTOUR_POINTS:
            start += 1
            continue
        run = points[start:stop]
        tangents = np.roll(run, -1, axis=0) - np.roll(run, 1, axis=0)
        normal, following = _fit_plane(run)[0], np.roll(tangents, -1, axis=0)
        angles = np.arctan2(np.cross(tangents, following) @ normal, np.vecdot(tangents, following))
        # Unordered clicks in one slice do not have a turning number of ±1.
        if abs(turning_number := round(angles.sum() / (2 * np.pi))) == 1:
            normals = turning_number * np.cross(tangents, normal)
            yield slice(start, stop), normalise_vectors(normals)
        start = stop


def _fit_plane(points: Array) -> tuple[Array, float]:
    """Return the normal, and the largest distance of a point from the plane."""
    centred = points - points.mean(axis=0)
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    return normal, float(np.abs(centred @ normal).max())
