"""The task that compiles the kernels after an installation."""

import tempfile
from typing import Any

import numpy as np

from energyseg import METHODS, Grid, Volume, liver
from energyseg.core.progress import Progress
from EnergySegLib.worker.jobs import TaskContext


def precompile_kernels(context: TaskContext) -> None:
    """Fill numba's cache by running every method and the liver analysis on generated images."""
    from energyseg.liver.outputs import save
    from energyseg.liver.phantom import generate_abdomen

    grid = Grid((24, 96, 96), np.diag([0.8, 0.8, 2.0, 1.0]))
    centre = grid.get_corners().mean(axis=0)
    positions = grid.get_positions()
    radius = np.linalg.norm(positions - centre, axis=3)
    voxels = np.random.default_rng(0).normal(100 * (radius < 15), 10)
    image = Volume(voxels.astype(np.int16), grid.affine)
    inputs = {
        "examples": [(image, image.with_array(radius < 15))],
        "initial": image.with_array(radius < 13),
        "labels": image.with_array(radius < 15),
        "moving": image,
        "organ": image.with_array(radius < 15),
        "reference": image.with_array(radius < 13),
        "second": image,
        "slices": image.with_array((radius < 15) & (np.indices(grid.shape)[0] % 4 == 0)),
        "vessels": image.with_array(np.linalg.norm((positions - centre)[..., 1:], axis=3) < 3),
        "wall": image.with_array((radius > 15) & (radius < 20)),
        "points": centre + np.array([[-14, 0, 0], [14, 0, 0]]),
        "seeds": image.with_array(np.select([radius < 5, radius > 40], [1, 2])),
    }
    series, progress = image.with_array(np.array([image.array] * 3)), Progress(context.progress)
    for index, method in enumerate(METHODS.values()):
        progress.start_stage(index / len(METHODS) / 2, 1, f"Compiling {method.name}")
        available = sorted(inputs.keys() & {declared.name for declared in method.inputs})
        required = [declared.name for declared in method.inputs if declared.required]
        keywords: dict[str, Any] = {name: inputs[name] for name in required or available[:1]}
        if method.name == "fit-surface":
            keywords["points"] = centre + 15 * np.vstack([np.eye(3), -np.eye(3)])
        method(series if method.output.needs_series else image, **keywords)
    stage = progress.start_stage(0.5, 1, "Compiling the liver analysis")
    scans = (generate_abdomen(phase)[0] for phase in ("portal", "arterial"))
    findings = liver.analyse(*scans, progress=lambda update: stage(update.fraction))
    with tempfile.TemporaryDirectory() as directory:
        save(findings, directory)
