"""The shape of a liver and its lesions: wedges, cuts and margins."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.interpolate import RBFInterpolator
from scipy.spatial import ConvexHull, KDTree

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Box, Grid, Volume, expand_box, find_bounding_box
from energyseg.image.morphology import close_mask, dilate_mask, fill_holes
from energyseg.image.orientation import remove_shear, restore_shear
from energyseg.image.resample import resample, resample_labels
from energyseg.liver.findings import LIVER_LABEL
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.planning.kernels import find_shared_faces
from energyseg.liver.planning.plan import Cut, Wedge
from energyseg.liver.planning.summary import REMNANT, RESECTED, LesionMargin
from energyseg.solvers.snake.mesh import Mesh

COARSE_SPACING_MM = 4.0
# A wedge does not open into a fissure or a vein's groove that a ball of this radius cannot enter.
ACCESS_RADIUS_MM = 12.0
# Just inside the centres of a voxel's faces.
_HULL_OFFSETS = 0.49 * np.r_[np.eye(3), -np.eye(3)]


class LesionSurface:
    """The centres of a lesion's outer faces, and the corners of its convex hull."""

    def __init__(self, mask: Array, box: Box, grid: Grid) -> None:
        padded, origin = np.pad(mask, 1), np.array([side.start for side in box]) - 1
        faces = find_shared_faces(padded, ~padded)
        self.faces = KDTree(grid.to_ras(faces + origin), balanced_tree=False)
        self.centre_ras = self.faces.data.mean(axis=0)
        self.radius_mm = np.linalg.norm(self.faces.data - self.centre_ras, axis=1).max()
        indices = np.argwhere(padded & ~ndimage.binary_erosion(padded)) + origin
        if np.linalg.matrix_rank(indices - indices[0]) == 3:
            indices = indices[ConvexHull(indices).vertices]
        self.hull_indices = indices

    def measure_distance(self, points: KDTree, min_mm: float) -> float:
        """Return the least distance in mm to one of `points`, or `min_mm` if that is greater."""
        bound_mm = self.faces.query(points.data[points.query(self.centre_ras)[1]])[0]
        nearby = points.data[points.query_ball_point(self.centre_ras, self.radius_mm + bound_mm)]
        # A subset first gives a tight bound, which prunes the search of all points.
        for subset in (nearby[::50], nearby):
            if bound_mm > min_mm:
                distances_mm = self.faces.query(subset, distance_upper_bound=bound_mm)[0]
                bound_mm = distances_mm.min(initial=bound_mm)
        return max(float(bound_mm), min_mm)


class LiverGeometry:
    """All arrays lie on `grid`: that of the scan, cropped to the liver."""

    def __init__(self, structures: Volume, couinaud: Volume, segment_iva_ml: float) -> None:
        box = find_bounding_box(structures.array)
        if box is None or not (structures.array[box] == LIVER_LABEL).any():
            raise InputError("structures has no liver (label 1), so there is nothing to plan.")
        self._scan_grid, self.grid = structures.grid, structures.grid.crop(box)
        self.structures = np.ascontiguousarray(structures.array[box], np.uint16)
        self.liver, self._tumour = self.structures > 0, self.structures > LIVER_LABEL
        self.strides = np.maximum(np.round(COARSE_SPACING_MM / self.grid.spacing), 1).astype(int)
        # `array[sampling]` lies on the coarse grid, which extends one step past the last voxel.
        self.sampling = tuple(slice(None, None, stride) for stride in self.strides)
        self.coarse_grid = Grid.from_steps(
            (np.array(self.grid.shape) - 1) // self.strides + 2,
            self.grid.steps * self.strides[:, None],
            self.grid.to_ras([0, 0, 0]),
        )
        self.coarse_ras = self.coarse_grid.get_positions()
        self.parts = self._label_parts(couinaud, segment_iva_ml)
        self._lesions = {
            label - LIVER_LABEL: LesionSurface(self.structures[box] == label, box, self.grid)
            for label, box in enumerate(ndimage.find_objects(self.structures), 1)
            if box and label > LIVER_LABEL
        }

    def _label_parts(self, couinaud: Volume, segment_iva_ml: float) -> Volume:
        segments = resample_labels(couinaud, self.grid).array * self.liver
        if not 0 < (max_label := segments.max()) <= len(SEGMENT_NAMES):
            raise InputError(
                "couinaud must contain the segments 1 to 8 inside the liver, but its highest "
                f"label there is {max_label}."
            )
        segments = segments.astype(np.uint8, copy=False)
        parts = segments + (segments > 4)
        indices = np.unravel_index(np.flatnonzero(segments == 4), segments.shape)
        depths_mm = (-self.grid.steps[:, 2] @ indices).round(6)
        levels_mm, counts = np.unique(depths_mm, return_counts=True)
        volumes_ml = np.r_[0, counts.cumsum()] * self.grid.voxel_ml
        plane_mm = np.r_[-np.inf, levels_mm][np.abs(volumes_ml - segment_iva_ml).argmin()]
        parts[indices] = np.where(depths_mm <= plane_mm, 4, 5)
        # Liver that a supplied segment map omits belongs to the nearest segment.
        if (is_missing := self.liver & (parts == 0)).any():
            nearest = ndimage.distance_transform_edt(parts == 0, self.grid.spacing, False, True)
            parts[is_missing] = parts[*nearest[:, is_missing]]
        return Volume(np.ascontiguousarray(parts), self.grid.affine)

    @cached_property
    def _exterior_ras(self) -> Array:
        """The coarse points just outside the liver. The edge of the scan is no surface."""
        spacing = self.coarse_grid.spacing
        padding = int(ACCESS_RADIUS_MM / spacing.min()) + 2
        liver = np.pad(self.liver[self.sampling], padding)
        envelope = fill_holes(close_mask(liver, spacing, ACCESS_RADIUS_MM))
        shell = ndimage.binary_dilation(envelope) & ~envelope
        points = self.coarse_grid.to_ras(np.argwhere(shell) - padding)
        indices = self._scan_grid.to_indices(points).round()
        is_scanned = ((indices >= 0) & (indices < self._scan_grid.shape)).all(axis=1)
        return points[is_scanned] if is_scanned.any() else points

    def _find_exit_path(self, centre_ras: Array) -> Array:
        """Return the RAS displacement from a point to just beyond the nearest surface."""
        offsets = self._exterior_ras - centre_ras
        distances_mm = np.linalg.norm(offsets, axis=1).clip(1e-6)
        directions, nearest = offsets / distances_mm[:, None], distances_mm.argmin()
        length_mm = distances_mm[nearest] + COARSE_SPACING_MM
        # The mean over a patch of the surface removes the coarse grid's aliasing.
        weights = (length_mm - distances_mm).clip(0) * (directions @ directions[nearest] > 0.5)
        direction = weights @ directions
        return length_mm * direction / max(np.linalg.norm(direction), 1e-6)

    def build_wedge(self, wedge: Wedge) -> Volume:
        """Return the wedge's region, on a crop of `grid` and not restricted to the liver."""
        to_indices, corners = np.linalg.inv(self.grid.steps), []
        for number in wedge.lesions:
            if (lesion := self._lesions.get(number)) is None:
                numbers = ", ".join(map(str, self._lesions)) or "none"
                raise InputError(f"A wedge names lesion {number}, but the lesions are: {numbers}.")
            path = self._find_exit_path(lesion.centre_ras) @ to_indices
            corners += [lesion.hull_indices, lesion.hull_indices + path]
        hull = ConvexHull((np.concatenate(corners)[:, None] + _HULL_OFFSETS).reshape(-1, 3))
        limits = np.array([hull.min_bound, hull.max_bound + 1]).astype(int).tolist()
        margin_voxels = wedge.margin_mm * np.linalg.norm(to_indices, axis=0) + 1
        box = expand_box(tuple(map(slice, *limits)), margin_voxels, self.grid.shape)
        grid, origin = self.grid.crop(box), [side.start for side in box]

        a, b, c = hull.points[hull.simplices.T]
        is_inward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(axis=1) < 0
        triangles = np.where(is_inward[:, None], hull.simplices[:, ::-1], hull.simplices)
        core = Mesh(hull.points - origin, triangles.astype(np.int64)).rasterise(grid.shape)
        orthogonal = remove_shear(Volume(core, grid.affine), 0)
        region = orthogonal.with_array(
            dilate_mask(orthogonal.array, orthogonal.spacing, wedge.margin_mm)
        )
        return restore_shear(region, grid) if grid.is_sheared else region

    def build_cut(self, cut: Cut) -> Volume:
        """Return the liver on the resected side."""
        centre = np.mean(cut.points_ras, axis=0)
        axes = np.linalg.svd(cut.points_ras - centre)[2].T
        points, samples = (cut.points_ras - centre) @ axes, (self.coarse_ras - centre) @ axes
        heights = samples[..., 2]
        if len(points) > 3:
            # The slight smoothing admits coincident points.
            surface = RBFInterpolator(points[:, :2], points[:, 2], smoothing=1e-2)
            heights = heights - surface(samples[..., :2].reshape(-1, 2)).reshape(heights.shape)
        side = resample(Volume(heights, self.coarse_grid.affine), self.grid).array > 0
        side &= self.liver
        other_side = side ^ self.liver
        # More tumour, and then a smaller volume, ranks higher.
        ranks = [
            (np.count_nonzero(mask & self._tumour), -np.count_nonzero(mask))
            for mask in (side, other_side)
        ]
        if not (side.any() and other_side.any()):
            raise InputError("A cut does not cross the liver. Move its points, which are RAS mm.")
        return Volume(side if (ranks[0] > ranks[1]) != cut.flip else other_side, self.grid.affine)

    def measure_margins(
        self, labels: Array, counts: Array, wedges: Sequence[Wedge]
    ) -> tuple[LesionMargin, ...]:
        """`labels` and `counts` are those of `label_voxels`."""
        surface = None
        if counts[LIVER_LABEL + 1 :, 0].any():
            faces = self.grid.to_ras(find_shared_faces(labels == RESECTED, labels >= REMNANT))
            surface = KDTree(faces, 64, False, balanced_tree=False) if len(faces) else None
        margins = []
        for number, lesion in self._lesions.items():
            resected_count, *left_counts = counts[LIVER_LABEL + number].tolist()
            margin_mm = 0.0 if resected_count and any(left_counts) else None
            if surface is not None and not any(left_counts):
                # A wedge's surface is exact; its voxels deviate from it by half their size.
                planned_mm = [wedge.margin_mm for wedge in wedges if number in wedge.lesions]
                margin_mm = lesion.measure_distance(surface, max(planned_mm, default=0.0))
            margins.append(LesionMargin(number, sum(left_counts) * self.grid.voxel_ml, margin_mm))
        return tuple(margins)
