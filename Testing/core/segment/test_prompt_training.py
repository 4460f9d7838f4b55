"""The prompt prior's training command, on a generated scan."""

import json

import numpy as np
import pytest

import energyseg as es

torch = pytest.importorskip("torch", reason="training needs the 'training' extra")
onnx = pytest.importorskip("onnx", reason="training needs the 'training' extra")

from Training.prompt.__main__ import main, read_cases  # noqa: E402

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
K, J, I = np.ogrid[:24, :40, :64]  # noqa: E741
LIVER = (K - 12) ** 2 + (J - 20) ** 2 + (I - 16) ** 2 < 100
LESION = (K - 12) ** 2 + (J - 20) ** 2 + (I - 16) ** 2 < 12
KIDNEY = (K - 12) ** 2 + (J - 20) ** 2 + (I - 50) ** 2 < 50
CT = es.Volume(np.select([LESION, LIVER, KIDNEY], [40, 100, 160], -100).astype(np.int16), AFFINE)


@pytest.fixture
def data_directory(tmp_path):
    directory = tmp_path / "liver" / "first"
    directory.mkdir(parents=True)
    es.write(CT, directory / "ct.nii.gz")
    es.write(CT.with_array(LIVER.astype(np.uint8) + LESION), directory / "labels.nii.gz")
    entries = [{"id": "first", "split": "train"}, {"id": "absent", "split": "validation"}]
    (tmp_path / "liver" / "cases.json").write_text(json.dumps(entries))
    return tmp_path


def test_cases_skip_validation_and_held_out_kinds_and_gain_model_labelled_regions(data_directory):
    (case,) = read_cases(data_directory, ["lesion"])
    assert [structure.kind for structure in case.structures] == ["liver", "region"]
    region = case.layers[1] == 1
    assert 2 * (region & KIDNEY).sum() / (region.sum() + KIDNEY.sum()) > 0.9


def test_command_writes_a_versioned_8_bit_network_that_graph_cut_loads(data_directory):
    output = data_directory / "priors"
    main([str(data_directory), "-o", str(output), "--steps", "1", "--batch-size", "3"])
    assert (output / "prompt.onnx").stat().st_size < 5e6
    seeds = CT.with_array(LESION.astype(np.uint8))
    assert es.graph_cut(CT, seeds, priors=str(output)).labels.array[LESION].all()

    model = onnx.load(output / "prompt.onnx")
    model.model_version += 1
    onnx.save(model, output / "prompt.onnx")
    with pytest.raises(es.InputError, match="format version 2"):
        es.graph_cut(CT, seeds, priors=str(output))


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "no structure to train on"), (["--batch-size", "2"], "at least 3")],
)
def test_command_rejects_invalid_arguments(tmp_path, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path), "-o", str(tmp_path / "priors"), *options])
    assert message in capsys.readouterr().err
