"""graph-cut, grow-cut and one-stroke through the public interface."""

from functools import partial

import numba
import numpy as np
import pytest

import energyseg as es
from energyseg.image.metrics import compute_dice
from helpers.volumes import permute_axes

SHAPE = (24, 72, 80)
AFFINE = np.diag([1.0, 1.0, 3.0, 1.0])
parametrize_methods = pytest.mark.parametrize(
    "method",
    [es.graph_cut, partial(es.graph_cut, priors="none"), es.grow_cut],
    ids=["graph-cut", "geodesic cut", "grow-cut"],
)


def make_volume(array):
    return es.Volume(array, AFFINE)


def make_sphere(centre, radius, shape=SHAPE):
    """Centre and radius are in mm, in array order."""
    k, j, i = np.ogrid[: shape[0], : shape[1], : shape[2]]
    return (3 * k - centre[0]) ** 2 + (j - centre[1]) ** 2 + (i - centre[2]) ** 2 <= radius**2


def make_noisy_volume(array, sigma=8, seed=0):
    return make_volume(
        (array + np.random.default_rng(seed).normal(0, sigma, array.shape)).astype(np.int16)
    )


ORGAN = make_sphere((36, 36, 40), 22)
IMAGE = make_noisy_volume(100 * ORGAN)


def make_seeds(inside=1, outside=2):
    seeds = np.zeros(SHAPE, np.uint16)
    seeds[12, 36, 28:52] = inside
    seeds[12, (6, 66), 10:70] = outside
    return make_volume(seeds)


@parametrize_methods
@pytest.mark.parametrize(("inside", "outside"), [(1, 2), (2, 1), (700, 5)])
def test_single_slice_seeds_segment_a_sphere_with_their_label_values(method, inside, outside):
    options = {} if method is es.grow_cut else {"background": outside}
    labels = method(IMAGE, make_seeds(inside, outside), **options).labels.array
    assert compute_dice(labels == inside, ORGAN) > 0.99
    assert set(np.unique(labels)) == {inside, outside}


@parametrize_methods
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (-3e4, 1e6)])
def test_result_is_independent_of_dtype_and_intensity_scale(method, scale, offset):
    scale = abs(scale) if method is es.graph_cut else scale  # the network tells bright from dark
    labels = method(make_volume(IMAGE.array * float(scale) + offset), make_seeds()).labels.array
    assert np.mean(labels != method(IMAGE, make_seeds()).labels.array) <= (
        0 if scale == 1 else 1e-4
    )


@parametrize_methods
def test_result_is_independent_of_axis_order_and_thread_count(method, monkeypatch):
    image = make_noisy_volume(100 * ORGAN, sigma=25)
    expected = method(image, make_seeds()).labels.array
    labels = method(permute_axes(image), permute_axes(make_seeds())).labels.array
    assert np.mean(labels != permute_axes(make_volume(expected)).array) < 1e-4
    for threads in (1, 5):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        np.testing.assert_array_equal(method(image, make_seeds()).labels.array, expected)


@parametrize_methods
def test_single_slice_is_segmented(method):
    labels = method(make_volume(IMAGE.array[12]), make_volume(make_seeds().array[12])).labels.array
    assert compute_dice(labels[0] == 1, ORGAN[12]) > 0.99


@parametrize_methods
def test_three_structures_and_background_are_segmented(method):
    truth = np.full(SHAPE, 3)
    truth[ORGAN], truth[make_sphere((36, 36, 30), 8)], truth[make_sphere((36, 12, 68), 7)] = 1, 2, 4
    seeds = make_seeds(0, 3).array
    seeds[12, 6, 55:], seeds[12, 36, 44:56], seeds[12, 36, 27:33], seeds[12, 12, 66:70] = 0, 1, 2, 4
    image = make_noisy_volume(np.array([0, 100, 40, -30, 170])[truth])
    options = {} if method is es.grow_cut else {"background": 3}
    result = method(image, make_volume(seeds), **options)
    assert min(compute_dice(result.labels.array == n, truth == n) for n in range(1, 5)) > 0.95
    assert (np.diff(result.energies) <= 1e-3).all()


@parametrize_methods
def test_box_expands_to_contain_the_object(method):
    rod = make_sphere((36, 36, 0), 12, (24, 72, 1)) & (np.abs(np.arange(200) - 100) < 90)
    seeds = np.zeros(rod.shape, np.uint8)
    seeds[12, 36, 95:105], seeds[12, 54, 95:105] = 1, 2
    assert (
        compute_dice(
            method(make_noisy_volume(100 * rod), make_volume(seeds)).labels.array == 1, rod
        )
        > 0.98
    )


def test_graph_cut_follows_a_two_voxel_vessel_from_a_click():
    truth = np.zeros((30, 150, 200), bool)
    truth[13:15, 74:76, 20:190] = True
    seeds = np.zeros(truth.shape, np.uint8)
    seeds[13, 75, 80] = 1
    labels = es.graph_cut(make_noisy_volume(100 * truth), make_volume(seeds)).labels.array
    assert compute_dice(labels, truth) > 0.95


@parametrize_methods
def test_mask_limits_labels_and_outside_seeds_are_reported(method):
    mask = np.zeros(SHAPE, bool)
    mask[:, :, :45] = True
    result = method(IMAGE, make_seeds(), mask=make_volume(mask))
    np.testing.assert_array_equal(result.labels.array > 0, mask)
    assert compute_dice(result.labels.array == 1, ORGAN & mask) > 0.99
    assert result.warnings[0].code == "seeds-outside-mask"


@parametrize_methods
def test_constant_image_is_partitioned_and_keeps_seeds(method):
    seeds = make_seeds().array
    labels = method(make_volume(np.zeros(SHAPE)), make_volume(seeds)).labels.array
    assert labels.all()
    np.testing.assert_array_equal(labels[seeds > 0], seeds[seeds > 0])


@parametrize_methods
def test_fully_seeded_image_is_returned_unchanged(method):
    seeds = np.random.default_rng(0).integers(1, 4, SHAPE, np.uint8)
    np.testing.assert_array_equal(method(IMAGE, make_volume(seeds)).labels.array, seeds)


@parametrize_methods
def test_invalid_seeds_are_rejected(method):
    with pytest.raises(es.InputError, match="nothing in seeds"):
        method(IMAGE, make_volume(np.zeros(SHAPE)))
    far = AFFINE.copy()
    far[0, 3] = 500
    with pytest.raises(es.InputError, match="inside the image"):
        method(IMAGE, es.Volume(make_seeds().array, far))
    with pytest.raises(es.InputError, match="Every seed lies outside the mask"):
        method(IMAGE, make_seeds(), mask=make_volume(make_sphere((0, 0, 0), 5)))


@parametrize_methods
def test_previous_result_for_other_inputs_is_ignored(method):
    image = make_noisy_volume(100 * make_sphere((36, 36, 40), 15))
    previous = method(image, make_seeds())
    image.array[:] = IMAGE.array
    expected = method(IMAGE, make_seeds()).labels.array
    for stale in (
        previous,
        method(IMAGE, make_seeds(), mask=make_volume(~make_sphere((36, 50, 40), 5))),
    ):
        np.testing.assert_array_equal(
            method(image, make_seeds(), previous=stale).labels.array, expected
        )


@parametrize_methods
def test_progress_is_monotonic_and_previews_the_result(method):
    updates = []
    result = method(IMAGE, make_seeds(), progress=updates.append)
    assert (np.diff([update.fraction for update in updates]) >= -1e-9).all()
    previews = [update.preview() for update in updates if update.preview]
    assert compute_dice(previews[0].array == 1, ORGAN) > 0.9
    np.testing.assert_array_equal(previews[-1].array, result.labels.array)


def test_grow_cut_update_matches_full_computation():
    image, seeds, result = make_noisy_volume(100 * ORGAN, sigma=40), make_seeds(), None
    for index, label in [((12, 20, 40), 2), ((12, 50, 40), 3), ((12, 20, 40), 0), ((2, 2, 2), 1)]:
        seeds.array[index] = label
        result = es.grow_cut(image, seeds, previous=result)
        np.testing.assert_array_equal(result.labels.array, es.grow_cut(image, seeds).labels.array)


def test_seed_locality_limits_label_extent():
    image = make_volume(np.where(np.arange(60) < 50, 0, 20) * np.ones((1, 5, 1)))
    seeds = make_volume(np.zeros((1, 5, 60), np.uint8))
    seeds.array[0, 2, (0, 59)] = 1, 2
    assert (es.grow_cut(image, seeds).labels.array[0, 2] == 1).sum() == 50
    assert (es.grow_cut(image, seeds, seed_locality=2.0).labels.array[0, 2] == 1).sum() == 35


def test_grow_cut_rejects_one_label_and_reports_unreached_voxels():
    with pytest.raises(es.InputError, match="two labels"):
        es.grow_cut(IMAGE, make_seeds(1, 0))
    mask = np.ones(SHAPE, bool)
    mask[20] = False
    result = es.grow_cut(IMAGE, make_seeds(), mask=make_volume(mask))
    assert not result.labels.array[20:].any()
    assert result.warnings[0].code == "unreached-voxels"


@pytest.mark.parametrize("sigma", [0, 8, 25])
def test_graph_cut_infers_background_from_one_label(sigma):
    labels = es.graph_cut(
        make_noisy_volume(100 * ORGAN, sigma), make_volume(3 * make_sphere((36, 36, 40), 3))
    ).labels.array
    assert set(np.unique(labels)) == {0, 3}
    assert compute_dice(labels, ORGAN) > 0.98


@pytest.mark.parametrize("stroke", [np.s_[0, 100:102, 130:132], np.s_[0, 128, 90:170]])
@pytest.mark.parametrize(("sigma", "shading"), [(5, 0), (25, 0), (3, 0.15)])
def test_graph_cut_fills_a_disc_from_a_small_stroke(stroke, sigma, shading):
    disc = make_sphere((0, 128, 128), 90, (1, 256, 256))
    seeds = np.zeros(disc.shape, np.uint8)
    seeds[stroke] = 1
    image = make_noisy_volume(100 * disc + shading * np.arange(256), sigma)
    assert compute_dice(es.graph_cut(image, make_volume(seeds)).labels.array, disc) > 0.98


def test_graph_cut_does_not_fill_a_noise_image():
    labels = es.graph_cut(
        make_noisy_volume(np.zeros(SHAPE)), make_volume(make_sphere((36, 36, 40), 3))
    ).labels.array
    assert labels.mean() < 0.6


def test_graph_cut_uses_edges_of_a_second_channel():
    noise = make_noisy_volume(np.zeros(SHAPE), seed=1)
    assert (
        compute_dice(es.graph_cut(noise, make_seeds(), channels=[IMAGE]).labels.array == 1, ORGAN)
        > 0.98
    )
    assert compute_dice(es.graph_cut(noise, make_seeds()).labels.array == 1, ORGAN) < 0.9


BODY = make_sphere((36, 36, 40), 34)
NEIGHBOUR = make_sphere((36, 36, 62), 9)
LIVER = make_sphere((36, 36, 30), 18)
SPOT = make_sphere((36, 30, 30), 7)
TRUNK = make_noisy_volume(
    np.select([SPOT, LIVER, NEIGHBOUR, BODY], [50, 100, 170, 0], -300), sigma=4
)
IN_LIVER, IN_NEIGHBOUR = np.s_[12, 42:44, 18:42], np.s_[12, 32:40, 61:63]


def paint_seeds(*indices):
    seeds = np.zeros(SHAPE, np.uint8)
    for label, index in enumerate(indices, 1):
        seeds[index] = label
    return make_volume(seeds)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("index", "other"), [(IN_NEIGHBOUR, NEIGHBOUR), (np.s_[12, 29:31, 27:33], SPOT)]
)
def test_non_enclosing_seeds_leave_the_rest_unlabelled(index, other, order):
    labels = es.graph_cut(TRUNK, paint_seeds(*[IN_LIVER, index][::order])).labels.array
    first, second = [1, 2][::order]
    assert compute_dice((labels == first) | SPOT, LIVER) > 0.95
    assert compute_dice(labels == second, other) > 0.85
    assert not labels[~BODY].any()


def test_background_seeds_remove_a_leak():
    twin = make_sphere((36, 36, 57), 11)
    image = make_noisy_volume(np.select([LIVER | twin, BODY], [100, 0], -300), sigma=4)
    seeds, result = paint_seeds(IN_LIVER), None
    for index in (np.s_[0:0], np.s_[12, 33:39, 57:59], np.s_[12, 36, 49:52]):
        seeds.array[index] = 2
        result = es.graph_cut(image, seeds, previous=result)
    labels = result.labels.array
    assert compute_dice(labels == 1, LIVER) > 0.95
    assert (labels[twin] == 1).mean() < 0.1
    np.testing.assert_array_equal(labels[seeds.array > 0], seeds.array[seeds.array > 0])


def test_enclosing_organ_is_not_the_background():
    seeds = paint_seeds(np.s_[12, (21, 40), 22:38], np.s_[12, 29:31, 29:31])
    assert compute_dice((es.graph_cut(TRUNK, seeds).labels.array == 1) | SPOT, LIVER) > 0.95


def test_grow_cut_warns_without_enclosing_seeds():
    assert (
        es.grow_cut(TRUNK, paint_seeds(IN_LIVER, IN_NEIGHBOUR)).warnings[0].code == "possible-leak"
    )
    assert not es.grow_cut(IMAGE, make_seeds()).warnings


@pytest.mark.parametrize(
    ("priors", "smoothness", "max_ratio"), [("none", 8, 0.8), ("learned", 50, 1)]
)
def test_smoothness_shortens_the_boundary(priors, smoothness, max_ratio):
    image = make_noisy_volume(100 * ORGAN, sigma=50)
    results = [
        es.graph_cut(image, make_seeds(), smoothness=value, priors=priors).labels.array
        for value in (0, smoothness)
    ]
    unsmoothed_length, smoothed_length = (np.count_nonzero(np.diff(labels)) for labels in results)
    assert smoothed_length < max_ratio * unsmoothed_length


def test_erasing_a_correction_restores_the_result():
    first, seeds = es.graph_cut(IMAGE, make_seeds()), make_seeds()
    seeds.array[12, 18:20, 38:42] = 2
    second = es.graph_cut(IMAGE, seeds, previous=first)
    assert (second.labels.array[12, 18:20, 38:42] == 2).all()
    third = es.graph_cut(IMAGE, make_seeds(), previous=second)
    np.testing.assert_array_equal(third.labels.array, first.labels.array)


def test_click_gives_the_structure_and_background_needs_no_seeds():
    labels = es.graph_cut(TRUNK, paint_seeds(np.s_[12, 44, 30]), background=300).labels.array
    assert set(np.unique(labels)) == {1, 300}
    assert compute_dice((labels == 1) | SPOT, LIVER) > 0.95


def test_background_option_makes_seeds_on_one_side_negative():
    seeds = paint_seeds(IN_NEIGHBOUR, IN_LIVER)
    labels = es.graph_cut(TRUNK, seeds, background=1).labels.array
    assert compute_dice((labels == 2) | SPOT, LIVER) > 0.95
    assert (labels[~BODY] == 1).all()


def test_graph_cut_rejects_seeds_without_a_structure():
    with pytest.raises(es.InputError, match=r"background label \(2\)"):
        es.graph_cut(IMAGE, make_seeds(0, 2), background=2)
    with pytest.raises(es.InputError, match="two labels"):
        es.graph_cut(IMAGE, make_seeds(1, 0), priors="none")


def test_geodesic_cut_partitions_an_image_without_background():
    right = np.broadcast_to(np.arange(80) >= 30, SHAPE)
    seeds = paint_seeds(np.s_[12, 30:40, 20], np.s_[12, 30:40, 40])
    labels = es.graph_cut(make_noisy_volume(100 * right), seeds, priors="none").labels.array
    assert np.mean(labels == 1 + right) > 0.999


@pytest.mark.parametrize("factor", [1e-3, 10])
@pytest.mark.parametrize(
    "method", [es.graph_cut, partial(es.graph_cut, priors="none"), es.one_stroke]
)
def test_result_is_independent_of_voxel_size(method, factor):
    seeds = make_seeds(1, 0 if method is es.one_stroke else 2)
    affine = AFFINE * [factor, factor, factor, 1]
    labels = method(es.Volume(IMAGE.array, affine), es.Volume(seeds.array, affine)).labels.array
    assert np.mean(labels != method(IMAGE, seeds).labels.array) < 1e-3


def test_previous_result_never_changes_the_labels():
    image, seeds, result = make_noisy_volume(100 * ORGAN, sigma=60), make_seeds(), None
    for index, label in [((12, 20, 40), 2), ((12, 50, 40), 3), ((12, 20, 40), 0)]:
        seeds.array[index] = label
        result = es.graph_cut(image, seeds, background=2, previous=result)
        expected = es.graph_cut(image, seeds, background=2).labels.array
        np.testing.assert_array_equal(result.labels.array, expected)


def test_previous_result_saves_repeated_network_passes(monkeypatch):
    previous = es.graph_cut(IMAGE, make_seeds())
    monkeypatch.setattr("onnxruntime.InferenceSession.run", None)
    labels = es.graph_cut(IMAGE, make_seeds(), previous=previous).labels.array
    np.testing.assert_array_equal(labels, previous.labels.array)


def test_thin_mask_wall_is_a_barrier():
    mask = np.broadcast_to(np.arange(80) != 50, SHAPE)
    labels = es.graph_cut(IMAGE, paint_seeds(np.s_[12, 36, 36]), make_volume(mask)).labels.array
    assert not labels[..., 50:].any()
    assert compute_dice(labels[..., :50], ORGAN[..., :50]) > 0.98


def test_click_follows_a_curved_tube():
    k, j, i = np.ogrid[:40, :120, :240]
    tube = np.hypot(k - 20, j - 60 - 35 * np.sin(i / 30)) < 4
    image = es.Volume(make_noisy_volume(100 * tube).array, np.eye(4))
    seeds = np.zeros(tube.shape, np.uint8)
    seeds[20, 60, 94] = 1
    assert compute_dice(es.graph_cut(image, image.with_array(seeds)).labels.array, tube) > 0.9


def test_priors_directory_is_loaded_and_checked(tmp_path):
    with pytest.raises(es.InputError, match=r"There is no .*prompt\.onnx"):
        es.graph_cut(IMAGE, make_seeds(), priors=str(tmp_path))
    (tmp_path / "prompt.onnx").write_text("not a network")
    with pytest.raises(es.InputError, match="not a readable prior"):
        es.one_stroke(IMAGE, make_seeds(1, 0), priors=str(tmp_path))


LESION = make_sphere((36, 36, 40), 12)
DIAMETER = [[28, 36, 36], [52, 36, 36]]


@pytest.mark.parametrize("contrast", [-40, 60])
@pytest.mark.parametrize("points", [DIAMETER, [[43, 34, 36]]], ids=["line", "click"])
def test_one_stroke_segments_dark_and_bright_lesions(points, contrast):
    labels = es.one_stroke(
        make_noisy_volume(100 + contrast * LESION, 12), points=points
    ).labels.array
    assert compute_dice(labels, LESION) > 0.9


def test_one_stroke_accepts_painted_seeds_and_2d_images():
    image = make_volume(make_noisy_volume(100 - 40 * LESION).array * 1e-3)
    line = np.zeros(SHAPE, np.uint8)
    line[12, 36, 28:53] = 7
    for seeds in (line, 7 * make_sphere((36, 36, 40), 2.5)):
        assert (
            compute_dice(es.one_stroke(image, make_volume(seeds)).labels.array == 7, LESION) > 0.9
        )
    flat = es.one_stroke(make_volume(image.array[12]), make_volume(line[12])).labels.array
    assert compute_dice(flat[0], LESION[12]) > 0.9


def test_one_stroke_excludes_adjacent_lesion_and_masked_voxels():
    image = make_noisy_volume(100 - 40 * (LESION | make_sphere((36, 59, 40), 12)))
    assert compute_dice(es.one_stroke(image, points=DIAMETER).labels.array, LESION) > 0.88
    mask = ~make_sphere((36, 24, 40), 6)
    assert (
        not es.one_stroke(image, points=DIAMETER, mask=make_volume(mask)).labels.array[~mask].any()
    )


def test_one_stroke_excludes_fat_beside_a_faint_lesion():
    fat = np.broadcast_to(np.arange(72)[:, None] > 41, SHAPE)
    image = make_noisy_volume(np.where(fat, -100, 100 - 10 * LESION), 15)
    labels = es.one_stroke(image, points=DIAMETER).labels.array
    assert not labels[fat].any()
    assert compute_dice(labels, LESION & ~fat) > 0.75


def test_one_stroke_warns_about_a_click_without_contrast():
    result = es.one_stroke(make_volume(np.zeros(SHAPE)), points=DIAMETER[:1])
    assert result.warnings[0].code == "low-contrast"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "either seeds or points"),
        ({"points": DIAMETER, "priors": "none"}, "has no priors='none'"),
        ({"points": DIAMETER, "seeds": make_seeds(1, 0)}, "either seeds or points"),
        ({"points": [[-40, -36, 36]]}, "outside the image"),
        ({"points": DIAMETER * 2}, "not 4 points"),
        ({"seeds": make_seeds()}, "one label"),
        ({"points": DIAMETER, "mask": make_volume(~LESION)}, "outside the mask"),
    ],
)
def test_one_stroke_rejects_invalid_inputs(inputs, message):
    with pytest.raises(es.InputError, match=message):
        es.one_stroke(IMAGE, **inputs)


def test_grow_cut_labels_every_voxel_of_a_long_high_contrast_path():
    image = make_volume(np.arange(1500) % 2 * 4000 * np.ones((1, 3, 1)))
    seeds = np.zeros(image.array.shape, np.uint8)
    seeds[..., 0], seeds[..., -1] = 1, 2
    labels = es.grow_cut(image, make_volume(seeds)).labels.array
    assert (labels == np.repeat([1, 2], 750)).all()
