"""Small generated DICOM series."""

import numpy as np
import pydicom
from pydicom import uid

PATTERN = np.arange(8 * 10, dtype=np.uint16).reshape(8, 10)
HEIGHTS = [0, 2.5, 5, 7.5, 10]


def compute_expected_hu(heights, offset_hu=0):
    """HU rise by 20 for each mm of height, so that a slice's values say where it belongs."""
    return np.array([PATTERN + 20.0 * z + offset_hu - 1024 for z in heights])


def make_slice(z, offset_hu=0, **tags):
    image = pydicom.Dataset()
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.set_pixel_data((PATTERN + round(20 * z) + offset_hu).astype(np.uint16), "MONOCHROME2", 16)
    image.update(
        {
            "SOPClassUID": uid.CTImageStorage,
            "PatientName": "Private^Person",
            "Modality": "CT",
            "SeriesInstanceUID": "1.2.3",
            "SeriesNumber": 2,
            "ImagePositionPatient": [-3, -4, z],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [0.8, 0.5],
            "SliceThickness": 7,
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        | tags
    )
    return image


def save_shuffled(directory, images):
    """Shuffled, and without extensions."""
    directory.mkdir(parents=True, exist_ok=True)
    for n, image in zip(np.random.default_rng(0).permutation(len(images)), images, strict=True):
        image.save_as(directory / f"IM{n}", enforce_file_format=True)
    return directory


def make_sequence(**tags):
    item = pydicom.Dataset()
    item.update(tags)
    return [item]


def make_series(number, heights=HEIGHTS, **tags):
    tags |= {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number}
    return [make_slice(z, offset_hu=10 * number, **tags) for z in heights]


STUDY_TAGS = {
    "PatientID": "P-17",
    "PatientBirthDate": "19500302",
    "PatientSex": "F",
    "StudyInstanceUID": "1.2.840.1",
    "SeriesInstanceUID": "1.2.840.2",
    "FrameOfReferenceUID": "1.2.840.3",
    "StudyDate": "20240105",
}


def make_ct_slices(ct, **tags):
    """Return a dataset for each slice of a volume, in its order, with the attributes of a study."""
    to_lps, slices = np.array([-1, -1, 1]), []
    for k, plane in enumerate(ct.array):
        geometry = {
            "ImagePositionPatient": (ct.grid.to_ras([k, 0, 0]) * to_lps).round(4).tolist(),
            "ImageOrientationPatient": (ct.grid.directions[:0:-1] * to_lps)
            .round(6)
            .ravel()
            .tolist(),
            "PixelSpacing": ct.spacing[1:].round(6).tolist(),
        }
        slices.append(make_slice(0, InstanceNumber=k + 1, **STUDY_TAGS | geometry | tags))
        slices[-1].set_pixel_data((plane + 1024).clip(0).astype(np.uint16), "MONOCHROME2", 16)
    return slices
