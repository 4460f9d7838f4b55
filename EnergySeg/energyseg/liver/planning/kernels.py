"""The loops over all voxels of the liver's bounding box."""

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel
from energyseg.liver.planning.summary import NO_INFLOW, NO_OUTFLOW, REMNANT, RESECTED


@compile_kernel
def assign_nearest_nodes(
    start: int,
    stop: int,
    is_assigned: Array,
    steps: Array,
    strides: Array,
    candidates: Array,
    nodes: Array,
    out: Array,
) -> None:
    """Select the nearest of the `candidates` at the eight coarse grid points around each voxel.

    `nodes` are positions in mm from the first voxel.
    """
    for k in range(start, stop):
        for j in range(out.shape[1]):
            k0, j0 = k // strides[0], j // strides[1]
            for i in range(out.shape[2]):
                if not is_assigned[k, j, i]:
                    continue
                i0, min_square = i // strides[2], 1e30
                r = k * steps[0, 0] + j * steps[1, 0] + i * steps[2, 0]
                a = k * steps[0, 1] + j * steps[1, 1] + i * steps[2, 1]
                s = k * steps[0, 2] + j * steps[1, 2] + i * steps[2, 2]
                for corner in range(8):
                    n = candidates[k0 + corner // 4, j0 + corner // 2 % 2, i0 + corner % 2]
                    square = (
                        (nodes[n, 0] - r) ** 2 + (nodes[n, 1] - a) ** 2 + (nodes[n, 2] - s) ** 2
                    )
                    if square < min_square:
                        min_square, out[k, j, i] = square, n


@compile_kernel
def select_voxels(
    parts: Array, is_part_selected: Array, territories: Array, is_node_selected: Array
) -> Array:
    flat_parts, nodes, out = parts.ravel(), territories.ravel(), np.zeros(parts.size, np.bool_)
    for n in range(len(out)):
        if flat_parts[n]:
            out[n] = is_part_selected[flat_parts[n]] | is_node_selected[nodes[n]]
    return out.reshape(parts.shape)


@compile_kernel
def label_voxels(
    structures: Array,
    is_resected: Array,
    portal_territories: Array,
    is_inflow_lost: Array,
    hepatic_territories: Array,
    is_outflow_lost: Array,
) -> tuple[Array, Array]:
    """Return the labels, and voxel counts by structure (rows) and state (columns).

    The states are: resected, intact, without inflow, without outflow, and without both.
    """
    state_labels = (RESECTED, REMNANT, NO_INFLOW, NO_OUTFLOW, NO_INFLOW)
    values, resected = structures.ravel(), is_resected.ravel()
    portal, hepatic = portal_territories.ravel(), hepatic_territories.ravel()
    labels, counts = np.zeros(len(values), np.uint8), np.zeros((values.max() + 1, 5), np.int64)
    for n in range(len(values)):
        if values[n]:
            state = 0
            if not resected[n]:
                state = 1 + is_inflow_lost[portal[n]] + 2 * is_outflow_lost[hepatic[n]]
            labels[n] = state_labels[state]
            counts[values[n], state] += 1
    return labels.reshape(structures.shape), counts


@compile_kernel
def find_shared_faces(first: Array, second: Array) -> Array:
    """Return the (n, 3) fractional indices of the centres of the faces between two masks."""
    depth, height, width = first.shape
    faces = []
    for k in range(depth):
        for j in range(height):
            for dk, dj, di in ((1, 0, 0), (0, 1, 0), (0, 0, 1)):
                if k + dk == depth or j + dj == height:
                    continue
                a, b = first[k, j, : width - di], second[k + dk, j + dj, di:]
                c, d = second[k, j, : width - di], first[k + dk, j + dj, di:]
                # Most rows have no face, and this loop is vectorised.
                has_face = False
                for i in range(len(a)):
                    has_face |= a[i] & b[i] | c[i] & d[i]
                for i in range(len(a) if has_face else 0):
                    if a[i] & b[i] | c[i] & d[i]:
                        faces.append((k + dk / 2, j + dj / 2, i + di / 2))
    indices = np.empty((len(faces), 3))
    for n, face in enumerate(faces):
        indices[n, 0], indices[n, 1], indices[n, 2] = face
    return indices
