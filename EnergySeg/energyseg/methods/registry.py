"""The registry from which the command line, the Slicer forms and the reference are generated."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, ParamSpec

from energyseg.core.errors import InputError
from energyseg.core.progress import ProgressCallback, Update
from energyseg.core.volume import Volume
from energyseg.methods.options import (
    Option,
    document_options,
    insert_shared_help,
    parse_options,
    validate_options,
)
from energyseg.methods.result import Result
from energyseg.methods.signature import Input, Output, parse_inputs

Parameters = ParamSpec("Parameters")

DEFAULT_METHOD = "graph-cut"


class Job(StrEnum):
    """The task by which the interfaces group the methods, in menu order."""

    STROKES = "Segment from strokes"
    LESION = "Lesion from one stroke"
    OUTLINE = "Snap outline"
    SLICES = "Fill between slices"
    CURVE = "Fit a curve or surface"
    FILTER = "Prepare an image"
    REGISTRATION = "Align two images"
    ATLAS = "Learn from finished cases"
    TRACKING = "Follow through time"
    VESSELS = "Measure a vessel"
    WALLS = "Segment or measure a wall"
    COMPARISON = "Compare segmentations"
    RECONSTRUCTION = "Sharpen or fuse scans"
    TISSUES = "Split into tissues"
    REGIONS = "Find regions"
    CLASSIFIERS = "Classify from strokes"
    TRACING = "Trace"


@dataclass(frozen=True)
class Method:
    """A public function's declaration. Reading it loads no solver."""

    name: str
    job: Job
    summary: str
    options: dict[str, Option]
    output: Output
    # The undecorated function, which expects prepared inputs.
    function: Callable[..., Result]

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        return parse_inputs(self.function)

    @functools.cached_property
    def is_incremental(self) -> bool:
        return "previous" in inspect.signature(self.function).parameters

    @property
    def python_name(self) -> str:
        return self.name.replace("-", "_")

    def __call__(
        self,
        image: Volume,
        *positional: Any,
        progress: ProgressCallback | None = None,
        previous: Result | None = None,
        **keywords: Any,
    ) -> Result:
        """Validate the arguments and run the method. Options are keyword-only."""
        from energyseg.methods.preparation import run_prepared  # imports numba

        names = [declared.name for declared in self.inputs]
        if len(positional) > len(names):
            raise InputError(f"{self.name} takes an image and: {', '.join(names) or 'no more'}.")
        values = dict(zip(names, positional, strict=False))
        if repeated := sorted(values.keys() & keywords.keys()):
            raise InputError(f"{self.name} was given {repeated[0]} twice: by position and by name.")
        values |= {name: keywords.pop(name) for name in names if name in keywords}
        arguments = validate_options(self.options, keywords)
        for declared in self.inputs:
            if declared.required and values.get(declared.name) is None:
                raise InputError(f"{self.name} needs {declared.name}. {declared.help}")

        def report_progress(update: Update) -> None:
            if progress is not None:
                progress(replace(update, stage=update.stage or self.name))

        arguments["progress"] = None if progress is None else report_progress
        if self.is_incremental:
            arguments["previous"] = previous
        return run_prepared(self.function, self.inputs, self.output, image, values, arguments)


METHODS: dict[str, Method] = {}


def declare_method(function: Callable[..., Result], job: Job, output: Output) -> Method:
    """Read a method's declaration from the signature and the docstring of `function`."""
    return Method(
        name=function.__name__.replace("_", "-"),
        job=job,
        summary=" ".join((function.__doc__ or "").partition("\n\n")[0].split()),
        options=parse_options(function),
        output=output,
        function=function,
    )


def register_method(
    job: Job, output: Output
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that adds a function to `METHODS` and prepares its arguments."""

    def register_function(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        function.__doc__ = insert_shared_help(function.__doc__ or "")
        method = declare_method(function, job, output)
        # The sort is stable, so that a job's first method is the one that was declared first.
        jobs = list(Job)
        methods = sorted([*METHODS.values(), method], key=lambda item: jobs.index(item.job))
        METHODS.clear()
        METHODS.update({item.name: item for item in methods})

        @functools.wraps(function)
        def run_method(*positional: Any, **keywords: Any) -> Result:
            return method(*positional, **keywords)

        return document_options(run_method, method.options)

    return register_function
