import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from energyseg import Stop
from energyseg.image import parallel
from energyseg.image.derivatives import compute_gradient
from energyseg.image.distance import compute_signed_distance
from energyseg.image.metrics import compute_dice
from energyseg.solvers import aggregation, harmonic
from energyseg.solvers.harmonic import MIN_CONDUCTANCE, solve_dirichlet_problem
from energyseg.solvers.level_set import band, evolve
from energyseg.solvers.level_set.local_means import LocalMeans
from energyseg.solvers.snake.gvf import (
    DIFFUSION,
    compute_gradient_vector_flow,
)
from energyseg.solvers.snake.mesh import compute_signed_area, extract_surface, resample_curve
from energyseg.solvers.total_variation import TotalVariationSolver
from helpers.volumes import (
    get_voxel_positions,
    make_empty_volume,
    make_noisy_image,
    make_sphere_mask,
)


def compute_sphere_distance(volume, radius):
    return (np.linalg.norm(get_voxel_positions(volume), axis=-1) - radius).astype(np.float32)


def make_constant_force(value):
    return lambda _, voxels: np.full(len(voxels), value, np.float32)


def evolve_with_local_means(image, initial_radius, smoothness):
    force = LocalMeans(image.array, image.spacing, 8).compute_force
    phi = compute_sphere_distance(image, initial_radius)
    return evolve(
        phi, image.spacing, force, smoothness=smoothness, iterations=3, max_shift_mm=4
    ).phi


def build_laplacian(image, conductance):
    """Return the grid's graph Laplacian, with weights `conductance(axis, differences)`."""
    index = np.arange(image.size).reshape(image.shape)
    adjacency = sparse.csr_array((image.size,) * 2)
    for axis in range(3):
        ends = np.delete(index, -1, axis).ravel(), np.delete(index, 0, axis).ravel()
        weights = conductance(axis, np.diff(image, axis=axis).ravel().astype(float))
        adjacency += sparse.csr_array((weights, ends), shape=adjacency.shape)
    adjacency += adjacency.T
    return sparse.diags_array(adjacency.sum(axis=0)) - adjacency


@pytest.mark.parametrize("shape", [(5, 8, 9), (1, 9, 12), (6, 1, 7)])
def test_signed_distance_matches_brute_force(shape):
    mask, spacing = np.random.default_rng(1).random(shape) < 0.06, np.array([2.5, 0.7, 1.0])
    voxels = np.argwhere(np.ones(shape))
    distances = np.linalg.norm((np.abs(voxels[:, None] - voxels) - 0.5).clip(0) * spacing, axis=-1)
    expected = (
        np.where(mask.ravel()[:, None] != mask.ravel(), distances, 2.2).min(axis=1).clip(0, 2.2)
    )
    actual = compute_signed_distance(mask, spacing, 2.2)
    np.testing.assert_allclose(actual.ravel(), np.where(mask.ravel(), -1, 1) * expected, rtol=1e-5)


def test_signed_distance_ignores_the_array_border():
    assert (compute_signed_distance(np.ones((3, 4, 5), bool), (1, 1, 1), 3) == -3).all()


def test_sweep_reports_its_energy_change():
    random, shape = np.random.default_rng(2), (4, 7, 8)
    field = random.uniform(-1, 1, shape).astype(np.float32)
    edges = random.uniform(0.2, 1, shape).astype(np.float32)
    force = random.normal(size=shape).astype(np.float32)
    stencil = band.Stencil.from_grid(shape, np.array([3, 1, 1.0]), 1.5)

    def compute_energy():
        total = np.sum(edges * stencil.weights[3] / 2 * (1 - field**2) - force * field / 2)
        for axis in range(3):
            between = (np.delete(edges, 0, axis) + np.delete(edges, -1, axis)) / 2
            total += np.sum(between * stencil.weights[axis] / 2 * np.diff(field, axis=axis) ** 2)
        return total

    voxels = band.NarrowBand(random.random(shape) < 0.8, field, edges, stencil)
    for _ in range(5):
        before = compute_energy()
        change, _ = voxels.sweep(force.take(voxels.voxels))
        voxels.store()
        assert change < 0
        assert compute_energy() - before == pytest.approx(change, abs=1e-3)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 1, 1)])
@pytest.mark.parametrize(("pressure", "grows"), [(0.33, False), (0.7, True)])
def test_sphere_grows_only_if_pressure_exceeds_curvature(spacing, pressure, grows):
    """Smoothness 3 mm on a radius of 12 mm is balanced by 2 * 3 / 12."""
    volume = make_empty_volume((int(40 / spacing[0]), 40, 40), spacing)
    phi = compute_sphere_distance(volume, 12)
    solution = evolve(phi, spacing, make_constant_force(pressure), smoothness=3, iterations=5)
    ratio = np.sum(solution.phi < 0) / np.sum(phi < 0)
    assert ratio > 1.1 if grows else ratio < 0.9
    assert (np.diff(solution.energies) <= 0).all()


def test_moving_contour_reports_the_iteration_limit():
    volume = make_empty_volume((1, 80, 80))
    solution = evolve(
        compute_sphere_distance(volume, 5),
        volume.spacing,
        make_constant_force(1),
        smoothness=1,
        iterations=2,
    )
    assert solution.stop == Stop.ITERATION_LIMIT
    assert len(solution.energies) == 2


def test_planar_contour_keeps_its_subvoxel_position():
    phi = np.broadcast_to(np.arange(12, dtype=np.float32) - 5.3, (3, 8, 12))
    solution = evolve(phi, (1, 1, 1), make_constant_force(0), smoothness=1, iterations=9)
    before, after = solution.phi[1, 4, 5:7]
    assert before / (before - after) == pytest.approx(0.3, abs=0.05)
    assert solution.stop == Stop.CONVERGED


@pytest.mark.parametrize("spacing", [(1.6, 0.6, 0.6), (5, 0.7, 0.7)])
def test_local_means_find_an_edge_under_a_bias_field(spacing):
    volume = make_empty_volume((int(40 / spacing[0]), 64, 64), spacing)
    truth = make_sphere_mask(volume, 14)
    image = make_noisy_image(volume, 60 * truth + 2 * get_voxel_positions(volume)[..., 0])
    assert compute_dice(evolve_with_local_means(image, 12.5, 0.5) < 0, truth) > 0.98


def test_contour_moves_at_most_max_shift():
    volume = make_empty_volume()
    phi, force = compute_sphere_distance(volume, 12), make_constant_force(1)
    solution = evolve(phi, volume.spacing, force, smoothness=0.3, iterations=3, max_shift_mm=3)
    assert 2.5 < phi[solution.phi < 0].max() < 3


def test_contour_is_independent_of_thread_count(monkeypatch):
    volume = make_empty_volume()
    image = make_noisy_image(volume, 40 * make_sphere_mask(volume, 14))
    monkeypatch.setattr(band, "MIN_PARALLEL_VOXELS", 0)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(parallel, "get_thread_count", lambda threads=threads: threads)
        results.append(evolve_with_local_means(image, 12, 1))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("seed", range(4))
def test_total_variation_matches_brute_force(seed):
    force = np.random.default_rng(seed).normal(size=(1, 1, 12)).astype(np.float32)
    choices = np.array(list(itertools.product((0, 1), repeat=12)))
    energies = 0.6 * np.abs(np.diff(choices)).sum(axis=1) - choices @ force.ravel()
    solver = TotalVariationSolver(
        np.zeros(force.shape), np.ones(force.shape, bool), np.ones(3), 0.6
    )
    for _ in range(40):
        energy, gap = solver.iterate(force)
        assert energy - gap <= energies.min() + 1e-4
    assert energy == pytest.approx(energies.min(), abs=1e-3)
    np.testing.assert_array_equal(solver.indicator.ravel() > 0.5, choices[energies.argmin()])


@pytest.mark.parametrize("shape", [(10, 30, 30), (1, 90, 90), (3, 50, 50)])
@pytest.mark.parametrize("min_parallel_nodes", [200, 10**6])
def test_multigrid_matches_a_direct_solve(shape, min_parallel_nodes, monkeypatch):
    for module in (aggregation, harmonic):
        monkeypatch.setattr(module, "MIN_PARALLEL_NODES", min_parallel_nodes)
    volume = make_empty_volume(shape)
    image = make_noisy_image(volume, 50 * make_sphere_mask(volume, 9)).array
    known = np.random.default_rng(3).random(image.shape) < 0.003
    functions = (known & (get_voxel_positions(volume)[..., 0] > 0)).astype(np.float32)[None]
    matrix = build_laplacian(
        image,
        lambda axis, d: (np.exp(-((d / 6) ** 2)) + MIN_CONDUCTANCE) / volume.spacing[axis] ** 2,
    )
    rows = matrix[~known.ravel()]
    exact = spsolve(rows[:, ~known.ravel()].tocsc(), -rows @ functions.ravel())
    energies, stop = solve_dirichlet_problem(
        functions, image, volume.spacing, unknown=~known, known=known, contrast=6
    )
    assert np.abs(functions[0][~known] - exact).max() < 0.005
    assert stop == Stop.CONVERGED
    assert len(energies) < 25
    assert (np.diff(energies) <= 0).all()


def test_multigrid_handles_many_small_components():
    known = np.zeros((1, 60, 40), bool)
    known[:, ::2, ::4] = True
    unknown = ~known & (np.arange(60) % 2 == 0)[:, None]
    functions = known[None].astype(np.float32)
    image = np.zeros(known.shape, np.float32)
    solve_dirichlet_problem(functions, image, np.ones(3), unknown=unknown, known=known, contrast=1)
    np.testing.assert_allclose(functions[0][unknown], 1, atol=1e-3)


def test_gradient_vector_flow_matches_a_direct_solve():
    volume = make_empty_volume((1, 48, 48))
    edges = np.exp(-(compute_sphere_distance(volume, 15) ** 2) / 4)
    target = compute_gradient(edges, axis_last=True).reshape(-1, 3)
    weights = np.sum(target**2, axis=1)
    matrix = DIFFUSION * build_laplacian(edges, lambda _, d: np.ones(len(d)))
    exact = spsolve((matrix + sparse.diags_array(weights)).tocsc(), weights[:, None] * target)
    assert (
        np.abs(compute_gradient_vector_flow(edges).reshape(-1, 3) - exact).max()
        < 0.03 * exact.max()
    )


def test_surface_rasterises_to_its_mask():
    volume = make_empty_volume((24, 24, 24), (1, 1, 1))
    hollow = make_sphere_mask(volume, 14) & ~make_sphere_mask(volume, 5)
    np.testing.assert_array_equal(extract_surface(hollow).rasterise(hollow.shape), hollow)


def test_remeshing_keeps_the_larger_loop():
    bow_tie = np.array([[0, 0, 0], [0, 40.3, 30], [0, 40, 10.1], [0, 0, 40]], float)
    rebuilt = resample_curve(bow_tie, closed=True).remesh((1, 50, 50))
    assert compute_signed_area(rebuilt.points) == pytest.approx(40 * 26.7 / 2, rel=0.05)
