import numpy as np
import pytest
from scipy import ndimage

from energyseg.image.morphology import find_label_boxes, label_components


@pytest.mark.parametrize("connectivity", [6, 26])
@pytest.mark.parametrize("shape", [(9, 11, 13), (7, 1, 9), (7, 9, 1), (30, 30), (50,), (3, 3, 0)])
def test_components_equal_those_of_scipy(shape, connectivity):
    structure = np.ones((3,) * len(shape)) if connectivity == 26 else None
    noise = np.random.default_rng(0).random(shape).T
    for density in (0, 0.1, 0.3, 0.6, 1):
        values = (noise < density) * noise
        components, count = label_components(values, connectivity)
        expected, expected_count = ndimage.label(values, structure)
        assert count == expected_count and np.array_equal(components, expected)


@pytest.mark.parametrize("shape", [(9, 11, 13), (7, 1, 9), (30, 30)])
def test_label_boxes_equal_those_of_scipy(shape):
    values = np.random.default_rng(0).integers(0, 400, shape, np.int32)
    labels = (values * (values < 40) * (values != 7)).T
    expected = {label: box for label, box in enumerate(ndimage.find_objects(labels), 1) if box}
    assert find_label_boxes(labels) == expected and 7 not in expected
    assert list(find_label_boxes(labels, min_label=20)) == [n for n in expected if n >= 20]
