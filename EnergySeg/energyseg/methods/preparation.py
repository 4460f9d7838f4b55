"""Validation of a method's inputs, and their conversion to one orthogonal grid."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.segments import MAX_SEGMENTS
from energyseg.core.volume import Array, Grid, Volume, find_bounding_box
from energyseg.image.nonfinite import NonFiniteMask, fill_nonfinite
from energyseg.image.orientation import remove_shear, restore_shear
from energyseg.image.resample import resample, resample_labels
from energyseg.methods.result import Result
from energyseg.methods.signature import Input, InputKind, Output


def run_prepared(
    function: Callable[..., Result],
    declared_inputs: tuple[Input, ...],
    output: Output,
    image: Volume,
    values: dict[str, Any],
    arguments: dict[str, Any],
) -> Result:
    """Call `function` with the input `values` converted, and with `arguments` as they are."""
    is_series, is_registration = output.needs_series, output == Output.TRANSFORM
    if not is_series or not isinstance(image, Volume):
        _require_3d(image, "The image")
    elif image.array.ndim != 4:
        raise InputError("This method needs a 4D series of frames, but the image is 3D.")
    prepared, nonfinite = _convert_voxels(image)
    prepared = image if is_registration else remove_shear(prepared)
    prepared = replace(prepared, frame_of_reference_uid=image.frame_of_reference_uid)
    inputs: dict[str, Any] = {}
    for declared in declared_inputs:
        grid = (inputs.get(declared.reference_input) or prepared).grid
        value = values.get(declared.name)
        if is_series:
            value = _select_frame(value, arguments["frame"], len(image.array))
        inputs[declared.name] = None if value is None else _convert_input(declared, value, grid)
        if output == Output.TABLE and declared.kind == InputKind.LABELS:
            require_covered(image.grid, values[declared.name], declared.name)
    if (roi := inputs.pop("roi", None)) is not None:
        inputs["mask"] = _intersect_roi(roi, inputs.get("mask"), prepared.grid)
    if nonfinite and nonfinite.wide.any() and "mask" in inputs and not is_registration:
        valid = resample_labels(image.with_array(~nonfinite.wide), prepared.grid)
        inputs["mask"] = _intersect_valid(valid, inputs["mask"])
    result = function(prepared, **inputs, **arguments)
    if image.grid.is_sheared and not is_registration and result.volume.grid.matches(prepared.grid):
        volume = restore_shear(result.volume, image.grid)
        probabilities = result.probabilities and restore_shear(result.probabilities, image.grid)
        result = replace(result, volume=volume, probabilities=probabilities)
    if nonfinite and output.has_labels:
        result = replace(result, volume=image.with_array(result.labels.array * ~nonfinite.missing))
    return replace(result, warnings=(nonfinite.warning, *result.warnings)) if nonfinite else result


def prepare_image(image: Volume) -> tuple[Volume, list[CodedWarning]]:
    """Return a contiguous, finite int16 or float32 image, and warnings. `image` is unchanged."""
    _require_3d(image, "The image")
    prepared, nonfinite = _convert_voxels(image)
    return prepared, [nonfinite.warning] if nonfinite else []


def prepare_labels(grid: Grid, labels: Volume, name: str) -> Volume:
    """Return `labels` matched to `grid` by physical position, as contiguous uint8 or uint16."""
    _require_3d(labels, name.capitalize())
    grid.check_frame_of_reference(labels.frame_of_reference_uid, name)
    array = labels.array
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= MAX_SEGMENTS or (array.dtype.kind == "f" and (array % 1).any()):
        raise InputError(
            f"{name.capitalize()} must hold whole numbers from 0 to {MAX_SEGMENTS}, "
            f"but has values from {low:g} to {high:g}."
        )
    if high == 0:
        raise InputError(f"There is nothing in {name}: every voxel is 0.")
    integers = np.ascontiguousarray(array, np.uint8 if high < 2**8 else np.uint16)
    matched = resample_labels(labels.with_array(integers), grid)
    if matched.array is not integers and not matched.array.any():
        raise InputError(
            f"No voxel of {name} lies inside the image. Check that both belong to the same scan."
        )
    return matched


def prepare_mask(grid: Grid, mask: Volume, name: str) -> Volume:
    """Return the non-zero voxels of `mask`, matched to `grid` by physical position, as bool."""
    _require_3d(mask, name.capitalize())
    selected = mask.array > 0
    if mask.array.dtype.kind in "if" and (negative := mask.array < 0).any():
        if selected.any():
            raise InputError(
                f"{name.capitalize()} has both negative and positive values, so it is ambiguous. "
                "Pass a mask that is 0 outside and non-zero inside."
            )
        selected = negative
    matched = prepare_labels(grid, mask.with_array(selected.view(np.uint8)), name)
    return matched.with_array(matched.array.view(bool))


def _require_3d(volume: Volume, name: str) -> None:
    if not isinstance(volume, Volume):
        raise InputError(f"{name} must be a Volume: use read(path) or Volume(array, affine).")
    if volume.array.ndim != 3:
        raise InputError(f"{name} is 4D ({len(volume.array)} frames). Pass one frame.")


def require_covered(grid: Grid, labels: Volume, name: str) -> None:
    """Matching to `grid` crops the labels, which would falsify their measurements."""
    if labels.grid.matches(grid) or (box := find_bounding_box(labels.array)) is None:
        return
    cropped = labels.crop(box)
    is_covered = resample_labels(Volume(np.ones(grid.shape, bool), grid.affine), cropped.grid).array
    if outside_count := np.count_nonzero(cropped.array[~is_covered]):
        raise InputError(
            f"{outside_count:,} labelled voxels of {name} lie outside the image, and would not be "
            "measured. Pass the whole scan as the image."
        )


def _convert_voxels(image: Volume) -> tuple[Volume, NonFiniteMask | None]:
    dtype = np.int16 if np.can_cast(image.array.dtype, np.int16) else np.float32
    array, nonfinite = fill_nonfinite(np.ascontiguousarray(image.array, dtype))
    return image.with_array(array), nonfinite


def _select_frame(value: Any, frame: int, frame_count: int) -> Any:
    if frame >= frame_count:
        raise InputError(f"There is no frame {frame}: frames count from 0 to {frame_count - 1}.")
    if not isinstance(value, Volume) or value.array.ndim == 3:
        return value
    if len(value.array) != frame_count:
        raise InputError(
            f"The labels have {len(value.array)} frames and the series has {frame_count}. "
            "Pass only the labelled frame."
        )
    if not value.array[frame].any():
        labelled = ", ".join(map(str, np.flatnonzero(value.array.any(axis=(1, 2, 3))))) or "none"
        raise InputError(f"Frame {frame} of the labels is empty. Frames with labels: {labelled}.")
    return value.with_array(value.array[frame])


def _convert_input(declared: Input, value: Any, grid: Grid) -> Any:
    match declared.kind:
        case InputKind.LABELS:
            return prepare_labels(grid, value, declared.name)
        case InputKind.MASK:
            return prepare_mask(grid, value, declared.name)
        case InputKind.IMAGE:
            _require_3d(value, f"The {declared.name} image")
            return value
        case InputKind.IMAGES:
            images = [value] if isinstance(value, Volume) else value
            return [_prepare_channel(grid, image, declared.name) for image in images]
        case InputKind.EXAMPLES:
            return value  # validated one at a time, as they are read
    with contextlib.suppress(TypeError, ValueError):
        points = np.atleast_2d(np.asarray(value, float))
        if points.shape[1:] == (3,) and len(points) and np.isfinite(points).all():
            return points
    raise InputError(f"{declared.name} must be one or more points of 3 RAS coordinates in mm.")


def _prepare_channel(grid: Grid, image: Volume, name: str) -> Volume:
    prepared = prepare_image(image)[0]
    corners = grid.to_indices(prepared.grid.get_corners())
    if (corners.max(axis=0) < -1).any() or (corners.min(axis=0) > grid.shape).any():
        raise InputError(f"One of {name} does not overlap the image. Register the two first.")
    return resample(remove_shear(prepared), grid)


def _intersect_roi(corners: Array, mask: Volume | None, grid: Grid) -> Volume:
    indices = grid.to_indices(corners).round().astype(int)
    box = tuple(map(slice, indices.min(axis=0).clip(0), (indices.max(axis=0) + 1).clip(0)))
    inside = np.zeros(grid.shape, bool)
    inside[box] = True if mask is None else mask.array[box]
    if not inside[box].any():
        raise InputError("The ROI holds no voxel of the image or the mask. Move it over them.")
    return Volume(inside, grid.affine)


def _intersect_valid(valid: Volume, mask: Volume | None) -> Volume:
    inside = valid.array & (True if mask is None else mask.array)
    if not inside.any():
        raise InputError("The image holds only NaN or Inf inside the mask or the ROI.")
    return valid.with_array(inside)
