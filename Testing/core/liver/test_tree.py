from itertools import product
from pathlib import Path

import numpy as np
import pytest

import energyseg as es
from energyseg.liver import Signs, classify
from energyseg.liver.diagnosis.signs import SIGN_DESCRIPTIONS, STATED_SIGNS
from energyseg.liver.diagnosis.tree import format_tree
from helpers.sign_frequencies import simulate_classification_accuracy

ALL_ABSENT = dict.fromkeys(SIGN_DESCRIPTIONS, False) | {"diameter_mm": 30}
APHE = {"nonrim_aphe": True}


def classify_assessed(**signs):
    """Classify with every other sign assessed and absent."""
    return classify(Signs(**ALL_ABSENT | signs))


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ({"fluid": True, "diameter_mm": 6}, "cyst"),
        ({"nodular": True}, "haemangioma"),
        (APHE | {"blood_pool": True}, "haemangioma"),
        (APHE | {"scar": True}, "fnh"),
        (APHE | {"blood_or_fat": True}, "adenoma"),
        (APHE | {"at_risk": True, "scar": True}, "hcc"),
        (APHE | {"washout": True, "capsule": True}, "hcc"),
        (APHE | {"scar": True, "calcification": True}, "fibrolamellar"),
        ({"rim_aphe": True, "lobulated": True}, "cholangiocarcinoma"),
        (APHE | {"numerous": True}, "angiosarcoma"),
        ({"rim_aphe": True, "several": True}, "metastasis"),
    ],
)
def test_typical_signs_give_type_and_runner_up(signs, expected):
    diagnosis = classify_assessed(**signs)
    assert diagnosis.type == expected and diagnosis.runner_up not in (None, expected)
    assert any(step.endswith("Yes") for step in diagnosis.path) and not diagnosis.differential


@pytest.mark.parametrize(
    ("signs", "reason", "differential"),
    [
        (APHE | {"too_few_phases": True}, "too few phases", ("hcc",)),
        (APHE | {"washout": True, "diameter_mm": 8}, "too small", ("hcc",)),
        (APHE | {"washout": True, "several": True}, "nonspecific signs", ("hcc", "metastasis")),
        ({"at_risk": True}, "nonspecific signs", ("hcc", "cholangiocarcinoma")),
        ({"nodular": True, "washout": True}, "conflicting signs", ("haemangioma", "metastasis")),
        ({"fluid": True, "rim_aphe": True}, "conflicting signs", ("cyst", "metastasis")),
        ({"nonrim_aphe": None, "washout": True}, "unknown signs", ("metastasis", "hcc")),
        ({"late_fill": None}, "unknown signs", ("metastasis", "cholangiocarcinoma")),
        (APHE | {"scar": True, "washout": None}, "unknown signs", ("fnh", "hcc")),
        (
            {"nodular": True, "numerous": True, "washout": None, "too_few_phases": True},
            "too few phases",
            ("angiosarcoma", "metastasis"),
        ),
    ],
)
def test_indeterminate_diagnosis_has_reason_and_differential(signs, reason, differential):
    diagnosis = classify_assessed(**signs)
    assert (diagnosis.type, diagnosis.reason) == ("indeterminate", reason)
    assert diagnosis.differential == differential and diagnosis.runner_up == differential[0]


def test_type_is_independent_of_unknown_signs():
    rng, determinate_count = np.random.default_rng(0), 0
    names = sorted(SIGN_DESCRIPTIONS.keys() - {*STATED_SIGNS, "lipiodol"})
    for _ in range(500):
        signs = {name: rng.choice([True, False, None], p=[0.15, 0.7, 0.15]) for name in names}
        if (expected := classify_assessed(**signs).type) == "indeterminate":
            continue
        determinate_count += 1
        for name, value in product([n for n in names if signs[n] is None], (True, False)):
            completed = classify_assessed(**signs | {name: value})
            assert completed.type == expected or completed.reason == "conflicting signs"
    assert determinate_count > 100


def test_path_does_not_report_unknown_sign_as_absent():
    path = classify(Signs(washout=True, diameter_mm=30)).path
    assert [step for step in path if step.endswith("? No")] == ["Under 10 mm? No"]
    assert "Arterial hyperenhancement, not of the rim? Unknown" in path


def test_accuracy_on_simulated_signs_is_at_least_70_percent():
    assert simulate_classification_accuracy() >= 0.7


@pytest.mark.parametrize(
    ("features", "row"),
    [
        ({}, "33334"),
        ({"capsule": True}, "34445"),
        ({"washout": True}, "34455"),
        ({"capsule": True, "growth": True}, "44455"),
    ],
)
def test_lirads_matches_diagnostic_table(features, row):
    columns = [(False, 19), (False, 20), (True, 9), (True, 19), (True, 20)]
    for (aphe, size), category in zip(columns, row, strict=True):
        signs = Signs(at_risk=True, nonrim_aphe=aphe, diameter_mm=size, **features)
        diagnosis = classify(signs)
        assert diagnosis.lirads == f"LR-{category}" and (category == "3" or diagnosis.type == "hcc")


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"diameter_mm": 30, "washout": True}, "LR-4"),
        ({"diameter_mm": 30}, "LR-NC"),
        ({"diameter_mm": 15, "washout": True}, "LR-NC"),
        ({"diameter_mm": 15}, "LR-3"),
    ],
)
def test_lirads_with_unknown_hyperenhancement(features, expected):
    assert classify_assessed(at_risk=True, nonrim_aphe=None, **features).lirads == expected


def test_lirads_requires_risk_and_has_special_categories():
    assert classify(Signs(nonrim_aphe=True, washout=True, diameter_mm=30)).lirads is None
    categories = {"fluid": "1", "nodular": "2", "rim_aphe": "M", "late_fill": "M", "lipiodol": "TR"}
    for sign, category in (categories | {"too_few_phases": "NC"}).items():
        assert classify_assessed(at_risk=True, **{sign: True}).lirads == f"LR-{category}"
    assert classify_assessed(at_risk=True, nodular=True, washout=True).lirads == "LR-NC"


@pytest.mark.parametrize("signs", [{"washout": "no"}, {"diameter_mm": -1}])
def test_invalid_sign_is_rejected(signs):
    with pytest.raises(es.InputError, match=next(iter(signs))):
        Signs(**signs)


def test_manual_contains_current_tree():
    assert format_tree() in (Path(__file__).parents[3] / "docs/lesion-types.md").read_text("utf-8")
