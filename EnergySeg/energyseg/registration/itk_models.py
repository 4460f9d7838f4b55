"""Rigid, affine, B-spline and demons registration on SimpleITK.

They start from the discrete model's affine fit. SimpleITK receives both images on one orthogonal
grid, in 2D for a slice, and estimates the residual transform.
"""

import math
from typing import Any

import numpy as np
import SimpleITK

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, Stop
from energyseg.core.volume import Array, Volume
from energyseg.image.orientation import make_orthogonal_grid
from energyseg.image.transform import Transform
from energyseg.registration import fields
from energyseg.registration.discrete import Level
from energyseg.registration.pyramid import MaskedImage, get_extent_mm

sitk: Any = SimpleITK  # it has no type annotations

MAX_VOXELS = 1.1e6
LEVEL_COUNT = 2
SAMPLE_COUNT = 20_000
HISTOGRAM_BINS = 50
LINEAR_ITERATIONS = 60
MIN_STEP_VOXELS = 0.005
BSPLINE_CELLS = 6
BSPLINE_ITERATIONS = 25
# Control points displaced by less than this cannot cause folding (Choi and Lee 2000).
BSPLINE_BOUND_CELLS = 0.4
DEMONS_ITERATIONS = 20
DEMONS_SIGMA_VOXELS = 1.5


def refine_transform(
    levels: list[Level],
    transform: Transform,
    model: str,
    metric: str,
    optimizer: str,
    progress: Progress,
) -> tuple[Transform, Stop]:
    """Return the transform, and the stop reason of the last level."""
    if model == "rigid":
        transform = _project_to_rigid(transform.matrix, levels[0])
    selected = [level for level in levels if math.prod(level.grid.shape) <= MAX_VOXELS]
    selected, has_converged = selected[-LEVEL_COUNT:], False
    for index, level in enumerate(selected):
        progress(index / len(selected))
        # Optimisers without parameter scales need a unit in which shifts and angles are alike.
        radius_mm = float(np.linalg.norm(get_extent_mm(level.grid))) / 4
        pair = _ImagePair(level, transform, 1 if optimizer == "gradient-descent" else radius_mm)
        if model in ("rigid", "affine"):
            matrix, has_converged = pair.fit_linear(model, metric, optimizer)
            transform = Transform(transform.matrix @ matrix)
            continue
        update, has_converged = pair.run_demons() if model == "demons" else pair.fit_bspline(metric)
        nodes = levels[-1].node_grid
        field = fields.compose_fields(
            fields.resample_field(update, nodes),
            fields.resample_field(transform.displacement, nodes),
        )
        transform = Transform(transform.matrix, fields.remove_folding(field))
    return transform, Stop.CONVERGED if has_converged else Stop.ITERATION_LIMIT


def _project_to_rigid(matrix: Array, level: Level) -> Transform:
    """Return the nearest rigid transform that maps the region's centroid as `matrix` does."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    centroid = level.grid.to_ras(np.argwhere(level.region).mean(axis=0))
    rigid = np.eye(4)
    rigid[:3, :3] = left @ right
    rigid[:3, 3] = (matrix - rigid)[:3] @ [*centroid, 1]
    return Transform(rigid)


def _set_optimiser(method: Any, name: str, voxel_size: float, parameter_count: int) -> int:
    """Select the optimiser of a linear transform, and return its iteration limit."""
    tolerance, limit = MIN_STEP_VOXELS * voxel_size, LINEAR_ITERATIONS
    if name == "gradient-descent":
        method.SetOptimizerAsRegularStepGradientDescent(
            learningRate=voxel_size / 2,
            minStep=tolerance,
            numberOfIterations=limit,
            relaxationFactor=0.6,
            gradientMagnitudeTolerance=0,
        )
        method.SetOptimizerScalesFromPhysicalShift()
    elif name == "conjugate-gradient":
        method.SetOptimizerAsConjugateGradientLineSearch(
            learningRate=1,
            numberOfIterations=limit,
            convergenceMinimumValue=1e-5,
            convergenceWindowSize=4,
            lineSearchUpperLimit=1,
            lineSearchMaximumIterations=8,
            estimateLearningRate=method.EachIteration,
            maximumStepSizeInPhysicalUnits=voxel_size / 2,
        )
        method.SetOptimizerScalesFromPhysicalShift()
    elif name == "l-bfgs":
        method.SetOptimizerAsLBFGS2(1e-5, limit, lineSearchMaximumEvaluations=12)
    elif name == "powell":
        method.SetOptimizerAsPowell(limit, 10, voxel_size / 2, tolerance, 1e-4)
    elif name == "nelder-mead":
        limit *= parameter_count
        method.SetOptimizerAsAmoeba(voxel_size, limit, tolerance, 1e-4)
    else:
        limit *= parameter_count
        method.SetOptimizerAsOnePlusOneEvolutionary(limit, tolerance, voxel_size / 2, seed=1)
    return limit


class _ImagePair:
    """A level as ITK images, in units of `unit_mm` from the first voxel along the grid's axes.

    Each model returns its transform in RAS, and whether its optimiser converged.
    """

    def __init__(self, level: Level, transform: Transform, unit_mm: float) -> None:
        self.unit_mm = unit_mm
        self.grid = grid = make_orthogonal_grid(level.grid) if level.grid.is_sheared else level.grid
        self.axes = np.flatnonzero(np.array(grid.shape) > 1)[::-1]
        self.directions = grid.directions[self.axes].T
        fixed, valid = level.fixed.sample(Transform(), grid)
        region = MaskedImage(level.fixed.image.with_array(level.region))
        valid &= region.sample(Transform(), grid)[0] > 0.5
        moving, covered = level.moving.sample(transform, grid)
        self.mask = valid & covered
        self.fixed, self.moving = self._to_itk(fixed), self._to_itk(moving)
        self.moving_mask = self._to_itk(covered.view(np.uint8))

    def fit_linear(self, model: str, metric: str, optimizer: str) -> tuple[Array, bool]:
        ndim = len(self.axes)
        euler = sitk.Euler3DTransform if ndim == 3 else sitk.Euler2DTransform
        transform = euler() if model == "rigid" else sitk.AffineTransform(ndim)
        centre = (self.grid.spacing * self.grid.shape / 2)[self.axes]
        transform.SetCenter((centre / self.unit_mm).tolist())
        method, voxel_size = self._create_method(metric), min(self.fixed.GetSpacing())
        parameter_count = transform.GetNumberOfParameters()
        max_iterations = _set_optimiser(method, optimizer, voxel_size, parameter_count)
        iteration_count = self._optimise(method, transform)
        change = np.reshape(transform.GetMatrix(), (ndim, ndim)) - np.eye(ndim)
        pivot = self.grid.affine[:3, 3] + self.directions @ centre
        matrix = np.zeros((4, 4))
        matrix[:3, :3] = self.directions @ change @ self.directions.T
        translation = self.unit_mm * self.directions @ transform.GetTranslation()
        matrix[:3, 3] = translation - matrix[:3, :3] @ pivot
        return matrix + np.eye(4), iteration_count < max_iterations

    def fit_bspline(self, metric: str) -> tuple[Volume, bool]:
        extent = (self.grid.spacing * self.grid.shape)[self.axes]
        cells = np.ceil(BSPLINE_CELLS * extent / extent.max()).astype(int)
        transform = sitk.BSplineTransformInitializer(self.fixed, cells.tolist())
        method, bound = self._create_method(metric), BSPLINE_BOUND_CELLS * (extent / cells).min()
        method.SetOptimizerAsLBFGSB(1e-9, BSPLINE_ITERATIONS, lowerBound=-bound, upperBound=bound)
        iteration_count = self._optimise(method, transform)
        to_field = sitk.TransformToDisplacementFieldFilter()
        to_field.SetReferenceImage(self.fixed)
        return self._to_field(to_field.Execute(transform)), iteration_count < BSPLINE_ITERATIONS

    def run_demons(self) -> tuple[Volume, bool]:
        method = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(DEMONS_ITERATIONS)
        method.SetStandardDeviations(DEMONS_SIGMA_VOXELS)
        # The filter takes no mask, but equal intensities exert no force.
        fixed, moving = map(sitk.GetArrayFromImage, (self.fixed, self.moving))
        masked = self._to_itk(np.where(self.mask.squeeze(), fixed, moving))
        field = self._to_field(method.Execute(masked, self.moving))
        return field, method.GetElapsedIterations() < DEMONS_ITERATIONS

    def _create_method(self, metric: str) -> Any:
        method = sitk.ImageRegistrationMethod()
        if metric == "mutual-information":
            method.SetMetricAsMattesMutualInformation(HISTOGRAM_BINS)
        elif metric == "correlation":
            method.SetMetricAsCorrelation()
        else:
            method.SetMetricAsMeanSquares()
        method.SetMetricFixedMask(self._to_itk(self.mask.view(np.uint8)))
        method.SetMetricMovingMask(self.moving_mask)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1.0, SAMPLE_COUNT / (int(self.mask.sum()) + 1)), 1)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetInterpolator(sitk.sitkLinear)
        # ITK's parallel reduction has no fixed order, so results would vary between runs.
        method.SetNumberOfWorkUnits(1)
        return method

    def _optimise(self, method: Any, transform: Any) -> int:
        """Update `transform` in place and return the iteration count."""
        method.SetInitialTransform(transform, inPlace=True)
        try:
            method.Execute(self.fixed, self.moving)
        except RuntimeError as error:
            raise InputError(
                "Alignment failed: the overlap has too few voxels, or is constant. "
                "Check both images, mask and moving_mask."
            ) from error
        return int(method.GetOptimizerIteration())

    def _to_itk(self, array: Array) -> Any:
        image = sitk.GetImageFromArray(array.squeeze())
        image.SetSpacing((self.grid.spacing[self.axes] / self.unit_mm).tolist())
        return image

    def _to_field(self, image: Any) -> Volume:
        vectors = sitk.GetArrayFromImage(image).reshape(*self.grid.shape, -1)
        displacements = np.einsum("ab,...b->a...", self.directions, vectors)
        return Volume(displacements.astype(np.float32), self.grid.affine)
