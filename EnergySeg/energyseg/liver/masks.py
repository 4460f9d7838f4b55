"""Which segments of an input mask are the liver, its lesions and its Couinaud segments.

The command line, Python and Slicer all apply these rules.
"""

from os import PathLike
from pathlib import Path
from typing import NoReturn

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.input_warnings import warn_about_input
from energyseg.core.segments import MAX_SEGMENTS, Segment, Segmentation
from energyseg.core.volume import Array, Grid, Volume, find_bounding_box
from energyseg.io import AnyPath, Source
from energyseg.liver.findings import parse_segment_number
from energyseg.liver.segment_roles import Role, classify_segment

MaskInput = Volume | Segmentation | Source | AnyPath
MIN_LIVER_ML = 500
# An unidentified segment may be a lesion if the liver borders this fraction of its surface.
MIN_ENCLOSED_FRACTION = 0.3
# A lesion segment is hepatic if at most this fraction of it lies apart from the liver.
MAX_DETACHED_FRACTION = 0.1
_LIVER_AND_LESION_NAMES = ["Label 1", "Label 2"]


class AmbiguousMaskError(InputError):
    """`target` must be picked from a mask's segments. Each interface has its own syntax for it."""

    def __init__(self, problem: str, target: str) -> None:
        super().__init__(problem, target)
        self.problem, self.target = problem, target

    def __str__(self) -> str:
        return (
            f"{self.problem} Pick those that are {self.target} by name or value, as in FILE:1,2, "
            "or name them 'liver' and 'liver lesion'."
        )


def resolve_masks(
    grid: Grid,
    liver_mask: MaskInput | None,
    lesion_mask: MaskInput | None,
    segment_map: MaskInput | None,
) -> tuple[Volume | None, Volume | None, Volume | None]:
    """Return the liver, the lesion instances and the Couinaud map, each on its own grid.

    `grid` is the scan's. A `Volume` has no names, so as a liver mask or segment map it is used as
    it is.
    """
    liver, segments = _load_mask(liver_mask, grid), _load_mask(segment_map, grid)
    is_same = lesion_mask is liver_mask or (
        isinstance(lesion_mask, Source | str | PathLike) and lesion_mask == liver_mask
    )
    lesions = liver if is_same else _load_mask(lesion_mask, grid)
    if isinstance(lesions, Volume) and _is_label_map(lesions.array):
        lesions = Segmentation.from_labels(lesions)
    return (
        select_liver_mask(liver) if isinstance(liver, Segmentation) else liver,
        select_lesion_mask(lesions, is_same) if isinstance(lesions, Segmentation) else lesions,
        make_couinaud_map(segments) if isinstance(segments, Segmentation) else segments,
    )


def select_liver_mask(segmentation: Segmentation) -> Volume:
    """Return the liver, including its lesions, as a boolean mask."""
    roles = _classify_segments(segmentation, has_liver_label=True)
    if segmentation.is_selection or list(roles.values()) in ([], [Role.UNKNOWN]):
        return segmentation.get_union()
    if Role.LIVER not in roles.values():
        _request_pick(segmentation, "the liver", "no segment that is identified as the liver")
    liver = [segment for segment, role in roles.items() if role == Role.LIVER]
    lesions = _find_liver_lesions(segmentation, roles, "the liver", ignore_contained=True)
    return segmentation.with_segments(liver + lesions).get_union()


def select_lesion_mask(segmentation: Segmentation, is_also_liver_mask: bool = False) -> Volume:
    """Return the liver lesions with one value per segment, so that touching ones stay apart."""
    lesions = list(segmentation.segments)
    if lesions and not segmentation.is_selection:
        lesions = _select_lesion_segments(segmentation, is_also_liver_mask)
    return segmentation.with_segments(lesions).flatten_layers().layers


def make_couinaud_map(segmentation: Segmentation) -> Volume:
    """Number the segments by name: in Slicer their values are only the order of creation."""
    flat = segmentation.flatten_layers()
    numbers = np.zeros(max((segment.value for segment in flat.segments), default=0) + 1, np.uint8)
    for segment in flat.segments:
        numbers[segment.value] = parse_segment_number(segment.name)
    return flat.layers.with_array(numbers[flat.layers.array])


def _load_mask(mask: MaskInput | None, grid: Grid) -> Volume | Segmentation | None:
    if isinstance(mask, str | PathLike):
        mask = Source.parse(mask) if isinstance(mask, str) else Source(Path(mask))
    return mask.read_segmentation(grid) if isinstance(mask, Source) else mask


def _is_label_map(array: Array) -> bool:
    if (
        array.dtype == bool
        or array.ndim != 3
        or not 0 <= array.min() <= array.max() <= MAX_SEGMENTS
    ):
        return False
    return array.dtype.kind != "f" or not (array % 1).any()


def _classify_segments(segmentation: Segmentation, has_liver_label: bool) -> dict[Segment, Role]:
    """With `has_liver_label`, unnamed labels 1 and 2 are liver and lesions, as in LiTS."""
    segments = segmentation.segments
    if has_liver_label and [segment.name for segment in segments] == _LIVER_AND_LESION_NAMES:
        return dict(zip(segments, (Role.LIVER, Role.LESION), strict=True))
    return {segment: classify_segment(segment) for segment in segments}


def _select_lesion_segments(segmentation: Segmentation, is_also_liver_mask: bool) -> list[Segment]:
    def is_liver_sized(segment: Segment) -> bool:
        voxel_count = np.count_nonzero(segmentation.get_mask(segment))
        return int(voxel_count) * segmentation.layers.grid.voxel_ml > MIN_LIVER_ML

    segments = list(segmentation.segments)
    if is_also_liver_mask and len(segments) == 1:
        return []
    roles = _classify_segments(segmentation, is_also_liver_mask or is_liver_sized(segments[0]))
    if Role.LIVER in roles.values():
        lesions = _find_liver_lesions(segmentation, roles, "lesions", ignore_contained=False)
        if not lesions and set(roles.values()) != {Role.LIVER}:
            _request_pick(
                segmentation, "lesions", "no segment that is identified as a liver lesion"
            )
        if classify_segment(segments[0]) != roles[segments[0]] and not is_also_liver_mask:
            warn_about_input(
                "liver-in-lesion-mask",
                "Label 1 of the lesion mask is as large as a liver, so only label 2 was used.",
            )
    elif Role.OTHER in roles.values():
        lesions = [segment for segment in segments if roles[segment] == Role.LIVER_LESION]
        if not lesions or Role.LESION in roles.values():
            _request_pick(segmentation, "lesions", "structures of other organs, and no liver")
    else:
        lesions = segments
        unknown = [segment for segment in segments if roles[segment] == Role.UNKNOWN]
        if len(segments) > 1 and any(map(is_liver_sized, unknown)):
            _request_pick(segmentation, "lesions", "an unidentified segment as large as a liver")
    if unused_count := sum(roles[s] == Role.UNKNOWN for s in segments if s not in lesions):
        warn_about_input(
            "unused-segments",
            f"{unused_count} of the lesion mask's segments are not identified as liver lesions, "
            "and were not used. To count them, pick all lesions, as in FILE:2,3.",
        )
    return lesions


def _find_liver_lesions(
    segmentation: Segmentation, roles: dict[Segment, Role], target: str, ignore_contained: bool
) -> list[Segment]:
    """Return the liver's lesions, or request a pick if a segment's position is ambiguous.

    With `ignore_contained`, an unidentified segment that the liver includes is ignored.
    """

    def get_union(role: Role) -> Array:
        return segmentation.with_segments(s for s in roles if roles[s] == role).get_union().array

    if uncertain := [segment for segment in roles if roles[segment] in (Role.LESION, Role.UNKNOWN)]:
        liver, other_organs = get_union(Role.LIVER), get_union(Role.OTHER)
        liver_box = find_bounding_box(liver, 1) or ()
    for segment in uncertain:
        is_lesion = roles[segment] == Role.LESION
        # A segment with no voxel near the liver cannot be enclosed by it.
        if not is_lesion and not segmentation.crop(liver_box).get_mask(segment).any():
            continue
        mask = segmentation.get_mask(segment)
        box = find_bounding_box(mask, 1)
        if box is None or (ignore_contained and liver[box][mask[box]].all()):
            continue
        sizes, liver_contact, other_contact = _measure_contact(
            mask[box], liver[box], other_organs[box]
        )
        if is_lesion:
            is_detached = (liver_contact == 0) | (liver_contact < other_contact)
            if sizes[is_detached].sum() > MAX_DETACHED_FRACTION * sizes.sum():
                _request_pick(
                    segmentation, target, f"{segment.name!r}, which may be outside the liver"
                )
        elif np.average(liver_contact, weights=sizes) > MIN_ENCLOSED_FRACTION:
            _request_pick(segmentation, target, f"{segment.name!r}, which may be a liver lesion")
    return [segment for segment in roles if roles[segment] in (Role.LIVER_LESION, Role.LESION)]


def _measure_contact(mask: Array, liver: Array, other_organs: Array) -> tuple[Array, Array, Array]:
    """Return each component's voxel count, and the fractions of its border in the two regions.

    Voxels where the liver overlaps another structure, such as a body outline, count as liver.
    """
    from scipy import ndimage

    from energyseg.image.morphology import label_components  # imports numba

    components, count = label_components(mask, 26)
    dilated = ndimage.maximum_filter(components, 3)

    def count_voxels(labels: Array) -> Array:
        return np.bincount(labels, minlength=count + 1)[1:]

    # A component that the liver includes needs no border to be in contact with it.
    is_border = ~mask | liver
    totals = count_voxels(dilated[is_border]).clip(1)
    liver_counts = count_voxels(dilated[liver])
    other_counts = count_voxels(dilated[is_border & other_organs & ~liver])
    return count_voxels(components[mask]), liver_counts / totals, other_counts / totals


def _request_pick(segmentation: Segmentation, target: str, reason: str) -> NoReturn:
    count, names = len(segmentation.segments), segmentation.names
    raise AmbiguousMaskError(f"The mask has {reason}, among {count} segments ({names}).", target)
