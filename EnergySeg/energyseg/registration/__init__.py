"""Image registration. Importing this package loads no solver."""

from typing import Annotated, Literal

from numpy.typing import ArrayLike

from energyseg.core.errors import InputError
from energyseg.core.volume import Volume
from energyseg.image.transform import Transform
from energyseg.methods import (
    Image,
    Job,
    Mask,
    Option,
    Output,
    Points,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)
from energyseg.methods.signature import InputKind

__all__ = ["register", "register_surface"]


@register_method(Job.REGISTRATION, Output.TRANSFORM)
def register(
    image: Volume,
    moving: Image,
    mask: Mask | None = None,
    moving_mask: Annotated[Volume, InputKind.MASK, "moving"] | None = None,
    fixed_points: Points | None = None,
    moving_points: Points | None = None,
    *,
    model: Literal[
        "discrete", "rigid", "affine", "bspline", "demons", "landmarks", "surface"
    ] = "discrete",
    metric: Annotated[
        Literal["mutual-information", "correlation", "squared-differences"],
        Option(advanced=True, requires={"model": ("rigid", "affine", "bspline")}),
    ] = "mutual-information",
    optimizer: Annotated[
        Literal[
            "gradient-descent",
            "conjugate-gradient",
            "l-bfgs",
            "powell",
            "nelder-mead",
            "evolutionary",
        ],
        Option(advanced=True, requires={"model": ("rigid", "affine")}),
    ] = "gradient-descent",
    keep_failed: Annotated[bool, Option(advanced=True)] = False,
    progress: ProgressCallback | None = None,
) -> Result:
    """Register a second image to this one; contrast, extent and orientation may differ.

    Parameters
    ----------
    image : Volume
        The fixed image.
    moving : Volume
        The image to transform.
    mask : Volume, optional
        Register only this region of the fixed image, with a margin.
    moving_mask : Volume, optional
        Use only this region of the moving image.
    fixed_points : (n, 3) array, optional
        For the landmarks model: points in the fixed image, in RAS mm.
    moving_points : (n, 3) array, optional
        The corresponding points in the moving image, in the same order. For the surface model,
        any points on the surface of `mask`.
    model : str
        discrete is deformable and independent of contrast. rigid rotates and translates; affine
        also scales and shears. bspline is a smooth deformation. demons is a dense one, for equal
        contrast. landmarks fits a thin-plate spline to pairs of points. surface rigidly fits the
        surface of moving_mask, or moving_points, to that of mask.
    metric : str
        The similarity metric of rigid, affine and bspline. correlation needs similar contrast,
        and squared-differences equal intensities.
    optimizer : str
        The optimiser of rigid and affine. powell, nelder-mead and evolutionary use no gradient,
        and are slower.
    keep_failed : bool
        Return the result even if its quality is too low.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the moving image on the fixed grid, `transform` maps fixed to moving points,
        and `quality` falls from 1 towards 0 as the error grows. `stop` describes the optimiser at
        the finest resolution; the landmarks model is solved exactly.

    Notes
    -----
    The discrete model minimises ``sum_p D_p(u_p) + sum_pq |u_p - u_q|_1`` over displacements u
    of control points, where D is the Hamming distance between self-similarity descriptors.
    A quadratic model of D with a bending penalty refines u below the voxel size.

    References
    ----------
    Heinrich et al. (2013), MICCAI:187-194.
    """
    from energyseg.registration.solve import solve_registration

    return solve_registration(
        image,
        moving,
        mask,
        moving_mask,
        fixed_points,
        moving_points,
        model,
        metric,
        optimizer,
        keep_failed,
        Progress(progress),
    )


def register_surface(mask: Volume, points: ArrayLike) -> tuple[Transform, float]:
    """Rigidly fit points in any orientation to the surface of a mask, without images.

    Parameters
    ----------
    mask : Volume
        The structure, in the fixed space.
    points : (n, 3) array
        Points spread over its surface in the moving space, in RAS mm. Some may be outliers.

    Returns
    -------
    transform : Transform
        The mapping from the mask's space to that of the points.
    distance_mm : float
        The median distance of the points from the surface.

    References
    ----------
    Lavallée and Szeliski (1995), IEEE Transactions on Pattern Analysis and Machine Intelligence
    17:378-390.
    """
    from energyseg.methods.preparation import prepare_mask
    from energyseg.registration.surface import fit_points_to_surface

    transform, distance_mm, failure = fit_points_to_surface(
        prepare_mask(mask.grid, mask, "mask"), points
    )
    if failure:
        raise InputError(f"{failure} Check that mask and points describe the same structure in mm.")
    return transform, distance_mm
