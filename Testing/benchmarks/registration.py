"""`register` beside elastix, Greedy and ConvexAdam, on known warps, and on unrelated pairs."""

from functools import partial

import numpy as np
from skimage import data

import energyseg as es
from benchmarks import registration_tools as tools
from benchmarks.cases import LIVER_DIRECTORY, read_volumes, select_cases
from benchmarks.intervals import format_count
from benchmarks.registration_pairs import (
    load_lung_pair,
    load_patient_pair,
    make_stained_pair,
    read_downsampled,
)
from benchmarks.tables import NOT_MEASURED, format_significant, print_table
from energyseg.registration.quality import MIN_QUALITY
from helpers.known_warps import (
    apply_warp,
    compute_errors_mm,
    make_smooth_warp,
    sample_mask_points,
    simulate_other_phase,
)

TOOLS = {
    "EnergySeg": tools.run_energyseg,
    "elastix": tools.run_elastix,
    "Greedy": tools.run_greedy,
    "ConvexAdam": tools.run_convexadam,
}
PATIENT_PAIRS = (
    ("msd08_005", "msd08_031"),
    ("msd08_051", "msd08_068"),
    ("msd08_085", "crlm_1004"),
    ("msd08_221", "msd08_245"),
    ("msd08_285", "msd08_367"),
)
PAIRS = {
    **{
        f"Patients {fixed} and {moving}, liver Dice": partial(load_patient_pair, fixed, moving)
        for fixed, moving in PATIENT_PAIRS
    },
    "Lung landmarks, error in mm": load_lung_pair,
    "Sections with a strong stain, error in pixels": partial(make_stained_pair, 200, 1.0),
    "Sections with a faint stain, error in pixels": partial(make_stained_pair, 201, 0.5),
    "Sections without an outline, error in pixels": partial(
        make_stained_pair, 202, 0.8, is_cropped=True
    ),
}
WARPED_CASES, MAX_WARP_MM = ("lits_000", "ircad_15"), 20


def iter_peer_rows():
    tools.run_energyseg(*make_stained_pair(0, 1, size=200)[:2])  # loads the compiled kernels
    for title, load_pair in select_cases(PAIRS.items()):
        fixed, moving, score = load_pair()
        row = [title]
        for run_tool in TOOLS.values():
            if run_tool is tools.run_convexadam and len(fixed.array) == 1:
                row.append(NOT_MEASURED)
                continue
            transform, seconds = run_tool(fixed, moving)
            row.append(f"{score(transform):.2f} in {format_significant(seconds)} s")
        yield row


def measure_known_warp(name):
    ct, labels = read_volumes(LIVER_DIRECTORY / name, "ct", "labels")
    points, shifts = sample_mask_points(labels), make_smooth_warp(ct.grid, MAX_WARP_MM)
    transform = es.register(ct, simulate_other_phase(apply_warp(ct, shifts))).transform
    before, after = (
        compute_errors_mm(points, p, shifts) for p in (points, transform.map_points(points))
    )
    return name, before.mean(), after.mean(), np.percentile(after, 95)


def make_unrelated_pairs():
    abdomen = read_downsampled("liver/msd08_142/ct.nii.gz", 4)
    heart = read_downsampled("organs/msd02_007/image.nii.gz", 2)
    trunk = read_downsampled("organs/trunk_ct/ct.nii.gz", 4)
    section = make_stained_pair(203, 1, size=400)[0]
    axial = read_downsampled("liver/msd08_165/ct.nii.gz", 1.5).crop(np.s_[90:91, :, :])
    phantom, camera, astronaut = (
        es.Volume(np.float32(array), np.eye(4))
        for array in (data.shepp_logan_phantom(), data.camera(), data.astronaut()[..., 1])
    )
    return [
        (section, make_stained_pair(204, 1, size=400)[1]),
        (section, axial),
        (axial, phantom),
        (camera, astronaut),
        (heart, abdomen),
        (abdomen.crop(np.s_[-25:, :, :]), trunk.crop(np.s_[:25, :, :])),
    ]


def main():
    header = ["Scan", "Mean error before, mm", "After, mm", "95th percentile, mm"]
    print_table("known-warps", header, map(measure_known_warp, select_cases(WARPED_CASES)))
    pairs = select_cases(make_unrelated_pairs())
    qualities = np.array([es.register(*pair, keep_failed=True).quality for pair in pairs])
    refused = format_count((qualities < MIN_QUALITY).sum(), len(pairs))
    row = ["Other specimens, photographs and other body regions", refused, qualities.max()]
    header = ["Unrelated pairs", f"Quality under {MIN_QUALITY}, so refused", "Highest quality"]
    print_table("unrelated-pairs", header, [row])
    print_table("registration", ["Pair", *TOOLS], iter_peer_rows())


if __name__ == "__main__":
    main()
