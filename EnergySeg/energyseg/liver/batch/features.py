"""Each lesion's shape, and the statistics of its HU in each phase, as the IBSI defines them."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, distance
from skimage.measure import marching_cubes, mesh_surface_area

from energyseg.core.volume import Array, Grid, Volume, find_bounding_box
from energyseg.liver.batch.files import SHAPE_COLUMNS, STATISTIC_NAMES
from energyseg.liver.batch.phases import AlignedPhase
from energyseg.liver.findings import LIVER_LABEL
from energyseg.liver.options import PHASES


def measure_features(
    structures: Volume, phases: Mapping[str, AlignedPhase]
) -> dict[str, list[object]]:
    """Return a table by column. A phase that does not cover a whole lesion gives it NaN."""
    columns = [f"{phase}_{name}" for phase in PHASES for name in STATISTIC_NAMES]
    table: dict[str, list[object]] = {name: [] for name in ("number", *SHAPE_COLUMNS, *columns)}
    if (lesions_box := find_bounding_box(structures.array > LIVER_LABEL)) is None:
        return table
    cropped = structures.crop(lesions_box)
    scans = {name: phases[name].resample(cropped.grid).array for name in PHASES if name in phases}
    for number, box in enumerate(ndimage.find_objects(cropped.array)[LIVER_LABEL:], 1):
        if box is None:
            continue
        mask = cropped.array[box] == LIVER_LABEL + number
        row: list[object] = [number, *measure_shape(mask, cropped.grid)]
        for name in PHASES:
            row += _measure_hu(scans[name][box][mask] if name in scans else np.array([np.nan]))
        for cells, cell in zip(table.values(), row, strict=True):
            cells.append(cell)
    return table


def measure_shape(mask: Array, grid: Grid) -> list[float]:
    """Return the values of `SHAPE_COLUMNS`."""
    vertices, faces, _, _ = marching_cubes(np.pad(mask, 1), 0.5)
    points = (vertices - vertices.mean(axis=0)) @ grid.steps
    area = mesh_surface_area(points, faces)
    volume = abs(np.linalg.det(points[faces]).sum()) / 6
    covariance = np.cov((np.argwhere(mask) @ grid.steps).T, bias=True)
    least, minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    ratios = (minor / major, least / major) if major else (np.nan, np.nan)
    sphericity = (36 * np.pi * volume**2) ** (1 / 3) / area
    diameter = distance.pdist(points[ConvexHull(points).vertices]).max()
    return list(map(float, (area, sphericity, diameter, major, minor, least, *ratios)))


def _measure_hu(values: Array) -> list[float]:
    """Return the values of `STATISTIC_NAMES`."""
    if not np.isfinite(values).all():
        return [np.nan] * len(STATISTIC_NAMES)
    mean, sd = values.mean(dtype=float), values.std(dtype=float)
    z_scores = (values - mean) / (sd or np.nan)
    moments = np.mean(z_scores**3), np.mean(z_scores**4) - 3
    return list(map(float, (mean, sd, *np.percentile(values, (10, 50, 90)), *moments)))
