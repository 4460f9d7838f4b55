"""Total variation, bias-field correction and the edge maps, on images with known answers."""

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.filters import denoising
from energyseg.image import parallel
from energyseg.image.smoothing import smooth_gaussian
from energyseg.solvers.total_variation import denoise_total_variation
from helpers.volumes import (
    get_voxel_positions,
    make_empty_volume,
    make_noisy_image,
    make_sphere_mask,
    permute_axes,
)

GRIDS = {"3D": make_empty_volume(), "2D": make_empty_volume((1, 90, 70), (3, 0.7, 0.9))}
in_2d_and_3d = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
INNER = np.s_[:, 12:-12, 12:-12]


@in_2d_and_3d
def test_sobel_gives_gradient_magnitude_per_mm(grid):
    gradient = np.array([3, -4, 12 * (len(grid.array) > 1)])
    edges = es.sobel(grid.with_array(get_voxel_positions(grid) @ gradient)).image.array
    assert edges[INNER][len(edges) // 2] == pytest.approx(np.linalg.norm(gradient), rel=1e-4)


@in_2d_and_3d
def test_laplacian_is_constant_on_paraboloid_and_crosses_zero_at_edge(grid):
    paraboloid = 1000 + (get_voxel_positions(grid) ** 2).sum(axis=-1)
    middle = es.laplacian_of_gaussian(grid.with_array(paraboloid)).image.array[INNER][
        len(paraboloid) // 2
    ]
    assert middle == pytest.approx(6 if len(paraboloid) > 1 else 4, rel=1e-3)
    ring = es.laplacian_of_gaussian(grid.with_array(100 * make_sphere_mask(grid, 15))).image.array
    assert (ring[make_sphere_mask(grid, 14) & ~make_sphere_mask(grid, 12)] < 0).all()
    assert (ring[make_sphere_mask(grid, 18) & ~make_sphere_mask(grid, 16.5)] > 0).all()


def test_total_variation_lowers_a_step_by_its_weight_over_its_width():
    step = np.repeat(np.float32([0, 10]), 8).reshape(1, 1, 16)
    smooth = denoise_total_variation(step, np.array([1, 1, 0.5]), 2.0, 2000)
    assert smooth.ravel() == pytest.approx(np.repeat([0.5, 9.5], 8), abs=0.01)


@in_2d_and_3d
def test_total_variation_removes_noise_and_keeps_edges_at_any_scale(grid):
    clean = 100 * make_sphere_mask(grid, 15)
    smooth = es.total_variation(
        grid.with_array(make_noisy_image(grid, clean, 15).array * 1e-4)
    ).image.array
    assert np.std(smooth * 1e4 - clean) < 5


def test_slabs_leave_no_seam(monkeypatch):
    image = make_noisy_image(make_empty_volume((40, 20, 20), (1, 1, 1)), 0)
    whole = es.total_variation(image).image.array
    monkeypatch.setattr(denoising, "SLAB_VOXELS", 1)
    assert np.abs(es.total_variation(image).image.array - whole).max() < 0.3


@in_2d_and_3d
def test_bias_correction_reduces_tissue_variance_and_preserves_mean(grid):
    body, core = make_sphere_mask(grid, 26), make_sphere_mask(grid, 12, (5, 5, 0))
    field = 1 + 0.2 * np.sin(get_voxel_positions(grid) @ (1 / 25, 1 / 40, 0))
    image = permute_axes(
        grid.with_array(make_noisy_image(grid, (100 * body + 60 * core) * field, 2).array * 1e-3)
    )
    tissue = permute_axes(grid.with_array(body & ~core)).array
    corrected = 1e3 * es.bias_field(image).image.array[tissue]
    assert corrected.std() < 3.5 < 10 < 1e3 * image.array[tissue].std()
    assert corrected.mean() == pytest.approx(100, abs=3)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (make_noisy_image(make_empty_volume(), -500), "CT has no"),
        (make_noisy_image(make_empty_volume((1, 1, 99)), 500), "two or three"),
    ],
)
def test_bias_correction_refuses_ct_and_1d_images(image, message):
    with pytest.raises(es.InputError, match=message):
        es.bias_field(image)


@pytest.mark.parametrize("shape", [(9, 12, 15), (2, 1, 3), (20, 17)])
def test_gaussian_matches_scipy(shape):
    image = np.random.default_rng(0).integers(-99, 99, shape, np.int16)
    sigma = (0, 2.5, 0.8)[-len(shape) :]
    expected = ndimage.gaussian_filter(image.astype(float), sigma, mode="nearest")
    np.testing.assert_allclose(smooth_gaussian(image, sigma), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["perona-malik", "total-variation"])
def test_anatomy_between_thick_slices_is_not_taken_for_noise(name):
    rng, stripes = np.random.default_rng(0), 50.0 * (np.arange(48) // 8 % 2)
    clean = stripes + 100.0 * rng.normal(size=(6, 1, 1)) + np.zeros((6, 48, 48))
    image = es.Volume(clean + rng.normal(0, 3, clean.shape), np.diag([1, 1, 10, 1]))
    assert np.abs(es.METHODS[name](image).image.array - clean).mean() < 2


@pytest.mark.parametrize("shape", [(9, 21, 17), (2, 21, 17), (1, 21, 17)])
def test_total_variation_is_independent_of_thread_count(shape, monkeypatch):
    image, results = np.random.default_rng(0).normal(0, 5, shape), []
    for count in (1, 4):
        monkeypatch.setattr(parallel, "get_thread_count", lambda count=count: count)
        results.append(denoise_total_variation(image, np.ones(3), 0.6, 20, noise=5))
    np.testing.assert_array_equal(*results)
    scaled = 5 * denoise_total_variation(image / 5, np.ones(3), 0.6, 20)
    np.testing.assert_allclose(results[0], scaled, atol=1e-4)
