"""The accuracy of the methods that learn from examples, on the hippocampus."""

from collections import defaultdict

import numpy as np

import energyseg as es
from benchmarks.cases import list_cases, read_volumes, select_cases
from benchmarks.intervals import format_mean
from benchmarks.tables import print_table
from energyseg.image.metrics import compute_dice

METHODS = ("multi-atlas", "shape-prior", "leventon", "active-shape")
SLICE_COUNTS = (3, 6)


def read_hippocampi(split):
    cases = list_cases("hippocampus", split)
    return [tuple(read_volumes(case["directory"], "image", "labels")) for case in cases]


def select_coronal_slices(truth, count):
    used = np.unique(np.nonzero(truth.array)[1])
    kept = used[((np.arange(count) + 0.5) / count * len(used)).astype(int)]
    sparse = np.zeros(truth.array.shape, np.uint8)
    sparse[:, kept] = truth.array[:, kept] > 0
    return truth.with_array(sparse)


def main():
    prior, dices = es.learn(read_hippocampi("train")), defaultdict(list)
    for image, truth in select_cases(read_hippocampi("validation")):
        results = {f"`{name}`": es.METHODS[name](image, prior) for name in METHODS}
        for count in SLICE_COUNTS:
            title = f"`leventon` from {count} outlined slices, without examples"
            results[title] = es.leventon(image, slices=select_coronal_slices(truth, count))
        for title, result in results.items():
            dices[title].append(compute_dice(result.labels.array, truth.array))
    rows = ([title, format_mean(values), min(values)] for title, values in dices.items())
    print_table("atlas", ["Method", "Dice", "Lowest"], rows)


if __name__ == "__main__":
    main()
