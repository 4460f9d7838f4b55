"""Draws the pictures in methods.md: PYTHONPATH=Testing python docs/draw_methods.py

The plot of the MRF solvers needs the real scans. All else comes from phantoms.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import energyseg as es
from benchmarks.mrf import run_mrf_solvers
from helpers.atlas_examples import SLICE_SHAPE, make_example
from helpers.volumes import (
    get_voxel_positions,
    make_empty_volume,
    make_noisy_image,
    make_sphere_mask,
)

OUTPUT_DIRECTORY = Path(__file__).parent / "pictures"
GRID = make_empty_volume((1, 128, 128), (1, 1, 1))
X, Y, _ = np.moveaxis(get_voxel_positions(GRID), -1, 0)
BODY, DISC = np.hypot(X / 60, Y / 54) < 1, make_sphere_mask(GRID, 13, (-30, -18, 0))
ORGAN = np.abs(X - 14 + 1j * (Y - 6)) < 29 + 5 * np.cos(3 * np.arctan2(Y - 6, X - 14))
LESION, BAR = make_sphere_mask(GRID, 8, (20, 10, 0)), (np.abs(X + 36) < 7) & (np.abs(Y - 18) < 14)
CLEAN = np.select([LESION, ORGAN | BAR, DISC, BODY], [75, 120, 170, 70], 5)
IMAGE = make_noisy_image(GRID, CLEAN, 9)
BIASED = make_noisy_image(GRID, CLEAN * (1 - X / 190), 5)
_CROSS = make_sphere_mask(GRID, 23, (14, 6, 0)) & ((np.abs(X - 4) < 2) | (np.abs(Y + 4) < 2))
_RING = (np.abs(np.hypot(X - 18, Y - 6) - 38.3) < 1) | (np.abs(Y + 50) < 1.5)
STROKES = GRID.with_array(_CROSS + 2 * _RING)


def save_figure(figure, name):
    path = OUTPUT_DIRECTORY / f"{name}.png"
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(96).save(path, optimize=True)


def draw_panels(name, *panels):
    """A panel is a title and an image, then any label overlays and points."""
    figure = Figure((1.8 * len(panels), 2), layout="constrained")
    for axes, (title, image, *marks) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(image.array[0], "gray")
        for mark in marks:
            if isinstance(mark, es.Volume):
                labels = np.ma.masked_equal(mark.array[0], 0) % 10
                axes.imshow(labels, "tab10", vmin=-0.5, vmax=9.5, alpha=0.7, interpolation="none")
            else:
                axes.plot(*GRID.grid.to_indices(mark).T[:0:-1], ".", color="yellow", markersize=4)
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    save_figure(figure, name)


def make_panel(name, *inputs, image=IMAGE, **options):
    method = es.METHODS[name]
    volume = method(image, *inputs, **options).volume
    return (name, image, volume) if method.output.has_labels else (name, volume)


def draw_jobs():
    strokes = ("strokes", IMAGE, STROKES)
    draw_panels(
        "strokes",
        strokes,
        *(make_panel(n, STROKES) for n in ("graph-cut", "grow-cut", "random-walker")),
    )
    line = [[12, 10, 0], [28, 10, 0]]
    draw_panels("lesion", ("a diameter", IMAGE, line), make_panel("one-stroke", points=line))
    initial, click = GRID.with_array(make_sphere_mask(GRID, 29, (14, 6, 0))), [[-30, -18, 0]]
    draw_panels(
        "outlines",
        ("initial mask, a click", IMAGE, initial, click),
        make_panel("level-set", initial),
        make_panel("snake", click),
    )
    names = ("perona-malik", "total-variation", "sobel", "laplacian-of-gaussian")
    draw_panels("prepare", ("noisy", IMAGE), *map(make_panel, names))
    draw_panels("shading", ("shaded", BIASED), make_panel("bias-field", image=BIASED))
    noisy = make_noisy_image(GRID, CLEAN, 17)
    draw_panels(
        "tissues",
        make_panel("valley-threshold"),
        make_panel("k-means", image=noisy),
        ("with smoothness", *make_panel("k-means", image=noisy, smoothness=1.5)[1:]),
        make_panel("fuzzy-c-means", image=BIASED, classes=4),
        (
            "with a bias field",
            *make_panel("fuzzy-c-means", image=BIASED, classes=4, bias_field=True)[1:],
        ),
    )
    inside = [[5, 0, 0]]
    grown = (*make_panel("region-growing", points=inside), inside)
    draw_panels("regions", grown, make_panel("basins"), make_panel("split-and-merge"))
    names = ("back-propagation", "radial-basis", "adaptive")
    draw_panels("classifiers", strokes, *(make_panel(name, STROKES) for name in names))
    clicks = [[48, 6, 0], [-3, 35, 0], [-3, -23, 0]]
    draw_panels(
        "trace",
        (*make_panel("live-wire", clicks), clicks),
        make_panel("edge-linking"),
        make_panel("hough-lines", count=3),
        make_panel("hough-circles", count=2, max_radius=20),
        make_panel("hough-shape", GRID.with_array(np.roll(ORGAN, (25, 30), (1, 2)))),
    )


def draw_atlas_methods():
    cases, (image, _) = (
        [make_example(seed, SLICE_SHAPE) for seed in range(6)],
        make_example(12, SLICE_SHAPE, has_defect=True),
    )
    examples = [(example, labels.with_array(labels.array // 3)) for example, labels in cases]
    names = ("multi-atlas", "shape-prior", "leventon")
    results = (make_panel(name, examples, image=image) for name in names)
    draw_panels("learned", ("an example", *examples[0]), ("a new case", image), *results)


def draw_solvers():
    runs = run_mrf_solvers()
    bound = runs["trw-s"][0].lower_bound
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, (solution, times) in runs.items():
        excess = 100 * (np.array(solution.energies) / bound - 1)
        axes.loglog(times[1:], excess[1:], ".-", label=name, markersize=3)
    axes.set(xlabel="CPU seconds", ylabel="Energy above the lower bound (%)")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    save_figure(figure, "solvers")


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    draw_jobs()
    draw_atlas_methods()
    draw_solvers()
