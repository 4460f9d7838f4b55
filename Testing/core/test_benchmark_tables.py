"""The benchmark's intervals, and its tables in the manual."""

import sys

import numpy as np
import pytest

from benchmarks import __main__ as runner
from benchmarks.intervals import format_count, format_mean
from benchmarks.tables import (
    add_markers,
    format_significant,
    format_table,
    parse_cells,
    parse_tables,
    replace_tables,
)


def test_replace_tables_changes_only_the_named_table(tmp_path):
    path = tmp_path / "page.md"
    path.write_text(f"Before\n{add_markers('a', 'old')}\nBetween\n{add_markers('b', 'kept')}\n")
    table = format_table(["Job", "s"], [[r"`track`\*", 0.126]])
    replace_tables(path, {"a": table})
    assert parse_tables(path.read_text()) == {"a": table, "b": "kept"}
    assert "Between" in path.read_text()
    assert parse_cells(table)[r"`track`\*", "s"] == "0.13"
    with pytest.raises(LookupError, match="'c'"):
        replace_tables(path, {"c": table})


def test_run_sections_keeps_the_tables_of_a_failed_section_and_continues(monkeypatch):
    script = "import sys; print({!r}); sys.exit({})"
    scripts = {
        name: script.format(add_markers(name, "rows"), status)
        for name, status in (("bad", 1), ("good", 0))
    }
    monkeypatch.setattr(runner, "build_command", lambda name: [sys.executable, "-c", scripts[name]])
    tables = {}
    assert runner.run_sections(scripts, 1, tables.update) == ["bad"]
    assert tables == {"bad": "rows", "good": "rows"}


def test_mean_interval_resamples_patients_and_ignores_nan():
    values = [0, 0, 1, 1]
    assert format_mean([*values, np.nan]) == "0.50 (0.00 to 1.00)"
    assert format_mean(np.repeat(values, 50), np.repeat(range(4), 50)) == "0.50 (0.00 to 1.00)"
    assert format_mean(values, ["a", "a", "b", "b"]) == "0.50"


def test_count_has_wilson_interval():
    assert format_count(20, 22) == "20 of 22 (72% to 97%)"


def test_format_significant_uses_no_exponent():
    values = 0.0123, 1.0, 9.96, 1234.5
    assert list(map(format_significant, values)) == ["0.012", "1.0", "10", "1234"]
