"""Directories of examples and saved priors, from Python and the command line."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

import energyseg as es
from energyseg.core.segments import Segment, Segmentation
from energyseg.image.metrics import compute_dice
from energyseg.io import read_segmentation
from energyseg.segment.atlas.plot import BLUE, ORANGE
from helpers.atlas_examples import SLICE_SHAPE, make_example
from helpers.commands import run_command

IMAGE, TRUTH = make_example(10, SLICE_SHAPE)


@pytest.fixture(autouse=True)
def example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    es.write(IMAGE, "new.nii.gz")
    for seed, suffix in enumerate(["nii.gz", "nii", "nrrd"]):
        image, labels = make_example(seed, SLICE_SHAPE)
        es.write(image, f"cases/{seed}/image.{suffix}")
        if suffix == "nrrd":
            segmentation = Segmentation(labels, (Segment("Head", 3), Segment("Tail", 7)))
            es.write(segmentation, "cases/2/Finished.seg.nrrd")
        else:
            es.write(labels, f"cases/{seed}/labels.{suffix}")
    Path("cases/notes").mkdir()


def test_directory_of_mixed_formats_gives_named_segments():
    assert (
        run_command("segment new.nii.gz --method multi-atlas --examples cases -o out.seg.nrrd") == 0
    )
    head = read_segmentation("out.seg.nrrd", "Head").get_union()
    assert compute_dice(head.array, TRUTH.array == 3) > 0.9


def test_pick_selects_labels_to_learn():
    assert run_command("segment new.nii.gz --method leventon --examples cases:7 -o out.nii") == 0
    assert np.unique(es.read("out.nii").array).tolist() == [0, 7]


@pytest.mark.parametrize("name", ["multi-atlas", "shape-prior", "leventon"])
def test_saved_prior_reproduces_result_of_examples(name):
    assert run_command("learn cases -o prior.npz") == 0
    saved, learned = (es.METHODS[name](IMAGE, source) for source in ("prior.npz", Path("cases")))
    assert np.array_equal(saved.labels.array, learned.labels.array)
    assert saved.segments == learned.segments != ()


def test_saved_prior_is_plotted():
    es.learn("cases").save("prior.npz")
    assert run_command("learn prior.npz --plot prior.png") == 0
    picture = np.array(Image.open("prior.png").convert("RGB"))
    top, bottom = np.split(picture, 2)
    assert all(
        (half == ImageColor.getrgb(BLUE)).all(axis=2).any() for half in (top[:, 450:], bottom)
    )
    assert (bottom == ImageColor.getrgb(ORANGE)).all(axis=2).any() and top[
        100:250, 100:400
    ].min() < 100


def write_modified_prior(**changes):
    es.learn("cases").save("prior.npz")
    with np.load("prior.npz", allow_pickle=False) as stored:
        np.savez("other.npz", **dict(stored) | changes)
    return "other.npz"


def test_newer_damaged_and_pickled_priors_are_refused():
    with pytest.raises(es.InputError, match="version 2, and this EnergySeg reads version 1"):
        es.Prior.load(write_modified_prior(format_version=2))
    nan_mean = np.full_like(es.learn("cases").shapes.mean.array, np.nan)
    for damage in ({"modes": [{}]}, {"patches": [1]}, {"labels_1": [[1]]}, {"mean": nan_mean}):
        with pytest.raises(es.InputError, match="not a saved prior, or is damaged"):
            es.Prior.load(write_modified_prior(**damage))
    Path("prior.npz").write_bytes(Path("prior.npz").read_bytes()[:5000])
    with pytest.raises(es.InputError, match="not a saved prior, or is damaged"):
        es.Prior.load("prior.npz")


def test_prior_larger_than_memory_is_refused():
    with (
        zipfile.ZipFile("huge.npz", "w") as archive,
        archive.open("format_version.npy", "w") as file,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**57,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(es.InputError, match="damaged, or too large"):
        es.Prior.load("huge.npz")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("learn cases", "nothing to write"),
        ("learn cases -o prior.nii", r"in .npz"),
        ("learn cases -o a.npz --plot a.pdf", r"in .png"),
        ("learn cases/notes -o a.npz", "no examples in"),
        ("learn absent -o a.npz", "no such file or directory"),
        ("learn new.nii.gz -o a.npz", "not a saved prior"),
        ("learn new.nii.gz:1 -o a.npz", "Pick when you learn"),
        ("segment new.nii.gz --method multi-atlas -o a.nii", "needs --examples"),
        ("segment new.nii.gz --method leventon --examples cases -o cases/1/labels.nii", "an input"),
    ],
)
def test_refusal_names_cause_and_writes_nothing(capsys, command, cause):
    assert run_command(command) == 2
    assert cause in capsys.readouterr().err and not list(Path().glob("a.*"))


def test_example_without_labels_is_named_and_single_example_suffices():
    shutil.move("cases/1/labels.nii", "labels.bak")
    with pytest.raises(es.InputError, match="1 has no labels"):
        es.learn("cases")
    assert compute_dice(es.shape_prior(IMAGE, "cases/0").labels.array > 0, TRUTH.array > 0) > 0.95


def test_prior_without_modes_is_plotted():
    es.learn("cases/0").plot("prior.png")
    bottom = np.array(Image.open("prior.png").convert("RGB"))[420:]
    assert bottom.min() == 0 and not (bottom == ImageColor.getrgb(ORANGE)).all(axis=2).any()
