"""DICOM Segmentation objects: binary, label map, and fractional with binary values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from energyseg.core.errors import InputError
from energyseg.core.segments import Segment, Segmentation, make_default_segment
from energyseg.core.volume import Array, Grid, Volume
from energyseg.io.conventions import LPS_TO_RAS, make_affine
from energyseg.io.dicom.attributes import Attributes, get_frame_attributes
from energyseg.io.dicom.files import DicomFile, read_dataset
from energyseg.io.dicom.stacks import PLANE_TOLERANCE, POSITION_TOLERANCE_VOXELS
from energyseg.io.limits import check_shape

_NO_CODE = "^^"


def read_seg(file: DicomFile, reference: Grid | None) -> Segmentation:
    from highdicom import Image

    dataset = read_dataset(file)
    uid = Attributes(dataset).get_text("FrameOfReferenceUID")
    if reference is not None:
        reference.check_frame_of_reference(uid, "the SEG")
    frames = get_frame_attributes(dataset)
    grid, indices = _compute_grid(frames, (dataset.Rows, dataset.Columns), reference)
    segments = [_parse_segment(item, dataset) for item in dataset.SegmentSequence]
    segments = [segment for segment in segments if segment.value]  # a label map's background
    image = Image.from_dataset(dataset, copy=False)

    def read_volume(frame_indices: Iterable[int]) -> Volume:
        array = np.zeros(grid.shape, np.uint16 if dataset.BitsAllocated > 8 else np.uint8)
        for index in frame_indices:
            array[indices[index]] |= image.get_stored_frame(index + 1).astype(array.dtype)
        return Volume(array, grid.affine, uid)

    def iter_masks() -> Iterator[tuple[Segment, Volume]]:
        numbers = np.array([frame.get_numbers("ReferencedSegmentNumber")[0] for frame in frames])
        for segment in segments:
            volume = read_volume(np.flatnonzero(numbers == segment.value).tolist())
            mask = volume.array > 0
            if (volume.array[mask] != dataset.get("MaximumFractionalValue", 1)).any():
                raise InputError(
                    "It is a fractional segmentation. Threshold it, and save it as a binary one."
                )
            yield segment, volume.with_array(mask)

    if dataset.SegmentationType == "LABELMAP":
        return Segmentation(read_volume(range(len(frames))), tuple(segments))
    return Segmentation.from_masks(iter_masks())


def format_terminology(item: Dataset) -> str:
    """Return the codes of a segment or an ROI observation as a Slicer TerminologyEntry."""

    def format_code(*keywords: str) -> str:
        codes = [code for keyword in keywords for code in item.get(keyword) or ()]
        names = ("CodingSchemeDesignator", "CodeValue", "CodeMeaning")
        return "^".join(map(Attributes(*codes[:1]).get_text, names))

    category = format_code("SegmentedPropertyCategoryCodeSequence")
    kind = format_code("SegmentedPropertyTypeCodeSequence", "RTROIIdentificationCodeSequence")
    region = format_code("AnatomicRegionSequence")
    return (
        "" if kind == _NO_CODE else "~".join(["", category, kind, _NO_CODE, "", region, _NO_CODE])
    )


def _parse_segment(item: Dataset, dataset: Dataset) -> Segment:
    from highdicom.color import CIELabColor

    segment = make_default_segment(int(item.SegmentNumber))
    if lab := item.get("RecommendedDisplayCIELabValue"):
        red, green, blue = CIELabColor.from_dicom_value(lab).to_rgb(clip=True)
        segment = replace(segment, colour=(red / 255, green / 255, blue / 255))
    name = Attributes(item, dataset).get_name("SegmentLabel") or segment.name
    return replace(segment, name=name, terminology=format_terminology(item))


def _compute_grid(
    frames: list[Attributes], shape: tuple[int, int], reference: Grid | None
) -> tuple[Grid, Array]:
    """Return the grid, which is sheared for a tilted gantry, and each frame's slice index."""
    orientations, spacings, positions = (
        np.array([frame.get_numbers(keyword, count) for frame in frames])
        for keyword, count in (
            ("ImageOrientationPatient", 6),
            ("PixelSpacing", 2),
            ("ImagePositionPatient", 3),
        )
    )
    (row, column), pixel_mm = orientations[0].reshape(2, 3), spacings[0]
    normal = np.cross(row, column)
    origin = positions[(positions @ normal).argmin()]
    heights = (positions - origin) @ normal
    spacing = _find_slice_spacing(frames[0], heights, normal, reference)
    indices = (heights / spacing).round().astype(int)
    check_shape((*shape[::-1], int(indices.max()) + 1))
    extent = positions[indices.argmax()] - origin
    step = extent / indices.max() if indices.any() else normal * spacing
    shifts = positions - origin - np.outer(heights, step / (step @ normal))
    if (
        np.ptp(np.hstack([orientations, spacings]), axis=0).max() > PLANE_TOLERANCE
        or np.abs(shifts).max() > 2 * POSITION_TOLERANCE_VOXELS * pixel_mm.min()
    ):
        raise InputError(
            "Its frames are not on a regular grid. Load it in Slicer, and save it as .seg.nrrd."
        )
    columns = np.column_stack([row * pixel_mm[1], column * pixel_mm[0], step])
    affine = LPS_TO_RAS @ make_affine(columns, origin)
    return Grid((int(indices.max()) + 1, *shape), affine), indices


def _find_slice_spacing(
    frame: Attributes, heights: Array, normal: Array, reference: Grid | None
) -> float:
    """Empty frames are omitted, so the smallest gap can be a multiple of the spacing."""
    gaps = np.diff(np.unique(heights.round(2)))
    candidates = [abs(frame.get_number("SpacingBetweenSlices", 0))]
    if reference is not None:
        candidates.append(np.abs(reference.steps @ LPS_TO_RAS[:3, :3] @ normal).max())
    candidates += [frame.get_number("SliceThickness", 0), gaps.min(initial=np.inf)]
    if len(gaps) > 2 and np.ptp(gaps) < POSITION_TOLERANCE_VOXELS * gaps.min():
        candidates.insert(1, gaps.mean())
    for spacing in filter(lambda mm: 0 < mm < np.inf, candidates):
        indices = heights / spacing
        if np.abs(indices - indices.round()).max() < POSITION_TOLERANCE_VOXELS:
            return float(spacing)
    raise InputError("Its frames are unevenly spaced. Load it in Slicer, and save it as .seg.nrrd.")
