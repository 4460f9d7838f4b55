"""Graph cut from strokes: one cut for each structure, with the prompt prior as its unary term."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.interpolation import interpolate_points
from energyseg.methods import Result
from energyseg.segment.graph_cut.boundary import Structure, cut_boundary
from energyseg.segment.graph_cut.corrections import predict_corrected_structure
from energyseg.segment.graph_cut.geodesic import solve_geodesic_cut
from energyseg.segment.graph_cut.network import PromptPrior, Prompts
from energyseg.segment.seeds import find_enclosing_label, find_seed_indices, restrict_seeds_to_mask


@dataclass(frozen=True)
class _State:
    network_outputs: dict[bytes, Array]


def solve_graph_cut(
    channels: list[Volume],
    seeds: Volume,
    mask: Volume | None,
    *,
    background: int,
    smoothness: float,
    priors: str,
    progress: Progress,
    previous: Result | None,
) -> Result:
    seeds, warnings = restrict_seeds_to_mask(seeds, mask)
    flat_indices = find_seed_indices(seeds.array)
    seed_labels = seeds.array.ravel()[flat_indices]
    if not background:
        is_enclosing = find_enclosing_label(seeds, flat_indices) == seed_labels.max()
        background = int(seed_labels.max()) if is_enclosing else 0
    values = [value for value in np.unique(seed_labels).tolist() if value != background]
    if not values:
        raise InputError(
            f"Every seed has the background label ({background}). Click or paint inside a "
            "structure with another label."
        )
    state = None
    if priors == "none":
        labels, energies = solve_geodesic_cut(
            channels, seeds, mask, background, smoothness, progress
        )
    else:
        prior = PromptPrior(channels, priors)
        if previous is not None and isinstance(previous.state, _State):
            prior.previous_outputs = previous.state.network_outputs
        indices = np.column_stack(np.unravel_index(flat_indices, seeds.array.shape))
        structures = {}
        for number, value in enumerate(values):
            stage = progress.start_stage(number / len(values), (number + 0.7) / len(values))
            positive, negative = indices[seed_labels == value], indices[seed_labels != value]
            prompts = Prompts(positive * seeds.spacing, negative * seeds.spacing)
            logits = predict_corrected_structure(prior, prompts, stage)
            structures[value] = cut_boundary(channels, logits, positive, negative, mask, smoothness)
        dtype = np.promote_types(seeds.array.dtype, np.min_scalar_type(background))
        labels = np.full(seeds.array.shape, background, dtype)
        _write_structures(seeds.with_array(labels), structures)
        energies = (sum(structure.energy for structure in structures.values()),)
        state = _State(prior.outputs)
    if mask is not None:
        labels *= mask.array
    progress(1.0, energies[-1], lambda: seeds.with_array(labels.copy()))
    stop = Stop.CONVERGED if priors == "none" and len(energies) > 2 else Stop.EXACT
    return Result(seeds.with_array(labels), energies, stop, warnings, state=state)


def _write_structures(labels: Volume, structures: dict[int, Structure]) -> None:
    """Write the structures into `labels`; where they overlap, the higher logit wins."""
    written: dict[int, Structure] = {}
    for value, structure in structures.items():
        region, inside = labels.crop(structure.box), structure.inside.copy()
        for other_value, other in written.items():
            overlap = np.argwhere(inside & (region.array == other_value))
            points = region.grid.to_ras(overlap)
            first, second = (
                interpolate_points(item.logits.array, item.logits.grid.to_indices(points))
                for item in (other, structure)
            )
            inside[tuple(overlap[first >= second].T)] = False
        np.copyto(region.array, value, where=inside)
        written[value] = structure
