"""A self-trained Gaussian mixture classifier with novelty detection."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from energyseg.core.errors import CodedWarning
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array
from energyseg.image.statistics import subsample
from energyseg.methods.result import Result
from energyseg.segment.classifiers.features import Features
from energyseg.solvers.clustering import (
    GaussianClasses,
    compute_posteriors,
    encode_one_hot,
    find_argmin_labels,
    fit_k_means,
)

# A label such as the background may cover several tissues.
MAX_COMPONENTS_PER_LABEL, MIN_SAMPLES_PER_COMPONENT = 4, 40
MIN_VARIANCE = 2e-3
# Strokes avoid boundaries, where the wider features mix tissues, so they underestimate variances.
# Each feature of a channel gains this multiple of the squared contrast between the nearest labels.
MIXING_VARIANCES = np.array([0, 0.02, 0.1, 0.04])
MAX_SQUARED_CONTRAST = 0.5
MIN_POSTERIOR = 0.9
# The probability mass inside the Mahalanobis gate, for each refit.
GATE_PROBABILITIES = (0.9, 0.99, 0.999)
MAX_REFIT_VOXELS = 30_000
# Thinner outlier regions are partial volume, not a new class.
MIN_NOVEL_WIDTH_VOXELS = 7


def classify_with_mixture(features: Features, strangeness: float, progress: Progress) -> Result:
    components, component_classes = _cluster_samples(features)
    class_matrix = encode_one_hot(component_classes, len(features.values)).astype(np.float32)
    sizes, inside = np.bincount(components), features.inside.array
    mixing_weights = sizes / np.bincount(features.classes)[component_classes]
    voxels = np.flatnonzero(inside)
    unlabelled = features.points[:, subsample(voxels, MAX_REFIT_VOXELS)].astype(float)

    seed_weights = encode_one_hot(components, len(sizes)) / sizes[:, None]
    min_variances = _estimate_min_variances(seed_weights @ features.samples.T, component_classes)

    def fit_mixture(points: Array, weights: Array) -> GaussianClasses:
        classes = GaussianClasses.fit(points, weights, min_variances)
        return classes.apply_mixing_weights(mixing_weights)

    mixture = fit_mixture(features.samples, seed_weights)
    for gate in special.chdtri(len(unlabelled), 1 - np.array(GATE_PROBABILITIES)):
        costs = mixture.compute_costs(unlabelled)
        accepted = encode_one_hot(find_argmin_labels(costs), len(sizes))
        accepted = accepted & (mixture.compute_distances(unlabelled) < gate)
        accepted &= (class_matrix @ compute_posteriors(costs)).max(axis=0) > MIN_POSTERIOR
        # The seeds keep at least half of the weight, so that no component drifts from them.
        weights = accepted / np.maximum(accepted.sum(axis=1), sizes)[:, None]
        mixture = fit_mixture(
            np.hstack([features.samples, unlabelled]), np.hstack([seed_weights, weights])
        )

    def predict_scores(points: Array) -> Array:
        costs = mixture.compute_costs(points)
        distances = 2 * (costs - mixture.offsets.astype(np.float32)[:, None]).min(axis=0)
        return np.vstack([class_matrix @ compute_posteriors(costs), distances])

    predictions = features.compute_scores(predict_scores, progress.start_stage(0.3, 0.8))
    scores, values, warnings = predictions[:-1], features.values, features.warnings
    is_novel = inside & (predictions[-1].reshape(inside.shape) > strangeness**2)
    size = np.minimum(MIN_NOVEL_WIDTH_VOXELS, inside.shape)
    size -= size % 2 == 0  # an even filter would shift the region
    # The wider dilation restores the rounded edges that the erosion by a box removes.
    is_novel &= ndimage.maximum_filter(ndimage.minimum_filter(is_novel, size), size + 4)
    is_novel = is_novel.ravel()
    if is_novel.any():
        value = min(set(range(1, len(values) + 2)) - set(values))
        scores, values = np.vstack([scores * ~is_novel, is_novel]), [*values, value]
        text = f"Label {value} is a new class, for tissue that resembles none of the seeds."
        warnings = (*warnings, CodedWarning("new-class", text))
    result = features.make_result(scores, values, Stop.FIXED_STEPS, progress.start_stage(0.8, 1))
    return replace(result, warnings=warnings)


def _estimate_min_variances(centres: Array, classes: Array) -> Array:
    means = centres[:, :: len(MIXING_VARIANCES)]
    squares = np.square(means[:, None] - means).sum(axis=2)[classes[:, None] != classes]
    contrast = min(squares.min(), MAX_SQUARED_CONTRAST)
    return MIN_VARIANCE + contrast * np.resize(MIXING_VARIANCES, centres.shape[1])


def _cluster_samples(features: Features) -> tuple[Array, Array]:
    """Return the mixture component of each sample, and the class of each component."""
    components = np.zeros_like(features.classes)
    component_classes: list[int] = []
    for index in range(len(features.values)):
        samples = features.samples[:, features.classes == index]
        count = np.clip(samples.shape[1] // MIN_SAMPLES_PER_COMPONENT, 1, MAX_COMPONENTS_PER_LABEL)
        clusters = fit_k_means(samples, np.ones(samples.shape[1]), count).classes
        nearest = find_argmin_labels(clusters.compute_distances(samples))
        non_empty, assignments = np.unique(nearest, return_inverse=True)
        components[features.classes == index] = assignments + len(component_classes)
        component_classes += [index] * len(non_empty)
    return components, np.array(component_classes)
