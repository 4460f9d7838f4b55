"""The polar plots of `myocardial_strain`."""

import numpy as np

from energyseg.io import AnyPath
from energyseg.io.atomic import atomic_output_file
from energyseg.methods.result import Result

# Each column's title, its number format, and the value at the end of the colour scale.
_PANELS = {
    "circumferential": ("Circumferential strain", ".2f", -0.25),
    "radial": ("Radial strain", ".2f", 0.6),
    "thickening_percent": ("Wall thickening (%)", ".0f", 70),
}


def plot_strain(result: Result, path: AnyPath) -> None:
    """Write a .png of the segments' strain at end systole: anterior on top, the septum left."""
    from matplotlib import colormaps  # slow to import
    from matplotlib.figure import Figure

    frame = result.found["End-systolic frame"]
    figure = Figure((12, 5), layout="tight")
    figure.supxlabel(f"End systole (frame {frame:g}); base outside, anterior on top, septum left")
    for position, (column, (title, number_format, limit)) in enumerate(_PANELS.items(), 1):
        axes = figure.add_subplot(1, 3, position, projection="polar")
        axes.set_title(title)
        for row in np.flatnonzero(np.equal(result.table["frame"], frame)):
            level, index = divmod(result.table["segment"][row] - 1, 6)
            value, width = result.table[column][row], np.pi / (2 if level == 2 else 3)
            angle = np.pi / 2 + index * width
            colour = colormaps["RdBu"](0.5 + 0.3 * np.clip(value / limit, -1, 1))
            axes.bar(angle, 1, width, 2.5 - level, color=colour, edgecolor="black")
            axes.text(angle, 3 - level, format(value, number_format), ha="center", va="center")
        axes.set_ylim(0, 3.55)
        axes.set_axis_off()
    with atomic_output_file(path) as temporary_path:
        figure.savefig(temporary_path, format="png")
