"""A case's row of slices on the contact sheet."""

import numpy as np
from PIL import Image

from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.orientation import CANONICAL_DIRECTIONS
from energyseg.image.resample import resample
from energyseg.image.statistics import subsample
from energyseg.liver.findings import LIVER_LABEL, Findings
from energyseg.liver.report.annotations import draw_contour, draw_scale_bar
from energyseg.liver.report.renderer import CROP_DIAMETERS, MIN_CROP_MM
from energyseg.liver.report.terminology import LESION_COLOURS

TILE_PIXELS, TILE_COUNT = 200, 6
# The axial slices divide the liver's volume at these fractions, from the dome.
AXIAL_QUANTILES = (0.88, 0.5, 0.12)
FIELD_MARGIN_MM = 40.0
MAX_POINT_COUNT = 100_000
WINDOW_HU = (-100.0, 240.0)
# The liver's usual orange is too close to the lesions' yellow in a thin line.
LIVER_COLOUR = (0.2, 0.8, 1.0)
_AXIAL = CANONICAL_DIRECTIONS
_CORONAL = CANONICAL_DIRECTIONS[[1, 0, 2]] * [[1], [-1], [1]]


def render_outlines(findings: Findings, ct: Volume) -> Image.Image:
    """Render three axial slices, a coronal one, and the two largest lesions."""
    structures = findings.structures
    indices = np.flatnonzero(structures.array)
    indices = subsample(indices, MAX_POINT_COUNT)
    points = structures.grid.to_ras(np.transpose(np.unravel_index(indices, structures.array.shape)))
    x, y, z = (points.min(axis=0) + points.max(axis=0)) / 2
    field_mm = np.ptp(points, axis=0).max() + FIELD_MARGIN_MM
    heights = np.quantile(points[:, 2], AXIAL_QUANTILES, method="nearest")
    planes = [_make_plane(np.array([x, y, height]), _AXIAL, field_mm) for height in heights]
    planes.append(_make_plane(np.array([x, np.median(points[:, 1]), z]), _CORONAL, field_mm))
    lesions = sorted(findings.lesions, key=lambda lesion: -lesion.diameter_mm)
    for lesion in lesions[: TILE_COUNT - len(planes)]:
        crop_mm = max(MIN_CROP_MM, CROP_DIAMETERS * lesion.diameter_mm)
        planes.append(_make_plane(np.mean(lesion.diameter_ends_ras, axis=0), _AXIAL, crop_mm))
    row = Image.new("RGB", (TILE_COUNT * TILE_PIXELS, TILE_PIXELS))
    for index, plane in enumerate(planes):
        row.paste(_render_tile(ct, structures, plane), (index * TILE_PIXELS, 0))
    return row


def _make_plane(centre_ras: Array, directions: Array, field_mm: float) -> Grid:
    steps = directions * field_mm / TILE_PIXELS
    origin = centre_ras - (TILE_PIXELS - 1) / 2 * (steps[1] + steps[2])
    return Grid.from_steps((1, TILE_PIXELS, TILE_PIXELS), steps, origin)


def _render_tile(ct: Volume, structures: Volume, plane: Grid) -> Image.Image:
    box = structures.grid.get_enclosing_box(plane)
    ct_box = ct.grid.get_enclosing_box(plane)
    hu = resample(
        ct.crop(ct_box) if ct.array[ct_box].size else ct, plane, fill_value=WINDOW_HU[0]
    ).array[0]
    grey = np.interp(np.nan_to_num(hu, nan=WINDOW_HU[0]), WINDOW_HU, (0, 255))
    image, slab = Image.fromarray(grey.astype(np.uint8)).convert("RGB"), structures.crop(box)
    for label, colour in ((0, LIVER_COLOUR), (LIVER_LABEL, LESION_COLOURS["open"])):
        coverage = resample(slab.with_array(slab.array > label), plane, fill_value=0)
        draw_contour(image, coverage.array[0] > 0.5, colour)
    draw_scale_bar(image, plane.spacing[1], "white", "black")
    return image
