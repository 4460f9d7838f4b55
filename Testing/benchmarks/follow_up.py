"""Follow-up: matching and response on simulated changes of real scans."""

import zlib
from collections import Counter, defaultdict

import numpy as np

import energyseg as es
from benchmarks.cases import LIVER_DIRECTORY, read_volumes, select_cases
from benchmarks.intervals import format_count
from benchmarks.tables import NOT_MEASURED, print_table
from energyseg.liver import follow_up
from energyseg.liver.follow_up.outputs import label_tracks
from energyseg.liver.morphometry import measure_diameter
from helpers.follow_up_scans import prepare_baseline, simulate_follow_up
from helpers.lesion_scores import MIN_COUNTED_MM, MIN_DETECTED_FRACTION

# One scan of each `validation` patient with labelled lesions.
CASES = ("ircad_01", "ircad_15", "lits_000", "lits_011", "crlm_1004", "msd08_005")
SCENARIO_TITLES = {
    "rescan": "None (a rescan)",
    "stable": "Largest +8%, others -10%",
    "shrunk": "All -45%",
    "grown": "All +45%",
    "added": "One added",
    "largest removed": "Largest removed, others -30%",
    "all removed": "All removed",
}


def measure_reference_diameters(truth):
    values = np.unique(truth.array[truth.array > 1]).tolist()
    return {value: measure_diameter(truth.with_array(truth.array == value)) for value in values}


def get_expected_response(before, after):
    """Apply RECIST 1.1 to the reference diameters, independently of the product's rules."""
    targets = sorted((v for v in before if before[v] >= 10), key=before.get)[-2:]
    baseline_mm, sum_mm = (sum(mm.get(v, 0) for v in targets) for mm in (before, after))
    if after.keys() - before.keys() or sum_mm >= max(1.2 * baseline_mm, baseline_mm + 5):
        return "PD"
    return "CR" if not after else "PR" if sum_mm <= 0.7 * baseline_mm else "SD"


def count_matches(result, truths, diameters):
    """Count the reference lesions by outcome, and the tracks that follow no reference lesion.

    A lesion is right if one track covers it wherever it exists, and is absent wherever it does not.
    A wrong outcome is both a false positive and a false negative.
    """
    covering = defaultdict(lambda: [0, 0])
    for index, truth in enumerate(truths):
        numbers = label_tracks(result, index).array
        for value in diameters[index]:
            counts = np.bincount(numbers[truth.array == value], minlength=2)
            if counts[1:].sum() >= MIN_DETECTED_FRACTION * counts.sum():
                covering[value][index] = 1 + counts[1:].argmax()
    counts = Counter()
    for value in {*diameters[0], *diameters[1]}:
        if max(mm.get(value, 0) for mm in diameters) < MIN_COUNTED_MM:
            continue
        numbers = {*covering[value]} - {0}
        if not numbers:
            counts["undetected"] += 1
            continue
        track = result.get_track(numbers.pop())
        is_present = [bool(part) for part in track.observations]
        # A lesion that disappears from a merged track is covered by nothing.
        is_shared = any(v != value and track.number in covering[v] for v in covering)
        expected = [value in mm for mm in diameters]
        is_right = not numbers and (is_present == expected or (is_shared and not expected[1]))
        counts["right" if is_right else "wrong"] += 1
    followed = {number for pair in covering.values() for number in pair}
    counts["false new"] = sum(t.role == "new" and t.number not in followed for t in result.tracks)
    return counts


def iter_results(name):
    """Yield each scenario of a case with its counts, and the expected and the reported response."""
    ct, baseline_truth = prepare_baseline(*read_volumes(LIVER_DIRECTORY / name, "ct", "labels"))
    baseline = es.liver.analyse(ct)
    for scenario in select_cases(SCENARIO_TITLES, 2):
        seed = zlib.crc32(f"{name}: {scenario}".encode())
        later, truth = simulate_follow_up(ct, baseline_truth, scenario, seed)
        result, truths = follow_up.compare(baseline, later), (baseline_truth, truth)
        diameters = list(map(measure_reference_diameters, truths))
        counts = count_matches(result, truths, diameters)
        yield scenario, counts, get_expected_response(*diameters), result.response


def format_f1(counts, missed_count):
    total = 2 * (counts["right"] + counts["wrong"]) + counts["false new"] + missed_count
    return f"{2 * counts['right'] / total:.3f}" if total else NOT_MEASURED


def summarise_counts(counts, errors, format_fraction="{} of {}".format):
    return [
        format_fraction(counts["cases"] - errors.total(), counts["cases"]),
        ", ".join(f"{count} {error}" for error, count in errors.most_common()) or "none",
        format_fraction(counts["right"], counts["right"] + counts["wrong"]),
        counts["false new"],
        format_f1(counts, 0),
        format_f1(counts, counts["undetected"]),
    ]


def main():
    totals, errors = defaultdict(Counter), defaultdict(Counter)
    for name in select_cases(CASES):
        for scenario, counts, expected, response in iter_results(name):
            totals[scenario].update(counts, cases=1)
            if response != expected:
                errors[scenario][f"{expected} as {response}"] += 1
    rows = [[SCENARIO_TITLES[key], *summarise_counts(totals[key], errors[key])] for key in totals]
    sums = (sum(counters.values(), Counter()) for counters in (totals, errors))
    rows.append(["All", *summarise_counts(*sums, format_count)])
    header = [
        "Change in diameter",
        "Right response",
        "Wrong responses",
        "Lesions followed correctly",
    ]
    header += ["False new lesions", "Matching F1", "F1 with undetected lesions"]
    print_table("follow-up", header, rows)


if __name__ == "__main__":
    main()
