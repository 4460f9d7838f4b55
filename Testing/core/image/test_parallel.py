import threading

import numba
import numpy as np
import pytest

import energyseg as es
from energyseg.core.progress import Progress
from energyseg.image import parallel
from energyseg.image.parallel import parallel_for, parallel_map, run_in_parallel
from energyseg.segment.random_walker import solve
from energyseg.solvers import aggregation, harmonic
from energyseg.solvers.level_set import band
from helpers.volumes import make_empty_volume, make_noisy_image, make_sphere_mask

GRID = make_empty_volume()
IMAGE = make_noisy_image(GRID, 100 * make_sphere_mask(GRID, 15))
SEEDS = GRID.with_array(
    np.select([make_sphere_mask(GRID, 5), ~make_sphere_mask(GRID, 25)], [1, 2]).astype(np.uint8)
)


@pytest.mark.parametrize("name", ["graph-cut", "level-set", "random-walker"])
def test_labels_are_independent_of_thread_count(name, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_VOXELS", 0)
    monkeypatch.setattr(parallel, "_MIN_DISPATCHED_VOXELS", 0)
    monkeypatch.setattr(band, "MIN_PARALLEL_VOXELS", 0)
    for module in (aggregation, harmonic):
        monkeypatch.setattr(module, "MIN_PARALLEL_NODES", 200)
    monkeypatch.setattr(solve, "MAX_EXACT_VOXELS", 10_000)
    results = []
    for count in (1, 5):
        monkeypatch.setattr(parallel, "get_thread_count", lambda count=count: count)
        results.append(es.METHODS[name](IMAGE, seeds=SEEDS).labels.array)
    np.testing.assert_array_equal(*results)
    assert np.mean((results[0] == 1) != make_sphere_mask(GRID, 15)) < 0.01


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_chunks_cover_the_range_once_and_jobs_keep_their_order(monkeypatch, threads):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    assert [n for chunk in parallel_for(range, 7) for n in chunk] == list(range(7))
    assert run_in_parallel(lambda: "a", lambda: "b") == ["a", "b"]


def test_first_job_runs_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    assert {run_in_parallel(*[threading.get_ident] * 4)[0] for _ in range(50)} == {
        threading.get_ident()
    }
    assert run_in_parallel() == []


def test_parallel_map_keeps_order_and_reports_each_batch():
    updates = []
    assert parallel_map(str, range(5), Progress(updates.append), batch_size=2) == list("01234")
    assert [update.fraction for update in updates] == [0.4, 0.8, 1]


def test_chunk_exception_propagates(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda start, stop: 1 / (2 - stop), 2)
