"""The implementation of `register`: model dispatch, warping and warnings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Grid, Volume
from energyseg.image.transform import Transform
from energyseg.methods.result import Result
from energyseg.registration import discrete, fields
from energyseg.registration.alignment import Alignment, initialise_registration
from energyseg.registration.pose import find_pose
from energyseg.registration.pyramid import MaskedImage
from energyseg.registration.quality import WARNING_QUALITY, assess_transform

WARNING_UNCOVERED_FRACTION = 0.05


def solve_registration(
    fixed: Volume,
    moving: Volume,
    mask: Volume | None,
    moving_mask: Volume | None,
    fixed_points: ArrayLike | None,
    moving_points: ArrayLike | None,
    model: str,
    metric: str,
    optimizer: str,
    keep_failed: bool,
    progress: Progress,
) -> Result:
    _check_inputs(model, mask, moving_mask, fixed_points, moving_points)
    stage = progress.start_stage(0, 0.2, "Aligning")
    failure, estimates = "", {}
    levels, translation = build_levels(
        fixed, moving, mask, None if model == "surface" else moving_mask
    )
    if model == "landmarks":
        from energyseg.registration.landmarks import fit_thin_plate_spline  # slow to import

        transform, stop = fit_thin_plate_spline(fixed_points, moving_points, fixed.grid), Stop.EXACT
    elif model == "surface":
        # Slow to import.
        from energyseg.registration.surface import fit_points_to_surface, sample_surface

        assert mask is not None
        points = sample_surface(moving_mask, "moving_mask") if moving_mask else moving_points
        transform, distance_mm, failure = fit_points_to_surface(mask, np.asarray(points))
        estimates["surface_distance_mm"] = distance_mm
        stop = Stop.CONVERGED
    else:
        affine = find_pose(levels, translation, stage)
        stage = progress.start_stage(0.2, 0.7, "Aligning")
        if model == "discrete":
            transform, stop = discrete.fit_adaptive_deformation(levels, affine, stage)
        else:
            from energyseg.registration.itk_models import refine_transform  # imports SimpleITK

            transform, stop = refine_transform(levels, affine, model, metric, optimizer, stage)
    stage = progress.start_stage(0.7, 0.8, "Checking")
    alignment = assess_transform(levels, transform, fixed.grid, stage)
    # Points and surfaces are used where the images themselves can't be compared.
    if model not in ("landmarks", "surface"):
        failure = alignment.failure
    if failure and not keep_failed:
        raise InputError(
            f"{failure} Check both images, pass a mask or landmarks, or enable keep-failed to "
            "inspect the result."
        )
    alignment = replace(alignment, failure=failure or alignment.failure)
    progress.start_stage(0.8, 1, "Warping")
    warped, uncovered_fraction = warp_image(alignment.transform, moving, fixed.grid)
    progress(1)
    return Result(
        warped,
        stop=stop,
        warnings=tuple(_iter_warnings(alignment, model == "landmarks", uncovered_fraction)),
        transform=alignment.transform,
        quality=alignment.quality,
        found=estimates,
    )


def build_levels(
    fixed: Volume, moving: Volume, mask: Volume | None = None, moving_mask: Volume | None = None
) -> tuple[list[discrete.Level], Transform]:
    """Return the pyramid and the initial translation."""
    masked = MaskedImage.from_volume(moving, moving_mask)
    # The patches of a slice have too few samples to average out texture.
    return initialise_registration(
        fixed, replace(masked, suppress_texture=1 in fixed.grid.shape), mask
    )


def _check_inputs(
    model: str,
    mask: Volume | None,
    moving_mask: Volume | None,
    fixed_points: ArrayLike | None,
    moving_points: ArrayLike | None,
) -> None:
    if model == "surface":
        has_one_source = (moving_mask is None) != (moving_points is None)
        if mask is None or fixed_points is not None or not has_one_source:
            raise InputError(
                "The surface model needs mask and either moving_mask or moving_points, "
                "and takes no fixed_points."
            )
    elif model != "landmarks" and (fixed_points is not None or moving_points is not None):
        raise InputError(
            f"Only the landmarks model uses pairs of points, and model is {model!r}. "
            "Select that model, or omit fixed_points and moving_points."
        )


def warp_image(transform: Transform, moving: Volume, grid: Grid) -> tuple[Volume, float]:
    """Also return the uncovered fraction. It is set to the minimum, as ITK reads NaN as 0 HU."""
    values = transform.warp(moving, grid).array
    uncovered = ~np.isfinite(values)
    is_integer = moving.array.dtype.kind != "f"
    minimum = moving.array.min() if is_integer else moving.array[np.isfinite(moving.array)].min()
    np.copyto(values, minimum, where=uncovered, casting="unsafe")
    if is_integer:
        values = np.rint(values, out=values).astype(moving.array.dtype)
    return Volume(values, grid.affine), np.count_nonzero(uncovered) / uncovered.size


def _iter_warnings(
    alignment: Alignment, uses_landmarks: bool, uncovered_fraction: float
) -> Iterator[CodedWarning]:
    if alignment.failed:
        yield CodedWarning("registration-failed", alignment.failure)
    elif alignment.quality < WARNING_QUALITY:
        yield CodedWarning(
            "low-registration-quality",
            f"The images agree only partly (quality {alignment.quality:.2f}). Check the overlay.",
        )
    field = alignment.transform.displacement
    if uses_landmarks and field is not None and fields.compute_min_jacobians(field).min() <= 0:
        yield CodedWarning(
            "folded-transform",
            "The transform folds. Check that fixed_points and moving_points are in the same order.",
        )
    if uncovered_fraction > WARNING_UNCOVERED_FRACTION:
        yield CodedWarning(
            "incomplete-overlap",
            f"The moving image doesn't cover {uncovered_fraction:.0%} of the fixed image. "
            "Those voxels are set to its minimum value.",
        )
