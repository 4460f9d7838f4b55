"""Samples a fitted implicit function as labels and a mesh."""

from collections.abc import Callable

import numpy as np
from skimage.measure import marching_cubes

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.resample import resample
from energyseg.image.statistics import subsample
from energyseg.methods.result import Result
from energyseg.segment.level_set.refinement import refine_contour
from energyseg.segment.surfaces.implicit import fit_implicit_function
from energyseg.segment.surfaces.superquadric import fit_superquadric
from energyseg.solvers.box_expansion import find_touched_faces

MIN_POINTS, MAX_SUPERQUADRIC_POINTS = 6, 1000
# The points' smallest standard deviation must be this fraction of their largest.
MIN_THICKNESS_RATIO = 0.02
SAMPLE_COUNT = 30_000
# The margins that are tried around the points, as fractions of their longest extent.
MARGIN_FRACTIONS = (0.12, 0.5)
# The level set's radius and area weight as multiples of max_shift, and its penalty at max_shift.
RADIUS_RATIO, SMOOTHNESS_RATIO, DISTANCE_PENALTY = 3.0, 0.15, 0.7
ITERATIONS, TOLERANCE = 10, 0.03
OPEN_WARNING = CodedWarning(
    "surface-truncated", "The surface does not close on every side. Add points where it is flat."
)


def solve_surface(
    image: Volume, points: Array, model: str, max_shift_mm: float, progress: Progress
) -> Result:
    stds = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    if len(np.unique(points, axis=0)) < MIN_POINTS or stds[2] <= MIN_THICKNESS_RATIO * stds[0]:
        raise InputError(
            f"A surface needs at least {MIN_POINTS} distinct points that are not in one plane. "
            "Add points in another slice view, or use snake for a planar curve."
        )
    estimates = {}
    function: Callable[[Array], Array]
    if model == "superquadric":
        shape = fit_superquadric(subsample(points, MAX_SUPERQUADRIC_POINTS))
        names = "Semi-axis x (mm)", "Semi-axis y (mm)", "Semi-axis z (mm)"
        estimates = dict(zip(names, shape.radii.tolist(), strict=True))
        estimates |= dict(zip(("Exponent 1", "Exponent 2"), shape.exponents.tolist(), strict=True))
        function = shape.compute_distances
    else:
        function = fit_implicit_function(points)
    progress(0.3)
    field = _sample_function(function, points, image.grid, max_shift_mm)
    warnings = (OPEN_WARNING,) if find_touched_faces(field.array < 0).any() else ()
    labels, box = np.zeros(image.array.shape, np.uint8), image.grid.get_inscribed_box(field.grid)
    energies: tuple[float, ...] = ()
    stop = Stop.CONVERGED
    if labels[box].size:
        distance = resample(field, image.grid.crop(box))
        if max_shift_mm:
            solution = refine_contour(
                image.crop(box),
                distance,
                radius_mm=RADIUS_RATIO * max_shift_mm,
                smoothness_mm=SMOOTHNESS_RATIO * max_shift_mm,
                max_shift_mm=max_shift_mm,
                distance_penalty=DISTANCE_PENALTY / max_shift_mm,
                iterations=ITERATIONS,
                tolerance=TOLERANCE,
                progress=progress.start_stage(0.6, 1),
            )
            field = distance = distance.with_array(solution.phi)
            stop, energies = solution.stop, solution.energies
        labels[box] = distance.array < 0
    if not labels.any():
        raise InputError(
            "The surface encloses no voxel. Check that points are RAS mm on this scan."
        )
    vertices, triangles = extract_zero_level(field)
    return Result(
        image.with_array(labels),
        energies,
        stop,
        warnings,
        points=vertices,
        triangles=triangles,
        found=estimates,
    )


def extract_zero_level(field: Volume) -> tuple[Array, Array]:
    """Return the RAS vertices and the outward triangles of the closed surface of `field` < 0."""
    # Values of exactly 0 would give degenerate triangles.
    margin = 1e-3 * field.spacing.min()
    values = np.where(np.abs(field.array) < margin, margin, field.array)
    padded = np.pad(values, 1, constant_values=np.abs(values).max())
    indices, triangles, _, _ = marching_cubes(padded, 0, method="lorensen")
    is_mirrored = np.linalg.det(field.grid.steps) < 0
    return field.grid.to_ras(indices - 1), triangles[:, :: -1 if is_mirrored else 1].astype(int)


def _sample_function(
    function: Callable[[Array], Array], points: Array, image_grid: Grid, extra_mm: float
) -> Volume:
    """Sample on a grid that is parallel to `image_grid`, and contains the surface if it closes."""
    coordinates = points @ image_grid.directions.T
    extent = np.ptp(coordinates, axis=0)
    for fraction in MARGIN_FRACTIONS:
        margin_mm = fraction * extent.max() + extra_mm
        spacing_mm = np.cbrt(np.prod(extent + 2 * margin_mm) / SAMPLE_COUNT)
        grid = Grid.from_steps(
            np.ceil((extent + 2 * margin_mm) / spacing_mm).astype(int) + 1,
            image_grid.directions * spacing_mm,
            (coordinates.min(axis=0) - margin_mm) @ image_grid.directions,
        )
        values = function(grid.get_positions().reshape(-1, 3)).reshape(grid.shape)
        if not find_touched_faces(values < 0).any():
            break
    return Volume(values.astype(np.float32), grid.affine)
