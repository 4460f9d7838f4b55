"""Lesion segmentation from one stroke."""

from typing import Annotated

import numpy as np

from energyseg.core.volume import Volume
from energyseg.methods import (
    Job,
    Labels,
    Mask,
    Option,
    Output,
    Points,
    Progress,
    ProgressCallback,
    Result,
    register_method,
)


@register_method(Job.LESION, Output.LABELS)
def one_stroke(
    image: Volume,
    seeds: Labels | None = None,
    points: Points | None = None,
    mask: Mask | None = None,
    *,
    smoothness: Annotated[float, Option(limits=(0.0, 10.0))] = 0.5,
    priors: Annotated[str, Option(advanced=True)] = "learned",
    progress: ProgressCallback | None = None,
) -> Result:
    """A lesion in 3D, from a line across it or a click in it.

    Parameters
    ----------
    image : Volume
    seeds : Volume, optional
        A stroke across the lesion, or a few voxels in it.
    points : (n, 3) array_like, optional
        Instead of seeds: a click, or both ends of a diameter.
    mask : Volume, optional
        Only these voxels can be labelled.
    smoothness : float
        Higher gives a rounder lesion; lower follows finer detail.
    priors : str
        'learned' uses the shipped network; or a directory with a network that you trained.
    progress : callable, optional

    Returns
    -------
    Result
        `labels` has the value of `seeds`, or 1, in the lesion.

    Notes
    -----
    The energy of `graph_cut`. Its network is told that the structure is a lesion, and that a line
    runs from edge to edge.
    """
    from energyseg.segment.one_stroke.solve import solve_one_stroke

    vertices = None if points is None else np.asarray(points)
    return solve_one_stroke(image, seeds, vertices, mask, smoothness, priors, Progress(progress))
