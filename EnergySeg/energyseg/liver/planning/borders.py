"""Correction of a border between Couinaud segments by landmarks."""

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Box, Volume, find_bounding_box
from energyseg.liver.planning.plan import validate_points

# The segments on each side of a border. That of II and III sets the level of IVa and IVb.
BORDERS = {
    "right liver / left liver": ((5, 6, 7, 8), (2, 3, 4)),
    "IV / II, III": ((4,), (2, 3)),
    "V, VIII / VI, VII": ((5, 8), (6, 7)),
    "V, VI / VII, VIII": ((5, 6), (7, 8)),
    "II / III": ((2,), (3,)),
    "I / other segments": ((1,), (2, 3, 4, 5, 6, 7, 8)),
}
LANDMARK_COUNT = 5
SPACING_MM, MAX_DISPLACEMENT_MM = 2.0, 100.0
# The radius of curvature of the correction at a landmark.
STIFFNESS_MM = 20.0


def find_border_landmarks(couinaud: Volume, border: str) -> Array:
    """Return up to five (n, 3) RAS points spread over one of the `BORDERS`.

    `couinaud` is 0 outside the liver, as in `Findings`.
    """
    from scipy.cluster.vq import kmeans, vq

    from energyseg.liver.planning.kernels import find_shared_faces

    _, coarse, sides = _resample_sides(couinaud, border)
    faces = coarse.grid.to_ras(find_shared_faces(*sides))
    if not len(faces):
        raise InputError(f"The segments of the border {border!r} do not touch. Choose another.")
    centres, _ = kmeans(faces, min(LANDMARK_COUNT, len(faces)), rng=0)
    return faces[np.unique(vq(centres, faces)[0])]


def move_border(couinaud: Volume, border: str, landmarks_ras: ArrayLike) -> Volume:
    """Return the segments with one of the `BORDERS` deformed to pass through the landmarks.

    Parameters
    ----------
    couinaud : Volume
        The map given to `find_border_landmarks`. Only the border's own segments change.
    border : str
    landmarks_ras : (n, 3) array
        All landmarks: those still on the border constrain it there.
    """
    from scipy import ndimage
    from scipy.interpolate import RBFInterpolator

    from energyseg.image.distance import compute_signed_distance
    from energyseg.image.interpolation import interpolate_points
    from energyseg.image.resample import resample, resample_labels

    landmarks = np.array(validate_points(landmarks_ras, "landmarks_ras")).reshape(-1, 3)
    box, coarse, sides = _resample_sides(couinaud, border)
    distances, nearest = zip(
        *(ndimage.distance_transform_edt(~side, coarse.spacing, True, True) for side in sides),
        strict=True,
    )
    # Negative on the first side, and continued through other segments and outside the liver.
    phi = compute_signed_distance(distances[0] < distances[1], coarse.spacing, MAX_DISPLACEMENT_MM)
    indices = coarse.grid.to_indices(landmarks)
    offsets_mm = interpolate_points(phi, indices)
    overshoot_mm = np.abs(indices - indices.clip(0, np.array(phi.shape) - 1)) * coarse.spacing
    displacement_mm = max(np.abs(offsets_mm).max(initial=0), overshoot_mm.max(initial=0))
    if not len(landmarks) or displacement_mm > MAX_DISPLACEMENT_MM - SPACING_MM:
        raise InputError(
            f"landmarks_ras needs one or more points, each within {MAX_DISPLACEMENT_MM:g} mm of "
            f"the border {border!r}. Start from find_border_landmarks."
        )
    offsets_mm[np.abs(offsets_mm) < SPACING_MM / 2] = 0
    interpolator = RBFInterpolator(
        landmarks, offsets_mm, smoothing=1e-4, kernel="multiquadric", epsilon=1 / STIFFNESS_MM
    )
    points = coarse.grid.get_positions().reshape(-1, 3)
    shift = interpolator(points).reshape(phi.shape)

    result = couinaud.with_array(couinaud.array.copy())
    grid, segments = couinaud.grid.crop(box), result.array[box]
    phi, shift = (resample(coarse.with_array(field), grid).array for field in (phi, shift))
    for sign, numbers, other in zip((-1, 1), BORDERS[border], nearest[::-1], strict=True):
        # The labels, not the coarse `phi`, decide a voxel's present side.
        is_moved = np.isin(couinaud.array[box], numbers) & (sign * shift > (sign * phi).clip(0))
        other_segments = resample_labels(coarse.with_array(coarse.array[*other]), grid, None)
        segments[is_moved] = other_segments.array[is_moved]
    return result


def _resample_sides(couinaud: Volume, border: str) -> tuple[Box, Volume, list[Array]]:
    """Return the box of a border's segments, its coarse resampling, and each side's mask in it."""
    from energyseg.image.orientation import make_orthogonal_grid
    from energyseg.image.resample import resample_labels

    if border not in BORDERS:
        raise InputError(f"border accepts {', '.join(map(repr, BORDERS))}; not {border!r}.")
    box = find_bounding_box(couinaud.array) or (slice(0, 1),) * 3
    grid = make_orthogonal_grid(couinaud.grid.crop(box))
    coarse = resample_labels(couinaud, grid.with_spacing(grid.spacing.clip(SPACING_MM)))
    sides = [np.isin(coarse.array, numbers) for numbers in BORDERS[border]]
    if not all(side.any() for side in sides):
        raise InputError(f"The liver has no segment on one side of {border!r}. Choose another.")
    return box, coarse, sides
