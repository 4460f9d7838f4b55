"""Every job through Python, the command line and the Slicer logic, beside its peer."""

import sys
import tempfile
import traceback
import warnings
from functools import cache, partial

from benchmarks.cases import select_cases
from benchmarks.processes import time_command, time_python
from benchmarks.speed_jobs import JOBS, BenchmarkCase
from benchmarks.speed_slicer import time_logic
from benchmarks.tables import NOT_MEASURED, format_significant, print_table
from benchmarks.timing import REPEAT_SECONDS, measure_best_seconds, time_call

SMALL_CASE, LARGE_CASE = "liver/ircad_15", "liver/lits_000"
COLUMNS = [
    *("Python, warm, s", "Python, cold, s", "Slicer, warm, s", "Slicer, cold, s", "Command, s"),
    *("Peak MB", "Times as fast as the peer"),
]


@cache
def time_peer(peer, case, attributes):
    job = partial(peer.run, *(getattr(case, name) for name in attributes))
    with warnings.catch_warnings(action="ignore"):
        seconds = time_call(job)[1]
        # Imports would dominate a short first run.
        return seconds if seconds > 10 * REPEAT_SECONDS else measure_best_seconds(job)


def measure_job(name, case, is_small):
    """Return the cells of `COLUMNS`."""
    job = JOBS[name]
    inputs, ratio = job.get_inputs(case), NOT_MEASURED
    python = time_python(name, case.write_inputs(inputs))
    command_seconds = time_command(*case.build_arguments(name, inputs))
    slicer_cold, slicer_warm = time_logic(name, inputs)
    if job.peer and (is_small or not job.peer.is_slow):
        peer_seconds = time_peer(job.peer, case, job.peer.inputs or tuple(job.inputs.values()))
        ratio = format_significant(peer_seconds / python.warm_seconds)
    times = python.warm_seconds, python.cold_seconds, slicer_warm, slicer_cold, command_seconds
    return [*map(format_significant, times), str(python.peak_mb), ratio]


def measure_row(name, get_case):
    job = JOBS[name]
    paths = (job.small_case, SMALL_CASE) if job.small_case else (SMALL_CASE, LARGE_CASE)
    small, large = (measure_job(name, get_case(path), path == paths[0]) for path in paths)
    *cells, ratios = map(" / ".join, zip(small, large, strict=True))
    title = f"`{name}`" + r"\*" * bool(job.small_case)
    return [title, *cells, *((ratios, job.peer.name) if job.peer else ("", ""))]


def main():
    """A job that fails keeps its row, and the others go on."""
    rows, failed = [], []
    with tempfile.TemporaryDirectory() as directory:
        get_case = cache(lambda path: BenchmarkCase(path, directory))
        for name in select_cases(JOBS):
            try:
                rows.append(measure_row(name, get_case))
            except Exception:
                traceback.print_exc()
                rows.append([f"`{name}`", *["failed"] * len(COLUMNS), ""])
                failed.append(name)
    print_table("speed", ["Job", *COLUMNS, "Peer"], rows)
    if failed:
        sys.exit(f"These jobs failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
