"""DICOM RT Structure Sets, rasterised on the grid of their image."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from energyseg.core.errors import InputError
from energyseg.core.segments import Segment, Segmentation, make_default_segment
from energyseg.core.volume import Array, Grid, Volume
from energyseg.io.conventions import LPS_TO_RAS
from energyseg.io.dicom.attributes import Attributes
from energyseg.io.dicom.files import DicomFile, read_dataset
from energyseg.io.dicom.images import MAX_INTERPOLATED_GAP_MM
from energyseg.io.dicom.seg import format_terminology
from energyseg.io.dicom.stacks import POSITION_TOLERANCE_VOXELS

_CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_MIN_EVENLY_SPACED_PLANES = 3


def read_rtstruct(file: DicomFile, grid: Grid | None) -> Segmentation:
    """Return a segment per ROI with closed contours: the voxels whose centres they enclose."""
    if grid is None:
        raise InputError(
            "An RTSTRUCT has contours, not voxels. Give it as a mask of its scan, or call "
            "read_segmentation(path, reference=scan)."
        )
    dataset = read_dataset(file)
    for uid in _list_frames_of_reference(dataset):
        grid.check_frame_of_reference(uid, "the RTSTRUCT")
    rois = [(item, _read_contours(item, grid)) for item in dataset.get("ROIContourSequence", ())]
    if not (rois := [(item, contours) for item, contours in rois if contours]):
        raise InputError("It has no closed planar contours. Export the structures as contours.")
    # The contours' extent along each array axis, in voxels.
    extents = np.max([np.ptp(contour, axis=0) for _, roi in rois for contour in roi], axis=0)
    if extents.min() > 2 * POSITION_TOLERANCE_VOXELS:
        raise InputError(
            "Its contours are not parallel to the scan's slices. Give the series on which they "
            "were drawn."
        )

    axis = int(extents.argmin())
    planes = np.unique(np.concatenate([_get_heights(contours, axis) for _, contours in rois]))
    # The slices on which the contours were drawn can be thicker or thinner than the grid's.
    step = np.median(np.diff(planes)) if len(planes) >= _MIN_EVENLY_SPACED_PLANES else 1
    step = step if step * grid.spacing[axis] <= MAX_INTERPOLATED_GAP_MM else 1

    def iter_masks() -> Iterator[tuple[Segment, Volume]]:
        for item, contours in rois:
            mask = _rasterise_contours(contours, grid.shape, axis, float(step))
            yield _parse_roi(item, dataset), Volume(mask, grid.affine, grid.frame_of_reference_uid)

    return Segmentation.from_masks(iter_masks())


def _list_frames_of_reference(dataset: Dataset) -> list[str]:
    """Return the ROIs' own UIDs or, if they state none, those of the structure set."""
    for items, keyword in (
        (dataset.get("StructureSetROISequence"), "ReferencedFrameOfReferenceUID"),
        (dataset.get("ReferencedFrameOfReferenceSequence"), "FrameOfReferenceUID"),
        ([dataset], "FrameOfReferenceUID"),
    ):
        if any(uids := [Attributes(item).get_text(keyword) for item in items or ()]):
            return uids
    return []


def _read_contours(roi: Dataset, grid: Grid) -> list[Array]:
    """Return the closed contours as (n, 3) fractional array indices."""
    items = map(Attributes, roi.get("ContourSequence", ()))
    closed = [item for item in items if item.get_text("ContourGeometricType") in _CLOSED_TYPES]
    # A contour that is stored twice must not cancel itself.
    unique = {item.get_text("ContourData"): item for item in closed}.values()
    points = [item.get_numbers("ContourData").reshape(-1, 3) for item in unique]
    return [grid.to_indices(lps @ LPS_TO_RAS[:3, :3]) for lps in points if len(lps) > 2]


def _parse_roi(roi: Dataset, dataset: Dataset) -> Segment:
    number = roi.ReferencedROINumber
    definitions = [item for item in dataset.StructureSetROISequence if item.ROINumber == number]
    segment = make_default_segment(int(number))
    segment = replace(
        segment, name=Attributes(*definitions, dataset).get_name("ROIName") or segment.name
    )
    if colour := roi.get("ROIDisplayColor"):
        segment = replace(segment, colour=(colour[0] / 255, colour[1] / 255, colour[2] / 255))
    for item in dataset.get("RTROIObservationsSequence", ()):
        if item.get("ReferencedROINumber") == number:
            segment = replace(segment, terminology=format_terminology(item))
    return segment


def _get_heights(contours: list[Array], axis: int) -> Array:
    return np.array([contour[:, axis].mean() for contour in contours]).round(1)


def _rasterise_contours(
    contours: list[Array], shape: tuple[int, ...], axis: int, step: float
) -> Array:
    """Fill each slice from the nearest contour plane. Planes are `step` slices thick."""
    mask = np.zeros(shape, bool)
    slices, heights = np.moveaxis(mask, axis, 0), _get_heights(contours, axis)
    for index in range(len(slices)):
        offsets = heights - index - 1e-3  # breaks ties between planes
        above, below = (
            offsets[offsets > 0].min(initial=np.inf),
            -offsets[offsets < 0].max(initial=-np.inf),
        )
        if min(above, below) < step / 2 or above + below < 1.5 * step:
            for contour_index in np.flatnonzero(np.abs(offsets) == min(above, below)):
                polygon = np.delete(contours[contour_index], axis, 1)
                slices[index] ^= _fill_polygon(polygon, slices.shape[1:])
    return mask


def _fill_polygon(vertices: Array, shape: tuple[int, ...]) -> Array:
    """Even-odd scanline fill; skimage.draw.polygon tests every pixel against every edge."""
    start, stop = vertices, np.roll(vertices, -1, axis=0)
    row_numbers = np.arange(shape[0])[:, None]
    rows, edges = np.nonzero((start[:, 0] <= row_numbers) != (stop[:, 0] <= row_numbers))
    start, step = start[edges], (stop - start)[edges]
    columns = start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
