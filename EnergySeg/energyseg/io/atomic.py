"""Atomic output: a run's files are written completely or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from energyseg.core.errors import InputError
from energyseg.io.paths import AnyPath

TEMPORARY_PREFIX = ".energyseg-"


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Raise if an output is not writable or would replace one of `inputs`."""
    existing_inputs = [path for path in inputs if path.exists()]
    for output in outputs:
        if output.is_dir():
            raise InputError(f"The output {output} is a directory. Choose another name.")
        if output.exists() and any(map(output.samefile, existing_inputs)):
            raise InputError(f"The output {output} is also an input. Choose another output.")
        ancestor = next(parent for parent in output.absolute().parents if parent.exists())
        if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
            raise InputError(f"{ancestor} is not a writable directory. Choose another output.")


def check_replaceable(directory: Path, names: Iterable[str], earlier_names: Iterable[str]) -> None:
    """Raise if one of `names` exists in `directory` and is not among `earlier_names`."""
    existing_names = {name for name in names if (directory / name).exists()}
    if foreign_names := sorted(existing_names.difference(earlier_names)):
        raise InputError(
            f"Saving would replace {', '.join(foreign_names)} in {directory}: not from an earlier "
            "run, or changed since. Move or delete these files, or choose another directory."
        )


@contextlib.contextmanager
def atomic_output_directory(
    directory: Path, order: Sequence[str] = (), obsolete_names: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a temporary directory whose files move to `directory` only if the block completes.

    A file named in `order` is present whenever those after it, or any unlisted ones, are.
    `obsolete_names` are earlier files to remove even if the block writes no successor.
    """
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=directory) as temporary:
            yield Path(temporary)
            _move_files(Path(temporary), directory, order, obsolete_names)
    except OSError as error:
        raise InputError(
            f"Can't write to {directory}: {error.strerror or error}. Earlier results are "
            "untouched. Free disk space, close programs that have them open, or choose another "
            "output."
        ) from error
    finally:
        for path in created_directories:
            with contextlib.suppress(OSError):  # it is not empty after a success
                path.rmdir()


@contextlib.contextmanager
def atomic_output_file(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary path whose file replaces `path` only if the block completes."""
    with atomic_output_directory(Path(path).parent) as directory:
        yield directory / Path(path).name


def _move_files(
    source: Path, destination: Path, order: Sequence[str], obsolete_names: Collection[str]
) -> None:
    """Move all earlier files out and then the new ones in, so that no kill leaves a mixture."""
    new_names = {file.name for file in source.iterdir()}
    names = sorted(
        {*new_names, *obsolete_names},
        key=lambda name: (order.index(name) if name in order else len(order), name),
    )
    check_outputs(destination / name for name in names)
    if len(names) == len(new_names) == 1:  # one rename is atomic
        (source / names[0]).replace(destination / names[0])
        return
    # Not inside `source`, which is deleted even if the rollback fails.
    backup = Path(tempfile.mkdtemp(prefix=f"{TEMPORARY_PREFIX}previous-", dir=destination))
    try:
        for name in reversed(names):
            if (destination / name).exists():
                (destination / name).rename(backup / name)
        for name in names:
            if name in new_names:
                (source / name).replace(destination / name)
    except BaseException:
        for name in reversed(names):
            if name in new_names and not (source / name).exists():
                (destination / name).unlink()
        for name in names:
            if (backup / name).exists():
                (backup / name).rename(destination / name)
        backup.rmdir()
        raise
    shutil.rmtree(backup, ignore_errors=True)
