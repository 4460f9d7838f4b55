"""The peer of `track`."""

import numpy as np
import SimpleITK as sitk

from energyseg.core.volume import find_bounding_box

PEER_MARGIN_MM = 25
# The size of the peer's voxels, as multiples of the finest, with its iterations at each.
PEER_LEVELS = ((4, 20), (2, 10), (1, 5))


def track_with_demons(cine, labels, start):
    """SimpleITK's demons from frame to frame, along the shorter path, in the labels' box."""
    box = find_bounding_box(labels.array, PEER_MARGIN_MM / labels.spacing)
    count, finest = len(cine.array), cine.spacing.min()

    def to_itk(array):
        itk_image = sitk.GetImageFromArray(array[box].astype(np.float32))
        itk_image.SetSpacing(cine.spacing[::-1].tolist())
        return itk_image

    def build_pyramid(frame):
        factors = (np.round(n * finest / cine.spacing[::-1]).clip(1) for n, _ in PEER_LEVELS)
        return [sitk.BinShrink(to_itk(frame), item.astype(int).tolist()) for item in factors]

    def register_frames(fixed, moving):
        field = None
        for fixed_level, moving_level, (_, iterations) in zip(
            fixed, moving, PEER_LEVELS, strict=True
        ):
            demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
            demons.SetNumberOfIterations(iterations)
            demons.SetStandardDeviations((1.5 * finest / cine.spacing[::-1]).tolist())
            initial = (
                [sitk.Resample(field, fixed_level, useNearestNeighborExtrapolator=True)]
                if field
                else []
            )
            field = demons.Execute(fixed_level, moving_level, *initial)
        return field

    frames, out = list(map(build_pyramid, cine.array)), np.zeros(cine.array.shape, np.uint8)
    out[start], inside = labels.array > 0, to_itk(labels.array > 0)
    for direction, length in ((1, count // 2), (-1, (count - 1) // 2)):
        total = None
        for n in start + direction * np.arange(1, length + 1):
            field = register_frames(frames[n % count], frames[(n - direction) % count])
            total = field + _warp(field, total) if total else field
            out[n % count][box] = sitk.GetArrayFromImage(_warp(total, inside)) > 0.5
    return out


def _warp(field, image):
    transform = sitk.DisplacementFieldTransform(sitk.Image(field))
    return sitk.Resample(image, transform, useNearestNeighborExtrapolator=True)
