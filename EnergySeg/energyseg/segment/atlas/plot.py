"""The chart of a prior."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from energyseg.core.errors import InputError
from energyseg.io.atomic import atomic_output_file
from energyseg.segment.atlas.components import CURVATURES, TABLE_RADIUS, Profile, ShapeModel
from energyseg.segment.atlas.intensity import saturate_intensities

MAX_MODES = 3
DEVIATIONS = 2
BLUE, ORANGE = "#286ec8", "#e1781e"
INTENSITY_TICKS = (-4, -2, -1, 0, 1, 2, 4)


def validate_plot_path(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"Can't write {path}: the name of a plot must end in .png.")


def write_plot(path: Path, profile: Profile, shapes: ShapeModel, example_count: int) -> None:
    validate_plot_path(path)
    figure = Figure((9, 7), layout="constrained")
    rows = figure.add_gridspec(2)
    top, bottom = map(figure.add_subfigure, (rows[0], rows[1]))
    _draw_profile(profile, *top.subplots(1, 2))
    bottom.suptitle(f"Mean shape of {example_count} (black) ± {DEVIATIONS} standard deviations")
    _draw_modes(shapes, bottom)
    with atomic_output_file(path) as temporary_path:
        figure.savefig(temporary_path)


def _draw_profile(profile: Profile, left: Axes, right: Axes) -> None:
    table, limit_mm = np.sqrt(profile.intensities[0].T), (TABLE_RADIUS + 0.5) * profile.step_mm
    left.imshow(table, "Blues", aspect="auto", origin="lower", extent=(-limit_mm, limit_mm, -1, 1))
    left.set_yticks(saturate_intensities(np.array(INTENSITY_TICKS)), map(str, INTENSITY_TICKS))
    left.set(title="Normalised intensity against distance", xlabel="mm outside the contour")
    right.fill_between(CURVATURES / profile.step_mm, profile.curvatures, step="mid", color=BLUE)
    right.set(
        title="Curvature of the contour", xlabel="1/mm, positive where convex", ylim=(0, None)
    )


def _draw_modes(shapes: ShapeModel, figure: SubFigure) -> None:
    """Draw silhouettes, projected along the axis that gives the largest one."""
    mean = shapes.mean.array
    axis = int(np.argmax([np.count_nonzero(mean.min(axis=n) < 0) for n in range(3)]))
    variances = np.square(shapes.modes).sum(axis=(0, 1, 2))
    count = min(max(len(variances), 1), MAX_MODES)
    for mode, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
        axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
        if len(variances):
            fraction = variances[mode] / (variances.sum() or 1)
            axes.set_title(f"Mode {mode + 1}: {fraction:.0%} of the variance")
            for weight, colour in ((-DEVIATIONS, BLUE), (DEVIATIONS, ORANGE)):
                axes.contour(
                    (mean + weight * shapes.modes[..., mode]).min(axis), [0], colors=colour
                )
        axes.contour(mean.min(axis), [0], colors="black")
