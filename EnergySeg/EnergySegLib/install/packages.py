"""The worker's interpreter and its private package directory."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zlib
from functools import cache
from importlib import metadata
from pathlib import Path

# The run-time dependencies of pyproject.toml, which is not shipped; a test keeps them equal.
# Only wheels are installed, so its platform-specific upper bounds are not needed.
REQUIREMENTS = (
    "highdicom>=0.26",
    "isal>=1.7",
    "Jinja2>=3.1",
    "matplotlib>=3.9",
    "nibabel>=5.3",
    "numba>=0.62,<0.69",
    "numpy>=2.0",
    "onnxruntime>=1.20",
    "pillow>=11",
    "psutil>=6",
    "pydicom>=3.0.1",
    "PyMaxflow>=1.3.2",
    "pynrrd>=1.1.1",
    "scikit-image>=0.26",
    "scipy>=1.15",
    "SimpleITK>=2.5",
    "tqdm>=4.66",
)
DOWNLOAD_MB, DISK_MB = 250, 900
NO_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)


@cache
def get_python_executable() -> str:
    """Return Slicer's console interpreter, or outside Slicer the running one."""
    return shutil.which("PythonSlicer") or sys.executable


def get_package_directory() -> Path:
    """Return the directory for this Python, platform and requirements. It exists if complete."""
    root = Path(os.environ.get("ENERGYSEG_PACKAGES") or Path.home() / ".energyseg")
    fingerprint = zlib.crc32(" ".join(REQUIREMENTS).encode())
    return root / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}-{fingerprint:08x}"


def is_installed() -> bool:
    """Outside Slicer, an environment that has the requirements needs no private directory."""
    return get_package_directory().is_dir() or (not _is_in_slicer() and _has_requirements())


def _is_in_slicer() -> bool:
    return Path(get_python_executable()).stem.lower() == "pythonslicer"


@cache
def _has_requirements() -> bool:
    names = (re.split("[<>=]", requirement)[0] for requirement in REQUIREMENTS)
    return all(any(metadata.distributions(name=name)) for name in names)
