"""A score from 0 to 1 that follows a transform's error, whatever the contrast of the images.

It is the product of three factors: how near the transform is to each block's best match, the gain
in correlation over mirrored images, and whether the correlation justifies the strain.
"""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Grid
from energyseg.image.resample import resample
from energyseg.image.transform import Transform
from energyseg.registration import discrete, fields, pose
from energyseg.registration.alignment import Alignment, evaluate_alignment
from energyseg.registration.discrete import Level
from energyseg.registration.pyramid import compute_isotropic_spacing
from energyseg.registration.translation import MAX_CORRELATION, MIN_OVERLAP

MIN_QUALITY, WARNING_QUALITY = 0.2, 0.5
# By the number of axes: the voxels in the scored region, a block's side and its search radius.
VOXEL_COUNTS, BLOCK_VOXELS, SEARCH_RADII = {2: 10_000, 3: 100_000}, {2: 16, 3: 8}, {2: 4, 3: 2}
# A field can fit noise at smaller scales, so it is scored without them.
SMOOTHING_VOXELS = 12
# A symmetric object matches its mirror image, but chance reaches neither this correlation nor,
# over many blocks, this nearness.
MAX_CHANCE_CORRELATION, NEARNESS_RANGE, MIN_BLOCK_COUNT = 0.7, (0.7, 0.85), 20
# Chance matches are stronger at small overlaps, so mirror images need this much of the actual one.
OVERLAP_TOLERANCE = 0.8
# Gains in Fisher's z over a whole region: chance explains the first, and cannot explain the second.
GAIN_RANGE = (0.01, 0.09)
# A high chance level comes from a few long edges, so it also varies more.
CHANCE_MARGIN = 1.1
# The quality halves where the strain per axis times (1 - correlation) ** 2 reaches this.
MAX_UNSUPPORTED_STRAIN = 0.09


@dataclass(frozen=True)
class _Match:
    """The agreement of `count` voxels under a smoothed transform."""

    nearness: float
    correlation: float
    count: int
    strain: float


def assess_transform(
    levels: list[Level], transform: Transform, grid: Grid, progress: Progress
) -> Alignment:
    """Measure quality and overlap, and extend the displacement field over the fixed `grid`."""
    level = _make_scoring_level(levels)
    match, ndim = _measure_match(level, transform), _count_axes(level)
    significance = _compute_significance(levels, level, transform, match, progress)
    unsupported_strain = match.strain / ndim * (1 - match.correlation) ** 2
    regularity = 1 / (1 + (unsupported_strain / MAX_UNSUPPORTED_STRAIN) ** 4)
    quality = float(max(0, match.nearness) * significance * regularity)
    alignment = replace(evaluate_alignment([level], transform, grid, 0), quality=quality)
    if alignment.failed or quality >= MIN_QUALITY:
        return alignment
    return replace(
        alignment,
        failure="Alignment failed: the images don't seem to show the same anatomy, or the model "
        f"can't match them (quality {quality:.2f}, minimum {MIN_QUALITY}).",
    )


def _compute_significance(
    levels: list[Level], level: Level, transform: Transform, match: _Match, progress: Progress
) -> float:
    """Return 0 if chance explains `match`, and 1 if it cannot."""
    ndim = _count_axes(level)

    def compute_z(correlation: float, count: int) -> float:
        return np.arctanh(min(correlation, MAX_CORRELATION)) * np.sqrt(
            min(1, count / VOXEL_COUNTS[ndim])
        )

    has_many_blocks = match.count >= MIN_BLOCK_COUNT * BLOCK_VOXELS[ndim] ** ndim
    by_nearness = float(np.interp(match.nearness, NEARNESS_RANGE, (0, 1))) if has_many_blocks else 0
    z = compute_z(match.correlation, match.count)
    chance = compute_z(MAX_CHANCE_CORRELATION, match.count)
    if by_nearness < 1 and z - chance < GAIN_RANGE[1]:
        fits = _fit_mirrored(levels, level, transform, match.count, progress)
        mirrored = [_measure_match(level, fit) for fit in fits]
        if scores := sorted(compute_z(item.correlation, item.count) for item in mirrored):
            # The upper half, since the actual pose was also the best of several.
            chance = np.clip(CHANCE_MARGIN * np.mean(scores[len(scores) // 2 :]), 0, chance)
    return max(by_nearness, float(np.interp(z - chance, GAIN_RANGE, (0, 1))))


def _count_axes(level: Level) -> int:
    return 3 - level.grid.shape.count(1)


def _measure_match(level: Level, transform: Transform) -> _Match:
    smoothed, strain = _smooth_transform(transform, level.grid)
    descriptors, ndim = level.describe_moving(smoothed), _count_axes(level)
    costs = level.compute_costs(descriptors, SEARCH_RADII[ndim], BLOCK_VOXELS[ndim])
    costs = costs.reshape(-1, costs[0, 0, 0].size)
    # Costs are relative to the zero shift, so a block's ratio is 1 at its optimum and 0 by chance.
    advantages = costs.mean(axis=0)
    depths = (advantages - costs.min(axis=0)).clip(1e-12)
    nearness = np.average((advantages / depths).clip(-1, 1), weights=np.sqrt(depths))
    return _Match(float(nearness), *level.correlate(descriptors), strain)


def _make_scoring_level(levels: list[Level]) -> Level:
    """Return a level of a constant size, so that scores do not depend on the pyramid's steps."""
    finest = levels[-1].region
    count = min(finest.size, VOXEL_COUNTS[_count_axes(levels[-1])] / levels[0].region.mean())
    level = next(item for item in levels if item.region.size >= count)
    spacing_mm = compute_isotropic_spacing(level.grid, count)
    grid = level.grid.with_spacing(spacing_mm)
    region = resample(level.fixed.image.with_array(level.region), grid).array > 0.5
    return Level(level.fixed.resample_to(grid), level.moving.coarsen(spacing_mm), region)


def _smooth_transform(transform: Transform, grid: Grid) -> tuple[Transform, float]:
    """Smooth the non-linear part of the field; also return the strain of that part before."""
    if (field := transform.displacement) is None:
        return transform, 0.0
    basis = np.vstack([np.indices(field.grid.shape).reshape(3, -1), np.ones(field.array[0].size)])
    moments = field.array.reshape(3, -1) @ basis.T
    linear = (moments @ np.linalg.pinv(basis @ basis.T) @ basis).reshape(field.array.shape)
    residual = field.with_array((field.array - linear).astype(np.float32))
    cells = field.grid.with_spacing(SMOOTHING_VOXELS * grid.min_spacing_mm)
    smoothed = fields.resample_field(fields.resample_field(residual, cells), field.grid)
    field = field.with_array((smoothed.array + linear).astype(np.float32))
    return Transform(transform.matrix, field), fields.compute_rms_strain(residual)


def _fit_mirrored(
    levels: list[Level], scoring_level: Level, transform: Transform, count: int, progress: Progress
) -> list[Transform]:
    """Register mirror images at an overlap of about `count` voxels, as a measure of chance."""
    grid, fits = scoring_level.grid, []
    if 1 in grid.shape:
        # One search in each quadrant.
        rotations = pose.list_planar_rotations(grid)
        quadrants = np.roll(rotations, len(rotations) // 8, axis=0).reshape(4, -1, 3, 3)
        mirrors = quadrants @ _make_reflection(grid.directions[np.argmax(grid.shape)])
    else:
        # Not left to right, where anatomy is often symmetric.
        mirrors = np.array([[_make_reflection(axis)] for axis in np.eye(3)[1:]])
    left, _, right = np.linalg.svd(transform.matrix[:3, :3])
    min_overlap = max(MIN_OVERLAP, OVERLAP_TOLERANCE * count / max(1, scoring_level.region.sum()))
    coarse = [item for item in levels if item.region.size <= 3 * scoring_level.region.size]
    # The moving image may be too large to search at a useful resolution.
    with contextlib.suppress(InputError):
        for index, matrices in enumerate(left @ right @ mirrors):
            stage = progress.start_stage(index / len(mirrors), (index + 1) / len(mirrors))
            matches = pose.iter_poses(pose.select_level(levels), matrices, min_overlap)
            fit = pose.refine_pose(levels, max(matches, key=lambda match: match[0])[1])[0]
            if transform.displacement is not None:
                fit, _ = discrete.fit_adaptive_deformation(coarse or levels[:1], fit, stage)
            fits.append(fit)
    return fits


def _make_reflection(normal: Array) -> Array:
    return np.eye(3) - 2 * np.outer(normal, normal)
