"""Small images with known answers."""

import numpy as np

from energyseg.core.volume import Volume


def make_empty_volume(shape=(20, 56, 56), spacing=(2.5, 1, 1)):
    """Return zeros on a canonical grid with the RAS origin at its centre."""
    affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1.0])
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape[::-1]) - 1) / 2
    return Volume(np.zeros(shape, np.uint8), affine)


def get_voxel_positions(volume):
    """Return the (k, j, i, 3) RAS positions of the voxels."""
    return volume.grid.get_positions()


def make_sphere_mask(volume, radius, centre=(0, 0, 0)):
    return np.linalg.norm(get_voxel_positions(volume) - centre, axis=-1) < radius


def make_noisy_image(volume, values, noise=8.0):
    """Return float32 `values` plus seeded Gaussian noise."""
    samples = np.random.default_rng(0).normal(0, noise, volume.array.shape)
    return volume.with_array((values + samples).round().astype(np.float32))


def permute_axes(volume, order=(2, 0, 1), flipped_axis=1):
    """Return the same physical volume, stored in another axis order."""
    grid, first = volume.grid, np.zeros(3)
    first[order[flipped_axis]] = grid.shape[order[flipped_axis]] - 1
    steps = grid.steps[list(order)] * np.where(np.arange(3) == flipped_axis, -1, 1)[:, None]
    array = np.flip(volume.array.transpose(order), flipped_axis).copy()
    return Volume(array, grid.from_steps(array.shape, steps, grid.to_ras(first)).affine)
