"""The progress bar, warnings and closing lines of a command."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from energyseg.core.progress import ProgressCallback, Stop, Update
from energyseg.methods import Result

MAX_PRINTED_SEGMENTS = 20


@contextlib.contextmanager
def show_progress(first_stage: str = "reading") -> Iterator[ProgressCallback]:
    """Show a progress bar if standard error is a terminal, and clear it on exit."""
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar:30}| {elapsed} {desc}"
    with tqdm(total=1, desc=first_stage, bar_format=layout, leave=False, disable=None) as bar:

        def update_bar(update: Update) -> None:
            if not bar.disable and update.stage != bar.desc:
                bar.set_description_str(update.stage)
            bar.update(max(0, update.fraction - bar.n))

        yield update_bar


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def print_truncated(lines: Sequence[str], max_count: int = MAX_PRINTED_SEGMENTS) -> None:
    for line in lines[:max_count]:
        print(line)
    if len(lines) > max_count:
        print(f"      and {len(lines) - max_count} more")


def print_result(result: Result, outputs: list[Path]) -> None:
    print_warnings(result.warnings)
    for name, value in result.found.items():
        print(f"{name}: {value:.5g}")
    if result.stop == Stop.ITERATION_LIMIT:
        print("Stopped at the iteration limit.")
    print(f"Wrote {' and '.join(map(str, outputs))}")
