"""Jobs through the Slicer logic, in the test host."""

from functools import partial

import numpy as np

import energyseg as es
import slicer
from benchmarks.timing import measure_best_seconds, time_call
from energyseg.core.progress import COMPILATION_NOTICE
from host.cines import add_cine
from host.user import get_main_window


def add_labels(labels, volume):
    from EnergySegLib.scene import new_nodes

    node = new_nodes.add_segmentation("Strokes", volume)
    values = np.unique(labels.array[labels.array != 0]).tolist()
    styles = {value: new_nodes.SegmentStyle(f"Label {value}", (1, 1, 1)) for value in values}
    new_nodes.add_segments(node, labels, styles)
    return node


def make_logic_call(name, image, **inputs):
    """Return a call of the logic class, with the inputs in the scene."""
    from EnergySeg import EnergySegLogic
    from EnergySegLib.scene import new_nodes
    from LiverCAD import LiverCADLogic

    if name == "learn":
        return partial(EnergySegLogic().learn, image, path=f"{image}.npz", merge_labels=True)
    if image.array.ndim == 4:
        volume = add_cine(image.array, image.affine)
    else:
        volume = new_nodes.add_volume(image, "Image")
    for key, value in inputs.items():
        if key == "moving":
            inputs[key] = new_nodes.add_volume(value, key)
        elif isinstance(value, es.Volume):
            inputs[key] = add_labels(value, volume)
    run = LiverCADLogic().analyse if name == "liver" else partial(EnergySegLogic().run, name)
    return partial(run, volume, **inputs)


def time_logic(name, inputs):
    """Return the seconds in a new worker that finds its compiled code cached, and in a warm one."""
    get_main_window()
    from EnergySegLib.worker.client import get_shared_worker

    try:
        job, updates = make_logic_call(name, **inputs), []
        cold_seconds = time_call(partial(job, progress=updates.append))[1]
        if any(update.stage == COMPILATION_NOTICE for update in updates):
            get_shared_worker().stop()
            cold_seconds = time_call(job)[1]
        return cold_seconds, measure_best_seconds(job)
    finally:
        get_shared_worker().stop()
        slicer.mrmlScene.Clear(0)
