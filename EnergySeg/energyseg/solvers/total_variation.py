"""Total-variation segmentation and denoising by a primal-dual method (Chambolle and Pock)."""

import numpy as np

from energyseg.core.progress import NO_PROGRESS, Progress
from energyseg.core.volume import Array
from energyseg.image.parallel import as_float32, compile_kernel, parallel_for

STEPS_PER_ITERATION = 25
# Rows whose dual variables stay in the cache until their primal update.
ROWS_PER_BLOCK = 8


class TotalVariationSolver:
    """Minimises smoothness * Σ |∇u| - Σ force u for the indicator u in [0, 1], in mm.

    The level u = 1/2 then minimises the contour's energy (Chan, Esedoglu and Nikolova). Voxels that
    are not `free` keep their value from `start`.
    """

    def __init__(self, start: Array, free: Array, spacing: Array, smoothness: float) -> None:
        self.indicator = np.array(start, np.float32, order="C")
        self._free = np.ascontiguousarray(free)
        self._extrapolated = self.indicator.copy()
        # The dual variable on each voxel's upper faces; index 0 is the zero-flux lower border.
        self._dual = np.zeros((3, *np.add(start.shape, 1)), np.float32)
        active_axes = np.array(start.shape) > 1
        self._weights = (active_axes * smoothness / spacing).astype(np.float32)
        self._voxel_size = float(spacing[active_axes].prod())

    def iterate(self, force: Array) -> tuple[float, float]:
        """Take STEPS_PER_ITERATION steps; return the energy and the duality gap."""
        row_count = self.indicator.shape[0] * self.indicator.shape[1]
        primal_step, rates = _compute_step_sizes(self._weights)
        state = self.indicator, self._extrapolated, self._dual, self._weights, primal_step
        for _ in range(STEPS_PER_ITERATION):
            parallel_for(_update_dual, row_count, self._extrapolated, self._dual, rates)
            parallel_for(_update_indicator, row_count, *state, force, self._free)
        energy, gap = _compute_duality_gap(
            self.indicator, self._dual, self._weights, force, self._free
        )
        return energy * self._voxel_size, gap * self._voxel_size


def denoise_total_variation(
    image: Array,
    spacing: Array,
    weight: float,
    steps: int,
    progress: Progress = NO_PROGRESS,
    *,
    noise: float = 1.0,
    start: Array | None = None,
    dual: Array | None = None,
) -> Array:
    """Take `steps` steps towards the minimiser of noise * weight * Σ |∇u| + Σ (u - image)² / 2.

    Lengths are in mm. Convergence is fastest if `noise` is the image's noise level. The result is
    float32. `start` and `dual`, which is updated in place, continue from the solution for a
    similar image.
    """
    image = as_float32(image)
    smooth, extrapolated = (
        as_float32(image if start is None else start, copy=True) for _ in range(2)
    )
    if dual is None:
        dual = np.zeros((3, *np.add(image.shape, 1)), np.float32)
    weights = ((np.array(image.shape) > 1) * weight / spacing).astype(np.float32)
    primal_step, rates = _compute_step_sizes(weights)
    height, row_count = image.shape[1], image.shape[0] * image.shape[1]
    dual_state = extrapolated, dual, rates / np.float32(noise)
    primal_state = smooth, image, weights * np.float32(noise), primal_step

    def update_last_slice(start: int, stop: int) -> None:
        _update_dual(max(start, stop - height), stop, *dual_state)

    for step in range(steps):
        parallel_for(update_last_slice, row_count)
        parallel_for(_step_denoising, row_count, *dual_state, *primal_state)
        progress((step + 1) / steps)
    return smooth


def _compute_step_sizes(weights: Array) -> tuple[np.float32, Array]:
    """Return the primal step, and the dual step times `weights`."""
    return np.float32(0.5 / max(weights.sum(), 1e-6)), weights / np.float32(2 * max(*weights, 1e-6))


@compile_kernel
def _step_denoising(
    start: int,
    stop: int,
    extrapolated: Array,
    dual: Array,
    rates: Array,
    smooth: Array,
    image: Array,
    weights: Array,
    step: np.float32,
) -> None:
    """Update the dual and primal variables of these rows in one pass over memory.

    The next chunk reads the duals of this one's last slice, so those must be updated already.
    """
    _, height, width = smooth.shape
    target = np.empty(width, np.float32)
    for row in range(start, stop):
        if (row - start) % ROWS_PER_BLOCK == 0:
            _update_dual(row, min(row + ROWS_PER_BLOCK, stop - height), extrapolated, dual, rates)
        k, j = row // height, row % height
        _compute_descent(dual, weights, image, k, j, target)
        values, extrapolated_row = smooth[k, j], extrapolated[k, j]
        for i in range(width):
            new = (values[i] + step * target[i]) / (np.float32(1) + step)
            extrapolated_row[i], values[i] = new + new - values[i], new


@compile_kernel
def _update_dual(start: int, stop: int, extrapolated: Array, dual: Array, rates: Array) -> None:
    depth, height, width = extrapolated.shape
    weight_k, weight_j, weight_i = rates[0], rates[1], rates[2]
    differences = np.zeros(width, np.float32)
    for row in range(start, stop):
        k, j = row // height, row % height
        centre = extrapolated[k, j]
        above, after = (
            extrapolated[min(k + 1, depth - 1), j],
            extrapolated[k, min(j + 1, height - 1)],
        )
        dual_k, dual_j = dual[0, k + 1, j + 1, 1:], dual[1, k + 1, j + 1, 1:]
        dual_i = dual[2, k + 1, j + 1, 1:]
        for i in range(width - 1):
            differences[i] = centre[i + 1] - centre[i]
        for i in range(width):
            a = dual_k[i] + weight_k * (above[i] - centre[i])
            b = dual_j[i] + weight_j * (after[i] - centre[i])
            c = dual_i[i] + weight_i * differences[i]
            scale = np.float32(1) / np.sqrt(max(a * a + b * b + c * c, np.float32(1)))
            dual_k[i], dual_j[i], dual_i[i] = a * scale, b * scale, c * scale


@compile_kernel
def _compute_descent(dual: Array, weights: Array, force: Array, k: int, j: int, out: Array) -> None:
    """Write the negative gradient along one row: `force` plus the divergence of `dual`."""
    top, bottom = dual[0, k + 1, j + 1, 1:], dual[0, k, j + 1, 1:]
    back, front = dual[1, k + 1, j + 1, 1:], dual[1, k + 1, j, 1:]
    right, left = dual[2, k + 1, j + 1, 1:], dual[2, k + 1, j + 1]
    forces, weight_k, weight_j, weight_i = force[k, j], weights[0], weights[1], weights[2]
    for i in range(len(out)):
        divergence = weight_k * (top[i] - bottom[i]) + weight_j * (back[i] - front[i])
        out[i] = forces[i] + divergence + weight_i * (right[i] - left[i])


@compile_kernel
def _update_indicator(
    start: int,
    stop: int,
    indicator: Array,
    extrapolated: Array,
    dual: Array,
    weights: Array,
    step: np.float32,
    force: Array,
    free: Array,
) -> None:
    _, height, width = indicator.shape
    descent = np.empty(width, np.float32)
    for row in range(start, stop):
        k, j = row // height, row % height
        _compute_descent(dual, weights, force, k, j, descent)
        values, extrapolated_row, movable = indicator[k, j], extrapolated[k, j], free[k, j]
        for i in range(width):
            new = values[i] + step * descent[i] * np.float32(movable[i])
            new = min(max(new, np.float32(0)), np.float32(1))
            extrapolated_row[i], values[i] = new + new - values[i], new


@compile_kernel
def _compute_duality_gap(
    indicator: Array, dual: Array, weights: Array, force: Array, free: Array
) -> tuple[float, float]:
    """Return the energy and its distance to the dual bound."""
    depth, height, width = indicator.shape
    descent = np.empty(width, np.float32)
    energy, bound = 0.0, 0.0
    for k in range(depth):
        for j in range(height):
            _compute_descent(dual, weights, force, k, j, descent)
            for i in range(width):
                value = indicator[k, j, i]
                a = weights[0] * (indicator[min(k + 1, depth - 1), j, i] - value)
                b = weights[1] * (indicator[k, min(j + 1, height - 1), i] - value)
                c = weights[2] * (indicator[k, j, min(i + 1, width - 1)] - value)
                energy += np.sqrt(a * a + b * b + c * c) - force[k, j, i] * value
                bound -= max(descent[i], 0) if free[k, j, i] else descent[i] * value
    return energy, energy - bound
