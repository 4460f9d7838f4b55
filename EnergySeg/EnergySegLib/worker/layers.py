"""Conversion of layers to label maps. Only tasks call the functions that process voxels."""

from dataclasses import replace

import numpy as np

from energyseg import Grid, InputError, Volume
from energyseg.core.segments import Segmentation
from energyseg.core.volume import Array, Box, find_bounding_box
from EnergySegLib.worker.payloads import Layer, SceneSegmentation


def relabel_layer(layer: Layer) -> Volume:
    voxels = layer.volume.array.ravel()
    indices = np.flatnonzero(voxels != 0)
    values = voxels[indices]
    labels = np.zeros(voxels.size, np.min_scalar_type(max(layer.labels.values(), default=0)))
    for value, label in layer.labels.items():
        labels[indices[values == value]] = label
    return layer.volume.with_array(labels.reshape(layer.volume.array.shape))


def merge_layers(layers: list[Layer], grid: Grid, input_name: str | None = None) -> Volume:
    """Resample to `grid`, later layers on top. With `input_name`, an empty result is an error."""
    from energyseg.image.resample import resample_labels

    merged = None
    for layer in layers:
        labels = resample_labels(relabel_layer(layer), grid).array
        merged = labels if merged is None else np.where(labels > 0, labels, merged)
    if input_name and (merged is None or not merged.any()):
        raise InputError(
            f"No voxel of {input_name} lies inside the volume. Paint on it, or choose other "
            "segments."
        )
    return Volume(np.zeros(grid.shape, np.uint8) if merged is None else merged, grid.affine)


def resample_segmentation(source: SceneSegmentation, grid: Grid) -> Segmentation:
    """Resample to `grid`, keeping overlapping segments in separate layers."""
    groups = [[layer] for layer in source.layers] or [[]]
    arrays = [merge_layers(group, grid).array for group in groups]
    indices = {
        label: index for index, layer in enumerate(source.layers) for label in layer.labels.values()
    }
    segments = (replace(item, layer=indices.get(item.value, 0)) for item in source.segments)
    array = np.stack(arrays) if len(arrays) > 1 else arrays[0]
    return Segmentation(
        Volume(array, grid.affine), tuple(segments), is_selection=source.is_selection
    )


def is_aligned(grid: Grid, scan: Grid) -> bool:
    """More tolerant than `Grid.matches`, because a saved scene stores fewer digits."""
    return bool(np.abs(grid.get_corners() - scan.get_corners()).max() < scan.spacing.min() / 2)


def find_foreground_box(array: Array) -> Box:
    """Return one voxel for an all-zero array, since a Volume cannot be empty."""
    return find_bounding_box(array) or (slice(1),) * 3


def crop_to_foreground(labels: Volume) -> Volume:
    return labels.crop(find_foreground_box(labels.array))
