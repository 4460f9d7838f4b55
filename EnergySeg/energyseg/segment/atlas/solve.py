"""The implementations of `multi_atlas`, `shape_prior`, `active_shape` and `leventon`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from energyseg.core.errors import CodedWarning, InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Volume, expand_box, get_nonzero_box
from energyseg.image.metrics import compute_equivalent_radius
from energyseg.image.resample import resample_labels
from energyseg.methods.result import Result
from energyseg.segment.atlas.components import Atlas, ShapeModel
from energyseg.segment.atlas.contour import ContourPriors, ContourSettings, evolve_contour
from energyseg.segment.atlas.fusion import fuse_labels, vote_majority
from energyseg.segment.atlas.geometry import (
    fill_nearest_labels,
    interpolate_labels,
    is_2d,
    is_truncated,
    to_canonical_view,
)
from energyseg.segment.atlas.localisation import (
    NO_MATCH_MESSAGE,
    StructureRoi,
    WarpedAtlas,
    locate_structure,
    measure_atlases,
    register_atlases,
)
from energyseg.segment.atlas.preprocessing import build_atlas, validate_image
from energyseg.segment.atlas.prior import ExampleSource
from energyseg.segment.atlas.sparse_labels import (
    find_labelled_planes,
    has_hollow_planes,
    make_plane_mask,
)
from energyseg.segment.atlas.training import TrainingSet

# Without `initial`, a level set starts from the majority of this many atlases.
INITIAL_ATLAS_COUNT = 5
MIN_QUALITY = 0.65
WARNING_QUALITY = 0.75
WARNING_AFFINE_QUALITY = 0.45
WARNING_RADIUS_RATIO = 1.5
SMOOTHNESS_VOXELS = 0.3
LOADING_FRACTION = 0.3
LOW_QUALITY_WARNING = CodedWarning(
    "low-atlas-quality", "The image agrees only partly with the examples. Check the result."
)
SPARSE_WARNING = CodedWarning(
    "sparse-examples", "Some examples are labelled on a few slices only, and were interpolated."
)
HOLLOW_WARNING = CodedWarning(
    "hollow-slices", "The labels in slices are hollow. If the structure is solid, fill them."
)


@dataclass(frozen=True)
class Target:
    """The image to segment, and canonical views of it and of its inputs."""

    original: Volume
    image: Volume
    initial: Volume | None
    mask: Volume | None

    @staticmethod
    def prepare(image: Volume, initial: Volume | None, mask: Volume | None) -> Target:
        validate_image(image)
        if initial and mask and not initial.array[mask.array].any():
            raise InputError("initial lies outside the mask or ROI. Move or omit it.")
        views = (volume and to_canonical_view(volume) for volume in (initial, mask))
        return Target(image, to_canonical_view(image), *views)

    def locate(self, atlases: Sequence[Atlas]) -> tuple[Volume, float]:
        """Return an approximate mask of the structure, and the quality of the match."""
        if self.initial:
            return self.initial, 1.0
        image = self.image
        if self.mask:
            margin = measure_atlases(atlases)[1] / image.spacing
            box = get_nonzero_box(self.mask.array)
            image = image.crop(expand_box(box, margin, image.array.shape))
        return locate_structure(image, atlases)

    def has_dimension_of(self, atlases: Sequence[Atlas]) -> bool:
        return is_2d(self.image.grid) == is_2d(atlases[0].image.grid)

    def require_dimension_of(self, atlases: Sequence[Atlas]) -> None:
        if not self.has_dimension_of(atlases):
            raise InputError(
                "Of the image and the examples, one is a single slice and the other a volume. "
                "Pass the same kind, or use leventon with initial."
            )

    def restore_grid(self, result: Result, truncation_remedy: str) -> Result:
        """Resample a result from its ROI to the original grid."""
        array = np.zeros(self.original.array.shape, result.labels.array.dtype)
        labels = self.original.with_array(array)
        view = to_canonical_view(labels).array
        if result.labels.array.any():
            view[...] = interpolate_labels(result.labels, self.image.grid).array
        if self.mask:
            view *= self.mask.array
        if not view.any():
            raise InputError(NO_MATCH_MESSAGE)
        warnings = result.warnings
        if is_truncated(result.labels, self.image.grid):
            text = "The contour reached the border of the search region, and may be truncated."
            warnings += (CodedWarning("contour-truncated", f"{text} {truncation_remedy}"),)
        return replace(result, volume=labels, warnings=warnings)

    def finish_result(self, result: Result, training_set: TrainingSet) -> Result:
        restored = self.restore_grid(result, "Check it, or pass a closer initial.")
        warnings, atlases = restored.warnings, training_set.atlases
        ratio = compute_equivalent_radius(result.labels) / measure_atlases(atlases)[1]
        if self.has_dimension_of(atlases) and max(ratio, 1 / ratio) >= WARNING_RADIUS_RATIO:
            text = f"The result is {ratio:.1f} times as wide as the examples. Check it."
            warnings += (CodedWarning("unusual-size", text),)
        segments = () if self.initial and not result.segments else training_set.segments
        return replace(restored, warnings=warnings, segments=segments)


def solve_multi_atlas(
    target: Target,
    examples: ExampleSource,
    merge_labels: bool,
    atlas_count: int,
    smoothness: float,
    progress: Progress,
) -> Result:
    training_set = _load_examples(examples, merge_labels, progress)
    roi, atlases, warnings = _warp_atlases(target, training_set.atlases, atlas_count, progress)
    progress.start_stage(0.8, 1, "Voting")
    result = fuse_labels(roi.image, atlases, SMOOTHNESS_VOXELS * smoothness)
    if any(len(atlas.planes) for atlas in training_set.atlases):
        warnings += (SPARSE_WARNING,)
    result = replace(result, warnings=warnings, segments=training_set.segments)
    return target.finish_result(result, training_set)


def solve_shape_prior(
    target: Target,
    examples: ExampleSource,
    merge_labels: bool,
    settings: ContourSettings,
    progress: Progress,
) -> Result:
    training_set = _load_examples(examples, merge_labels, progress)
    target.require_dimension_of(training_set.atlases)
    return _solve_level_set(target, training_set, training_set.learn_shapes(), settings, progress)


def solve_active_shape(
    target: Target,
    examples: ExampleSource,
    merge_labels: bool,
    appearance: bool,
    progress: Progress,
) -> Result:
    from energyseg.segment.atlas.mesh_fitting import fit_active_shape  # slow to import

    training_set = _load_examples(examples, merge_labels, progress)
    atlases = training_set.atlases
    if is_2d(target.image.grid) or is_2d(atlases[0].image.grid):
        raise InputError("active-shape needs 3D images and examples. Use shape-prior for a slice.")
    if len({tuple(np.unique(atlas.labels.array)) for atlas in atlases}) > 1:
        raise InputError("A label is too small for a mesh. Omit it, or enable merge-labels.")
    roi, initial, warnings = _initialise_labels(target, atlases, progress)
    stage = progress.start_stage(0.8, 1, "Fitting")
    result = fit_active_shape(roi.image, roi.image.with_array(initial), atlases, appearance, stage)
    result = replace(result, warnings=warnings, segments=training_set.segments)
    return target.finish_result(result, training_set)


def solve_leventon(
    target: Target,
    examples: ExampleSource | None,
    slices: Volume | None,
    merge_labels: bool,
    settings: ContourSettings,
    progress: Progress,
) -> Result:
    if slices and is_2d(slices.grid):
        raise InputError(
            "The image is one slice, so slices leave nothing to fill in. Use examples."
        )
    training_set = None if examples is None else _load_examples(examples, merge_labels, progress)
    if slices:
        return _solve_from_slices(
            target, to_canonical_view(slices), training_set, settings, progress
        )
    if training_set is None:
        raise InputError("leventon has no training data: pass examples, or slices.")
    return _solve_level_set(target, training_set, None, settings, progress)


def _solve_from_slices(
    target: Target,
    slices: Volume,
    training_set: TrainingSet | None,
    settings: ContourSettings,
    progress: Progress,
) -> Result:
    """Keep the labelled slices fixed, and initialise the rest by interpolating them."""
    atlas = build_atlas(target.image, slices, is_sparse=True)
    fixed, initial = make_plane_mask(atlas.planes, atlas.labels.grid.shape), atlas.labels.array
    if target.initial:
        initial = np.where(fixed, initial, resample_labels(target.initial, atlas.labels.grid).array)
    priors = _learn_priors(target, training_set or TrainingSet((atlas,)), None)
    result = _evolve_labels(atlas.image, initial, ~fixed, priors, settings, progress)
    if has_hollow_planes(atlas.image, atlas.labels, atlas.planes):
        result = replace(result, warnings=(HOLLOW_WARNING,))
    result = target.restore_grid(result, "Label a slice near each end of the structure.")
    fixed = make_plane_mask(find_labelled_planes(slices), slices.array.shape)
    values = slices.array * target.mask.array if target.mask else slices.array
    np.copyto(to_canonical_view(result.labels).array, values, where=fixed, casting="unsafe")
    return result


def _solve_level_set(
    target: Target,
    training_set: TrainingSet,
    shapes: ShapeModel | None,
    settings: ContourSettings,
    progress: Progress,
) -> Result:
    priors = _learn_priors(target, training_set, shapes)
    roi, initial, warnings = _initialise_labels(target, training_set.atlases, progress)
    free = resample_labels(target.mask, roi.image.grid).array if target.mask else None
    result = _evolve_labels(roi.image, initial, free, priors, settings, progress)
    return target.finish_result(replace(result, warnings=warnings), training_set)


def _initialise_labels(
    target: Target, atlases: Sequence[Atlas], progress: Progress
) -> tuple[StructureRoi, Array, tuple[CodedWarning, ...]]:
    warnings: tuple[CodedWarning, ...] = ()
    if target.initial:
        roi = StructureRoi.extract(target.image, target.initial, atlases)
        values = resample_labels(target.initial, roi.image.grid).array
        initial = np.where(values > 0, values, target.initial.array.max()) * roi.initial_mask
    else:
        roi, warped, warnings = _warp_atlases(target, atlases, INITIAL_ATLAS_COUNT, progress)
        initial = vote_majority(warped)[0]
    if not initial.any():
        raise InputError(NO_MATCH_MESSAGE)
    return roi, initial, warnings


def _load_examples(examples: ExampleSource, merge_labels: bool, progress: Progress) -> TrainingSet:
    stage = progress.start_stage(0, LOADING_FRACTION, "Reading the examples")
    return TrainingSet.load(examples, merge_labels, stage)


def _learn_priors(
    target: Target, training_set: TrainingSet, shapes: ShapeModel | None
) -> ContourPriors:
    atlases, profile = training_set.atlases, training_set.learn_profile()
    return ContourPriors(
        profile, target.has_dimension_of(atlases), measure_atlases(atlases)[1], shapes
    )


def _warp_atlases(
    target: Target, atlases: Sequence[Atlas], count: int, progress: Progress
) -> tuple[StructureRoi, list[WarpedAtlas], tuple[CodedWarning, ...]]:
    target.require_dimension_of(atlases)
    progress.start_stage(LOADING_FRACTION, 0.4, "Searching")
    mask, affine_quality = target.locate(atlases)
    roi = StructureRoi.extract(target.image, mask, atlases)
    warped = register_atlases(roi, atlases, count, progress.start_stage(0.4, 0.8, "Registering"))
    quality = max(atlas.quality for atlas in warped)
    if quality < MIN_QUALITY and not target.initial:
        raise InputError(NO_MATCH_MESSAGE)
    is_uncertain = quality < WARNING_QUALITY or affine_quality < WARNING_AFFINE_QUALITY
    return roi, warped, (LOW_QUALITY_WARNING,) if is_uncertain else ()


def _evolve_labels(
    image: Volume,
    initial: Array,
    free: Array | None,
    priors: ContourPriors,
    settings: ContourSettings,
    progress: Progress,
) -> Result:
    """Evolve the union of all labels; each added voxel takes the nearest initial label."""
    if not initial.any():
        raise InputError(NO_MATCH_MESSAGE)
    stage = progress.start_stage(0.8, 1, "Evolving")
    inside, energies, stop = evolve_contour(image, initial > 0, free, priors, settings, stage)
    labels = fill_nearest_labels(initial, image.spacing) * inside
    return Result(image.with_array(labels), energies, stop)
