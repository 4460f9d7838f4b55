"""The report's images as data URLs, in radiological orientation."""

import base64
import io
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from energyseg.core.segments import Segment
from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.findings import LIVER_LABEL, Findings, Lesion
from energyseg.liver.options import PHASES, PhaseName, get_segment_numbers
from energyseg.liver.report.annotations import (
    draw_contour,
    draw_scale_bar,
    label_lesions,
    label_segments,
    label_sides,
)
from energyseg.liver.report.surfaces import PIXEL_MM, Canvas, Layer, Surface, View
from energyseg.liver.report.terminology import (
    COUINAUD_SEGMENTS,
    LESION_COLOURS,
    REMNANT_SEGMENT,
    RESECTED_SEGMENT,
    VEIN_SEGMENTS,
)

LESION_COLOUR = LESION_COLOURS["open"]
CROP_PIXELS, MIN_CROP_MM, CROP_DIAMETERS = 200, 50.0, 1.6
WINDOW_WIDTH_HU = 240.0
MAX_NUMBERED_LESIONS = 15
# The blur in mm and the isovalue of the surfaces.
LIVER_SURFACE, THIN_SURFACE = (3.0, 0.45), (1.3, 0.25)
LIVER_OPACITY = 0.85
# The opacity of the liver in front of a structure increases with that structure's depth.
MIN_OCCLUSION, MAX_OCCLUSION, OCCLUSION_DEPTH_MM = 0.2, 0.62, 160.0


class ReportRenderer:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._study = findings, findings.study
        self._grid = findings.study.vessel_score.grid
        self._layers: dict[View, list[Layer]] = {}

    def render_3d_view(self, view: View = "anterior", resected: Volume | None = None) -> str:
        """Render the veins and lesions inside the translucent liver.

        The liver is coloured by segment or, given the mask `resected`, as resected and remnant.
        """
        canvas = Canvas(self._grid, view)
        if view not in self._layers:
            self._layers[view] = list(map(canvas.cast_rays, self._surfaces))
        liver, veins, lesions = self._layers[view]

        def get_visibility(layer: Layer) -> Array:
            occlusion = MIN_OCCLUSION + (layer.depth_mm - liver.depth_mm) / OCCLUSION_DEPTH_MM
            return 1 - occlusion.clip(0, MAX_OCCLUSION) * (liver.peak > 0)

        segments = canvas.find_first_labels(self._segments)
        if resected is None:
            colours = _look_up_colours(segments, COUINAUD_SEGMENTS)
            canvas.draw_layer(liver, colours, LIVER_OPACITY)
        else:
            canvas.draw_layer(liver, REMNANT_SEGMENT.colour, LIVER_OPACITY)
            mask = resample_labels(resected, self._grid).array
            layer = canvas.cast_rays(Surface(mask, self._grid, *LIVER_SURFACE))
            canvas.draw_layer(layer, RESECTED_SEGMENT.colour, np.sqrt(get_visibility(layer)))
        colours = _look_up_colours(canvas.find_first_labels(self._study.veins.array), VEIN_SEGMENTS)
        canvas.draw_layer(veins, colours, get_visibility(veins))
        # A lesion stays visible at any depth, also behind a vein.
        is_behind_vein = (veins.peak > 0) & (veins.depth_mm < lesions.depth_mm)
        canvas.draw_layer(lesions, LESION_COLOUR, np.where(is_behind_vein, 0.65, 1))

        is_covered = (lesions.peak > 0) | (veins.peak > 0) & (veins.depth_mm < liver.depth_mm)
        names = label_segments(canvas.image, segments * ~is_covered)
        discs = {
            lesion.number: (canvas.project(lesion.centroid_ras), lesion.diameter_mm / 2 / PIXEL_MM)
            for lesion in self._findings.lesions[:MAX_NUMBERED_LESIONS]
        }
        label_lesions(canvas.image, discs, names)
        label_sides(canvas.image, "LR" if view == "posterior" else "RL")
        draw_scale_bar(canvas.image, PIXEL_MM, "black", "white")
        return _to_data_url(canvas.image)

    def select_parts(self, names: Collection[str]) -> Volume:
        """Return a mask of these `PART_NAMES` for `render_3d_view`, on the study's grid."""
        mask, is_iv = np.isin(self._segments, get_segment_numbers(names)), self._segments == 4
        upper_ml, lower_ml = self._findings.liver.segment_iv_ml or (0, 0)
        counts = is_iv.sum(axis=(1, 2)).cumsum()
        is_upper = counts * (upper_ml + lower_ml) > counts[-1] * lower_ml
        mask[is_iv & ~np.where(is_upper, "IVa" in names, "IVb" in names)[:, None, None]] = False
        return Volume(mask, self._grid.affine)

    def render_axial_view(self, lesion: Lesion | None = None, pixels: int = CROP_PIXELS) -> str:
        """Render the whole liver in the slice of `lesion`, or of the largest area."""
        grid = self._grid
        centre = (np.array(grid.shape) - 1) / 2
        if lesion is None:
            centre[0] = np.count_nonzero(self._structures, axis=(1, 2)).argmax()
        else:
            centre[0] = grid.to_indices(np.mean(lesion.diameter_ends_ras, axis=0))[0]
        field_mm = (grid.spacing * grid.shape)[1:].max()
        numbers = [] if lesion is None else [lesion.number]
        return self.render_crop(grid.to_ras(centre), field_mm, 0, numbers, pixels)

    def render_lesion_crops(self, lesion: Lesion) -> list[tuple[PhaseName, str]]:
        """Render the slice of the longest diameter in each phase, in temporal order."""
        field_mm = max(MIN_CROP_MM, CROP_DIAMETERS * lesion.diameter_mm)
        centre = np.mean(lesion.diameter_ends_ras, axis=0)
        crops = [
            (phase.name, self.render_crop(centre, field_mm, index, [lesion.number]))
            for index, phase in enumerate(self._study.phases)
        ]
        return sorted(crops, key=lambda crop: PHASES.index(crop[0]))

    def render_crop(
        self,
        centre_ras: ArrayLike,
        field_mm: float,
        scan_index: int = 0,
        lesion_numbers: Collection[int] = (),
        pixels: int = CROP_PIXELS,
    ) -> str:
        """Render an axial square with a scale bar and the outlines of `lesion_numbers`."""
        pixel_mm = field_mm / pixels
        steps = self._grid.directions * [[1], [pixel_mm], [pixel_mm]]
        origin = np.asarray(centre_ras) - (pixels - 1) / 2 * (steps[1] + steps[2])
        plane = Grid.from_steps((1, pixels, pixels), steps, origin)
        hu = resample(self._study.scans[scan_index], plane, fill_value=np.nan).array[0]
        grey = (hu - self._study.phases[scan_index].liver_hu) / WINDOW_WIDTH_HU + 0.55
        image = Image.fromarray((255 * np.nan_to_num(grey).clip(0, 1)).astype(np.uint8))
        image = image.convert("RGB")
        structures = self._findings.structures
        box = structures.grid.get_enclosing_box(plane)
        if structures.array[box].size:
            slab = structures.crop(box)
            for number in lesion_numbers:
                mask = slab.with_array(slab.array == LIVER_LABEL + number)
                draw_contour(
                    image, resample(mask, plane, fill_value=0).array[0] > 0.5, LESION_COLOUR
                )
        draw_scale_bar(image, pixel_mm, "white", "black")
        return _to_data_url(image)

    @cached_property
    def _structures(self) -> Array:
        return resample_labels(self._findings.structures, self._grid).array

    @cached_property
    def _segments(self) -> Array:
        return resample_labels(self._findings.couinaud, self._grid).array

    @cached_property
    def _surfaces(self) -> list[Surface]:
        return [
            Surface(self._structures > 0, self._grid, *LIVER_SURFACE),
            Surface(self._study.veins.array > 0, self._grid, *THIN_SURFACE),
            Surface(self._structures > LIVER_LABEL, self._grid, *THIN_SURFACE),
        ]


def _look_up_colours(labels: Array, segments: Sequence[Segment]) -> Array:
    """Pixels with label 0 take the nearest label's colour, since silhouettes extend over them."""
    nearest = ndimage.distance_transform_edt(
        labels == 0, return_distances=False, return_indices=True
    )
    return np.array([segment.colour for segment in segments])[labels[*nearest].astype(int) - 1]


def _to_data_url(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()
