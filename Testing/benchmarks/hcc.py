"""Patients with proven HCC: lesion types, real follow-up pairs, and pairs of two patients."""

from functools import cache
from itertools import combinations

import energyseg as es
from benchmarks.cases import select_cases
from benchmarks.intervals import format_count
from benchmarks.tables import NOT_MEASURED, print_table
from energyseg.liver import follow_up
from helpers.data import DATA_DIRECTORY, UNTREATED_HCC_DIRECTORIES


@cache
def analyse_study(directory):
    paths = (DATA_DIRECTORY / directory).glob("*.nii.gz")
    portal_first = sorted(paths, key=lambda path: (path.name != "ct.nii.gz", path.name))
    return es.liver.analyse(*map(es.read, portal_first), at_risk=True)


def format_main_type(findings):
    if not findings.lesions:
        return "No lesion"
    return f"{findings.lesions[0].type}, {findings.lesions[0].diagnosis.lirads}"


def measure_patient(directory):
    baseline = analyse_study(directory)
    row = [directory.split("_")[-2 if "baseline" in directory else -1], format_main_type(baseline)]
    if "baseline" not in directory:
        return row + [NOT_MEASURED] * 4
    later = analyse_study(directory.replace("baseline", "followup"))
    result = follow_up.compare(baseline, later)
    diameters = " to ".join(f"{mm:.0f}" for mm in result.tracks[0].diameters_mm)
    mrecist = result.mrecist[-1].response if result.mrecist else "NE"
    return [*row, format_main_type(later), diameters, result.response, mrecist]


def is_refused(directories):
    try:
        follow_up.compare(*map(analyse_study, directories))
    except es.InputError:
        return True
    return False


def main():
    header = ["Patient", "Main tumour", "After treatment", "Its diameter, mm", "RECIST", "mRECIST"]
    print_table("hcc", header, map(measure_patient, select_cases(UNTREATED_HCC_DIRECTORIES)))
    pairs = select_cases(combinations(UNTREATED_HCC_DIRECTORIES, 2))
    row = [
        "Baselines of two of these patients",
        format_count(sum(map(is_refused, pairs)), len(pairs)),
    ]
    print_table("two-patients", ["Pairs", "Refused"], [row])


if __name__ == "__main__":
    main()
