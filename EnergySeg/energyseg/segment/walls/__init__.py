"""Segmentation and thickness of walls, such as the myocardium. Importing this loads no solver."""

from typing import Annotated, Literal

from energyseg.core.errors import InputError
from energyseg.core.volume import Volume
from energyseg.methods import (
    Job,
    Labels,
    Mask,
    Option,
    Output,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)

Length = Annotated[float, Option(unit="mm", limits=(0.01, 100))]


@register_method(Job.WALLS, Output.LABELS)
def coupled_surfaces(
    image: Volume,
    initial: Mask,
    *,
    min_thickness: Length = 3.0,
    max_thickness: Length = 15.0,
    max_shift: Length = 16.0,
    smoothness: Annotated[float, Option(limits=(0, 100))] = 1.0,
    columns: Annotated[Literal["auto", "rays", "normals"], Option(advanced=True)] = "auto",
    progress: ProgressCallback | None = None,
) -> Result:
    """Segments both sides of a wall, such as the myocardium, from an approximate cavity.

    Parameters
    ----------
    image : Volume
    initial : Volume
        An approximate mask of what the wall encloses.
    min_thickness : float
        Smallest thickness of the wall.
    max_thickness : float
        Largest thickness of the wall.
    max_shift : float
        How far the inner surface may move from `initial`.
    smoothness : float
        Higher keeps both surfaces more parallel to `initial`.
    columns : str
        Search along rays in each slice, or along the surface's normals. auto uses rays for thick
        slices and for a tube that crosses all slices.
    progress : callable, optional

    Returns
    -------
    Result
        `labels` is 1 in the cavity and 2 in the wall.

    Notes
    -----
    One cut minimises Σ c(h) + λ Σ |Δh| over both surfaces' positions h in all columns, subject to
    the thickness limits. c rewards edges, and a homogeneous wall between them.

    References
    ----------
    Li, Wu, Chen and Sonka (2006), IEEE TPAMI 28(1):119-134.
    """
    from energyseg.segment.walls.surfaces import segment_wall

    if min_thickness > max_thickness:
        raise InputError(
            f"min_thickness ({min_thickness:g}) exceeds max_thickness ({max_thickness:g}). "
            "Swap them."
        )
    thickness = min_thickness, max_thickness
    return segment_wall(
        image, initial, thickness, max_shift, smoothness, columns, Progress(progress)
    )


@register_method(Job.WALLS, Output.MAP)
def wall_thickness(
    image: Volume,
    wall: Labels,
    inside: Mask | None = None,
    *,
    progress: ProgressCallback | None = None,
) -> Result:
    """Maps the thickness of a segmented wall.

    Parameters
    ----------
    image : Volume
    wall : Volume
        The wall. Of several labels, the one that encloses the most voxels is used.
    inside : Volume, optional
        For a wall that encloses nothing, the structure on one side, such as bone under cartilage.
    progress : callable, optional

    Returns
    -------
    Result
        `image` is the thickness in mm in the wall, and 0 elsewhere. `table` has a row per slice.

    Notes
    -----
    Thickness is the length of the streamlines of the solution of Laplace's equation that is 0
    inside and 1 outside. Thick slices are measured in their plane.

    References
    ----------
    Jones, Buchbinder and Aharon (2000), Human Brain Mapping 11(1):12-32.
    """
    from energyseg.segment.walls.thickness import measure_thickness

    return measure_thickness(wall, inside, Progress(progress))
