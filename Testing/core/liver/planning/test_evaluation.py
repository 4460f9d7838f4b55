"""Plans on a liver of known geometry."""

from dataclasses import replace

import numpy as np
import pytest

import energyseg as es
from energyseg.liver.planning import (
    HEPATECTOMIES,
    NO_INFLOW,
    PART_NAMES,
    Cut,
    Plan,
    Planner,
    Wedge,
    compare_plans,
)
from helpers.planning import BRANCHES, make_box_findings, measure_ml

LIVER_ML, LESION_1_ML, LESION_2_ML = 576, 3.072, 0.512
SAGITTAL_POINTS = np.array([(0, 0, 0), (0, 30, 0), (0, 0, 30)])


def test_right_hepatectomy_has_exact_figures(planner):
    plan = Plan(hepatectomies=["right hepatectomy"], weight_kg=64, height_cm=144)
    evaluation = planner.evaluate(plan)
    summary, remnant_ml = evaluation.summary, LIVER_ML / 2 - LESION_2_ML
    assert (evaluation.labels.grid.get_positions()[..., 0] > 0).tolist() == (
        evaluation.resected.array.tolist()
    )
    assert measure_ml(evaluation.remnant) == summary.resected_ml == pytest.approx(LIVER_ML / 2)
    assert summary.remnant_ml == pytest.approx(remnant_ml)
    assert summary.functional_ml == pytest.approx(remnant_ml, rel=0.01)
    assert summary.remnant_body_weight_percent == pytest.approx(remnant_ml / 640)
    assert summary.standard_liver_ml == pytest.approx(-794.41 + 1267.28 * 1.6)
    assert [margin.margin_mm for margin in summary.margins] == [pytest.approx(26), None]
    assert summary.format_lines()[:3] == [
        "Tumour left behind: 0.5 mL, of lesion 2",
        "Resection: right hepatectomy, 288 mL",
        "Remnant: 287 mL, 50% of the lesion-free liver",
    ]
    assert [vein.name for vein in summary.cut_veins] == ["right portal vein", "right hepatic vein"]


@pytest.mark.parametrize("name", [*PART_NAMES, *HEPATECTOMIES])
def test_plan_agrees_with_resect_option(box_findings, planner, name):
    summary = planner.evaluate(Plan.from_resect(name)).summary
    remnant = replace(box_findings, options=replace(box_findings.options, resect=name)).remnant
    assert (summary.remnant_ml, summary.remnant_percent, summary.tumour_left_ml) == pytest.approx(
        (remnant.volume_ml, remnant.percent, remnant.tumour_left_ml)
    )


def test_halves_of_segment_iv_are_resected_separately(box_findings, planner):
    for name, tumour_ml in (("4a", LESION_1_ML + LESION_2_ML), ("4b", LESION_1_ML)):
        summary = planner.evaluate(Plan(segments=[name])).summary
        assert (summary.resected_ml, summary.tumour_left_ml) == pytest.approx((72, tumour_ml))
    assert box_findings.liver.remnant(["4b"]).format_line() == (
        "Tumour left behind: 3.1 mL. Remnant without IVb: 501 mL, 88% of the lesion-free liver"
    )


@pytest.mark.parametrize("margin_mm", [0, 6, 10])
def test_wedge_is_carried_to_nearest_surface(planner, margin_mm):
    evaluation = planner.evaluate(Plan(wedges=[Wedge(1, margin_mm)]))
    # Steiner's formula for the lesion's 16 x 16 mm prism, from its floor to the capsule at S = 30.
    area_mm2 = 256 + 64 * margin_mm + np.pi * margin_mm**2
    floor_mm3 = 256 * margin_mm + 16 * np.pi * margin_mm**2 + 2 / 3 * np.pi * margin_mm**3
    assert evaluation.summary.resected_ml == pytest.approx(
        (22 * area_mm2 + floor_mm3) / 1000, rel=0.01
    )
    assert evaluation.summary.margins[0].margin_mm == pytest.approx(margin_mm, abs=0.01)


@pytest.mark.parametrize(
    "steps",
    [((0, 0, 2), (0, 2, 0), (2, 0, 0)), ((0, 0.8, 2), (0, 2, 0), (-2, 0, 0))],
    ids=["orthogonal", "sheared"],
)
def test_wedge_mask_has_its_margin_within_a_voxel(steps):
    findings = make_box_findings(steps)
    evaluation = Planner.from_findings(findings).evaluate(Plan(wedges=[Wedge(1, 9), Wedge(2, 5)]))
    remnant_ras = evaluation.labels.grid.get_positions()[evaluation.remnant.array]
    for center, half_size, expected_mm in (((34, 20, 14), (8, 8, 6), 9), ((-14, -24, -12), 4, 5)):
        distances_mm = np.linalg.norm((np.abs(remnant_ras - center) - half_size).clip(0), axis=1)
        assert distances_mm.min() == pytest.approx(expected_mm, abs=2)
    assert evaluation.summary.format_lines()[0] == "Tumour left behind: none"


def test_one_wedge_includes_the_liver_between_its_lesions(planner):
    for wedges, expected in (([Wedge((1, 2), 5)], True), ([Wedge(1, 5), Wedge(2, 5)], False)):
        resected = planner.evaluate(Plan(wedges=wedges)).resected
        assert resected.array[*resected.grid.to_indices((10, -2, 1)).astype(int)] == expected


def test_wedge_does_not_open_at_the_edge_of_the_scan(box_findings):
    box = (slice(0, -4), slice(None), slice(None))  # ends at the capsule above lesion 1
    planner = Planner.from_findings(
        replace(box_findings, structures=box_findings.structures.crop(box))
    )
    resected = planner.evaluate(Plan(wedges=[Wedge(1, 2)])).resected
    _, max_a, max_s = resected.grid.get_positions()[resected.array].max(axis=0)
    assert max_a > 39 and max_s < 29


def test_oblique_plane_has_exact_volume_and_margin(planner):
    # The plane R = 10 + 0.3 A - 0.2 S passes nearest to the lesion's corner at (26, 28, 8).
    points = [(10, 0, 0), (13, 10, 0), (8, 0, 10)]
    summary = planner.evaluate(Plan(cuts=[Cut(points)])).summary
    assert summary.resected_ml == pytest.approx(50 * 4.8, rel=0.01)
    assert summary.margins[0].margin_mm == pytest.approx(9.2 / np.sqrt(1.13), abs=1)
    flipped = planner.evaluate(Plan(cuts=[Cut(points, flip=True)])).summary
    assert flipped.resected_ml == pytest.approx(LIVER_ML - summary.resected_ml)


def test_curved_surface_has_exact_volume(planner):
    points = [(a * a / 160, a, s) for a in range(-40, 41, 10) for s in (-30, 0, 30)]
    summary = planner.evaluate(Plan(cuts=[Cut([*points, points[0]])])).summary
    assert summary.resected_ml == pytest.approx((60 - 10 / 3) * 4.8, rel=0.01)


def test_cut_through_a_lesion_has_no_margin(planner):
    summary = planner.evaluate(Plan(cuts=[Cut(SAGITTAL_POINTS + np.array([30, 0, 0]))])).summary
    assert summary.margins[0].left_ml == pytest.approx(LESION_1_ML / 4)
    assert summary.format_fields()["Least margins"] == "lesion 1: cut through"


def test_territories_sum_to_the_liver(planner):
    right, left, trunk = (
        planner.evaluate(Plan(territories=[point])).resected
        for point in ((1, 0, -4), (-1, 0, -4), (0, 0, -44))
    )
    assert not (right.array & left.array).any()
    assert measure_ml(trunk) == pytest.approx(LIVER_ML)
    # The trunk's own territory is the wedge |R| < -4 - S below the bifurcation.
    trunk_only = trunk.with_array(trunk.array & ~right.array & ~left.array)
    assert measure_ml(trunk_only) == pytest.approx(26 * 26 * 0.08, abs=0.01 * LIVER_ML)
    peripheral = planner.evaluate(Plan(territories=[(40.4, 1, -3)])).summary
    assert peripheral.resected_ml == pytest.approx(20.5 * 4.8, abs=0.5 * 4.8 + 0.01)
    assert peripheral.no_inflow_ml == 0


def test_wedge_across_a_portal_branch_removes_inflow_beyond_it(planner):
    evaluation = planner.evaluate(Plan(wedges=[Wedge(1, 20)]))
    (vein,) = [vein for vein in evaluation.summary.cut_veins if "portal" in vein.name]
    offsets_mm, _, s = np.moveaxis(evaluation.labels.grid.get_positions() - vein.point_ras, -1, 0)
    assert vein.name == "branch of the right portal vein" and vein.point_ras[0] < 26
    expected = evaluation.labels.with_array((offsets_mm > 0) & evaluation.remnant.array)
    assert evaluation.summary.no_inflow_ml == pytest.approx(measure_ml(expected), rel=0.03)
    is_lost = evaluation.labels.array == NO_INFLOW
    # The trunk's own territory lies below the branch.
    assert np.abs(offsets_mm[(is_lost != expected.array) & (s > 0)]).max(initial=0) < 2


def test_anatomical_resection_spares_only_the_portal_vein_that_crosses_it(planner):
    summary = planner.evaluate(Plan(segments=[4])).summary
    assert summary.no_inflow_ml < 1
    assert summary.no_outflow_ml == pytest.approx(144)
    assert [vein.name for vein in summary.cut_veins] == ["left hepatic vein"]


def test_hepatectomy_spares_a_hepatic_vein_along_its_border():
    middle_vein = ("middle hepatic vein", 2, 3, (0, -2, 36), (4, -2, -28))
    findings = make_box_findings(np.eye(3)[::-1] * 2, branches=[*BRANCHES[:5], middle_vein])
    planner = Planner.from_findings(findings)
    assert planner.evaluate(Plan(segments="5-8")).summary.no_outflow_ml < 5
    assert planner.evaluate(Plan(cuts=[Cut(SAGITTAL_POINTS)])).summary.no_outflow_ml > 200


def test_missing_veins_give_unknown_flow_and_missing_segments_the_nearest(box_findings):
    couinaud = box_findings.couinaud.array.copy()
    couinaud[..., -20:] = 0
    volumes = box_findings.structures, box_findings.couinaud.with_array(couinaud)
    planner = Planner(*volumes, box_findings.veins, (), 72)
    summary = planner.evaluate(Plan(segments="5-8")).summary
    assert summary.resected_ml == pytest.approx(288)
    assert summary.no_inflow_ml is None and "unknown" in summary.format_lines()[3]
    with pytest.raises(es.InputError, match="No portal branch"):
        planner.evaluate(Plan(territories=[(0, 0, 0)]))


def test_comparison_has_a_column_for_each_plan(planner):
    plans = [Plan("None"), Plan("All", segments="1-8", weight_kg=20)]
    table = compare_plans([planner.evaluate(plan).summary for plan in plans])
    assert table[:2] == [
        ["", "None", "All"],
        ["Tumour left behind", "3.6 mL, of lesions 1, 2", "none"],
    ]
    assert ["Remnant to body weight", "", "0.00%"] in table
    assert not any("standard" in row[0] for row in table)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (Plan(wedges=[Wedge(3)]), "lesion 3, but the lesions are: 1, 2"),
        (Plan(territories=[(30, 30, 20)]), "No portal branch is within 10 mm"),
        (Plan(cuts=[Cut(SAGITTAL_POINTS + 70)]), "does not cross the liver"),
        ("5-8", "must be a Plan"),
    ],
)
def test_inapplicable_plan_is_refused(planner, plan, message):
    with pytest.raises(es.InputError, match=message):
        planner.evaluate(plan)


@pytest.mark.parametrize("name", ["structures", "couinaud"])
def test_empty_label_map_is_refused(box_findings, name):
    empty = box_findings.structures.with_array(box_findings.structures.array * 0)
    with pytest.raises(es.InputError, match=name):
        Planner.from_findings(replace(box_findings, **{name: empty}))
