"""The zoom loop: find the crop that fits the prompted structure, and the logits in it."""

import numpy as np
from scipy import special

from energyseg.core.progress import Progress
from energyseg.core.volume import Volume, get_nonzero_box
from energyseg.image.resample import resample
from energyseg.segment.graph_cut.network import Crop, PromptPrior, Prompts
from energyseg.segment.graph_cut.passes import OUTSIDE_LOGIT, Pass, remove_islands, run_pass
from energyseg.segment.graph_cut.tiles import follow_thin_structure

# No length is in mm, so that the result is the same at any voxel size.
INITIAL_FIELD_FRACTION = 0.3
INITIAL_SIDE_VOXELS = 40
INITIAL_SIDE_SLICES = 12
MIN_SIDE_VOXELS = 32
# A fitted crop's side is the structure's extent over this fraction.
FILL_FRACTION = 0.72
MIN_ASPECT = 0.5
# A crop within this ratio of the fitted sides needs no further pass.
FIT_TOLERANCE = 1.3
# A truncated structure is assumed to go on for this fraction of its extent.
GROWTH_FRACTION = 0.6
# In the blend, a pass with this much less confidence has 1 / e of the weight.
CONFIDENCE_SCALE = 0.04
MAX_PASSES = 5


def predict_structure(
    prior: PromptPrior, prompts: Prompts, progress: Progress
) -> tuple[Volume, float]:
    """Return the structure's logits, on a grid that contains it, and their confidence."""
    passes: list[Pass] = []
    crop: Crop | None = _make_initial_crop(prior, prompts)
    while crop is not None and len(passes) < MAX_PASSES:
        passes.append(run_pass(prior, crop, prompts, is_mirrored=len(passes) % 2 == 1))
        progress(0.7 * len(passes) / MAX_PASSES)
        crop = _choose_next_crop(prior, prompts, passes)
    ranked = _rank_passes(passes)
    stage = progress.start_stage(0.7, 1)
    tiled = follow_thin_structure(prior, prompts, passes, ranked[0].confidence, stage)
    logits = tiled or remove_islands(_blend_passes(ranked), ranked[0].crop, prompts)
    return logits, ranked[0].confidence


def _make_initial_crop(prior: PromptPrior, prompts: Prompts) -> Crop:
    low, high = prompts.foreground.min(axis=0), prompts.foreground.max(axis=0)
    length, grid = (high - low).max(), prior.grid
    side = MIN_SIDE_VOXELS * grid.min_spacing_mm
    if not (prompts.is_lesion and length > 0):
        spacing = grid.spacing * ~prior.is_flat
        side = max(
            INITIAL_FIELD_FRACTION * np.median(grid.shape * spacing),
            INITIAL_SIDE_VOXELS * grid.min_spacing_mm,
            INITIAL_SIDE_SLICES * spacing.max(),
        )
    return Crop((low + high) / 2, np.full(3, max(side, 1.5 * length)))


def _rank_passes(passes: list[Pass]) -> list[Pass]:
    """Return the passes that contain their whole structure, the most confident first."""
    complete = [item for item in passes if not item.truncating_faces.any()] or passes[-1:]
    return sorted(complete, key=lambda item: -item.confidence)


def _choose_next_crop(prior: PromptPrior, prompts: Prompts, passes: list[Pass]) -> Crop | None:
    if passes[-1].truncating_faces.any():
        return _fit_crop(prior, prompts, passes[-1])
    # Only the most confident pass is refined: fitting uncertain ones would shrink them to nothing.
    fitted = _fit_crop(prior, prompts, _rank_passes(passes)[0])
    log_ratio = min(np.abs(np.log(fitted.sides / item.crop.sides)).max() for item in passes)
    return fitted if log_ratio > np.log(FIT_TOLERANCE) else None


def _fit_crop(prior: PromptPrior, prompts: Prompts, result: Pass) -> Crop:
    """Return the crop that fits the structure and its prompts, extended where it is truncated."""
    cells = np.array([[span.start, span.stop] for span in get_nonzero_box(result.inside)]).T
    points = np.concatenate([result.crop.to_positions(cells - 0.5), prompts.foreground])
    growth = GROWTH_FRACTION * np.ptp(points, axis=0) * result.truncating_faces.T
    corners = np.array([points.min(axis=0) - growth[0], points.max(axis=0) + growth[1]])
    spacing, shape = prior.grid.spacing, np.array(prior.grid.shape)
    low, high = corners.clip(-spacing / 2, (shape - 0.5) * spacing) * ~prior.is_flat
    sides = (high - low) / FILL_FRACTION
    min_side = max(MIN_ASPECT * sides.max(), MIN_SIDE_VOXELS * prior.grid.min_spacing_mm)
    return Crop((low + high) / 2, np.maximum(sides, min_side))


def _blend_passes(passes: list[Pass]) -> Volume:
    """Average the probabilities on the first pass's grid, weighted by confidence."""
    grid = passes[0].logits.grid
    weights = special.softmax([item.confidence / CONFIDENCE_SCALE for item in passes])
    mean = np.zeros(grid.shape, np.float32)
    for item, weight in zip(passes, weights.tolist(), strict=True):
        mean += weight * special.expit(resample(item.logits, grid, fill_value=OUTSIDE_LOGIT).array)
    return Volume(special.logit(mean.clip(1e-4, 1 - 1e-4)), grid.affine)
