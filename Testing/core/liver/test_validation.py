import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import energyseg as es
from energyseg.core.errors import CodedWarning
from energyseg.liver.findings import Liver, Phase
from energyseg.liver.inputs import get_geometry_warnings, prepare_inputs
from energyseg.liver.models.networks import WEIGHTS_DIRECTORY
from energyseg.liver.phantom import METASTASIS
from energyseg.liver.report.details import reject_lesions
from energyseg.liver.validation import get_liver_warnings, validate_liver_location
from helpers.planning import make_box_findings

INVALID_SCANS = {
    "offset": (lambda hu: hu + 1024, "HU plus 1024"),
    "offset with padding": (lambda hu: np.where(hu < -900, -2000, hu + 1024), "HU plus 1024"),
    "0 to 1": (lambda hu: (hu + 1000) / 2000, "not a CT"),
    "0 to 255": (lambda hu: np.clip(hu + 100, 0, 255).astype(np.uint8), "not a CT"),
    "z-scores": (lambda hu: (hu - hu.mean()) / hu.std(), "not a CT"),
    "constant": (np.zeros_like, "not a CT"),
    "one slice": (lambda hu: hu[40], "3D scan"),
    "three slices": (lambda hu: hu[40:43], "3D scan"),
    "4D": (lambda hu: np.stack([hu, hu]), "4D"),
    "mirrored": (lambda hu: hu[..., ::-1], "left and right"),
}


@pytest.mark.parametrize("name", INVALID_SCANS)
def test_invalid_scan_is_rejected(portal, name):
    corrupt, cause = INVALID_SCANS[name]
    with pytest.raises(es.InputError, match=cause):
        es.liver.analyse(portal[0].with_array(corrupt(portal[0].array)))


@pytest.mark.parametrize("factor", [0.001, 10])
def test_spacing_in_wrong_unit_is_rejected(portal, factor):
    with pytest.raises(es.InputError, match="voxel size and its unit"):
        es.liver.analyse(es.Volume(portal[0].array, portal[0].affine @ np.diag([factor] * 3 + [1])))


@pytest.mark.parametrize("priors", ["learned", "none"])
def test_head_scan_is_rejected(priors):
    k, j, i = np.ogrid[-40:40, -60:60, -60:60]
    radius = np.sqrt((2 * k) ** 2 + (1.7 * j) ** 2 + (2.1 * i) ** 2)
    hu = np.select([radius < 70, radius < 77, radius < 82], [35, 1200, -60], -1000)
    hu = hu + np.random.default_rng(0).normal(0, 5, hu.shape)
    with pytest.raises(es.InputError, match="No liver"):
        es.liver.analyse(es.Volume(hu, np.diag([2, 2, 2, 1])), priors=priors)


@pytest.mark.parametrize(
    ("shift_mm", "codes"), [(0, set()), (100, {"misplaced-liver-mask", "misplaced-lesion-mask"})]
)
def test_masks_of_another_scan_warn(portal, shift_mm, codes):
    ct, truth = portal
    affine = truth.affine.copy()
    affine[0, 3] += shift_mm
    masks = [es.Volume(mask, affine) for mask in (truth.array > 0, truth.array > 1)]
    inputs = prepare_inputs([ct], *masks, None, es.liver.resolve_options({}))
    assert {w.code for w in inputs.warnings if w.code.startswith("misplaced")} == codes


@pytest.mark.parametrize(
    ("is_resampled", "is_on_lesion", "is_foreign"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_lesion_mask_without_contrast_on_another_grid_warns(
    portal, is_resampled, is_on_lesion, is_foreign
):
    ct, truth = portal
    grid = ct.grid.with_spacing(2.3) if is_resampled else ct.grid.shift((1, -2, 3))
    centre = METASTASIS.centre_ras if is_on_lesion else (85, 5, 45)
    mask = es.Volume(np.linalg.norm(grid.get_positions() - centre, axis=-1) < 14, grid.affine)
    inputs = prepare_inputs([ct], None, mask, None, es.liver.resolve_options({}))
    assert (truth.array[inputs.lesions.array > 0] > 0).mean() > 0.95
    assert [w.code for w in inputs.warnings] == ["foreign-lesion-mask"] * is_foreign


@pytest.mark.parametrize(("index", "is_detached"), [(0, True), (2, False)])
def test_detached_lesion_warns(index, is_detached):
    findings = make_box_findings(((0, 0, 2), (0, -2, 0), (2, 0, 0)))
    labels = findings.structures.array.copy()
    labels[index, 20:23, 30:33] = 4  # the liver begins at index 4
    structures = findings.structures.with_array(labels)
    ct, study = findings.study.scans[0], findings.study
    warnings = es.liver.measure(ct, structures, study, findings.options).warnings
    texts = [warning for warning in warnings if warning.code == "detached-lesion"]
    assert ["volume: 3." in text for text in texts] == [True] * is_detached


@pytest.mark.parametrize(("index", "expected_label"), [(0, 0), (2, 1)])
def test_rejected_detached_lesion_becomes_background(index, expected_label):
    findings = make_box_findings(((0, 0, 2), (0, -2, 0), (2, 0, 0)))
    labels = findings.structures.array.copy()
    labels[index, 20:23, 30:33] = 4
    ct, structures = findings.study.scans[0], findings.structures.with_array(labels)
    # A confidence for a deleted lesion must not disable the check.
    confidences = {1: 0.9, 2: 0.9, 7: 0.9}
    findings = es.liver.measure(ct, structures, findings.study, findings.options, confidences)
    codes = [warning.code for warning in findings.warnings]
    assert ("detached-lesion" in codes) == (expected_label == 0)
    findings = replace(findings, warnings=(CodedWarning("reader", "Text."), *findings.warnings))
    remaining, _ = reject_lesions(ct, findings, [3])
    assert (remaining.structures.array[labels == 4] == expected_label).all()
    expected_codes = ["reader", *(code for code in codes if code != "detached-lesion")]
    assert [warning.code for warning in remaining.warnings] == expected_codes


def test_half_of_segment_iv_is_refused_without_its_volumes():
    liver = es.liver.Liver(800, 100, False, 0, (100,) * 8, (0,) * 8)
    assert liver.remnant([4]).volume_ml == 700
    with pytest.raises(es.InputError, match="do not divide segment IV"):
        liver.remnant(["4a"])


def test_default_geometry_warns():
    (warning,) = get_geometry_warnings(es.Volume(np.ones((2, 2)), np.eye(4)))
    assert warning.code == "default-geometry"


@pytest.mark.parametrize(
    ("liver", "phase_count", "code"),
    [
        (Liver(300, 100, False), 1, "unusual-liver-volume"),
        (Liver(1500, 100, False, 1440), 1, "high-tumour-fraction"),
        (Liver(1500, 100, False), 2, "duplicate-phase"),
    ],
)
def test_implausible_findings_warn(liver, phase_count, code):
    phases = (Phase("portal", 160, 170, 110),) * phase_count
    assert [w.code for w in get_liver_warnings(liver, phases)] == [code]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"phases": "venous"}, "not 'venous'"),
        ({"phases": "portal,arterial"}, "one for each"),
        ({"resect": "9"}, "not '9'"),
        ({"priors": "nowhere"}, "'learned', 'none' or a directory"),
        ({"sensitivity": 2}, "from 0 to 1"),
    ],
)
def test_invalid_options_are_rejected(portal, keywords, cause):
    with pytest.raises(es.InputError, match=cause):
        es.liver.analyse(portal[0], **keywords)


def test_invalid_masks_and_scan_counts_are_rejected(portal):
    ct, truth = portal
    isolated_voxels = np.zeros(truth.array.shape, bool)
    isolated_voxels[::4, ::8, ::8] = True
    for keywords, cause in [
        ({"liver_mask": truth.with_array(truth.array * 0)}, "nothing in the liver mask"),
        ({"segment_map": truth.with_array(truth.array * 9)}, "IVa and IVb"),
        (
            {"liver_mask": truth, "lesion_mask": truth.with_array(isolated_voxels)},
            "separate lesions",
        ),
    ]:
        with pytest.raises(es.InputError, match=cause):
            es.liver.analyse(ct, **keywords)
    with pytest.raises(es.InputError, match="at most 4"):
        es.liver.analyse(*[ct] * 5)
    with pytest.raises(es.InputError, match="Scan 2: This is not a CT"):
        es.liver.analyse(ct, truth)


def test_corrupt_and_newer_networks_are_rejected(portal, tmp_path):
    newer, damaged = (
        shutil.copytree(WEIGHTS_DIRECTORY, tmp_path / name) for name in ("newer", "damaged")
    )
    model = onnx.load(newer / "organ.onnx")
    model.model_version = 3
    onnx.save(model, newer / "organ.onnx")
    (damaged / "organ.onnx").write_bytes(b"half a file")
    for directory, cause in ((newer, "format version 3"), (damaged, "not a readable")):
        with pytest.raises(es.InputError, match=cause):
            es.liver.analyse(portal[0], priors=str(directory))


def test_all_shipped_weights_are_under_15_mb():
    paths = list(WEIGHTS_DIRECTORY.parents[1].rglob("*.onnx"))
    assert len(paths) >= 3 and sum(path.stat().st_size for path in paths) < 15_000_000


@pytest.mark.parametrize("priors", ["learned", "none"])
def test_full_bladder_is_rejected(priors):
    k, j, i = np.ogrid[-90:90:3, -130:130:3, -180:180:3]
    body = (j / 110) ** 2 + (i / 165) ** 2 + 0 * k < 1
    hu = np.select([k**2 + (j + 30) ** 2 + i**2 < 52**2, body], [15, -95], -1000)
    hu = hu + np.random.default_rng(0).normal(0, 6, hu.shape)
    with pytest.raises(es.InputError, match="No liver"):
        es.liver.analyse(es.Volume(hu, np.diag([-3, -3, 3, 1])), priors=priors)


@pytest.mark.parametrize(("radius_mm", "right_offset_mm"), [(36, 0), (36, 60), (48, 0)])
def test_small_or_central_organ_needs_a_portal_vein(radius_mm, right_offset_mm):
    k, j, i = np.ogrid[-90:90:3, -130:130:3, -180:180:3]
    organ = k**2 + j**2 + (i + right_offset_mm) ** 2 < radius_mm**2
    hu = np.select([organ, (j / 110) ** 2 + (i / 165) ** 2 + 0 * k < 1], [110, 30], -1000)
    ct = es.Volume(hu.astype(np.int16), np.diag([-3, -3, 3, 1]))
    validate_liver_location(ct, ct.with_array(organ), has_portal_vein=True)
    with pytest.raises(es.InputError, match="No liver"):
        validate_liver_location(ct, ct.with_array(organ), has_portal_vein=False)
