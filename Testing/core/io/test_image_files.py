import bz2
import gzip
import itertools
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from scipy.spatial.transform import Rotation

import energyseg as es
from energyseg.core.errors import InputWarning
from energyseg.core.input_warnings import collect_input_warnings

SUFFIXES = ("nii", "nii.gz", "nrrd", "mha")
VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6) - 50
AXIS_ALIGNED = np.array([[0.7, 0, 0, 10], [0, 0.9, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
OBLIQUE = AXIS_ALIGNED.copy()
OBLIQUE[:3] = Rotation.from_euler("xyz", [15, -40, 70], degrees=True).as_matrix() @ AXIS_ALIGNED[:3]
SHEARED = AXIS_ALIGNED.copy()
SHEARED[1, 2] = 0.8

pytestmark = pytest.mark.filterwarnings("error::energyseg.errors.InputWarning")


def assert_volume_equal(result, array, affine):
    assert np.array_equal(result.array, array, equal_nan=True)
    assert np.allclose(result.affine, affine, atol=1e-4)


def make_nifti_image(array=VOXELS, affine=AXIS_ALIGNED):
    return nibabel.Nifti1Image(array.T, affine)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_preserves_all_axis_orders_and_matches_itk(tmp_path, suffix):
    path = tmp_path / f"image.{suffix}"
    flips = itertools.product((1, -1), repeat=3)
    for order, signs in itertools.product(itertools.permutations(range(3)), flips):
        affine = OBLIQUE[:, [*order, 3]] * [*signs, 1]
        es.write(es.Volume(VOXELS, affine), path)
        assert_volume_equal(es.read(path), VOXELS, affine)
        lps = sitk.ReadImage(path).TransformIndexToPhysicalPoint((5, 4, 3))
        assert np.allclose(np.multiply(lps, [-1, -1, 1]), (affine @ [5, 4, 3, 1])[:3], atol=1e-3)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(4, 5, 6), (1, 20, 6), (2, 2, 5, 6), (3, 1, 8, 5)])
def test_round_trip_preserves_shear_single_slices_and_frames(tmp_path, suffix, shape):
    es.write(es.Volume(VOXELS.reshape(shape), SHEARED), tmp_path / f"image.{suffix}")
    assert_volume_equal(es.read(tmp_path / f"image.{suffix}"), VOXELS.reshape(shape), SHEARED)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip_preserves_values_of_every_dtype(tmp_path, suffix):
    nonfinite = np.where(VOXELS == 3, np.nan, np.where(VOXELS == 4, np.inf, VOXELS / 3))
    dtypes = ("?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "f2", ">f4")
    for array in (nonfinite, VOXELS[::-1, :, ::2], *(VOXELS.astype(dtype) for dtype in dtypes)):
        es.write(es.Volume(array, AXIS_ALIGNED), tmp_path / f"image.{suffix}")
        result = es.read(tmp_path / f"image.{suffix}")
        assert_volume_equal(result, array, AXIS_ALIGNED)
        assert result.array.dtype.isnative and result.array.flags.writeable


@pytest.mark.parametrize("suffix", [*SUFFIXES, "nhdr", "mhd", "hdr"])
@pytest.mark.parametrize("compressed", [False, True])
def test_read_matches_geometry_written_by_itk(tmp_path, suffix, compressed):
    es.write(es.Volume(VOXELS, OBLIQUE), tmp_path / "first.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "first.nii"), tmp_path / f"a.{suffix}", compressed)
    assert_volume_equal(es.read(tmp_path / f"a.{suffix}"), VOXELS, OBLIQUE)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_returns_2d_file_as_one_slice(tmp_path, suffix):
    image = sitk.GetImageFromArray(VOXELS[0])
    image.SetSpacing((0.5, 2))
    sitk.WriteImage(image, tmp_path / f"flat.{suffix}")
    assert_volume_equal(es.read(tmp_path / f"flat.{suffix}"), VOXELS[:1], np.diag([-0.5, -2, 1, 1]))


@pytest.mark.parametrize("suffix", [*SUFFIXES, "NII.GZ", "NRRD", "MHA"])
def test_round_trip_accepts_non_ascii_paths_and_upper_case_suffixes(tmp_path, suffix):
    path = tmp_path / "Müller 肝臓" / f"scan 1,5.{suffix}"
    es.write(es.Volume(VOXELS, AXIS_ALIGNED), path)
    assert_volume_equal(es.read(path), VOXELS, AXIS_ALIGNED)
    assert list(path.parent.iterdir()) == [path]


def test_read_picks_frame_by_number(tmp_path):
    es.write(es.Volume(np.stack([VOXELS, -VOXELS]), AXIS_ALIGNED), tmp_path / "cine.nii")
    assert_volume_equal(es.read(tmp_path / "cine.nii", 2), -VOXELS, AXIS_ALIGNED)
    with pytest.raises(es.InputError, match="from 1 to 2"):
        es.read(tmp_path / "cine.nii", 0)


def test_nifti_drops_singleton_axes_and_rejects_5d(tmp_path):
    make_nifti_image(VOXELS[None, None]).to_filename(tmp_path / "a.nii")
    assert_volume_equal(es.read(tmp_path / "a.nii"), VOXELS, AXIS_ALIGNED)
    make_nifti_image(VOXELS.reshape(2, 2, 1, 5, 6)).to_filename(tmp_path / "a.nii")
    with pytest.raises(es.InputError, match="5 axes"):
        es.read(tmp_path / "a.nii")


@pytest.mark.parametrize(
    ("slope", "intercept", "dtype"), [(1, -1024, "i2"), (0.5, 3, "f4"), (1, 32760, "f4")]
)
def test_nifti_applies_scaling(tmp_path, slope, intercept, dtype):
    image = make_nifti_image()
    image.header.set_slope_inter(slope, intercept)
    image.to_filename(tmp_path / "a.nii.gz")
    result = es.read(tmp_path / "a.nii.gz")
    assert_volume_equal(result, VOXELS.astype(float) * slope + intercept, AXIS_ALIGNED)
    assert result.array.dtype == dtype


def test_nifti_2_converts_big_endian_and_metres(tmp_path):
    header = nibabel.Nifti2Header(endianness=">")
    header.set_xyzt_units("meter", "sec")
    metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ AXIS_ALIGNED
    nibabel.Nifti2Image(VOXELS.T, metres, header).to_filename(tmp_path / "a.nii.gz")
    assert_volume_equal(es.read(tmp_path / "a.nii.gz"), VOXELS, AXIS_ALIGNED)


def test_nifti_requires_pick_if_sform_and_pixdim_disagree(tmp_path):
    image = make_nifti_image(affine=np.eye(4))
    image.header["pixdim"][1:4] = 0.7, 0.7, 5
    image.to_filename(tmp_path / "a.nii")
    with pytest.raises(es.InputError, match=r"1 x 1 x 1 mm.*0\.7 x 0\.7 x 5 mm"):
        es.read(tmp_path / "a.nii")
    assert es.read(tmp_path / "a.nii", "pixdim").spacing == pytest.approx([5, 0.7, 0.7])
    assert es.read(tmp_path / "a.nii", "sform").spacing == pytest.approx([1, 1, 1])


def test_nifti_uses_qform_alone_and_warns_if_mirrored(tmp_path):
    image = make_nifti_image()
    image.set_qform(AXIS_ALIGNED * [-1, 1, 1, 1], 1)
    image.to_filename(tmp_path / "a.nii")
    with pytest.warns(InputWarning, match="mirror"):
        assert_volume_equal(es.read(tmp_path / "a.nii"), VOXELS, AXIS_ALIGNED)
    image.set_sform(None, 0)
    image.to_filename(tmp_path / "a.nii")
    assert_volume_equal(es.read(tmp_path / "a.nii"), VOXELS, AXIS_ALIGNED * [-1, 1, 1, 1])


def test_read_warns_about_missing_orientation(tmp_path):
    image = make_nifti_image(affine=None)
    image.header.set_zooms((0.7, 0.9, 2.5))
    image.to_filename(tmp_path / "a.nii")
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.T, {"spacings": [0.7, 0.9, 2.5]})
    for name in ("a.nii", "a.nrrd"):
        with pytest.warns(InputWarning, match="left and right"):
            assert_volume_equal(es.read(tmp_path / name), VOXELS, np.diag([-0.7, -0.9, 2.5, 1]))


@pytest.mark.parametrize("unit", ["cm", "Centimeters"])
def test_nrrd_converts_ras_and_centimetres(tmp_path, unit):
    header = {
        "space": "right-anterior-superior",
        "space directions": OBLIQUE[:3, :3].T / 10,
        "space origin": OBLIQUE[:3, 3] / 10,
        "space units": [unit] * 3,
    }
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.T.astype(">i2"), header)
    assert_volume_equal(es.read(tmp_path / "a.nrrd"), VOXELS, OBLIQUE)


def test_read_rejects_unknown_and_implausible_units(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), VOXELS.T, {"spacings": [1, 1, 1], "units": ["inch"] * 3})
    image = make_nifti_image()
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    for name, cause in (("a.nrrd", "'inch'"), ("a.nii", "metres.* 700 mm")):
        with pytest.raises(es.InputError, match=cause):
            es.read(tmp_path / name)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_nifti_restores_rescaled_labels(tmp_path, dtype):
    for values, tolerance in ((VOXELS % 8 * 1.0, 0), (VOXELS % 8 / 1000, 1e-4)):
        nibabel.Nifti1Image(values.T, AXIS_ALIGNED, dtype=dtype).to_filename(tmp_path / "a.nii")
        assert np.abs(es.read(tmp_path / "a.nii").array - values).max() <= tolerance


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd"])
def test_read_decompresses_without_second_copy(tmp_path, suffix):
    voxels = np.zeros((64, 512, 512), np.int16)
    es.write(es.Volume(voxels, AXIS_ALIGNED), tmp_path / f"a.{suffix}")
    tracemalloc.start()
    es.read(tmp_path / f"a.{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert voxels.nbytes < peak < 1.2 * voxels.nbytes


def test_metaimage_read_does_not_redirect_standard_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "dup2", pytest.fail)
    es.write(es.Volume(VOXELS[None], AXIS_ALIGNED), tmp_path / "a.mha")
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(es.read, [tmp_path / "a.mha"] * 8):
            assert_volume_equal(result, VOXELS, AXIS_ALIGNED)
    monkeypatch.undo()  # pytest's own capture calls dup2


def test_nrrd_rejects_4d_without_geometry(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), np.zeros((2, 3, 4, 5)))
    with pytest.raises(es.InputError, match="which 2 or 3 axes"):
        es.read(tmp_path / "a.nrrd")


def test_nrrd_reads_itk_time_axis_as_frames(tmp_path):
    frames = np.array([VOXELS, VOXELS + 1])
    es.write(es.Volume(frames, OBLIQUE), tmp_path / "a.mha")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.mha"), tmp_path / "a.nrrd")
    with pytest.warns(InputWarning, match="patient's orientation"):
        assert_volume_equal(es.read(tmp_path / "a.nrrd"), frames, OBLIQUE)


def test_errors_name_directory_missing_data_file_and_permission(tmp_path, monkeypatch):
    def raise_permission_error(path):
        raise PermissionError

    (tmp_path / "directory.nii").mkdir()
    with pytest.raises(es.InputError, match="is a directory"):
        es.write(es.Volume(VOXELS, AXIS_ALIGNED), tmp_path / "directory.nii")
    nrrd.write(str(tmp_path / "a.nhdr"), VOXELS)
    (tmp_path / "a.raw.gz").unlink()
    with pytest.raises(es.InputError, match=r"a\.raw\.gz beside it"):
        es.read(tmp_path / "a.nhdr")
    monkeypatch.setattr("energyseg.io.nrrd.read_image", raise_permission_error)
    with pytest.raises(es.InputError, match="Permission is denied"):
        es.read(tmp_path / "a.nhdr")


def test_nifti_rejects_analyze(tmp_path):
    nibabel.AnalyzeImage(VOXELS.T, AXIS_ALIGNED).to_filename(tmp_path / "a.hdr")
    with pytest.raises(es.InputError, match="not NIfTI"):
        es.read(tmp_path / "a.hdr")


def test_read_rejects_colour_volumes(tmp_path):
    make_nifti_image(np.zeros((2, 3, 4), [(c, "u1") for c in "RGB"])).to_filename(
        tmp_path / "a.nii"
    )
    pixels = np.zeros((4, 5, 3), np.uint8)
    nrrd.write(str(tmp_path / "a.nrrd"), pixels.T, {"kinds": ["RGB-color", "domain", "domain"]})
    sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=True), tmp_path / "a.mha")
    for name in ("a.nii", "a.nrrd", "a.mha"):
        with pytest.raises(es.InputError, match="RGB"):
            es.read(tmp_path / name)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fraction", [0, 0.002, 0.5, 0.99])
def test_read_rejects_truncated_file_without_printing(tmp_path, capfd, suffix, fraction):
    path = tmp_path / f"cut.{suffix}"
    noise = np.random.default_rng(0).integers(0, 999, (20, 30, 40), np.int16)
    es.write(es.Volume(noise, AXIS_ALIGNED), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(es.InputError, match=rf"cut\.{suffix}.*truncated"):
        es.read(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("offset", [-30, -9000])
def test_read_detects_corrupt_compressed_data(tmp_path, suffix, offset):
    path = tmp_path / f"a.{suffix}"
    es.write(es.Volume(np.random.default_rng(0).random((20, 30, 40)), AXIS_ALIGNED), path)
    packed = bytearray(path.read_bytes())
    packed[offset] ^= 1
    path.write_bytes(packed)
    with pytest.raises(es.InputError, match="damaged"):
        es.read(path)


def test_read_rejects_missing_files_and_unknown_formats(tmp_path):
    with pytest.raises(es.InputError, match="no such file"):
        es.read(tmp_path / "nothing.nii")
    nrrd.write(str(tmp_path / "a.nhdr"), VOXELS, {"encoding": "raw"})
    (tmp_path / "a.raw").unlink()
    with pytest.raises(es.InputError, match=r"needs .*a\.raw"):
        es.read(tmp_path / "a.nhdr")
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), tmp_path / "b.mhd")
    (tmp_path / "b.raw").unlink()
    with pytest.raises(es.InputError, match=r"needs .*b\.raw"):
        es.read(tmp_path / "b.mhd")
    (tmp_path / "scan.xz").write_bytes(b"\xfd7zXZ" * 99)
    with pytest.raises(es.InputError, match="unpack it"):
        es.read(tmp_path / "scan.xz")
    with pytest.raises(es.InputError, match=r"\.nii\.gz"):
        es.write(es.Volume(VOXELS, AXIS_ALIGNED), tmp_path / "a.png")


@pytest.mark.parametrize(
    ("side", "cause"), [(30_000, "limit is 1,073,741,824"), (1000, "truncated")]
)
def test_read_rejects_huge_header_within_2_gb(tmp_path, side, cause):
    resource = pytest.importorskip("resource", reason="POSIX only")
    header = make_nifti_image().header
    header.set_data_shape([side] * 3)
    header.set_data_dtype(float)
    header["vox_offset"] = 352
    sizes = f"{side} {side} {side}"
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(2000)))
    (tmp_path / "a.nrrd").write_bytes(
        f"NRRD0004\ntype: double\ndimension: 3\nsizes: {sizes}\nendian: little\n"
        "encoding: gzip\n\n".encode()
        + gzip.compress(bytes(80))
    )
    (tmp_path / "a.mha").write_text(
        f"NDims = 3\nDimSize = {sizes}\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n1234"
    )
    script = (
        "import sys, energyseg as es\nfor path in sys.argv[1:]:\n"
        "  try: es.read(path)\n  except es.InputError as error: print(error)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *tmp_path.iterdir()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        env=os.environ | {"PYTHONPATH": str(Path(es.__file__).parents[1])},
        text=True,
    )
    assert [cause in line for line in printed.splitlines()] == [True] * 3


def write_edited_nifti(directory, **fields):
    """With header fields that nibabel would repair on saving."""
    image = make_nifti_image()
    image.set_qform(AXIS_ALIGNED, 1)
    stored = image.to_bytes()
    header = nibabel.Nifti1Header(stored[:348])
    for name, value in fields.items():
        header[name] = value
    (directory / "a.nii").write_bytes(header.binaryblock + stored[348:])
    return directory / "a.nii"


@pytest.mark.parametrize(
    "fields",
    [
        {"vox_offset": 0},
        {"pixdim": [1, 0, 0, 0, 1, 1, 1, 1]},
        {"srow_x": 0, "srow_y": 0, "srow_z": 0},
        {"sform_code": 1, "qoffset_x": 90},
        {"sform_code": 1, "quatern_d": 1.0001},
        {"quatern_b": np.nan},
        {"qoffset_x": np.nan},
        {"srow_x": np.nan},
        {"scl_slope": 1, "scl_inter": np.nan},
        {"scl_slope": np.inf},
        {"sform_code": 0, "pixdim": [0, 0.7, 0.9, -2.5, 1, 1, 1, 1]},
        {"dim": [4, 6, 5, 4, 0, 0, 0, 0], "bitpix": 0},
    ],
    ids=str,
)
def test_nifti_tolerates_unset_and_invalid_fields(tmp_path, fields):
    assert_volume_equal(es.read(write_edited_nifti(tmp_path, **fields)), VOXELS, AXIS_ALIGNED)


def test_nifti_rejects_zero_pixdim(tmp_path):
    with pytest.raises(es.InputError, match=r"\(pixdim\) is 0"):
        es.read(write_edited_nifti(tmp_path, sform_code=0, pixdim=[1, 0.7, 0.9, 0, 1, 1, 1, 1]))


def test_nifti_warns_if_itk_prefers_qform(tmp_path):
    path = write_edited_nifti(tmp_path, qoffset_x=90)
    with pytest.warns(InputWarning, match="80 mm apart"):
        assert_volume_equal(es.read(path), VOXELS, AXIS_ALIGNED)
    assert es.read(path, "qform").affine[0, 3] == -sitk.ReadImage(path).GetOrigin()[0] == 90
    with pytest.raises(es.InputError, match="no qform"):
        es.read(write_edited_nifti(tmp_path, qform_code=0), "qform")


def write_with_geometry(directory, suffix, geometry):
    text = {
        "nrrd": "NRRD0004\ntype: short\ndimension: 3\nsizes: 6 5 4\nspace: RAS\nendian: little\n"
        f"encoding: raw\n{geometry}\n\n",
        "mha": f"NDims = 3\nDimSize = 6 5 4\n{geometry}\nElementType = MET_SHORT\n"
        "ElementDataFile = LOCAL\n",
    }[suffix]
    (directory / f"a.{suffix}").write_bytes(text.encode() + VOXELS.tobytes())
    return directory / f"a.{suffix}"


@pytest.mark.parametrize(
    ("suffix", "geometry"),
    [
        ("mha", "ElementSpacing = 1 1 2,5"),
        ("nrrd", "space directions: (0,7,0,0) (0,1,0) (0,0,2)"),
        ("nrrd", "space directions: (1,0,0) (0,1,0) (0,0,2)\nspace origin: (1,5,2,3)"),
    ],
)
def test_read_rejects_decimal_commas(tmp_path, suffix, geometry):
    with pytest.raises(es.InputError, match="decimal commas"):
        es.read(write_with_geometry(tmp_path, suffix, geometry))


def test_nrrd_accepts_spaces_in_vectors_and_per_axis_units(tmp_path):
    geometry = (
        "space directions: (0.7, 0, 0) (0, 0.9, 0) (0, 0, 0.25)\nspace origin: (10, -20, 3)\n"
        'space units: "mm" "mm" "cm"'
    )
    assert_volume_equal(
        es.read(write_with_geometry(tmp_path, "nrrd", geometry)), VOXELS, AXIS_ALIGNED
    )


def test_metaimage_warns_about_missing_directions(tmp_path):
    with pytest.warns(InputWarning, match="patient's orientation"):
        es.read(write_with_geometry(tmp_path, "mha", "ElementSpacing = 1 1 2.5"))


def test_errors_name_empty_file_and_argument_types(tmp_path):
    (path := tmp_path / "a.nrrd").touch()
    for cause, call in {
        "0 bytes": lambda: es.read(path),
        "not a list": lambda: es.read([path]),
        "result.labels": lambda: es.write(VOXELS, path),
    }.items():
        with pytest.raises(es.InputError, match=cause):
            call()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "seg.nrrd"])
def test_read_of_corrupt_file_returns_volume_or_raises_input_error(tmp_path, suffix):
    es.write(es.Volume(VOXELS % 3, OBLIQUE), path := tmp_path / f"a.{suffix}")
    whole, rng, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=3)] = rng.integers(256, size=3)
        damaged.tofile(path)
        try:
            with collect_input_warnings():
                assert es.read(path).grid.voxel_ml > 0
        except es.InputError:
            refused += 1
    assert refused


def test_nifti_compression_is_detected_from_content(tmp_path):
    stored = make_nifti_image().to_bytes()
    two_members = gzip.compress(stored[:400]) + gzip.compress(stored[400:]) + bytes(9)
    for name, content in (
        ("a.nii.gz", stored),
        ("a.nii", gzip.compress(stored)),
        ("b.nii.gz", two_members),
    ):
        (tmp_path / name).write_bytes(content)
        assert_volume_equal(es.read(tmp_path / name), VOXELS, AXIS_ALIGNED)


@pytest.mark.parametrize(
    ("fields", "data"),
    [
        ("Encoding: RAW\nnote:=a\nnote:=b\nunknown field: 1\n", VOXELS.tobytes()),
        ("encoding: raw\n", VOXELS.tobytes() + b"\n\n"),
        ("encoding: gzip\n", gzip.compress(VOXELS.tobytes()) + b"\n"),
        ("encoding: gzip\nbyte skip: 4\n", gzip.compress(bytes(4) + VOXELS.tobytes())),
        ("encoding: bz2\n", bz2.compress(VOXELS.tobytes())),
        ("encoding: text\n", str(VOXELS.ravel().tolist())[1:-1].encode()),
        ("encoding: hex\n", VOXELS.tobytes().hex().encode()),
        ("encoding: raw\ndata file: part%02d.raw 0 3 1\n", b""),
        ("encoding: raw\ndatafile: LIST\n" + "\n".join(f"part0{k}.raw" for k in range(4)), b""),
    ],
    ids=[
        "spelling",
        "raw suffix",
        "gzip suffix",
        "skip",
        "bzip2",
        "text",
        "hex",
        "pattern",
        "list",
    ],
)
def test_nrrd_accepts_field_spellings_and_data_layouts(tmp_path, fields, data):
    for k, plane in enumerate(VOXELS):
        plane.tofile(tmp_path / f"part{k:02}.raw")
    header = (
        "NRRD0004\nType: SHORT\ndimension: 3\nsizes: 6 5 4\nSpace: right-anterior-superior\n"
        "space directions: (0.7,0,0)(0,0.9,0) (0,0,2.5)\nSpace Origin: (10,-20,30)\n"
        f"endian: little\n{fields}\n"
    )
    (tmp_path / "a.nhdr").write_bytes(header.encode() + data)
    assert_volume_equal(es.read(tmp_path / "a.nhdr"), VOXELS, AXIS_ALIGNED)


def test_metaimage_rejects_truncated_uncompressed_data(tmp_path):
    path = write_with_geometry(tmp_path, "mha", "ElementSpacing = 1 1 2.5")
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(es.InputError, match="truncated"):
        es.read(path)


def test_float64_tiff_is_refused_with_its_cause(tmp_path):
    tifffile.imwrite(tmp_path / "image.tif", np.ones((4, 5)))
    with pytest.raises(es.InputError, match="float32 if it is float64"):
        es.read(tmp_path / "image.tif")
