"""The accuracy of the automatic liver analysis: the organ, its segments, veins and lesions."""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import energyseg as es
from benchmarks.cases import list_cases, read_volumes, select_cases
from benchmarks.intervals import format_count, format_mean
from benchmarks.processes import write_liver_labels
from benchmarks.release import prepare_release
from benchmarks.tables import print_table
from energyseg.image.metrics import compute_dice
from helpers.lesion_scores import score_lesions

# The decimals of each column.
ANATOMY_COLUMNS = {
    "Liver Dice": 3,
    "Absolute volume error, %": 1,
    "Segment Dice": 2,
    "Absolute remnant error, points": 1,
    "Portal vein Dice": 2,
    "Hepatic vein Dice": 2,
}
UNTYPED_VESSEL_LABEL = 3


def read_optional_labels(case, name):
    path = case["directory"] / f"{name}.nii.gz"
    return es.read(path).array if path.exists() else None


def compute_remnant_percent(segments):
    return 100 * (segments[segments > 0] <= 4).mean()


def score_anatomy(case, findings, liver):
    """Return the values of `ANATOMY_COLUMNS`, NaN where the case has no reference."""
    volume_error = np.count_nonzero(findings.structures.array) / liver.sum() - 1
    segment_scores, vein_scores = [np.nan] * 2, [np.nan] * 2
    if (expected := read_optional_labels(case, "couinaud")) is not None:
        predicted, numbers = findings.couinaud.array, np.unique(expected[expected > 0])
        segment_scores = [
            np.mean([compute_dice(predicted == n, expected == n) for n in numbers]),
            abs(compute_remnant_percent(predicted) - compute_remnant_percent(expected)),
        ]
    vessels = read_optional_labels(case, "vessels")
    if vessels is not None and UNTYPED_VESSEL_LABEL not in (expected := vessels[liver]):
        predicted = findings.veins.array[liver]
        vein_scores = [compute_dice(predicted == n, expected == n) for n in (1, 2)]
    dice = compute_dice(findings.structures.array, liver)
    return [dice, 100 * abs(volume_error), *segment_scores, *vein_scores]


def score_labels(predicted, expected):
    """Return the liver's Dice and the lesions' `LesionScore`."""
    lesions = expected.with_array(expected.array == 2)
    dice = compute_dice(predicted.array, expected.array)
    return dice, score_lesions(lesions, predicted.array == 2)


def summarise_anatomy(results):
    patients, scores = zip(*results, strict=True)
    columns = zip(np.transpose(scores), ANATOMY_COLUMNS.values(), strict=True)
    return [len(scores), *(format_mean(values, patients, digits) for values, digits in columns)]


def summarise_lesions(results, patients):
    liver_dices, scores = zip(*results, strict=True)
    return [
        format_mean(liver_dices, patients, 3),
        format_mean([np.nan if s.dice is None else s.dice for s in scores], patients),
        format_count(sum(s.detected_count for s in scores), sum(s.reference_count for s in scores)),
        f"{sum(s.false_positive_count for s in scores)} in {len(scores)} scans",
    ]


def score_release(cases):
    with tempfile.TemporaryDirectory() as directory:
        paths = {str(c["directory"] / "ct.nii.gz"): f"{directory}/{c['id']}.nii.gz" for c in cases}
        write_liver_labels(paths, **prepare_release())
        return [
            score_labels(es.read(labels_path), *read_volumes(Path(scan_path).parent, "labels"))
            for scan_path, labels_path in paths.items()
        ]


def main():
    validation = list_cases("liver", "validation")
    labelled, unlabelled = (
        select_cases(case for case in validation if case["lesions_labelled"] == is_labelled)
        for is_labelled in (True, False)
    )
    anatomy, lesions = defaultdict(list), defaultdict(list)
    for case in labelled + unlabelled:
        ct, labels = read_volumes(case["directory"], "ct", "labels")
        findings = es.liver.analyse(ct)
        source = "LiTS and IRCAD" if case["id"].startswith(("lits", "ircad")) else "Task08 and TCIA"
        anatomy[source].append((case["patient"], score_anatomy(case, findings, labels.array > 0)))
        if case["lesions_labelled"]:
            lesions["This release"].append(score_labels(findings.labels, labels))
            without_priors = es.liver.analyse(ct, priors="none").labels
            lesions["With `--priors none`"].append(score_labels(without_priors, labels))
    rows = ([source, *summarise_anatomy(results)] for source, results in anatomy.items())
    print_table("anatomy", ["Source", "Scans", *ANATOMY_COLUMNS], rows)

    lesions["Release 0.1.0"] = score_release(labelled)
    patients = [case["patient"] for case in labelled]
    rows = ([name, *summarise_lesions(results, patients)] for name, results in lesions.items())
    header = ["Analysis", "Liver Dice", "Tumour Dice", "Lesions found", "False lesions"]
    print_table("lesions", header, rows)


if __name__ == "__main__":
    main()
