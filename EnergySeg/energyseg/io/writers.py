"""The public writers. Every file is written atomically."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.segments import Segmentation
from energyseg.core.volume import Array, Volume
from energyseg.image.transform import Transform
from energyseg.io.atomic import atomic_output_file
from energyseg.io.conventions import LPS_TO_RAS
from energyseg.io.paths import NIFTI_SUFFIXES, AnyPath, has_suffix, is_segmentation_file
from energyseg.io.spreadsheets import escape_formula

_WRITABLE_SUFFIXES = (*NIFTI_SUFFIXES, ".nrrd", ".seg.nrrd", ".mha")


def write(content: Volume | Segmentation, path: AnyPath) -> None:
    """Write an image or segmentation as .nii, .nii.gz, .nrrd, .seg.nrrd or .mha.

    Parameters
    ----------
    content : Volume or Segmentation
        Only .seg.nrrd keeps the names, colours and overlaps of segments.
    path : path-like
        Its suffix sets the format. An existing file is replaced atomically.
    """
    if not isinstance(content, Volume | Segmentation):
        raise InputError(
            f"write takes a Volume and then a path, not a {type(content).__name__}. Give "
            "result.labels or result.image, or image.with_array(array)."
        )
    check_output_format(Path(path))
    with atomic_output_file(path) as temporary_path:
        _write_content(content, temporary_path)


def write_curve(points: Array, path: AnyPath, closed: bool = False) -> None:
    """Write (n, 3) RAS mm as a .mrk.json curve."""
    from energyseg.io import markups

    with atomic_output_file(path) as temporary_path:
        markups.write_curve(points, temporary_path, closed)


def write_model(points: Array, cells: Array, path: AnyPath) -> None:
    """Write (n, 3) RAS mm, and triangles or line segments between them, as a legacy .vtk model."""
    size = cells.shape[1]
    with atomic_output_file(path) as temporary_path, temporary_path.open("w") as file:
        file.write("# vtk DataFile Version 4.2\nSPACE=LPS\nASCII\nDATASET POLYDATA\n")
        lps = points @ LPS_TO_RAS[:3, :3]
        np.savetxt(file, lps, "%.4f", header=f"POINTS {len(points)} float", comments="")
        header = f"{'POLYGONS' if size == 3 else 'LINES'} {len(cells)} {len(cells) * (size + 1)}"
        np.savetxt(file, np.insert(cells, 0, size, axis=1), "%d", header=header, comments="")


def write_table(table: Mapping[str, Sequence[object]], path: AnyPath) -> None:
    """Write a result's `table` as .csv. An undefined value is an empty cell."""

    def format_cell(cell: object) -> object:
        if isinstance(cell, float):
            return f"{cell:.6g}" if np.isfinite(cell) else ""
        return escape_formula(cell)

    with (
        atomic_output_file(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        rows = [table, *zip(*table.values(), strict=True)]
        csv.writer(file).writerows(map(format_cell, row) for row in rows)


def write_points(points: Array, path: AnyPath) -> None:
    """Write (n, 3) RAS mm as a .mrk.json point list or a .csv table."""
    from energyseg.io import markups

    if not has_suffix(Path(path), ".mrk.json", ".csv"):
        raise InputError(f"Can't write {path}: the suffix of points must be .mrk.json or .csv.")
    with atomic_output_file(path) as temporary_path:
        markups.write_points(points, temporary_path)


def write_transform(transform: Transform, path: AnyPath) -> None:
    """Write an .h5 file, which ITK and Slicer read as the mapping from fixed to moving."""
    from energyseg.io import transforms

    if Path(path).suffix != ".h5":
        raise InputError(f"Can't write {path}: a transform's suffix must be .h5.")
    with atomic_output_file(path) as temporary_path:
        transforms.write_transform(transform, temporary_path)


def check_output_format(path: Path) -> None:
    if not has_suffix(path, *_WRITABLE_SUFFIXES):
        suffixes = ", ".join(_WRITABLE_SUFFIXES)
        raise InputError(f"Can't write {path}: its suffix must be one of {suffixes}.")


def _write_content(content: Volume | Segmentation, path: Path) -> None:
    if is_segmentation_file(path):
        from energyseg.io import nrrd

        named = Segmentation.from_labels(content) if isinstance(content, Volume) else content
        nrrd.write_segmentation(named, path)
        return
    volume = content if isinstance(content, Volume) else content.flatten_layers().layers
    if has_suffix(path, *NIFTI_SUFFIXES):
        from energyseg.io.nifti import write_image
    elif has_suffix(path, ".nrrd"):
        from energyseg.io.nrrd import write_image
    else:
        from energyseg.io.metaimage import write_image
    write_image(volume, path)
