"""The speed of the liver analysis, beside Grow from seeds and release 0.1.0, and of a follow-up."""

import tempfile
from functools import partial

import numpy as np

import energyseg as es
from benchmarks import peers
from benchmarks.cases import select_cases
from benchmarks.processes import time_command, time_python
from benchmarks.prompts import PROMPTS, make_prompt
from benchmarks.release import prepare_release
from benchmarks.speed_jobs import BenchmarkCase
from benchmarks.tables import format_significant, print_table
from benchmarks.timing import measure_best_seconds, time_call
from helpers.follow_up_scans import prepare_baseline, simulate_follow_up
from helpers.prompts import BACKGROUND

CASES = ("ircad_01", "lits_000", "ircad_15")
COMMAND_REPEATS = 2


def time_graph_cut(ct, seeds):
    job = partial(es.graph_cut, ct, ct.with_array(seeds), background=BACKGROUND)
    job()
    return measure_best_seconds(job)


def measure_case(case):
    """Return the figures by their rows' titles."""
    inputs, release = {"image": case.ct}, prepare_release()
    python, old_python = (
        time_python("liver", case.write_inputs(inputs), **environment)
        for environment in ({}, release)
    )
    # Each release replaces only its own results.
    command = partial(time_command, "liver", case.get_path(case.ct), "-o")
    directory = case.temporary_directory
    runs = [
        (command(directory / "new"), command(directory / "old", **release))
        for _ in range(COMMAND_REPEATS)
    ]
    seconds, old_seconds = np.min(runs, axis=0)
    peers.grow_from_line(case.ct, case.diameter)  # loads the peer
    peer_seconds = time_call(partial(peers.grow_from_seeds, case.ct, case.seeds))[1]
    figures = {
        "Command, s": seconds,
        "Release 0.1.0's command, s": old_seconds,
        "Command: times as fast as 0.1.0": old_seconds / seconds,
        "Python, warm, s": python.warm_seconds,
        "Release 0.1.0 in Python, warm, s": old_python.warm_seconds,
        "Python: times as fast as 0.1.0": old_python.warm_seconds / python.warm_seconds,
        "Peak memory, MB": python.peak_mb,
        "Release 0.1.0's peak memory, MB": old_python.peak_mb,
        "Grow from seeds, s": peer_seconds,
        "Command: times as fast as Grow from seeds": peer_seconds / seconds,
        "Python: times as fast as Grow from seeds": peer_seconds / python.warm_seconds,
    }
    for prompt in PROMPTS:
        seeds = make_prompt(case.ct, case.labels.array > 0, prompt, np.random.default_rng(0))
        figures[f"`graph-cut` from a {prompt.lower()}, warm, s"] = time_graph_cut(case.ct, seeds)
    return figures


def measure_follow_up(case):
    baseline, truth = prepare_baseline(case.ct, case.labels)
    later, _ = simulate_follow_up(baseline, truth, "stable", 0)
    paths, directory = [case.get_path(scan) for scan in (baseline, later)], case.temporary_directory
    one = time_command("liver", paths[0], "-o", directory / "baseline")
    two = time_command("follow-up", *paths, "-o", directory / "follow-up")
    return [case.name, *map(format_significant, (one, two, two / one))]


def main():
    with tempfile.TemporaryDirectory() as directory:
        cases = [BenchmarkCase(f"liver/{name}", directory) for name in select_cases(CASES)]
        columns = list(map(measure_case, cases))
        rows = [["Voxels", *(" x ".join(map(str, case.ct.array.shape[::-1])) for case in cases)]]
        rows += [[title, *(format_significant(c[title]) for c in columns)] for title in columns[0]]
        print_table("liver-speed", ["Scan", *(case.name for case in cases)], rows)
        header = ["Scan", "`energyseg liver`, s", "`energyseg follow-up` of two scans, s", "Ratio"]
        print_table("follow-up-speed", header, [measure_follow_up(cases[-1])])


if __name__ == "__main__":
    main()
