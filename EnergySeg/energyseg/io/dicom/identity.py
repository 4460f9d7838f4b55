"""The patient, date and instance UIDs of a stack, parsed from its headers."""

import datetime
import re

import numpy as np
import pydicom

from energyseg.core.volume import Array, Grid
from energyseg.io.dicom.attributes import Attributes, get_frame_attributes
from energyseg.io.dicom.series import DicomSeries, Patient, SourceImage
from energyseg.io.dicom.stacks import POSITION_TOLERANCE_VOXELS, Stack

_DATE_AND_TIME_KEYWORDS = (
    ("FrameAcquisitionDateTime",),
    ("AcquisitionDateTime",),
    ("AcquisitionDate", "AcquisitionTime"),
    ("SeriesDate", "SeriesTime"),
    ("StudyDate", "StudyTime"),
)


def describe_series(stack: Stack, grid: Grid, indices: Array) -> DicomSeries:
    """`indices` are the fractional positions of the stack's slices along the first axis."""
    first = stack.slices[0]
    with first.file.open("rb") as stream:
        dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        header_size = stream.tell()
        stream.seek(0)
        header = stream.read(header_size)
    attributes = get_frame_attributes(dataset)[first.frame]
    is_multiframe = "PerFrameFunctionalGroupsSequence" in dataset
    images = []
    for k in range(grid.shape[0]):
        distances = np.abs(indices - k)
        nearest = stack.slices[distances.argmin()]
        is_coincident = bool(distances.min() < POSITION_TOLERANCE_VOXELS)
        frame_number = nearest.frame + 1 if is_multiframe else None
        images.append(SourceImage(nearest.uid, frame_number, is_coincident))
    return DicomSeries(
        _parse_patient(attributes),
        _parse_date(attributes.get_text("StudyDate")),
        *_parse_acquisition_time(attributes),
        Grid(grid.shape, grid.affine, attributes.get_text("FrameOfReferenceUID")),
        tuple(images),
        header,
    )


def _parse_patient(attributes: Attributes) -> Patient:
    # Systems differ in the middle name, the suffix and the ideographic form.
    words = re.findall(r"\w+", attributes.get_name("PatientName").partition("=")[0].casefold())
    return Patient(
        attributes.get_text("PatientID"),
        attributes.get_text("IssuerOfPatientID") or attributes.get_text("InstitutionName"),
        " ".join(word for n, word in enumerate(words) if n < 2 or not word.isalpha()),
        str(_parse_date(attributes.get_text("PatientBirthDate")) or ""),
    )


def _parse_acquisition_time(
    attributes: Attributes,
) -> tuple[datetime.date | None, datetime.time | None]:
    for keywords in _DATE_AND_TIME_KEYWORDS:
        date_text, *time_texts = map(attributes.get_text, keywords)
        if date := _parse_date(date_text):
            digits = (time_texts[0] if time_texts else date_text[8:]).replace(":", "")
            match = re.match(r"([01]\d|2[0-3])([0-5]\d)", digits)
            return date, match and datetime.time(int(match[1]), int(match[2]))
    return None, None


def _parse_date(text: str) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(re.sub(r"[.-]", "", text)[:8])
    except ValueError:
        return None
