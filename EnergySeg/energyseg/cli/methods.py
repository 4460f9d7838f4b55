"""The flags of a registered method, and running it on files."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from energyseg.cli.console import show_progress
from energyseg.cli.flags import (
    add_option_flags,
    add_output_flag,
    format_flag,
    get_option_values,
    parse_source,
)
from energyseg.core.errors import InputError
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.core.segments import BACKGROUND_NAME, match_values_by_name
from energyseg.core.volume import Array, Grid
from energyseg.io import Segment, Source, read_frames, read_points
from energyseg.io.atomic import check_outputs
from energyseg.io.paths import POINT_SUFFIXES, has_suffix
from energyseg.methods import METHODS, Input, InputKind, Method, Output, Result
from energyseg.methods.imports import import_in_background
from energyseg.segment.atlas.example_files import list_example_files, load_examples

POINTS_HELP = "A .mrk.json, .fcsv or .csv file, or R A S in mm for each point."
_POINT_KINDS = (InputKind.POINTS, InputKind.BOX)


def get_command_name(method: Method) -> str:
    if method.output in (Output.TRANSFORM, Output.LABEL_SERIES):
        return method.name
    if method.output.has_table:
        return "measure"
    return "segment" if method.output.has_labels else "filter"


def add_method_arguments(
    parser: argparse.ArgumentParser,
    method_name: str | None,
    default_name: str,
    output_help: str = "the result, on the image's grid; the suffix sets the format",
) -> Method:
    """Add the image, the output and the flags of the named method, and return that method."""
    command = get_command_name(METHODS[default_name])
    names = [name for name, method in METHODS.items() if get_command_name(method) == command]
    parser.add_argument(
        "image", metavar="IMAGE", type=parse_source, help="a file or DICOM directory"
    )
    add_output_flag(parser, "FILE", output_help)
    parser.add_argument(
        "--method",
        metavar="M",
        choices=names,
        default=default_name,
        help=f"{', '.join(names)} (default {default_name}); with --help, shows its flags",
    )
    method = METHODS[method_name if method_name in names else default_name]
    add_method_flags(parser, method)
    return method


def add_method_flags(parser: argparse.ArgumentParser, method: Method) -> None:
    group = parser.add_argument_group(method.name, method.summary.replace("%", "%%"))
    for declared in method.inputs:
        keywords: dict[str, Any] = {"metavar": "FILE", "type": parse_source}
        text = declared.help
        if declared.kind == InputKind.IMAGE and method.output == Output.TRANSFORM:
            continue  # it is positional
        if declared.kind == InputKind.IMAGES:
            keywords |= {"nargs": "+", "action": "extend"}
        elif declared.kind == InputKind.EXAMPLES:
            keywords["metavar"] = "DIR"
        elif declared.kind in _POINT_KINDS:
            keywords |= {"metavar": "POINTS", "nargs": "+", "action": "extend"}
            text += f" {POINTS_HELP}"
        group.add_argument(format_flag(declared.name), help=text.replace("%", "%%"), **keywords)
    add_option_flags(parser, method.options, f"options of {method.name}")


def run_method(parsed: argparse.Namespace, outputs: list[Path]) -> Result:
    """Return the result, with the readers' warnings and the segments of its label inputs."""
    method = METHODS[parsed.method]
    options = get_option_values(parsed, method.options)
    sources: dict[Input, list[Source]] = {}
    input_paths = [parsed.image.path]
    for declared in method.inputs:
        if (value := getattr(parsed, declared.name)) is not None:
            sources[declared] = value if isinstance(value, list) else [value]
            input_paths += [source.path for source in sources[declared]]
            if declared.kind == InputKind.EXAMPLES:
                input_paths += list_example_files(value.path)
        elif declared.required:
            raise InputError(f"{method.name} needs {format_flag(declared.name)}. {declared.help}")
    check_outputs(outputs, input_paths)

    segments: list[Segment] = []
    inputs: dict[str, Any] = {}
    with show_progress() as progress, collect_input_warnings() as warnings:
        with import_in_background("energyseg.methods.preparation"):
            if method.output.needs_series:
                image = read_frames(parsed.image.path, parsed.image.pick)
            else:
                image = parsed.image.read_volume()
        for declared, files in sources.items():
            grid = inputs.get(declared.reference_input, image).grid
            inputs[declared.name] = _read_input(declared, files, grid, segments)
        for declared in method.inputs:
            if declared.kind == InputKind.IMAGES and declared not in sources:
                inputs[declared.name] = parsed.image.read_colour_channels() or None
        if "background" in method.options and not options.get("background"):
            values = (item.value for item in segments if item.name.casefold() == BACKGROUND_NAME)
            options["background"] = next(values, 0)
        result = method(image, progress=progress, **inputs, **options)
    return replace(
        result, warnings=(*warnings, *result.warnings), segments=(*segments, *result.segments)
    )


def _read_input(declared: Input, sources: list[Source], grid: Grid, segments: list[Segment]) -> Any:
    """Return the input's value, and append a label input's segments to `segments`."""
    match declared.kind:
        case InputKind.POINTS | InputKind.BOX:
            return _read_points(declared, sources)
        case InputKind.IMAGE:
            return sources[0].read_volume()
        case InputKind.IMAGES:
            return [source.read_volume() for source in sources]
        case InputKind.EXAMPLES:
            return load_examples(sources[0].path, sources[0].pick)
        case InputKind.MASK:
            return sources[0].read_segmentation(grid).get_union()
        case InputKind.LABELS:
            segmentation = sources[0].read_segmentation(grid).flatten_layers()
            if declared.is_matched_by_name:
                segmentation = match_values_by_name(segmentation, segments)
            segments += segmentation.segments
            return segmentation.layers


def _read_points(declared: Input, sources: list[Source]) -> Array:
    if all(has_suffix(source.path, *POINT_SUFFIXES) for source in sources):
        return np.concatenate([read_points(source.path, source.pick) for source in sources])
    words = [str(source.path) for source in sources]
    try:
        return np.array(words, float).reshape(-1, 3)
    except ValueError:
        raise InputError(
            f"{format_flag(declared.name)} takes a .mrk.json, .fcsv or .csv file, or three numbers "
            f"for each point (R A S in mm, separated by spaces), not {' '.join(words)!r}."
        ) from None
