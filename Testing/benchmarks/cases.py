"""The real cases that the benchmarks read."""

import json
import os

import energyseg as es
from helpers.data import DATA_DIRECTORY

QUICK_VARIABLE = "ENERGYSEG_QUICK_BENCHMARK"
LIVER_DIRECTORY = DATA_DIRECTORY / "liver"


def select_cases(cases, quick_count=1):
    """Return all cases, or the last few in a `--quick` run."""
    return list(cases)[-quick_count:] if os.environ.get(QUICK_VARIABLE) else list(cases)


def list_cases(dataset, split=None):
    """Return the entries of a data set's cases.json, each with its `directory`."""
    entries = json.loads((DATA_DIRECTORY / dataset / "cases.json").read_text())
    return [
        entry | {"directory": DATA_DIRECTORY / dataset / entry["id"]}
        for entry in entries
        if split is None or entry["split"] == split
    ]


def read_volumes(directory, *names):
    return [es.read(directory / f"{name}.nii.gz") for name in names]
