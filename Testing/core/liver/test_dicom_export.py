"""DICOM SEG and SR outputs. They are decoded here with pydicom alone, and not with their writer."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid

import energyseg as es
from energyseg.cli import main
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.image.resample import resample_labels
from energyseg.io import get_dicom_series, read_dicom_series, read_segmentation
from energyseg.liver import outputs
from energyseg.liver.dicom_export import DICOM_FILES, write_dicom_files
from energyseg.liver.masks import resolve_masks
from helpers.dicom import make_ct_slices, make_sequence, save_shuffled
from helpers.findings import make_findings, read_files, stub_analysis

SHAPE = (6, 19, 29)  # a frame does not end on a byte boundary
AXIAL = np.array([[-0.7, 0, 0, 5], [0, -0.8, 0, -9], [0, 0, 2.5, 40], [0, 0, 0, 1]])
TILTED = np.array([[-0.7, 0, 0, 5], [0, -0.768, 0, -9], [0, -0.224, 2.5, 40], [0, 0, 0, 1]])
AFFINES = {
    "tilted": TILTED,
    "reversed": AXIAL @ np.diag([1, 1, -1, 1]),
    "tilted and prone": TILTED @ np.diag([-1, -1, -1, 1]),
}
SERIES_KINDS = (*AFFINES, "enhanced", "missing slice", "anonymised")
NAMES = ["Liver", "Lesion 1", "Lesion 2", "Segment II", "Segment VII", "Portal vein"]
CODES = ["10200004", "4147007", "4147007", "277956007", "277961009", "32764006"]


def make_slices(kind="axial", **tags):
    ct = es.Volume(np.zeros(SHAPE, np.int16), AFFINES.get(kind, AXIAL))
    tags |= {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Eva"}
    if kind == "anonymised":
        tags |= {"PatientSex": "U", "PatientBirthDate": "00000101", "StudyDate": None}
    slices = make_ct_slices(ct, **tags)
    if kind == "missing slice":
        del slices[3]
    if kind == "enhanced":
        frames = [
            make_sequence(PlanePositionSequence=make_sequence(ImagePositionPatient=position))[0]
            for position in [item.ImagePositionPatient for item in slices[::-1]]
        ]
        del slices[1:]
        slices[0].set_pixel_data(ct.array.astype(np.uint16), "MONOCHROME2", 16)
        slices[0].PerFrameFunctionalGroupsSequence = frames
        slices[0].SOPClassUID = uid.EnhancedCTImageStorage
    return slices


def make_series_findings(ct):
    """Return findings with overlapping, asymmetric structures on the grid of `ct`."""
    structures, couinaud, veins = np.zeros((3, *SHAPE), np.uint8)
    structures[1:5, 1:17, 2:27] = 1
    structures[1:3, 2:9, 3:6], structures[4, 10:13, 20:26] = 2, 3
    couinaud[..., :9], couinaud[..., 9:] = 2, 7
    couinaud *= structures > 0
    veins[[0, 2, 5], 8:11, 4:15] = 1
    study = make_findings().study
    findings = es.liver.measure(ct, ct.with_array(structures), study, es.liver.resolve_options({}))
    return replace(findings, couinaud=ct.with_array(couinaud), veins=ct.with_array(veins))


def get_expected_masks(findings):
    structures, couinaud = findings.structures.array, findings.couinaud.array
    lesions = [structures == 2, structures == 3]
    return [structures > 0, *lesions, couinaud == 2, couinaud == 7, findings.veins.array == 1]


def decode_masks(seg, grid):
    """Return each segment's mask on `grid`, from the patient position of every set pixel."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    cosines = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = cosines[::-1] * np.array(shared.PixelMeasuresSequence[0].PixelSpacing)[:, None]
    masks = np.zeros((len(seg.SegmentSequence), *grid.shape), bool)
    for pixels, frame in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        lps = frame.PlanePositionSequence[0].ImagePositionPatient + np.argwhere(pixels) @ steps
        indices = grid.to_indices(lps * [-1, -1, 1])
        assert np.abs(indices - indices.round()).max() < 1e-3
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        masks[number - 1][tuple(indices.round().astype(int).T)] = True
    return masks


def get_children_by_name(item):
    return {child.ConceptNameCodeSequence[0].CodeMeaning: child for child in item.ContentSequence}


@pytest.fixture(scope="module", params=SERIES_KINDS)
def export(request, tmp_path_factory):
    """The directory of the outputs, the source datasets, and the findings."""
    directory = tmp_path_factory.mktemp("export")
    slices = make_slices(request.param)
    with collect_input_warnings():
        findings = make_series_findings(es.read(save_shuffled(directory / "ct", slices)))
    write_dicom_files(findings, directory)
    return directory, slices, findings


def test_seg_has_the_voxels_and_codes_of_the_findings(export):
    directory, _, findings = export
    seg = pydicom.dcmread(directory / "segmentation.dcm")
    assert [item.SegmentLabel for item in seg.SegmentSequence] == NAMES
    codes = [item.SegmentedPropertyTypeCodeSequence[0].CodeValue for item in seg.SegmentSequence]
    assert codes == CODES
    assert np.array_equal(decode_masks(seg, findings.structures.grid), get_expected_masks(findings))


def test_seg_frames_refer_to_the_images_at_their_positions(export):
    directory, slices, _ = export
    seg, sources = (
        pydicom.dcmread(directory / "segmentation.dcm"),
        {s.SOPInstanceUID: s for s in slices},
    )
    series = seg.ReferencedSeriesSequence[0]
    assert series.SeriesInstanceUID == slices[0].SeriesInstanceUID
    assert {item.ReferencedSOPInstanceUID for item in series.ReferencedInstanceSequence} == {
        *sources
    }
    for frame in seg.PerFrameFunctionalGroupsSequence:
        reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
        source = sources[reference.ReferencedSOPInstanceUID]
        assert reference.ReferencedSOPClassUID == source.SOPClassUID
        if number := reference.get("ReferencedFrameNumber"):
            source = source.PerFrameFunctionalGroupsSequence[number - 1].PlanePositionSequence[0]
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        is_coincident = np.allclose(position, source.ImagePositionPatient, atol=1e-4)
        assert reference.SpatialLocationsPreserved == ("YES" if is_coincident else "NO")
        assert is_coincident or (len(slices), position[2]) == (5, 47.5)


def test_report_has_a_group_with_the_measurements_of_each_segment(export):
    directory, slices, findings = export
    seg, report = (pydicom.dcmread(directory / name) for name in DICOM_FILES)
    for dataset in (seg, report):
        assert (dataset.PatientName, dataset.PatientID) == ("Müller^Eva", "P-17")
        assert dataset.StudyInstanceUID == slices[0].StudyInstanceUID
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    groups = list(
        map(
            get_children_by_name,
            get_children_by_name(report)["Imaging Measurements"].ContentSequence,
        )
    )

    def get_value(group, name, unit):
        value = group[name].MeasuredValueSequence[0]
        assert value.MeasurementUnitsCodeSequence[0].CodeValue == unit
        return pytest.approx(float(value.NumericValue), abs=1e-3)

    masks = get_expected_masks(findings)
    for group, segment, mask in zip(groups, seg.SegmentSequence, masks, strict=True):
        assert group["Tracking Identifier"].TextValue == segment.SegmentLabel
        assert segment.TrackingUID == group["Tracking Unique Identifier"].UID
        reference = group["Referenced Segment"].ReferencedSOPSequence[0]
        assert reference.ReferencedSOPInstanceUID == seg.SOPInstanceUID
        assert reference.ReferencedSegmentNumber == segment.SegmentNumber
        assert get_value(group, "Volume", "ml") == mask.sum() * findings.structures.grid.voxel_ml
    assert get_value(groups[0], "Volume", "ml") == findings.liver.volume_ml
    for group, lesion in zip(groups[1:], findings.lesions, strict=False):
        assert get_value(group, "Long axis", "mm") == lesion.diameter_mm
        assert get_value(group, "Short axis", "mm") == lesion.perpendicular_mm


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
def test_files_pass_dciodvfy(export):
    for name, iod in zip(DICOM_FILES, ("Segmentation", "EnhancedSR"), strict=True):
        output = subprocess.run(["dciodvfy", export[0] / name], capture_output=True).stderr
        lines = output.decode(errors="replace").splitlines()
        assert iod in lines and not [line for line in lines if "Error" in line]


def test_seg_is_accepted_as_the_masks_of_its_scan(export):
    directory, _, findings = export
    path, grid = directory / "segmentation.dcm", findings.dicom_series.grid
    liver, lesions, segments = resolve_masks(grid, path, path, f"{path}:Segment*")
    assert np.array_equal(resample_labels(liver, grid).array, findings.structures.array > 0)
    assert np.array_equal(resample_labels(lesions, grid).array > 0, findings.structures.array > 1)
    assert np.array_equal(resample_labels(segments, grid).array, findings.couinaud.array)


def test_findings_of_a_reordered_volume_are_matched_by_position(tmp_path):
    ct = es.read(save_shuffled(tmp_path / "ct", make_slices("tilted")))
    series = read_dicom_series((tmp_path / "ct").iterdir())
    flip = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, SHAPE[0] - 1], [0, 0, 0, 1]])
    findings = make_series_findings(es.Volume(ct.array, ct.affine @ flip))
    write_dicom_files(replace(findings, dicom_series=series), tmp_path)
    masks = decode_masks(pydicom.dcmread(tmp_path / "segmentation.dcm"), findings.structures.grid)
    assert np.array_equal(masks, get_expected_masks(findings))

    moved = make_series_findings(es.Volume(ct.array, ct.grid.shift([2, 0, 0]).affine))
    with pytest.raises(es.InputError, match="5 mm from its DICOM series"):
        write_dicom_files(replace(moved, dicom_series=series), tmp_path)


def test_read_dicom_series_needs_the_files_of_one_volume(tmp_path):
    save_shuffled(tmp_path, make_slices() + make_slices(SeriesInstanceUID="1.9"))
    with pytest.raises(es.InputError, match="2 volumes"):
        read_dicom_series(tmp_path.iterdir())
    with pytest.raises(es.InputError, match="missing"):
        read_dicom_series([tmp_path / "deleted"])


@pytest.fixture
def analyses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return stub_analysis(monkeypatch, lambda ct, **_: make_series_findings(ct))


def test_identifiers_are_written_only_on_request(analyses, capsys):
    shutil.make_archive("ct", "zip", save_shuffled(Path("ct"), make_slices()))
    assert main(["liver", "ct.zip", "-o", "out", "--dicom"]) == 0
    files = read_files(Path("out"))
    assert {name for name in files if b"P-17" in files[name]} == {*DICOM_FILES}
    assert read_segmentation("out/segmentation.dcm").names == ", ".join(NAMES)

    assert main(["liver", "ct", "-o", "out", "--liver-mask", "out/segmentation.dcm"]) == 2
    assert "also an input" in capsys.readouterr().err and read_files(Path("out")) == files
    assert main(["liver", "ct", "-o", "out"]) == 0
    assert read_files(Path("out")).keys() == {*outputs.OUTPUT_FILES}


@pytest.mark.parametrize(
    ("scan", "cause"),
    [("ct.nii", "not DICOM"), ("no-uid", "no FrameOfReferenceUID"), ("ct", "measurements.dcm")],
)
def test_dicom_flag_is_refused_before_the_analysis(analyses, capsys, scan, cause):
    es.write(es.read(save_shuffled(Path("ct"), make_slices())), "ct.nii")
    save_shuffled(Path("no-uid"), make_slices(FrameOfReferenceUID=None))
    if scan == "ct":
        Path("out").mkdir()
        Path("out/measurements.dcm").write_text("another program's")
    assert main(["liver", scan, "-o", "out", "--dicom"]) == 2
    assert cause in capsys.readouterr().err and not analyses
    assert len(list(Path().glob("out/*"))) == (scan == "ct")


def test_batch_writes_dicom_for_dicom_cases(analyses):
    es.write(es.read(save_shuffled(Path("cases/a"), make_slices())), "cases/b.nii")
    for _ in range(2):
        assert main(["batch", "cases", "-o", "out", "--dicom"]) == 0
    assert Path("out/a/measurements.dcm").exists() and len(analyses) == 1
    assert "not DICOM" in Path("out/summary.csv").read_text()
    assert get_dicom_series(es.read("cases/b.nii")) is None
