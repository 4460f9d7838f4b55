"""A directory of labelled examples, or a saved prior."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from energyseg.core.errors import InputError
from energyseg.io import is_image_file, is_segmentation_file, read, read_segmentation
from energyseg.segment.atlas.components import Example
from energyseg.segment.atlas.prior import Prior

_LAYOUT = "Give each example a directory with image.nii.gz and labels.nii.gz, or .nrrd files."
_LABEL_STEMS = ("labels", "label", "segmentation", "mask")
_IMAGE_STEMS = ("image", "ct")


@dataclass(frozen=True)
class ExampleDirectory:
    """Reads one example at a time. `pick` selects segments, as in `read_segmentation`."""

    files: list[tuple[Path, Path]]
    pick: str | None

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Example]:
        for image_path, labels_path in self.files:
            segmentation = read_segmentation(labels_path, self.pick).flatten_layers()
            segments = segmentation.segments if _is_segmentation(labels_path) else ()
            yield Example(read(image_path), segmentation.layers, image_path.parent.name, segments)


def load_examples(path: Path, pick: str | None = None) -> ExampleDirectory | Prior:
    if path.is_dir():
        return ExampleDirectory(_find_pairs(path), pick)
    if pick is not None:
        raise InputError(f"A saved prior has no {pick!r} to pick. Pick when you learn it.")
    return Prior.load(path)


def list_example_files(path: Path) -> list[Path]:
    """Return all files that `load_examples` reads."""
    return [file for pair in _find_pairs(path) for file in pair] if path.is_dir() else [path]


def _find_pairs(directory: Path) -> list[tuple[Path, Path]]:
    """Return the examples in the subdirectories, or else the one in `directory` itself."""
    children = sorted(path for path in directory.iterdir() if path.is_dir() and path.name[0] != ".")
    for candidates in (children, [directory]):
        if pairs := list(filter(None, map(_find_pair, candidates))):
            return pairs
    raise InputError(f"There are no examples in {directory}. {_LAYOUT}")


def _find_pair(directory: Path) -> tuple[Path, Path] | None:
    """Identify the labels by name, and the image too unless it is the only other file."""
    files = [f for f in sorted(directory.iterdir()) if is_image_file(f) or _is_segmentation(f)]
    labels = _select_by_stem(files, _LABEL_STEMS) + list(filter(_is_segmentation, files))
    others = [file for file in files if file not in labels]
    images = _select_by_stem(others, _IMAGE_STEMS)
    if labels and (images or len(others) == 1):
        return (images or others)[0], labels[0]
    if labels or images:
        missing = "image" if labels else "labels"
        raise InputError(f"The example {directory} has no {missing}. {_LAYOUT}")
    return None


def _select_by_stem(files: list[Path], stems: tuple[str, ...]) -> list[Path]:
    return [file for stem in stems for file in files if file.name.lower().partition(".")[0] == stem]


def _is_segmentation(file: Path) -> bool:
    return is_segmentation_file(file) and not file.name.startswith(".")
