"""The implementation of `centreline`."""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from skimage.graph import MCP_Geometric

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.segments import Segment
from energyseg.core.volume import Array, Box, Grid, Volume, expand_box, get_nonzero_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_gaussian
from energyseg.image.vesselness import compute_vesselness
from energyseg.methods.result import Result
from energyseg.segment.clicks import convert_points_to_voxels
from energyseg.segment.vessels.centring import centre_path, sample_volume
from energyseg.segment.vessels.trees import snap_to_mask
from energyseg.solvers.coarse_to_fine import make_coarse_grid
from energyseg.solvers.geodesic.voxel_graph import VoxelGraph, trace_path
from energyseg.solvers.snake.mesh import measure_arc_lengths

MAX_VOXELS = 2_000_000
# The search extends further beyond the points while the path has a gap or nears the box's side.
MARGINS_MM = 25, 50, 100
SCALE_RATIO = 1.5
# A path is in no vessel where V is lower; it is about 0.5 at the points.
GAP_VESSELNESS, MAX_GAP_VOXELS = 0.12, 3
# With a lower floor, a short gap in a faint vessel would cause a long detour.
VESSELNESS_FLOOR = 0.05
MIN_BACKGROUND_FRACTION = 0.3
SIGMA_VOXELS = 0.7
# Keeps the cost finite at the surface of a mask, as a fraction of its maximum depth.
DEPTH_FLOOR = 0.01


def trace_vessel(
    image: Volume,
    points: ArrayLike,
    vessels: Volume | None,
    polarity: str,
    max_radius: float,
    progress: Progress,
) -> Result:
    points = np.asarray(points)
    indices = convert_points_to_voxels(image.grid, points)
    points = points[np.r_[True, np.diff(indices, axis=0).any(axis=1)]]
    if len(points) < 2:
        raise InputError("points must hold both ends of the vessel, in different voxels.")
    warnings: tuple[CodedWarning, ...] = ()
    if vessels is None:
        for index, margin_mm in enumerate(MARGINS_MM):
            box = _enclose_points(image.grid, points, margin_mm)
            source = resample(image.crop(box), make_coarse_grid(image.grid.crop(box), MAX_VOXELS))
            source.array[:] *= 1 if polarity == "bright" else -1
            stage = progress.start_stage(index / len(MARGINS_MM), (index + 1) / len(MARGINS_MM))
            path, radii, warnings = _search_image(source, points, max_radius, stage)
            path_box = _enclose_points(image.grid, path, 2 * np.median(radii))
            exceeds_box = any(
                a.start < b.start or a.stop > b.stop for a, b in zip(path_box, box, strict=True)
            )
            if not (exceeds_box or warnings) or image.grid.crop(box).shape == image.grid.shape:
                break
    else:
        source = vessels.crop(get_nonzero_box(vessels.array, 2))
        path, radii = _search_mask(source, points, max_radius)
    path, radii = centre_path(source, path, radii, is_mask=vessels is not None)
    positions = measure_arc_lengths(path)
    chord_mm = max(np.linalg.norm(path[-1] - path[0]), 1e-3)
    columns = {"position_mm": positions, "diameter_mm": 2 * radii}
    columns |= dict(zip("ras", path.T, strict=True))
    return Result(
        _rasterise_tube(image.grid, path, radii),
        warnings=warnings,
        points=path,
        found={
            "Length (mm)": float(positions[-1]),
            "Median diameter (mm)": float(2 * np.median(radii)),
            "Minimum diameter (mm)": float(2 * radii.min()),
            "Tortuosity": float(positions[-1] / chord_mm),
        },
        segments=(Segment("Vessel", 1, colour=(0.85, 0.3, 0.3)),),
        table={name: values.tolist() for name, values in columns.items()},
    )


def _enclose_points(grid: Grid, points: Array, margin_mm: float) -> Box:
    indices = grid.to_indices(points).round().astype(int)
    bounds = tuple(map(slice, indices.min(axis=0), indices.max(axis=0) + 1))
    return expand_box(bounds, margin_mm / grid.spacing, grid.shape)


def _search_image(
    image: Volume, points: Array, max_radius: float, progress: Progress
) -> tuple[Array, Array, tuple[CodedWarning, ...]]:
    """Return the minimal path, and at each point the radius that its best scale implies."""
    grid, voxel_mm = image.grid, image.grid.min_spacing_mm
    scale_count = np.log(max_radius / np.sqrt(2) / voxel_mm) / np.log(SCALE_RATIO) + 1.5
    sigmas = voxel_mm * SCALE_RATIO ** np.arange(max(1, int(scale_count)))
    ends = np.clip(grid.to_indices(points).round().astype(int), 0, np.subtract(grid.shape, 1))
    # A click may be a voxel off the vessel.
    nearby = np.clip(ends[:, None] + list(np.ndindex(3, 3, 3)) - 1, 0, np.subtract(grid.shape, 1))
    smooth = smooth_gaussian(image.array, SIGMA_VOXELS * voxel_mm / grid.spacing)
    intensities = smooth[*nearby.T].max(axis=0)
    contrasts = np.zeros(len(points))
    for index, point in enumerate(points):
        differences = (
            intensities[index] - smooth[_enclose_points(grid, point[None], 1.5 * max_radius)]
        )
        is_darker = differences > 1e-5 * abs(intensities[index])
        if is_darker.mean() < MIN_BACKGROUND_FRACTION:
            raise InputError(f"Point {index + 1} lies in no vessel. Move it, or change polarity.")
        contrasts[index] = np.median(differences[is_darker])
    # Without this floor at the background, fat or air would make an organ's edge look like a tube.
    floor = (intensities - contrasts).max().clip(max=intensities.min() - contrasts.min() / 2)
    clipped = image.with_array(image.array.clip(floor))
    responses, response = [], np.zeros(grid.shape, np.float32)
    for index, sigma in enumerate(sigmas):
        responses.append(compute_vesselness(clipped, sigma))
        np.maximum(response, resample(responses[-1], grid).array, out=response)
        progress(0.5 * (index + 1) / len(sigmas))
    # Tubes of another intensity, such as ribs, are no route.
    deviation = smooth - smooth.clip(intensities.min(), intensities.max())
    deviation /= np.where(deviation < 0, contrasts.min(), 2 * contrasts.max())
    reference = (intensities.mean() - floor) / np.e
    vesselness = response / (response + reference) / (1 + deviation**2) ** 2

    search = MCP_Geometric((VESSELNESS_FLOOR + vesselness) ** -2, sampling=tuple(grid.spacing))
    voxels = [tuple(ends[0])]
    for start, end in itertools.pairwise(map(tuple, ends)):
        search.find_costs([start], [end])
        voxels += search.traceback(end)[1:]
    path = grid.to_ras(voxels)
    best_scales = np.argmax([sample_volume(volume, path) for volume in responses], axis=0)
    is_gap = vesselness[*np.transpose(voxels)] < GAP_VESSELNESS
    warnings: tuple[CodedWarning, ...] = ()
    if is_gap.sum() > MAX_GAP_VOXELS:
        gap_mm = np.diff(measure_arc_lengths(path)) @ is_gap[1:]
        text = f"{gap_mm:.0f} mm of the path lie in no visible vessel. Check it, or add points."
        warnings = (CodedWarning("vessel-gap", text),)
    return path, np.sqrt(2) * sigmas[best_scales], warnings


def _search_mask(mask: Volume, points: Array, max_radius: float) -> tuple[Array, Array]:
    graph = VoxelGraph.from_mask(mask.array, mask.spacing)
    depths = -compute_signed_distance(mask.array, mask.spacing, max_radius)[mask.array]
    positions, costs = mask.grid.to_ras(graph.indices), (DEPTH_FLOOR + depths / depths.max()) ** -2
    ends = snap_to_mask(positions, points, mask.spacing, "points")
    nodes = [int(ends[0])]
    for start, end in itertools.pairwise(ends):
        distances, parents = graph.find_shortest_paths(costs, np.array([end]))
        if np.isinf(distances[start]):
            raise InputError("vessels does not connect the points. Close its gap, or omit it.")
        nodes += trace_path(parents, start, parents < 0)[1:]
    return positions[nodes], depths[nodes]


def _rasterise_tube(grid: Grid, path: Array, radii: Array) -> Volume:
    labels, spacing = np.zeros(grid.shape, np.uint8), grid.spacing
    for centre, radius in zip(grid.to_indices(path), radii, strict=True):
        nearest = np.clip(centre.round().astype(int), 0, np.subtract(grid.shape, 1))
        box = expand_box(tuple(map(slice, nearest, nearest + 1)), radius / spacing, grid.shape)
        offsets = zip(np.ogrid[box], centre, spacing, strict=True)
        labels[box] |= sum(((index - c) * step) ** 2 for index, c, step in offsets) < radius**2
        labels[*nearest] = 1
    return Volume(labels, grid.affine)
