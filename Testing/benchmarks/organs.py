"""Region growing, contours and interpolation outside the liver, with default options."""

from collections import defaultdict
from functools import partial

import numpy as np
from skimage.measure import find_contours

import energyseg as es
from benchmarks import peers
from benchmarks.cases import list_cases, select_cases
from benchmarks.tables import format_significant, print_table
from benchmarks.timing import time_cpu
from energyseg.core.volume import find_bounding_box
from energyseg.image.metrics import compute_dice, compute_equivalent_radius
from helpers.data import DATA_DIRECTORY
from helpers.outlines import make_perturbed_mask
from helpers.prompts import choose_click

# Label values in TotalSegmentator's numbering.
CT_LABELS, MR_LABELS = (3, 4, 6, 21, 63, 75, 88), (1, 3, 6, 23)
ATRIA = ("007", "009", "010")
MARGIN_MM, SLICE_COUNT, OUTLINE_DICE = 30, 5, 0.8
OTHER_MODELS = ("chan-vese", "mutual-information", "mumford-shah", "geometric-potential")


def iter_structures():
    """Yield (kind, image, mask)."""
    organs, heart = DATA_DIRECTORY / "organs", DATA_DIRECTORY / "cardiac_sunnybrook/SCD0000201"
    sources = [("CT", organs / "trunk_ct/ct.nii.gz", CT_LABELS)]
    sources += [("Abdominal MRI", organs / "abdomen_mr/image.nii.gz", MR_LABELS)]
    sources += [("Atrium", organs / f"msd02_{n}/image.nii.gz", [1]) for n in ATRIA]
    sources += [("Ventricle", heart / f"image{s}.nii.gz", [1]) for s in ("", "_es")]
    hippocampi = list_cases("hippocampus", "validation")[:4]
    sources += [("Hippocampus", c["directory"] / "image.nii.gz", [(1, 2)]) for c in hippocampi]
    for kind, path, values in select_cases(sources):
        name = path.name.replace("ct", "labels").replace("image", "labels")
        image, labels = es.read(path), es.read(path.with_name(name)).array
        for value in values:
            yield kind, image, np.isin(labels, value)


def make_contour_jobs(image, mask):
    outline = make_perturbed_mask(image.with_array(mask), 0, OUTLINE_DICE)
    shift = max(0.3 * compute_equivalent_radius(outline), 2 * image.grid.min_spacing_mm)
    level_set = partial(es.level_set, image, outline)
    return {
        f"`level-set` from an outline of Dice {OUTLINE_DICE}": level_set,
        **{f"Its model `{m}`": partial(level_set, model=m, max_shift=shift) for m in OTHER_MODELS},
        "`snake` from that outline": partial(es.snake, image, initial=outline),
    }


def make_interpolation_jobs(image, mask):
    # Hippocampi are outlined across their long axis.
    axis = 1 if max(mask.shape) < 60 and image.spacing.max() < 1.1 else 0
    used = np.unique(np.nonzero(mask)[axis])
    kept = np.quantile(used, np.linspace(0, 1, SLICE_COUNT), method="nearest")
    sparse = image.with_array(np.zeros(mask.shape, np.uint8))
    np.moveaxis(sparse.array, axis, 0)[kept] = np.moveaxis(mask, axis, 0)[kept]
    points = [
        image.grid.to_ras(np.insert(contour[1:] - 1, axis, index, axis=1))
        for index in kept
        for contour in find_contours(np.pad(mask.take(index, axis), 1), 0.5)
    ]
    fill = partial(es.fill_between_slices, image, sparse)
    return {
        f"`fill-between-slices` from {SLICE_COUNT} slices": fill,
        "With `refine` off": partial(fill, refine=False),
        "`fit-surface` from their contours": partial(es.fit_surface, image, np.vstack(points)),
        "ITK's contour interpolation, as in Slicer": partial(peers.interpolate_contours, sparse),
    }


def iter_scores(image, mask):
    """Yield each row's title, Dice and CPU seconds."""
    click = image.grid.to_ras(choose_click(mask, image.spacing, np.random.default_rng(0)))
    result, seconds = time_cpu(partial(es.region_growing, image, points=click))
    yield "`region-growing` from a click", compute_dice(result.labels.array, mask), seconds
    box = find_bounding_box(mask, MARGIN_MM / image.spacing)
    image, mask = image.crop(box), mask[box]
    jobs = make_contour_jobs(image, mask) | make_interpolation_jobs(image, mask)
    for title, job in jobs.items():
        result, seconds = time_cpu(job)
        labels = result if isinstance(result, np.ndarray) else result.labels.array
        yield title, compute_dice(labels, mask), seconds


def main():
    dices, times = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for kind, image, mask in iter_structures():
        for title, dice, seconds in iter_scores(image, mask):
            dices[title][kind].append(dice)
            times[title].append(seconds)
    rows = []
    for title, kinds in dices.items():
        means = [np.mean(values) for values in kinds.values()]
        rows.append([title, *means, np.mean(means), format_significant(np.median(times[title]))])
    print_table("organs", ["Dice", *kinds, "Mean", "Median CPU s"], rows)


if __name__ == "__main__":
    main()
