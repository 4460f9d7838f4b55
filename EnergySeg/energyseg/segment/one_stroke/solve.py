"""A lesion in 3D from one stroke: the prompt prior in its lesion mode, and a graph cut."""

import numpy as np
from scipy import ndimage

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.resample import resample
from energyseg.methods import Result
from energyseg.segment.graph_cut.boundary import cut_boundary
from energyseg.segment.graph_cut.network import SIZE, PromptPrior, Prompts
from energyseg.segment.graph_cut.zoom import predict_structure
from energyseg.segment.seeds import find_seed_indices, restrict_seeds_to_mask

# A line is at least this many voxels long, and this many times as long as it is wide.
MIN_LINE_VOXELS = 3.0
MIN_ELONGATION = 1.5
# one-stroke's default smoothness (0.5) gives graph-cut's (8).
SMOOTHNESS_FACTOR = 16.0
MIN_CONTRAST_TO_NOISE = 0.5
SHELL_CELLS = 4
LOW_CONTRAST_WARNING = CodedWarning(
    "low-contrast", "The lesion has little contrast to its surroundings. Check the outline."
)


def solve_one_stroke(
    image: Volume,
    seeds: Volume | None,
    points: Array | None,
    mask: Volume | None,
    smoothness: float,
    priors: str,
    progress: Progress,
) -> Result:
    if priors == "none":
        raise InputError(
            "one-stroke has no priors='none'. Use graph-cut, with strokes in and around the lesion."
        )
    warnings: tuple[CodedWarning, ...] = ()
    if seeds is not None and points is None:
        seeds, warnings = restrict_seeds_to_mask(seeds, mask)
        indices, value = _list_seeds(seeds)
        ends = _find_stroke_ends(indices * image.spacing, image.grid.min_spacing_mm)
    elif points is not None and seeds is None:
        ends, value = _convert_points(image, points), np.uint8(1)
        indices = _find_middle_voxel(image, ends, mask)
    else:
        raise InputError("one-stroke needs either seeds or points: a stroke, a line or a click.")
    ends = ends * (np.array(image.array.shape) > 1)
    length_voxels = np.linalg.norm(ends[1] - ends[0]) / image.grid.min_spacing_mm
    if length_voxels < MIN_LINE_VOXELS:
        stroke = ends.mean(axis=0, keepdims=True)
    else:
        # The ends are the centres of the lesion's last voxels, half a voxel short of its outline.
        extension = (ends[1] - ends[0]) / (2 * length_voxels)
        stroke = np.linspace(ends[0] - extension, ends[1] + extension, 2 * SIZE)
    no_seeds = np.zeros((0, 3), int)
    prior, prompts = PromptPrior([image], priors), Prompts(stroke, no_seeds, is_lesion=True)
    logits, _ = predict_structure(prior, prompts, progress.start_stage(0, 0.8))
    lesion = cut_boundary([image], logits, indices, no_seeds, mask, SMOOTHNESS_FACTOR * smoothness)
    if not _has_contrast(image, logits):
        warnings += (LOW_CONTRAST_WARNING,)
    labels = np.zeros(image.array.shape, value.dtype)
    labels[lesion.box][lesion.inside] = value
    progress(1.0, lesion.energy, lambda: image.with_array(labels))
    return Result(image.with_array(labels), (lesion.energy,), Stop.EXACT, warnings)


def _list_seeds(seeds: Volume) -> tuple[Array, np.generic]:
    """Return the (n, 3) indices of the seeds, and their label."""
    indices = find_seed_indices(seeds.array)
    values = np.unique(seeds.array.ravel()[indices])
    if len(values) > 1:
        raise InputError(
            f"one-stroke takes a stroke of one label, not {len(values)}. Paint only the lesion, "
            "or use graph-cut."
        )
    return np.column_stack(np.unravel_index(indices, seeds.array.shape)), values[0]


def _find_stroke_ends(positions: Array, voxel_size: float) -> Array:
    """Return the ends of the stroke's principal axis, or twice the centre of a compact stroke."""
    centre = positions.mean(axis=0)
    axes = np.linalg.eigh((positions - centre).T @ (positions - centre))[1].T
    across, along = axes[1:] @ (positions - centre).T
    if np.ptp(along) <= MIN_ELONGATION * (np.ptp(across) + voxel_size):
        return np.array([centre, centre])
    return centre + np.outer([along.min(), along.max()], axes[2])


def _convert_points(image: Volume, points: Array) -> Array:
    if len(points) > 2:
        raise InputError(
            f"one-stroke takes one point or the two ends of a line, not {len(points)} points. "
            "Run it once for each lesion."
        )
    return image.grid.to_indices(points[[0, -1]]) * image.spacing


def _find_middle_voxel(image: Volume, ends: Array, mask: Volume | None) -> Array:
    index = np.rint(ends.mean(axis=0) / image.spacing).astype(int)
    if (index < 0).any() or (index >= image.array.shape).any():
        raise InputError("The stroke lies outside the image. Points must be in RAS mm, not LPS.")
    if mask is not None and not mask.array[tuple(index)]:
        raise InputError("The middle of the stroke lies outside the mask. Move it, or the mask.")
    return index[None]


def _has_contrast(image: Volume, logits: Volume) -> bool:
    """Return whether the lesion's median intensity differs from that of a surrounding shell."""
    values, inside = resample(image, logits.grid).array, logits.array > 0
    shell = ndimage.maximum_filter(inside, 2 * SHELL_CELLS + 1) & ~inside
    if not shell.any():
        return False
    difference = np.median(np.abs(values[shell] - np.median(values[inside])))
    noise = np.median(np.abs(values[inside] - np.median(values[inside])))
    return bool(difference > (1 + MIN_CONTRAST_TO_NOISE) * noise)
