"""Fixtures and small scenes for the tests in Testing/slicer."""

import sys
import zipfile
from functools import cache

import numpy as np
import pytest
import vtk

import slicer
from energyseg import Volume
from energyseg.liver.phantom import generate_abdomen
from host import checks, scene

scene.start_scene()
error_log = checks.ErrorLog(slicer.mrmlScene)

# Thick slices, flipped axes and an offset, so that a mixed-up axis or origin shows.
AFFINE = np.array([[-1.0, 0, 0, 40], [0, -1, 0, 20], [0, 0, 2, -10], [0, 0, 0, 1]])
SHAPE, CENTRE, RADIUS_MM = (30, 64, 72), np.array([8.0, -10, 20]), 14


@pytest.fixture(autouse=True)
def strict_scene():
    """An empty scene. An exception in a slot or an observer, or a logged error, fails the test."""
    errors, default_hook = [], sys.excepthook
    sys.excepthook = lambda _kind, error, _traceback: errors.append(error)
    slicer.mrmlScene.Clear(0)
    error_log.pop_messages()
    yield
    slicer.mrmlScene.Clear(0)
    sys.excepthook = default_hook
    if errors:
        raise errors[0]
    if messages := error_log.pop_messages():
        pytest.fail("Slicer would log:\n" + "\n".join(dict.fromkeys(messages)))


@pytest.fixture
def worker():
    from EnergySegLib.worker.client import get_shared_worker  # needs the host's `slicer`

    return get_shared_worker()


@pytest.fixture
def without_network(worker, monkeypatch):
    """graph-cut and one-stroke fill the bright regions that have seeds."""
    from EnergySegLib.worker.tasks import run_method
    from host.tasks import run_method_without_network

    submit = worker.submit

    def submit_replacement(call):
        call.task = run_method_without_network if call.task is run_method else call.task
        submit(call)

    monkeypatch.setattr(worker, "submit", submit_replacement)


@pytest.fixture
def bare_slicer(worker, tmp_path, monkeypatch):
    """A Slicer without packages, whose launcher prints to stdout. Returns a wheel directory."""
    from EnergySegLib.install import packages

    launcher, wheels = tmp_path / "PythonSlicer", tmp_path / "wheels"
    launcher.write_text(f'#!/bin/sh\nprintf Launching\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    wheels.mkdir()
    with zipfile.ZipFile(wheels / "extra-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "__version__ = '1.0'")
        wheel.writestr(
            "extra-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1.0"
        )
        wheel.writestr("extra-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("extra-1.0.dist-info/RECORD", "")
    monkeypatch.setattr(packages, "get_python_executable", lambda: str(launcher))
    monkeypatch.setattr(packages, "REQUIREMENTS", ("extra",))
    monkeypatch.setenv("ENERGYSEG_PACKAGES", str(tmp_path / "Pakete für 肝"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    worker.stop()
    yield wheels
    worker.stop()


@pytest.fixture
def sphere():
    """A volume node with a bright sphere in it."""
    voxels = np.random.default_rng(0).normal(100 * (compute_distances() < RADIUS_MM), 8)
    return slicer.util.addVolumeFromArray(voxels.astype(np.int16), AFFINE, "Sphere")


@pytest.fixture
def organs():
    """A volume node with two bright spheres that touch, and one apart from them."""
    is_bright = KIDNEY_MASK | SPLEEN_MASK | NODULE_MASK
    voxels = np.random.default_rng(0).normal(100 * is_bright, 8)
    return slicer.util.addVolumeFromArray(voxels.astype(np.int16), AFFINE, "CT")


def compute_distances(centre=CENTRE):
    grid = Volume(np.empty(SHAPE), AFFINE).grid
    return np.linalg.norm(grid.get_positions() - centre, axis=3)


KIDNEY, SPLEEN, NODULE = np.array([[20.0, -4, 20], [2, -4, 20], [-15, -30, 20]])
KIDNEY_MASK, SPLEEN_MASK = compute_distances(KIDNEY) < 10, compute_distances(SPLEEN) < 10
NODULE_MASK = compute_distances(NODULE) < 7


def add_segmentation(volume, name="Segments", **masks):
    """Made by Slicer's own functions. Segment IDs are the keywords."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for key, mask in masks.items():
        node.GetSegmentation().AddEmptySegment(key, key)
        slicer.util.updateSegmentBinaryLabelmapFromArray(mask.astype(np.uint8), node, key, volume)
    return node


def add_sphere_strokes(volume):
    return add_segmentation(
        volume, "Strokes", Sphere=compute_distances() < 5, Background=compute_distances() > 30
    )


def get_segment_names(node):
    segments = node.GetSegmentation()
    return [segments.GetSegment(key).GetName() for key in segments.GetSegmentIDs()]


def get_segment_mask(node, name, volume):
    """A segment on the volume's grid, as Slicer's own export places it."""
    key = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(node, key, volume) > 0


def add_transform(kind):
    """A transform node: "linear" rotates, translates and scales; "warp" also deforms."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    linear = vtk.vtkTransform()
    linear.Translate(30, -20, 10)
    linear.RotateZ(25)
    linear.Scale(1.2, 1.2, 1.2)
    if kind == "linear":
        node.SetMatrixTransformToParent(linear.GetMatrix())
        return node
    source, target = vtk.vtkPoints(), vtk.vtkPoints()
    for corner in np.ndindex(2, 2, 2):
        point = CENTRE + 120 * (np.array(corner) - 0.5)
        source.InsertNextPoint(point)
        target.InsertNextPoint(np.add(linear.TransformPoint(point), 3 * (sum(corner) == 3)))
    spline = vtk.vtkThinPlateSplineTransform(source_landmarks=source, target_landmarks=target)
    spline.SetBasisToR()
    node.SetAndObserveTransformToParent(spline)
    return node


def reload_scene(directory, on_cleared=lambda: None):
    path = str(directory / "scene.mrb")
    assert slicer.mrmlScene.WriteToMRB(path)
    slicer.mrmlScene.Clear(0)
    on_cleared()
    assert slicer.mrmlScene.ReadFromMRB(path, True)


def list_data_nodes():
    """The names of the data nodes in the scene, temporary ones included."""
    kinds = ("vtkMRMLVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLMarkupsNode")
    return sorted(node.GetName() for kind in kinds for node in slicer.util.getNodesByClass(kind))


_generate_cached_abdomen = cache(generate_abdomen)


def add_demo_volume(phase="portal", name="CT", spacing_mm=(4, 2, 2)):
    """A coarse copy of the demo scan as a node, and its true labels."""
    ct, labels = _generate_cached_abdomen(phase, spacing_mm)
    return slicer.util.addVolumeFromArray(ct.array, ct.affine, name), labels.array
