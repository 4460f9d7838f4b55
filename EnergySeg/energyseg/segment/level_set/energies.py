"""The level-set models, each for one object on one grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.derivatives import compute_gradient_magnitude
from energyseg.image.distance import compute_signed_distance
from energyseg.image.parallel import run_in_parallel
from energyseg.image.statistics import estimate_median_and_std
from energyseg.segment.level_set import forces
from energyseg.segment.level_set.offset import estimate_interior_statistics, find_edge_offset
from energyseg.segment.level_set.refinement import refine_contour
from energyseg.segment.level_set.topology import restore_topology
from energyseg.solvers.level_set import ForceFunction, LevelSetSolution, PreviewFunction, evolve
from energyseg.solvers.level_set.local_histograms import LocalHistograms
from energyseg.solvers.total_variation import TotalVariationSolver

# Area weights at smoothness=1, in voxels.
EDGE_SMOOTHNESS, REGION_SMOOTHNESS, THIN_SMOOTHNESS = 1.6, 0.5, 0.15
# Area weight and radius of the localised refinement, as multiples of its maximum shift.
REFINEMENT_SMOOTHNESS, REFINEMENT_RADIUS = 0.45, 3.0
# The localised model's linear distance penalty, at the maximum shift.
LINEAR_PENALTY = 0.5
# Ambiguity rises from 0 to 1 over this range of the fraction of distant voxels that are within
# SIMILAR_STDS of the interior. It scales a penalty that saturates at SATURATION_VOXELS.
SIMILAR_STDS, SIMILAR_FRACTION_RANGE = 2.0, (0.15, 0.38)
AMBIGUITY_PENALTY, SATURATION_VOXELS = 1.3, 0.6
# An object with a smaller inscribed radius is smoothed less, and is more ambiguous unless no
# distant voxel resembles it.
FULL_THICKNESS_VOXELS = 7.0
# A gradient of this many interior standard deviations per voxel halves the edge weight.
EDGE_STDS, MIN_EDGE_WEIGHT = 2.0, 0.1
LOCALISED_TOLERANCE = 0.03
# The geodesic edge scale: a multiple of the noise gradient, or a fraction of the largest gradient.
GEODESIC_NOISE_FACTOR, GEODESIC_EDGE_FRACTION = 2.0, 0.1
SEED_STDS = 3.0
CONVEX_RELATIVE_GAP = 1e-3
# Statistics of large objects use a sample. The step is coprime with the usual image widths.
SAMPLE_STEP, MAX_UNSAMPLED_VOXELS = 7, 10_000


@dataclass(frozen=True)
class LevelSetOptions:
    model: str
    max_shift: float
    smoothness: float
    balloon: float
    radius: float
    iterations: int


@dataclass(frozen=True)
class ContourProblem:
    """One object on one grid. Voxels that are not `free` keep their value in `initial`."""

    image: Volume
    initial: Array
    free: Array
    # The label that each voxel takes if it is outside the object.
    competing_labels: Array
    max_shift_mm: float
    radius_mm: float
    starts_from_seeds: bool
    options: LevelSetOptions
    progress: Progress
    preview: PreviewFunction
    is_refinement: bool = False
    # Voxels with a reduced area weight, so that smoothing does not remove vessels.
    thin: Array | None = None
    # Both from 0 to 1. They scale the distance penalty and the area weight.
    ambiguity: float = 0.0
    thickness: float = 1.0
    # The localised model starts this far outside `initial`.
    offset_mm: float = 0.0

    @property
    def voxel_mm(self) -> float:
        return self.image.grid.min_spacing_mm

    def compute_distance(self) -> Array:
        limit_mm = max(np.nan_to_num(self.max_shift_mm, posinf=0), 3 * self.voxel_mm)
        phi = compute_signed_distance(self.initial, self.image.spacing, float(limit_mm))
        if self.offset_mm and not self.is_refinement:
            start = np.where(self.free, phi < self.offset_mm, self.initial)
            return compute_signed_distance(start, self.image.spacing, float(limit_mm))
        return phi

    def make_thin_weights(self, smoothness: float) -> Array | None:
        if self.thin is None:
            return None
        return np.where(self.thin, np.float32(THIN_SMOOTHNESS / smoothness), np.float32(1))

    def evolve(
        self,
        force: ForceFunction,
        smoothness: float,
        *,
        phi: Array | None = None,
        edge_weights: Array | None = None,
        tolerance: float = 1e-4,
    ) -> LevelSetSolution:
        return evolve(
            self.compute_distance() if phi is None else phi,
            self.image.spacing,
            force,
            smoothness=smoothness * self.options.smoothness * self.voxel_mm,
            iterations=self.options.iterations,
            tolerance=LOCALISED_TOLERANCE if self.is_refinement else tolerance,
            max_shift_mm=self.max_shift_mm,
            edges=self.make_thin_weights(smoothness) if edge_weights is None else edge_weights,
            free=self.free,
            progress=self.progress,
            preview=self.preview,
        )


def calibrate_regularisation(problem: ContourProblem) -> ContourProblem:
    """Estimate `offset_mm`, `ambiguity` and `thickness` from the initial mask's surroundings."""
    image, full_thickness_mm = problem.image.array, FULL_THICKNESS_VOXELS * problem.voxel_mm
    limit_mm = max(problem.max_shift_mm, full_thickness_mm)
    phi = compute_signed_distance(problem.initial, problem.image.spacing, limit_mm)
    # A balloon force requests a displacement, whatever the image shows.
    has_balloon = bool(problem.options.balloon)
    offset_mm = 0.0 if has_balloon else find_edge_offset(problem.image, phi, problem.max_shift_mm)
    if offset_mm:
        phi = compute_signed_distance(phi < offset_mm, problem.image.spacing, limit_mm)
    median, std = estimate_interior_statistics(image, phi)
    distant = image[phi >= problem.max_shift_mm]
    similar = np.mean(np.abs(distant - median) < SIMILAR_STDS * std) if distant.size else 0.0
    thickness = min(1.0, -float(phi.min()) / full_thickness_mm)
    ambiguity = float(np.interp(similar, (0, *SIMILAR_FRACTION_RANGE), (0, 1 - thickness, 1)))
    return replace(
        problem, offset_mm=offset_mm, ambiguity=ambiguity * (not has_balloon), thickness=thickness
    )


def _solve_localised(problem: ContourProblem) -> LevelSetSolution:
    """Local histograms locate the object; local means then centre the contour on its edge."""
    image, spacing, options = problem.image.array, problem.image.spacing, problem.options
    phi, shift_mm, voxel_mm = problem.compute_distance(), problem.max_shift_mm, problem.voxel_mm
    max_penalty, saturation_mm = AMBIGUITY_PENALTY * problem.ambiguity, SATURATION_VOXELS * voxel_mm
    if problem.is_refinement:
        smoothness = REFINEMENT_SMOOTHNESS * shift_mm / voxel_mm * problem.thickness
        return refine_contour(
            problem.image,
            problem.image.with_array(phi),
            radius_mm=REFINEMENT_RADIUS * shift_mm,
            smoothness_mm=smoothness * options.smoothness * voxel_mm,
            max_shift_mm=shift_mm,
            distance_penalty=max_penalty / saturation_mm,
            max_distance_penalty=max_penalty,
            prior_force=options.balloon,
            free=problem.free,
            edge_weights=problem.make_thin_weights(smoothness),
            iterations=options.iterations,
            tolerance=LOCALISED_TOLERANCE,
            progress=problem.progress,
            preview=problem.preview,
        )

    median, std = estimate_interior_statistics(image, phi)
    histograms, gradient = run_in_parallel(
        partial(LocalHistograms, image, spacing, problem.radius_mm, median, std),
        partial(compute_gradient_magnitude, image, spacing, 0),
    )

    def compute_force(field: Array, voxels: Array) -> Array:
        distance = phi.take(voxels)
        penalty = (distance / np.float32(saturation_mm)).clip(-1, 1) * max_penalty
        penalty += distance * (LINEAR_PENALTY / shift_mm)
        return histograms.compute_force(field, voxels) - penalty + options.balloon

    gradient = gradient * (voxel_mm / (EDGE_STDS * std))
    solution = problem.evolve(
        compute_force,
        EDGE_SMOOTHNESS * problem.thickness,
        phi=phi,
        edge_weights=MIN_EDGE_WEIGHT + (1 - MIN_EDGE_WEIGHT) / (1 + gradient**2),
        tolerance=LOCALISED_TOLERANCE,
    )
    restore_topology(solution.phi, problem.initial, problem.free, voxel_mm)
    return solution


def _solve_geodesic(problem: ContourProblem) -> LevelSetSolution:
    """Minimise the edge-weighted area under a balloon force that also vanishes on edges."""
    image, balloon = problem.image.array, problem.options.balloon
    gradient = compute_gradient_magnitude(image, problem.image.spacing, problem.voxel_mm)
    scale = max(
        GEODESIC_NOISE_FACTOR * np.quantile(gradient[problem.initial], 0.5),
        GEODESIC_EDGE_FRACTION * np.quantile(gradient.ravel()[::SAMPLE_STEP], 0.99),
    )
    weights = 1 / (1 + (gradient / np.float32(scale or gradient.max() or 1)) ** 2)
    force, smoothness = balloon * weights**2, EDGE_SMOOTHNESS
    if problem.starts_from_seeds and not balloon:
        # A constant balloon leaks through weak edges, so reverse it at other intensities.
        median, std = estimate_median_and_std(image[problem.initial], image)
        is_dissimilar = np.abs(image - np.float32(median)) > SEED_STDS * std
        force, smoothness = np.where(is_dissimilar, -weights, weights), EDGE_SMOOTHNESS / 2
    return problem.evolve(lambda _, voxels: force.take(voxels), smoothness, edge_weights=weights)


def _solve_chan_vese(problem: ContourProblem) -> LevelSetSolution:
    return problem.evolve(
        lambda field, voxels: _compute_mean_force(problem, field > 0, voxels), REGION_SMOOTHNESS
    )


def _solve_convex(problem: ContourProblem) -> LevelSetSolution:
    """Alternate between the total-variation relaxation of Chan-Vese and refitting the means."""
    if problem.is_refinement:
        return _solve_chan_vese(problem)
    free = problem.free & (np.abs(problem.compute_distance()) < problem.max_shift_mm)
    smoothness = REGION_SMOOTHNESS * problem.options.smoothness * problem.voxel_mm
    solver = TotalVariationSolver(problem.initial, free, problem.image.spacing, smoothness)
    energies: list[float] = []
    stop = Stop.ITERATION_LIMIT
    for iteration in range(problem.options.iterations):
        force = _compute_mean_force(problem, solver.indicator > 0.5, slice(None))
        energy, gap = solver.iterate(force.reshape(free.shape))
        energies.append(energy)
        fraction = (iteration + 1) / problem.options.iterations
        problem.progress(fraction, energy, lambda: problem.preview(solver.indicator > 0.5))
        if iteration and max(gap, abs(energy - energies[-2])) <= CONVEX_RELATIVE_GAP * abs(energy):
            stop = Stop.CONVERGED
            break
    return LevelSetSolution((0.5 - solver.indicator) * problem.voxel_mm, tuple(energies), stop)


def _solve_with_force(
    build_force: Callable[[Volume, Array, float], ForceFunction], problem: ContourProblem
) -> LevelSetSolution:
    force = build_force(problem.image, problem.initial, problem.radius_mm)
    balloon = problem.options.balloon
    return problem.evolve(lambda field, voxels: force(field, voxels) + balloon, REGION_SMOOTHNESS)


MODELS: dict[str, Callable[[ContourProblem], LevelSetSolution]] = {
    "localised": _solve_localised,
    "geodesic": _solve_geodesic,
    "chan-vese": _solve_chan_vese,
    "convex": _solve_convex,
    "mutual-information": partial(_solve_with_force, forces.build_mutual_information_force),
    "mumford-shah": partial(_solve_with_force, forces.build_mumford_shah_force),
    "geometric-potential": partial(_solve_with_force, forces.build_geometric_potential_force),
}


def _compute_mean_force(problem: ContourProblem, inside: Array, voxels: Array | slice) -> Array:
    """Return ((I - v)² - (I - u)²) / (u - v)² within ±1, for the object's mean u and the
    competing label's mean v."""
    values, competing = problem.image.array.ravel(), problem.competing_labels.ravel()
    object_index = int(competing.max()) + 1
    is_large = problem.is_refinement and np.count_nonzero(inside) > MAX_UNSAMPLED_VOXELS
    step = SAMPLE_STEP if is_large else 1
    regions = np.where(inside.ravel()[::step], object_index, competing[::step].astype(np.intp))
    counts = np.bincount(regions, minlength=object_index + 1)
    means = np.bincount(regions, values[::step], len(counts)) / counts.clip(1)
    contrasts = np.where(counts > 0, means[object_index] - means, 0)
    scales = np.divide(2, contrasts, out=np.zeros(len(counts)), where=contrasts != 0)
    labels = competing[voxels]
    excess = values[voxels] - ((means + means[object_index]) / 2).astype(np.float32)[labels]
    return (excess * scales.astype(np.float32)[labels]).clip(-1, 1) + problem.options.balloon
