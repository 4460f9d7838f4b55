"""Removal of the components and holes that an evolving contour leaves behind."""

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.morphology import label_components, select_connected_components

# A detached component is removed below this fraction of the largest one of the same origin.
MIN_COMPONENT_FRACTION = 0.05


def restore_topology(phi: Array, initial: Array, free: Array, voxel_mm: float) -> None:
    """Remove small components of `phi` that `initial` lacks, and fill new holes, in place."""
    inside = phi < 0
    components, count = label_components(inside, 6)
    if count > 1:
        parents, parent_count = label_components(initial, 6)
        overlap = inside & initial
        pairs, sizes = np.unique(
            parents[overlap].astype(np.int64) * (count + 1) + components[overlap],
            return_counts=True,
        )
        parent, component = np.divmod(pairs, count + 1)
        max_sizes = np.zeros(parent_count + 1)
        np.maximum.at(max_sizes, parent, sizes)
        is_kept = np.zeros(count + 1, bool)
        is_kept[component[sizes >= MIN_COMPONENT_FRACTION * max_sizes[parent]]] = True
        is_kept[components[~free]] = True
        phi[inside & ~is_kept[components]] = voxel_mm
    outside = phi >= 0
    phi[outside & ~select_connected_components(outside, ~initial, 6)] = -voxel_mm
