"""The liver analysis on variants of labelled scans."""

from collections import defaultdict

import numpy as np

from benchmarks.cases import LIVER_DIRECTORY, read_volumes, select_cases
from benchmarks.tables import print_table
from helpers import scan_variants
from helpers.scan_variants import LARGE_LESION_MM, score_analysis

# The validation scans that have labelled lesions.
CASES = ("ircad_01", "ircad_15", "lits_000", "lits_001", "lits_011", "crlm_1004", "msd08_005")
VARIANTS = {
    "In another axis order": scan_variants.reorder_axes,
    "Rotated by 15 degrees": scan_variants.rotate_grid,
    "Sheared, as by a gantry tilt of 17 degrees": scan_variants.apply_shear,
    "Padded to a whole trunk": scan_variants.extend_trunk,
    "With 15 HU more noise": scan_variants.add_noise,
}


def iter_rows():
    losses, kept = defaultdict(list), defaultdict(list)
    for name in select_cases(CASES):
        ct, labels = read_volumes(LIVER_DIRECTORY / name, "ct", "labels")
        baseline_dice, is_baseline_detected = score_analysis(ct, labels)
        for title, make_variant in VARIANTS.items():
            dice, is_detected = score_analysis(make_variant(ct), labels)
            losses[title].append(baseline_dice - dice)
            kept[title].extend(is_detected[is_baseline_detected])
    for title, loss in losses.items():
        lesions = f"{sum(kept[title])} of {len(kept[title])}"
        yield title, f"{np.mean(loss):z.3f}", f"{max(loss):z.3f}", lesions


if __name__ == "__main__":
    lesion_column = f"Lesions of {LARGE_LESION_MM} mm or more kept"
    header = ["Variant", "Liver Dice lost, mean", "Worst", lesion_column]
    print_table("robustness", header, iter_rows())
