"""Minimise a Potts energy with a solver selected by name."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress, Stop
from energyseg.core.volume import Array
from energyseg.solvers.mrf.cuts import expand_label, solve_min_cut, swap_labels
from energyseg.solvers.mrf.potts import PottsEnergy, PottsSolution
from energyseg.solvers.mrf.sweeps import build_graph, decode_labels, pass_messages, sample_labels

MAX_ITERATIONS = 100
TOLERANCE = 1e-4
# Usually saves alpha-expansion one or two cycles, which move very few voxels.
FAST_TOLERANCE = 1e-2
ANNEALING_ITERATIONS = 60
# In units of the mean edge weight.
INITIAL_TEMPERATURE = 1.5
COOLING_RATIO = 10

# The labels after each iteration, and a lower bound on the minimum energy.
Iterates = Iterator[tuple[Array, float]]


def solve_potts(
    potts: PottsEnergy,
    start: Array | None = None,
    solver: str = "expansion",
    progress: Progress = NO_PROGRESS,
    *,
    tolerance: float = TOLERANCE,
) -> PottsSolution:
    """Minimise `potts` from `start`, by default the unary minimum. The energy never increases.

    Iteration stops when the energy changes by at most `tolerance` of its value (for
    alpha-expansion, of its pairwise term). For two labels, expansion and swap are one exact cut.
    """
    if len(potts.costs) == 2 and solver in ("expansion", "swap"):
        scores, weights = potts.costs[0] - potts.costs[1], potts.weights
        labels = solve_min_cut(scores, potts.first, potts.second, weights).view(np.uint8)
        history = [labels] if start is None else [start, labels]
        return PottsSolution(labels, tuple(map(potts.evaluate, history)), Stop.EXACT)
    labels = potts.costs.argmin(axis=0) if start is None else start.astype(np.intp)
    if not len(labels):
        return PottsSolution(labels, (0.0,), Stop.EXACT)
    if solver == "linear-programming":
        from energyseg.solvers.mrf.relaxation import solve_relaxation  # scipy.optimize is slow

        rounded, bound = solve_relaxation(potts)
        best = min(labels, rounded, key=potts.evaluate)
        solution = _run_alpha_expansion(potts, best, tolerance, progress)
        return replace(
            solution, energies=(potts.evaluate(labels), *solution.energies), lower_bound=bound
        )
    if solver == "expansion":
        return _run_alpha_expansion(potts, labels, tolerance, progress)
    return _iterate_to_convergence(potts, labels, solver, tolerance, progress)


def _run_alpha_expansion(
    potts: PottsEnergy, labels: Array, tolerance: float, progress: Progress
) -> PottsSolution:
    label_count, energies = len(potts.costs), [potts.evaluate(labels)]
    for cycle in range(MAX_ITERATIONS):
        previous_energy = energies[-1]
        for label in range(label_count):
            labels, previous = expand_label(potts, labels, label), labels
            is_unchanged = np.array_equal(labels, previous)
            energies.append(energies[-1] if is_unchanged else potts.evaluate(labels))
            progress(1 - 0.5 ** (cycle + (label + 1) / label_count), energies[-1])
        if previous_energy - energies[-1] <= tolerance * potts.evaluate_pairwise(labels):
            return PottsSolution(labels, tuple(energies), Stop.CONVERGED)
    return PottsSolution(labels, tuple(energies), Stop.ITERATION_LIMIT)


def _iterate_to_convergence(
    potts: PottsEnergy, start: Array, solver: str, tolerance: float, progress: Progress
) -> PottsSolution:
    """Keep the best iterate, since annealing and message passing are not monotonic."""
    best, energies = start, [potts.evaluate(start)]
    previous_energy, bound = np.inf, -np.inf
    iterates = itertools.islice(_SOLVERS[solver](potts, start.copy()), MAX_ITERATIONS)
    for iteration, (labels, new_bound) in enumerate(iterates):
        energy = potts.evaluate(labels)
        if energy < energies[-1]:
            best = labels.copy()
        energies.append(min(energy, energies[-1]))
        progress(1 - 0.8**iteration, energies[-1])
        threshold = tolerance * abs(energy)
        has_converged = abs(previous_energy - energy) <= threshold
        has_converged = has_converged and new_bound <= bound + threshold
        previous_energy, bound = energy, max(bound, new_bound)
        if has_converged and (solver != "annealing" or iteration > ANNEALING_ITERATIONS):
            return PottsSolution(best, tuple(energies), Stop.CONVERGED, bound)
    return PottsSolution(best, tuple(energies), Stop.ITERATION_LIMIT, bound)


def _iterate_swaps(potts: PottsEnergy, labels: Array) -> Iterates:
    while True:
        for pair in itertools.combinations(range(len(potts.costs)), 2):
            labels = swap_labels(potts, labels, *pair)
        yield labels, -np.inf


def _iterate_gibbs(potts: PottsEnergy, labels: Array, *, relative_temperature: float) -> Iterates:
    """Gibbs sampling with geometric cooling, then ICM at temperature zero."""
    graph, random = build_graph(potts), np.random.default_rng(0)
    initial = relative_temperature * float(potts.weights.sum()) / max(1, len(potts.weights))
    schedule = initial * np.geomspace(1, 1 / COOLING_RATIO, ANNEALING_ITERATIONS)
    for temperature in itertools.chain(schedule, itertools.repeat(0.0)):
        uniforms = random.random(len(labels) if temperature else 0)
        sample_labels(*graph, labels, float(temperature), uniforms)
        yield labels, -np.inf


def _iterate_messages(potts: PottsEnergy, labels: Array, *, reweighted: bool) -> Iterates:
    graph = build_graph(potts)
    messages = np.zeros((len(potts.weights), len(potts.costs)), np.float32)
    while True:
        pass_messages(*graph, messages, 1, reweighted)
        bound = pass_messages(*graph, messages, -1, reweighted)
        decode_labels(*graph, messages, labels)
        yield labels, bound if reweighted else -np.inf


_SOLVERS: dict[str, Callable[[PottsEnergy, Array], Iterates]] = {
    "swap": _iterate_swaps,
    "icm": partial(_iterate_gibbs, relative_temperature=0.0),
    "annealing": partial(_iterate_gibbs, relative_temperature=INITIAL_TEMPERATURE),
    "belief-propagation": partial(_iterate_messages, reweighted=False),
    "trw-s": partial(_iterate_messages, reweighted=True),
}
