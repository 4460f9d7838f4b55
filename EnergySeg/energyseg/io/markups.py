"""Slicer's point lists, lines, curves and ROIs, and landmarks in CSV tables."""

import contextlib
import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.volume import Array
from energyseg.io.conventions import LPS_TO_RAS
from energyseg.io.paths import POINT_SUFFIXES, has_suffix
from energyseg.io.spreadsheets import read_table

_SIGNS_TO_RAS = {
    **dict.fromkeys(("RAS", "0"), np.ones(3)),
    **dict.fromkeys(("LPS", "1"), LPS_TO_RAS.diagonal()[:3]),
}
_MM_PER_UNIT = {"mm": 1, "um": 0.001}
# An .fcsv row: id, x, y, z, four orientation cells, six further cells, and optionally the status.
_FCSV_COLUMN_COUNT, _FCSV_DEFINED_STATUS = 14, 2
_CSV_AXIS_NAMES = ("lps", "ras", "xyz")
_CSV_AXIS_COLUMN = re.compile(r"(?:centroid_)?([lpsraxyz])(?:_?[(\[]?mm[)\]]?)?")
_SUMMARY_NAME = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|sd|std\w*):?", re.I)
# Among fewer points, one is often the sum of the others, as in a square with a corner at 0.
_MIN_SUMMED_ROWS = 4
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)


def read_points(path: Path, coordinate_system: str | None) -> Array:
    if not has_suffix(path, *POINT_SUFFIXES):
        raise InputError("Points are read from .mrk.json, .fcsv and .csv files.")
    if has_suffix(path, ".csv"):
        points = _read_csv_points(path, coordinate_system)
    elif coordinate_system is not None:
        raise InputError(f"It states its coordinate system, so omit ':{coordinate_system}'.")
    elif has_suffix(path, ".fcsv"):
        points = _parse_fcsv_points(path.read_text("utf-8-sig", errors="replace").splitlines())
    else:
        content = json.loads(path.read_text("utf-8-sig", errors="replace"))
        if "markups" not in content:
            raise InputError("It is not a Slicer markups file. Give a .mrk.json, .fcsv or .csv.")
        markups = content["markups"]
        points = np.concatenate([np.empty((0, 3)), *map(_parse_json_points, markups)])
    if not len(points):
        raise InputError("It contains no placed points. Place some and save it again.")
    if not np.isfinite(points).all():
        raise InputError("One of its points has a non-finite coordinate. Place it again.")
    return points


def write_curve(points: Array, path: Path, is_closed: bool) -> None:
    _write_markup(points, path, "ClosedCurve" if is_closed else "Curve")


def write_points(points: Array, path: Path) -> None:
    if has_suffix(path, ".csv"):
        np.savetxt(path, points, "%.9g", ",", header="r,a,s", comments="")
    else:
        _write_markup(points, path, "Fiducial")


def _write_markup(points: Array, path: Path, markup_type: str) -> None:
    markup = {
        "type": markup_type,
        "coordinateSystem": "LPS",
        "controlPoints": [{"position": xyz} for xyz in (points * _SIGNS_TO_RAS["LPS"]).tolist()],
    }
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2))


def _parse_json_points(markup: dict[str, Any]) -> Array:
    if markup.get("type") == "ROI":
        if markup.get("insideOut"):
            raise InputError(
                "Its ROI is inverted (insideOut), which a box cannot represent. Turn off "
                "'Inside out' in Slicer, or give the region as a mask."
            )
        corners = (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * markup["size"]
        axes = np.reshape(markup.get("orientation", np.eye(3)), (3, 3))
        points = corners @ axes.T + markup["center"]
    else:
        points = [
            point["position"]
            for point in markup.get("controlPoints", ())
            if point.get("positionStatus", "defined") == "defined"
        ]
    unit = markup.get("coordinateUnits", "mm")
    scale = _MM_PER_UNIT[unit if isinstance(unit, str) else unit[0]]
    return _convert_to_ras(points, markup.get("coordinateSystem", "LPS")) * scale


def _parse_fcsv_points(lines: list[str]) -> Array:
    system, points = "RAS", []
    for line_number, row in enumerate(csv.reader(lines), 1):
        if row and row[0].startswith("#"):
            key, _, value = row[0].partition("=")
            system = value.strip() if "coordinatesystem" in key.lower() else system
        elif any(map(str.strip, row)):
            point = _parse_fcsv_point(row, line_number)
            status = "".join(row[_FCSV_COLUMN_COUNT:][:1]).strip()
            if not status or float(status) == _FCSV_DEFINED_STATUS:
                points.append(point)
    return _convert_to_ras(points, system)


def _parse_fcsv_point(row: list[str], line_number: int) -> Array:
    # Decimal commas shift digits of the position into the orientation, which starts with zeros.
    is_shifted = len(row) > _FCSV_COLUMN_COUNT and set(row[4:7]) != {"0"}
    with contextlib.suppress(ValueError):
        if not is_shifted or "." in "".join(row[1:8]):
            return np.array(row[1:4], float).reshape(3)
    raise InputError(
        f"Line {line_number} is not 'id,x,y,z,...' with commas between cells and decimal points "
        "in the numbers. Correct it, or save the points as .mrk.json."
    )


def _find_axis_columns(names: list[str]) -> tuple[str, list[int]] | None:
    """Return which of `_CSV_AXIS_NAMES` the column names contain, and the three indices."""
    letters = [match and match[1] for match in map(_CSV_AXIS_COLUMN.fullmatch, names)]
    for axes in _CSV_AXIS_NAMES:
        if set(axes) <= set(letters):
            return axes, [letters.index(letter) for letter in axes]
    return None


def _read_csv_points(path: Path, system: str | None) -> Array:
    names, rows = read_table(path, lambda names: _find_axis_columns(names) is not None)
    axes, columns = _find_axis_columns(names) or ("xyz", [0, 1, 2])
    if axes == "xyz" and system is None:
        raise InputError(
            "It does not state its coordinate system. Name the columns r, a, s or l, p, s (in "
            "mm), or pick the system, as in points.csv:ras or points.csv:lps."
        )
    if axes != "xyz" and system is not None and system.lower() != axes:
        raise InputError(f"Its columns are in {axes.upper()}, so omit ':{system}'.")
    points = []
    for line_number, cells in rows:
        if dict(zip(names, cells, strict=False)).get("defined", "").lower() in ("0", "false"):
            continue
        try:
            if any(cells[len(names) or 3 :]):
                raise IndexError
            points.append([float(cells[column].replace(",", ".")) for column in columns])
        except (IndexError, ValueError):
            raise InputError(
                f"Line {line_number} does not hold a number in each coordinate column and at most "
                f"{len(names) or 3} cells. Correct it, and use decimal points."
            ) from None
        is_last = line_number == rows[-1][0]
        if any(map(_SUMMARY_NAME.fullmatch, cells)) or (is_last and _ends_with_sum(points)):
            raise InputError(
                f"Line {line_number} is a total or another summary of the rows, not a point. "
                "Delete it."
            )
    return _convert_to_ras(points, system or axes)


def _ends_with_sum(points: list[list[float]]) -> bool:
    *summands, last = points
    if len(summands) < _MIN_SUMMED_ROWS or not any(last):
        return False
    return np.allclose(np.sum(summands, axis=0), last, rtol=1e-3)


def _convert_to_ras(points: Any, system: str) -> Array:
    if system.upper() not in _SIGNS_TO_RAS:
        raise InputError(f"Its coordinate system is {system!r}. Save it in LPS or RAS.")
    return np.array(points, float).reshape(len(points), 3) * _SIGNS_TO_RAS[system.upper()]
