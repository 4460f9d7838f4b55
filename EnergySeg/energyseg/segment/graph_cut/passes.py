"""A structure's extent and its confidence, from one pass of the prompt prior."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.morphology import select_connected_components
from energyseg.segment.graph_cut.network import SIZE, Crop, PromptPrior, Prompts
from energyseg.solvers.box_expansion import find_touched_faces

OUTSIDE_LOGIT = -10.0
# Lower logits are left out of the confidence, or the sum over the whole crop would dominate it.
MIN_PLAUSIBLE_LOGIT = -3.5
# A face truncates the structure if it holds this fraction of the largest parallel cross-section.
MIN_TRUNCATED_FRACTION = 0.1
# Logits are kept this far around the structure.
MARGIN_CELLS = 2


@dataclass(frozen=True)
class Pass:
    """`inside` are the positive cells that are connected to a foreground prompt.

    `confidence` is the Dice that the probabilities imply for them. `truncating_faces` flags the
    crop's faces that cut through them, as (axis, side).
    """

    crop: Crop
    logits: Volume
    inside: Array
    confidence: float
    truncating_faces: Array


def run_pass(prior: PromptPrior, crop: Crop, prompts: Prompts, is_mirrored: bool = False) -> Pass:
    logits, valid = prior.predict_logits(crop, prompts, is_mirrored), prior.find_valid_cells(crop)
    # The network's output beyond the image is arbitrary, so the last valid cells are repeated.
    box = get_nonzero_box(valid)
    logits = np.pad(logits[box], [(span.start, SIZE - span.stop) for span in box], mode="edge")
    inside = select_prompted_cells((logits > 0) & valid, crop, prompts)
    total = special.expit(logits[valid & (logits > MIN_PLAUSIBLE_LOGIT)]).sum() + inside.sum()
    confidence = float(2 * special.expit(logits[inside]).sum() / total)
    areas = np.array([inside.sum(axis=((axis + 1) % 3, (axis + 2) % 3)) for axis in range(3)])
    faces = areas[:, [1, -2]] > MIN_TRUNCATED_FRACTION * areas.max(axis=1, keepdims=True)
    faces &= find_touched_faces(valid).reshape(3, 2) & ~prior.is_flat[:, None]
    return Pass(crop, Volume(logits, crop.make_grid(prior.grid).affine), inside, confidence, faces)


def select_prompted_cells(cells: Array, crop: Crop, prompts: Prompts) -> Array:
    """Return the foreground prompts' cells and the `cells` that are connected to them."""
    cells, seeds = cells.copy(), crop.find_cells(prompts.foreground)
    cells[seeds] = True
    return select_connected_components(cells, seeds, 26)


def remove_islands(logits: Volume, crop: Crop, prompts: Prompts) -> Volume:
    """Return `logits` with OUTSIDE_LOGIT away from the prompted structure."""
    is_positive = logits.array > 0
    inside = select_prompted_cells(is_positive, crop, prompts)
    is_kept = ndimage.maximum_filter(inside, 2 * MARGIN_CELLS + 1) & (inside | ~is_positive)
    return logits.with_array(np.where(is_kept, logits.array, np.float32(OUTSIDE_LOGIT)))
