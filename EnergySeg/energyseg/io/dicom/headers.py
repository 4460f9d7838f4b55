"""The attributes of each image plane, parsed from DICOM headers."""

import statistics
from dataclasses import dataclass, field

import numpy as np
from pydicom import uid

from energyseg.core.errors import InputError
from energyseg.core.input_warnings import warn_about_input
from energyseg.core.volume import Array
from energyseg.io.dicom.attributes import Attributes, get_frame_attributes
from energyseg.io.dicom.files import DicomFile, read_dataset

ORTHONORMALITY_TOLERANCE = 0.02

# Attributes that can distinguish the volumes of one series, in order of precedence.
_VOLUME_TAGS: tuple[str | int, ...] = (
    *("TemporalPositionIdentifier", "TemporalPositionIndex"),
    *("AcquisitionNumber", "FrameAcquisitionNumber", "StackID"),
    *("EchoNumbers", "EchoTime", "EffectiveEchoTime", "InversionTime", "RepetitionTime"),
    *("FlipAngle", "DiffusionBValue", "DiffusionGradientOrientation", "SequenceName"),
    *(0x0019100C, 0x00431039, 0x20011003),  # b-values of Siemens, GE and Philips
    *("ImageType", "FrameType", "ComplexImageComponent", "RescaleType"),
    *("ConvolutionKernel", "KVP", "MonoenergeticEnergyEquivalent"),
    *("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase", "TriggerTime"),
    *("AcquisitionTime", "SeriesDescription", "ImageComments", "ContentTime"),
)
_ORDER_TAGS = (
    *("TriggerTime", "NominalCardiacTriggerDelayTime", "TemporalPositionIndex"),
    *("AcquisitionNumber", "InstanceNumber"),
)
_MAX_DIMENSIONS = 8
_SIEMENS_CREATOR_TAG, _SIEMENS_MOSAIC_SIZE_TAG = 0x00190010, 0x0019100A
_SEG_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")  # and label maps


@dataclass(frozen=True)
class Series:
    number: int
    uid: str = field(repr=False)
    modality: str
    description: str = field(compare=False)  # anonymisers can change it for each slice
    is_scout: bool
    is_colour: bool
    shape: tuple[int, int]
    study: tuple[str, str] = field(repr=False)  # patient ID and study UID, only ever compared
    study_date: str = field(repr=False, compare=False)


@dataclass(frozen=True)
class Slice:
    """One image plane in LPS mm. Copies of a file give equal slices."""

    file: DicomFile = field(compare=False)
    frame: int
    uid: str
    series: Series
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing: tuple[float, ...]
    thickness: float
    slope: float
    intercept: float | None
    is_mosaic: bool
    # The text of each of `_VOLUME_TAGS`, then the DimensionIndexValues.
    volume_keys: tuple[str, ...]
    # Sorts the slices at one position by time.
    order: tuple[str, tuple[float, ...], int]

    @property
    def normal(self) -> Array:
        return np.cross(self.orientation[:3], self.orientation[3:])

    def get_text(self, keyword: str) -> str:
        """Return the value of one of `_VOLUME_TAGS`."""
        return self.volume_keys[_VOLUME_TAGS.index(keyword)]


@dataclass
class FileIndex:
    slices: list[Slice] = field(default_factory=list)
    seg_files: list[DicomFile] = field(default_factory=list)
    rtstruct_files: list[DicomFile] = field(default_factory=list)


def index_files(files: list[DicomFile]) -> FileIndex:
    """Read all headers. Reports, screenshots and damaged files are skipped."""
    index, reasons, damaged_count = FileIndex(), [], 0
    for file in files:
        try:
            if reason := _index_file(file, index):
                reasons.append(reason)
        except Exception as error:  # pydicom raises many types
            defect = error if isinstance(error, InputError) else "a damaged or incomplete header"
            reasons.append(f"the DICOM data has {defect}. Export the original series again.")
            damaged_count += 1
    if index == FileIndex():
        raise InputError(f"No image was found: {statistics.mode(reasons)}")
    if damaged_count:
        warn_about_input(
            "damaged-dicom-file",
            f"DICOM files with a damaged or incomplete header were skipped: {damaged_count}.",
        )
    index.slices = list(dict.fromkeys(index.slices))
    return index


def _index_file(file: DicomFile, index: FileIndex) -> str | None:
    """Add `file` to `index`, or return the reason for skipping it."""
    dataset = read_dataset(file, stop_before_pixels=True)
    attributes = Attributes(dataset)
    sop_class = (
        uid.UID(attributes.get_text("SOPClassUID")) or dataset.file_meta.MediaStorageSOPClassUID
    )
    if sop_class in _SEG_CLASSES:
        index.seg_files.append(file)
    elif sop_class == uid.RTStructureSetStorage:
        index.rtstruct_files.append(file)
    else:
        frames = get_frame_attributes(dataset)
        is_image = sop_class.is_private or "Image Storage" in sop_class.name
        has_position = is_image and frames[0].get_text("ImagePositionPatient")
        if not has_position and sop_class not in (uid.CTImageStorage, uid.MRImageStorage):
            return f"this is DICOM {sop_class.name}, which has no slice positions. Give the scan."
        if attributes.get_number("NumberOfFrames", 1) > len(frames):
            raise InputError("no position for each of its frames")
        index.slices += [_parse_slice(file, n, frame) for n, frame in enumerate(frames)]
    return None


def _parse_slice(file: DicomFile, frame: int, attributes: Attributes) -> Slice:
    get_text, get_number = attributes.get_text, attributes.get_number

    def get_required(keyword: str, count: int = 1) -> tuple[float, ...]:
        return tuple(attributes.get_numbers(keyword, count).tolist())

    image_type = get_text("ImageType")
    series = Series(
        number=int(get_number("SeriesNumber", 0)),
        uid=get_text("SeriesInstanceUID"),
        modality=get_text("Modality"),
        description=attributes.get_name("SeriesDescription"),
        is_scout="LOCALIZER" in image_type,
        is_colour=get_text("PhotometricInterpretation")[:4] not in ("MONO", ""),
        shape=(int(get_required("Rows")[0]), int(get_required("Columns")[0])),
        study=(get_text("PatientID"), get_text("StudyInstanceUID")),
        study_date=get_text("StudyDate"),
    )
    orientation = get_required("ImageOrientationPatient", 6)
    axes = np.reshape(orientation, (2, 3))
    if not np.abs(axes @ axes.T - np.eye(2)).max() < ORTHONORMALITY_TOLERANCE:
        raise InputError("no valid ImageOrientationPatient")
    if not min(spacing := get_required("PixelSpacing", 2)) > 0:
        raise InputError("no valid PixelSpacing")
    dimensions = [text for text in get_text("DimensionIndexValues").split("\\") if text]
    time = get_text("AcquisitionDate") + get_text("AcquisitionTime")
    numbers = [get_number(keyword, 0) for keyword in _ORDER_TAGS]
    is_siemens_mr = get_text(_SIEMENS_CREATOR_TAG) == "SIEMENS MR HEADER"
    has_mosaic_size = is_siemens_mr and get_text(_SIEMENS_MOSAIC_SIZE_TAG)
    return Slice(
        file,
        frame,
        uid=get_text("SOPInstanceUID"),
        series=series,
        position=get_required("ImagePositionPatient", 3),
        orientation=orientation,
        spacing=spacing,
        thickness=abs(get_number("SliceThickness", 1)) or 1,
        slope=(get_required("RescaleSlope")[0] or 1) if get_text("RescaleSlope") else 1,
        intercept=get_required("RescaleIntercept")[0] if get_text("RescaleIntercept") else None,
        is_mosaic=bool({"MOSAIC", "VFRAME"} & set(image_type.split("\\")) or has_mosaic_size),
        volume_keys=(
            *map(get_text, _VOLUME_TAGS),
            *(dimensions + [""] * _MAX_DIMENSIONS)[:_MAX_DIMENSIONS],
        ),
        order=(time, (*numbers, *map(float, dimensions)), frame),
    )
