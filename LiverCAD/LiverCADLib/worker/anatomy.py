"""The user's edits of the Couinaud segments and the veins.

The study's estimate never changes. Edits are stored as overrides of single voxels, so that Undo
restores the figures exactly, and all other voxels follow the liver and any supplied segment map.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from energyseg import Grid, Volume
from energyseg.core.volume import Array, find_bounding_box
from energyseg.liver.findings import Study
from EnergySegLib.worker.layers import find_foreground_box, is_aligned, merge_layers
from LiverCADLib.worker.payloads import OverlayLayers
from LiverCADLib.worker.serialization import decode_value, encode_value

# The override of a voxel whose label was removed. 0 is no override.
ERASED = 255


@dataclass(frozen=True)
class EditableMap:
    """Arrays on the scan's grid. `node_labels` is None if the node must be written again."""

    overrides: Array
    node_labels: Array | None = None
    has_new_edits: bool = False

    @classmethod
    def from_scene(
        cls, text: str, source: OverlayLayers | None, scan: Grid, liver: Array | None
    ) -> Self:
        """Add the differences between `source` and the labels that were last written to it.

        With `liver`, the labels partition it: erased voxels go to a neighbouring label, and
        voxels painted outside it are ignored.
        """
        shape, crops = decode_value(text) if text else (None, ())
        overrides, written = (np.zeros(scan.shape, np.uint8) for _ in range(2))
        if shape != scan.shape:  # nothing is stored, or the scan was cropped or resampled
            return cls(overrides)
        for array, (start, crop) in zip((overrides, written), crops, strict=True):
            array[tuple(map(slice, start, np.add(start, crop.shape)))] = crop
        if source is None or not is_aligned(Grid(scan.shape, source.affine), scan):
            return cls(overrides)
        labels = np.zeros(scan.shape, np.uint8)
        for layer in source.layers:
            box = scan.get_enclosing_box(layer.volume.grid)
            if labels[box].size:
                values = merge_layers([layer], scan.crop(box)).array
                # Where segments overlap, the one that was painted there wins.
                is_used = (values > 0) & ((labels[box] == 0) | (values != written[box]))
                np.copyto(labels[box], values, where=is_used)
        edit_box = find_bounding_box(labels != written, 1)
        if edit_box:
            old, new = written[edit_box], labels[edit_box].copy()
            if liver is not None:
                _reassign_erased_voxels(new, old)
                np.copyto(new, old, where=liver[edit_box] == 0)
            np.copyto(overrides[edit_box], np.where(new, new, ERASED), where=new != old)
        has_overlap = len(source.layers) > 1
        return cls(overrides, None if has_overlap else labels, edit_box is not None)

    def encode(self, written: Array) -> str:
        boxes = [(find_foreground_box(array), array) for array in (self.overrides, written)]
        crops = tuple((tuple(side.start or 0 for side in box), array[box]) for box, array in boxes)
        return encode_value((written.shape, crops))

    def update_checksum(self, checksum: int) -> int:
        """Without overrides, return `checksum` unchanged."""
        if box := find_bounding_box(self.overrides):
            return zlib.crc32(repr(box).encode() + self.overrides[box].tobytes(), checksum)
        return checksum

    def apply_to(self, estimate: Array) -> Array:
        """Return the edited labels, and drop the overrides that equal `estimate`."""
        labels = estimate.copy()
        if box := find_bounding_box(self.overrides):
            overrides = self.overrides[box]
            np.copyto(labels[box], overrides * (overrides != ERASED), where=overrides > 0)
            overrides[labels[box] == estimate[box]] = 0
        return labels


def edit_segments(study: Study, edits: EditableMap, scan: Grid) -> Study:
    from energyseg.image.resample import resample_labels
    from energyseg.liver.assessment import TIE_BREAK_VOXELS

    if not edits.overrides.any():
        return study
    shifted = Volume(study.segments.array, study.segments.grid.shift(TIE_BREAK_VOXELS).affine)
    labels = edits.apply_to(resample_labels(shifted, scan).array)
    return replace(study, segments=Volume(labels, scan.affine)) if edits.overrides.any() else study


def edit_veins(study: Study, edits: EditableMap, structures: Volume) -> tuple[Study, Volume | None]:
    """Return the study with new centrelines, and the exact labels, or None without an edit."""
    from energyseg.image.resample import resample, resample_labels
    from energyseg.liver.anatomy.branches import extract_vein_branches
    from energyseg.liver.anatomy.vein_map import resample_veins

    if not edits.overrides.any():
        return study, None
    labels, grid = edits.apply_to(resample_veins(study, structures.grid)), study.veins.grid
    if not edits.overrides.any():
        return study, None

    # Each voxel of the study's coarser grid takes the edit that covers most of it.
    masks = [(labels > 0) & (edits.overrides == 0), *(edits.overrides == n for n in (ERASED, 1, 2))]
    unchanged, *edited = (
        resample(structures.with_array(m), grid, fill_value=0).array for m in masks
    )
    choice = np.argmax([np.where(study.veins.array > 0, unchanged, 0.5), *edited], axis=0)
    veins = study.veins.with_array(np.where(choice, choice - 1, study.veins.array).astype(np.uint8))
    score = np.where(choice, np.sign(choice - 1.5), study.vessel_score.array).astype(np.float32)
    liver = resample_labels(structures, grid).array > 0
    branches = extract_vein_branches(veins, resample_labels(study.segments, grid).array * liver)
    study = replace(
        study, veins=veins, vessel_score=veins.with_array(score), vein_branches=branches
    )
    return study, structures.with_array(labels)


def _reassign_erased_voxels(labels: Array, previous: Array) -> None:
    """Give each erased region to the other label that it touches most, or else restore it."""
    from scipy import ndimage

    from energyseg.image.morphology import iter_components

    for box, mask in iter_components((labels == 0) & (previous > 0), 1):
        erased_labels = previous[box][mask]
        neighbours = labels[box][ndimage.binary_dilation(mask)]
        neighbours = neighbours[~np.isin(neighbours, [0, *np.unique(erased_labels)])]
        labels[box][mask] = np.bincount(neighbours).argmax() if neighbours.size else erased_labels
