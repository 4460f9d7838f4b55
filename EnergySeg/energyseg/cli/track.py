"""energyseg track"""

import argparse
from dataclasses import replace

from energyseg.cli.console import print_result, print_truncated, show_progress
from energyseg.cli.flags import add_option_flags, add_output_flag, get_option_values, parse_source
from energyseg.core.errors import InputError
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.io import Segmentation, check_output_format, get_stem, is_segmentation_file, write
from energyseg.io.atomic import atomic_output_directory, check_outputs
from energyseg.methods import METHODS
from energyseg.tracking.cine_files import read_labelled_cine
from energyseg.tracking.curve_files import write_volume_curves
from energyseg.tracking.curves import volume_curves


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    method = METHODS["track"]
    parser.add_argument(
        "image", metavar="CINE", type=parse_source, help="a 4D file or DICOM directory"
    )
    parser.add_argument(
        "--labels", metavar="FILE", type=parse_source, required=True, help=method.inputs[0].help
    )
    # Required, because labels that start at the wrong frame give a plausible but wrong curve.
    options = dict(method.options)
    parser.add_argument(
        "--frame", metavar="N", type=int, required=True, help=options.pop("frame").help
    )
    add_output_flag(
        parser, "FILE", "the 4D labels; NAME_volumes.csv and .png are written beside it"
    )
    parser.add_argument(
        "--slices-are-frames",
        action="store_true",
        help="CINE is one slice through time, stored as a 3D image",
    )
    add_option_flags(parser, options, "options of track")


def run_command(parsed: argparse.Namespace) -> None:
    method, output = METHODS["track"], parsed.output
    options = get_option_values(parsed, method.options)
    check_output_format(output)
    if is_segmentation_file(output):
        raise InputError("A .seg.nrrd file holds no frames. Use .nrrd or .nii.gz.")
    curve_paths = [output.with_name(f"{get_stem(output)}_volumes{s}") for s in (".csv", ".png")]
    check_outputs([output, *curve_paths], [parsed.image.path, parsed.labels.path])

    with show_progress() as progress, collect_input_warnings() as warnings:
        cine, labels, segments = read_labelled_cine(
            parsed.image, parsed.labels, parsed.slices_are_frames
        )
        result = method(cine, labels, progress=progress, **options)
    curves = volume_curves(result.labels)
    with atomic_output_directory(output.parent) as directory:
        write(result.labels, directory / output.name)
        for path in curve_paths:
            write_volume_curves(curves, directory / path.name, segments)

    start_labels = result.labels.with_array(result.labels.array[parsed.frame])
    start_segments = Segmentation.from_labels(start_labels, segments).segments
    print_truncated([f"{segment.name}: {curves[segment.value]}" for segment in start_segments])
    print_result(replace(result, warnings=(*warnings, *result.warnings)), [output, *curve_paths])
