"""The implementation of `coupled_surfaces`."""

import numpy as np
from scipy import ndimage

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.segments import Segment
from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.interpolation import interpolate_points
from energyseg.image.smoothing import smooth_gaussian
from energyseg.methods.result import Result
from energyseg.segment.walls.columns import make_normal_columns, make_ray_columns
from energyseg.segment.walls.geometry import find_slice_axis, has_thick_slices
from energyseg.solvers.mrf.surfaces import solve_coupled_surfaces

MAX_SAMPLES, SIGMA_SAMPLES = 64, 0.6
# The largest difference between the offsets of neighbouring columns, per mm between them.
MAX_OFFSET_GRADIENT = 1.0
# An edge ends where its derivative falls below this fraction of the peak.
PLATEAU_FRACTION, WALL_SMOOTHING_STEPS = 0.1, 20
# Per mm of a step between neighbouring columns, in units of a typical edge's reward.
SMOOTHNESS_WEIGHT = 0.4
# Intensities within this fraction of the cavity's contrast count as wall.
WALL_TOLERANCE, REGION_WEIGHT_PER_MM = 0.2, 0.15
FORBIDDEN_COST = 100
SEGMENTS = Segment("Cavity", 1, colour=(0.85, 0.3, 0.3)), Segment("Wall", 2, colour=(0.4, 0.8, 0.5))


def segment_wall(
    image: Volume,
    initial: Volume,
    thickness_mm: tuple[float, float],
    max_shift_mm: float,
    smoothness: float,
    column_mode: str,
    progress: Progress,
) -> Result:
    length_mm, axis = max_shift_mm + thickness_mm[1], find_slice_axis(image.grid)
    box = get_nonzero_box(initial.array, length_mm / image.spacing + 3)
    part, mask = image.crop(box), initial.crop(box)
    is_tube = np.moveaxis(initial.array, axis, 0).any(axis=(1, 2)).all()
    if column_mode == "auto":
        column_mode = "rays" if is_tube or has_thick_slices(image.grid) else "normals"
    columns = make_ray_columns(mask, axis) if column_mode == "rays" else make_normal_columns(mask)
    voxel_mm = image.grid.min_spacing_mm
    step = max(voxel_mm / 2, (max_shift_mm + length_mm) / MAX_SAMPLES)
    gap = max(1, round(thickness_mm[0] / step)), max(1, round(thickness_mm[1] / step))
    shift = max(1, round(max_shift_mm / step))
    offsets = np.arange(-shift, shift + gap[1] + 1) * step
    indices = columns.origins[:, None] + columns.directions[:, None] * offsets[:, None]
    smooth = smooth_gaussian(part.array, SIGMA_SAMPLES * max(voxel_mm, step) / image.spacing)
    costs = _compute_costs(interpolate_points(smooth, indices), columns.edges, step, 2 * shift + 1)
    progress(0.2)
    ends = columns.origins[columns.edges] * image.spacing
    lengths = np.linalg.norm(ends[0] - ends[1], axis=1).clip(step)
    weights = SMOOTHNESS_WEIGHT * smoothness * step * np.minimum(np.median(lengths) / lengths, 1)
    max_steps = np.ceil(MAX_OFFSET_GRADIENT * lengths / step).astype(int)
    heights, energy = solve_coupled_surfaces(costs, columns.edges, max_steps, weights, gap)
    progress(0.9)
    labels = np.zeros(image.array.shape, np.uint8)
    for label in (2, 1):
        labels[box][columns.rasterise(offsets[heights[label - 1]])] = label
    estimates = {"Median thickness (mm)": float(np.median(heights[1] - heights[0]) * step)}
    return Result(image.with_array(labels), (energy,), found=estimates, segments=SEGMENTS)


def _compute_costs(profiles: Array, edges: Array, step_mm: float, inner_count: int) -> Array:
    """Return the (surface, column, index) costs. The inner surface has `inner_count` positions."""
    derivatives = np.gradient(profiles, axis=1)
    # The inner edge is the first strong one that most columns share.
    typical = np.median(derivatives[:, :inner_count], axis=0)
    derivatives *= np.sign(typical[(np.abs(typical) >= np.abs(typical).max() / 2).argmax()])
    size = profiles.shape[1]
    peaks = derivatives[:, :inner_count].argmax(axis=1)
    aligned = (peaks[:, None] + range(size)).clip(max=size - 1)
    edge_derivatives = np.median(np.take_along_axis(derivatives, aligned, 1), axis=0)
    if edge_derivatives[0] <= 0:
        raise InputError(
            "There is no edge within max_shift of initial. Move it, or increase max_shift."
        )
    # The wall's intensity is sampled where that edge ends, and varies slowly along the wall.
    width = max(1, int((edge_derivatives < PLATEAU_FRACTION * edge_derivatives[0]).argmax()))
    wall = profiles[range(len(profiles)), aligned[:, width]]
    tails, heads = edges.ravel(), edges[::-1].ravel()
    counts = 1 + np.bincount(tails, minlength=len(wall))
    for _ in range(WALL_SMOOTHING_STEPS):
        wall = (wall + np.bincount(tails, wall[heads], len(wall))) / counts
    differences = np.abs(profiles - wall[:, None])
    deviations = differences / (WALL_TOLERANCE * 2 * edge_derivatives[:width].sum())
    # The square root lets a faint edge, as against the lung, compete with a strong one beyond it.
    outer = np.sqrt(np.gradient(differences, axis=1).clip(0) / edge_derivatives[0])
    inner = (derivatives / edge_derivatives[0]).clip(-1, 1.5)
    # The blurred side of an edge still counts as wall.
    deviations = ndimage.minimum_filter1d(deviations, 3)
    region = REGION_WEIGHT_PER_MM * step_mm * np.cumsum((deviations - 1).clip(max=1), axis=1)
    costs = np.array([-inner - region, region - outer])
    costs[0, :, inner_count:] = costs.max() + FORBIDDEN_COST
    return costs
