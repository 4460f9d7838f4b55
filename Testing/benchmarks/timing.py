"""Time and memory measurement. The timed processes import this, so it is light."""

import re
import time
from pathlib import Path

REPEAT_SECONDS, MAX_REPEATS = 0.3, 10


def time_call(job, clock=time.perf_counter):
    """Return the job's result and its seconds."""
    start = clock()
    return job(), clock() - start


def time_cpu(job):
    """Return the job's result and its CPU seconds, summed over threads."""
    return time_call(job, time.process_time)


def measure_best_seconds(job):
    """Return the shortest time of the runs that start within `REPEAT_SECONDS`."""
    times = []
    while sum(times) < REPEAT_SECONDS and len(times) < MAX_REPEATS:
        times.append(time_call(job)[1])
    return min(times)


def get_peak_memory_mb():
    status = Path("/proc/self/status").read_text()
    return round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)
