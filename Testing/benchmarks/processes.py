"""Jobs in new processes, through Python and the command line. They import this, so it is light.

The functions that run in those processes use only what release 0.1.0 also has.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial

from benchmarks.timing import get_peak_memory_mb, measure_best_seconds

TIMEOUT_SECONDS = 600
# The start of the notice that today's code and release 0.1.0 print.
COMPILATION_NOTICE = "Compiling for this machine"


@dataclass(frozen=True)
class PythonRun:
    cold_seconds: float  # from the start of the process to its first result
    warm_seconds: float
    peak_mb: int


def time_python(name, inputs, **environment):
    """Time a job whose `inputs` map the image and each argument to a path or a list of points."""
    arguments = _format_call(_run_job, name, inputs)
    start, output = _run_compiled(arguments, environment)
    end, *figures = json.loads(output.splitlines()[-1])
    return PythonRun(end - start, *figures)


def time_command(*arguments, **environment):
    """Return the seconds of an `energyseg` command that finds its compiled code cached."""
    start, _ = _run_compiled(["-m", "energyseg", *arguments], environment)
    return time.monotonic() - start


def time_module_loading():
    """Return the seconds that both modules add to Slicer's start."""
    return float(run_python(_format_call(_load_modules)).splitlines()[-1])


def write_liver_labels(paths, **environment):
    """Analyse each scan, given a dictionary from its path to that of its labels."""
    run_python(_format_call(_write_liver_labels, paths), **environment)


def run_python(arguments, **environment):
    """Return the output of a Python process."""
    process = subprocess.run(
        [sys.executable, "-u", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if process.returncode:
        raise RuntimeError(f"{arguments} has exit status {process.returncode}:\n{process.stdout}")
    return process.stdout


def _run_compiled(arguments, environment):
    """Return the start time and the output of a process, repeating one that had to compile."""
    for _ in range(2):
        start, output = time.monotonic(), run_python(arguments, **environment)
        if COMPILATION_NOTICE not in output:
            break
    return start, output


def _format_call(function, *arguments):
    name = function.__name__
    return ["-c", f"from {__name__} import {name}; {name}(*{arguments!r})"]


def _run_job(name, inputs):
    import energyseg as es

    inputs = {k: es.read(v) if str(v).endswith(".nii.gz") else v for k, v in inputs.items()}
    if name == "learn":
        method = partial(es.learn, merge_labels=True)
    else:
        method = es.liver.analyse if name == "liver" else es.METHODS[name]
    job = partial(method, inputs.pop("image"), **inputs)
    job()
    end, peak_mb = time.monotonic(), get_peak_memory_mb()
    print(json.dumps([end, measure_best_seconds(job), peak_mb]))


def _write_liver_labels(paths):
    import energyseg as es

    for scan_path, labels_path in paths.items():
        es.write(es.liver.analyse(es.read(scan_path)).labels, labels_path)


def _load_modules():
    import importlib

    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from host import application, scene

    # Start the host first: with a directory without modules, it loads only what Slicer has loaded.
    application.start_application([scene.ROOT / "Resources"], main_window=False)
    start = time.monotonic()
    for name in application.MODULES:
        sys.path.append(str(scene.ROOT / name))
        getattr(importlib.import_module(name), name)(application.ModuleDescription(name))
    print(time.monotonic() - start)
