import json

import nrrd
import numpy as np
import pytest

import energyseg as es
from energyseg.core.errors import InputWarning
from energyseg.io import Segment, Segmentation, read_points, read_segmentation, write_curve

AFFINE = np.diag([-1.0, -2, 3, 1])


@pytest.fixture
def overlapping(tmp_path):
    """Value 1 is the liver in one layer and a tumour in the other."""
    layers = np.zeros((2, 4, 5, 6), np.uint8)
    layers[0, :3], layers[0, 3], layers[1, 1, 1:3] = 1, 2, 1
    segments = (
        Segment("Liver", 1, 0, (1, 0.5, 0), "list~SCT^1^A~SCT^2^B~^^~regions~^^~^^"),
        Segment("Milz, groß 脾", 2, 0),
        Segment("Tumour", 1, 1),
    )
    segmentation = Segmentation(es.Volume(layers, AFFINE), segments)
    es.write(segmentation, tmp_path / "case.seg.nrrd")
    return tmp_path / "case.seg.nrrd", segmentation


def test_round_trip_preserves_layers_names_colours_and_terminology(overlapping):
    path, written = overlapping
    result = read_segmentation(path)
    assert result.segments == written.segments
    assert np.array_equal(result.layers.array, written.layers.array)
    assert [result.get_mask(segment).sum() for segment in result.segments] == [90, 30, 12]


def test_flattening_renumbers_segments_that_share_a_value(overlapping):
    with pytest.warns(InputWarning, match="overlap in 12 voxels"):
        labels = es.read(overlapping[0])
    assert np.bincount(labels.array.ravel()).tolist() == [0, 78, 30, 12]


@pytest.mark.parametrize(
    ("pick", "voxels"), [("liver", 90), ("TUM*", 12), (3, 12), ("2, tumour", 42), ("Milz*", 30)]
)
def test_pick_selects_by_name_or_value(overlapping, pick, voxels):
    assert np.count_nonzero(es.read(overlapping[0], pick).array) == voxels


def test_unmatched_pick_lists_segments(overlapping):
    with pytest.raises(es.InputError, match=r"no segment 'kidney'.*Liver, Milz"):
        es.read(overlapping[0], "kidney")


def test_label_map_values_become_segments(tmp_path):
    labels = es.Volume(np.array([[[0, 7, 300, 7]]], float), AFFINE)
    es.write(labels, tmp_path / "a.seg.nrrd")
    assert read_segmentation(tmp_path / "a.seg.nrrd").names == "Label 7, Label 300"
    assert np.array_equal(es.read(tmp_path / "a.seg.nrrd").array, labels.array)
    es.write(labels, tmp_path / "a.nii")
    assert read_segmentation(tmp_path / "a.nii", 300).get_union().array.tolist() == [[[0, 0, 1, 0]]]


@pytest.mark.parametrize("value", [-1, 0.5, 70_000, np.nan])
def test_from_labels_rejects_invalid_values(value):
    with pytest.raises(es.InputError, match="whole numbers"):
        Segmentation.from_labels(es.Volume(np.full((2, 2), value), AFFINE))


def test_segmentation_rejects_missing_layer():
    with pytest.raises(es.InputError, match="layers from 0 to 0"):
        Segmentation(es.Volume(np.ones((2, 2)), AFFINE), (Segment("A", 1, layer=1),))


def test_legacy_segmentation_has_a_layer_per_segment(tmp_path):
    header = {"space": "LPS", "space directions": [[np.nan] * 3, *np.eye(3)]}
    header |= {"Segment0_ID": "a", "Segment1_ID": "b"}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), np.eye(2, 3, dtype="u1").reshape(2, 3, 1, 1), header)
    assert es.read(tmp_path / "a.seg.nrrd").array.tolist() == [[[1, 2, 0]]]


def write_markup(directory, **markup):
    (directory / "a.mrk.json").write_text(json.dumps({"markups": [markup]}), "utf-8-sig")
    return directory / "a.mrk.json"


@pytest.mark.parametrize(("system", "sign"), [("LPS", -1), ("RAS", 1), ("1", -1), ("0", 1)])
def test_read_points_converts_to_ras(tmp_path, system, sign):
    points = [{"position": [1, 2, 3]}, {"position": "", "positionStatus": "undefined"}]
    (tmp_path / "a.fcsv").write_text(
        f'# CoordinateSystem = {system}\r\n# columns = id,x,y,z\r\n"a,b",1,2,3,0\r\n\r\n'
    )
    for path in (
        write_markup(tmp_path, coordinateSystem=system, controlPoints=points),
        tmp_path / "a.fcsv",
    ):
        assert read_points(path).tolist() == [[sign, 2 * sign, 3]]


def test_read_points_returns_roi_corners(tmp_path):
    rotation = [0, -1, 0, 1, 0, 0, 0, 0, 1]
    path = write_markup(
        tmp_path, type="ROI", center=[10, 0, 5], size=[2, 4, 6], orientation=rotation
    )
    corners = read_points(path)
    assert corners.min(axis=0).tolist() == [-12, -1, 2]
    assert corners.max(axis=0).tolist() == [-8, 1, 8]


def test_curve_round_trip(tmp_path):
    points = np.arange(9.0).reshape(3, 3)
    write_curve(points, tmp_path / "a.mrk.json")
    assert np.array_equal(read_points(tmp_path / "a.mrk.json"), points)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.mrk.json", '{"markups": [{"controlPoints": []}]}', "no placed points"),
        ("a.mrk.json", '{"markups": []}', "no placed points"),
        ("a.mrk.json", '{"markups": [{"contr', "damaged"),
        ("a.fcsv", "# CoordinateSystem = 2\na,1,2,3", "LPS or RAS"),
        ("a.fcsv", "a;1,5;2,5;3,5", "Line 1 is not"),
        ("a.fcsv", "# x\n1,-1,5,2,25,6,0,0,0,1,1,1,0,F-1,,", "Line 2 .* decimal points"),
        ("a.fcsv", "a,1,nan,3", "non-finite"),
        ("a.txt", "1 2 3", "mrk.json, .fcsv and .csv"),
        ("a.mrk.json", '{"markups": [{"type": "ROI", "insideOut": true}]}', "inverted"),
        ("centrelines.json", '{"branches": []}', "not a Slicer markups file"),
        ("a.csv", "x,y,z\n1,2,3", "points.csv:lps"),
        ("a.csv", "1,2,3", "points.csv:lps"),
        ("a.csv", "r,a,s\n1,2,3\n1,5,2,3", "Line 3 "),
        ("a.csv", "r,a,s\n1,,3", "Line 2 "),
        ("a.csv", "label,r,a,s\nF-1,1,2,3\nF-2,4,5,6\nTotal,5,7,9", "Line 4 is a total"),
        ("a.csv", "r,a,s,label\n1,2,3,Mean:\n1,2,3,F-1", "Line 2 is a total"),
        ("a.csv", "r,a,s\n1,2,3\n4,5,6\n1,0,1\n2,2,2\n8,9,12", "Line 6 is a total"),
    ],
)
def test_read_points_rejects_invalid_files(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(es.InputError, match=cause):
        read_points(tmp_path / name)


def test_csv_accepts_points_that_resemble_a_total(tmp_path):
    (tmp_path / "a.csv").write_text("label,r,a,s\ntotal knee,1,0,0\nmin,0,1,0\nmax,1,1,0")
    assert read_points(tmp_path / "a.csv").tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]


def test_fcsv_accepts_quoted_comments_and_skips_undefined_points(tmp_path):
    rows = (f"{n},1,2,3,0,0,0,1,1,1,0,F-{n},,,{status},0" for n, status in enumerate((" 2.0", 0)))
    (tmp_path / "a.fcsv").write_text("\n".join(['"# coordinatesystem = LPS",,', *rows]))
    assert read_points(tmp_path / "a.fcsv").tolist() == [[-1, -2, 3]]


@pytest.mark.parametrize(
    ("text", "pick"),
    [
        ("label,l,p,s,defined\nF-1,-1.5,-2,3,1\nF-2,,,,0\n", None),
        ("\ufeffLandmarks;;\r\nS (mm);R (mm);A (mm)\r\n3;1,5;2\r\n;;\r\n", None),
        ('r,a,s\n"1,5",2,3', None),
        ("X\tY\tZ\n-1.5\t-2\t3", "lps"),
        ("1,5;2,0;3,0", "RAS"),
    ],
)
def test_csv_landmarks_are_converted_to_ras(tmp_path, text, pick):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_points(tmp_path / "a.csv", pick).tolist() == [[1.5, 2, 3]]


def test_pick_cannot_override_a_stated_coordinate_system(tmp_path):
    (tmp_path / "a.csv").write_text("r,a,s\n1,2,3")
    write_curve(np.ones((1, 3)), tmp_path / "a.mrk.json")
    for name in ("a.csv", "a.mrk.json"):
        with pytest.raises(es.InputError, match="omit ':lps'"):
            read_points(tmp_path / name, "lps")


def test_segment_with_label_value_zero_is_background(overlapping):
    path = overlapping[0]
    path.write_bytes(path.read_bytes().replace(b"1_LabelValue:=2", b"1_LabelValue:=0"))
    assert read_segmentation(path).names == "Liver, Tumour"
