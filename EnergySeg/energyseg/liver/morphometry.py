"""Volumes, diameters and HU of masks on the scan's grid or on a crop of it."""

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume, find_bounding_box
from energyseg.image.orientation import reorient_to_canonical
from energyseg.image.resample import resample_labels
from energyseg.image.statistics import subsample
from energyseg.liver.findings import Lesion, Liver, Point

# The mean distance from the outermost voxel centre of a diameter to the true boundary.
BOUNDARY_OFFSET_VOXELS = 0.25
# A smaller contact area with the scan's faces implies a negligible loss of volume.
MIN_TRUNCATION_MM2 = 300.0


def measure_lesion(
    ct: Volume, mask: Volume, number: int, confidence: float | None = None
) -> Lesion:
    lesion = _crop_to_mask(mask, "lesion")
    hu = resample_labels(ct, lesion.grid).array[lesion.array]
    long_axis, short_axis = _find_axial_diameters(reorient_to_canonical(lesion))
    return Lesion(
        number=number,
        volume_ml=len(hu) * lesion.grid.voxel_ml,
        diameter_mm=float(np.linalg.norm(long_axis[1] - long_axis[0])),
        perpendicular_mm=float(np.linalg.norm(short_axis[1] - short_axis[0])),
        diameter_ends_ras=(_to_point(long_axis[0]), _to_point(long_axis[1])),
        perpendicular_ends_ras=(_to_point(short_axis[0]), _to_point(short_axis[1])),
        centroid_ras=_to_point(lesion.grid.to_ras([n.mean() for n in np.nonzero(lesion.array)])),
        mean_hu=float(np.nanmean(hu)),
        sd_hu=float(np.nanstd(hu)),
        confidence=confidence,
    )


def measure_diameter(mask: Volume) -> float:
    """Return the `diameter_mm` that `measure_lesion` reports for `mask`."""
    long_axis, _ = _find_axial_diameters(reorient_to_canonical(_crop_to_mask(mask, "lesion")))
    return float(np.linalg.norm(long_axis[1] - long_axis[0]))


def has_min_diameter(mask: Volume, min_diameter_mm: float) -> bool:
    """Compare `measure_diameter`, without measuring a mask that has a long enough row."""
    lesion = reorient_to_canonical(mask)
    row_mm = (np.count_nonzero(lesion.array, axis=2).max() - 1) * lesion.spacing[2]
    return bool(row_mm >= min_diameter_mm or measure_diameter(mask) >= min_diameter_mm)


def measure_liver(ct: Volume, liver_mask: Volume, lesion_mask: Volume) -> Liver:
    """`liver_mask` must have a voxel outside `lesion_mask`."""
    liver = _crop_to_mask(liver_mask, "liver")
    parenchyma = liver.array & (resample_labels(lesion_mask, liver.grid).array == 0)
    hu = ct.array[ct.grid.get_enclosing_box(liver.grid)][parenchyma]
    return Liver(
        volume_ml=int(np.count_nonzero(liver.array)) * liver.grid.voxel_ml,
        median_hu=float(np.nanmedian(subsample(hu, 200_000))),
        truncated=_measure_face_contact_mm2(ct, liver) > MIN_TRUNCATION_MM2,
    )


def _crop_to_mask(mask: Volume, name: str) -> Volume:
    box = find_bounding_box(mask.array)
    if box is None:
        raise InputError(f"The {name} mask is empty, so there is nothing to measure.")
    return mask.crop(box).with_array(mask.array[box] != 0)


def _measure_face_contact_mm2(ct: Volume, liver: Volume) -> float:
    area = 0.0
    for axis, size in enumerate(ct.grid.shape):
        for index in (0, size - 1):
            face = ct.grid.crop(
                tuple(slice(index, index + 1) if n == axis else slice(None) for n in range(3))
            )
            voxel_count = np.count_nonzero(resample_labels(liver, face).array)
            area += voxel_count * 1000 * face.voxel_ml / face.spacing[axis]
    return float(area)


def _find_axial_diameters(lesion: Volume) -> tuple[Array, Array]:
    """Return the end points of the longest axial chord, and of the longest perpendicular to it."""
    slices = np.flatnonzero(lesion.array.any(axis=(1, 2)))
    chords = np.array([_find_longest_chord(lesion, k) for k in slices.tolist()])
    lengths = np.linalg.norm(chords[:, 1] - chords[:, 0], axis=1)
    longest = int(lengths.round(6).argmax())
    (start, end), k = chords[longest], slices[longest]

    direction = (end - start) / lengths[longest]
    normal = np.cross(np.cross(*lesion.grid.steps[1:]), direction)
    normal /= np.linalg.norm(normal)
    pixel_mm = lesion.spacing[1:].max()
    points = lesion.grid.to_ras(np.insert(np.argwhere(lesion.array[k]), 0, k, axis=1)) - start
    bins, offsets = np.round(points @ direction / pixel_mm).astype(int), points @ normal
    widest = max(np.unique(bins), key=lambda index: np.ptp(offsets[bins == index]))
    offsets, margin = offsets[bins == widest], BOUNDARY_OFFSET_VOXELS * pixel_mm
    limits = np.array([[offsets.min() - margin], [offsets.max() + margin]])
    return chords[longest], start + widest * pixel_mm * direction + limits * normal


def _find_longest_chord(lesion: Volume, k: int) -> Array:
    plane = lesion.array[k]
    rows = np.flatnonzero(plane.any(axis=1))
    first, last = plane[rows].argmax(axis=1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(axis=1)
    ends = np.stack([np.full(2 * len(rows), k), np.tile(rows, 2), np.r_[first, last]], axis=1)
    points = lesion.grid.to_ras(ends)
    squared_distances = sum((coordinate - coordinate[:, None]) ** 2 for coordinate in points.T)
    start, end = points[list(divmod(int(np.argmax(squared_distances)), len(points)))]
    direction = end - start if (end != start).any() else lesion.grid.steps[2]
    margin_mm = BOUNDARY_OFFSET_VOXELS * lesion.spacing[1:].mean()
    extension = margin_mm * direction / np.linalg.norm(direction)
    return np.array([start - extension, end + extension])


def _to_point(ras: Array) -> Point:
    return float(ras[0]), float(ras[1]), float(ras[2])
