"""energyseg measure"""

import argparse
from pathlib import Path

from energyseg.cli.console import print_result, print_truncated
from energyseg.cli.flags import parse_path
from energyseg.cli.methods import add_method_arguments, run_method
from energyseg.core.errors import InputError
from energyseg.io import Segmentation, check_output_format, is_segmentation_file, write, write_curve
from energyseg.io.atomic import atomic_output_directory
from energyseg.io.paths import has_suffix
from energyseg.io.writers import write_model, write_table
from energyseg.methods import METHODS, Result
from energyseg.tracking import plot_strain

# The further file that a method can write: its flag, suffix and help.
_EXTRA_FILES = {
    "centreline": ("curve", ".mrk.json", "also write the centreline"),
    "vessel-tree": ("model", ".vtk", "also write the branches as lines"),
    "myocardial-strain": ("plot", ".png", "also write polar plots of the peak values"),
}


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    method = add_method_arguments(parser, method_name, "centreline", "the table, as .csv")
    parser.add_argument(
        "--map", metavar="FILE", type=parse_path, help="also write the labels or the image"
    )
    parser.set_defaults(extra_file=None)
    if method.output.needs_series:
        parser.set_defaults(frame=None)
    if method.name in _EXTRA_FILES:
        flag, suffix, text = _EXTRA_FILES[method.name]
        parser.add_argument(
            f"--{flag}", dest="extra_file", metavar=f"FILE{suffix}", type=parse_path, help=text
        )


def run_command(parsed: argparse.Namespace) -> None:
    has_labels = METHODS[parsed.method].output.has_labels
    # Labels that start at the wrong frame would give plausible but wrong values.
    if getattr(parsed, "frame", 0) is None:
        raise InputError(f"{parsed.method} needs --frame: the index of the labelled frame, from 0.")
    _check_suffix("output", parsed.output, ".csv")
    if parsed.extra_file:
        flag, suffix, _ = _EXTRA_FILES[parsed.method]
        _check_suffix(flag, parsed.extra_file, suffix)
    if parsed.map:
        check_output_format(parsed.map)
        if is_segmentation_file(parsed.map) and not has_labels:
            raise InputError(f"The --map of {parsed.method} is an image. Use .nrrd or .nii.gz.")
    outputs = list(filter(None, [parsed.output, parsed.map, parsed.extra_file]))

    result = run_method(parsed, outputs).with_label_names()
    with atomic_output_directory(parsed.output.parent) as directory:
        write_table(result.table, directory / parsed.output.name)
        if parsed.extra_file:
            _write_extra_file(result, parsed.extra_file)
        if parsed.map and is_segmentation_file(parsed.map):
            write(Segmentation.from_labels(result.labels, result.segments), parsed.map)
        elif parsed.map:
            write(result.volume, parsed.map)
    if "name" in result.table:
        rows = zip(*result.table.values(), strict=True)
        print_truncated([_format_row(dict(zip(result.table, row, strict=True))) for row in rows])
    print_result(result, outputs)


def _format_row(cells: dict[str, object]) -> str:
    values = (f"{key} {cell:.4g}" for key, cell in cells.items() if type(cell) is float)
    return f"{cells['name']}: {', '.join(values)}"


def _check_suffix(flag: str, path: Path, suffix: str) -> None:
    if not has_suffix(path, suffix):
        raise InputError(f"Can't write {path}: the suffix of --{flag} must be {suffix}.")


def _write_extra_file(result: Result, path: Path) -> None:
    if result.lines:
        write_model(*result.get_cells(), path)
    elif result.points is not None:
        write_curve(result.points, path)
    else:
        plot_strain(result, path)
