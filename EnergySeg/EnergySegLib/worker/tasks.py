"""The tasks of the EnergySeg module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from energyseg import METHODS, Example, InputError, Method, Result, Volume, learn, volume_curves
from energyseg.core.errors import CodedWarning
from energyseg.core.volume import Array
from energyseg.methods.signature import InputKind, Output
from EnergySegLib.worker.jobs import TaskContext
from EnergySegLib.worker.layers import (
    crop_to_foreground,
    find_foreground_box,
    merge_layers,
    relabel_layer,
)
from EnergySegLib.worker.payloads import Barriers, Masking, MethodResponse, SceneExample

# Warn of a leak when objects cover more than this fraction of the image border.
MAX_BORDER_FRACTION = 1 / 3


def run_on_arrays(
    context: TaskContext, method_name: str, image: Volume, keywords: dict[str, Any]
) -> Result:
    return replace(METHODS[method_name](image, progress=context.progress, **keywords), state=None)


def run_method(
    context: TaskContext,
    method_name: str,
    inputs: dict[str, Any],
    options: dict[str, Any],
    *,
    masking: Masking | None,
    barriers: Barriers | None,
    background_labels: list[int],
    resume: bool,
) -> MethodResponse:
    """Run on the last of the call's images. `inputs` are the values of an `InputCollector`."""
    method, image = METHODS[method_name], context.images[-1]
    inputs = _unpack_inputs(method, inputs, context.images)
    editable = _compute_editable_mask(masking, image, inputs.get("seeds")) if masking else None
    warnings: list[CodedWarning] = []
    if barriers:
        reachable, warnings = _compute_barrier_mask(barriers, inputs["seeds"], background_labels)
        editable = reachable if editable is None else editable & reachable
    if editable is not None and any(declared.name == "mask" for declared in method.inputs):
        mask = editable & (inputs["mask"].array > 0) if "mask" in inputs else editable
        inputs["mask"] = image.with_array(mask)

    # Popped, because a cancelled run may leave the solver state inconsistent.
    key, previous = context.cache.pop("result", (None, None))
    if not resume or key != (method_name, options):
        previous = None
    result = method(image, progress=context.progress, previous=previous, **inputs, **options)
    if method.is_incremental:
        context.cache["result"] = (method_name, options), result

    result = replace(result, state=None, warnings=(*result.warnings, *warnings))
    if not method.output.has_labels:
        return MethodResponse(result, {})
    if method.output is Output.LABEL_SERIES:
        curves, box = volume_curves(result.labels), find_foreground_box(result.labels.array.max(0))
        max_volumes = {label: float(curve.ml.max()) for label, curve in curves.items()}
        cropped = replace(result, volume=result.labels.crop(box))
        return MethodResponse(cropped, max_volumes, curves=curves)
    if editable is not None:
        result = replace(result, volume=image.with_array(result.labels.array * editable))
    return _make_response(_remove_background(result, background_labels))


def learn_prior(
    context: TaskContext, examples: Any, path: str | None, plot: str | None, merge_labels: bool
) -> None:
    examples = _unpack_examples(examples, context.images)
    prior = learn(examples, merge_labels=merge_labels, progress=context.progress)
    if path:
        prior.save(path)
    if plot:
        prior.plot(plot)


def _unpack_inputs(
    method: Method, packed: dict[str, Any], images: Sequence[Volume]
) -> dict[str, Any]:
    from energyseg.methods.preparation import require_covered  # imports numba

    inputs: dict[str, Any] = {}
    for declared in method.inputs:
        if (value := packed.get(declared.name)) is None:
            continue
        if declared.kind is InputKind.IMAGES:
            value = [images[index] for index in value]
        elif declared.kind is InputKind.IMAGE:
            value = images[value]
        elif declared.kind is InputKind.EXAMPLES:
            value = _unpack_examples(value, images)
        elif declared.kind in (InputKind.LABELS, InputKind.MASK):
            reference = inputs.get(declared.reference_input, images[-1])
            if method.output is Output.TABLE:
                for layer in value:
                    require_covered(reference.grid, relabel_layer(layer), declared.name)
            value = merge_layers(value, reference.grid, declared.name)
        inputs[declared.name] = value
    return inputs


def _unpack_examples(examples: Any, images: Sequence[Volume]) -> Any:
    def unpack_example(example: SceneExample) -> Example:
        image, source = images[example.image_index], example.segmentation
        labels = merge_layers(source.layers, image.grid, f"the example {source.name}")
        return Example(image, labels, source.name, source.segments)

    return list(map(unpack_example, examples)) if isinstance(examples, list) else examples


def _compute_editable_mask(masking: Masking, image: Volume, seeds: Volume | None) -> Array:
    editable = np.ones(image.array.shape, bool)
    if masking.layers is not None:
        editable = (merge_layers(masking.layers, image.grid).array > 0) == masking.is_inside
    if masking.intensity_range:
        low, high = masking.intensity_range
        editable &= (low <= image.array) & (image.array <= high)
    if not editable.any():
        raise InputError("The editor's masking leaves nothing editable. Change it under Masking.")
    # Strokes are segments too, so "outside all segments" would exclude them.
    return editable if masking.is_inside or seeds is None else editable | (seeds.array > 0)


def _compute_barrier_mask(
    barriers: Barriers, seeds: Volume, background_labels: list[int]
) -> tuple[Array, list[CodedWarning]]:
    """Return the voxels outside the barriers, and a warning for each barrier that is ignored.

    A segment with most of a structure's seeds contains it, as a liver contains a lesion.
    """
    from energyseg.segment.seeds import find_seed_indices

    indices = find_seed_indices(seeds.array)
    seed_labels = seeds.array.ravel()[indices]
    is_background = np.isin(seed_labels, background_labels)
    structures = [indices[seed_labels == key] for key in np.unique(seed_labels[~is_background])]
    reachable, warnings = np.ones(seeds.array.size, bool), []
    for layer in barriers.segmentation.layers:
        labels = merge_layers([layer], seeds.grid).array.ravel()
        for label in layer.labels.values():
            if any(np.mean(labels[structure] == label) > 0.5 for structure in structures):
                name = barriers.segmentation.segments[label - 1].name
                text = f"The strokes lie inside {name}, so the result may overlap it."
                warnings.append(CodedWarning("inside-barrier", text))
            else:
                reachable &= labels != label
    if barriers.exempt:
        reachable |= merge_layers(barriers.exempt, seeds.grid).array.ravel() > 0
    reachable[indices[is_background]] = True  # they remain negative prompts
    return reachable.reshape(seeds.array.shape), warnings


def _remove_background(result: Result, background_labels: list[int]) -> Result:
    if not background_labels:
        return result
    from energyseg.segment.seeds import LEAK_WARNING
    from energyseg.solvers.box_expansion import get_border_values

    labels, warnings = result.labels, result.warnings
    is_background = np.isin(get_border_values(labels.array), [0, *background_labels])
    has_leak_warning = any(warning.code == LEAK_WARNING.code for warning in warnings)
    if is_background.mean() < 1 - MAX_BORDER_FRACTION and not has_leak_warning:
        warnings += (LEAK_WARNING,)
    for label in background_labels:
        foreground = labels.array != label
        box = find_foreground_box(foreground)
        labels = labels.crop(box).with_array(labels.array[box] * foreground[box])
    return replace(result, volume=labels, warnings=warnings)


def _make_response(result: Result) -> MethodResponse:
    labels = crop_to_foreground(result.labels)
    array = np.ascontiguousarray(labels.array, np.min_scalar_type(int(labels.array.max())))
    flat, voxel_ml = array.ravel(), labels.grid.voxel_ml
    # Sorting only the run starts is much faster than np.unique on the whole array.
    values = {int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()} - {0}
    volumes = {label: int(np.count_nonzero(flat == label)) * voxel_ml for label in sorted(values)}
    corners = array[np.ix_(*[[0, -1]] * 3)]
    enclosing_labels = [label for label in volumes if np.mean(corners == label) > 0.5]
    uncertainty = None
    if result.probabilities is not None:
        max_probability = result.probabilities.array.max(axis=0)
        percent = np.where(max_probability > 0, 100.5 - 100 * max_probability, 0).astype(np.uint8)
        uncertainty = crop_to_foreground(result.probabilities.with_array(percent))
    return MethodResponse(
        replace(result, volume=labels.with_array(array), probabilities=None),
        volumes,
        frozenset(enclosing_labels if len(volumes) > 1 else ()),
        uncertainty,
    )
