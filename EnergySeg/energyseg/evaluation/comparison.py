"""The implementation of `compare`."""

import numpy as np
from scipy.spatial import KDTree

from energyseg.core.errors import CodedWarning
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.metrics import compute_dice
from energyseg.image.parallel import get_thread_count
from energyseg.methods.result import Result, make_table

COLUMNS = (
    *("label", "dice", "volume_ml", "reference_ml", "volume_error_percent"),
    *("mean_distance_mm", "hausdorff_95_mm", "surface_dice"),
)
AGREEMENT, FALSE_POSITIVE, FALSE_NEGATIVE, DIFFERENT_LABEL = 1, 2, 3, 4


def compare_labels(
    labels: Volume, reference: Volume, tolerance_mm: float, progress: Progress
) -> Result:
    box = get_nonzero_box(labels.array | reference.array)
    first, second = labels.array[box], reference.array[box]
    values = np.flatnonzero(np.bincount(np.r_[first[first > 0], second[second > 0]])).tolist()
    rows, unmatched = [], []
    for index, value in enumerate(values):
        progress(index / len(values))
        pair = np.array([first == value, second == value])
        pair = pair[:, *get_nonzero_box(pair[0] | pair[1])]
        ml, reference_ml = (np.count_nonzero(mask) * labels.grid.voxel_ml for mask in pair)
        error = 100 * (ml / reference_ml - 1) if reference_ml else np.nan
        if ml and reference_ml:
            distances = _measure_surfaces(pair, labels, tolerance_mm)
        else:
            distances = np.nan, np.nan, 0.0
            unmatched.append(str(value))
        rows.append(
            (value, compute_dice(*pair), float(ml), float(reference_ml), float(error), *distances)
        )
    table = make_table(COLUMNS, rows)
    agreement = np.zeros(labels.array.shape, np.uint8)
    is_first, is_second = first > 0, second > 0
    agreement[box] = np.select(
        [is_first & (first == second), is_first & is_second, is_first, is_second],
        [AGREEMENT, DIFFERENT_LABEL, FALSE_POSITIVE, FALSE_NEGATIVE],
    )
    text = (
        f"Only one segmentation has label {', '.join(unmatched[:10])}. Check the numbers or names."
    )
    return Result(
        labels.with_array(agreement),
        warnings=(CodedWarning("label-unmatched", text),) if unmatched else (),
        found={"Mean Dice": float(np.mean(table["dice"]))},
        table=table,
    )


def _measure_surfaces(
    masks: Array, volume: Volume, tolerance_mm: float
) -> tuple[float, float, float]:
    """Return the mean distance, the 95th-percentile Hausdorff distance and the surface Dice."""
    spacing, axes = volume.spacing, [n for n in range(3) if volume.array.shape[n] > 1] or [0]
    surfaces = []
    for mask in np.pad(masks, [(0, 0), *[(1, 1)] * 3]):
        faces = [np.diff(mask, axis=axis) for axis in axes]
        indices = [np.transpose(np.unravel_index(np.flatnonzero(f), f.shape)) for f in faces]
        face_axes = np.repeat(axes, list(map(len, indices)))
        centres = (np.concatenate(indices) + np.eye(3)[face_axes] / 2) * spacing
        surfaces.append((centres, 1 / spacing[face_axes]))
    distances = [
        KDTree(target, leafsize=32, compact_nodes=False, balanced_tree=False).query(
            source, workers=get_thread_count()
        )[0]
        for (source, _), (target, _) in (surfaces, surfaces[::-1])
    ]
    areas = [area for _, area in surfaces]
    hausdorff = max(
        np.percentile(values, 95, weights=weights, method="inverted_cdf")
        for values, weights in zip(distances, areas, strict=True)
    )
    both, weights = np.concatenate(distances), np.concatenate(areas)
    is_near = both <= tolerance_mm + 1e-6
    return (
        float(np.average(both, weights=weights)),
        float(hausdorff),
        float(np.average(is_near, weights=weights)),
    )
