"""The task that installs the packages. It needs only the packages that Slicer ships."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from energyseg import EnergySegError
from energyseg.core.progress import Progress
from EnergySegLib.install.packages import NO_CONSOLE
from EnergySegLib.worker.jobs import TaskContext

# pip reports no total, so progress assumes one transitive dependency for each requirement.
PACKAGES_PER_REQUIREMENT = 2
DOWNLOAD_FRACTION = 0.7
# A killed installation leaves its staging directory; a newer one may belong to another Slicer.
MAX_STAGING_AGE_SECONDS = 3600
PIP_SCRIPT = str(Path(__file__).with_name("run_pip.py"))
POLL_INTERVAL_SECONDS = 0.1


def install_packages(
    context: TaskContext,
    python: str,
    requirements: Sequence[str],
    directory: str,
    wheel_directory: str | None,
) -> None:
    """Create `directory` atomically, then remove those of other releases for the same Python."""
    target = Path(directory)
    source = ["--no-index", "--find-links", wheel_directory] if wheel_directory else []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for stale in target.parent.glob("*.partial"):
            if time.time() - stale.stat().st_mtime > MAX_STAGING_AGE_SECONDS:
                shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(".partial", dir=target.parent) as staging:
            package_directory = Path(staging, "packages")
            command = [python, "-P", "-u", PIP_SCRIPT, "install", "--only-binary", ":all:", *source]
            # Byte-compiling would take most of the time, mainly for modules that are never used.
            command += ["--no-compile", "--target", str(package_directory), *requirements]
            expected_count = PACKAGES_PER_REQUIREMENT * len(requirements)
            _run_pip(command, staging, expected_count, Progress(context.progress))
            if not target.is_dir():  # another Slicer may have finished first
                package_directory.rename(target)
    except OSError as error:
        raise EnergySegError(
            f"Cannot install into {target.parent}: {error.strerror}. "
            "Set ENERGYSEG_PACKAGES to a writable directory."
        ) from None
    for superseded in target.parent.glob(target.name.rpartition("-")[0] + "-" + "[0-9a-f]" * 8):
        if superseded != target:
            # Renamed first, because a directory that exists counts as complete.
            with contextlib.suppress(OSError):  # on Windows, another Slicer may be using it
                shutil.rmtree(superseded.rename(f"{superseded}.partial"))


def _run_pip(command: list[str], staging: str, expected_count: int, progress: Progress) -> None:
    """Poll pip's log, so that a cancellation is noticed while pip prints nothing."""
    log_path = Path(staging, "pip.log")
    with (
        log_path.open("wb") as log,
        subprocess.Popen(  # leaving the context closes stdin, which ends pip
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | {"TMPDIR": staging},
            creationflags=NO_CONSOLE,
        ) as pip,
    ):
        is_running = True
        while is_running:
            time.sleep(POLL_INTERVAL_SECONDS)
            is_running = pip.poll() is None
            text = log_path.read_text(errors="replace")
            sources = re.findall(r"(?:Collecting|Processing) (\S+)", text)
            if "Installing collected" in text:
                progress.start_stage(DOWNLOAD_FRACTION, 1, "Unpacking")
            else:
                fraction = DOWNLOAD_FRACTION * min(1, len(sources) / expected_count)
                name = re.split(r"\W", Path(sources[-1]).name)[0] if sources else "packages"
                progress.start_stage(fraction, 1, f"Fetching {name}")
    lines = list(map(str.strip, text.splitlines()))
    if pip.returncode:
        error = EnergySegError(
            "The packages could not be installed. Check the internet connection and the free "
            "disk space, or install from a directory of wheels. pip reported: "
            + next((line for line in lines if line.startswith("ERROR")), " ".join(lines[-1:]))
        )
        error.add_note("\n".join(lines))
        raise error
