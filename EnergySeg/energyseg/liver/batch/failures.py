"""A failed case's message, without the paths and descriptions that can name a patient."""

import re
import traceback
from pathlib import Path

from energyseg.core.errors import EnergySegError
from energyseg.io.paths import iter_files, list_data_files
from energyseg.liver.cases import Case


def describe_failure(error: Exception, case: Case, output_directory: Path) -> str:
    """Return the error's first line, with each path replaced by its role, such as <scan 1>."""
    # Further lines list an input's content, such as its series descriptions.
    message, _, listing = str(error).strip().partition("\n")
    if not isinstance(error, EnergySegError):
        message = f"{type(error).__name__}: {message}"
    roles = _get_roles(case, output_directory)
    # One pass with the longest text first, so that a directory cannot hide a path below it.
    texts = sorted((text for text in roles if text in message), key=len, reverse=True)
    if texts:
        message = re.sub("|".join(map(re.escape, texts)), lambda match: roles[match[0]], message)
    return f"{message} Run 'energyseg liver' on this case for details." if listing else message


def release_frames(error: BaseException | None) -> None:
    """Free the images that tracebacks refer to, which reference cycles would keep in memory."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _get_roles(case: Case, output_directory: Path) -> dict[str, str]:
    """Return the replacement for each spelling of each path that belongs to the case."""
    sources = {f"scan {number}": scan for number, scan in enumerate(case.scans, 1)} | case.masks
    roles = {output_directory: "<output>"}
    for role, source in sources.items():
        roles |= dict.fromkeys(_list_members(source.path), f"<file of {role}>")
    roles |= {source.path: f"<{role}>" for role, source in sources.items()}
    spellings: dict[str, str] = {}
    for path, role in roles.items():
        # A name without an image's suffix may be an ordinary word of the message.
        name = path.name if "." in path.name[1:] else str(path)
        for text in (str(path), name):
            spellings |= dict.fromkeys((text, repr(text)[1:-1]), role)
    return spellings


def _list_members(path: Path) -> list[Path]:
    try:
        return list(iter_files(path)) if path.is_dir() else list_data_files(path)
    except OSError:
        return []
