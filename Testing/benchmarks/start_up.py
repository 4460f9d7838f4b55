"""The machine, and the time of commands on an image so small that start-up is nearly all of it."""

import os
import platform
import re
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cases import select_cases
from benchmarks.processes import run_python, time_command, time_module_loading
from benchmarks.release import prepare_release
from benchmarks.speed_jobs import HIPPOCAMPUS, BenchmarkCase
from benchmarks.tables import add_markers, format_significant, print_table
from benchmarks.timing import time_call

REPEATS = 3
# Each method's arguments that take the case's labels.
METHODS = {"graph-cut": ["seeds"], "level-set": ["initial"], "optimal-threshold": []}


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of this processor: {processor}, "
        f"with {platform.system()} and Python {platform.python_version()}."
    )


def measure_command(title, arguments):
    release = prepare_release()
    runs = [(time_command(*arguments), time_command(*arguments, **release)) for _ in range(REPEATS)]
    seconds, old_seconds = map(min, zip(*runs, strict=True))
    return [title, *map(format_significant, (seconds, old_seconds, old_seconds / seconds))]


def iter_rows(case):
    def build_arguments(name):
        inputs = {"image": case.image} | dict.fromkeys(METHODS[name], case.labels)
        return case.build_arguments(name, inputs)

    yield measure_command("`energyseg --help`", ["--help"])
    names = select_cases(METHODS)
    for name in names:
        yield measure_command(f"`{name}`", build_arguments(name))
    seconds = min(time_module_loading() for _ in range(REPEATS))
    yield ["Loading both modules into Slicer", format_significant(seconds), "", ""]
    arguments = ["-m", "energyseg", *build_arguments(names[0])]
    empty_cache = str(case.temporary_directory / "cache")
    seconds = time_call(partial(run_python, arguments, NUMBA_CACHE_DIR=empty_cache))[1]
    yield [f"The first `{names[0]}`, which compiles it", format_significant(seconds), "", ""]


def main():
    print(add_markers("machine", describe_machine()))
    with tempfile.TemporaryDirectory() as directory:
        header = ["Command", "s", "Release 0.1.0, s", "Times as fast"]
        print_table("start-up", header, iter_rows(BenchmarkCase(HIPPOCAMPUS, directory)))


if __name__ == "__main__":
    main()
