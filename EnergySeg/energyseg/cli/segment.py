"""energyseg segment"""

import argparse

import numpy as np

from energyseg.cli.console import print_result, print_truncated
from energyseg.cli.flags import parse_path
from energyseg.cli.methods import add_method_arguments, run_method
from energyseg.core.errors import InputError
from energyseg.io import Segmentation, check_output_format, is_segmentation_file, write, write_curve
from energyseg.io.atomic import atomic_output_directory
from energyseg.io.paths import has_suffix
from energyseg.io.writers import write_model
from energyseg.methods import DEFAULT_METHOD, METHODS, Output

# Methods without a `closed` option whose curve is closed.
_CLOSED_METHODS = ("hough-circles", "hough-ellipses")
_MESH_OUTPUTS = (Output.CURVE, Output.SURFACE)


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    parser.set_defaults(probabilities=None)
    if add_method_arguments(parser, method_name, DEFAULT_METHOD).output == Output.PROBABILITIES:
        parser.add_argument(
            "--probabilities",
            metavar="FILE",
            type=parse_path,
            help="also write a 4D image with a frame of probabilities for each label",
        )


def run_command(parsed: argparse.Namespace) -> None:
    output, probabilities_path = parsed.output, parsed.probabilities
    outputs = [output, probabilities_path] if probabilities_path else [output]
    writes_curve = METHODS[parsed.method].output == Output.CURVE and has_suffix(output, ".mrk.json")
    writes_model = has_suffix(output, ".vtk") and METHODS[parsed.method].output in _MESH_OUTPUTS
    if not (writes_curve or writes_model):
        for path in outputs:
            check_output_format(path)
    if probabilities_path and probabilities_path.resolve() == output.resolve():
        raise InputError("--probabilities and --output name the same file. Change one.")

    result = run_method(parsed, outputs)
    segmentation = Segmentation.from_labels(result.labels, result.segments)
    if writes_curve:
        if result.points is None or result.triangles is not None:
            raise InputError("Only a curve started from --points can be saved as .mrk.json.")
        write_curve(
            result.points, output, getattr(parsed, "closed", parsed.method in _CLOSED_METHODS)
        )
    elif writes_model:
        if result.triangles is None:
            raise InputError("Only a surface can be saved as .vtk. Save a curve as .mrk.json.")
        write_model(*result.get_cells(), output)
    else:
        content = segmentation if is_segmentation_file(output) else result.labels
        with atomic_output_directory(output.parent) as directory:
            write(content, directory / output.name)
            if probabilities_path and result.probabilities:
                write(result.probabilities, probabilities_path)

    labels = segmentation.layers.array
    volumes_ml = np.bincount(labels[labels > 0]) * result.labels.grid.voxel_ml
    print_truncated([f"{s.name}: {volumes_ml[s.value]:.2f} mL" for s in segmentation.segments])
    print_result(result, outputs)
