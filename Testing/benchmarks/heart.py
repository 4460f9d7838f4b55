"""The left ventricle: its segmentation in one frame, and its tracking through the beat."""

from collections import defaultdict

import numpy as np
from scipy import ndimage
from skimage import draw

import energyseg as es
from benchmarks import peers
from benchmarks.cases import list_cases, read_volumes, select_cases
from benchmarks.demons import track_with_demons
from benchmarks.tables import print_table
from energyseg.image.metrics import compute_dice
from helpers.cine_phantoms import CAVITY, make_cardiac_cine
from helpers.outlines import make_circle_points

START_RADIUS_MM = 4
GENERATED_SLICE_MM, LONG_AXIS_SHORTENING = (5.0, 8.0, 10.0), 0.15


def rasterise_opencv_circles(image):
    low, high = peers.LIVER_WINDOW
    scaled = image.with_array(low + (high - low) * (image.array / np.percentile(image.array, 99.5)))
    discs = np.zeros(image.array.shape, bool)
    for plane, circles in zip(discs, peers.run_hough_circles(scaled), strict=True):
        if circles is not None:
            i, j, radius = circles.reshape(-1, 3)[0]
            plane[draw.disk((j, i), radius, shape=plane.shape)] = True
    return discs


def run_snakes(image, cavity):
    """Return the masks of `snake` and of its peer, each from a circle in each labelled slice."""
    masks = np.zeros((2, *cavity.shape), bool)
    for k in np.flatnonzero(cavity.any(axis=(1, 2))):
        centre = ndimage.center_of_mass(cavity[k])
        # The peer has no balloon force, so a small circle would collapse.
        radii = START_RADIUS_MM / image.spacing[1], np.sqrt(cavity[k].sum() / np.pi)
        small, large = (
            image.grid.to_ras(np.insert(make_circle_points(centre, radius), 0, k, axis=1))
            for radius in radii
        )
        masks[0, k] = es.snake(image, small).labels.array[k]
        masks[1, k] = peers.run_active_contour(image, large)
    return masks


def iter_cavity_masks(image, cavity):
    circles = es.hough_circles(image).labels
    yield "`hough-circles`, without a click", circles.array
    yield "`hough-ellipses`, without a click", es.hough_ellipses(image).labels.array
    yield "OpenCV's best circle in each slice", rasterise_opencv_circles(image)
    surfaces = es.coupled_surfaces(image, circles).labels
    yield "`coupled-surfaces` from `hough-circles`", surfaces.array == CAVITY
    snake, peer = run_snakes(image, cavity)
    yield f"`snake` from a circle of {START_RADIUS_MM} mm radius", snake
    yield "scikit-image's `active_contour` from a circle of the cavity's area", peer


def iter_segmentation_rows(cases):
    dices = defaultdict(list)
    for case in cases:
        for suffix in select_cases(("", "_es")):
            image, labels = read_volumes(case["directory"], f"image{suffix}", f"labels{suffix}")
            cavity, is_labelled = labels.array == CAVITY, labels.array.any(axis=(1, 2))
            for title, mask in iter_cavity_masks(image, cavity):
                dices[title].append(compute_dice(mask[is_labelled], cavity[is_labelled]))
    return ([title, np.mean(values), min(values)] for title, values in dices.items())


def compute_ejection_fraction(masks):
    volumes = [np.count_nonzero(mask) for mask in masks]
    return 100 * (1 - min(volumes) / max(volumes))


def score_tracking(cine, labels, start, end, truth):
    cavity = labels.with_array(np.uint8(labels.array == CAVITY))
    tracked = es.track(cine, cavity, frame=start).labels.array
    peer_tracked = track_with_demons(cine, cavity, start)
    dices = [compute_dice(mask, truth) for mask in (tracked[end], peer_tracked[end], cavity.array)]
    fractions = map(compute_ejection_fraction, ([cavity.array, truth], tracked, peer_tracked))
    return [*dices, *(f"{fraction:.1f}" for fraction in fractions)]


def iter_tracking_rows(cases):
    for case in cases:
        cine, diastole, systole = read_volumes(case["directory"], "cine", "labels", "labels_es")
        frames = case["ed_frame"], case["es_frame"]
        yield case["id"], *score_tracking(cine, diastole, *frames, systole.array == CAVITY)
    for seed, slice_mm in select_cases(enumerate(GENERATED_SLICE_MM, 100)):
        cine, labels = make_cardiac_cine(
            slice_mm=slice_mm, shortening=LONG_AXIS_SHORTENING, seed=seed
        )
        cavity = labels.array == CAVITY
        end = int(cavity.sum(axis=(1, 2, 3)).argmin())
        scores = score_tracking(cine, labels.with_array(labels.array[0]), 0, end, cavity[end])
        yield f"Generated, {slice_mm:g} mm slices", *scores


def main():
    cases = select_cases(list_cases("cardiac_sunnybrook"))
    print_table("ventricle", ["Method", "Cavity Dice", "Lowest"], iter_segmentation_rows(cases))
    header = ["Heart", "Dice", "Demons", "Without tracking", "True ejection fraction, %"]
    header += ["Measured, %", "Demons, %"]
    print_table("tracking", header, iter_tracking_rows(cases))


if __name__ == "__main__":
    main()
