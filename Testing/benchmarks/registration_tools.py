"""`register` and its peers. Each returns a `Transform` and the CPU seconds of the fit alone."""

import contextlib
import io
import time

import numpy as np
import SimpleITK as sitk

import energyseg as es
from energyseg.image.resample import resample

# The default grid of 8 mm suits voxels of 1 mm; these volumes are downsampled.
ELASTIX_GRID_VOXELS = 8


def run_energyseg(fixed, moving):
    start = time.process_time()
    transform = es.register(fixed, moving, keep_failed=True).transform
    return transform, time.process_time() - start


def run_elastix(fixed, moving):
    """The default affine and B-spline stages, from the images' centres."""
    import itk

    stages = itk.ParameterObject.New()
    for name in ("affine", "bspline"):
        stages.AddParameterMap(stages.GetDefaultParameterMap(name))
    grid_mm = ELASTIX_GRID_VOXELS * fixed.grid.min_spacing_mm
    stages.SetParameter(1, "FinalGridSpacingInPhysicalUnits", str(grid_mm))
    moving, matrix = _centre_on_grid(moving, fixed.grid)
    images = [itk.image_from_array(np.float32(v.array.squeeze())) for v in (fixed, moving)]
    ndim = images[0].ndim
    for image in images:
        image.SetSpacing(fixed.spacing[::-1][:ndim].tolist())
    elastix = itk.ElastixRegistrationMethod.New(*images, parameter_object=stages)
    elastix.SetLogToConsole(False)
    start = time.process_time()
    elastix.Update()
    seconds = time.process_time() - start
    transform, nodes = elastix.GetCombinationTransform(), _make_node_grid(fixed.grid)
    indices = fixed.grid.to_indices(nodes.to_ras(np.indices(nodes.shape).reshape(3, -1).T))
    points = (indices * fixed.spacing)[:, ::-1][:, :ndim]
    shifts = [list(transform.TransformPoint(point)) for point in points.tolist()] - points
    return _make_transform(matrix, shifts[:, ::-1] / fixed.spacing[-ndim:], fixed, nodes), seconds


def run_greedy(fixed, moving):
    """The affine and deformable commands of its quick start, on patch correlation."""
    import picsl_greedy

    moving, matrix = _centre_on_grid(moving, fixed.grid)
    images = [sitk.GetImageFromArray(np.float32(v.array.squeeze())) for v in (fixed, moving)]
    ndim = images[0].GetDimension()
    greedy = picsl_greedy.Greedy3D() if ndim == 3 else picsl_greedy.Greedy2D()
    common = f"-V 0 -threads 1 -i fixed moving -m NCC {'x'.join('2' * ndim)} -n 100x50x10"
    start = time.process_time()
    greedy.execute(
        f"{common} -a -ia-identity -o affine", fixed=images[0], moving=images[1], affine=None
    )
    greedy.execute(f"{common} -it affine -o warp", warp=None)
    greedy.execute("-V 0 -threads 1 -rf fixed -r warp affine -rc composed", composed=None)
    seconds = time.process_time() - start
    shifts = sitk.GetArrayFromImage(greedy["composed"]).reshape(-1, ndim)[:, ::-1]
    return _make_transform(matrix, shifts, fixed, fixed.grid), seconds


def run_convexadam(fixed, moving):
    """The defaults, which are for volumes."""
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    moving, matrix = _centre_on_grid(moving, fixed.grid)
    tensors = [torch.from_numpy(np.float32(volume.array)) for volume in (fixed, moving)]
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        shifts = convex_adam_pt(*tensors)
    seconds = time.process_time() - start
    return _make_transform(matrix, shifts.reshape(-1, 3), fixed, fixed.grid), seconds


def _centre_on_grid(moving, grid):
    """Return `moving` resampled on `grid` with coincident centres, and that translation."""
    matrix = np.eye(4)
    matrix[:3, 3] = (moving.grid.get_corners() - grid.get_corners()).mean(axis=0)
    return resample(es.Volume(moving.array, np.linalg.inv(matrix) @ moving.affine), grid), matrix


def _make_node_grid(grid):
    return grid.with_spacing(2 * grid.spacing)


def _make_transform(matrix, shifts, fixed, nodes):
    """`shifts` has a row of ([k,] j, i) voxels of `fixed` for each node."""
    vectors = (shifts @ fixed.grid.steps[-shifts.shape[1] :]).T.reshape(3, *nodes.shape)
    return es.Transform(matrix, es.Volume(np.float32(vectors), nodes.affine))
