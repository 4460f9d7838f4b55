import itertools
import json

import numpy as np
import pytest

import energyseg as es
from energyseg.core.volume import Grid, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.morphology import label_components
from energyseg.image.orientation import CANONICAL_DIRECTIONS
from energyseg.liver.anatomy.branches import extract_vein_branches
from energyseg.liver.anatomy.vein_map import resample_veins
from energyseg.liver.anatomy.veins import segment_veins
from energyseg.liver.findings import Phase, Study
from energyseg.liver.outputs import save
from energyseg.liver.vessels import large_vessels
from energyseg.solvers.geodesic.centrelines import extract_centreline

GRID = Grid.from_steps((70, 60, 90), 2.0 * CANONICAL_DIRECTIONS, (90, 60, -70))
# Start and end in RAS mm, and radius.
PORTAL_TUBES = {
    "portal trunk": ((0, -10, -64), (0, -10, -10), 7),
    "right portal vein": ((0, -10, -10), (35, -10, -10), 5),
    "left portal vein": ((0, -10, -10), (-20, 25, -10), 4.5),
    "segment II portal branch": ((-20, 25, -10), (-70, 25, 15), 3.5),
    "segment III portal branch": ((-20, 25, -10), (-70, 40, -35), 3.5),
    "right anterior portal vein": ((35, -10, -10), (50, 20, -10), 4),
    "segment VIII portal branch": ((50, 20, -10), (70, 35, 20), 3),
    "segment V portal branch": ((50, 20, -10), (70, 35, -45), 3),
    "segment VI portal branch": ((35, -10, -10), (75, -40, -35), 3.5),
}
HEPATIC_TUBES = {
    "inferior vena cava": ((0, -42, -64), (0, -42, 66), 10),
    "right hepatic vein": ((0, -42, 40), (80, -22, 20), 4),
    "middle hepatic vein": ((0, -42, 40), (20, 50, 25), 4),
    "left hepatic vein": ((0, -42, 55), (-75, 10, 45), 4),
}


def draw_tubes(tubes, grid=GRID):
    points = grid.get_positions()
    mask = np.zeros(grid.shape, bool)
    for start, end, radius in tubes:
        axis = np.subtract(end, start)
        along = ((points - start) @ axis / (axis @ axis)).clip(0, 1)
        mask |= np.linalg.norm(points - start - along[..., None] * axis, axis=-1) < radius
    return mask


def make_logits(portal, hepatic, background=-8.0):
    return Volume(np.where([portal, hepatic], 4, background).astype(np.float32), GRID.affine)


@pytest.fixture(scope="module")
def study():
    right, anterior, superior = GRID.get_positions().T
    is_upper = superior > -10
    segments = np.select(
        [right < -20, right < 12, anterior > -15], [3 - is_upper, 4, 5 + 3 * is_upper], 6 + is_upper
    ).T.astype(np.uint8)
    segments[((np.abs(right) < 14) & (anterior < 0)).T] = 0
    masks = [draw_tubes(tubes.values()) for tubes in (PORTAL_TUBES, HEPATIC_TUBES)]
    score, veins = segment_veins(make_logits(*masks))
    hu = veins.with_array(np.where(veins.array, 170, 110).astype(np.float32))
    branches = extract_vein_branches(veins, segments)
    phases = (Phase("portal", 160, 170, 110),)
    return Study(phases, (hu,), score, veins.with_array(segments), veins, branches)


@pytest.mark.parametrize(("gap_logit", "is_joined"), [(-2, True), (-8, False)])
def test_fragment_is_joined_only_through_plausible_voxels(gap_logit, is_joined):
    tube = draw_tubes([((-70, 0, 0), (70, 0, 0), 4)])
    logits = make_logits(tube, tube & False)
    logits.array[0, ..., 60:64][tube[..., 60:64]] = gap_logit
    score, veins = segment_veins(logits)
    assert label_components(veins.array, 26)[1] == 1
    assert veins.array[..., 64:].any() == is_joined
    assert np.array_equal(score.array > 0, veins.array > 0)


def test_small_fragment_does_not_pay_for_a_long_path():
    tube = draw_tubes([((-70, 0, 0), (70, 0, 0), 4)])
    logits = make_logits(tube, tube & False)
    logits.array[0, 35, 33:55, 45], logits.array[0, 35, 55, 45] = -3.3, 1
    assert np.array_equal(segment_veins(logits)[1].array, tube)


def test_touching_trees_are_cut_at_their_contact():
    portal = draw_tubes([((-70, 0, 0), (70, 0, 0), 5)])
    hepatic = draw_tubes([((0, -50, 8), (0, 50, 8), 5)]) & ~portal
    logits = make_logits(portal, hepatic)
    logits.array[:, 35, 30, 20] = 0, 3  # a portal voxel that the network calls hepatic
    assert np.array_equal(segment_veins(logits)[1].array, portal + 2 * hepatic)


def test_no_evidence_gives_no_veins(study):
    empty = np.zeros(GRID.shape, bool)
    score, veins = segment_veins(make_logits(empty, empty))
    assert score.array.max() < 0 and not veins.array.any()
    assert extract_vein_branches(veins, study.segments.array) == ()


def test_centreline_of_a_helix_is_accurate_on_anisotropic_voxels():
    grid = Grid.from_steps((40, 60, 60), CANONICAL_DIRECTIONS * [[2], [1], [1]], (30, 30, -5))
    angles = np.linspace(0, 3 * np.pi, 40)
    helix = np.column_stack([20 * np.cos(angles), 20 * np.sin(angles), 7 * angles])
    mask = draw_tubes([(*pair, 4) for pair in itertools.pairwise(helix)], grid)
    depth = Volume(-compute_signed_distance(mask, grid.spacing, 10), grid.affine)
    tree = extract_centreline(depth, tuple(grid.to_indices(helix[0]).round().astype(int)))
    assert len(tree.split_branches()) == 1
    assert np.abs(np.hypot(*tree.points_ras[:, :2].T) - 20).mean() < 0.5
    assert tree.step_lengths_mm.sum() == pytest.approx(3 * np.pi * np.hypot(20, 7), rel=0.03)


@pytest.mark.parametrize("name", PORTAL_TUBES | HEPATIC_TUBES)
def test_branch_is_named_by_its_territory(study, name):
    start, end, _ = (PORTAL_TUBES | HEPATIC_TUBES)[name]
    point = 0.4 * np.array(start) + 0.6 * np.array(end)
    distances = [np.linalg.norm(b.points_ras - point, axis=1).min() for b in study.vein_branches]
    assert study.vein_branches[np.argmin(distances)].name == name


def test_branches_form_two_trees_with_the_drawn_number_of_tips(study):
    branches = study.vein_branches
    assert [branch.label for branch in branches if branch.parent is None] == [1, 2]
    for branch in (branch for branch in branches if branch.parent is not None):
        assert np.array_equal(branch.points_ras[0], branches[branch.parent].points_ras[-1])
    tips = set(range(len(branches))) - {branch.parent for branch in branches}
    assert sum(branches[tip].name.startswith("segment") for tip in tips) == 5


@pytest.mark.parametrize("spacing", [(10, 1.5, 1.5), (1, 1.2, 1.2)])
def test_veins_stay_connected_on_the_grid_of_the_scan(study, spacing):
    grid = GRID.with_spacing(spacing)
    veins = resample_veins(study, grid)
    for label in (1, 2):
        assert label_components(veins == label, 26)[1] == 1
        expected_ml = (study.veins.array == label).sum() * GRID.voxel_ml
        assert (veins == label).sum() * grid.voxel_ml == pytest.approx(expected_ml, rel=0.25)


def test_outputs_name_the_nearest_vein_and_split_segment_iv(study, tmp_path):
    structures = (study.segments.array > 0).astype(np.uint8)
    for label, center in enumerate([(60, -27, 42), (-5, 45, -45), (-3, 45, 45)], 2):
        structures[draw_tubes([(center, np.add(center, 0.1), 7)])] = label
    ct = study.scans[0]
    findings = es.liver.measure(ct, ct.with_array(structures), study, es.liver.resolve_options({}))
    first, second, third = findings.lesions
    assert first.nearest_vessel == "right hepatic vein"
    assert first.vessel_distance_mm == pytest.approx(6, abs=2)
    assert (second.segment_names, third.segment_names) == (("IVb",), ("IVa",))
    upper_ml, lower_ml = findings.liver.segment_iv_ml
    assert upper_ml + lower_ml == pytest.approx(findings.liver.segment_ml[3])
    assert upper_ml / lower_ml == pytest.approx(39 / 31, abs=0.1)

    save(findings, tmp_path)
    assert np.array_equal(es.read(tmp_path / "veins.nii.gz").array, study.veins.array)
    stored = json.loads((tmp_path / "centrelines.json").read_text())
    assert stored["format_version"] == 1
    assert {*PORTAL_TUBES, *HEPATIC_TUBES} <= {branch["name"] for branch in stored["branches"]}
    for name in ("report.html", "report.json", "lesions.csv"):
        assert "right hepatic vein" in (tmp_path / name).read_text("utf-8")


@pytest.mark.parametrize("spacing", [(2, 1.5, 1.5), (0.8, 0.7, 0.7), (5, 0.7, 0.7)])
@pytest.mark.parametrize(("diameter_mm", "fraction"), [(3.5, 0), (6.5, 1)])
def test_large_vessel_threshold_is_five_mm_on_any_grid(spacing, diameter_mm, fraction):
    _, y, x = (np.indices((12, 31, 31)).T * spacing - 15 * np.array(spacing)).T
    tube = np.hypot(x - 0.4, y - 0.3) < diameter_mm / 2
    assert large_vessels(tube, spacing)[tube].mean() == pytest.approx(fraction, abs=0.05)


def test_empty_mask_has_no_large_vessels():
    assert not large_vessels(np.zeros((4, 4, 4), bool), np.ones(3)).any()
