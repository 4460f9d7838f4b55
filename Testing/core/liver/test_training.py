import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import energyseg as es
from energyseg.image.metrics import compute_dice
from energyseg.liver.models.networks import FORMAT_VERSION, INPUT_NAME, LiverNetworks
from energyseg.liver.phantom import generate_abdomen
from energyseg.methods.network import load_network
from Training import __main__ as command
from Training import (
    candidates,
    cases,
    config,
    dataset,
    export,
    graph_rewrites,
    labelling,
    losses,
    network,
    trainer,
)
from Training.augmentation import TRANSFORMS, acquisition, hard_negatives, lesions, resection

# On a busy machine, torch's threads spend minutes waiting for one another.
torch.set_num_threads(1)

SMALL = {"widths": (8, 8), "depths": (1,), "patch_shape": (16, 32, 32), "batch_size": 2}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    for name, volume in zip(("ct", "labels"), generate_abdomen(spacing_mm=4), strict=True):
        es.write(volume, directory / "one" / f"{name}.nii.gz")
    return directory


@pytest.fixture(scope="module")
def case(data_directory):
    """The phantom, with its bright voxels as veins and eight boxes as segments."""
    case = cases.read_case(cases.CaseEntry(data_directory / "one", "one"))
    k, j, i = np.indices(case.hu.shape)
    center = np.argwhere(case.labels).mean(axis=0)
    is_upper, is_posterior = k > center[0], j > center[1]
    right_lobe = np.where(is_posterior, 6 + is_upper, 5 + 3 * is_upper)
    segments = np.select([i > center[2] + 14, i > center[2] + 4], [3 - is_upper, 4], right_lobe)
    vessels = ((case.hu > 145) & (case.labels == 1)) * (1 + is_upper)
    return replace(case, vessels=vessels.astype(np.uint8), segments=segments.astype(np.uint8))


def sample_batch(case, seed=0):
    """Return two unrotated patches that contain the whole liver."""
    settings = replace(
        config.SEGMENTS, spacing_mm=(4, 4, 4), patch_shape=(48, 64, 64), batch_size=2
    )
    torch.manual_seed(seed)
    return dataset.PatchSampler([case], settings, torch.device("cpu"), seed).sample_batch()


def test_command_trains_priors_that_match_the_torch_networks(data_directory, tmp_path, monkeypatch):
    trained = {}

    def make_network(settings):
        trained[settings.name] = trainer.make_network(settings)
        return trained[settings.name]

    for name in ("ORGAN", "DETAIL"):
        monkeypatch.setattr(
            command, name, replace(getattr(config, name), **SMALL, step_counts=(12,))
        )
    monkeypatch.setattr(command, "ROUND_COUNT", 1)
    monkeypatch.setattr(candidates, "BATCHES_PER_CASE", 1)
    # Two patches give too few candidates, and scores fitted to earlier networks must not remain.
    (tmp_path / "candidate_scores.json").write_text("{}")
    (tmp_path / "segments.onnx").write_text("from an earlier run")
    monkeypatch.setattr(command, "make_network", make_network)
    command.main([str(data_directory), "-o", str(tmp_path)])
    assert {path.name for path in tmp_path.iterdir()} == {"organ.onnx", "detail.onnx"}
    assert (
        str(command.__file__).rpartition("/")[0].encode()
        not in (tmp_path / "organ.onnx").read_bytes()
    )

    networks = LiverNetworks(tmp_path)
    hu = es.read(data_directory / "one" / "ct.nii.gz").array[16:48, 16:48, 16:64].astype(np.float32)
    cells = trained["organ"](torch.from_numpy((hu.clip(-50, 230) - 60) / 80)[None, None])
    expected = network.unpack_cells(cells)[0, 0].detach().numpy()
    assert np.abs(networks.predict_organ(hu) - expected).mean() < 0.1 * expected.std()
    # Without vein labels there are no vein outputs, and the shipped network supplies them.
    assert networks.predict_detail(hu, 100).veins is None


def test_small_lesion_network_trains_on_expert_labels_alone(data_directory):
    expert = cases.read_case(cases.CaseEntry(data_directory / "one", "one"))
    selected = command._select_cases(
        [replace(expert, has_expert_lesions=False), expert], config.SMALL_LESIONS
    )
    assert [case.has_expert_lesions for case in selected] == [True]
    settings = replace(config.SMALL_LESIONS, **SMALL)
    losses = next(
        trainer.train_network(trainer.make_network(settings), settings, selected, [0.0], 0)
    )
    assert losses["lesion"].isfinite()


def test_rewritten_graph_has_identical_outputs(tmp_path, monkeypatch):
    original, rewritten = tmp_path / "original.onnx", tmp_path / "rewritten.onnx"
    scan = torch.randn(3, 16, 24, 40)
    monkeypatch.setattr("Training.quantization.rewrite_for_speed", lambda path: None)
    export.export_network(network.UNet(3, 2, (8, 16, 40), (1, 1)), [scan], original)
    rewritten.write_bytes(original.read_bytes())
    graph_rewrites.rewrite_for_speed(rewritten)
    assert b"Resize" in original.read_bytes() and b"Resize" not in rewritten.read_bytes()
    expected, actual = (
        load_network(path, FORMAT_VERSION).run(None, {INPUT_NAME: scan[None].numpy()})[0]
        for path in (original, rewritten)
    )
    assert np.array_equal(actual, expected)


def test_upsampling_is_the_same_in_training_and_inference():
    unet, (fine, coarse) = (
        network.UNet(1, 1, (4, 4), (1,)),
        (torch.rand(2, 3, n, n, n) for n in (4, 2)),
    )
    assert torch.equal(
        unet.train()._add_upsampled(fine, coarse), unet.eval()._add_upsampled(fine, coarse)
    )


@pytest.mark.parametrize("settings", [config.DETAIL, config.SEGMENTS], ids=lambda s: s.name)
def test_training_reduces_the_loss(case, settings):
    settings = replace(settings, **SMALL)
    steps = trainer.train_network(trainer.make_network(settings), settings, [case], [0] * 40, 0)
    totals = [float(sum(terms.values())) for terms in steps]
    assert np.mean(totals[-10:]) < 0.9 * np.mean(totals[:10])


@pytest.mark.parametrize("transform", dict(TRANSFORMS), ids=lambda function: function.__name__)
def test_transform_changes_the_image_and_keeps_labels_valid(case, transform):
    batch = replace(sample_batch(case), spacing=np.full(3, 2.0))
    before = batch.hu.clone()
    for _ in range(3):
        transform(batch)
    assert batch.hu.isfinite().all() and (batch.hu - before).abs().max() > 5
    assert (batch.lesion <= batch.liver + 0.01).all()
    assert batch.lesion.min() >= -0.01 and batch.liver.max() <= 1.01


@pytest.mark.parametrize(("kind", "sign"), [("dark", -1), ("cyst", -1), ("bright", 1)])
def test_synthetic_lesions_are_labelled_where_they_show(case, monkeypatch, kind, sign):
    monkeypatch.setattr(lesions, "KINDS", {kind: (1.0, 0.0)})
    batch = sample_batch(replace(case, labels=case.labels.clip(0, 1)), seed=1)
    before = batch.hu.clone()
    lesions.add_synthetic_lesions(batch)
    assert sign * (batch.hu - before)[batch.lesion > 0.9].median() > 10
    assert (batch.hu - before)[batch.lesion == 0].abs().mean() < 0.5


def test_dilated_ducts_are_dark_and_not_lesion(case):
    batch = sample_batch(case)
    hu, lesion = batch.hu.clone(), batch.lesion.clone()
    hard_negatives.add_dilated_ducts(batch)
    assert (batch.hu - hu)[batch.hard_negative > 1].median() < -40
    assert torch.equal(batch.lesion, lesion)


def test_hepatic_veins_are_not_enhanced_in_simulated_unenhanced_scans(case, monkeypatch):
    monkeypatch.setattr(acquisition, "UNENHANCED_FRACTION", 1.0)
    batch = sample_batch(case)
    acquisition.simulate_phase(batch)
    for hu, veins, liver_hu in zip(batch.hu, batch.hepatic, batch.liver_hu, strict=True):
        assert hu[veins > 0.7].median() < liver_hu < 70


def test_resection_removes_its_segments_from_image_and_labels(case, monkeypatch):
    monkeypatch.setattr(resection, "RESECTIONS", [(5, 6, 7, 8)])
    batch = sample_batch(case)
    right, left = ((batch.liver > 0.9) & side for side in (batch.segments > 4, batch.segments < 4))
    resection.simulate_resection(batch)
    assert batch.liver[right].mean() < 0.05 and batch.liver[left].mean() > 0.8
    assert batch.hu[right].median() < 60


def test_missing_labels_give_no_gradient(case):
    labels = np.where(case.labels, dataset.UNCERTAIN, 0)
    labels[0, 0, 0] = dataset.LIVER
    batch = sample_batch(replace(case, labels=labels, vessels=0 * case.vessels))
    logits = torch.zeros(2, 4, *batch.hu.shape[1:], requires_grad=True)
    sum(losses.compute_losses(logits, batch, "detail").values()).backward()
    liver, lesion, portal, hepatic = logits.grad.unbind(1)
    assert liver.any() and not portal.any() and not hepatic.any()
    assert not lesion[batch.uncertain == 1].any()


def test_model_labels_recover_unmarked_lesions(case):
    unmarked = replace(case, labels=case.labels.clip(0, 1), has_expert_lesions=False)
    labels = labelling.label_lesions(unmarked, LiverNetworks()).labels
    assert np.array_equal(labels > 0, case.labels > 0)
    assert compute_dice(labels == dataset.LESION, case.labels == dataset.LESION) > 0.7
    assert (labels[case.labels == dataset.LESION] == dataset.LIVER).mean() < 0.05


def test_incomplete_segment_map_is_ignored(data_directory, tmp_path):
    labels = es.read(data_directory / "one" / "labels.nii.gz")
    for name in ("ct", "labels", "couinaud"):
        es.write(labels, tmp_path / f"{name}.nii.gz")
    assert not cases.read_case(cases.CaseEntry(tmp_path, "one")).segments.any()


def test_only_the_train_split_is_used_and_folds_group_by_patient(tmp_path):
    rows = [("a", "a", "train"), ("b", "b", "train"), ("c", "a", "train"), ("d", "d", "validation")]
    index = [{"id": i, "patient": p, "split": s, "lesions_labelled": True} for i, p, s in rows]
    (tmp_path / "cases.json").write_text(json.dumps(index))
    entries = cases.find_cases(tmp_path)
    assert [entry.directory.name for entry in entries] == ["a", "b", "c"]
    assert [entry.directory.name for entry in cases.select_fold(entries, 0, 2)] == ["a", "c"]


def test_training_without_usable_cases_is_refused(data_directory, tmp_path, capsys):
    refusals = {
        "No cases": [tmp_path],
        "held out": [data_directory, "--hold-out", 0, 1],
        "not 7 and 5": [data_directory, "--hold-out", 7, 5],
    }
    for message, arguments in refusals.items():
        with pytest.raises(SystemExit, match="2"):
            command.main([*map(str, arguments), "-o", str(tmp_path / "priors")])
        assert message in capsys.readouterr().err
    for name in ("ct", "labels"):
        es.write(es.Volume(np.zeros((8, 8, 8), "i2"), np.eye(4)), tmp_path / f"{name}.nii.gz")
    with pytest.raises(es.InputError, match="has no liver"):
        cases.read_case(cases.CaseEntry(tmp_path, "empty"))
    labels = np.arange(512, dtype="i2").reshape(8, 8, 8) % 4
    es.write(es.Volume(labels, np.eye(4)), tmp_path / "labels.nii.gz")
    with pytest.raises(es.InputError, match="has the value 3"):
        cases.read_case(cases.CaseEntry(tmp_path, "numbered"))
