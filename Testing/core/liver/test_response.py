import json

import pytest

from energyseg import InputError
from energyseg.liver.follow_up import FollowUp
from energyseg.liver.follow_up.response import History, assess_response
from helpers.follow_up import make_follow_up

CYST = {"signs": {"fluid": True}}
EQUIVOCAL, ADDED = {"is_equivocal": True}, {"revision": "added"}
UNCOVERED = {"is_assessable": (True, False)}
HCC_SIGNS = {"nonrim_aphe": True, "washout": True}


def make_viable_entry(diameter_mm, viable_mm, **signs):
    return diameter_mm, {"viable_diameter_mm": viable_mm, "signs": signs}


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ([[60, 42], [40, 28]], "PR"),  # -30%
        ([[60, 42], [40, 28.01]], "SD"),
        ([[33, 23.1]], "PR"),  # 0.7 * 33 < 23.1 in floating point
        ([[60, 72], [40, 48]], "PD"),  # +20%
        ([[60, 72], [40, 47.99]], "SD"),
        ([[20, 25]], "PD"),  # +5 mm
        ([[20, 24.99]], "SD"),
        ([[100, 50, 60]], "PD"),  # from the nadir, although 40% below the baseline
        ([[100, 50, 59.99]], "PR"),
        ([[100, 70, 80]], "SD"),
        ([[50, 70, 60]], "PD"),  # the baseline can be the nadir
        ([[30, 0], [20, 0]], "CR"),
        ([[30, 0], [20, 0], [8, 8]], "PR"),
        ([[30, 0], [20, 0], [8, 0]], "CR"),
        ([[30, 0], [(8, ADDED), (8, {"confidence": 0.59})]], "CR"),
        ([[30, 0], [(8, ADDED), (8, {"confidence": 0.6})]], "PR"),
        ([[30, 0], [(8, ADDED), (13, {"confidence": 0.59})]], "PR"),
        ([[30, 0], [(40, CYST), (40, CYST)]], "CR"),
        ([[30, (30, CYST)]], "SD"),  # a tumour that turns cystic still counts
        ([[30, 10], [0, 6]], "PD"),
        ([[30, 10], [0, (12, CYST)]], "PR"),
        ([[30, 10], [0, (6, EQUIVOCAL)]], "PR"),
        ([[30, 10, 10], [0, (6, EQUIVOCAL), 10.99]], "PR"),
        ([[30, 10, 10], [0, (6, EQUIVOCAL), 11]], "PD"),
        ([[30, 0, 0], [8, 0, 4]], "PD"),  # reappearance after CR
        ([[30, 15, 15], [8, 0, 8]], "PR"),  # reappearance after PR
        ([[(30, UNCOVERED), 0], [20, 10]], "NE"),
        ([[(30, UNCOVERED), 0], [20, 60]], "PD"),
        ([[30, 0], [(8, UNCOVERED), 0]], "PR"),
        ([[(8, UNCOVERED), 0]], "NE"),
        ([[50, 50], [40, 40], [15, 30]], "SD"),  # little beside the targets' volume
        ([[20, 20], [20, 20], [15, 30]], "PD"),
        ([[8, 12.99]], "SD"),
        ([[8, 13]], "PD"),
        ([[8, 0]], "CR"),
        ([[0, 0]], "NE"),
        ([[0, 12]], "PD"),
    ],
)
def test_recist_boundaries(tracks, expected):
    assert make_follow_up(*tracks).response == expected


@pytest.mark.parametrize(("volume_ml", "expected"), [(8.3, "PD"), (8.29, "SD")])
def test_non_targets_progress_by_73_percent_of_the_burden(volume_ml, expected):
    histories = [History((30, 30), (9, 9), is_target=True), History((12, 25), (1, volume_ml))]
    assert assess_response(histories, 2)[-1].response == expected


def test_assessment_reports_sums_and_counts_a_tiny_target_as_5_mm():
    baseline, middle, last = make_follow_up([30, 3, 3], [20, 20, 24]).recist
    assert (baseline.response, baseline.sum_mm, middle.sum_mm) == (None, 50, 25)
    assert (last.sum_mm, last.nadir_mm) == (29, 25)
    assert (last.baseline_change_percent, last.nadir_change_percent) == pytest.approx((-42, 16))


@pytest.mark.parametrize(
    ("tracks", "min_mm", "expected"),
    [
        ([[15, 15], [30, 30], [20, 20], [0, 50]], 10, [30, 20]),
        ([[10, 9], [9.99, 9]], 10, [10]),
        ([[(50, CYST), 50], [20, 20]], 10, [20]),
        ([[15, 15], [14.9, 15]], 15, [15]),
    ],
)
def test_targets_are_the_two_largest_measurable_lesions(tracks, min_mm, expected):
    result = make_follow_up(*tracks, min_target_mm=min_mm)
    assert [track.diameters_mm[0] for track in result.tracks if track.is_target] == expected


@pytest.mark.parametrize(
    ("later", "new_lesion", "expected"),
    [
        (make_viable_entry(50, 0), 0, "CR"),
        (make_viable_entry(50, 28), 0, "PR"),
        (make_viable_entry(50, 28.01), 0, "SD"),
        (make_viable_entry(50, 47.99), 0, "SD"),
        (make_viable_entry(50, 48), 0, "PD"),
        (make_viable_entry(50, None), 0, "NE"),
        (make_viable_entry(50, 40), make_viable_entry(10, 10, **HCC_SIGNS), "PD"),
        (make_viable_entry(50, 40), make_viable_entry(9.99, 9, **HCC_SIGNS), "SD"),
        (make_viable_entry(50, 40), make_viable_entry(20, 20, nonrim_aphe=True), "SD"),
    ],
)
def test_mrecist_boundaries(later, new_lesion, expected):
    result = make_follow_up(
        [make_viable_entry(50, 40), later],
        [make_viable_entry(60, 0), make_viable_entry(60, 0)],
        [0, new_lesion],
    )
    assert result.mrecist_targets == (2,)
    assert result.mrecist[-1].response == expected


@pytest.mark.parametrize(("last_mm", "expected"), [(18, "PD"), (17.99, "SD")])
def test_mrecist_counts_an_atypical_new_lesion_after_10_mm_of_growth(last_mm, expected):
    result = make_follow_up(
        [make_viable_entry(50, 40)] * 3, [0, make_viable_entry(8, 0), make_viable_entry(last_mm, 0)]
    )
    assert [assessment.response for assessment in result.mrecist] == [None, "SD", expected]


def test_mrecist_needs_an_enhancing_target():
    assert make_follow_up([50, 30]).mrecist == ()
    assert make_follow_up([make_viable_entry(50, 9.9), make_viable_entry(50, 0)]).mrecist == ()


@pytest.mark.parametrize(
    ("diameter_mm", "days", "growth", "category"),
    [
        (18, (0, 184), True, "LR-5"),
        (17.99, (0, 184), False, "LR-3"),
        (18, (0, 185), None, "LR-3"),
        (18, None, None, "LR-3"),
    ],
)
def test_threshold_growth_feeds_lirads(diameter_mm, days, growth, category):
    signs = {"signs": {"nonrim_aphe": True, "at_risk": True}}
    (track,) = make_follow_up([(12, signs), (diameter_mm, signs)], days=days).tracks
    assert (track.threshold_growth, track.latest_lesion.diagnosis.lirads) == (growth, category)


def test_volume_change_and_doubling_time():
    shrunk, grown, new = make_follow_up(
        [30, 20, 15], [10, 15, 20], [0, 0, 9], days=(0, 40, 90)
    ).tracks
    assert (grown.volume_change_percent, grown.doubling_time_days) == pytest.approx((700, 30))
    assert (shrunk.volume_change_percent, shrunk.doubling_time_days) == (-87.5, None)
    assert (new.volume_change_percent, new.doubling_time_days) == (None, None)


def test_scans_of_one_day_show_no_growth_rate():
    (track,) = make_follow_up([10, 20], days=(0, 0)).tracks
    assert (track.doubling_time_days, track.threshold_growth) == (None, None)


def test_corrections_change_the_response_and_survive_storage():
    automatic = make_follow_up([40, 0], [20, 20], [12, 12], [0, 38])
    assert automatic.response == "PD"
    assert automatic.set_counted(4, False).response == "PR"
    joined = automatic.join_tracks([4, 1]).set_targets([1, 3])
    assert (joined.response, joined.recist[-1].sum_mm) == ("SD", 50)
    assert joined.separate_lesion(2, 4).tracks[-1].events == ("", "new")
    assert joined.set_non_target_progression(True).response == "PD"
    assert joined.set_targets(None).recist[-1].sum_mm == 58
    assert FollowUp.from_dict(json.loads(json.dumps(joined.to_dict()))) == joined

    assert automatic.with_corrections_of(joined) == joined
    without_new = make_follow_up([40, 0], [20, 20], [12, 12]).with_corrections_of(joined)
    assert without_new.corrections.matches == ()
    assert [track.is_target for track in without_new.tracks] == [True, False, True]


def test_equivocal_tracks_warn_until_they_are_confirmed():
    result = make_follow_up([50, 50], [40, 40], [15, 30], [0, (6, EQUIVOCAL)])
    codes = [warning.code for warning in result.list_warnings()]
    assert codes == ["equivocal-lesion", "growing-uncounted-lesion"]
    confirmed = result.set_counted(4, True)
    assert (confirmed.response, confirmed.list_warnings()) == ("PD", [])


@pytest.mark.parametrize(
    ("correct", "message"),
    [
        (lambda result: result.set_targets([1, 2, 3]), "allows 2 targets"),
        (lambda result: result.set_targets([4]), "a target needs 10 mm"),
        (lambda result: result.set_counted(9, False), "no track 9"),
        (lambda result: result.separate_lesion(1, 4), "has no lesion 4"),
    ],
)
def test_invalid_corrections_are_refused(correct, message):
    with pytest.raises(InputError, match=message):
        correct(make_follow_up([40, 40], [20, 20], [12, 12], [0, 38]))
