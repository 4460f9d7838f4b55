import numpy as np
import pytest

import energyseg as es
from energyseg.liver.morphometry import measure_lesion


@pytest.mark.parametrize("spacing", [(5, 0.7, 0.7), (1, 1.4, 0.8)])
def test_rotated_ellipsoid_has_axial_diameters(spacing):
    shape = np.round(np.array([90, 70, 70]) / spacing).astype(int) | 1
    grid = es.Grid.from_steps(shape, np.diag(spacing)[:, ::-1], (5, 6, 7))
    centre = grid.to_ras((shape - 1) / 2)
    x, y, z = np.moveaxis(grid.get_positions() - centre, -1, 0)
    along, across = 0.8 * x + 0.6 * y, 0.6 * x - 0.8 * y
    mask = es.Volume((along / 25) ** 2 + (across / 12) ** 2 + (z / 40) ** 2 < 1, grid.affine)
    lesion = measure_lesion(mask.with_array(np.where(mask.array, 33, 100)), mask, 1)
    assert (lesion.diameter_mm, lesion.perpendicular_mm) == pytest.approx((50, 24), abs=1)
    assert lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 25 * 12 * 40 / 1000, rel=0.02)
    assert lesion.centroid_ras == pytest.approx(centre, abs=0.05) and lesion.mean_hu == 33
    chords = np.diff([lesion.diameter_ends_ras, lesion.perpendicular_ends_ras], axis=1)[:, 0]
    assert chords[0] @ chords[1] == pytest.approx(0, abs=1e-6)


def test_single_voxel_has_diameter_and_empty_mask_is_rejected():
    voxel = es.Volume(np.ones((1, 1, 1)), np.eye(4))
    assert 0 < measure_lesion(voxel, voxel, 1).diameter_mm <= 1
    with pytest.raises(es.InputError, match="empty"):
        measure_lesion(voxel, voxel.with_array(voxel.array * 0), 1)
