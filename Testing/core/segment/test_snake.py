import numpy as np
import pytest

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.image.resample import resample_labels
from helpers.outlines import make_circle_points, make_u_shape
from helpers.volumes import (
    get_voxel_positions,
    make_empty_volume,
    make_noisy_image,
    make_sphere_mask,
    permute_axes,
)

EMPTY = make_empty_volume((25, 57, 57), (2, 1, 1))
SPHERE = make_sphere_mask(EMPTY, 16)
IMAGE = make_noisy_image(EMPTY, 60 * SPHERE)
AXIAL = [[1, 0, 0], [0, 1, 0]]


def make_ring(radius, axes=AXIAL, centre=(0, 0)):
    return make_circle_points(centre, radius, 24) @ np.array(axes, float)


def compute_radii(result):
    return np.linalg.norm(result.points, axis=1)


@pytest.mark.parametrize("axes", [AXIAL, [[0, 0, 1], [0, 1, 0]], [[0.6, 0, 0.8], [0, 1, 0]]])
@pytest.mark.parametrize("radius", [4, 21])
def test_closed_curve_finds_edge_in_any_plane(axes, radius):
    result = es.snake(IMAGE, make_ring(radius, axes, (2, 1)))
    normal = np.cross(*axes)
    assert np.abs(compute_radii(result) - 16).max() < 1.3
    assert np.abs(result.points @ normal).max() < 1e-6
    assert result.stop == es.Stop.CONVERGED
    labelled = get_voxel_positions(EMPTY)[result.labels.array > 0]
    assert np.abs(labelled @ normal).max() <= 1
    assert 15 < np.linalg.norm(labelled, axis=1).max() < 17.5


@pytest.mark.parametrize("points", [[[3, 2, 0]], [[-15, 0, 0], [15, 0, 0]]])
def test_click_or_diameter_initialises_circle_in_acquisition_plane(points):
    labels = es.snake(IMAGE, points).labels.array
    assert compute_dice(labels[12], SPHERE[12]) > 0.96
    assert labels.sum() == labels[12].sum()


def test_gvf_enters_concavity_but_edge_force_does_not():
    image, concavity, points = make_u_shape()
    assert es.snake(image, points).labels.array[concavity].mean() < 0.1
    assert es.snake(image, points, force="edges").labels.array[concavity].mean() > 0.9


def test_balloon_moves_curve_to_edge():
    result = es.snake(IMAGE, make_ring(6), force="edges", grow=False, balloon=0.4)
    assert np.abs(compute_radii(result) - 16).max() < 1.5


def test_edge_force_decreases_energy():
    energies = es.snake(IMAGE, make_ring(18), force="edges").energies
    assert len(energies) > 1
    assert np.diff(energies).max() < 1e-2
    assert energies[-1] < energies[0]


def test_open_curve_keeps_end_points():
    ends = [[16, 0, 0], [0, 16, 0]]
    result = es.snake(IMAGE, ends, closed=False)
    np.testing.assert_allclose(result.points[[0, -1]], ends, atol=1e-6)
    assert np.abs(compute_radii(result) - 16).max() < 1
    assert 20 < result.labels.array.sum() < 40


@pytest.mark.parametrize("radius", [5, 20])
@pytest.mark.parametrize("reorder", [lambda volume: volume, permute_axes])
def test_surface_fits_sphere_with_outward_triangles(radius, reorder):
    result = es.snake(
        reorder(IMAGE),
        initial=reorder(EMPTY.with_array(make_sphere_mask(EMPTY, radius, (2, 1, 0)))),
    )
    assert compute_dice(resample_labels(result.labels, EMPTY.grid).array, SPHERE) > 0.95
    enclosed = np.linalg.det(result.points[result.triangles]).sum() / 6
    assert enclosed == pytest.approx(4 / 3 * np.pi * 16**3, rel=0.08)


def test_surface_ignores_stronger_adjacent_edge():
    image = make_noisy_image(
        EMPTY, np.where(get_voxel_positions(EMPTY)[..., 0] > 20, -1000, 60 * SPHERE)
    )
    result = es.snake(image, initial=EMPTY.with_array(make_sphere_mask(EMPTY, 16, (3, 0, 0))))
    assert compute_dice(result.labels.array, SPHERE) > 0.93


def test_single_slice_mask_initialises_curve():
    empty = make_empty_volume((1, 57, 57))
    result = es.snake(
        make_noisy_image(empty, 60 * make_sphere_mask(empty, 16)),
        initial=empty.with_array(make_sphere_mask(empty, 20)),
    )
    assert result.triangles is None
    assert compute_dice(result.labels.array, make_sphere_mask(empty, 16)) > 0.97


def test_grid_expands_with_object():
    empty = make_empty_volume((1, 200, 200))
    disc = make_sphere_mask(empty, 80)
    assert (
        compute_dice(es.snake(make_noisy_image(empty, 60 * disc), [[10, 0, 0]]).labels.array, disc)
        > 0.98
    )


def test_result_is_invariant_to_axis_order_and_scale():
    expected = es.snake(IMAGE, make_ring(4))
    for image in (permute_axes(IMAGE), IMAGE.with_array(IMAGE.array / 2**14)):
        result = es.snake(image, make_ring(4))
        np.testing.assert_allclose(result.points, expected.points, atol=1e-2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "either points"),
        ({"initial": EMPTY.with_array(SPHERE), "closed": False}, "closed=False has no effect"),
        ({"points": make_ring(4), "closed": False, "balloon": 0.5}, "balloon=0.5 has no effect"),
        ({"points": make_ring(4) + 500}, "No point lies inside"),
        ({"points": [[0, 0, 0]], "closed": False}, "two points"),
        ({"points": [[0, 0, 0], [9, 9, 9]]}, "no plane"),
        ({"points": [[0, 0, 0], [15, 0, 0], [0, 15, 0], [0, 0, 15]]}, "from one plane"),
        ({"points": make_ring(4), "grow": False, "force": "edges", "balloon": -1.0}, "collapsed"),
    ],
)
def test_invalid_arguments_are_rejected(keywords, message):
    with pytest.raises(es.InputError, match=message):
        es.snake(IMAGE, **keywords)


def test_constant_image_is_rejected():
    with pytest.raises(es.InputError, match="constant"):
        es.snake(EMPTY, make_ring(4))


def test_callback_receives_preview_and_can_cancel():
    def cancel_after_preview(update):
        if update.preview is not None:
            assert update.preview().array[12].any()
            raise es.Cancelled

    with pytest.raises(es.Cancelled):
        es.snake(IMAGE, make_ring(4), progress=cancel_after_preview)


@pytest.mark.parametrize(("tension", "rigidity"), [(0.0, 0.0), (0.0, 20.0), (20.0, 1.0)])
def test_curve_is_stable_at_extreme_tension_and_rigidity(tension, rigidity):
    result = es.snake(IMAGE, make_ring(18), tension=tension, rigidity=rigidity)
    assert np.abs(compute_radii(result) - 16).max() < 1.5


def test_force_applies_after_growth():
    auto, edges, gvf = (
        es.snake(IMAGE, make_ring(4), force=force) for force in ("auto", "edges", "gvf")
    )
    assert auto.energies == edges.energies != gvf.energies
    assert np.abs(compute_radii(gvf) - 16).max() < 1.3


def test_iteration_limit_is_reported():
    assert es.snake(IMAGE, make_ring(4), iterations=1).stop == es.Stop.ITERATION_LIMIT


def test_rough_surface_in_cluttered_image_does_not_grow():
    texture = 60 * np.sin(get_voxel_positions(EMPTY) / 2).sum(axis=-1)
    image = make_noisy_image(EMPTY, np.where(make_sphere_mask(EMPTY, 19), 60 * SPHERE, texture), 4)
    labels = es.snake(
        image, initial=EMPTY.with_array(make_sphere_mask(EMPTY, 15, (1, 0, 0)))
    ).labels
    assert compute_dice(labels.array, SPHERE) > 0.93


def test_attractor_moves_snake_to_weaker_edge():
    plane = make_empty_volume((1, 64, 64), (1, 1, 1))
    inner, outer = make_sphere_mask(plane, 14), make_sphere_mask(plane, 18, (4, 0, 0))
    image = make_noisy_image(plane, 100 * inner + 40 * outer, noise=3)
    assert es.snake(image, make_ring(15)).points[:, 0].max() < 15
    points = es.snake(image, make_ring(15), attractor_points=[22, 0, 0]).points
    # The curve follows the weaker edge also beyond the attractor's radius.
    arc = points[points[:, 0] > 12]
    assert np.abs(np.linalg.norm(arc - [4, 0, 0], axis=1) - 18).max() < 1


@pytest.mark.parametrize(
    "start", [{"points": make_ring(16)}, {"initial": EMPTY.with_array(SPHERE)}]
)
def test_repulsor_and_attractor_deform_only_nearby_contour(start):
    anchors = {"repulsor_points": [18, 0, 0], "attractor_points": [0, 21, 0]}
    points = es.snake(IMAGE, **start, **anchors).points
    distances = [np.linalg.norm(points - p, axis=1).min() for p in (*anchors.values(), [-16, 0, 0])]
    assert distances[0] > 4 and distances[1] < 2 and distances[2] < 1.5


@pytest.mark.parametrize("point", [[16, 0, 10], [160, 0, 0]])
def test_attractor_outside_plane_or_image_is_rejected(point):
    with pytest.raises(es.InputError, match="attractor_points and repulsor_points must"):
        es.snake(IMAGE, make_ring(16), attractor_points=point)
