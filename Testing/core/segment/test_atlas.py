"""The methods that learn from labelled examples."""

import numpy as np
import pytest
from scipy import ndimage

import energyseg as es
from energyseg.core.segments import Segment
from energyseg.image.metrics import compute_dice
from energyseg.segment.atlas import localisation
from energyseg.segment.atlas.fusion import fuse_labels
from energyseg.segment.atlas.geometry import to_canonical_view
from energyseg.segment.atlas.intensity import saturate_intensities
from energyseg.segment.atlas.localisation import WarpedAtlas
from helpers.atlas_examples import SLICE_SHAPE, VOLUME_SHAPE, make_example
from helpers.volumes import permute_axes

NAMES = ["multi-atlas", "shape-prior", "leventon"]
METHODS = [es.METHODS[name] for name in NAMES]
SLICES = [make_example(seed, SLICE_SHAPE) for seed in range(4)]
IMAGE, TRUTH = make_example(10, SLICE_SHAPE)
DISC = np.ones((1, 3, 3))


@pytest.fixture(scope="module")
def prior_2d():
    return es.learn(SLICES)


@pytest.fixture(scope="module")
def prior_3d():
    return es.learn(make_example(seed) for seed in range(3))


def score_result(result, truth=TRUTH):
    return compute_dice(result.labels.array > 0, truth.array > 0)


def keep_slices(labels, *boxes):
    selected = np.zeros_like(labels.array)
    for box in boxes:
        selected[box] = labels.array[box]
    return labels.with_array(selected)


@pytest.mark.parametrize("name", NAMES)
def test_all_labels_are_found_without_initial_in_3d_and_2d(name, prior_3d, prior_2d):
    for prior, shape in ((prior_3d, VOLUME_SHAPE), (prior_2d, SLICE_SHAPE)):
        image, truth = make_example(10, shape)
        result = es.METHODS[name](image, prior)
        assert score_result(result, truth) > 0.96 and not result.warnings
        assert all(compute_dice(result.labels.array == n, truth.array == n) > 0.85 for n in (3, 7))


@pytest.mark.parametrize("name", NAMES)
def test_result_is_invariant_to_axis_order_and_intensity_scale(name, prior_2d):
    expected = es.METHODS[name](IMAGE, prior_2d).labels
    examples = [
        (permute_axes(image.with_array(image.array * 7 - 3)), labels) for image, labels in SLICES
    ]
    other = es.METHODS[name](permute_axes(IMAGE.with_array(IMAGE.array / 64)), examples).labels
    assert np.mean(other.array == permute_axes(expected).array) > 0.999


def test_structure_is_found_in_larger_finer_image(prior_2d):
    def pad_and_upsample(volume, order):
        array = np.pad(volume.array, [(0, 0), (70, 10), (5, 90)], "edge")
        return es.Volume(ndimage.zoom(array, (1, 2, 2), order=order), np.diag([0.5, 0.5, 3, 1]))

    assert (
        score_result(
            es.multi_atlas(pad_and_upsample(IMAGE, 1), prior_2d), pad_and_upsample(TRUTH, 0)
        )
        > 0.95
    )


@pytest.mark.parametrize("name", NAMES)
def test_rotated_structure_is_found(name, prior_2d):
    image, truth = make_example(11, SLICE_SHAPE, rotation_degrees=60)
    assert score_result(es.METHODS[name](image, prior_2d), truth) > 0.95


@pytest.mark.parametrize("name", ["leventon", "shape-prior"])
def test_level_set_grows_from_small_initial_and_keeps_its_label(name, prior_3d):
    image, truth = make_example(10)
    core = ndimage.binary_erosion(truth.array, iterations=3)
    result = es.METHODS[name](image, prior_3d, image.with_array(core * 5))
    assert score_result(result, truth) > 0.95 and result.labels.array.max() == 5
    assert result.energies[-1] < 0 and result.stop == es.Stop.CONVERGED
    truncated = es.METHODS[name](image, prior_3d, image.with_array(core), iterations=1)
    assert truncated.stop == es.Stop.ITERATION_LIMIT


def test_shape_prior_bridges_intensity_defect(prior_2d):
    image, truth = make_example(12, SLICE_SHAPE, has_defect=True)
    start = truth.with_array(ndimage.binary_dilation(truth.array, iterations=2))
    unconstrained = score_result(es.shape_prior(image, prior_2d, start, shape_weight=0), truth)
    assert score_result(es.shape_prior(image, prior_2d, start), truth) > max(
        0.95, unconstrained + 0.03
    )


def test_curvature_prior_matches_example_radius():
    radius = np.hypot(*np.indices((60, 60)) - 29.6) * 2
    disc = es.Volume(radius < 25, np.diag([2, 2, 1, 1]))
    profile = es.learn([(disc.with_array(disc.array * 9), disc)]).profile
    mean = np.linspace(-1, 1, len(profile.curvatures)) @ profile.curvatures / profile.step_mm
    assert mean == pytest.approx(1 / 25, rel=0.1)


@pytest.mark.parametrize(
    "boxes",
    [np.s_[9, 13, 16], np.s_[13,], np.s_[12, 13], (13, np.s_[:, 15], np.s_[:, :, 18])],
    ids=["three", "one", "neighbours", "crossing"],
)
def test_labelled_slices_are_kept_and_extrapolated(boxes):
    image, truth = make_example(10)
    result = es.leventon(permute_axes(image), slices=keep_slices(truth, *boxes))
    assert score_result(result, permute_axes(truth)) > 0.9
    selected = permute_axes(
        keep_slices(truth.with_array(np.ones(VOLUME_SHAPE, bool)), *boxes)
    ).array
    assert np.array_equal(result.labels.array[selected], permute_axes(truth).array[selected])


def test_sparse_examples_are_accepted():
    image, labels = make_example(0)
    sparse, (other, truth) = [(image, keep_slices(labels, 9, 12, 15))], make_example(10)
    assert score_result(es.leventon(other, sparse), truth) > 0.93
    assert "a few slices only" in es.multi_atlas(other, sparse).warnings[0]


def test_2d_prior_on_volume_requires_initial(prior_2d):
    image, truth = make_example(10)
    start = truth.with_array(ndimage.binary_erosion(truth.array))
    assert score_result(es.leventon(image, prior_2d, start), truth) > 0.9
    for method in METHODS:
        with pytest.raises(es.InputError, match="one is a single slice and the other a volume"):
            method(image, prior_2d)


def test_nothing_is_labelled_outside_mask(prior_2d):
    mask = TRUTH.with_array(TRUTH.array != 3)
    for method in METHODS:
        labels = method(IMAGE, prior_2d, mask=mask).labels.array
        assert not labels[~mask.array].any() and compute_dice(labels > 0, TRUTH.array == 7) > 0.9
    with pytest.raises(es.InputError, match="outside the mask"):
        es.leventon(IMAGE, prior_2d, TRUTH.with_array(~mask.array), mask=mask)


def test_segments_are_matched_by_name():
    def add_names(example, head, tail):
        image, labels = example
        values = labels.with_array(np.select([labels.array == 3, labels.array == 7], [head, tail]))
        return es.Example(image, values, "", (Segment("Head", head), Segment("Tail", tail)))

    result = es.multi_atlas(
        IMAGE, [add_names(SLICES[0], 1, 2), *(add_names(e, 2, 1) for e in SLICES[1:])]
    )
    assert [(item.name, item.value) for item in result.segments] == [("Head", 1), ("Tail", 2)]
    assert compute_dice(result.labels.array == 1, TRUTH.array == 3) > 0.9


def test_mismatched_labels_are_refused_unless_merged():
    examples = [SLICES[0], (SLICES[1][0], SLICES[1][1].with_array(SLICES[1][1].array > 0))]
    with pytest.raises(es.InputError, match=r"number 1 has 3, 7, but number 2 has 1\. .* merge"):
        es.multi_atlas(IMAGE, examples)
    merged = es.multi_atlas(IMAGE, examples, merge_labels=True)
    assert score_result(merged) > 0.95 and merged.labels.array.max() == 1


def translate_volume(volume, mm):
    return es.Volume(volume.array, volume.affine + mm * np.eye(4, k=3))


@pytest.mark.parametrize(
    ("examples", "cause"),
    [
        ([], "no examples"),
        (3, "must be a directory"),
        ([IMAGE], "pair of an image and its labels"),
        ([(IMAGE, translate_volume(TRUTH, 500))], "number 1 can't be used. No voxel of its labels"),
        ([(IMAGE, translate_volume(TRUTH, 45))], "barely overlap"),
        ([(IMAGE, TRUTH.with_array(TRUTH.array * 0))], "every voxel is 0"),
        ([(IMAGE, TRUTH.with_array(TRUTH.array + 1))], "leave no background"),
        ([(IMAGE.with_array(IMAGE.array * 0), TRUTH)], "constant"),
        ([(IMAGE, TRUTH), make_example(0)], "examples of one kind"),
        (None, "pass examples, or slices"),
    ],
)
def test_invalid_examples_are_refused(examples, cause):
    with pytest.raises(es.InputError, match=cause):
        es.leventon(IMAGE, examples)


def test_unrelated_image_is_refused_or_warned_about(prior_2d):
    noise = IMAGE.with_array(np.random.default_rng(0).normal(size=SLICE_SHAPE))
    with pytest.raises(es.InputError, match="Nothing in the image matches the examples"):
        es.multi_atlas(noise, prior_2d)
    assert "agrees only partly" in es.multi_atlas(noise, prior_2d, TRUTH).warnings[0]
    with pytest.raises(es.InputError, match="nothing to fill in"):
        es.leventon(IMAGE, slices=TRUTH)


def test_disagreeing_templates_require_high_quality(prior_2d, monkeypatch):
    def locate_with_quality(quality):
        matrices = np.tile(np.eye(4), (len(prior_2d.atlases), 1, 1))
        matrices[:, 0, 3] = 1000 * np.arange(len(matrices))
        monkeypatch.setattr(
            localisation, "_match_templates", lambda *_: [(item, quality) for item in matrices]
        )
        return localisation.locate_structure(to_canonical_view(IMAGE), prior_2d.atlases)[0]

    assert locate_with_quality(localisation.CONFIDENT_QUALITY).array.any()
    with pytest.raises(es.InputError, match="Nothing in the image matches the examples"):
        locate_with_quality(localisation.CONFIDENT_QUALITY - 0.01)


def test_unusual_size_warns(prior_2d):
    image, truth = make_example(10, (1, 128, 144))
    result = es.leventon(image, prior_2d, truth)
    assert score_result(result, truth) > 0.95 and "times as wide" in result.warnings[0]


def test_consensus_overrides_patch_similarity_of_misregistered_atlas():
    image = TRUTH.with_array(np.where(TRUTH.array > 0, 0, 2).astype(np.float32))
    organ, tumour = np.sign(TRUTH.array), ndimage.binary_erosion(TRUTH.array, DISC, 4)
    diseased = image.with_array(image.array + np.float32(2) * tumour)
    misregistered = WarpedAtlas(saturate_intensities(diseased.array), organ * ~tumour, 0.7)
    registered = WarpedAtlas(saturate_intensities(image.array), organ, 0.9)
    assert (
        tumour.any()
        and fuse_labels(diseased, [misregistered, registered], 0.3).labels.array[tumour].all()
    )


def test_prone_subject_is_found(prior_3d):
    image, truth = make_example(10, rotation_degrees=180)
    assert score_result(es.multi_atlas(image, prior_3d, atlases=2), truth) > 0.95


def test_truncated_contour_warns():
    image, truth = make_example(10)
    central, distributed = (
        [np.s_[:, :, i] for i in indices] for indices in ((17, 19), (10, 15, 20, 25))
    )
    assert "near each end" in es.leventon(image, slices=keep_slices(truth, *central)).warnings[0]
    assert not es.leventon(image, slices=keep_slices(truth, *distributed)).warnings


def test_hollow_slices_warn():
    image, truth = make_example(10)
    contours = truth.with_array((truth.array > 0) ^ ndimage.binary_erosion(truth.array))
    assert "hollow" in es.leventon(image, slices=keep_slices(contours, 11, 13, 15)).warnings[0]


def test_stray_row_is_not_detected_as_plane():
    image, truth = make_example(10)
    selected = keep_slices(truth, 9, 13, 16)
    selected.array[13, 28, 5:9] = 3
    assert es.learn([(image, selected)]).atlases[0].planes[:, 0].tolist() == [0, 0, 0]


def test_multi_atlas_stop_is_exact_only_for_one_label(prior_2d):
    assert es.multi_atlas(IMAGE, prior_2d).stop == es.Stop.CONVERGED
    assert es.multi_atlas(IMAGE, prior_2d, merge_labels=True).stop == es.Stop.EXACT


def test_sheared_example_keeps_every_labelled_voxel():
    image, labels = make_example(0)
    affine = image.affine.copy()
    affine[1, 2] = 0.4
    prior = es.learn([(es.Volume(image.array, affine), es.Volume(labels.array, affine))])
    assert np.count_nonzero(prior.atlases[0].labels.array) == np.count_nonzero(labels.array)
