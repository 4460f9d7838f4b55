import gc
from pathlib import Path

import pytest

from helpers.data import DATA_DIRECTORY

# These run first, so that parallel workers end with short files and finish together. The first
# two need different kernels, so that the workers do not both compile the same ones.
SLOW_DIRECTORIES = ("core/cli", "core/segment", "slicer", "core/liver", "core/tracking")


def pytest_collection_modifyitems(items):
    directories = [Path(__file__).parent / name for name in SLOW_DIRECTORIES]
    items.sort(key=lambda item: [not item.path.is_relative_to(path) for path in directories])


def pytest_collection_finish():
    # Otherwise each full garbage collection traverses all of torch, VTK and Qt.
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The directory of real scans."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("no real scans: set ENERGYSEG_DATA to their directory")
    return DATA_DIRECTORY
