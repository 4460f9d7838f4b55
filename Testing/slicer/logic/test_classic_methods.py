"""The classic methods on nodes, with their defaults."""

import numpy as np
import pytest

import slicer
from energyseg import METHODS
from energyseg.image.metrics import compute_dice
from energyseg.methods.registry import Job
from energyseg.methods.signature import Output
from EnergySegLib.logic import SegmentationLogic
from host.fixtures import (
    CENTRE,
    RADIUS_MM,
    add_segmentation,
    add_sphere_strokes,
    compute_distances,
    get_segment_mask,
    get_segment_names,
)

logic = SegmentationLogic()
SPHERE = compute_distances() < RADIUS_MM
CLASSIC_JOBS = (Job.TISSUES, Job.REGIONS, Job.CLASSIFIERS, Job.TRACING)
CLASSIC_METHODS = [method for method in METHODS.values() if method.job in CLASSIC_JOBS]
FILTERS = [method for method in METHODS.values() if method.job is Job.FILTER]
OUTLINES = ("live-wire", "hough-lines", "edge-linking")


@pytest.mark.parametrize("method", CLASSIC_METHODS, ids=lambda method: method.name)
def test_method_segments_sphere_or_its_boundary(sphere, method):
    factories = {
        "seeds": lambda: add_sphere_strokes(sphere),
        "points": lambda: CENTRE + RADIUS_MM * np.array([[1, 0, 0], [-1, 0, 0]]),
        "initial": lambda: add_segmentation(
            sphere, Shape=compute_distances(CENTRE + 6) < RADIUS_MM
        ),
    }
    first = method.inputs[0].name
    keywords = {first: factories[first]()} if first in factories else {}
    if "classes" in method.options:
        keywords["classes"] = 2
    result = logic.run(method.name, sphere, **keywords)
    masks = [get_segment_mask(result, name, sphere) for name in get_segment_names(result)]
    if method.name in OUTLINES:
        assert compute_distances()[masks[0]].max() == pytest.approx(RADIUS_MM, abs=3)
    else:
        assert max(compute_dice(item, SPHERE) for item in masks) > 0.85


@pytest.mark.parametrize("method", FILTERS, ids=lambda method: method.name)
def test_filter_adds_new_volume(sphere, method):
    node = logic.run(method.name, sphere)
    filtered = slicer.util.arrayFromVolume(node)
    assert node.GetDisplayNode().GetAutoWindowLevel() == (method.output is Output.FEATURE_IMAGE)
    assert filtered.shape == SPHERE.shape and np.ptp(filtered) > 0
    assert not np.array_equal(filtered, slicer.util.arrayFromVolume(sphere))
