"""Volumes, grids, resampling, orientation and metrics."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from energyseg import Grid, InputError, Volume
from energyseg.core.volume import expand_box, find_bounding_box
from energyseg.image.metrics import compute_dice
from energyseg.image.orientation import (
    CANONICAL_DIRECTIONS,
    make_orthogonal_grid,
    remove_shear,
    reorient_to_canonical,
    resample_to_canonical,
    restore_shear,
)
from energyseg.image.resample import resample, resample_labels
from energyseg.image.transform import Transform

GRID = Grid.from_steps((6, 8, 10), CANONICAL_DIRECTIONS * [[2.5], [0.8], [0.7]], (5, -3, 40))
GRADIENT = np.array([1.0, -2, 0.5])
deterministic = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def make_ramp(grid):
    """Return values that are linear in position, which interpolation must reproduce."""
    return Volume(grid.get_positions() @ GRADIENT, grid.affine)


def iter_orientations(volume):
    """Yield the same volume in all 48 axis orders and flips."""
    grid, flips = volume.grid, list(itertools.product((1, -1), repeat=3))
    for order, signs in itertools.product(itertools.permutations(range(3)), flips):
        array = volume.array[tuple(slice(None, None, sign) for sign in signs)].transpose(order)
        origin = grid.to_ras(np.where(np.array(signs) < 0, np.array(grid.shape) - 1, 0))
        steps = (grid.steps * np.array(signs)[:, None])[list(order)]
        yield Volume(array, Grid.from_steps(array.shape, steps, origin).affine)


@st.composite
def draw_grid(draw):
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    steps = np.diag(random.uniform(0.5, 3, 3))
    steps[0, 1] = draw(st.sampled_from([0, 0.7]))
    if draw(st.booleans()):
        steps = steps @ Rotation.random(rng=random).as_matrix()
    return Grid.from_steps(random.integers(1, 9, 3), steps, random.uniform(-4, 4, 3))


@pytest.mark.parametrize(
    ("array", "affine", "message"),
    [
        (np.zeros(3), np.eye(4), "2 to 4"),
        (np.zeros((0, 3)), np.eye(4), "non-empty"),
        (np.zeros((2, 2), complex), np.eye(4), "real numbers"),
        (np.zeros((2, 2)), np.eye(3), "4x4"),
        (np.zeros((2, 2)), np.eye(4) * np.nan, "finite"),
        (np.zeros((2, 2)), np.diag([1, 0, 1, 1]), "singular"),
        (np.zeros((2, 2)), np.eye(4) + 9 * np.eye(4, k=-3), "transpose"),
    ],
)
def test_invalid_volumes_are_refused(array, affine, message):
    with pytest.raises(InputError, match=message):
        Volume(array, affine)


def test_the_array_is_kji_and_the_affine_ijk():
    volume = Volume(np.zeros((4, 5)), np.diag([1, 2, 3, 1]))
    assert volume.grid.shape == (1, 4, 5) and volume.spacing.tolist() == [3, 2, 1]
    assert volume.grid.to_ras([0, 1, 4]).tolist() == [4, 2, 0]
    assert volume.grid.voxel_ml == pytest.approx(0.006)


def test_grids_match_through_rounding_but_not_by_shape_alone():
    assert GRID.matches(Grid(GRID.shape, GRID.affine + 1e-5))
    assert not GRID.matches(Grid.from_steps(GRID.shape, GRID.steps, (5.3, -3, 40)))


def test_bounding_box_contains_mask_and_is_clipped():
    mask = np.zeros(GRID.shape, bool)
    assert find_bounding_box(mask) is None
    mask[1, 2:4, 9] = True
    assert find_bounding_box(mask) == np.s_[1:2, 2:4, 9:10]
    expanded = np.s_[0:4, 2:4, 8:10]
    assert find_bounding_box(mask, (2, 0, 0.5)) == expanded
    assert expand_box(find_bounding_box(mask), (2, 0, 0.5), mask.shape) == expanded


@deterministic
@given(draw_grid())
def test_positions_survive_round_trips_crops_and_respacing(grid):
    assert np.allclose(grid.to_indices(grid.to_ras([1.5, 2, -3])), [1.5, 2, -3])
    cropped = make_ramp(grid).crop(np.s_[-1:, :, -2:])
    assert np.allclose(cropped.array, make_ramp(cropped.grid).array)
    coarse = grid.with_spacing(2)
    assert np.allclose(coarse.get_corners().mean(axis=0), grid.get_corners().mean(axis=0))
    assert np.prod(coarse.shape) * coarse.voxel_ml == pytest.approx(
        np.prod(grid.shape) * grid.voxel_ml
    )


@deterministic
@given(draw_grid())
def test_orthogonal_grid_covers_sheared_grid(grid):
    orthogonal = make_orthogonal_grid(grid)
    inside = orthogonal.to_indices(grid.get_corners())
    assert not orthogonal.is_sheared and orthogonal.voxel_ml == pytest.approx(grid.voxel_ml)
    assert (inside > -1e-5).all() and (inside < np.array(orthogonal.shape) - 1 + 1e-5).all()


@deterministic
@given(draw_grid(), draw_grid())
def test_resampling_preserves_range_and_selects_nearest_label(source, target):
    volume = make_ramp(source)
    values = resample(volume, target).array
    assert volume.array.min() - 1e-3 <= values.min() <= values.max() <= volume.array.max() + 1e-3
    labels = np.arange(1, np.prod(source.shape) + 1, dtype=np.uint16).reshape(source.shape)
    centres = target.get_positions()
    nearest = np.clip(source.to_indices(centres).round().astype(int), -1, source.shape) + 1
    expected = np.pad(labels, 1)[tuple(np.moveaxis(nearest, -1, 0))]
    assert np.array_equal(resample_labels(volume.with_array(labels), target).array, expected)


def test_axis_order_and_flips_change_nothing():
    volume = make_ramp(GRID)
    labels = volume.with_array(volume.array.astype(np.int16))
    for reoriented, reoriented_labels in zip(
        iter_orientations(volume), iter_orientations(labels), strict=True
    ):
        assert np.allclose(resample(reoriented, GRID).array, volume.array, atol=1e-4)
        assert np.array_equal(resample_labels(reoriented_labels, GRID).array, labels.array)
        for restored in (
            reorient_to_canonical(reoriented),
            resample_to_canonical(reoriented, fill_value=0),
        ):
            assert restored.grid.matches(GRID) and np.array_equal(restored.array, volume.array)


@pytest.mark.parametrize("degrees", [0, 25])
def test_interpolation_reproduces_a_ramp(degrees):
    steps = 0.4 * Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    target = Grid.from_steps((3, 3, 3), steps, GRID.to_ras([2, 4, 5]))
    assert np.allclose(resample(make_ramp(GRID), target).array, make_ramp(target).array, atol=1e-4)


def test_coarser_voxels_average_after_clipping():
    volume = Volume(np.tile([0, 3000], (2, 2, 2)), np.eye(4))
    coarse = volume.grid.with_spacing(2)
    assert resample(volume, coarse).array.tolist() == [[[1500, 1500]]]
    assert resample(volume, coarse, clip=(0, 100)).array.tolist() == [[[50, 50]]]


def test_voxels_outside_volume_get_fill_value():
    ones = Volume(np.ones(GRID.shape), GRID.affine)
    shifted = Grid.from_steps(GRID.shape, GRID.steps, GRID.to_ras([4, 0, 0]))
    assert resample(ones, shifted, fill_value=-9).array[:, 0, 0].tolist() == [1, 1, -9, -9, -9, -9]
    assert (resample(ones, shifted).array == 1).all()


def test_oblique_volume_is_resampled_to_canonical():
    steps = GRID.steps @ Rotation.from_euler("z", 35, degrees=True).as_matrix()
    volume = make_ramp(Grid.from_steps((6, 20, 20), steps, (0, 0, 0)))
    orthogonal = resample_to_canonical(volume, fill_value=-999)
    assert np.allclose(orthogonal.grid.steps / orthogonal.spacing[:, None], CANONICAL_DIRECTIONS)
    middle = tuple(size // 2 for size in orthogonal.grid.shape)
    assert orthogonal.array[middle] == pytest.approx(
        make_ramp(orthogonal.grid).array[middle], abs=1e-3
    )
    assert orthogonal.array[0, 0, 0] == -999


def test_dice_counts_overlap():
    assert compute_dice(np.array([1, 2, 0, 0]), np.array([0, 1, 1, 0])) == 0.5
    assert compute_dice(np.zeros(3), np.zeros(3)) == 1
    with pytest.raises(InputError, match="shapes"):
        compute_dice(np.zeros(3), np.zeros(4))


def test_frames_are_not_warped_as_one_volume():
    frames = Volume(np.zeros((2, 3, 3, 3)), np.eye(4))
    with pytest.raises(InputError, match="Pass one frame"):
        Transform().warp(frames, frames.grid)


def test_inscribed_box_includes_all_covered_voxels():
    cropped = GRID.with_spacing(2 * GRID.spacing).crop(np.s_[1:2, :3, 2:])
    assert GRID.get_inscribed_box(cropped) == np.s_[2:4, 0:6, 4:10]


def test_min_spacing_ignores_axes_of_length_one():
    assert GRID.min_spacing_mm == pytest.approx(0.7)
    assert GRID.crop(np.s_[:, :, :1]).min_spacing_mm == pytest.approx(0.8)


@pytest.mark.parametrize("pixels_per_slice", [0.3, 0.5, -1.5])
def test_shear_removal_round_trip_is_exact(pixels_per_slice):
    affine = np.diag([-1.0, -1, 5, 1])
    affine[1, 2] = pixels_per_slice
    volume = Volume(np.random.default_rng(0).integers(1, 99, (6, 9, 8), np.uint8), affine)
    orthogonal = resample_to_canonical(volume, -1000)
    assert not orthogonal.grid.is_sheared and orthogonal.array.min() == -1000
    assert np.array_equal(resample_labels(orthogonal, volume.grid).array, volume.array)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("slice_step", [(0, 0.9, 3), (0.7, 0.9, 3), (0, 0.2, 0.5)])
def test_shear_removal_is_lossless_in_any_axis_order(order, slice_step):
    array = np.arange(1, 1 + 12 * 14 * 16).reshape(12, 14, 16).transpose(order)
    steps = np.array([slice_step, (0, 0.8, 0), (0.8, 0, 0)])[list(order)]
    volume = Volume(array, Grid.from_steps(array.shape, steps, (0, 0, 0)).affine)
    orthogonal = remove_shear(volume)
    assert not orthogonal.grid.is_sheared
    assert orthogonal.array.shape[order.index(0)] == 12
    np.testing.assert_array_equal(resample_labels(orthogonal, volume.grid).array, array)


def test_shear_removal_round_trip_is_exact_for_skewed_pixels():
    affine = np.array([[1, 0.3, 0.2, 0], [0, 1, 0.45, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    volume = Volume(np.random.default_rng(0).integers(1, 99, (2, 9, 12, 11), np.uint8), affine)
    orthogonal = remove_shear(volume)
    assert not orthogonal.grid.is_sheared
    assert np.array_equal(restore_shear(orthogonal, volume.grid).array, volume.array)
