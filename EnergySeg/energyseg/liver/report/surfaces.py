"""Shaded orthographic views of masks on a canonical grid, by ray casting along an array axis.

One ray passes through each line of voxels; only the silhouettes are resolved to pixels.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from energyseg.core.volume import Array, Box, Grid, find_bounding_box
from energyseg.image.smoothing import smooth_gaussian

View = Literal["anterior", "posterior", "inferior"]
PIXEL_MM = 0.55
# The array axes of the ray, the rows and the columns, and their signs.
_AXES = {
    "anterior": ((1, 0, 2), (1, -1, 1)),
    "posterior": ((1, 0, 2), (-1, -1, -1)),
    "inferior": ((0, 1, 2), (1, 1, 1)),
}
# Unit vectors along those axes: to the light above the viewer's left, and halfway to the viewer.
_LIGHT, _HALF_VECTOR = np.array([[-0.8, -0.45, -0.4], [-0.948, -0.237, -0.211]])
_AMBIENT, _DIFFUSE, _SPECULAR, _SHININESS = 0.45, 0.6, 0.2, 24
# The gradient of the silhouette's opacity against the field; a finite one antialiases it.
_EDGE_GRADIENT = 10.0


class Surface:
    """The isosurface at `isovalue` of a blurred mask. One under 0.5 preserves thin parts."""

    def __init__(self, mask: Array, grid: Grid, blur_mm: float, isovalue: float) -> None:
        self.box: Box = find_bounding_box(mask, 2 * blur_mm / grid.spacing) or (slice(0, 1),) * 3
        self.field = smooth_gaussian(mask[self.box], blur_mm / grid.spacing, truncate=2)
        self.field -= isovalue


@dataclass(frozen=True)
class Layer:
    """For each ray: the field's maximum, which is positive for a hit, and the first hit."""

    peak: Array
    depth_mm: Array
    brightness: Array
    highlight: Array


class Canvas:
    def __init__(self, grid: Grid, view: View) -> None:
        self._grid = grid
        self._axes, self._signs = (np.array(values) for values in _AXES[view])
        self._shape, self._spacing = np.array(grid.shape)[self._axes], grid.spacing[self._axes]
        height, width = np.ceil(self._shape * self._spacing / PIXEL_MM)[1:]
        self.image = Image.new("RGB", (int(width), int(height)), "white")

    def project(self, point_ras: ArrayLike) -> Array:
        """Return the pixel position (x, y) of a point."""
        fractions = (self._grid.to_indices(point_ras)[self._axes] + 0.5) / self._shape
        return np.where(self._signs > 0, fractions, 1 - fractions)[:0:-1] * self.image.size

    def find_first_labels(self, labels: Array) -> Array:
        """Return the first non-zero label on each ray, or 0."""
        labels = self._orient(labels)
        return np.take_along_axis(labels, (labels > 0).argmax(axis=0)[None], 0)[0]

    def cast_rays(self, surface: Surface) -> Layer:
        field = self._orient(surface.field)
        peak = field.max(axis=0)
        # A ray that misses takes its closest approach, so the shading continues past the edge.
        index = (field >= np.minimum(peak, 0)).argmax(axis=0)
        position, steps = (index, *np.indices(index.shape, sparse=True)), np.eye(3, dtype=int)

        def sample(offset: Array) -> Array:
            indices = tuple(map(np.add, position, offset))
            return field[*map(np.clip, indices, (0, 0, 0), np.subtract(field.shape, 1))]

        inside = field[position]
        fraction = (inside / np.maximum(inside - sample(-steps[0]), 1e-6)).clip(0, 1)
        normals = np.dstack([sample(-step) - sample(step) for step in steps]) / self._spacing
        # Where the grid's edge cuts the mask, the cut faces the viewer.
        normals[(index == 0) & (peak > 0)] = -steps[0]
        normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-9
        start, stop = np.array([(side.start, side.stop) for side in surface.box])[self._axes].T
        offsets = np.where(self._signs > 0, start, self._shape - stop)
        padding = np.column_stack([offsets, self._shape - offsets - field.shape])[1:]
        return Layer(
            np.pad(peak, padding, constant_values=-1),
            np.pad((offsets[0] + index - fraction) * self._spacing[0], padding),
            np.pad(_AMBIENT + _DIFFUSE * (normals @ _LIGHT).clip(0), padding),
            np.pad(_SPECULAR * (normals @ _HALF_VECTOR).clip(0) ** _SHININESS, padding),
        )

    def draw_layer(self, layer: Layer, colour: ArrayLike, opacity: ArrayLike) -> None:
        """Draw with Blinn-Phong lighting. `colour` and `opacity` are constant or for each ray."""
        rgb = colour * layer.brightness[..., None] + layer.highlight[..., None]
        alpha = (0.5 + _EDGE_GRADIENT * self._upsample(layer.peak)).clip(0, 1)
        alpha *= self._upsample(255 * np.broadcast_to(opacity, layer.peak.shape))
        lit = Image.fromarray((255 * rgb.clip(0, 1)).astype(np.uint8))
        self.image.paste(
            lit.resize(self.image.size, Image.Resampling.BICUBIC),
            mask=Image.fromarray(alpha.astype(np.uint8)),
        )

    def _upsample(self, values: Array) -> Array:
        image = Image.fromarray(values.astype(np.float32))
        return np.asarray(image.resize(self.image.size, Image.Resampling.BILINEAR))

    def _orient(self, array: Array) -> Array:
        return array.transpose(self._axes)[*(slice(None, None, sign) for sign in self._signs)]
