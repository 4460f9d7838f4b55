"""The geometry of the report's images."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import energyseg as es
from energyseg.image.orientation import CANONICAL_DIRECTIONS
from energyseg.liver.report.page import locate_slice
from energyseg.liver.report.renderer import ReportRenderer
from energyseg.liver.report.surfaces import PIXEL_MM, Canvas, Surface
from helpers.planning import make_box_findings, measure_ml

STEPS = CANONICAL_DIRECTIONS * [[2], [1], [1]]


@pytest.fixture(scope="module")
def findings():
    return make_box_findings(STEPS)


def decode_image(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))), int)


def select_yellow(rgb):
    return (rgb[..., :2].min(axis=-1) > rgb[..., 2] + 110) & (rgb[..., 0] > rgb[..., 1])


@pytest.mark.parametrize(
    ("view", "right_mm", "down_mm", "depth_mm"),
    [("anterior", -20, -10, 32), ("posterior", 20, -10, 16), ("inferior", -20, 8, 34)],
)
def test_sphere_has_its_position_size_and_depth(view, right_mm, down_mm, depth_mm):
    grid = es.Grid.from_steps((40, 80, 100), STEPS, (49.5, 39.5, -39))
    centre = (20, -8, 10)
    mask = np.linalg.norm(grid.get_positions() - centre, axis=-1) < 15.5
    canvas = Canvas(grid, view)
    layer = canvas.cast_rays(Surface(mask, grid, 1.3, 0.5))
    canvas.draw_layer(layer, (1, 0, 0), 1)
    rgb = np.array(canvas.image)
    pixels = np.argwhere(rgb[..., 1] < 150)[:, ::-1] + 0.5
    expected = np.array(canvas.image.size) / 2 + np.array([right_mm, down_mm]) / PIXEL_MM
    assert pixels.mean(axis=0) == pytest.approx(expected, abs=1.5)
    assert canvas.project(centre) == pytest.approx(expected, abs=1)
    assert len(pixels) * PIXEL_MM**2 == pytest.approx(np.pi * 15.5**2, rel=0.05)
    assert layer.depth_mm[layer.peak > 0].min() == pytest.approx(depth_mm, abs=1)
    (x, y), offset = expected.astype(int), int(8 / PIXEL_MM)
    assert rgb[y - offset, x - offset, 0] > rgb[y + offset, x + offset, 0] + 50


@pytest.mark.parametrize(("view", "side"), [("anterior", -1), ("posterior", 1)])
def test_3d_view_shows_lesion_and_resection_on_the_patients_right(findings, view, side):
    renderer = ReportRenderer(findings)
    rgb = decode_image(renderer.render_3d_view(view, renderer.select_parts(["VII", "VIII"])))

    def get_pixel(r_mm, s_mm):
        return rgb[
            *(np.array(rgb.shape[:2]) / 2 + np.array([-s_mm, side * r_mm]) / PIXEL_MM).astype(int)
        ]

    assert select_yellow(get_pixel(30, 11)) and not select_yellow(get_pixel(-30, 11))
    for r_mm, s_mm, channel in ((54, 24, 0), (-54, 24, 1), (20, -26, 1)):
        assert get_pixel(r_mm, s_mm).argmax() == channel


@pytest.mark.parametrize("name", ["IVa", "IVb"])
def test_select_parts_divides_segment_iv(findings, name):
    mask = ReportRenderer(findings).select_parts([name])
    assert measure_ml(mask) == pytest.approx(findings.liver.segment_iv_ml[name == "IVb"])
    assert (mask.grid.get_positions()[mask.array][:, 2].mean() > 0) == (name == "IVa")


def test_crop_has_true_scale_bar_and_outline(findings):
    url = ReportRenderer(findings).render_crop((29, 20, 14), 50, lesion_numbers=[1], pixels=200)
    rgb = decode_image(url)
    outline = np.argwhere(select_yellow(rgb))
    assert np.ptp(outline, axis=0) / 4 == pytest.approx([16, 16], abs=0.5)
    assert outline.mean(axis=0) == pytest.approx([100, 80], abs=1.5)
    assert np.count_nonzero(rgb[193].min(axis=-1) > 200) == 10 * 4


def test_crop_outside_scan_is_black(findings):
    rgb = decode_image(ReportRenderer(findings).render_crop((0, 0, 500), 50, lesion_numbers=[1]))
    assert rgb[:150].max() == 0


@pytest.mark.parametrize("steps", [STEPS, -STEPS, STEPS[::-1]])
def test_slice_number_counts_from_head_in_any_voxel_order(findings, steps):
    shape = np.where(steps[:, 2], 30, 100)
    grid = es.Grid.from_steps(shape, steps, (1 - shape) / 2 @ steps)
    lesion = replace(findings.lesions[0], diameter_ends_ras=((1, 2, 25), (9, 4, 25)))
    assert locate_slice(grid, lesion) == (25, 3, 30)
