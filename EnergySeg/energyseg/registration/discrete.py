"""The default deformable model: an MRF over displacements, solved from coarse to fine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Grid, Volume, expand_box, find_bounding_box
from energyseg.image.resample import resample
from energyseg.image.transform import Transform
from energyseg.registration import fields, quadratic, similarity
from energyseg.registration.pyramid import (
    MaskedImage,
    dilate_with_cube,
    get_extent_mm,
    make_pyramid_grids,
    smooth_binomial,
)
from energyseg.registration.translation import find_translation

CELL_VOXELS = 4
# The search radius of each iteration, in voxels.
AFFINE_RADII = (3, 2, 2)
COARSEST_RADII = (3, 3, 2, 2, 2, 1)
INTERMEDIATE_RADII = (2, 2, 1, 1)
FINEST_RADII = (1, 1)
# The result counts as converged if the root mean square of the last update is below this.
TOLERANCE_VOXELS = 0.25
MAX_VOXELS = 3e6
MAX_MASKED_VOXELS = 1e6
MASK_MARGIN_FRACTION, MIN_MARGIN_VOXELS = 0.1, 8
# The boundary of the masked structure is its strongest feature, so both sides of it count.
MASK_DILATION_VOXELS = 2
MIN_SEARCH_AXIS_VOXELS = 4
MIN_CORRELATION_VOXELS = 10_000
# The data term has full weight from the first correlation; below the second, a level is skipped.
RELIABLE_CORRELATION, MIN_CORRELATION = 0.8, 0.1
# The strain between two scans of one subject. A larger one weakens the prior; the exponent is
# above 2 because the pilot fit, being regularised, underestimates it.
TYPICAL_STRAIN, STRAIN_EXPONENT, MAX_FLEXIBILITY = 0.13, 4, 8.0
# A large deformation also needs more iterations, which only the small levels can afford.
MAX_EXTRA_ITERATIONS, MAX_EXTRA_ITERATION_VOXELS = 3, 500_000
# A cell of a slice averages fewer samples, and the coarsest levels have too few cells.
SLICE_FLEXIBILITY = 0.35
MIN_SLICE_PIXELS = 1000


@dataclass(frozen=True)
class Level:
    """Both images at one resolution, and the region of the fixed one that is compared."""

    fixed: MaskedImage
    moving: MaskedImage
    region: Array

    @property
    def grid(self) -> Grid:
        return self.fixed.image.grid

    @cached_property
    def descriptors(self) -> Array:
        fraction = self.fixed.valid_fraction
        valid = np.ones(self.grid.shape, bool) if fraction is None else fraction.array > 0.5
        return self._describe(self.fixed.image.array, valid)

    @property
    def node_grid(self) -> Grid:
        return fields.make_node_grid(self.grid, np.full(3, CELL_VOXELS))

    def describe_moving(self, transform: Transform) -> Array:
        return self._describe(*self.moving.sample(transform, self.grid))

    def _describe(self, values: Array, valid: Array) -> Array:
        smoothed = smooth_binomial(values)
        return similarity.compute_descriptors(smoothed, valid, self.moving.suppress_texture)

    def correlate(self, moving: Array) -> tuple[float, int]:
        """Return the correlation with `moving` descriptors, and the overlap's voxel count."""
        covered = self.region & (self.descriptors > 0) & (moving > 0)
        step = max(1, int(np.cbrt(covered.size / MIN_CORRELATION_VOXELS)))
        samples = (array[::step, ::step, ::step] for array in (self.descriptors, moving, covered))
        return similarity.correlate_descriptors(*samples), int(np.count_nonzero(covered))

    def fit_cost_model(
        self, moving: Array, radius: int, weight: float = 1.0
    ) -> quadratic.QuadraticModel:
        costs = self.compute_costs(moving, radius, CELL_VOXELS)
        costs *= weight
        return quadratic.fit_quadratic_model(costs)

    def compute_costs(self, moving: Array, radius: int, cell_voxels: int) -> Array:
        fixed, is_searched = self.descriptors, np.array(self.grid.shape) >= MIN_SEARCH_AXIS_VOXELS
        # A voxel beside invalid ones has costs on one side only, which would bias it.
        invalid = np.pad((moving == 0) | (fixed == 0), 1, constant_values=True)
        excluded = dilate_with_cube(invalid, 1, tuple(np.flatnonzero(is_searched)))
        mask = self.region & ~excluded[1:-1, 1:-1, 1:-1]
        return similarity.compute_cost_volume(
            fixed, moving, mask, radius * is_searched, cell_voxels
        )


def build_pyramid(
    fixed: MaskedImage, moving: MaskedImage, mask: Volume | None
) -> tuple[list[Level], Transform]:
    """Return the levels from coarse to fine, and the best translation."""
    full_grid = fixed.image.grid
    box: tuple[slice, ...] = (slice(None),) * 3
    if mask is not None:
        mask = mask.crop(find_bounding_box(mask.array) or box)
        margin = MASK_MARGIN_FRACTION * np.linalg.norm(mask.spacing * mask.grid.shape) / np.sqrt(3)
        box = full_grid.get_enclosing_box(mask.grid)
        box = expand_box(
            box, np.maximum(margin / full_grid.spacing, MIN_MARGIN_VOXELS), full_grid.shape
        )
    max_voxels = MAX_VOXELS if mask is None else MAX_MASKED_VOXELS
    grids = make_pyramid_grids(full_grid.crop(box), max_voxels)[::-1]
    images, regions = [], []
    for grid in grids:
        fixed = fixed.resample_to(grid)
        images.append(fixed)
        mask = mask and resample(mask, grid, fill_value=0)
        region = np.ones(grid.shape, bool) if mask is None else mask.array > 0
        regions.append(dilate_with_cube(region, MASK_DILATION_VOXELS))
    if not regions[-1].any():
        raise InputError("The mask lies outside the fixed image. Check that they belong together.")
    spacings = [get_extent_mm(grid).max() / max(grid.shape) for grid in grids]
    moving = moving.coarsen(spacings[0])
    translation = find_translation(fixed, fixed.image.with_array(regions[-1]), moving)
    levels = []
    for image, region, spacing_mm in zip(images, regions, spacings, strict=True):
        levels.append(Level(image, moving, region))
        moving = moving.coarsen(spacing_mm)
    return levels[::-1], translation


def fit_affine(level: Level, transform: Transform) -> Transform:
    grid, nodes = level.grid, level.node_grid
    positions = grid.to_indices(nodes.get_positions())
    index_to_ras = grid.affine[:, [2, 1, 0, 3]]
    for radius in AFFINE_RADII:
        model, update = level.fit_cost_model(level.describe_moving(transform), radius), np.eye(4)
        update[:3] += quadratic.solve_affine_update(model, np.moveaxis(positions, -1, 0))
        matrix = transform.matrix @ index_to_ras @ update @ np.linalg.inv(index_to_ras)
        transform = Transform(matrix)
    return transform


def fit_deformation(
    levels: list[Level], transform: Transform, progress: Progress, flexibility: float | None = None
) -> tuple[Transform, Stop]:
    """The data term has unit weight, or `flexibility` times the reliability of each level."""
    update_voxels, weight = np.inf, 1.0
    radii: tuple[int, ...]
    for index, level in enumerate(levels):
        is_finest = level is levels[-1]
        radii = COARSEST_RADII if index == 0 else FINEST_RADII if is_finest else INTERMEDIATE_RADII
        if flexibility and index and level.region.size <= MAX_EXTRA_ITERATION_VOXELS:
            radii = (2,) * min(int(flexibility - 1), MAX_EXTRA_ITERATIONS) + radii
        field = fields.resample_field(transform.displacement, level.node_grid)
        for iteration, radius in enumerate(radii):
            progress((1 + iteration / len(radii)) * 2.0 ** (index - len(levels)))
            moving = level.describe_moving(Transform(transform.matrix, field))
            if flexibility is not None and iteration == 0:
                # No coarser level has been fitted to this level's detail.
                if (correlation := level.correlate(moving)[0]) < MIN_CORRELATION:
                    break
                weight = flexibility * min(1, correlation / RELIABLE_CORRELATION) ** 2
            model = level.fit_cost_model(moving, radius, weight)
            field, update_voxels = quadratic.update_field(field, model, level.grid)
        else:  # a skipped level leaves the transform unchanged
            transform = Transform(transform.matrix, fields.remove_folding(field))
    return transform, Stop.CONVERGED if update_voxels < TOLERANCE_VOXELS else Stop.ITERATION_LIMIT


def fit_adaptive_deformation(
    levels: list[Level], affine: Transform, progress: Progress
) -> tuple[Transform, Stop]:
    """Regularise more where the images agree less, and less if they differ much in shape."""
    if 1 in levels[0].grid.shape:
        # Slices also differ through their plane, so a mismatch is no evidence of deformation.
        useful = [level for level in levels if level.region.size >= MIN_SLICE_PIXELS]
        return fit_deformation(useful or levels[-1:], affine, progress, SLICE_FLEXIBILITY)
    pilot, _ = fit_deformation(levels[:1], affine, progress.start_stage(0, 0))
    assert pilot.displacement is not None
    strain = fields.compute_rms_strain(pilot.displacement)
    flexibility = (strain / TYPICAL_STRAIN) ** STRAIN_EXPONENT
    start = pilot if flexibility > 1 else affine
    return fit_deformation(levels, start, progress, min(max(flexibility, 1), MAX_FLEXIBILITY))
