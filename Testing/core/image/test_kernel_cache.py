import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from energyseg.image import parallel

SOURCE = """
from energyseg.image.parallel import compile_kernel

@compile_kernel
def increment(value):
    return value + 1

@compile_kernel
def increment_twice(value):
    return increment(increment(value))
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """A function that imports the kernels anew, as another process would."""
    (tmp_path / "cached_kernels.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def import_anew():
        sys.modules.pop("cached_kernels", None)
        return importlib.import_module("cached_kernels").increment_twice

    yield import_anew
    sys.modules.pop("cached_kernels", None)


@pytest.mark.parametrize(("suffix", "fraction"), [("nbi", 0), ("nbi", 0.5), ("nbc", 0.5)])
def test_truncated_cache_file_is_rebuilt(tmp_path, import_kernel, suffix, fraction):
    import_kernel()(1)
    files = list(tmp_path.glob(f"__pycache__/*.{suffix}"))
    assert len(files) == 2
    for file in files:
        os.truncate(file, int(fraction * file.stat().st_size))
    assert import_kernel()(1) == 3
    kernel = import_kernel()
    assert kernel(2) == 4 and kernel.stats.cache_hits and not kernel.stats.cache_misses


def test_cached_kernel_loads_without_the_compiler_registries(tmp_path, import_kernel):
    import_kernel()(np.zeros(2))
    script = (
        "import sys, numpy, cached_kernels\n"
        "assert cached_kernels.increment_twice(numpy.zeros(2)).tolist() == [2, 2]\n"
        "assert not sys.modules.keys() & {'scipy.linalg', 'numba.np.arraymath'}\n"
        "assert cached_kernels.increment_twice(1) == 3"  # a new signature still compiles
    )
    environment = os.environ | {"PYTHONPATH": str(Path(parallel.__file__).parents[2])}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)


def test_kernel_runs_without_a_writable_cache_directory(
    tmp_path, import_kernel, monkeypatch, caplog
):
    # Root can write to any directory, but cannot create one below a file.
    (blocked := tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    parallel._warn_about_missing_cache.cache_clear()
    assert import_kernel()(1) == 3
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1
