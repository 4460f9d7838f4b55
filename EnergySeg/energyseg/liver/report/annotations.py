"""Outlines, labels and scale bars, drawn in place on the report's images."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from energyseg.core.segments import Colour
from energyseg.core.volume import Array
from energyseg.image.morphology import find_label_boxes
from energyseg.liver.options import SEGMENT_NAMES

Disc = tuple[Array, float]  # the centre (x, y) and the radius, in pixels
FONT_PIXELS, MARGIN_PIXELS, BADGE_RADIUS_PIXELS = 18, 8, 12
SCALE_BARS_MM = (1, 2, 5, 10, 20, 50, 100)
MAX_SCALE_BAR_FRACTION = 0.3
# A segment's name must fit inside its visible part.
MIN_LABEL_RADIUS_PIXELS = 8


def draw_contour(image: Image.Image, mask: Array, colour: Colour) -> None:
    """Draw the outer boundary, which occludes no pixel of `mask`."""
    dilated = ndimage.maximum_filter(mask, 3)
    image.paste(tuple(round(255 * n) for n in colour), mask=Image.fromarray(dilated & ~mask))


def draw_scale_bar(image: Image.Image, pixel_mm: float, colour: str, outline: str) -> None:
    max_mm = MAX_SCALE_BAR_FRACTION * image.width * pixel_mm
    length_mm = max((mm for mm in SCALE_BARS_MM if mm <= max_mm), default=SCALE_BARS_MM[0])
    right, y = image.width - MARGIN_PIXELS, image.height - MARGIN_PIXELS
    left = right - round(length_mm / pixel_mm)
    ImageDraw.Draw(image).rectangle((left - 1, y - 1, right, y + 3), colour, outline)
    _draw_text(image, (right, y - 3), f"{length_mm} mm", "rd", colour, outline)


def label_sides(image: Image.Image, letters: str) -> None:
    _draw_text(image, (MARGIN_PIXELS, MARGIN_PIXELS), letters[0], "la")
    _draw_text(image, (image.width - MARGIN_PIXELS, MARGIN_PIXELS), letters[1], "ra")


def label_segments(image: Image.Image, segments: Array) -> list[Disc]:
    """Name each segment at its innermost point, and return the areas of the names.

    `segments` spans the image, at any resolution.
    """
    areas = []
    pixels_per_cell = np.array(image.size[::-1]) / segments.shape
    for number, box in find_label_boxes(segments).items():
        depth = ndimage.distance_transform_edt(np.pad(segments[box] == number, 1), pixels_per_cell)
        if depth.max() >= MIN_LABEL_RADIUS_PIXELS:
            index = np.add(np.unravel_index(depth.argmax(), depth.shape), [n.start for n in box])
            y, x = (index - 0.5) * pixels_per_cell
            _draw_text(image, (x, y), SEGMENT_NAMES[number - 1], "mm")
            areas.append((np.array([x, y]), float(FONT_PIXELS)))
    return areas


def label_lesions(image: Image.Image, discs: Mapping[int, Disc], occupied: list[Disc]) -> None:
    """Draw each number in or beside its lesion, away from the others and from `occupied`."""
    draw, radius = ImageDraw.Draw(image), BADGE_RADIUS_PIXELS
    angles = np.arange(8) * np.pi / 4 - np.pi / 4
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    obstacles = [*occupied, *discs.values()]
    for number, (centre, lesion_radius) in discs.items():
        candidates = centre + directions * (lesion_radius + radius + 6)
        if lesion_radius > 2.5 * radius:
            candidates = centre + directions * radius
        candidates = candidates.clip(radius, np.subtract(image.size, radius))
        clearance = np.full(len(candidates), 2.0 * radius)
        for other, other_radius in obstacles:
            if other is not centre:
                distances = np.linalg.norm(candidates - other, axis=1) - other_radius
                clearance = np.minimum(clearance, distances)
        position = candidates[clearance.argmax()]
        obstacles.append((position, radius))
        draw.line((*centre, *position), "black")
        draw.ellipse((*(position - radius), *(position + radius)), "black")
        _draw_text(image, tuple(position), str(number), "mm", "white", "black")


@cache
def _load_font() -> Any:
    return ImageFont.load_default(FONT_PIXELS)


def _draw_text(
    image: Image.Image,
    position: tuple[float, float],
    text: str,
    anchor: str,
    colour: str = "black",
    outline: str = "white",
) -> None:
    draw = ImageDraw.Draw(image)
    draw.text(position, text, colour, _load_font(), anchor, stroke_width=2, stroke_fill=outline)
