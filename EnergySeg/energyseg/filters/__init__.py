"""Methods that compute an image from an image."""

from typing import Annotated

from energyseg.core.progress import Stop
from energyseg.core.volume import Volume
from energyseg.methods import (
    Job,
    Mask,
    Option,
    Output,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)


@register_method(Job.FILTER, Output.IMAGE)
def perona_malik(
    image: Volume,
    *,
    contrast: Annotated[float, Option(unit="HU", limits=(0, 1e9))] = 0.0,
    steps: Annotated[int, Option(limits=(1, 1000))] = 10,
    progress: ProgressCallback | None = None,
) -> Result:
    """Removes noise and keeps edges.

    Parameters
    ----------
    image : Volume
    contrast : float
        Differences between neighbouring voxels well above this stay sharp; smaller ones are
        smoothed. 0 estimates it from the image's noise.
    steps : int
        More steps smooth further.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the float32 denoised image.

    Notes
    -----
    Explicit anisotropic diffusion, ∂u/∂t = div(g(|∇u| / contrast) ∇u), with g decreasing.

    References
    ----------
    Perona and Malik (1990), IEEE TPAMI 12(7):629-639.
    """
    from energyseg.filters.denoising import denoise_perona_malik

    denoised = denoise_perona_malik(image, contrast, steps, Progress(progress))
    return Result(denoised, stop=Stop.FIXED_STEPS)


@register_method(Job.FILTER, Output.IMAGE)
def total_variation(
    image: Volume,
    *,
    strength: Annotated[float, Option(limits=(0.01, 100))] = 1.0,
    steps: Annotated[int, Option(limits=(1, 10_000), advanced=True)] = 40,
    progress: ProgressCallback | None = None,
) -> Result:
    """Removes noise, and leaves homogeneous regions with sharp edges.

    Parameters
    ----------
    image : Volume
    strength : float
        Higher removes more noise and detail. 1 matches the image's noise.
    steps : int
        More steps come closer to the minimum.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the float32 denoised image.

    Notes
    -----
    Minimises λ Σ |∇u| + Σ (u - image)² / 2 by primal-dual steps, with λ ∝ `strength`.

    References
    ----------
    Rudin, Osher and Fatemi (1992), Physica D 60:259-268.
    """
    from energyseg.filters.denoising import denoise_in_slabs

    denoised = denoise_in_slabs(image, strength, steps, Progress(progress))
    return Result(denoised, stop=Stop.FIXED_STEPS)


@register_method(Job.FILTER, Output.IMAGE)
def bias_field(
    image: Volume, mask: Mask | None = None, *, progress: ProgressCallback | None = None
) -> Result:
    """Removes the smooth intensity inhomogeneity of MRI.

    Parameters
    ----------
    image : Volume
    mask : Volume, optional
        The tissue in which the bias field is estimated.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the input divided by SimpleITK's N4 estimate of the field.

    References
    ----------
    Tustison et al. (2010), IEEE TMI 29(6):1310-1320.
    """
    from energyseg.filters.bias_correction import correct_bias_field

    return correct_bias_field(image, mask, Progress(progress))


@register_method(Job.FILTER, Output.FEATURE_IMAGE)
def sobel(image: Volume, *, progress: ProgressCallback | None = None) -> Result:
    """Edge strength: the gradient magnitude per mm.

    Parameters
    ----------
    image : Volume
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the float32 magnitude of the 3D Sobel operator, in intensity units per mm.
    """
    from energyseg.filters.derivatives import compute_sobel

    return Result(compute_sobel(image, Progress(progress)))


@register_method(Job.FILTER, Output.FEATURE_IMAGE)
def laplacian_of_gaussian(
    image: Volume,
    *,
    edge_scale: Annotated[float, Option(unit="mm", limits=(0, 50))] = 0.0,
    progress: ProgressCallback | None = None,
) -> Result:
    """The second derivative after a blur, which crosses zero at edges.

    Parameters
    ----------
    image : Volume
    edge_scale : float
        The Gaussian's sigma. Higher ignores more noise and detail. 0 uses two pixels.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is float32, in intensity units per mm².

    References
    ----------
    Marr and Hildreth (1980), Proc. R. Soc. Lond. B 207:187-217.
    """
    from energyseg.filters.derivatives import compute_laplacian

    return Result(compute_laplacian(image, edge_scale, Progress(progress)))
