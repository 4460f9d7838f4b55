"""Rotation search, adaptive regularisation, the quality score, optimisers and surfaces."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import energyseg as es
from energyseg.core.progress import NO_PROGRESS
from energyseg.registration import discrete, itk_models, quality, surface
from energyseg.registration.alignment import align
from energyseg.registration.solve import build_levels
from helpers.known_warps import compute_errors_mm
from helpers.stained_sections import make_section_pair
from helpers.textures import make_texture, measure_disagreement, move_volume, sample_central_points
from helpers.volumes import get_voxel_positions

VOLUME, SLICE = make_texture((24, 28, 30)), make_texture((1, 90, 100))


@pytest.mark.parametrize(
    ("fixed", "degrees"),
    [(SLICE, (0, 0, 45)), (SLICE, (0, 0, 90)), (SLICE, (0, 0, 184)), (VOLUME, (70, -40, 160))],
)
def test_rigid_model_finds_any_rotation(fixed, degrees):
    moving, truth = move_volume(fixed.with_array(-fixed.array), (40, 9, -20), degrees)
    result = es.register(fixed, moving, model="rigid")
    assert measure_disagreement(result.transform, truth, sample_central_points(fixed)) < 0.4
    assert result.quality > 0.9


def test_stained_sections_are_accepted_and_outscore_a_torn_fit():
    fixed, moving, shifts, points = make_section_pair(7, size=320)
    result, levels = es.register(fixed, moving), build_levels(fixed, moving)[0]
    affine = es.Transform(result.transform.matrix)
    torn, _ = discrete.fit_deformation(levels, affine, NO_PROGRESS)
    error, affine_error, torn_error = (
        compute_errors_mm(points, transform.map_points(points), shifts).mean()
        for transform in (result.transform, affine, torn)
    )
    assert error < min(3, affine_error, torn_error / 2)
    assert quality.assess_transform(levels, torn, fixed.grid, NO_PROGRESS).quality < result.quality


def test_sections_of_different_specimens_are_refused():
    with pytest.raises(es.InputError, match="same anatomy"):
        es.register(make_section_pair(7, size=200)[0], make_section_pair(8, size=200)[1])


def test_quality_follows_error_and_not_contrast():
    noise = np.random.default_rng(0).normal(0, 15, SLICE.array.shape)
    moving = SLICE.with_array(np.float32(np.abs(SLICE.array + 30) + noise))
    levels = build_levels(SLICE, moving)[0]
    qualities = [
        quality.assess_transform(
            levels, move_volume(SLICE, (mm, 0, 0))[1], SLICE.grid, NO_PROGRESS
        ).quality
        for mm in (0, 2, 4, 12)
    ]
    assert qualities[0] > 0.9 and qualities[-1] < quality.MIN_QUALITY
    assert (np.diff(qualities) < 0).all()


def test_register_accepts_two_patients_and_align_refuses_them(data):
    from benchmarks.registration_pairs import load_patient_pair

    fixed, moving, compute_dice = load_patient_pair("msd08_001", "msd08_002")
    assert compute_dice(es.register(fixed, moving).transform) > 0.85
    cases = [data / "liver" / name for name in ("msd08_001", "msd08_002")]
    scans = [es.read(case / "ct.nii.gz") for case in cases]
    assert align(*scans, mask=es.read(cases[0] / "labels.nii.gz")).failed


@pytest.mark.parametrize("optimizer", es.METHODS["register"].options["optimizer"].choices)
def test_each_optimizer_recovers_ten_degrees_and_ten_mm(optimizer):
    fixed = make_texture((1, 48, 48), np.diag([4.0, 4, 4, 1]), sigma=4)
    fixed = es.Volume(fixed.array, fixed.grid.shift([0, -24, -24]).affine)
    moving, truth = move_volume(fixed, (6, 8, 0), (0, 0, 10))
    levels, points = build_levels(fixed, moving)[0], sample_central_points(fixed)
    # From the identity, since the initial fit of `register` would leave nothing to optimise.
    for model in ("rigid", "affine"):
        arguments = model, "mutual-information", optimizer, NO_PROGRESS
        transform, _ = itk_models.refine_transform(levels, es.Transform(), *arguments)
        assert measure_disagreement(transform, truth, points) < 2, model


def make_lobed_mask(shape):
    """Return three overlapping ellipsoids without a symmetry."""
    grid = es.Volume(np.zeros(shape), np.diag([2.0, 2, 3, 1]))
    positions = get_voxel_positions(grid) - grid.grid.get_corners().mean(axis=0)
    lobes = [(0, (40, 25, 25)), ((25, 20, 0), 18), ((-20, 0, 20), (14, 14, 22))]
    distances = [np.linalg.norm((positions - centre) / radii, axis=-1) for centre, radii in lobes]
    return grid.with_array(np.min(distances, axis=0) < 1)


MASK = make_lobed_mask((32, 44, 50))


@pytest.mark.parametrize("case", [None, "lits_001"])
def test_noisy_surface_points_register_under_any_rotation(request, case):
    mask = (
        es.read(request.getfixturevalue("data") / f"liver/{case}/labels.nii.gz") if case else MASK
    )
    random = np.random.default_rng(1)
    exact = surface.sample_surface(mask.with_array(mask.array > 0), "mask")[:200]
    truth = move_volume(mask, (90, -40, 300), Rotation.random(rng=random).as_euler("xyz", True))[1]
    points = truth.map_points(exact) + random.normal(0, 1, exact.shape)
    points[:10] += random.normal(0, 20, (10, 3))
    transform, distance_mm = es.register_surface(mask, points)
    assert measure_disagreement(transform, truth, exact) < 1 and 0.3 < distance_mm < 1.2


@pytest.mark.parametrize(("depth", "degrees"), [(32, (100, 20, -50)), (1, (0, 0, 133))])
def test_surface_model_aligns_two_masks(depth, degrees):
    mask = make_lobed_mask((depth, 44, 50))
    moving, truth = move_volume(mask, (9, 70, 0), degrees)
    result = es.register(mask, moving, mask, moving, model="surface")
    assert measure_disagreement(result.transform, truth, sample_central_points(mask)) < 0.5
    assert result.found["surface_distance_mm"] < 0.5


SURFACE_POINTS = surface.sample_surface(MASK, "mask")[:50]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"moving_points": SURFACE_POINTS}, "needs mask"),
        ({"mask": MASK, "moving_mask": MASK, "moving_points": SURFACE_POINTS}, "either"),
        ({"mask": MASK, "moving_points": SURFACE_POINTS[:3]}, "6 or more points"),
        ({"mask": MASK, "moving_points": 2 * SURFACE_POINTS}, "differ in shape"),
        ({"mask": MASK, "moving_mask": MASK.with_array(MASK.array | True)}, "no surface"),
        ({"optimizer": "powell"}, "no effect"),
    ],
)
def test_invalid_surface_inputs_are_refused(arguments, cause):
    with pytest.raises(es.InputError, match=cause):
        es.register(MASK, MASK, model="surface", **arguments)


def test_register_surface_refuses_points_of_another_size():
    with pytest.raises(es.InputError, match="differ in shape"):
        es.register_surface(MASK, SURFACE_POINTS / 3)
