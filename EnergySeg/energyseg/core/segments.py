"""Named segments in layers, as Slicer stores them."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.input_warnings import warn_about_input
from energyseg.core.volume import Array, Box, Volume, find_bounding_box

Colour = tuple[float, float, float]
MAX_SEGMENTS = 2**16 - 1
# The case-folded name of the segment that holds background seeds.
BACKGROUND_NAME = "background"
_GOLDEN_ANGLE_TURNS = 0.382
_MAX_LISTED_NAMES = 12


@dataclass(frozen=True)
class Segment:
    """The voxels of `layer` that equal `value`.

    `colour` is RGB from 0 to 1, and `terminology` is the value of Slicer's TerminologyEntry tag.
    """

    name: str
    value: int
    layer: int = 0
    colour: Colour = (0.5, 0.5, 0.5)
    terminology: str = ""


@dataclass(frozen=True)
class Segmentation:
    """Segments in `layers`: a label map, or a 4D stack of label maps if segments overlap.

    `is_selection` is true if the user picked these segments from a larger set.
    """

    layers: Volume
    segments: tuple[Segment, ...]
    is_selection: bool = False

    def __post_init__(self) -> None:
        layer_count = len(self.layers.array) if self.layers.array.ndim == 4 else 1
        for segment in self.segments:
            if not (0 <= segment.layer < layer_count and 0 < segment.value <= MAX_SEGMENTS):
                raise InputError(
                    f"A segment has value {segment.value} in layer {segment.layer}; expected "
                    f"values from 1 to {MAX_SEGMENTS} and layers from 0 to {layer_count - 1}."
                )

    @staticmethod
    def from_labels(labels: Volume, named_segments: Iterable[Segment] = ()) -> Segmentation:
        """Return a segment for each label value, taken from `named_segments` where present."""
        array = labels.array
        if array.ndim == 4:
            raise InputError(
                f"A label map is 3D, and this has {len(array)} frames. Pick one, as in FILE:1."
            )
        values = np.unique(array[array != 0]).astype(float)
        invalid = values[(values != values.round()) | (values < 0) | (values > MAX_SEGMENTS)]
        if len(invalid):
            raise InputError(
                f"A label map holds whole numbers from 0 to {MAX_SEGMENTS}, and this holds "
                f"{invalid[0]:.6g}. If it is a mask, threshold it so that its background is 0."
            )
        by_value = {segment.value: segment for segment in named_segments}
        segments = tuple(by_value.get(n) or make_default_segment(n) for n in map(int, values))
        dtype = np.min_scalar_type(int(values.max(initial=0)))
        return Segmentation(labels.with_array(array.astype(dtype, copy=False)), segments)

    @staticmethod
    def from_masks(masks: Iterable[tuple[Segment, Volume]]) -> Segmentation:
        """Pack one or more boolean masks on one grid into layers, with values 1, 2, ..."""
        layers: list[Array] = []
        segments = []
        for value, (segment, mask) in enumerate(masks, 1):
            box = find_bounding_box(mask.array) or (slice(0),) * 3
            inside = mask.array[box]
            free_layers = (n for n, layer in enumerate(layers) if not layer[box][inside].any())
            index = next(free_layers, len(layers))
            if index == len(layers):
                layers.append(np.zeros(mask.array.shape, np.uint8))
            layers[index] = layers[index].astype(np.min_scalar_type(value), copy=False)
            layers[index][box][inside] = value
            segments.append(replace(segment, value=value, layer=index))
        array = np.stack(layers) if len(layers) > 1 else layers[0]
        return Segmentation(mask.with_array(array), tuple(segments))

    @property
    def names(self) -> str:
        """The names of the first few segments, for messages."""
        return _format_names(self.segments)

    def get_mask(self, segment: Segment) -> Array:
        """Return the voxels of `segment` as a boolean array."""
        return self._get_layer(segment.layer) == segment.value

    def get_union(self) -> Volume:
        """Return the voxels of all segments as a boolean mask."""
        return self.layers.with_array(self._compute_ranks()[0] > 0)

    def with_segments(self, segments: Iterable[Segment]) -> Segmentation:
        return replace(self, segments=tuple(segments))

    def crop(self, box: Box) -> Segmentation:
        return replace(self, layers=self.layers.crop(box))

    def select_segments(self, pick: str | None) -> Segmentation:
        """Return the segments matching `pick`: comma-separated names (with * and ?) or values."""
        if pick is None:
            return self
        indices = match_segments(self._get_flat_segments(), pick)
        return Segmentation(self.layers, tuple(self.segments[n] for n in indices), True)

    def flatten_layers(self) -> Segmentation:
        """Merge the layers into one. A voxel of several segments goes to the last."""
        segments = self._get_flat_segments()
        values = [0, *(segment.value for segment in segments)]
        ranks, overlap_count = self._compute_ranks()
        labels = ranks.astype(np.min_scalar_type(max(values)), copy=False)
        inside = ranks > 0
        labels[inside] = np.array(values, labels.dtype)[ranks[inside]]
        if overlap_count:
            warn_about_input(
                "segments-overlap",
                f"Segments overlap in {overlap_count:,} voxels, which went to the later segment.",
            )
        return replace(self, layers=self.layers.with_array(labels), segments=segments)

    def _get_flat_segments(self) -> tuple[Segment, ...]:
        """Return the segments in layer 0, renumbered only if two of them have the same value."""
        are_distinct = len({segment.value for segment in self.segments}) == len(self.segments)
        return tuple(
            replace(segment, layer=0, value=segment.value if are_distinct else number)
            for number, segment in enumerate(self.segments, 1)
        )

    def _compute_ranks(self) -> tuple[Array, int]:
        """Return the 1-based index of each voxel's last segment, and the overlap's voxel count."""
        ranks = np.zeros(self.layers.grid.shape, np.min_scalar_type(len(self.segments)))
        overlap_count = 0
        for index in {segment.layer for segment in self.segments}:
            rank_by_value = np.zeros(MAX_SEGMENTS + 1, ranks.dtype)
            for rank, segment in enumerate(self.segments, 1):
                if segment.layer == index:
                    rank_by_value[segment.value] = rank
            layer = self._get_layer(index)
            inside = layer > 0
            new_ranks, old_ranks = rank_by_value[layer[inside].astype(np.uint16)], ranks[inside]
            overlap_count += int(np.count_nonzero(np.minimum(new_ranks, old_ranks)))
            ranks[inside] = np.maximum(new_ranks, old_ranks)
        return ranks, overlap_count

    def _get_layer(self, index: int) -> Array:
        array = self.layers.array
        return array[index] if array.ndim == 4 else array


def match_segments(segments: tuple[Segment, ...], pick: str) -> list[int]:
    """Return the indices of the segments whose name or value matches a pattern in `pick`."""
    indices: set[int] = set()
    for pattern in map(str.strip, pick.casefold().split(",")):
        matches = {
            index
            for index, segment in enumerate(segments)
            if pattern in (str(segment.value), name := segment.name.casefold())
            or fnmatchcase(name, pattern)
        }
        if not matches:
            raise InputError(f"It has no segment {pattern!r}. Segments: {_format_names(segments)}.")
        indices |= matches
    return sorted(indices)


def match_values_by_name(segmentation: Segmentation, others: list[Segment]) -> Segmentation:
    """Give each segment of one layer the value of its namesake in `others`.

    If both sides have one segment, these match whatever their names.
    """
    values = {segment.name: segment.value for segment in others}
    if len(others) == len(segmentation.segments) == 1:
        values[segmentation.segments[0].name] = others[0].value
    if values.keys().isdisjoint(segment.name for segment in segmentation.segments):
        return segmentation
    lookup = np.zeros(int(segmentation.layers.array.max()) + 1, np.uint16)
    for segment in segmentation.segments:
        is_free = segment.value not in values.values()
        value = values.setdefault(
            segment.name, segment.value if is_free else max(values.values()) + 1
        )
        lookup[segment.value : segment.value + 1] = value
    matched = tuple(replace(item, value=values[item.name]) for item in segmentation.segments)
    return Segmentation(segmentation.layers.with_array(lookup[segmentation.layers.array]), matched)


def _format_names(segments: tuple[Segment, ...]) -> str:
    names = [segment.name for segment in segments[:_MAX_LISTED_NAMES]]
    if omitted_count := len(segments) - len(names):
        names.append(f"and {omitted_count} more")
    return ", ".join(names) or "none"


def make_default_segment(value: int) -> Segment:
    colour = colorsys.hsv_to_rgb(value * _GOLDEN_ANGLE_TURNS % 1, 0.55, 0.9)
    return Segment(f"Label {value}", value, colour=colour)
