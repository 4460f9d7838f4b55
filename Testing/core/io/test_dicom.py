import io
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet

import energyseg as es
from energyseg.core.errors import InputWarning
from energyseg.io import read_phases
from energyseg.io.dicom import files
from helpers.dicom import (
    HEIGHTS,
    PATTERN,
    compute_expected_hu,
    make_ct_slices,
    make_sequence,
    make_series,
    make_slice,
    save_shuffled,
)

AFFINE = np.array([[-0.5, 0, 0, 3], [0, -0.8, 0, 4], [0, 0, 2.5, 0], [0, 0, 0, 1]])

pytestmark = pytest.mark.filterwarnings("error::energyseg.errors.InputWarning")


def assert_scan(result, heights=HEIGHTS, offset_hu=0):
    assert np.array_equal(result.array, compute_expected_hu(heights, offset_hu))
    assert result.grid.to_ras([len(heights) - 1, 0, 0])[2] == pytest.approx(heights[-1])
    assert np.allclose(result.affine[:2], AFFINE[:2]) and result.affine[2, 3] == heights[0]


def test_order_and_spacing_come_from_positions(tmp_path):
    images = [
        make_slice(z, InstanceNumber=n) for z, n in zip(HEIGHTS, [3, 1, 5, 2, 4], strict=True)
    ]
    result = es.read(save_shuffled(tmp_path / "Müller 肝臓.nii", images))
    assert_scan(result)
    assert result.array.dtype == np.int16


def test_read_ignores_other_files_and_copies(tmp_path):
    images = [make_slice(z) for z in HEIGHTS]
    screenshot = make_slice(0, SOPClassUID=uid.SecondaryCaptureImageStorage)
    del screenshot.ImagePositionPatient
    save_shuffled(tmp_path, [*images, screenshot])
    save_shuffled(tmp_path / "copy", images[:2])
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "empty").touch()
    assert_scan(es.read(tmp_path))


def test_gantry_tilt_is_kept_as_shear(tmp_path):
    tilted = [1, 0, 0, 0, 0.948324, -0.317305]
    result = es.read(
        save_shuffled(tmp_path, [make_slice(z, ImageOrientationPatient=tilted) for z in HEIGHTS])
    )
    assert result.grid.is_sheared
    assert result.grid.steps[0] == pytest.approx([0, 0, 2.5])
    assert result.grid.voxel_ml == pytest.approx(0.5 * 0.8 * 2.5 * 0.948324 / 1000)


def test_read_accepts_rounded_geometry(tmp_path):
    images = [
        make_slice(
            round(n * 0.625, 1), ImageOrientationPatient=[1, 1e-4 * (n % 2), 0, 0, 0.9999, 0]
        )
        for n in range(9)
    ]
    assert es.read(save_shuffled(tmp_path, images)).spacing[0] == pytest.approx(0.625)


@pytest.mark.parametrize("heights", [[0, 2.5, 7.5, 10], [0, 2.5, 5, 10]])
def test_missing_slices_are_interpolated(tmp_path, heights):
    with pytest.warns(InputWarning, match="largest gap is 5 mm"):
        assert_scan(es.read(save_shuffled(tmp_path, [make_slice(z) for z in heights])))


def test_read_rejects_wide_gap(tmp_path):
    with pytest.raises(es.InputError, match="largest gap is 30 mm"):
        es.read(save_shuffled(tmp_path, [make_slice(z) for z in [*HEIGHTS, 40, 42.5]]))


def test_read_rejects_in_plane_shifts(tmp_path):
    images = [make_slice(z, ImagePositionPatient=[6 * (z == 5), 0, z]) for z in HEIGHTS]
    with pytest.raises(es.InputError, match=r"sideways by up to 6\.0 mm"):
        es.read(save_shuffled(tmp_path, images))


def test_scouts_are_skipped_unless_picked(tmp_path):
    scouts = [
        make_slice(
            0, ImageOrientationPatient=plane, SeriesNumber=1, ImageType=["A", "B", "LOCALIZER"]
        )
        for plane in ([1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1])
    ]
    save_shuffled(tmp_path, [*scouts, *map(make_slice, HEIGHTS)])
    with pytest.warns(InputWarning, match="2 scouts"):
        assert_scan(es.read(tmp_path))
    assert es.read(tmp_path, 1).array.shape == (1, 8, 10)
    with pytest.raises(es.InputError, match="scout\n  3: CT series 2"):
        es.read(tmp_path, "list")


@pytest.mark.parametrize(
    "tags",
    [
        lambda phase, n: {"SeriesInstanceUID": f"1.2.{phase}", "SeriesNumber": 2 + phase},
        lambda phase, n: {"AcquisitionNumber": phase},
        lambda phase, n: {"AcquisitionNumber": 5 * phase + n, "InstanceNumber": 5 * phase + n},
        lambda phase, n: {"InstanceNumber": 2 * n + phase},
        lambda phase, n: {"AcquisitionTime": f"10{phase}00{n}"},
    ],
    ids=["series", "acquisition", "acquisition per slice", "interleaved", "time"],
)
def test_two_phases_require_a_pick(tmp_path, tags):
    pairs = [(phase, n) for phase in (0, 1) for n in range(5)]
    save_shuffled(
        tmp_path, [make_slice(HEIGHTS[n], 500 * phase, **tags(phase, n)) for phase, n in pairs]
    )
    with pytest.raises(
        es.InputError, match=r"(?s)2 series or phases.*2: CT.*10 x 8 x 5"
    ) as refusal:
        es.read(tmp_path)
    assert "Private" not in str(refusal.value)
    assert_scan(es.read(tmp_path, 1))
    assert_scan(es.read(tmp_path, 2), offset_hu=500)


@pytest.mark.parametrize(
    ("later", "mark"),
    [([1.25, 3.75, 6.25, 8.75], "AcquisitionNumber"), ([5, 7.5], "InstanceNumber")],
)
def test_phases_at_different_positions_are_split(tmp_path, later, mark):
    first = [make_slice(z, **{mark: 1}) for z in HEIGHTS]
    save_shuffled(tmp_path, first + [make_slice(z, 500, **{mark: 2}) for z in later])
    assert_scan(es.read(tmp_path, 1))
    assert_scan(es.read(tmp_path, 2), later, 500)


def test_consecutive_acquisitions_form_one_volume(tmp_path):
    heights = [2.5 * n for n in range(24)]
    images = [make_slice(z, AcquisitionNumber=int(z // 20), InstanceNumber=1) for z in heights]
    assert_scan(es.read(save_shuffled(tmp_path, images)), heights)
    save_shuffled(tmp_path / "seam", [make_slice(20, 500, AcquisitionNumber=1, InstanceNumber=2)])
    with pytest.warns(InputWarning, match="repeat a position"):
        assert_scan(es.read(tmp_path), heights)


def test_rescale_is_applied_per_slice(tmp_path):
    images = [make_slice(0), make_slice(2.5, RescaleSlope=0.5, RescaleIntercept=0)]
    result = es.read(save_shuffled(tmp_path, images))
    assert np.array_equal(result.array, [compute_expected_hu([0])[0], (PATTERN + 50) / 2])


@pytest.mark.parametrize(("kind", "stated"), [("US", 63536), ("SS", -2000)])
def test_unsigned_padding_is_set_below_air(tmp_path, kind, stated):
    image = make_slice(0)
    image.set_pixel_data(np.where(PATTERN < 3, 63536, PATTERN).astype("u2"), "MONOCHROME2", 16)
    image.add_new("PixelPaddingValue", kind, stated)
    result = es.read(save_shuffled(tmp_path, [image])).array
    assert np.array_equal(result, np.where(PATTERN < 3, -3024, compute_expected_hu([0])))
    assert result.dtype == np.int16


def test_dicomdir_reads_directory_and_single_slice_warns(tmp_path):
    save_shuffled(tmp_path / "IMAGES", [make_slice(z) for z in HEIGHTS])
    FileSet().write(tmp_path)
    assert_scan(es.read(tmp_path / "DICOMDIR"))
    with pytest.warns(InputWarning, match="give the directory"):
        assert len(es.read(tmp_path / "IMAGES/IM0").array) == 1


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (lambda n: {"PixelSpacing": None}, "no valid PixelSpacing"),
        (lambda n: {"NumberOfFrames": 3}, "no position for each of its frames"),
        (lambda n: {"SOPClassUID": uid.SegmentationStorage}, "5 DICOM SEG or RTSTRUCT files"),
        (lambda n: {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        (lambda n: {"SOPClassUID": uid.BasicTextSRStorage}, "Basic Text SR"),
        (lambda n: {"SeriesInstanceUID": f"1.{n}"}, "anonymiser"),
    ],
)
def test_read_rejects_series_without_volume(tmp_path, tags, cause):
    with pytest.raises(es.InputError, match=cause):
        es.read(save_shuffled(tmp_path, [make_slice(z, **tags(n)) for n, z in enumerate(HEIGHTS)]))


def encode_as_rle(image):
    image.compress(uid.RLELossless)


def encode_as_jpeg_2000(image):
    stream = io.BytesIO()
    Image.fromarray(image.pixel_array).save(stream, "JPEG2000", no_jp2=True)
    image.PixelData = encapsulate([stream.getvalue()])
    image["PixelData"].VR = "OB"
    image.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless


def encode_as_big_endian(image):
    image.PixelData = image.pixel_array.astype(">u2").tobytes()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian


def encode_as_deflated(image):
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian


@pytest.mark.parametrize(
    "encode", [encode_as_rle, encode_as_jpeg_2000, encode_as_big_endian, encode_as_deflated]
)
def test_transfer_syntaxes_give_equal_voxels(tmp_path, encode):
    images = [make_slice(z) for z in HEIGHTS]
    for image in images:
        encode(image)
    assert_scan(es.read(save_shuffled(tmp_path, images)))


def test_lossless_jpeg_keeps_negative_values(tmp_path):
    voxels = compute_expected_hu([0]).astype(np.int16)
    image = sitk.GetImageFromArray(voxels)
    image.SetMetaData("0008|0060", "CT")
    sitk.WriteImage(image, tmp_path / "a.dcm", useCompression=True, compressor="JPEG")
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    assert np.array_equal(es.read(tmp_path / "a.dcm").array, voxels)


def test_read_accepts_files_without_preamble(tmp_path):
    for z in HEIGHTS:
        image = make_slice(z)
        del image.file_meta
        image.save_as(tmp_path / f"{z}", implicit_vr=True)
    assert_scan(es.read(tmp_path))


def test_enhanced_files_use_functional_groups(tmp_path):
    image = make_slice(0, SOPClassUID=uid.EnhancedCTImageStorage)
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
        delattr(image, keyword)
    image.RescaleIntercept = 0
    image.set_pixel_data(
        (compute_expected_hu(HEIGHTS[::-1]) + 1024).astype(np.uint16), "MONOCHROME2", 16
    )
    image.SharedFunctionalGroupsSequence = make_sequence(
        PlaneOrientationSequence=make_sequence(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=make_sequence(PixelSpacing=[0.8, 0.5]),
        PixelValueTransformationSequence=make_sequence(RescaleSlope=1, RescaleIntercept=-1024),
    )
    image.PerFrameFunctionalGroupsSequence = [
        make_sequence(PlanePositionSequence=make_sequence(ImagePositionPatient=[-3, -4, z]))[0]
        for z in HEIGHTS[::-1]
    ]
    assert_scan(es.read(save_shuffled(tmp_path, [image]) / "IM0"))


def test_truncated_pixels_raise_and_truncated_header_warns(tmp_path):
    save_shuffled(tmp_path, [make_slice(z) for z in HEIGHTS])
    last = tmp_path / "last"
    make_slice(12.5).save_as(last, enforce_file_format=True)
    last.write_bytes(last.read_bytes()[:-20])
    with pytest.raises(es.InputError, match="truncated"):
        es.read(tmp_path)
    last.write_bytes(last.read_bytes()[:420])
    with pytest.warns(InputWarning, match="damaged"):
        assert_scan(es.read(tmp_path))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [({"PhotometricInterpretation": "RGB"}, "RGB"), ({"Rows": 65535, "Columns": 65535}, "limit")],
)
def test_read_rejects_colour_and_oversized_slices(tmp_path, tags, cause):
    with pytest.raises(es.InputError, match=cause):
        es.read(save_shuffled(tmp_path, [make_slice(0, **tags)]))


def test_read_rejects_empty_directory_and_too_many_files(tmp_path, monkeypatch):
    with pytest.raises(es.InputError, match="No image was found"):
        es.read(tmp_path)
    monkeypatch.setattr(files, "MAX_FILES", 4)
    with pytest.raises(es.InputError, match="over 4 files"):
        es.read(save_shuffled(tmp_path, [make_slice(z) for z in HEIGHTS]))


def test_read_phases_returns_axial_series(tmp_path):
    coronal = make_series(5, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for n, image in enumerate(coronal):
        image.ImagePositionPatient = [0, n, 0]
    save_shuffled(tmp_path, [*make_series(3), *make_series(2), *make_series(1, [0]), *coronal])
    with pytest.warns(InputWarning, match="in this order: DIRECTORY:2, DIRECTORY:3"):
        phases = read_phases(tmp_path)
    for phase, number in zip(phases, (2, 3), strict=True):
        assert_scan(phase, offset_hu=10 * number)


@pytest.mark.parametrize(
    "images",
    [
        lambda: [*make_series(2, PatientID="a"), *make_series(3, PatientID="b")],
        lambda: [*make_series(2, StudyInstanceUID="1.1"), *make_series(3, StudyInstanceUID="1.2")],
        lambda: [image for number in range(5) for image in make_series(number)],
    ],
    ids=["two patients", "two studies", "five series"],
)
def test_read_phases_requires_pick_for_unrelated_series(tmp_path, images):
    with pytest.raises(es.InputError, match="Pick one"):
        read_phases(save_shuffled(tmp_path, images()))


def test_real_scan_round_trip(data, tmp_path):
    ct = es.read(data / "liver/ircad_13/ct.nii.gz")
    (result,) = read_phases(save_shuffled(tmp_path, make_ct_slices(ct)))
    assert result.grid.matches(ct.grid) and np.array_equal(result.array, ct.array)


@pytest.mark.parametrize("offset", [0.02, 1, 1.25])
@pytest.mark.parametrize("direction", [1, -1])
def test_phases_are_split_by_instance_number(tmp_path, offset, direction):
    later = np.add(HEIGHTS, offset).tolist()
    images = [make_slice(z, InstanceNumber=n) for n, z in enumerate(HEIGHTS + later[::direction])]
    assert_scan(es.read(save_shuffled(tmp_path, images), 1))
    assert es.read(tmp_path, 2).affine[2, 2:] == pytest.approx([2.5, offset])


def test_per_slice_descriptions_do_not_split_series(tmp_path):
    assert_scan(
        es.read(
            save_shuffled(tmp_path, [make_slice(z, SeriesDescription=f"at {z}") for z in HEIGHTS])
        )
    )


def test_modality_lut_replaces_rescale(tmp_path):
    image = make_slice(0)
    del image.RescaleSlope, image.RescaleIntercept
    image.ModalityLUTSequence = [table := pydicom.Dataset()]
    table.add_new("LUTDescriptor", "US", [100, 0, 16])
    table.add_new("LUTData", "US", list(range(0, 300, 3)))
    assert np.array_equal(es.read(save_shuffled(tmp_path, [image])).array[0], 3 * PATTERN)


@pytest.mark.parametrize(
    ("tag", "value", "count"),
    [
        ("ImageOrientationPatient", [2, 0, 0, 0, 2, 0], 5),
        ("ImageOrientationPatient", [0] * 6, 5),
        ("PixelSpacing", [-0.8, 0.5], 5),
        ("RescaleIntercept", None, 2),
    ],
)
def test_error_names_invalid_attribute(tmp_path, tag, value, count):
    images = [make_slice(z, **{tag: value} if n < count else {}) for n, z in enumerate(HEIGHTS)]
    with pytest.raises(es.InputError, match=tag):
        es.read(save_shuffled(tmp_path, images))


def assert_both_volumes(path):
    for pick, offset_hu in ((1, 0), (2, 500)):
        assert_scan(es.read(path, pick), offset_hu=offset_hu)


@pytest.mark.parametrize(
    "keyword", ["EchoTime", "InversionTime", "DiffusionBValue", "FlipAngle", "TriggerTime", "KVP"]
)
def test_volumes_with_repeated_instance_numbers_are_split_by_attribute(tmp_path, keyword):
    images = [
        make_slice(z, 500 * n, Modality="MR", InstanceNumber=int(z), **{keyword: 2 + n})
        for z in HEIGHTS
        for n in (0, 1)
    ]
    assert_both_volumes(save_shuffled(tmp_path, images))


def test_volumes_without_distinguishing_attribute_are_rejected_unless_equal(tmp_path):
    images = [make_slice(z, offset) for z in HEIGHTS for offset in (0, 500)]
    with pytest.raises(es.InputError, match="no attribute says which"):
        es.read(save_shuffled(tmp_path, images), 1)
    assert_scan(es.read(save_shuffled(tmp_path, [make_slice(z) for z in HEIGHTS * 2]), 1))


def test_shuffled_frames_are_split_by_dimension_index(tmp_path):
    frames = np.random.default_rng(0).permutation(list(np.ndindex(2, 5))).tolist()
    image = make_slice(0, SOPClassUID=uid.EnhancedMRImageStorage, Modality="MR")
    pixels = [PATTERN + 50 * k + 500 * n for n, k in frames]
    image.set_pixel_data(np.array(pixels), "MONOCHROME2", 16)
    image.PerFrameFunctionalGroupsSequence = [
        make_sequence(
            PlanePositionSequence=make_sequence(ImagePositionPatient=[-3, -4, HEIGHTS[k]]),
            FrameContentSequence=make_sequence(DimensionIndexValues=[k + 1, n + 1]),
        )[0]
        for n, k in frames
    ]
    assert_both_volumes(save_shuffled(tmp_path, [image]))


@pytest.mark.parametrize(
    ("dtype", "bit_count", "padding", "tags"),
    [
        ("u2", 12, 4095, {"PixelPaddingValue": 4095}),
        ("u2", 12, 4090, {"PixelPaddingValue": 4095, "PixelPaddingRangeLimit": 4080}),
        ("i2", 16, 32767, {"PixelPaddingValue": 32767}),
        ("i2", 16, 1024, {"PixelPaddingValue": 1024}),
        ("u2", 16, 63536, {}),
    ],
)
def test_padding_is_set_below_air_but_equal_tissue_is_not(
    tmp_path, dtype, bit_count, padding, tags
):
    stored = np.pad(PATTERN[1:-1, 1:-1], 1, constant_values=padding).astype(dtype)
    stored[4, 4] = padding
    image = make_slice(0)
    image.set_pixel_data(stored, "MONOCHROME2", bit_count)
    for keyword, value in tags.items():
        image.add_new(keyword, "US" if dtype == "u2" else "SS", value)
    expected = np.pad(stored[1:-1, 1:-1] - 1024.0, 1, constant_values=-3024)
    assert np.array_equal(es.read(save_shuffled(tmp_path, [image])).array[0], expected)


def test_nonstandard_values_are_read_without_warnings_or_filter_changes(tmp_path, monkeypatch):
    save_shuffled(tmp_path, [make_slice(z, SliceThickness=2.5) for z in HEIGHTS])
    for path in tmp_path.iterdir():
        content = path.read_bytes().replace(b"2.5 ", b"2,5 ").replace(b"0.8\\0.5", b"0,8\\0,5")
        path.write_bytes(content.replace(b"1.2.3\0", b"Smith\0"))
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", pytest.fail)
        assert_scan(es.read(tmp_path))


@pytest.mark.parametrize("name", ["slice.img", "slice.nii", "slice.png"])
def test_dicom_file_is_detected_from_content(tmp_path, name):
    make_slice(0).save_as(tmp_path / name, enforce_file_format=True)
    assert np.array_equal(es.read(tmp_path / name).array, compute_expected_hu([0]))


def test_symbolic_links_are_followed_without_cycles(tmp_path):
    save_shuffled(tmp_path / "storage", make_series(0))
    save_shuffled(tmp_path / "other patient", make_series(1))
    (study := tmp_path / "study").mkdir()
    for name, target in (("series", "../storage"), ("self", "."), ("parent", "..")):
        (study / name).symlink_to(target)
    assert_scan(es.read(study))


def test_zip_archive_is_read_like_its_directory(tmp_path):
    save_shuffled(tmp_path / "series", make_series(0))
    (tmp_path / "series/notes.txt").write_text("notes")
    path = Path(shutil.make_archive(tmp_path / "study", "zip", tmp_path, "series"))
    assert_scan(es.read(path))
    assert_scan(*read_phases(path))
    content = path.read_bytes()
    for damaged, cause in (
        (content[:-200], "truncated"),
        (re.sub(b"(?s)(PK\x01\x02....)\0", b"\\1\x01", content), "encrypted"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(es.InputError, match=cause):
            es.read(path)


def test_choice_list_states_the_omitted_count(tmp_path, monkeypatch):
    monkeypatch.setattr("energyseg.io.dicom.images._MAX_LISTED_CHOICES", 2)
    with pytest.raises(es.InputError, match=r"2: CT series 1.*\n  and 3 more"):
        es.read(save_shuffled(tmp_path, [s for n in range(5) for s in make_series(n, [0, 1])]))


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleType": "MGML"},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MIP"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"]},
        {"SeriesDescription": "Iodine Density"},
        {"SeriesDescription": "AX_MIP 10mm"},
        {"ConvolutionKernel": "B70f"},
        {"AcquisitionTime": "101500.2", "ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MPR"]},
    ],
    ids=str,
)
def test_read_phases_skips_maps_projections_and_second_reconstructions(tmp_path, tags):
    save_shuffled(tmp_path, make_series(1, **tags) + make_series(2, AcquisitionTime="101500"))
    with pytest.warns(InputWarning, match=r"order: DIRECTORY:2\. Skipped.*: DIRECTORY:1\."):
        assert_scan(*read_phases(tmp_path), offset_hu=20)


def test_read_phases_rejects_a_study_of_only_maps(tmp_path):
    with pytest.raises(es.InputError, match="not attenuation in HU"):
        read_phases(save_shuffled(tmp_path, make_series(1, RescaleType="MGML")))


def test_read_phases_keeps_series_that_cover_the_organ_with_portal_first(tmp_path):
    chest = make_series(1, np.add(HEIGHTS, 50).tolist())
    others = make_series(2) + make_series(3, SeriesDescription="Abdomen portal")
    with pytest.warns(InputWarning, match=r"order: DIRECTORY:3, DIRECTORY:2\. Skipped"):
        phases = read_phases(
            save_shuffled(tmp_path, chest + others), 4, lambda ct: 60 - ct.affine[2, 3]
        )
    assert [phase.array[0, 0, 0] + 1024 for phase in phases] == [30, 20]


@pytest.mark.parametrize(
    ("tags", "phase_count"),
    [
        (lambda n: {"SeriesDescription": f"Abdomen {n}.0 mm"}, 1),
        (lambda n: {"SeriesDescription": "Abdomen", "AcquisitionTime": f"101{n}00"}, 2),
        (lambda n: {"AcquisitionTime": "120000", "AcquisitionNumber": n}, 2),
    ],
    ids=["description", "times differ", "numbers differ"],
)
def test_read_phases_distinguishes_reconstructions_from_acquisitions(tmp_path, tags, phase_count):
    images = [image for n in (1, 2) for image in make_series(n, SliceThickness=n, **tags(n))]
    with pytest.warns(InputWarning, match="used as phases"):
        assert len(read_phases(save_shuffled(tmp_path, images))) == phase_count


def test_thin_chest_reconstruction_does_not_replace_the_abdomen(tmp_path):
    chest = make_series(1, list(range(50, 60)), SliceThickness=1, AcquisitionTime="101500")
    save_shuffled(tmp_path, chest + make_series(2, AcquisitionTime="101500"))
    with pytest.warns(InputWarning, match="Skipped"):
        assert_scan(*read_phases(tmp_path, 4, lambda ct: 60 - ct.affine[2, 3]), offset_hu=20)


def test_read_accepts_private_class_and_missing_pixel_description(tmp_path):
    images = make_series(0, SOPClassUID="1.3.46.1")
    for image in images:
        del image.SamplesPerPixel, image.PhotometricInterpretation
    assert_scan(es.read(save_shuffled(tmp_path, images)))
