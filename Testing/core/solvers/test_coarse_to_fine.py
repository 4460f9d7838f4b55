import numpy as np
import pytest

from energyseg import Volume
from energyseg.solvers.coarse_to_fine import (
    extract_boundary_band,
    make_coarse_grid,
    max_pool_labels,
    refine_labels,
)

FINE = Volume(np.zeros((20, 61, 70), np.uint8), np.diag([0.5, 0.5, 2.0, 1]))


def test_coarse_grid_keeps_extent_and_voxel_count():
    grid = make_coarse_grid(FINE.grid, 2000)
    assert np.prod(grid.shape) == pytest.approx(2000, rel=0.2)
    np.testing.assert_allclose(grid.spacing * grid.shape, FINE.spacing * FINE.array.shape)


def test_max_pooling_keeps_a_single_seed():
    seeds = FINE.array.copy()
    seeds[7, 60, 33] = 5
    coarse = max_pool_labels(FINE.with_array(seeds), make_coarse_grid(FINE.grid, 500))
    index = np.rint(coarse.grid.to_indices(FINE.grid.to_ras([7, 60, 33]))).astype(int)
    assert coarse.array[tuple(index)] == coarse.array.sum() == 5


def test_band_refinement_recovers_a_sphere():
    def make_sphere(grid):
        positions = grid.get_positions()
        return (np.linalg.norm(positions - [17, 15, 20], axis=-1) < 12.1).view(np.uint8)

    def solve_band(band, progress):
        band.labels.array.flat[band.voxels] = make_sphere(band.labels.grid).flat[band.voxels]
        return band.labels.array

    grid = make_coarse_grid(FINE.grid, 4000)
    coarse = Volume(make_sphere(grid), grid.affine)
    np.testing.assert_array_equal(
        refine_labels(coarse, FINE.grid, 2, solve_band).array, make_sphere(FINE.grid)
    )
    first = extract_boundary_band(coarse, FINE.grid, 2)
    assert len(first.voxels) < FINE.array.size / 3
    np.testing.assert_allclose(first.votes.sum(axis=0), 1, atol=1e-5)
