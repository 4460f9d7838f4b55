"""A scene with liver findings, which is analysed once and loaded by each test that needs it."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import slicer
from EnergySegLib.scene.segments import find_segment_id
from host.fixtures import add_demo_volume, add_segmentation
from LiverCADLib.logic import LiverLogic


def analyse_with_masks(ct, labels, *other_phases, **options):
    """Analyse with the true `labels` as masks, which are added as the hidden node "Masks"."""
    masks = add_segmentation(ct, "Masks", Lesions=labels == 2, Liver=labels > 0)
    masks.SetDisplayVisibility(False)
    inputs = {"liver_mask": (masks, "Liver"), "lesion_mask": (masks, "Lesions")}
    return LiverLogic().analyse(ct, *other_phases, **inputs, **options)


def load_analysed_scene():
    """Replace the scene. Return the findings' node, the portal scan and its true labels."""
    directory, reference = _save_analysed_scene()
    assert slicer.mrmlScene.ReadFromMRB(str(Path(directory.name, "scene.mrb")), True)
    return slicer.util.getNode("CT liver"), slicer.util.getNode("CT"), reference


@cache
def _save_analysed_scene():
    slicer.mrmlScene.Clear(0)
    ct, reference = add_demo_volume()
    arterial, _labels = add_demo_volume("arterial", "Arterial")
    analyse_with_masks(ct, reference, arterial)
    directory = tempfile.TemporaryDirectory()
    assert slicer.mrmlScene.WriteToMRB(str(Path(directory.name, "scene.mrb")))
    slicer.mrmlScene.Clear(0)
    return directory, reference


def set_segment_mask(node, name, volume, mask):
    segment_id = find_segment_id(node, name)
    slicer.util.updateSegmentBinaryLabelmapFromArray(
        mask.astype(np.uint8), node, segment_id, volume
    )
