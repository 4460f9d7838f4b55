"""Names of the main vein branches, from the segments that each one supplies or drains."""

import numpy as np

from energyseg.core.volume import Array, Volume, find_bounding_box
from energyseg.image.distance import compute_signed_distance
from energyseg.liver.anatomy.veins import HEPATIC, PORTAL
from energyseg.liver.findings import VeinBranch
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.solvers.geodesic.centrelines import Centreline, extract_centreline

MAX_RADIUS_MM = 16.0
PORTAL_TRUNK, CAVA = "portal trunk", "inferior vena cava"
COMMON_TRUNK, ACCESSORY_VEIN = "common trunk of the hepatic veins", "accessory hepatic vein"
PORTAL_TRIBUTARY = "tributary of the portal trunk"
# The branches of each portal vein, and the segments that they supply.
PORTAL_TERRITORIES: dict[str, dict[str, tuple[int, ...]]] = {
    PORTAL_TRUNK: {"right portal vein": (5, 6, 7, 8), "left portal vein": (1, 2, 3, 4)},
    "right portal vein": {
        "right anterior portal vein": (5, 8),
        "right posterior portal vein": (6, 7),
    },
    **{
        parent: {f"segment {SEGMENT_NAMES[n - 1]} portal branch": (n,) for n in numbers}
        for parent, numbers in {
            "left portal vein": (1, 2, 3, 4),
            "right anterior portal vein": (5, 8),
            "right posterior portal vein": (6, 7),
        }.items()
    },
}
# A portal branch takes a territory's name when this fraction of its supply goes there.
MIN_TERRITORY_FRACTION = 0.8
# A main hepatic vein has at least this much centreline inside the liver.
MIN_MAIN_VEIN_MM = 40.0
# Of a hepatic vein's territory: in segments II and III, again there, and in VI and VII.
MIN_LEFT_VEIN_FRACTION, MIN_COMMON_TRUNK_FRACTION, MIN_RIGHT_VEIN_FRACTION = 0.7, 0.15, 0.25
INTRAHEPATIC_ROOT_WEIGHT = 0.3
CAVA_OFFSET_WEIGHT, CAVA_INTRAHEPATIC_PENALTY_MM = 1.5, 30


def extract_vein_branches(veins: Volume, segments: Array) -> tuple[VeinBranch, ...]:
    """Return the branches of both trees. `segments` is on the grid of `veins`, 0 outside liver."""
    branches: list[VeinBranch] = []
    for label in (PORTAL, HEPATIC):
        box = find_bounding_box(veins.array == label, 1)
        if box is None:
            continue
        part = veins.crop(box)
        depth = -compute_signed_distance(part.array == label, part.spacing, MAX_RADIUS_MM)
        # Each root is the thickest point outside the liver: in the portal trunk, or in the cava.
        root = np.unravel_index(
            (depth * np.where(segments[box], INTRAHEPATIC_ROOT_WEIGHT, 1)).argmax(), depth.shape
        )
        tree = extract_centreline(part.with_array(depth), tuple(map(int, root)))
        point_segments = segments[*veins.grid.to_indices(tree.points_ras).round().astype(int).T]
        lengths_mm = tree.step_lengths_mm
        territories_mm = tree.sum_downstream(np.eye(9)[point_segments] * lengths_mm[:, None])
        is_cava = _find_cava(tree, point_segments) if label == HEPATIC else None
        branch_numbers: dict[int, int] = {}
        for points in tree.split_branches():
            parent = branch_numbers.get(int(tree.parents[points[0]]))
            territory_mm = territories_mm[points[0]]
            if parent is None:
                name = PORTAL_TRUNK if is_cava is None else CAVA
            elif is_cava is None:
                name = _classify_portal_branch(
                    branches[parent].name, territory_mm, territories_mm[0]
                )
            elif is_cava[points].mean() > 0.5 and branches[parent].name == CAVA:
                name = CAVA
            else:
                name = _classify_hepatic_branch(branches[parent].name, territory_mm)
            branch_numbers[points[-1]] = len(branches)
            polyline = points if parent is None else [tree.parents[points[0]], *points]
            radius_mm = float(np.median(tree.radii_mm[points]))
            length_mm = float(lengths_mm[points].sum())
            branches.append(
                VeinBranch(name, label, parent, length_mm, radius_mm, tree.points_ras[polyline])
            )
    return tuple(branches)


def _find_cava(tree: Centreline, point_segments: Array) -> Array:
    """Return the points on the paths from the root to the ends of the extrahepatic vein."""
    is_end = np.zeros(len(point_segments), bool)
    offsets = tree.points_ras - tree.points_ras[0]
    # The cava is nearly vertical, which excludes hepatic veins that reach the liver's surface.
    heights = [
        sign * offsets[:, 2] - CAVA_OFFSET_WEIGHT * np.hypot(*offsets[:, :2].T) for sign in (1, -1)
    ]
    is_end[
        [
            np.argmax(height - CAVA_INTRAHEPATIC_PENALTY_MM * (point_segments > 1))
            for height in heights
        ]
    ] = True
    return tree.sum_downstream(is_end) > 0


def _classify_portal_branch(parent_name: str, territory_mm: Array, whole_tree_mm: Array) -> str:
    if parent_name == PORTAL_TRUNK and not territory_mm[1:].any():
        return PORTAL_TRIBUTARY
    # Relative to each territory's whole tree, so that a small left lobe counts as much.
    supplies = {
        name: territory_mm[list(numbers)].sum() / (whole_tree_mm[list(numbers)].sum() + 1)
        for name, numbers in PORTAL_TERRITORIES.get(parent_name, {}).items()
    }
    for name, supply in supplies.items():
        if supply > MIN_TERRITORY_FRACTION * sum(supplies.values()):
            return _classify_portal_branch(name, territory_mm, whole_tree_mm)
    return parent_name


def _classify_hepatic_branch(parent_name: str, territory_mm: Array) -> str:
    if parent_name not in (CAVA, COMMON_TRUNK):
        return parent_name
    total_mm = territory_mm[1:].sum()
    if total_mm < MIN_MAIN_VEIN_MM:
        return ACCESSORY_VEIN if total_mm > 0 and parent_name == CAVA else parent_name
    # Each main vein runs between two sectors; only the outer ones identify it.
    left, right = territory_mm[[2, 3]].sum() / total_mm, territory_mm[[6, 7]].sum() / total_mm
    if left > MIN_LEFT_VEIN_FRACTION:
        return "left hepatic vein"
    if left > MIN_COMMON_TRUNK_FRACTION:
        return COMMON_TRUNK
    return "right hepatic vein" if right > MIN_RIGHT_VEIN_FRACTION else "middle hepatic vein"
