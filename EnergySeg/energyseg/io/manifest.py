"""The record of the files that one run wrote to a directory."""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from energyseg.core.errors import InputError
from energyseg.io.atomic import check_outputs, check_replaceable

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    checksums: dict[str, str]  # SHA-256 by file name
    fingerprint: str | None = None  # identifies the run's inputs and settings

    @classmethod
    def from_files(cls, files: Iterable[Path], fingerprint: str | None = None) -> Self:
        return cls({file.name: compute_checksum(file) for file in sorted(files)}, fingerprint)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
            if version == FORMAT_VERSION:
                return cls(dict(content["checksums"]), content["fingerprint"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Delete it and the results beside it, or choose another "
                "directory."
            ) from error
        raise InputError(
            f"{path} has format version {version}, and this EnergySeg reads {FORMAT_VERSION}. "
            "Update EnergySeg, or choose another directory."
        )

    def write(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")

    def find_unchanged_files(self, directory: Path) -> set[str]:
        """Return the names of the recorded files that exist with their recorded content."""
        return {
            file.name
            for file in directory.iterdir()
            if file.name in self.checksums
            and file.is_file()
            and compute_checksum(file) == self.checksums[file.name]
        }


def find_replaceable_files(
    manifest_path: Path, names: Collection[str], inputs: Iterable[Path] = ()
) -> set[str]:
    """Return the names of the earlier run's unchanged files beside `manifest_path`.

    Raise if writing `names` there would replace any other file, or one of `inputs`.
    """
    directory, earlier_names = manifest_path.parent, set[str]()
    if manifest_path.is_file():
        earlier_names = Manifest.read(manifest_path).find_unchanged_files(directory)
    check_outputs([directory / name for name in sorted({*names, *earlier_names})], inputs)
    check_replaceable(directory, names, {*earlier_names, manifest_path.name})
    return earlier_names


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
