"""Writing a binary DICOM Segmentation on the slices of its source series."""

from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from energyseg.core.segments import Segment
from energyseg.core.version import NOTICE, __version__
from energyseg.core.volume import Array, Box
from energyseg.io.conventions import LPS_TO_RAS
from energyseg.io.dicom.series import DicomSeries, SourceImage

SOFTWARE_NAME = "EnergySeg"
SERIES_NUMBER = 300
_ALGORITHM_FAMILY_CODE = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
_SEGMENTATION_CODE = hd.sr.CodedConcept("113076", "DCM", "Segmentation")
_SOURCE_IMAGE_CODE = hd.sr.CodedConcept(
    "121322", "DCM", "Source image for image processing operation"
)


@dataclass(frozen=True)
class SegmentMask:
    """A non-empty segment with terminology. `mask` covers `box` of the series' grid."""

    segment: Segment
    box: Box
    mask: Array


def build_seg(
    masks: Sequence[SegmentMask], series: DicomSeries, header: Dataset, description: str
) -> hd.seg.Segmentation:
    """Return a SEG whose segments are numbered from 1 in the order of `masks`.

    highdicom takes overlapping segments only as a dense array of all slices by all segments, so
    it builds the header from one placeholder pixel, and the frames are added here.
    """
    seg = _build_header([item.segment for item in masks], header, description)
    seg.Rows, seg.Columns = series.grid.shape[1:]
    seg.SegmentsOverlap = "UNDEFINED"
    seg.SharedFunctionalGroupsSequence = [_build_shared_groups(series)]
    references = [
        _make_item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=instance)
        for instance in dict.fromkeys(image.instance_uid for image in series.images)
    ]
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = references
    del seg.SourceImageSequence

    frames = [
        (number, item.box[0].start + int(index))
        for number, item in enumerate(masks, 1)
        for index in np.flatnonzero(item.mask.any(axis=(1, 2)))
    ]
    ranks = {k: rank for rank, k in enumerate(sorted({k for _, k in frames}), 1)}
    seg.NumberOfFrames = len(frames)
    seg.PerFrameFunctionalGroupsSequence = [
        _make_item(
            DerivationImageSequence=[_build_derivation(series.images[k], header.SOPClassUID)],
            FrameContentSequence=[_make_item(DimensionIndexValues=[number, ranks[k]])],
            PlanePositionSequence=[
                _make_item(ImagePositionPatient=_format_lps(series.grid.to_ras((k, 0, 0))))
            ],
            SegmentIdentificationSequence=[_make_item(ReferencedSegmentNumber=number)],
        )
        for number, k in frames
    ]
    # Frames are not padded to whole bytes, but any eight of them are.
    chunks = []
    for start in range(0, len(frames), 8):
        pixels = np.zeros((len(frames[start : start + 8]), seg.Rows, seg.Columns), bool)
        for plane, (number, k) in zip(pixels, frames[start : start + 8], strict=True):
            item = masks[number - 1]
            plane[item.box[1:]] = item.mask[k - item.box[0].start]
        chunks.append(np.packbits(pixels, bitorder="little").tobytes())
    seg.PixelData = b"".join(chunks)
    return seg


def parse_terminology(entry: str) -> list[hd.sr.CodedConcept]:
    """Return the category, the type and, if stated, the region of a Slicer TerminologyEntry."""
    codes = (entry.split("~")[index].split("^") for index in (1, 2, 5))
    return [hd.sr.CodedConcept(value, scheme, name) for scheme, value, name in codes if value]


def _build_header(
    segments: Sequence[Segment], header: Dataset, description: str
) -> hd.seg.Segmentation:
    placeholder = _make_item(
        SOPClassUID=uid.CTImageStorage,
        Rows=1,
        Columns=1,
        ImagePositionPatient=[0, 0, 0],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=[1, 1],
        SliceThickness=1,
    )
    return hd.seg.Segmentation(
        [Dataset({**header, **placeholder})],
        np.ones((1, 1, 1), np.uint8),
        "BINARY",
        [_describe_segment(number, segment) for number, segment in enumerate(segments, 1)],
        series_instance_uid=hd.UID(),
        series_number=SERIES_NUMBER,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer=SOFTWARE_NAME,
        manufacturer_model_name=SOFTWARE_NAME,
        software_versions=__version__,
        device_serial_number="0",
        series_description=description,
        content_description=NOTICE.removesuffix("."),
    )


def _describe_segment(number: int, segment: Segment) -> hd.seg.SegmentDescription:
    category, segment_type, *regions = parse_terminology(segment.terminology)
    return hd.seg.SegmentDescription(
        number,
        segment.name,
        category,
        segment_type,
        # The user may have supplied or edited any segment.
        "SEMIAUTOMATIC",
        hd.AlgorithmIdentificationSequence(SOFTWARE_NAME, _ALGORITHM_FAMILY_CODE, __version__),
        tracking_uid=hd.UID(),
        tracking_id=segment.name,
        anatomic_regions=regions,
        display_color=hd.color.CIELabColor.from_rgb(*(round(255 * c) for c in segment.colour)),
    )


def _build_shared_groups(series: DicomSeries) -> Dataset:
    grid = series.grid
    normal = np.cross(*grid.directions[1:])
    # With a tilted gantry, this is less than the distance between two slices' origins.
    thickness = _format_number(abs(grid.steps[0] @ normal))
    measures = _make_item(
        PixelSpacing=list(map(_format_number, grid.spacing[1:])),
        SliceThickness=thickness,
        SpacingBetweenSlices=thickness,
    )
    cosines = [*_format_lps(grid.directions[2]), *_format_lps(grid.directions[1])]
    return _make_item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[_make_item(ImageOrientationPatient=cosines)],
    )


def _build_derivation(image: SourceImage, class_uid: str) -> Dataset:
    source = _make_item(
        ReferencedSOPClassUID=class_uid,
        ReferencedSOPInstanceUID=image.instance_uid,
        SpatialLocationsPreserved="YES" if image.is_coincident else "NO",
        PurposeOfReferenceCodeSequence=[_SOURCE_IMAGE_CODE],
    )
    if image.frame_number is not None:
        source.ReferencedFrameNumber = image.frame_number
    return _make_item(SourceImageSequence=[source], DerivationCodeSequence=[_SEGMENTATION_CODE])


def _make_item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _format_lps(ras: Array) -> list[str]:
    return list(map(_format_number, LPS_TO_RAS[:3, :3] @ ras))


def _format_number(value: float) -> str:
    return format_number_as_ds(round(float(value), 8) + 0.0)
