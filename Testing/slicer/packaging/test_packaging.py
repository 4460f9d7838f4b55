import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
WORKER_ONLY = ("numba", "nibabel", "nrrd", "onnxruntime", "skimage", "maxflow", "isal")
WORKER_ONLY += ("highdicom", "matplotlib", "psutil")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The directory that Slicer would install."""
    build = tmp_path_factory.mktemp("build")
    no_compiler = [
        f"-DCMAKE_{language}_COMPILER{setting}"
        for language in ("C", "CXX")
        for setting in (f"={shutil.which('true')}", "_FORCED=ON", "_ID_RUN=ON")
    ]
    cmake = Path(sysconfig.get_path("scripts"), "cmake")
    fake_slicer_flag = f"-DSlicer_DIR={HERE / 'fake_slicer'}"
    subprocess.run([cmake, "-S", ROOT, "-B", build, fake_slicer_flag, *no_compiler], check=True)
    return build / "modules"


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], cwd=ROOT / "Testing", check=True)


def test_all_module_files_are_packaged_except_training(installed):
    sources = list_files(ROOT / "EnergySeg") | list_files(ROOT / "LiverCAD")
    unshipped = ("Training", "CMakeLists.txt", "energyseg.egg-info")
    assert list_files(installed) == {path for path in sources if path.parts[0] not in unshipped}
    assert list(installed.glob("energyseg/liver/weights/*.onnx"))
    assert (installed.parent / "tests.txt").read_text().split() == ["EnergySeg.py", "LiverCAD.py"]
    for module in installed.glob("*.py"):
        assert (installed / "Resources/Icons" / f"{module.stem}.svg").is_file()


def test_installed_widgets_need_only_slicer_packages(installed):
    code = f"""
import os, sys
sys.path.insert(0, sys.argv[1])
os.environ["QT_QPA_PLATFORM"] = "offscreen"
sys.modules |= dict.fromkeys({(*WORKER_ONLY, "tqdm")})
from host import application, pythonqt
application.start_application([sys.argv[1]], main_window=False)
import qt, EnergySeg, LiverCAD, energyseg
for kind in (EnergySeg.EnergySegWidget, LiverCAD.LiverCADWidget):
    page = qt.QWidget()
    qt.QVBoxLayout(page)
    widget = kind(page)
    widget.setup(), widget.enter(), widget.exit(), widget.cleanup()
assert all(module.__file__.startswith(sys.argv[1]) for module in (EnergySeg, LiverCAD, energyseg))
"""
    run_python(code, installed)


def test_module_self_tests_pass_without_importing_solvers():
    code = f"""
import os, runpy, sys
os.environ["QT_QPA_PLATFORM"] = "offscreen"
from host import application
application.start_application()
runpy.run_path("run_in_slicer.py")
assert not sys.modules.keys() & {WORKER_ONLY}
"""
    run_python(code)


def test_logic_imports_no_qt():
    code = """
import sys
from host import scene
scene.start_scene()
sys.path.append(str(scene.ROOT / "LiverCAD"))
import EnergySegLib.editor_session, LiverCADLib.logic
assert not sys.modules.keys() & {"qt", "ctk", "PySide6"}
"""
    run_python(code)


def test_catalogue_entry_and_cmake_images_exist():
    entry = json.loads((ROOT / "EnergySeg.json").read_text())
    assert entry.keys() >= {"$schema", "category", "scm_url"}
    # The catalogue reads these by regular expression, and expands no variable.
    pattern = r'set\(EXTENSION_(?:HOMEPAGE|ICONURL|SCREENSHOTURLS) "([^"]*)"'
    urls = " ".join(re.findall(pattern, (ROOT / "CMakeLists.txt").read_text())).split()
    assert all(url.startswith("https://") and "$" not in url for url in urls)
    pictures = [url.partition("/raw/main/")[2] for url in urls[1:]]
    assert len(pictures) == 3 and all((ROOT / picture).is_file() for picture in pictures)


def test_slicer_test_directory_has_no_importable_module():
    # slicer-core imports every module in any directory named "slicer" on the path.
    assert not [*HERE.parent.glob("*.py"), *HERE.parent.glob("*/__init__.py")]
