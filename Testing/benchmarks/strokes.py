"""The accuracy of the stroke and contour methods on the liver, beside Grow from seeds."""

from collections import defaultdict

import numpy as np
from scipy import ndimage

import energyseg as es
from benchmarks import peers
from benchmarks.cases import LIVER_DIRECTORY, read_volumes, select_cases
from benchmarks.intervals import format_mean
from benchmarks.tables import print_table
from energyseg.image.metrics import compute_dice
from helpers.outlines import make_perturbed_mask

# The validation scans with strokes, and their patients. The peer takes a minute on ircad_01.
PATIENTS = {
    "lits_000": "lits_000",
    "lits_001": "lits_000",
    "lits_011": "lits_011",
    "ircad_05": "ircad_05",
    "ircad_15": "ircad_15",
}
OTHER_METHODS = ("grow-cut", "random-walker", "adaptive", "back-propagation", "radial-basis")


def make_imprecise_seeds(seeds, liver):
    """Return seeds whose background strokes have gaps and lie 5 to 50 mm from the liver."""
    random = np.random.default_rng(0)
    strokes = np.where(seeds.array == 2, 0, seeds.array)
    for axis in range(3):
        others = tuple(n for n in range(3) if n != axis)
        index = (seeds.array == 2).sum(axis=others).argmax()
        outside, spacing = ~liver.take(index, axis), seeds.spacing[list(others)]
        noise = random.normal(size=(2, *outside.shape))
        displacement, gaps = ndimage.gaussian_filter(noise, (0, *25 / spacing))
        distance_mm = np.clip(22 + 12 * displacement / displacement.std(), 5, 50)
        off_line = np.abs(ndimage.distance_transform_edt(outside, spacing) - distance_mm)
        line = (off_line < max(1.5, spacing.max() / 2)) & (gaps > -0.5 * gaps.std())
        np.moveaxis(strokes, axis, 0)[index][line & outside] = 2
    return seeds.with_array(strokes)


def iter_labels(ct, seeds, truth):
    """Yield each row's title and its result, in which the liver is label 1."""
    for title, strokes in {
        "`graph-cut`": seeds,
        "With sloppy background strokes": make_imprecise_seeds(seeds, truth.array > 0),
        "Without background strokes": seeds.with_array(seeds.array == 1),
    }.items():
        yield title, es.graph_cut(ct, strokes, background=2).labels
    yield 'With `priors="none"`', es.graph_cut(ct, seeds, priors="none").labels
    for name in OTHER_METHODS:
        yield f"`{name}`", es.METHODS[name](ct, seeds).labels
    yield "Grow from seeds", peers.grow_from_seeds(ct, seeds)
    outline = make_perturbed_mask(truth)
    yield "A warped outline, instead of strokes", outline
    yield "`level-set` from that outline", es.level_set(ct, outline).labels


def main():
    names, dices = select_cases(PATIENTS), defaultdict(list)
    for name in names:
        ct, seeds, truth = read_volumes(LIVER_DIRECTORY / name, "ct", "seeds", "labels")
        for title, labels in iter_labels(ct, seeds, truth):
            dices[title].append(compute_dice(labels.array == 1, truth.array))
    patients = [PATIENTS[name] for name in names]
    rows = ([title, format_mean(values, patients, 3)] for title, values in dices.items())
    print_table("strokes", ["Method", "Liver Dice"], rows)


if __name__ == "__main__":
    main()
