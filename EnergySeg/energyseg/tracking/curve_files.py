"""Volume curves as a CSV table or a PNG chart."""

import csv
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from energyseg.core.errors import InputError
from energyseg.core.segments import Segment, make_default_segment
from energyseg.io.atomic import atomic_output_file
from energyseg.io.spreadsheets import escape_formula
from energyseg.tracking.curves import VolumeCurve

COLUMNS = ("frame", "label", "name", "volume_ml", "ejection_fraction_percent")
MAX_PLOTTED_CURVES = 20
# Colours that suit an overlay on a scan are too faint on white.
BRIGHTNESS = 0.8
NamedCurves = list[tuple[Segment, VolumeCurve]]


def write_volume_curves(
    curves: dict[int, VolumeCurve], path: str | PathLike[str], segments: Iterable[Segment] = ()
) -> None:
    """Write a .csv table or a .png chart. `segments` provide the labels' names and colours."""
    by_value = {segment.value: segment for segment in segments}
    write = {".csv": _write_table, ".png": _write_chart}.get(Path(path).suffix.lower())
    if write is None:
        raise InputError(f"Can't write {path}: the suffix of a volume curve must be .csv or .png.")
    named = [
        (by_value.get(value) or make_default_segment(value), curves[value]) for value in curves
    ]
    with atomic_output_file(path) as temporary_path:
        write(named, temporary_path)


def _write_table(curves: NamedCurves, path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for segment, curve in curves:
            name = escape_formula(segment.name)
            fraction = "" if curve.is_wall else f"{curve.ejection_fraction:.2f}"
            for frame, ml in enumerate(curve.ml):
                writer.writerow([frame, segment.value, name, f"{ml:.6g}", fraction])


def _write_chart(curves: NamedCurves, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((9, 4.8))
    axes, captions = figure.add_subplot(xlabel="Frame", ylabel="Volume (mL)"), []
    for segment, curve in curves[:MAX_PLOTTED_CURVES]:
        axes.plot(curve.ml, color=[BRIGHTNESS * value for value in segment.colour], linewidth=2)
        name = " ".join(segment.name.encode(errors="replace").decode().split())
        captions.append(f"{name}: {curve}")
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    axes.locator_params("x", integer=True)
    axes.grid(axis="y")
    legend = axes.legend(axes.lines, captions, loc="upper left", bbox_to_anchor=(0, -0.12))
    for text in legend.get_texts():
        text.set_parse_math(False)  # a segment's name may contain dollar signs
    figure.savefig(path, bbox_inches="tight")
