"""The energies that the MRF solvers reach on three slices of a liver CT."""

import time

import numpy as np

import energyseg as es
from benchmarks.cases import LIVER_DIRECTORY, read_volumes
from benchmarks.tables import format_significant, print_table
from energyseg.core.volume import find_bounding_box
from energyseg.solvers.clustering import GaussianClasses
from energyseg.solvers.mrf import build_grid_potts, solve_potts


def read_liver_slab(slice_count):
    """Return the CT in the liver's box, in `slice_count` slices around its largest section."""
    ct, labels = read_volumes(LIVER_DIRECTORY / "ircad_01", "ct", "labels")
    first = int(np.count_nonzero(labels.array, axis=(1, 2)).argmax()) - slice_count // 2
    return ct.crop((slice(first, first + slice_count), *find_bounding_box(labels.array, 20)[1:]))


def run_mrf_solvers():
    """Return each solver's solution and the CPU seconds at each energy, for five classes."""
    ct = read_liver_slab(3)
    values = ct.array.clip(-150, 250).astype(np.float32)
    points = values.reshape(1, -1)
    centres = np.array(list(es.k_means(ct.with_array(values), classes=5).found.values()))[:, None]
    variance = GaussianClasses.from_centres(centres).compute_distances(points).min(axis=0).mean()
    costs = GaussianClasses.from_centres(centres, variance).compute_costs(points)
    start, runs = costs.argmin(axis=0), {}
    potts = build_grid_potts(
        costs, np.arange(values.size), start, values, ct.spacing, smoothness=1, contrast=np.inf
    )
    for solver in es.METHODS["k-means"].options["solver"].choices:
        if solver == "linear-programming":  # limited to small problems
            continue
        es.k_means(ct.crop(np.s_[:, 99:120, 99:120]), smoothness=1, solver=solver)  # compiles
        times = [time.thread_time()]
        solution = solve_potts(
            potts, start, solver, lambda *_, times=times: times.append(time.thread_time())
        )
        runs[solver] = solution, np.subtract(times, times[0])
    return runs


def main():
    runs = run_mrf_solvers()
    bound = runs["trw-s"][0].lower_bound
    rows = [
        [f"`{name}`", *map(format_significant, (100 * (run.energies[-1] / bound - 1), times[-1]))]
        for name, (run, times) in runs.items()
    ]
    print_table("mrf", ["Solver", "Energy above the lower bound, %", "CPU s"], rows)


if __name__ == "__main__":
    main()
