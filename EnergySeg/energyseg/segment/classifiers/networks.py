"""A multilayer perceptron and a radial-basis-function network on local features."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array
from energyseg.image.statistics import subsample
from energyseg.methods.result import Result
from energyseg.segment.classifiers.features import Features
from energyseg.solvers.clustering import (
    GaussianClasses,
    compute_posteriors,
    encode_one_hot,
    fit_k_means,
)
from energyseg.solvers.stopping import combine_stops

WEIGHT_DECAY = 1e-4
MAX_ITERATIONS, LOSS_TOLERANCE = 500, 1e-5
# The sigma of a basis function, as a multiple of the median distance to the nearest other centre.
BASIS_WIDTH = 3.0
RIDGE = 1e-6
MAX_CLUSTERING_SAMPLES = 300


def classify_with_perceptron(features: Features, unit_count: int, progress: Progress) -> Result:
    inputs, (targets, sample_weights) = _append_bias(features.samples), _make_targets(features)
    hidden_size = unit_count * len(inputs)
    losses: list[float] = []

    def split_layers(weights: Array) -> tuple[Array, Array]:
        first, second = np.split(weights, [hidden_size])
        return first.reshape(unit_count, -1), second.reshape(len(targets), -1)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        first, second = split_layers(weights)
        hidden = _append_bias(np.tanh(first @ inputs))
        probabilities = compute_posteriors(-second @ hidden)
        errors = (probabilities - targets) * sample_weights
        hidden_errors = second[:, :-1].T @ errors * (1 - hidden[:-1] ** 2)
        gradient = np.append(hidden_errors @ inputs.T, errors @ hidden.T)
        entropy = -np.log((probabilities * targets).sum(axis=0) + 1e-30) @ sample_weights
        return entropy + WEIGHT_DECAY * weights @ weights, gradient + 2 * WEIGHT_DECAY * weights

    def report_loss(intermediate_result: optimize.OptimizeResult) -> None:
        losses.append(float(intermediate_result.fun))
        progress(0.2 + 0.4 * len(losses) / MAX_ITERATIONS, losses[-1])

    fit = optimize.minimize(
        compute_loss,
        np.random.default_rng(0).normal(0, 0.5, hidden_size + len(targets) * (unit_count + 1)),
        jac=True,
        method="L-BFGS-B",
        callback=report_loss,
        options={"maxiter": MAX_ITERATIONS, "ftol": LOSS_TOLERANCE},
    )
    first, second = split_layers(fit.x.astype(np.float32))

    def predict_scores(points: Array) -> Array:
        return compute_posteriors(-second @ _append_bias(np.tanh(first @ _append_bias(points))))

    scores = features.compute_scores(predict_scores, progress.start_stage(0.6, 0.8))
    stop = Stop.CONVERGED if fit.nit < MAX_ITERATIONS else Stop.ITERATION_LIMIT
    result = features.make_result(scores, features.values, stop, progress.start_stage(0.8, 1))
    return replace(result, energies=tuple(losses))


def classify_with_radial_basis(features: Features, unit_count: int, progress: Progress) -> Result:
    targets, sample_weights = _make_targets(features)
    fits = []
    for is_member in targets:
        samples = subsample(features.samples[:, is_member].T, MAX_CLUSTERING_SAMPLES).T
        fits.append(fit_k_means(samples, np.ones(samples.shape[1]), unit_count))
    centres = np.concatenate([fit.classes.centres for fit in fits])
    distances = GaussianClasses.from_centres(centres).compute_distances(centres.T)
    gamma = 1 / (2 * BASIS_WIDTH**2 * (np.median(np.sort(distances, axis=0)[1]) or 1))
    # The term ‖x‖² is common to all centres, and cancels in the normalisation.
    linear = gamma * np.column_stack([-2 * centres, (centres**2).sum(axis=1)])

    def evaluate_basis(points: Array) -> Array:
        return compute_posteriors(linear.astype(points.dtype) @ _append_bias(points))

    activations = evaluate_basis(features.samples)
    weighted = activations * sample_weights
    gram = weighted @ activations.T + RIDGE * np.eye(len(activations))
    weights = np.linalg.solve(gram, weighted @ targets.T).T.astype(np.float32)
    scores = features.compute_scores(
        lambda points: weights @ evaluate_basis(points), progress.start_stage(0.3, 0.8)
    )
    stop = combine_stops(*(fit.stop for fit in fits))
    return features.make_result(scores, features.values, stop, progress.start_stage(0.8, 1))


def _append_bias(rows: Array) -> Array:
    return np.concatenate([rows, np.ones_like(rows[:1])])


def _make_targets(features: Features) -> tuple[Array, Array]:
    """Return the one-hot targets, and sample weights that balance the classes."""
    counts = np.bincount(features.classes)
    sample_weights = 1 / (len(counts) * counts[features.classes])
    return encode_one_hot(features.classes, len(counts)), sample_weights
