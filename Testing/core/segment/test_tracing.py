"""Live wire, edge linking and the Hough transforms."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import feature
from skimage.graph import route_through_array

import energyseg as es
from energyseg.image.canny import detect_canny_edges
from energyseg.image.metrics import compute_dice
from energyseg.segment.tracing.accumulators import (
    FftAccumulator,
    StencilAccumulator,
    compute_edge_votes,
    compute_slice_votes,
)
from energyseg.segment.tracing.slices import compute_smoothed_gradient
from energyseg.solvers.geodesic.shortest_path import find_shortest_path
from helpers.volumes import (
    get_voxel_positions,
    make_empty_volume,
    make_noisy_image,
    make_sphere_mask,
    permute_axes,
)

EMPTY_2D, EMPTY_3D = (
    make_empty_volume((1, 110, 140), (3, 1, 0.8)),
    make_empty_volume((16, 64, 64), (3, 1.2, 1.2)),
)
X, Y, _ = np.moveaxis(get_voxel_positions(EMPTY_2D), -1, 0)
DISC = make_sphere_mask(EMPTY_2D, 20, (-20, 10, 0))


def make_ellipse_mask(degrees, scale=1.0, centre=(0, 0)):
    rotated = ((X - centre[0]) + 1j * (Y - centre[1])) * np.exp(-1j * np.radians(degrees)) / scale
    return np.hypot(rotated.real / 28, rotated.imag / 14) < 1


def test_a_star_cost_equals_dijkstra():
    costs = np.random.default_rng(0).uniform(0.3, 1, (40, 50))
    path, cost = find_shortest_path(costs, [3, 45], [35, 2])
    assert cost == pytest.approx(route_through_array(costs, (3, 45), (35, 2))[1])
    assert path[[0, -1]].tolist() == [[3, 45], [35, 2]] and np.abs(np.diff(path, axis=0)).max() == 1


@pytest.mark.parametrize("clicks", [[(28, 0), (-28, 0)], [(28, 0), (-20, 10), (-20, -10)]])
def test_closed_live_wire_ignores_stronger_adjacent_edge(clicks):
    image = EMPTY_2D.with_array(
        make_noisy_image(EMPTY_2D, 60 * make_ellipse_mask(0) + 900 * (Y > 22)).array * 1e-4
    )
    assert (
        compute_dice(
            es.live_wire(image, np.insert(clicks, 2, 0, axis=1)).labels.array, make_ellipse_mask(0)
        )
        > 0.96
    )


def test_open_live_wire_follows_sagittal_edge_inside_mask():
    image, ends = (
        make_noisy_image(EMPTY_3D, 100 * make_sphere_mask(EMPTY_3D, 18)),
        [[0.6, 18, 0], [0.6, 0, 18]],
    )
    curve = es.live_wire(image, ends, closed=False).points
    assert np.abs(np.linalg.norm(curve, axis=1) - 18).max() < 2
    outside = EMPTY_3D.with_array(~make_sphere_mask(EMPTY_3D, 12, (0, 13, 13)))
    detour = es.live_wire(image, ends, outside, closed=False).points
    assert np.linalg.norm(detour - (0, 13, 13), axis=1).min() > 10


def test_edges_are_thin_and_gaps_are_linked():
    height = 100 * np.clip(np.abs(X) / 10, 0, 1) * np.exp(-np.abs(Y) / 12)
    image = make_noisy_image(EMPTY_2D, height * np.tanh(Y), noise=4)
    middle = np.abs(Y) < 2
    for gap, component_count in ((0, 2), (14, 1)):
        edges = es.edge_linking(image, gap=gap, sensitivity=0.17).labels.array
        assert ndimage.label(edges * middle, np.ones((3, 3, 3)))[1] == component_count
    edges = (
        es.edge_linking(
            make_noisy_image(EMPTY_2D, 100 * DISC), EMPTY_2D.with_array(Y > 10)
        ).labels.array
        > 0
    )
    assert np.abs(np.hypot(X + 20, Y - 10)[edges] - 20).max() < 1.5 and Y[edges].min() > 10
    assert 55 < edges.sum() < 90


def test_lines_are_sorted_by_length():
    rotated = (X + 1j * Y) * np.exp(-0.4j)
    bar = (np.abs(rotated.real) < 35) & (np.abs(rotated.imag) < 15)
    result = es.hough_lines(make_noisy_image(EMPTY_2D, 100 * bar), count=4)
    assert list(result.found.values()) == pytest.approx([70, 70, 30, 30], abs=5)
    assert np.abs(np.abs(rotated.imag[result.labels.array == 1]) - 15).max() < 1.5


@pytest.mark.parametrize("noise", [0, 25])
def test_bright_and_dark_circles_are_found_with_radii(noise):
    dark = make_sphere_mask(EMPTY_2D, 11, (30, -25, 0))
    image = EMPTY_2D.with_array(
        make_noisy_image(EMPTY_2D, 100 * DISC - 100 * dark, noise).array * 1e4
    )
    result = es.hough_circles(image, count=3)
    assert list(result.found.values()) == pytest.approx([20, 11], abs=0.5)
    assert compute_dice(result.labels.array == 1, DISC) > 0.97 and result.stop == es.Stop.CONVERGED
    assert [warning.code for warning in result.warnings] == ["fewer-objects"]
    assert compute_dice(es.hough_circles(image, polarity="dark").labels.array, dark) > 0.95
    assert (
        compute_dice(es.hough_circles(image, EMPTY_2D.with_array(X > 5)).labels.array, dark) > 0.95
    )


def test_sphere_is_tracked_through_slices_and_initialises_snake():
    truth = EMPTY_3D.with_array(make_sphere_mask(EMPTY_3D, 17, (8, -5, 0)))
    image = permute_axes(make_noisy_image(EMPTY_3D, 100 * truth.array))
    detected = es.hough_circles(image).labels
    assert compute_dice(detected.array, permute_axes(truth).array) > 0.95
    assert (
        compute_dice(es.snake(image, initial=detected).labels.array, permute_axes(truth).array)
        > 0.88
    )


def test_rotated_ellipse_is_found():
    truth = make_ellipse_mask(35, centre=(10, -8))
    assert (
        compute_dice(
            es.hough_ellipses(make_noisy_image(EMPTY_2D, 100 * truth, 25)).labels.array, truth
        )
        > 0.96
    )


def test_template_is_shifted_rotated_and_scaled_despite_distractor():
    def make_notched_mask(degrees, scale, centre):
        offset = 10j * scale * np.exp(1j * np.radians(degrees))
        notch = make_ellipse_mask(
            degrees + 60, scale / 2, np.add(centre, (offset.real, offset.imag))
        )
        return make_ellipse_mask(degrees, scale, centre) & ~notch

    truth = make_notched_mask(20, 1.15, (20, -25))
    image = make_noisy_image(
        EMPTY_2D, 50 * truth + 500 * make_sphere_mask(EMPTY_2D, 18, (-25, 25, 0))
    )
    result = es.hough_shape(image, EMPTY_2D.with_array(make_notched_mask(0, 1, (-10, 0))), turn=30)
    assert compute_dice(result.labels.array, truth) > 0.93
    assert result.found["Turn (degrees)"] == pytest.approx(20, abs=4)


def test_template_is_found_in_3d():
    truth = make_sphere_mask(EMPTY_3D, 13, (15, 10, 6))
    detected = es.hough_shape(
        permute_axes(make_noisy_image(EMPTY_3D, 100 * truth)),
        EMPTY_3D.with_array(make_sphere_mask(EMPTY_3D, 12)),
    )
    assert compute_dice(detected.labels.array, permute_axes(EMPTY_3D.with_array(truth)).array) > 0.9


def test_truncated_template_is_found():
    slab = EMPTY_3D.crop(np.s_[5:11, :, :])
    truth = make_sphere_mask(slab, 20, (9, 9, 0))
    detected = es.hough_shape(
        make_noisy_image(slab, 100 * truth), slab.with_array(make_sphere_mask(slab, 20))
    )
    assert compute_dice(detected.labels.array[1:-1], truth[1:-1]) > 0.95


NOISE = make_noisy_image(EMPTY_2D, 0)


@pytest.mark.parametrize(
    ("name", "image", "arguments", "cause"),
    [
        ("hough-circles", NOISE, {}, "No such shape"),
        ("hough-ellipses", EMPTY_2D, {}, "No such shape"),
        ("hough-circles", NOISE, {"min_radius": 60}, "Swap"),
        ("hough-lines", NOISE, {}, "No straight edge"),
        ("hough-lines", NOISE.crop(np.s_[:, :2, :]), {}, "too narrow"),
        ("hough-shape", NOISE, {"initial": EMPTY_2D.with_array(DISC)}, "was not found"),
        (
            "hough-shape",
            EMPTY_3D,
            {
                "initial": EMPTY_3D.with_array(make_sphere_mask(EMPTY_3D, 9)).crop(
                    np.s_[:, 32:33, :]
                )
            },
            "plane",
        ),
        ("live-wire", NOISE, {"points": [[0, 0, 0], [0, 99, 0]]}, "outside the image"),
        ("hough-shape", NOISE, {"initial": EMPTY_2D.with_array(X < 999)}, "no boundary"),
        ("live-wire", NOISE, {"points": [[0, 0, 0]]}, "two points"),
        (
            "live-wire",
            NOISE,
            {"points": [[30, 0, 0], [35, 0, 0]], "mask": EMPTY_2D.with_array(X < -50)},
            "no voxel",
        ),
    ],
)
def test_untraceable_inputs_are_rejected(name, image, arguments, cause):
    with pytest.raises(es.InputError, match=cause):
        es.METHODS[name](image, **arguments)


@pytest.mark.parametrize("case", ["SCD0000101", "SCD0000201"])
def test_circles_find_left_ventricle(data, case):
    directory = data / "cardiac_sunnybrook" / case
    detected = es.hough_circles(es.read(directory / "image.nii.gz")).labels.array
    assert compute_dice(detected[2:11], es.read(directory / "labels.nii.gz").array[2:11] == 1) > 0.8


def test_narrow_strip_has_no_lines():
    with pytest.raises(es.InputError, match="No straight edge"):
        es.hough_lines(make_noisy_image(make_empty_volume((1, 4, 2000), (1, 1, 1)), 0))


def test_stencil_accumulator_matches_fft():
    votes = compute_edge_votes(
        compute_smoothed_gradient(make_noisy_image(EMPTY_2D, 100 * DISC, 30).array[0])
    )
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    circle = np.array([np.cos(angles), np.sin(angles)])
    points, accumulator = (
        np.array([5.2 * circle, [[9.1], [6.3]] * circle]),
        FftAccumulator.from_votes(votes, 12),
    )
    exact = np.array([accumulator.compute_support(offsets, -circle) for offsets in points])
    summed, _ = StencilAccumulator.from_templates(
        points, np.array([-circle / 64] * 2), votes.shape[2]
    ).find_best_templates(votes)
    expected = np.array([exact.max(axis=0), -exact.min(axis=0)]).clip(0)
    assert summed == pytest.approx(expected, abs=0.015)


def test_slice_votes_match_the_general_votes():
    plane = make_noisy_image(EMPTY_2D, 100 * DISC, 30).array[0]
    expected = compute_edge_votes(compute_smoothed_gradient(plane))[:, 1:-1, 1:-1]
    assert compute_slice_votes(plane, 1.0)[:, 1:-1, 1:-1] == pytest.approx(expected, abs=0.03)


def test_canny_finds_no_edge_without_interior_pixels():
    assert not detect_canny_edges(np.tri(2, 9, 4, np.float32), 0.01, 0.02).any()


def test_canny_matches_scikit_image():
    smooth = ndimage.gaussian_filter(
        make_noisy_image(EMPTY_2D, 100 * DISC + 40 * make_ellipse_mask(30), 30).array[0], 1.5
    )
    actual, expected = (
        detect_canny_edges(smooth, 5, 10),
        feature.canny(smooth, 0, 40, 80, mode="nearest"),
    )
    assert not (actual & ~expected)[2:-2, 2:-2].any()  # the two treat the border differently
    assert ndimage.binary_dilation(actual)[expected].all()
    assert len({ndimage.label(mask, np.ones((3, 3)))[1] for mask in (actual, expected)}) == 1


def test_edge_linking_finds_edges_where_anatomy_fills_most_of_the_image():
    _, j, i = np.indices((1, 96, 96))
    values = np.where(j < 24, 0, 100 * (i // 8 % 2)) + np.random.default_rng(0).normal(
        0, 3, i.shape
    )
    edges = es.edge_linking(es.Volume(values, np.eye(4))).labels.array[0]
    assert edges[60].sum() == 11 and not edges[:18].any()
