"""Measure the sections, and write their tables into docs/benchmarks.md and README.md."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks.cases import QUICK_VARIABLE
from benchmarks.headline import format_headline
from benchmarks.release import ROOT
from benchmarks.tables import parse_tables, replace_tables

# Each section is a module. Accuracy sections run in pairs, so the longest come first.
ACCURACY_SECTIONS = (
    *("follow_up", "prompts", "registration", "liver", "hcc", "robustness"),
    *("strokes", "atlas", "organs", "measurements", "heart", "mrf"),
)
TIMING_SECTIONS = ("liver_speed", "start_up", "scaling", "speed", "panels")
GROUPS = {"accuracy": ACCURACY_SECTIONS, "timing": TIMING_SECTIONS}
TIMEOUT_SECONDS = 1200


def build_command(name):
    return [sys.executable, "-m", f"benchmarks.{name}"]


def run_section(name):
    """Return the output of a section's process, and its exit status or None after a timeout."""
    start = time.monotonic()
    try:
        process = subprocess.run(
            build_command(name), stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS
        )
        output, status = process.stdout, process.returncode
    except subprocess.TimeoutExpired as error:
        output, status = error.stdout or b"", None
    print(f"\n{name}: exit status {status} after {time.monotonic() - start:.0f} s", flush=True)
    return output.decode(), status


def write_tables(tables, root):
    manual = root / "docs" / "benchmarks.md"
    replace_tables(manual, tables)
    replace_tables(root / "README.md", {"headline": format_headline(manual.read_text())})


def run_sections(names, process_count, on_tables):
    """Pass each section's tables to `on_tables` as it ends. Return the names of failed sections."""
    failed = []
    executor = ThreadPoolExecutor(process_count)
    try:
        futures = {executor.submit(run_section, name): name for name in names}
        for future in as_completed(futures):
            output, status = future.result()
            print(output, flush=True)
            try:
                on_tables(parse_tables(output))
            except LookupError as error:
                print(f"{futures[future]}: {error}", file=sys.stderr)
                status = None
            if status != 0:
                failed.append(futures[future])
    finally:
        executor.shutdown(cancel_futures=True)  # on Ctrl+C, start no further section
    return failed


def main():
    sections = ACCURACY_SECTIONS + TIMING_SECTIONS
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join([*GROUPS, *sections])}")
    parser.add_argument("--quick", action="store_true", help="run few cases and write nothing")
    arguments = parser.parse_args()
    names = {item for name in arguments.names or GROUPS for item in GROUPS.get(name, [name])}
    if unknown := names.difference(sections):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    os.environ[QUICK_VARIABLE] = "1" if arguments.quick else ""
    # Users' processes find their modules' bytecode cached.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    def on_tables(tables):
        if not arguments.quick:
            write_tables(tables, ROOT)

    failed = run_sections([name for name in ACCURACY_SECTIONS if name in names], 2, on_tables)
    failed += run_sections([name for name in TIMING_SECTIONS if name in names], 1, on_tables)
    if failed:
        sys.exit(f"These sections failed, so their tables may be outdated: {' '.join(failed)}")


if __name__ == "__main__":
    main()
