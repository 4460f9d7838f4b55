"""Keep a small correction from replacing a confident result.

Background prompts close to a boundary can lower the logits of the whole structure. Then the result
without them is kept, and the result with them applies only near the prompts that contradict it.
"""

from dataclasses import replace

import numpy as np

from energyseg.core.progress import Progress
from energyseg.core.volume import Grid, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.interpolation import interpolate_points
from energyseg.image.resample import resample
from energyseg.segment.graph_cut.network import PromptPrior, Prompts
from energyseg.segment.graph_cut.passes import OUTSIDE_LOGIT
from energyseg.segment.graph_cut.zoom import predict_structure

HIGH_CONFIDENCE = 0.88
MIN_CONFIDENCE_GAIN = 0.02
# A prompt is a small correction if it is within this fraction of the structure's radius of the
# boundary; the more confidence it costs, the deeper it may be. It then applies within a multiple
# of its depth, plus a few cells.
MAX_RELATIVE_DEPTH = 0.4
DEPTH_PER_GAIN = 2.5
RADIUS_PER_DEPTH = 2.0
RADIUS_CELLS = 3.0
MAX_DEPTH_CELLS = 16


def predict_corrected_structure(prior: PromptPrior, prompts: Prompts, progress: Progress) -> Volume:
    """Return the structure's logits. The order of the prompts does not matter."""
    full, confidence = predict_structure(prior, prompts, progress.start_stage(0, 0.6))
    if confidence >= HIGH_CONFIDENCE or not len(prompts.background):
        return full
    foreground_only = replace(prompts, background=prompts.background[:0])
    base, base_confidence = predict_structure(prior, foreground_only, progress.start_stage(0.6, 1))
    if base_confidence < confidence + MIN_CONFIDENCE_GAIN:
        return full
    max_depth = MAX_RELATIVE_DEPTH + DEPTH_PER_GAIN * (base_confidence - confidence)
    return _apply_corrections(prior.grid, prompts, base, full, max_depth)


def _apply_corrections(
    grid: Grid, prompts: Prompts, base: Volume, full: Volume, max_relative_depth: float
) -> Volume:
    """Return `base` with `full` near the prompts that contradict it, or `full` if one is deep."""
    cell_size = float(np.median(base.spacing))
    distance = compute_signed_distance(base.array > 0, base.spacing, MAX_DEPTH_CELLS * cell_size)
    positions = np.concatenate([prompts.foreground, prompts.background])
    indices = base.grid.to_indices(grid.to_ras(positions / grid.spacing))
    depths = interpolate_points(distance, indices)
    depths[len(prompts.foreground) :] *= -1
    radius = -distance.min()
    if depths.max() > max_relative_depth * radius:
        return full
    is_contradicted = depths > -cell_size / 2
    if not is_contradicted.any():
        return base
    radii = (RADIUS_PER_DEPTH * depths[is_contradicted]).clip(0, MAX_RELATIVE_DEPTH * radius)
    radii += RADIUS_CELLS * cell_size
    from scipy.spatial import KDTree  # slow to import, and rarely needed

    tree = KDTree(indices[is_contradicted] * base.spacing)
    cells = np.argwhere(np.abs(distance) < radii.max() + depths.max())
    offsets, nearest = tree.query(cells * base.spacing, distance_upper_bound=2 * radii.max())
    weights = np.zeros(base.array.shape, np.float32)
    weights[tuple(cells.T)] = (2 - offsets / np.append(radii, 1)[nearest]).clip(0, 1)
    replacement = resample(full, base.grid, fill_value=OUTSIDE_LOGIT).array
    return base.with_array(base.array + weights * (replacement - base.array))
