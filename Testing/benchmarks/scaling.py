"""Speed on two cores against one, and time and memory at ten times the size."""

import tempfile
from functools import cache

import numpy as np

from benchmarks.cases import select_cases
from benchmarks.processes import time_python
from benchmarks.speed_jobs import JOBS, BenchmarkCase
from benchmarks.tables import format_significant, print_table
from energyseg.image.resample import resample, resample_labels

SOLVERS = (
    *("graph-cut", "level-set", "random-walker", "register"),
    *("perona-malik", "total-variation", "grow-cut"),
)
SIZE_FACTOR, ROUND_COUNT = 10, 3


def measure_cores(name, case):
    inputs = case.write_inputs(JOBS[name].get_inputs(case))
    # Alternating runs, because a shared machine's speed drifts.
    times = [
        [time_python(name, inputs, NUMBA_NUM_THREADS=count).warm_seconds for count in "12"]
        for _ in range(ROUND_COUNT)
    ]
    one, two = np.min(times, axis=0)
    return [f"`{name}`", *map(format_significant, (one, two, one / two))]


@cache
def upsample_volume(volume, is_label_map):
    """Return the same anatomy with SIZE_FACTOR times the voxels."""
    grid = volume.grid.with_spacing(volume.spacing / SIZE_FACTOR ** (1 / 3))
    if is_label_map:
        return resample_labels(volume, grid)
    upsampled = resample(volume, grid)
    return upsampled.with_array(upsampled.array.round().astype(volume.array.dtype))


def measure_growth(title, name, case, *input_sets):
    usual, large = (time_python(name, case.write_inputs(inputs)) for inputs in input_sets)
    row = [title]
    for before, after in ((usual.warm_seconds, large.warm_seconds), (usual.peak_mb, large.peak_mb)):
        row += map(format_significant, (before, after, after / before))
    return row


def iter_size_rows(small_case, long_case):
    for name in select_cases(("liver", *SOLVERS)):
        inputs = JOBS[name].get_inputs(small_case)
        upsampled = {k: upsample_volume(v, k in ("seeds", "initial")) for k, v in inputs.items()}
        yield measure_growth(f"`{name}`", name, small_case, inputs, upsampled)
    ct = long_case.ct
    padding = [(len(ct.array) * (SIZE_FACTOR - 1), 0), (0, 0), (0, 0)]
    padded = ct.with_array(np.pad(ct.array, padding, "edge"))
    title = f"`liver`, {long_case.name} padded to {len(padded.array):,} slices"
    yield measure_growth(title, "liver", long_case, {"image": ct}, {"image": padded})


def main():
    with tempfile.TemporaryDirectory() as directory:
        small_case, large_case, long_case = (
            BenchmarkCase(f"liver/{name}", directory)
            for name in ("ircad_15", "lits_000", "ircad_01")
        )
        rows = (measure_cores(name, large_case) for name in select_cases(SOLVERS))
        print_table("cores", ["Solver", "One core, s", "Two cores, s", "Speed-up"], rows)
        header = ["Job", "Usual size, s", "Tenfold, s", "Time ratio"]
        header += ["Usual size, peak MB", "Tenfold, peak MB", "Memory ratio"]
        print_table("size", header, iter_size_rows(small_case, long_case))


if __name__ == "__main__":
    main()
