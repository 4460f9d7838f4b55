"""Release 0.1.0, from the repository's history, as a baseline in other processes."""

import os
import subprocess
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMMIT = "aa815c5"
# Kept between runs, with its compiled code.
RELEASE_DIRECTORY = ROOT / "build" / "release-0.1.0"


def prepare_release():
    """Extract the release, and return the environment variables with which Python imports it."""
    if not RELEASE_DIRECTORY.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT, "EnergySeg"], cwd=ROOT)
        RELEASE_DIRECTORY.parent.mkdir(exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=RELEASE_DIRECTORY.parent) as directory,
            tarfile.open(fileobj=BytesIO(archive)) as files,
        ):
            files.extractall(directory, filter="data")
            Path(directory, "EnergySeg").rename(RELEASE_DIRECTORY)
    return {"PYTHONPATH": os.pathsep.join(map(str, (RELEASE_DIRECTORY, ROOT / "Testing")))}
