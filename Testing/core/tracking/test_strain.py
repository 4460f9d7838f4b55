"""Strain of a textured ring with a known deformation."""

import numpy as np
import pytest

import energyseg as es
from energyseg.cli import main
from energyseg.tracking.aha_segments import SegmentLayout
from helpers.measurement_phantoms import make_ring_cine
from helpers.volumes import get_voxel_positions, make_empty_volume, permute_axes

FRAME_COUNT, INSERTION = 8, [(0, 32, 0)]


def get_rows(result, column):
    return np.reshape(result.table[column], (FRAME_COUNT, -1))


def make_contraction(radius, angle, phase):
    return np.sqrt(radius**2 + 150 * phase), angle


def test_incompressible_contraction_has_analytic_strain():
    cine, wall, radii = make_ring_cine(make_contraction, FRAME_COUNT)
    result = es.myocardial_strain(cine, wall, INSERTION)
    squares = radii[wall.array] ** 2
    for frame, row in enumerate(get_rows(result, "circumferential")):
        ratios = 1 - 150 * np.sin(np.pi * frame / FRAME_COUNT) ** 2 / squares
        assert row == pytest.approx([np.mean(ratios - 1) / 2] * 6, abs=0.02)
    assert result.found["Radial strain"] == pytest.approx(0.164, abs=0.03)
    assert result.found["Wall thickening (%)"] == pytest.approx(15.7, abs=3)
    assert result.found["End-systolic frame"] == 4 and not result.warnings


def test_rigid_rotation_has_no_strain():
    cine, wall, _ = make_ring_cine(lambda r, angle, phase: (r, angle + phase / 6), FRAME_COUNT)
    table = es.myocardial_strain(cine, wall, INSERTION).table
    assert np.abs([table["circumferential"], table["radial"]]).max() < 0.01


def test_immobile_sector_ranks_last_on_command_line(tmp_path, monkeypatch):
    def contract_partly(radius, angle, phase):
        distance = abs(np.angle(np.exp(1j * angle)))
        return make_contraction(radius, angle, phase * np.clip(2 * distance - 1, 0, 1))

    monkeypatch.chdir(tmp_path)
    cine, wall, _ = make_ring_cine(contract_partly, FRAME_COUNT)
    es.write(cine, "cine.nii")
    es.write(wall.with_array(np.uint8(wall.array)), "wall.nii")
    line = "measure cine.nii --method myocardial-strain --wall wall.nii --points 0 32 0 -o a.csv"
    assert main(line.split()) == 2 and not (tmp_path / "a.csv").exists()
    assert main(f"{line} --frame 0 --plot a.png --map a.nii".split()) == 0
    rows = np.genfromtxt("a.csv", delimiter=",", names=True).reshape(FRAME_COUNT, -1)[4]
    immobile = es.read("a.nii").array[*wall.grid.to_indices((25, 0, 0)).round().astype(int)]
    assert rows["segment"][rows["circumferential"].argmax()] == immobile
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("flipped_axis", range(3))
def test_segments_follow_anatomy_in_any_storage_order(flipped_axis):
    """The apex is inferior, so the septum is on the patient's right."""
    volume = permute_axes(make_empty_volume((3, 60, 60), (8, 1, 1)), (0, 1, 2), flipped_axis)
    x, y, z = np.moveaxis(get_voxel_positions(volume), -1, 0)
    labels = np.select([np.hypot(x, y) < 14 + z / 2, np.hypot(x, y) < 26], [1, 2])
    segments = np.zeros(labels.shape, int)
    layout = SegmentLayout(volume.grid, labels == 1, np.array([[13, 22.5, 0]]))
    segments[labels == 2] = layout.locate_wall(labels)[0]
    points = [(0, 22, 8), (19, 11, 8), (0, -22, 0), (-19, 11, 0), (22, 0, -8), (0, -22, -8)]
    indices = volume.grid.to_indices(points).round().astype(int)
    assert segments[*indices.T].tolist() == [1, 2, 10, 12, 14, 15]


def test_invalid_input_is_refused_and_implausible_input_reported():
    cine, wall, radii = make_ring_cine(make_contraction, 2)
    with pytest.raises(es.InputError, match="forms a ring"):
        es.myocardial_strain(cine, wall.with_array(radii < 30), INSERTION)
    with pytest.raises(es.InputError, match="insertion points"):
        es.myocardial_strain(cine, wall, [(0, 90, 0)])
    systolic = wall.with_array((radii**2 > 250) & (radii**2 < 750))
    assert (
        es.myocardial_strain(cine, systolic, INSERTION, frame=1).warnings[0].code
        == "not-end-diastole"
    )
    cine.array[1] = np.random.default_rng(0).normal(0, 50, radii.shape)
    warnings = es.myocardial_strain(cine, wall, INSERTION).warnings
    assert "low-frame-correlation" in [warning.code for warning in warnings]
