"""The implementation of `vessel_tree` and `territories`."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.segments import make_default_segment
from energyseg.core.volume import Array, Volume, get_nonzero_box
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import label_components, select_connected_components
from energyseg.image.resample import resample_labels
from energyseg.image.vectors import normalise_vectors
from energyseg.methods.result import Result, make_table
from energyseg.solvers.coarse_to_fine import make_coarse_grid
from energyseg.solvers.geodesic.centrelines import Centreline, extract_centreline
from energyseg.solvers.geodesic.voxel_graph import VoxelGraph
from energyseg.solvers.mrf import PottsEnergy, solve_potts
from energyseg.solvers.snake.mesh import measure_arc_lengths

MAX_RADIUS_MM, MAX_SNAP_MM = 20.0, 5.0
MAX_TREE_VOXELS, COARSE_VOXELS = 3_000_000, 100_000
MAX_OMITTED_FRACTION = 0.02
TANGENT_SIGMA_POINTS = 4
COLUMNS = "branch", "tree", "parent", "length_mm", "radius_mm", "end_r", "end_a", "end_s"


_trace_tree = partial(extract_centreline, joins_at_wall=True)


def snap_to_mask(positions: Array, points: ArrayLike, spacing: Array, name: str) -> Array:
    """Return the index of the nearest of `positions` to each point."""
    distances, nodes = KDTree(positions, balanced_tree=False).query(points)
    if distances.max() > MAX_SNAP_MM + spacing.max() / 2:
        raise InputError(
            f"Point {distances.argmax() + 1} of {name} is {distances.max():.0f} mm from the "
            "vessels. Place it inside one that is connected to the root."
        )
    return nodes


def measure_trees(vessels: Volume, roots: ArrayLike | None, progress: Progress) -> Result:
    trees, labels, warnings = _trace_trees(vessels, roots, progress)
    rows: list[tuple[float, ...]] = []
    lines = []
    for number, tree in enumerate(trees, 1):
        branch_numbers: dict[int, int] = {}
        nearest = KDTree(tree.points_ras).query(
            labels.grid.to_ras(np.argwhere(labels.array == number))
        )[1]
        volumes_mm3 = (
            np.bincount(nearest, minlength=len(tree.parents)) * 1000 * labels.grid.voxel_ml
        )
        for points in tree.split_branches():
            if points == [0] and len(tree.parents) > 1:
                continue  # the root is a junction
            parent = int(tree.parents[points[0]])
            branch_numbers[points[-1]] = len(rows) + 1
            lines.append(tree.points_ras[[max(parent, 0), *points]])
            length_mm = float(measure_arc_lengths(lines[-1])[-1])
            # The depth underestimates a radius by up to a voxel, so use that of an equal cylinder.
            area_mm2 = volumes_mm3[points].sum() / max(length_mm, labels.grid.min_spacing_mm)
            sizes = length_mm, float(np.sqrt(area_mm2 / np.pi)), *lines[-1][-1].tolist()
            rows.append((len(rows) + 1, number, branch_numbers.get(parent, 0), *sizes))
    table = make_table(COLUMNS, rows)
    return Result(
        resample_labels(labels, vessels.grid),
        warnings=warnings,
        found={"Branches": len(rows), "Total length (mm)": sum(table["length_mm"])},
        segments=tuple(
            replace(make_default_segment(n), name=f"Tree {n}") for n in range(1, len(trees) + 1)
        ),
        lines=tuple(lines),
        table=table,
    )


def divide_organ(
    vessels: Volume, organ: Volume, points: ArrayLike, roots: ArrayLike | None, progress: Progress
) -> Result:
    (tree, *_), mask, warnings = _trace_trees(vessels, roots, progress.start_stage(0, 0.6))
    # Raises for a point that is far from the first tree.
    snap_to_mask(mask.grid.to_ras(np.argwhere(mask.array == 1)), points, mask.spacing, "points")
    search = KDTree(tree.points_ras)
    selected = search.query(points)[1]
    remainder = len(selected) + 1
    point_labels = np.zeros(len(tree.parents), np.min_scalar_type(remainder))
    point_labels[0] = remainder
    point_labels[selected] = range(1, remainder)
    for point, parent in enumerate(tree.parents):
        point_labels[point] = point_labels[point] or point_labels[parent]

    # Only voxels near a border between the coarse territories need their own query.
    box = get_nonzero_box(organ.array)
    part = organ.crop(box)
    grid = make_coarse_grid(part.grid, COARSE_VOXELS)
    positions = grid.get_positions()
    coarse = point_labels[search.query(positions)[1]]
    coarse *= ndimage.minimum_filter(coarse, 3) == ndimage.maximum_filter(coarse, 3)
    fine = resample_labels(Volume(coarse, grid.affine), part.grid).array * part.array
    is_border = part.array & (fine == 0)
    fine[is_border] = point_labels[search.query(part.grid.to_ras(np.argwhere(is_border)))[1]]
    labels = np.zeros(organ.array.shape, fine.dtype)
    labels[box] = fine
    names = [*(f"Territory {n}" for n in range(1, remainder)), "Remainder"]
    segments = tuple(replace(make_default_segment(n), name=name) for n, name in enumerate(names, 1))
    return Result(organ.with_array(labels), warnings=warnings, segments=segments)


def _trace_trees(
    vessels: Volume, roots: ArrayLike | None, progress: Progress
) -> tuple[list[Centreline], Volume, tuple[CodedWarning, ...]]:
    """Return each root's centreline, cropped labels that number the trees, and warnings."""
    mask = vessels.crop(get_nonzero_box(vessels.array, 1))
    if (voxel_count := np.count_nonzero(mask.array)) > MAX_TREE_VOXELS:
        raise InputError(
            f"vessels has {voxel_count:,} voxels, and the limit is {MAX_TREE_VOXELS:,}. "
            "Pass only the vessels, or crop or downsample them."
        )
    depth = mask.with_array(-compute_signed_distance(mask.array, mask.spacing, MAX_RADIUS_MM))
    components = label_components(mask.array, 26)[0]
    if roots is None:
        largest = np.bincount(components[mask.array]).argmax()
        root_indices = _find_thickest_end(depth.with_array(depth.array * (components == largest)))
    else:
        indices = np.argwhere(mask.array)
        root_indices = indices[
            snap_to_mask(mask.grid.to_ras(indices), roots, mask.spacing, "roots")
        ]
    labels = np.zeros(mask.array.shape, np.min_scalar_type(len(root_indices)))
    for component in np.unique(components[*root_indices.T]):
        numbers = np.flatnonzero(components[*root_indices.T] == component)
        part = depth.with_array(depth.array * (components == component))
        choice = _separate_trees(part, root_indices[numbers]) if len(numbers) > 1 else 0
        labels[part.array > 0] = numbers[choice] + 1
    trees = []
    for number, root in enumerate(root_indices, 1):
        progress(number / (len(root_indices) + 1))
        is_tree = labels == number
        if len(root_indices) > 1:
            is_tree = select_connected_components(is_tree, tuple(root), 26)
        trees.append(_trace_tree(depth.with_array(depth.array * is_tree), tuple(root)))
    omitted = 1 - np.count_nonzero(labels) / voxel_count
    text = f"{omitted:.0%} of the vessels' volume is connected to no root, and was omitted."
    warning = CodedWarning("vessels-disconnected", text)
    return trees, mask.with_array(labels), (warning,) if omitted > MAX_OMITTED_FRACTION else ()


def _find_thickest_end(depth: Volume) -> Array:
    """Return the (1, 3) index of the tip of the thickest terminal branch."""
    thickest = np.unravel_index(depth.array.argmax(), depth.array.shape)
    tree = _trace_tree(depth, tuple(map(int, thickest)))
    branches = [points for points in tree.split_branches() if points[-1] not in tree.parents]
    tip = max(branches, key=lambda points: np.median(tree.radii_mm[points]))[-1]
    # A root with one child is an end itself, and no branch is thicker.
    tip = 0 if np.count_nonzero(tree.parents == 0) < 2 else tip
    indices = np.argwhere(depth.array > 0)
    distances = np.linalg.norm(depth.grid.to_ras(indices) - tree.points_ras[tip], axis=1)
    return indices[[distances.argmin()]]


def _separate_trees(depth: Volume, roots: Array) -> Array:
    """Return for each voxel with a positive `depth` the index of its root."""
    tree = _trace_tree(depth, tuple(roots[0]))
    branches = tree.split_branches()
    point_branches, tangents = np.zeros(len(tree.parents), int), np.zeros_like(tree.points_ras)
    steps = tree.points_ras - tree.points_ras[tree.parents.clip(0)]
    for number, points in enumerate(branches):
        point_branches[points] = number
        steps[points[0]] = 0  # it leads from the parent's axis
        tangents[points] = ndimage.gaussian_filter1d(steps[points], TANGENT_SIGMA_POINTS, 0)
    tangents = normalise_vectors(tangents)

    # Branches are joined wherever their voxels touch, which restores the loops that tracing opens.
    graph, search = VoxelGraph.from_mask(depth.array > 0, depth.spacing), KDTree(tree.points_ras)
    nearest, radii = search.query(depth.grid.to_ras(graph.indices))[1], depth.array[depth.array > 0]
    ends = np.array([graph.first, graph.second])
    # The two halves of a vessel that crosses another join it at one junction, but do not touch.
    starts = np.array([points[0] for points in branches[1:]], int)
    junctions = KDTree(tree.points_ras[tree.parents[starts]])
    siblings = starts[junctions.query_pairs(2 * depth.spacing.max(), output_type="ndarray").T]
    contacts = np.c_[nearest[ends], siblings]
    sizes = np.r_[radii[ends].min(axis=0), tree.radii_mm[siblings].min(axis=0)]
    is_between = np.not_equal(*point_branches[contacts])
    contacts, sizes = contacts[:, is_between], sizes[is_between]
    sizes *= 1 + np.abs(np.prod(tangents[contacts], axis=0).sum(axis=1))
    pairs, edges = np.unique(np.sort(point_branches[contacts], 0), axis=1, return_inverse=True)
    weights = np.zeros(pairs.shape[1])
    np.maximum.at(weights, edges.ravel(), sizes**2)
    root_branches = point_branches[search.query(depth.grid.to_ras(roots))[1]]
    if len(set(root_branches)) < len(roots):
        raise InputError("Two of roots lie on one branch. Give one point for each tree.")
    costs = np.zeros((len(roots), len(branches)))
    costs[:, root_branches] = (1 + weights.sum()) * (1 - np.eye(len(roots)))
    solution = solve_potts(PottsEnergy(costs, pairs[0], pairs[1], weights))
    return solution.labels[point_branches[nearest]]
