"""The kinds of input and output that a method can declare, and their annotations."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, get_args, get_origin

from numpy.typing import ArrayLike

from energyseg.core.volume import Volume
from energyseg.methods.options import parse_parameter_help


class InputKind(StrEnum):
    """Determines how a file, a node or a value is converted to the input."""

    LABELS = "labels"  # a Volume of integers; 0 is unlabelled
    MASK = "mask"  # a Volume whose non-zero voxels are selected
    IMAGE = "image"  # a second Volume, which keeps its grid
    IMAGES = "images"  # Volumes that are resampled to the image's grid
    POINTS = "points"  # (n, 3) RAS mm
    BOX = "box"  # (n, 3) RAS mm, of which the bounding box is used
    EXAMPLES = "examples"  # labelled examples, their directory, a Prior or its file


class Output(StrEnum):
    """What a method's `Result` holds."""

    LABELS = "labels"
    PROBABILITIES = "probabilities"  # labels and `probabilities`
    CURVE = "curve"  # labels and `points`
    SURFACE = "surface"  # labels, `points` and `triangles`
    CENTRELINE = "centreline"  # labels, `table`, and `points` or `lines`
    LABEL_SERIES = "label series"  # 4D labels, from a 4D image
    IMAGE = "image"
    FEATURE_IMAGE = "feature image"  # values that are not intensities, such as an edge map
    TRANSFORM = "transform"  # the method receives its images with any shear and NaN
    MAP = "map"  # an image of measurements, and a `table` that summarises it
    TABLE = "table"  # `table`; `volume` only shows where it was measured
    SERIES_TABLE = "series table"  # the same, from a 4D image

    @property
    def has_labels(self) -> bool:
        images = Output.IMAGE, Output.FEATURE_IMAGE, Output.TRANSFORM, Output.MAP
        return self not in (*images, Output.TABLE, Output.SERIES_TABLE)

    @property
    def has_table(self) -> bool:
        return self in (Output.CENTRELINE, Output.MAP, Output.TABLE, Output.SERIES_TABLE)

    @property
    def needs_series(self) -> bool:
        return self in (Output.LABEL_SERIES, Output.SERIES_TABLE)


Labels = Annotated[Volume, InputKind.LABELS]
# The last two values are `Input.reference_input` and `Input.is_matched_by_name`.
ReferenceLabels = Annotated[Volume, InputKind.LABELS, "", True]
Mask = Annotated[Volume, InputKind.MASK]
Image = Annotated[Volume, InputKind.IMAGE]
Images = Annotated[Volume | Sequence[Volume], InputKind.IMAGES]
Points = Annotated[ArrayLike, InputKind.POINTS]
Roi = Annotated[ArrayLike, InputKind.BOX]


@dataclass(frozen=True)
class Input:
    name: str
    kind: InputKind
    help: str
    required: bool = False
    # The earlier IMAGE input that defines this input's grid; by default the main image does.
    reference_input: str = ""
    # Whether a file's segments take the values of their namesakes in earlier inputs.
    is_matched_by_name: bool = False


def parse_inputs(function: Callable[..., Any]) -> tuple[Input, ...]:
    """Return the parameters annotated as `Annotated[type, kind, *last_fields_of_input]`."""
    hints = inspect.get_annotations(function, eval_str=True)
    descriptions, inputs = parse_parameter_help(function), []
    for name, parameter in inspect.signature(function).parameters.items():
        for hint in (hints.get(name), *get_args(hints.get(name))):
            if get_origin(hint) is Annotated and isinstance(get_args(hint)[1], InputKind):
                _, kind, *fields = get_args(hint)
                required = parameter.default is parameter.empty
                inputs.append(Input(name, kind, descriptions.get(name, ""), required, *fields))
    return tuple(inputs)
