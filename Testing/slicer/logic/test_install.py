import importlib.util
import os
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import psutil
import pytest

from energyseg import Cancelled, EnergySegError, InputError
from energyseg.image.metrics import compute_dice
from EnergySegLib.install import packages, tasks
from EnergySegLib.logic import SegmentationLogic
from EnergySegLib.worker.jobs import Job, TaskContext, run_task
from host.fixtures import (
    RADIUS_MM,
    add_sphere_strokes,
    compute_distances,
    get_segment_mask,
)
from host.scene import ROOT
from host.tasks import get_module_info

logic = SegmentationLogic()


def get_worker_module_info(name):
    return Job(logic.worker, run_task(get_module_info, name=name)).wait()


def test_requirements_match_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert list(packages.REQUIREMENTS) == [r for r in project["dependencies"] if ";" not in r]


def test_install_from_wheels_supports_other_numpy_version(bare_slicer, sphere, monkeypatch):
    older = next(Path(sys.prefix, "wheels").glob("numpy-*.whl"), None)
    if older is None:
        pytest.skip("`make test` fetches the older numpy")
    shutil.copy(older, bare_slicer)
    monkeypatch.setattr(packages, "REQUIREMENTS", ("extra", "numpy"))
    with pytest.raises(EnergySegError, match="Packages are missing"):
        logic.run("graph-cut", sphere, seeds=add_sphere_strokes(sphere))
    stages = set()

    logic.install(bare_slicer, lambda update: stages.add(update.stage))

    assert logic.is_installed()
    assert {"Unpacking", "Compiling the liver analysis"} <= stages
    version, path = get_worker_module_info("numpy")
    assert version != np.__version__ and Path(path).is_relative_to(packages.get_package_directory())
    assert get_worker_module_info("extra")[0] == "1.0" and importlib.util.find_spec("extra") is None
    result = logic.run("graph-cut", sphere, seeds=add_sphere_strokes(sphere))
    assert (
        compute_dice(get_segment_mask(result, "Sphere", sphere), compute_distances() < RADIUS_MM)
        > 0.95
    )


def test_failed_or_cancelled_install_leaves_no_files(bare_slicer, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no \.whl files"):
        logic.install(tmp_path)
    (abandoned := packages.get_package_directory().with_name("old.partial")).joinpath(
        "numpy"
    ).mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    job = logic.start_install(bare_slicer)
    job.cancel()
    with pytest.raises(Cancelled):
        job.wait()
    monkeypatch.setattr(packages, "REQUIREMENTS", ("extra", "absent"))
    with pytest.raises(EnergySegError, match=r"could not be installed.*absent"):
        logic.install(bare_slicer)
    assert not logic.is_installed()
    assert not list(packages.get_package_directory().parent.glob("*/*"))


def test_install_removes_only_superseded_package_directories(bare_slicer):
    directory = packages.get_package_directory()
    superseded = directory.name[:-8] + "0123abcd"
    unrelated = {"cpython-39-win-amd64-0123abcd", "notes"}
    for name in (superseded, *unrelated):
        (directory.parent / name / "numpy").mkdir(parents=True)
    context = TaskContext([], lambda _update: None, {})
    tasks.install_packages(context, sys.executable, ["extra"], str(directory), str(bare_slicer))
    assert {path.name for path in directory.parent.iterdir()} == {directory.name, *unrelated}


def test_unwritable_package_directory_raises(bare_slicer, monkeypatch):
    monkeypatch.setenv("ENERGYSEG_PACKAGES", str(next(bare_slicer.iterdir()) / "inside a file"))
    with pytest.raises(EnergySegError, match="Set ENERGYSEG_PACKAGES"):
        logic.install(bare_slicer)


def test_cancel_ends_silent_pip_behind_launcher(bare_slicer, tmp_path, monkeypatch):
    fake_pip, pid_path = tmp_path / "site" / "pip.py", tmp_path / "pid"
    fake_pip.parent.mkdir()
    fake_pip.write_text(
        f"import os, time\nos.symlink(str(os.getpid()), {str(pid_path)!r})\ntime.sleep(600)"
    )
    monkeypatch.setenv("PYTHONPATH", str(fake_pip.parent))

    def cancel_when_running(_update):
        if pid_path.is_symlink():
            raise Cancelled

    context, directory = TaskContext([], cancel_when_running, {}), packages.get_package_directory()
    launcher = packages.get_python_executable()
    with pytest.raises(Cancelled):
        tasks.install_packages(context, launcher, ["extra"], str(directory), None)
    assert not psutil.pid_exists(int(pid_path.readlink().name))
    assert not list(directory.parent.iterdir())
