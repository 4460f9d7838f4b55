"""The voxels near a contour, and the inner loops that move it.

The contour is the zero level of a field that runs from -1 outside to 1 inside. The energy

    sum of  g (c/2 (difference to a neighbour)² + w/2 (1 - field²))  -  force field / 2

is minimal when the field is sin(-distance / width) across the contour and constant beyond. Its
first term then equals the contour's area weighted by g (a double-obstacle potential). So the field
needs no reinitialisation, and each voxel's update lowers the energy.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import compile_kernel, parallel_for

OVER_RELAXATION = 1.7
# A voxel whose field changes by less counts as stationary.
CHANGE_TOLERANCE = 0.02
# A wider profile costs time; a narrower one sticks to thick slices.
WIDTHS_PER_SLICE = 2.5
# For fewer voxels, dispatching to threads costs more than it saves.
MIN_PARALLEL_VOXELS = 40_000


@dataclass(frozen=True)
class Stencil:
    """The profile's width in mm, and the energy's weights: c along each axis, then w."""

    width: float
    weights: Array

    @staticmethod
    def from_grid(shape: tuple[int, ...], spacing: Array, smoothness: float) -> "Stencil":
        active_axes = np.array(shape) > 1
        steps = spacing[active_axes] if active_axes.any() else spacing
        width = max(steps.min(), steps.max() / WIDTHS_PER_SLICE)
        # Across a thick slice the profile is one jump, which must still cost its area.
        coupling = np.maximum(width / spacing**2, np.pi / (4 * spacing))
        coupling[~active_axes] = 0 if active_axes.any() else 1 / width
        weights = np.append(coupling, 1 / width) * smoothness * 2 / np.pi
        return Stencil(float(width), weights.astype(np.float32))


class NarrowBand:
    """Voxels of a field, packed with their neighbours so that a sweep reads memory in order.

    `voxels` are flat indices in checkerboard order: black first, then white.
    """

    def __init__(self, mask: Array, field: Array, edges: Array | None, stencil: Stencil) -> None:
        def list_voxels(start: int, stop: int) -> tuple[tuple[Array, Array], ...]:
            return _split_colours(np.flatnonzero(mask[start:stop]), start, mask.shape)

        black, white = zip(*parallel_for(list_voxels, len(mask)), strict=True)
        self.voxels, sides = map(np.concatenate, zip(*black, *white, strict=True))
        self._black_count, count = sum(len(voxels) for voxels, _ in black), len(self.voxels)
        self._field, self._weights = field.ravel(), stencil.weights
        self._neighbours = np.empty((count, 6), np.uint32)
        # The band, then room for each voxel's neighbours outside it. Most is never touched.
        self._values = np.empty(7 * count, np.float32)
        self._edges = None if edges is None else np.empty(7 * count, np.float32)
        sources = self._field, None if edges is None else edges.ravel()
        arguments = sides, self._black_count, mask.shape, *sources, self._values, self._edges
        parallel_for_voxels(_link_neighbours, self.voxels, *arguments, self._neighbours)

    def sweep(self, force: Array) -> tuple[float, int]:
        """Update each voxel once; return the energy change and the number of voxels that moved.

        Neighbours differ in colour, so threads do not race.
        """
        results = []
        for colour in (slice(0, self._black_count), slice(self._black_count, None)):
            arguments = (self._neighbours[colour], force[colour], colour.start)
            results += parallel_for_voxels(
                _relax_voxels, *arguments, self._values, self._edges, self._weights
            )
        return sum(change for change, _ in results), sum(moved_count for _, moved_count in results)

    def store(self) -> None:
        """Write the sweeps' result to the field."""
        parallel_for_voxels(_scatter_values, self.voxels, self._values, self._field)


def parallel_for_voxels(function: Any, voxels: Array, *arguments: Any) -> list[Any]:
    """Run `parallel_for` over `voxels`, on one thread if there are few."""
    if len(voxels) < MIN_PARALLEL_VOXELS:
        return [function(0, len(voxels), voxels, *arguments)]
    return parallel_for(function, len(voxels), voxels, *arguments)


@compile_kernel
def _split_colours(
    indices: Array, first_slice: int, shape: tuple[int, ...]
) -> tuple[tuple[Array, Array], ...]:
    """Return each colour's flat indices in the grid, and bits for the sides that have a neighbour.

    `indices` are sorted, and count from `first_slice`.
    """
    depth, height, width = shape
    voxels, sides = np.empty((2, len(indices)), np.intp), np.empty((2, len(indices)), np.uint8)
    black = white = k = j = row_sides = 0
    row_start = -width
    for index in indices:
        voxel = index + first_slice * height * width
        if voxel >= row_start + width:
            row = voxel // width
            k, j, row_start = row // height, row % height, row * width
            row_sides = (k > 0) + 2 * (k < depth - 1) + 4 * (j > 0) + 8 * (j < height - 1)
        i = voxel - row_start
        colour = (k + j + i) & 1
        slot = white if colour else black
        voxels[colour, slot] = voxel
        sides[colour, slot] = row_sides + 16 * (i > 0) + 32 * (i < width - 1)
        black, white = black + 1 - colour, white + colour
    return (voxels[0, :black], sides[0, :black]), (voxels[1, :white], sides[1, :white])


@compile_kernel
def _link_neighbours(
    start: int,
    stop: int,
    voxels: Array,
    sides: Array,
    black_count: int,
    shape: tuple[int, ...],
    field: Array,
    edges: Array | None,
    values: Array,
    packed_edges: Array | None,
    neighbours: Array,
) -> None:
    """Pack `field` and `edges`, and link each voxel to its neighbours' entries.

    Each colour is sorted, so one cursor per side finds the neighbours without an index volume.
    At the border a voxel is its own neighbour.
    """
    steps = (-shape[1] * shape[2], shape[1] * shape[2], -shape[2], shape[2], -1, 1)
    cursors, halo, end = np.zeros(6, np.int64), len(voxels) + 6 * start, 0
    for n in range(start, stop):
        if n in (start, black_count):
            first, end = (black_count, len(voxels)) if n < black_count else (0, black_count)
            cursors.fill(first)
        values[n] = field[voxels[n]]
        if edges is not None and packed_edges is not None:
            packed_edges[n] = edges[voxels[n]]
        for side in range(6):
            other, entry = voxels[n] + steps[side], cursors[side]
            while entry < end and voxels[np.uint64(entry)] < other:
                entry += 1
            cursors[side] = entry
            if not (sides[n] >> side) & 1:
                entry = n
            elif entry == end or voxels[np.uint64(entry)] != other:
                entry, values[halo] = halo, field[other]
                if edges is not None and packed_edges is not None:
                    packed_edges[halo] = edges[other]
                halo += 1
            neighbours[n, side] = entry


@compile_kernel
def _scatter_values(start: int, stop: int, voxels: Array, values: Array, field: Array) -> None:
    for n in range(start, stop):
        field[voxels[n]] = values[n]


@compile_kernel
def _relax_voxels(
    start: int,
    stop: int,
    neighbours: Array,
    force: Array,
    first: int,
    values: Array,
    edges: Array | None,
    weights: Array,
) -> tuple[float, int]:
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    couplings, potential_weight = (weights[0], weights[1], weights[2]), weights[3]
    change, moved_count = 0.0, 0
    for n in range(np.uint64(start), np.uint64(stop)):
        entry = np.uint64(first) + n
        value = values[entry]
        edge_weight = one if edges is None else edges[entry]
        diffusion, stiffness = zero, -edge_weight * potential_weight
        for side in range(6):
            other, weight = neighbours[n, side], couplings[side >> 1]
            if edges is not None:
                weight *= half * (edge_weight + edges[other])
            diffusion += weight * (values[other] - value)
            stiffness += weight if other != entry else zero
        if diffusion == 0 and abs(value) == 1:
            continue  # no new component may appear away from the contour
        descent = diffusion + edge_weight * potential_weight * value + half * force[n]
        rate = np.float32(OVER_RELAXATION) / max(stiffness, half * edge_weight * potential_weight)
        values[entry] = min(max(value + rate * descent, -one), one)
        step = values[entry] - value
        change += step * (half * stiffness * step - descent)
        moved_count += abs(step) > np.float32(CHANGE_TOLERANCE)
    return change, moved_count
