"""A batch's lesion table, contact sheet and radiomics files."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import energyseg as es
from energyseg.cli import main
from energyseg.image.transform import Transform
from energyseg.liver.batch.features import measure_shape
from energyseg.liver.batch.files import SHAPE_COLUMNS
from energyseg.liver.batch.outlines import TILE_PIXELS
from energyseg.liver.findings import Phase
from helpers.findings import make_findings, read_files, stub_analysis

TILTED = np.array([[-2, 0, 0, 0], [0, -1.92, 0, 0], [0, -0.56, 3, 0], [0, 0, 0, 1]])
STRUCTURES = np.zeros((10, 30, 40), np.uint8)
STRUCTURES[1:9, 3:27, 4:36] = 1
STRUCTURES[2:5, 6:14, 8:16], STRUCTURES[6:8, 18:22, 28:32] = 2, 3
PORTAL_HU = np.array([-100, 110, 40, 70], np.int16)[STRUCTURES]
PORTAL_HU[2, 6:14, 8:16] = 10
ARTERIAL_SHIFT_MM = 6


@pytest.fixture(autouse=True)
def analyses(tmp_path, monkeypatch):
    """Case "=<b>" has a shifted arterial scan that omits lesion 2. Case "none" has no lesion."""

    def get_findings(ct, *others, **_):
        structures = ct.with_array(STRUCTURES if others else STRUCTURES.clip(0, 1))
        findings = es.liver.measure(ct, structures, base.study, base.options)
        if not others:
            return findings
        matrix = np.eye(4)
        matrix[0, 3] = ARTERIAL_SHIFT_MM
        phases = (*base.study.phases, Phase("arterial", 300, 120, 70))
        study = replace(base.study, phases=phases, transforms={1: Transform(matrix)})
        return replace(findings, study=study)

    base, portal = make_findings(), es.Volume(PORTAL_HU, TILTED)
    arterial = es.Volume(2 * PORTAL_HU[..., :30], portal.grid.shift([0, 0, -3]).affine)
    monkeypatch.chdir(tmp_path)
    es.write(portal, "portal.nrrd")
    es.write(arterial, "arterial.nrrd")
    Path("list.csv").write_text(
        "case,scan,scan2\n=<b>,portal.nrrd,arterial.nrrd\nnone,portal.nrrd\nbroken,missing.nii\n"
    )
    return stub_analysis(monkeypatch, get_findings)


def run_batch_command(*flags):
    return main(["batch", "list.csv", "-o", "out", "--jobs", "1", *flags])


def read_rows(name):
    return list(csv.DictReader(Path("out", name).read_text("utf-8").splitlines()))


def test_lesion_table_joins_measurements_shape_and_statistics(analyses):
    assert run_batch_command() == 0
    first, second = read_rows("lesions.csv")
    assert (first["case"], first["number"], second["number"]) == ("'=<b>", "1", "2")
    assert {"diameter_mm", "type", "washout", *SHAPE_COLUMNS} < first.keys()
    assert float(first["centroid_r_mm"]) == -23
    names = ("mean_hu", "sd_hu", "p10_hu", "median_hu", "p90_hu", "skewness", "kurtosis")
    expected = np.array([30, 200**0.5, 10, 40, 40, -(0.5**0.5), -1.5])
    assert [float(first[f"portal_{name}"]) for name in names] == pytest.approx(expected, 1e-4)
    assert float(first["arterial_mean_hu"]) == pytest.approx(60, abs=0.01)
    assert second["arterial_mean_hu"] == first["delayed_mean_hu"] == ""

    before = read_files(Path("out"))
    assert run_batch_command() == 0 and len(analyses) == 2 and read_files(Path("out")) == before


def test_shape_of_an_ellipsoid_on_a_sheared_grid():
    grid = es.Volume(np.zeros((30, 40, 50)), TILTED).grid
    points = grid.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1) - (15, 20, 25))
    mask = np.linalg.norm(points / (40, 30, 20), axis=-1) < 1
    shape = dict(zip(SHAPE_COLUMNS, measure_shape(mask, grid), strict=True))
    assert (shape["elongation"], shape["flatness"]) == pytest.approx((0.75, 0.5), 0.02)
    assert shape["major_axis_mm"] == pytest.approx(4 * 40 / 5**0.5, 0.02)
    assert shape["diameter_3d_mm"] == pytest.approx(80, 0.03)
    # The steps of a voxel mesh add to the smooth surface of 11,155 mm2.
    assert 1 < shape["surface_mm2"] / 11155 < 1.15 and 0.8 < shape["sphericity"] < 0.93
    assert np.isnan(measure_shape(np.ones((1, 1, 1), bool), grid)[-1])


def test_contact_sheet_shows_each_case_as_text_with_its_outlines():
    run_batch_command()
    page, directory = (
        Path("out/contact_sheet.html").read_text(),
        read_rows("summary.csv")[0]["folder"],
    )
    assert "=&lt;b&gt;" in page and "=<b>" not in page and "no such file" in page
    assert page.count("<img") == 2 and f'src="{directory}/outlines.jpg"' in page

    def count_tiles(name):
        red, green, blue = np.array(Image.open(f"out/{name}/outlines.jpg"), int).T
        outlines = (blue - red > 100, np.minimum(red, green) - blue > 100)
        return [mask.reshape(-1, TILE_PIXELS**2).any(axis=1).sum() for mask in outlines]

    assert count_tiles("none") == [4, 0] and count_tiles(directory)[1] >= 2


def test_radiomics_files_share_a_grid_that_itk_reads(analyses):
    run_batch_command()
    assert not list(Path("out").rglob("radiomics*"))
    assert run_batch_command("--radiomics") == 0 and len(analyses) == 4
    means = {}
    for row in read_rows("radiomics.csv"):
        statistics = sitk.LabelStatisticsImageFilter()  # it refuses images on different grids
        statistics.Execute(*(sitk.ReadImage(f"out/{row[key]}") for key in ("Image", "Mask")))
        label = int(row["Label"])
        assert statistics.GetCount(label) == np.count_nonzero(label + 1 == STRUCTURES)
        means[label, row["phase"]] = statistics.GetMean(label)
    assert means.pop((1, "arterial")) == pytest.approx(60, abs=6)  # it is interpolated
    assert means == {(1, "portal"): 30, (2, "portal"): 70}
    assert run_batch_command() == 0 and not Path("out/radiomics.csv").exists()


def test_edited_lesion_table_is_kept(capsys):
    run_batch_command()
    Path("out/lesions.csv").write_text("my notes")
    before = read_files(Path("out"))
    assert run_batch_command() == 2 and "would replace lesions.csv" in capsys.readouterr().err
    assert read_files(Path("out")) == before
