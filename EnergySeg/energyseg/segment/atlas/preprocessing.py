"""Validation of examples, and their conversion to atlases."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass, replace

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.segments import Segment, Segmentation
from energyseg.core.volume import Array, Grid, Volume, get_nonzero_box, make_plane_box
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.image.orientation import remove_shear
from energyseg.image.resample import resample, resample_labels
from energyseg.methods.preparation import prepare_image, prepare_labels
from energyseg.registration.pyramid import (
    MIN_LEVEL_SIDE_VOXELS,
    compute_isotropic_spacing,
    get_extent_mm,
)
from energyseg.segment.atlas.components import Atlas, Example
from energyseg.segment.atlas.geometry import (
    crop_grid_to_mask,
    get_active_axes,
    is_2d,
    to_canonical_view,
)
from energyseg.segment.atlas.intensity import normalise_intensities
from energyseg.segment.atlas.sparse_labels import (
    NO_PLANES,
    find_isolated_planes,
    find_labelled_planes,
    interpolate_planes,
)

MAX_VOXELS = 600_000
# The context that localisation needs, relative to the structure's radius and the image's extent.
CONTEXT_RADII = 0.4
CONTEXT_FRACTION = 0.1
# Labels are cropped to their image, which must retain this fraction of the radius: half the volume.
MIN_RETAINED_RADIUS = 0.8


@dataclass(frozen=True)
class _LabelTable:
    example_name: str
    segments: tuple[Segment, ...]
    has_names: bool


def build_atlases(
    examples: Iterable[Example | tuple[Volume, Volume]], merge_labels: bool, progress: Progress
) -> tuple[tuple[Atlas, ...], tuple[Segment, ...]]:
    """Return atlases with consistent label values, and the labels' names if any are given."""
    count = len(examples) if isinstance(examples, Sized) else np.inf
    atlases: list[Atlas] = []
    tables: list[_LabelTable] = []
    for number, example in enumerate(map(_to_example, examples), 1):
        name = example.name or f"number {number}"
        try:
            atlas, segments = _convert_example(example, merge_labels)
        except InputError as error:
            raise InputError(f"The example {name} can't be used. {error}") from error
        if atlases and is_2d(atlas.image.grid) != is_2d(atlases[0].image.grid):
            raise InputError(
                f"Of the examples {tables[0].example_name} and {name}, one is a single slice and "
                "the other a volume. Pass examples of one kind."
            )
        table = _LabelTable(name, segments, bool(example.segments))
        reference = next(
            (item for item in tables if item.has_names), tables[0] if tables else table
        )
        lookup = _match_labels(reference, table)
        atlases.append(replace(atlas, labels=atlas.labels.with_array(lookup[atlas.labels.array])))
        renumbered = tuple(replace(item, value=int(lookup[item.value])) for item in segments)
        tables.append(replace(table, segments=renumbered))
        progress(number / count)
    if not atlases:
        raise InputError("There are no examples. Pass at least one image with its labels.")
    return tuple(atlases), next((table.segments for table in tables if table.has_names), ())


def build_atlas(image: Volume, labels: Volume, is_sparse: bool = False) -> Atlas:
    """Crop, resample and normalise canonical views of an image and its labels."""
    labels = labels.crop(get_nonzero_box(labels.array, 1))
    planes = find_labelled_planes(labels) if is_sparse else find_isolated_planes(labels)
    has_planes = len(planes) > 0 and not is_2d(image.grid)
    margin_mm = CONTEXT_FRACTION * float(np.median(get_extent_mm(image.grid)))
    if not has_planes:
        margin_mm = max(margin_mm, CONTEXT_RADII * compute_equivalent_radius(labels))
    margin_mm = max(margin_mm, MIN_LEVEL_SIDE_VOXELS / 2 * image.spacing.min())
    crop = crop_grid_to_mask(image.grid, labels, margin_mm)
    grid = make_isotropic_grid(crop)
    if has_planes:
        labels, planes = _resample_planes(labels, planes, grid)
        labels = interpolate_planes(labels, planes)
    else:
        labels, planes = resample_labels(labels, grid), NO_PLANES
    if not labels.array.any() or labels.array.all():
        raise InputError("Its labels are too small to learn from, or leave no background.")
    image = resample(image.crop(image.grid.get_enclosing_box(crop)), grid)
    return Atlas(image.with_array(normalise_intensities(image, labels.array > 0)), labels, planes)


def make_isotropic_grid(grid: Grid, min_spacing_mm: float = 0) -> Grid:
    spacing_mm = min_spacing_mm or grid.min_spacing_mm
    return grid.with_spacing(max(spacing_mm, compute_isotropic_spacing(grid, MAX_VOXELS)))


def validate_image(image: Volume) -> None:
    if len(get_active_axes(image.array.shape)) < 2 or image.array.min() == image.array.max():
        raise InputError(
            "The image is constant or one-dimensional. Check that it is the right one."
        )


def _resample_planes(labels: Volume, planes: Array, grid: Grid) -> tuple[Volume, Array]:
    """Move each labelled slice to the nearest slice of the parallel `grid`."""
    array, new_planes = np.zeros(grid.shape, labels.array.dtype), set()
    for axis, index in planes:
        plane = labels.crop(make_plane_box(axis, index))
        nearest = round(grid.to_indices(plane.affine[:3, 3])[axis])
        box = make_plane_box(axis, nearest := min(max(nearest, 0), grid.shape[axis] - 1))
        thickened = plane.affine.copy()
        thickened[:3, 2 - axis] *= 1 + 2 * grid.spacing[axis] / plane.spacing[axis]
        resampled = resample_labels(Volume(plane.array, thickened), grid.crop(box)).array
        if resampled.any():
            array[box] = np.maximum(array[box], resampled)
            new_planes.add((axis, nearest))
    if not new_planes:
        raise InputError("The labels on the slices are too small to learn from.")
    return Volume(array, grid.affine), np.array(sorted(new_planes))


def _to_example(item: Example | tuple[Volume, Volume]) -> Example:
    if isinstance(item, tuple | list) and len(item) == 2:
        return Example(*item)
    if not isinstance(item, Example):
        raise InputError(
            "Each example must be an Example, or a pair of an image and its labels, not a "
            f"{type(item).__name__}."
        )
    return item


def _convert_example(example: Example, merge_labels: bool) -> tuple[Atlas, tuple[Segment, ...]]:
    image, original = prepare_image(example.image)[0], example.labels
    validate_image(image)
    labels = prepare_labels(image.grid, original, "its labels")
    if (
        is_2d(labels.grid) == is_2d(original.grid)
        and not labels.grid.matches(original.grid)
        and compute_equivalent_radius(labels)
        < MIN_RETAINED_RADIUS * compute_equivalent_radius(original)
    ):
        raise InputError("Its labels barely overlap its image. Check that they belong together.")
    cropped = labels.crop(get_nonzero_box(labels.array))
    segments = Segmentation.from_labels(cropped, example.segments).segments
    if merge_labels:
        labels = labels.with_array(np.minimum(labels.array, 1))
        segments = (replace(segments[0], value=1),)
    image, labels = remove_shear(image), remove_shear(labels, fill_value=0)
    return build_atlas(to_canonical_view(image), to_canonical_view(labels)), segments


def _match_labels(reference: _LabelTable, other: _LabelTable) -> Array:
    """Return a lookup table from `other` to `reference`: by name if both have names."""
    by_name = reference.has_names and other.has_names
    targets, sources = (
        {s.name.casefold() if by_name else str(s.value): s.value for s in table.segments}
        for table in (reference, other)
    )
    if by_name and len(reference.segments) == len(other.segments) == 1:
        sources = dict(zip(targets, sources.values(), strict=True))
    if targets.keys() != sources.keys() or len(sources) < len(other.segments):
        raise InputError(
            f"The examples' labels don't match: {reference.example_name} has {', '.join(targets)}, "
            f"but {other.example_name} has {', '.join(sources)}. Relabel one of them, or enable "
            "merge-labels to treat all labels as one structure."
        )
    lookup = np.zeros(max(sources.values()) + 1, np.min_scalar_type(max(targets.values())))
    lookup[list(sources.values())] = [targets[key] for key in sources]
    return lookup
