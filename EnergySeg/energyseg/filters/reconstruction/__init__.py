"""Deconvolution, fusion and reconstruction. Importing this loads no solver.

All but `reconstruct_emission` minimise |Ax - y|² / 2 + λ Σ |∇x|, each for another operator A.
"""

from typing import Annotated

from numpy.typing import ArrayLike

from energyseg.core.volume import Volume
from energyseg.methods import (
    Image,
    Job,
    Option,
    Output,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)

Strength = Annotated[float, Option(limits=(0.01, 100))]
Steps = Annotated[int, Option(limits=(1, 10_000), advanced=True)]


@register_method(Job.RECONSTRUCTION, Output.IMAGE)
def deconvolve(
    image: Volume,
    *,
    fwhm: Annotated[float, Option(unit="mm", limits=(0, 50))] = 0.0,
    strength: Strength = 1.0,
    steps: Steps = 15,
    progress: ProgressCallback | None = None,
) -> Result:
    """Reverses a Gaussian blur, such as that of PET or of a soft CT kernel.

    Parameters
    ----------
    image : Volume
    fwhm : float
        The full width at half maximum of the point-spread function. 0 uses two pixels.
    strength : float
        Higher removes more noise and detail. 1 matches the image's noise.
    steps : int
        More steps come closer to the minimum.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is float32.

    References
    ----------
    Beck and Teboulle (2009), IEEE TIP 18(11):2419-2434.
    """
    from energyseg.filters.reconstruction.solve import deconvolve_image

    return deconvolve_image(image, fwhm, strength, steps, Progress(progress))


@register_method(Job.RECONSTRUCTION, Output.IMAGE)
def fuse_stacks(
    image: Volume,
    second: Image,
    third: Image | None = None,
    *,
    spacing: Annotated[float, Option(unit="mm", limits=(0, 50))] = 0.0,
    strength: Strength = 1.0,
    steps: Steps = 15,
    progress: ProgressCallback | None = None,
) -> Result:
    """Combines aligned thick-slice stacks of different orientations into one isotropic volume.

    Parameters
    ----------
    image : Volume
        The first stack, which sets the extent and the intensity scale.
    second : Volume
        A stack of the same sequence in another orientation.
    third : Volume, optional
        A further stack.
    spacing : float
        The voxel size of the result. 0 uses the first stack's pixel size.
    strength : float
        Higher removes more noise and detail. 1 matches the image's noise.
    steps : int
        More steps come closer to the minimum.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is float32, on a new grid. A slice is modelled as the mean over the slice spacing.
    """
    from energyseg.filters.reconstruction.solve import fuse_images

    others = {"second": second} | ({} if third is None else {"third": third})
    return fuse_images(image, others, spacing, strength, steps, Progress(progress))


def reconstruct_mri(kspace: ArrayLike, *, strength: float = 1.0, steps: int = 100) -> Result:
    """Reconstruct a magnitude image from undersampled Cartesian k-space (Lustig et al. 2007).

    Parameters
    ----------
    kspace : array_like
        One coil's centred, orthonormal 2D or 3D spectrum, which is 0 where it was not sampled.
    strength : float
        Higher removes more aliasing, noise and detail.
    steps : int
        More steps come closer to the minimum.

    Returns
    -------
    Result
        `image` has 1 mm voxels.
    """
    from energyseg.filters.reconstruction.raw_data import invert_kspace

    return invert_kspace(kspace, strength, steps)


def reconstruct_ct(
    sinogram: ArrayLike, angles: ArrayLike, *, strength: float = 1.0, steps: int = 100
) -> Result:
    """Reconstruct a slice from few parallel projections.

    Parameters
    ----------
    sinogram : array_like
        Line integrals as (bin, angle), as from `skimage.transform.radon`.
    angles : array_like
        The angle of each column, in degrees.
    strength : float
        Higher removes more streaks, noise and detail.
    steps : int
        More steps come closer to the minimum.

    Returns
    -------
    Result
        `image` has a 1 mm pixel for each bin.
    """
    from energyseg.filters.reconstruction.raw_data import invert_sinogram

    return invert_sinogram(sinogram, angles, strength, steps)


def reconstruct_emission(counts: ArrayLike, angles: ArrayLike, *, steps: int = 30) -> Result:
    """Reconstruct a PET or SPECT slice by MLEM (Shepp and Vardi 1982), without attenuation.

    Parameters
    ----------
    counts, angles : array_like
        As `sinogram` and `angles` of `reconstruct_ct`.
    steps : int
        More steps give a sharper and noisier image.

    Returns
    -------
    Result
        `image`, and in `energies` the negative Poisson log-likelihood before each step.
    """
    from energyseg.filters.reconstruction.raw_data import run_mlem

    return run_mlem(counts, angles, steps)
