"""Means and counts with their 95% intervals."""

import numpy as np
from scipy import stats

from benchmarks.tables import NOT_MEASURED

MIN_PATIENT_COUNT = 4


def format_mean(values, patients=None, digits=2):
    """Return the mean of `values` without NaNs, and its bootstrap interval over `patients`.

    By default each value is from another patient.
    """
    values = np.array(values, float)
    is_measured = ~np.isnan(values)
    if not is_measured.any():
        return NOT_MEASURED
    patients = np.arange(len(values)) if patients is None else np.array(patients)
    values, indices = values[is_measured], np.unique_inverse(patients[is_measured])[1]
    sums, counts = np.bincount(indices, values), np.bincount(indices)
    mean = f"{values.mean():.{digits}f}"
    if len(counts) < MIN_PATIENT_COUNT:
        return mean
    low, high = stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    return f"{mean} ({low:.{digits}f} to {high:.{digits}f})"


def format_count(count, total):
    """Return the count, and the Wilson interval of its percentage."""
    if not total:
        return NOT_MEASURED
    low, high = stats.binomtest(int(count), int(total)).proportion_ci(method="wilson")
    return f"{count} of {total} ({low:.0%} to {high:.0%})"
