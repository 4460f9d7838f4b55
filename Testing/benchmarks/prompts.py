"""The accuracy of graph-cut and one-stroke from hurried clicks and scribbles."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import ndimage

import energyseg as es
from benchmarks.cases import list_cases, read_volumes, select_cases
from benchmarks.intervals import format_mean
from benchmarks.tables import print_table
from energyseg.image.metrics import compute_dice
from helpers.data import DATA_DIRECTORY
from helpers.outlines import measure_longest_axial_diameter
from helpers.prompts import BACKGROUND, FOREGROUND, choose_click, paint_correction, paint_scribble

PROMPTS = ("Click", "Scribble")
# A few prompts select another structure altogether, which one prompt each would rarely show.
PROMPT_COUNT = 4
CORRECTION_COUNT = 5
MIN_LESION_MM = 10
# Label values in TotalSegmentator's numbering.
TRUNK_KINDS = {
    "CT organs": (1, 3, 5, 7),
    "CT vessels": (52, 63, 65),
    "CT bones": (25, 28, 30, 75, 77),
    "CT muscles": (80, 88),
}
MR_ORGANS = (1, 3, 5, 7)
VALIDATION_KINDS = ("Hippocampus", "Liver", "Liver lesions")


@dataclass(frozen=True)
class Structure:
    kind: str
    patient: str
    image: es.Volume
    mask: np.ndarray


def iter_labelled(kind, patient, directory, names, values):
    image, labels = read_volumes(directory, *names)
    for value in select_cases(values):
        yield Structure(kind, patient, image, np.isin(labels.array, value))


def iter_lesions():
    cases = [case for case in list_cases("liver", "validation") if case["lesions_labelled"]]
    for case in select_cases(cases):
        image, labels = read_volumes(case["directory"], "ct", "labels")
        components, _ = ndimage.label(labels.array == 2, np.ones((3, 3, 3)))
        for number, box in enumerate(ndimage.find_objects(components), 1):
            lesion = image.crop(box).with_array(components[box] == number)
            if measure_longest_axial_diameter(lesion)[0] >= MIN_LESION_MM:
                yield Structure("Liver lesions", case["patient"], image, components == number)


def iter_structures():
    ct_names, mr_names = ("ct", "labels"), ("image", "labels")
    organs = DATA_DIRECTORY / "organs"
    for kind, values in select_cases(TRUNK_KINDS.items()):
        yield from iter_labelled(kind, "trunk_ct", organs / "trunk_ct", ct_names, values)
    yield from iter_labelled("MRI organs", "abdomen_mr", organs / "abdomen_mr", mr_names, MR_ORGANS)
    for case in select_cases(list_cases("cardiac_sunnybrook")):
        for names in (mr_names, ("image_es", "labels_es")):
            yield from iter_labelled("Left ventricle", case["id"], case["directory"], names, [1])
    for case in select_cases(list_cases("hippocampus", "validation")):
        yield from iter_labelled("Hippocampus", case["id"], case["directory"], mr_names, [(1, 2)])
    for case in select_cases(list_cases("liver", "validation")[::3]):
        yield from iter_labelled("Liver", case["patient"], case["directory"], ct_names, [(1, 2)])
    yield from islice(iter_lesions(), 0, None, 2)


def make_prompt(image, mask, prompt, random):
    click, seeds = choose_click(mask, image.spacing, random), np.zeros(mask.shape, np.uint8)
    seeds[click] = FOREGROUND
    if prompt == "Scribble":
        paint_scribble(seeds, mask, image.spacing, click, random)
    return seeds


def segment_seeds(image, seeds):
    result = es.graph_cut(image, image.with_array(seeds), background=BACKGROUND)
    return result.labels.array == FOREGROUND


def score_prompt(image, mask, prompt, random):
    """Return the mean Dice of several random prompts, and that of the last after corrections."""
    first_dices = []
    for _ in range(PROMPT_COUNT):
        seeds = make_prompt(image, mask, prompt, random)
        predicted = segment_seeds(image, seeds)
        first_dices.append(compute_dice(predicted, mask))
    for _ in range(CORRECTION_COUNT):
        paint_correction(seeds, mask, predicted, image.spacing)
        predicted = segment_seeds(image, seeds)
    return np.mean(first_dices), compute_dice(predicted, mask)


def summarise_results(results):
    patients, scores = zip(*results, strict=True)
    columns = np.reshape(scores, (len(scores), -1)).T
    return [len(scores), *(format_mean(values, patients) for values in columns)]


def measure_graph_cut():
    results = defaultdict(list)
    for number, item in enumerate(iter_structures()):
        scores = [
            score_prompt(item.image, item.mask, prompt, np.random.default_rng(number))
            for prompt in PROMPTS
        ]
        results[item.kind].append((item.patient, scores))
    header = ["Kind", "Structures"]
    header += [column for prompt in PROMPTS for column in (prompt, f"{prompt}, corrected")]
    pooled = [result for kind in VALIDATION_KINDS for result in results[kind]]
    rows = [["All validation structures", *summarise_results(pooled)]]
    rows += [[kind, *summarise_results(results[kind])] for kind in VALIDATION_KINDS]
    rows += [
        [f"{kind} (trained on)", *summarise_results(items)]
        for kind, items in results.items()
        if kind not in VALIDATION_KINDS
    ]
    print_table("prompts", header, rows)


def measure_one_stroke():
    patients, scores = [], []
    for number, item in enumerate(iter_lesions()):
        image, mask = item.image, item.mask
        click = image.grid.to_ras(choose_click(mask, image.spacing, np.random.default_rng(number)))
        line = measure_longest_axial_diameter(image.with_array(mask))[1]
        results = (es.one_stroke(image, points=points) for points in (click, line))
        patients.append(item.patient)
        scores.append([compute_dice(result.labels.array, mask) for result in results])
    dices = (format_mean(values, patients) for values in np.transpose(scores))
    header = ["Method", "Validation lesions", "Dice from a click", "From the longest diameter"]
    print_table("one-stroke", header, [["`one-stroke`", len(scores), *dices]])


if __name__ == "__main__":
    measure_graph_cut()
    measure_one_stroke()
