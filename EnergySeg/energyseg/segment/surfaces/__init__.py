"""Closed surfaces from points on a boundary. Importing this loads no solver."""

from typing import Annotated, Literal

import numpy as np

from energyseg.core.volume import Volume
from energyseg.methods import (
    Job,
    Option,
    Output,
    Points,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)


@register_method(Job.CURVE, Output.SURFACE)
def fit_surface(
    image: Volume,
    points: Points,
    *,
    model: Literal["implicit", "superquadric"] = "implicit",
    max_shift: Annotated[float, Option(unit="mm", limits=(0, 50))] = 0.0,
    progress: ProgressCallback | None = None,
) -> Result:
    """Fits a closed surface to clicks on a boundary, or to contours in any planes.

    Parameters
    ----------
    image : Volume
    points : array_like
        Six or more points around the structure. Contours follow one another, each in order.
    model : str
        A smooth surface through every point (implicit), or a rounded box or ellipsoid that
        ignores outliers (superquadric).
    max_shift : float
        Maximum displacement of the surface towards the image's edges. 0 ignores the image.
    progress : callable, optional

    Returns
    -------
    Result
        `labels`, a watertight mesh in `points` and `triangles`, and a superquadric's semi-axes
        and exponents in `found`.

    Notes
    -----
    The implicit surface is the zero level of f(x) = Σ w |x - p| + affine(x), which is ±δ at
    copies of the points p that are offset along their normals. The superquadric minimises the
    Cauchy loss of radial distances. The level set of `max_shift` has the force local means - μ f.

    References
    ----------
    Carr et al. (2001), SIGGRAPH:67-76. Bardinet, Cohen and Ayache (1998), CVIU 71(1):39-54.
    """
    from energyseg.segment.surfaces.solve import solve_surface

    return solve_surface(image, np.asarray(points), model, max_shift, Progress(progress))
