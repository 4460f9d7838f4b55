"""Learning from examples in Slicer, through the logic and the panel."""

import pytest
from PySide6.QtWidgets import QFileDialog

import energyseg as es
import slicer
from energyseg.image.metrics import compute_dice
from helpers.atlas_examples import SLICE_SHAPE, make_example
from host.fixtures import (
    add_segmentation,
    get_segment_mask,
    get_segment_names,
    reload_scene,
)

IMAGE, REFERENCE = make_example(10, SLICE_SHAPE)


def add_example(seed):
    image, labels = make_example(seed, SLICE_SHAPE)
    volume = slicer.util.addVolumeFromArray(image.array, image.affine, f"Scan {seed}")
    parts = [("Head", labels.array == 3), ("Tail", labels.array == 7)][:: (-1) ** seed]
    return volume, add_segmentation(volume, f"Finished {seed}", **dict(parts))


@pytest.fixture
def scan(user):
    return slicer.util.addVolumeFromArray(IMAGE.array, IMAGE.affine, "New")


@pytest.fixture
def panel(user, scan):
    panel = user.open("EnergySeg")
    user.choose_job(panel, "Learn from finished cases")
    return panel


def test_logic_learns_from_nodes_and_saved_prior(panel, scan, tmp_path):
    examples = [add_example(seed) for seed in range(3)]
    result = panel.logic.run("multi-atlas", scan, examples=examples)
    assert get_segment_names(result) == ["Head", "Tail"]
    assert compute_dice(get_segment_mask(result, "Head", scan), REFERENCE.array == 3) > 0.9

    panel.logic.learn([(*pair, "Tail") for pair in examples], path=tmp_path / "tail.npz")
    assert get_segment_names(
        panel.logic.run("shape-prior", scan, examples=tmp_path / "tail.npz")
    ) == ["Tail"]
    with pytest.raises(es.InputError, match="Finished 0 has head, tail, but Finished 1 has tail"):
        panel.logic.run("leventon", scan, examples=[examples[0], (*examples[1], "Tail")])
    with pytest.raises(es.InputError, match=r"a list of \(volume, segmentation\)"):
        panel.logic.run("leventon", scan, examples=examples[0])


def test_example_pairs_are_added_saved_and_removed(user, panel, scan, tmp_path):
    assert not panel.apply_button.enabled and panel.hint.text.startswith("Examples:")
    user.click(panel.live.widget)
    for volume, node in map(add_example, range(2)):
        assert not panel.examples.add_button.enabled
        user.choose(panel.examples.volume.menu, volume.GetName())
        user.choose(panel.examples.segmentation.menu, node.GetName())
        user.click(panel.examples.add_button)
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert (
        compute_dice(get_segment_mask(panel.output.node, "Tail", scan), REFERENCE.array == 7) > 0.9
    )

    reload_scene(tmp_path)
    user.wait_until_idle()
    assert panel.examples.summary.text == "Examples: Finished 0, Finished 1"
    slicer.mrmlScene.RemoveNode(slicer.util.getNode("Scan 0"))
    assert panel.examples.summary.text == "Examples: Finished 1"
    user.click(panel.examples.clear_button)
    assert not panel.apply_button.enabled and not panel.examples.save_button.enabled


def test_example_directory_is_saved_loaded_and_plotted(user, panel, scan, tmp_path, monkeypatch):
    for name, volume in zip(("image", "labels"), make_example(0, SLICE_SHAPE), strict=True):
        es.write(volume, tmp_path / "cases" / "a" / f"{name}.nii.gz")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "cases"))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: str(tmp_path / "prior"))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: str(tmp_path / "prior.npz"))
    examples = panel.examples
    for button in ("directory", "save", "load", "plot"):
        user.click(getattr(examples, f"{button}_button"))
        user.wait_until_idle()
    assert examples.summary.text.endswith("prior.npz")
    assert examples.plot.visible and not examples.plot.qt_object.pixmap().isNull()
    assert (
        compute_dice(
            get_segment_mask(panel.session.preview.applied.node, "Label 3", scan),
            REFERENCE.array == 3,
        )
        > 0.9
    )


def test_leventon_learns_from_labelled_slices(user):
    image, reference = make_example(10)
    volume = slicer.util.addVolumeFromArray(image.array, image.affine, "New")
    drawn = reference.array > 0
    drawn[[n for n in range(len(drawn)) if n not in (10, 13, 16)]] = False
    add_segmentation(volume, "Drawn", Organ=drawn)
    panel = user.open("EnergySeg")
    user.choose_job(panel, "Learn from finished cases")
    user.choose(panel.chooser.methods, "leventon")
    user.click(panel.live.widget)
    user.choose(panel.form.pickers["slices"].menu, "Drawn")
    user.click(panel.apply_button)
    user.wait_until_idle()
    assert (
        compute_dice(get_segment_mask(panel.output.node, "Organ", volume), reference.array > 0)
        > 0.9
    )
