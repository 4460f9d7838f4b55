"""Read the training scans and list the structures in them."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import energyseg as es
from Training.prompt.regions import compute_depth, label_regions
from Training.prompt.structures import POINT_COUNT, Case, Structure

MAX_TASK08_CASES = 30
MIN_SLICE_THICKNESS_MM = 2.2  # thinner CT slices are averaged in pairs
MIN_VOXELS = 25
# TotalSegmentator's label values in organs/trunk_ct. Bowel is omitted: a click doesn't define it.
TRUNK_KINDS = {
    "ct-organ": [1, 2, 3, 4, 5, 6, 7, 8, 9, 19, 21, 22],
    "ct-vessel": [52, 63, 64, 65, 66, 67, 68],
    "ct-bone": [*range(25, 33), *range(75, 79), 100, 101, 102, 112, 113, 114],
    "ct-muscle": list(range(79, 90)),
}
MR_VALUES = [1, 2, 3, 4, 5, 6, 7, 14, 15, 21, 23, 24, 25, 46, 47]

Labels = NDArray[np.uint8]


def _read_array(path: Path) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    volume = es.read(path)
    return volume.array.astype(np.float32), np.array(volume.grid.spacing)


def _read_labels(path: Path) -> Labels:
    return es.read(path).array.astype(np.uint8)


def _add_layer(case: Case, labels: Labels, ranges: list[tuple[str, int, int]]) -> None:
    """Add a structure for each (kind, lowest value, highest value) that `labels` holds."""
    random = np.random.default_rng(0)
    for kind, low, high in ranges:
        mask = (labels >= low) & (labels <= high)
        if mask.sum() < MIN_VOXELS:
            continue
        (box,) = ndimage.find_objects(mask.astype(np.uint8))
        depth = compute_depth(np.pad(mask[box], 1), case.spacing)
        indices = np.argwhere(depth > 0)
        weights = depth[depth > 0].astype(float) ** 3
        points = indices + [s.start - 1 for s in box]
        deep_points = random.choice(points, POINT_COUNT, p=weights / weights.sum())
        case.structures.append(
            Structure(
                kind, len(case.layers), low, high, random.choice(points, POINT_COUNT), deep_points
            )
        )
    case.layers.append(labels)


def _read_case(image_path: Path, labels_path: Path, ranges: list[tuple[str, int, int]]) -> Case:
    case = Case(*_read_array(image_path))
    _add_layer(case, _read_labels(labels_path), ranges)
    return case


def _read_abdominal_case(path: Path) -> Case:
    """Read a CT with its liver, lesions and veins where labelled, and label further regions."""
    hu, spacing = _read_array(path)
    step = 2 if spacing[0] < MIN_SLICE_THICKNESS_MM else 1
    if step == 2:
        hu = ndimage.correlate1d(hu, [0.25, 0.5, 0.25], axis=0)
    body = ndimage.binary_opening((hu > -500).mean(axis=0) > 0.2, iterations=4)
    box = (slice(None, None, step), *ndimage.find_objects(body.astype(np.uint8))[0])
    case = Case(hu[box], spacing * (step, 1, 1))
    liver = np.zeros(case.image.shape, bool)
    if path.with_name("labels.nii.gz").exists():
        labels = _read_labels(path.with_name("labels.nii.gz"))[box]
        lesions, count = ndimage.label(labels == 2, np.ones((3, 3, 3)))
        liver = labels > 0
        ranges = [("lesion", value, value) for value in range(2, min(count + 2, 255))]
        instances = np.minimum(lesions + liver, 255).astype(np.uint8)
        _add_layer(case, instances, [("liver", 1, 255), *ranges])
    if path.with_name("vessels.nii.gz").exists():
        veins = _read_labels(path.with_name("vessels.nii.gz"))[box]
        _add_layer(case, veins, [("vein", 1, 1), ("vein", 2, 2)])
    regions = label_regions(case.image, case.spacing, liver)
    _add_layer(case, regions, [("region", v, v) for v in range(1, int(regions.max()) + 1)])
    return case


def _list_training_cases(data_set: Path) -> list[Path]:
    return [
        data_set / entry["id"]
        for path in data_set.glob("cases.json")
        for entry in json.loads(path.read_text(encoding="utf-8"))
        if entry["split"] == "train"
    ]


def iter_cases(data: Path) -> Iterator[Case]:
    """Yield every case of the data directory but the validation split. Any set may be absent."""
    ranges = [(kind, v, v) for kind, values in TRUNK_KINDS.items() for v in values]
    for image in data.glob("organs/trunk_ct/ct.nii.gz"):
        yield _read_case(image, image.with_name("labels.nii.gz"), ranges)
    for pattern, ranges in (
        ("organs/abdomen_mr/image.nii.gz", [("mr-organ", v, v) for v in MR_VALUES]),
        ("organs/msd02_*/image.nii.gz", [("atrium", 1, 1)]),
        ("cardiac_sunnybrook/*/image*.nii.gz", [("ventricle", 1, 1)]),
        ("registration/lung_ct/image.nii.gz", [("lung", 1, 255)]),
    ):
        for image in sorted(data.glob(pattern)):
            yield _read_case(image, image.with_name(image.name.replace("image", "labels")), ranges)
    for directory in _list_training_cases(data / "hippocampus"):
        ranges = [("hippocampus", 1, 2)]
        yield _read_case(directory / "image.nii.gz", directory / "labels.nii.gz", ranges)
    livers = _list_training_cases(data / "liver")
    excluded_paths = [path for path in livers if path.name.startswith("msd08")][MAX_TASK08_CASES:]
    paths = [directory / "ct.nii.gz" for directory in livers if directory not in excluded_paths]
    for pattern in ("liver/hcctace_*/arterial.nii.gz", "follow_up/*_followup/[ac]*.nii.gz"):
        paths += sorted(data.glob(pattern))
    yield from map(_read_abdominal_case, paths)
