"""The attributes that a derived object copies from its source series."""

import io
import re

import pydicom
from pydicom import Dataset

from energyseg.core.errors import InputError
from energyseg.io.dicom.attributes import Attributes
from energyseg.io.dicom.series import DicomSeries

_UID_KEYWORDS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID"),
    *("StudyInstanceUID", "FrameOfReferenceUID"),
)
_TEXT_KEYWORDS = (
    *("PatientName", "PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("Modality", "PositionReferenceIndicator"),
)
_OPTIONAL_TEXT_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
# Anonymisers leave invalid values in these, which become empty.
_DATE_PATTERN = r"[12]\d{3}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_PATTERNS = {
    "PatientSex": "[MFO]",
    "PatientBirthDate": _DATE_PATTERN,
    "StudyDate": _DATE_PATTERN,
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
}


def read_source_header(series: DicomSeries) -> Dataset:
    """Return the patient, study and series attributes in UTF-8, or raise if a UID is missing."""
    source = pydicom.dcmread(io.BytesIO(series.header), stop_before_pixels=True, force=True)
    attributes, header = Attributes(source), Dataset()
    header.SpecificCharacterSet = "ISO_IR 192"
    for keyword in _UID_KEYWORDS:
        if not (uid := attributes.get_text(keyword)):
            raise InputError(
                f"The first scan has no {keyword}, so DICOM outputs cannot refer to it. Export "
                "the series with its UIDs, or omit the DICOM outputs."
            )
        setattr(header, keyword, uid)
    for keyword, pattern in _PATTERNS.items():
        text = attributes.get_text(keyword)
        setattr(header, keyword, text if re.fullmatch(pattern, text) else "")
    for keyword in (*_TEXT_KEYWORDS, *_OPTIONAL_TEXT_KEYWORDS):
        # pydicom decodes the escape sequences of multi-byte character sets.
        if (text := str(source.get(keyword) or "")) or keyword in _TEXT_KEYWORDS:
            setattr(header, keyword, text)
    if attributes.get_text("LossyImageCompression") == "01":
        header.LossyImageCompression = "01"
    return header
