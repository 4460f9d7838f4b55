"""The version check of the stored JSON formats."""

import json
from pathlib import Path
from typing import Any

from energyseg.core.errors import InputError


def check_format_version(path: Path, version: int, max_version: int) -> None:
    """Raise if a newer release wrote `path`."""
    if version > max_version:
        raise InputError(
            f"{path} has format version {version}, and this EnergySeg reads up to {max_version}. "
            "Update EnergySeg."
        )


def read_versioned_json(path: Path, max_version: int) -> Any:
    """Read a file that EnergySeg is known to have written, as by a `Manifest`."""
    content = json.loads(path.read_bytes())
    check_format_version(path, content["format_version"], max_version)
    return content
