"""Reconstruction from k-space and from projections."""

import numpy as np
from numpy.typing import ArrayLike

from energyseg.core.errors import InputError
from energyseg.core.progress import Stop
from energyseg.core.volume import Array, Volume
from energyseg.filters.reconstruction.operators import make_fourier_operator, make_radon_operator
from energyseg.methods.result import Result
from energyseg.solvers.inverse import solve_fista

# λ at strength 1, relative to the largest value of Aᵀy.
MRI_WEIGHT, CT_WEIGHT = 2e-3, 2e-4
# The lower bound of MLEM's divisors.
EPSILON = 1e-9


def invert_kspace(kspace: ArrayLike, strength: float, steps: int) -> Result:
    _require_positive(strength=strength, steps=steps)
    data = np.array(kspace, np.complex64, ndmin=3)
    if data.ndim != 3:
        raise InputError(f"kspace must be 2D or 3D, but its shape is {data.shape}.")
    _validate_values("kspace", data)
    operator = make_fourier_operator(data != 0)
    start = operator.adjoint(data)
    weight = strength * MRI_WEIGHT * float(np.abs(start).max())
    image, energies = solve_fista(operator, data, start, np.ones(3), weight, steps)
    return Result(Volume(np.hypot(*image), np.eye(4)), energies, Stop.FIXED_STEPS)


def invert_sinogram(sinogram: ArrayLike, angles: ArrayLike, strength: float, steps: int) -> Result:
    _require_positive(strength=strength, steps=steps)
    data = _convert_sinogram("sinogram", sinogram, angles)
    operator = make_radon_operator(len(data), np.asarray(angles, float))
    backprojection = operator.adjoint(data)
    weight = strength * CT_WEIGHT * float(np.abs(backprojection).max())
    start = np.zeros_like(backprojection)
    image, energies = solve_fista(operator, data, start, np.ones(3), weight, steps)
    return Result(Volume(image[0], np.eye(4)), energies, Stop.FIXED_STEPS)


def run_mlem(counts: ArrayLike, angles: ArrayLike, steps: int) -> Result:
    _require_positive(steps=steps)
    data = _convert_sinogram("counts", counts, angles)
    if data.min() < 0:
        raise InputError(f"counts must not be negative, but the minimum is {data.min():g}.")
    operator = make_radon_operator(len(data), np.asarray(angles, float))
    sensitivity = operator.adjoint(np.ones_like(data)).clip(EPSILON)
    image, energies = np.ones_like(sensitivity), []
    for _ in range(steps):
        expected = operator.forward(image).clip(EPSILON)
        energies.append(float(np.sum(expected - data * np.log(expected), dtype=float)))
        image *= operator.adjoint(data / expected) / sensitivity
    return Result(Volume(image[0], np.eye(4)), tuple(energies), Stop.FIXED_STEPS)


def _convert_sinogram(name: str, values: ArrayLike, angles: ArrayLike) -> Array:
    data = np.asarray(values, np.float32)
    if data.ndim != 2 or np.shape(angles) != data.shape[1:] or not np.isfinite(angles).all():
        raise InputError(
            f"{name} must be (bin, angle), with a column per angle, and angles must be finite. "
            f"Their shapes are {data.shape} and {np.shape(angles)}."
        )
    _validate_values(name, data)
    return data


def _validate_values(name: str, data: Array) -> None:
    if not (data.any() and np.isfinite(data).all()):
        raise InputError(f"{name} must be finite and not all 0.")


def _require_positive(**options: float) -> None:
    for name, value in options.items():
        if not value > 0:
            raise InputError(f"{name} must be positive, not {value}.")
