"""Options, declared once in a function's signature and docstring."""

import difflib
import inspect
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from energyseg.core.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

_PARAMETERS_SECTION = re.compile(r"^Parameters\n-+\n(.*?)(?=^\w+\n-+$|\Z)", re.M | re.S)
_PARAMETER_ENTRY = re.compile(r"^(\*?\w[\w, ]*) : .*\n((?: +.*\n?)*)", re.M)
_ENTRY_HEADING = re.compile(r"^ *(\w+) : .*", re.M)
_BARE_ENTRY = re.compile(r"^( *)(mask|roi|channels|progress) : .*\n(?!\1 )", re.M)
_SHARED_HELP = {
    "mask": "Only these voxels can be labelled.",
    "roi": "Only voxels in the bounding box of these RAS points can be labelled.",
    "channels": "Further images of the same anatomy, such as other sequences or contrast phases.",
    "progress": "Receives each `Update`, and cancels by raising `Cancelled`.",
}


@dataclass(frozen=True, eq=False)
class Option:
    """`Annotated` metadata of a keyword-only parameter. `parse_options` adds `default` and `help`.

    `requires` maps the name of another option to those of its values under which this one has an
    effect.
    """

    unit: str = ""
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    advanced: bool = False
    requires: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    default: Any = None
    help: str = ""

    def __repr__(self) -> str:
        return repr(self.format_range())

    def format_range(self) -> str:
        """Return the limits and the unit, such as "0 to 50 mm"."""
        limits = f"{self.limits[0]:g} to {self.limits[1]:g}" if self.limits else ""
        return f"{limits} {self.unit}".strip()

    def validate(self, name: str, value: Any) -> None:
        value_type = type(self.default)
        accepted: Any = {float: numbers.Real, int: numbers.Integral}.get(value_type, value_type)
        if not isinstance(value, accepted):
            raise InputError(f"{name} must be of type {value_type.__name__}, not {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}.")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise InputError(f"{name} must be from {self.format_range()}, not {value}.")

    def is_active(self, values: Mapping[str, Any]) -> bool:
        """Return whether the option has an effect, given the `values` of all options."""
        return all(values[name] in modes for name, modes in self.requires.items())


def insert_shared_help(docstring: str) -> str:
    """Describe the parameters that most methods share, where their entry has no description."""
    return _BARE_ENTRY.sub(lambda m: f"{m[0]}{m[1]}    {_SHARED_HELP[m[2]]}\n", docstring)


def parse_parameter_help(function: Callable[..., Any]) -> dict[str, str]:
    """Return the description of each entry in the numpydoc Parameters section."""
    section = _PARAMETERS_SECTION.search(inspect.getdoc(function) or "")
    entries = _PARAMETER_ENTRY.findall(section[1] if section else "")
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def parse_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the keyword-only parameters whose default is a bool, a number or a string."""
    hints = inspect.get_annotations(function, eval_str=True)
    descriptions, options = parse_parameter_help(function), {}
    for name, parameter in inspect.signature(function).parameters.items():
        default, hint = parameter.default, hints.get(name)
        if parameter.kind == parameter.KEYWORD_ONLY and isinstance(default, int | float | str):
            value_type, option = get_args(hint) if get_origin(hint) is Annotated else (hint, None)
            choices = get_args(value_type) if get_origin(value_type) is Literal else ()
            option = option or Option()
            options[name] = replace(
                option,
                choices=choices or option.choices,
                default=default,
                help=descriptions.get(name, ""),
            )
    return options


def validate_options(options: Mapping[str, Option], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked `values`, completed with the defaults."""
    if unknown_names := sorted(values.keys() - options.keys()):
        name = unknown_names[0]
        suggestions = ", ".join(difflib.get_close_matches(name, options) or options) or "none"
        raise InputError(f"There is no option {name!r}. Options: {suggestions}.")
    # A float64 scalar would promote float32 arrays, which changes comparisons with it.
    values = {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}
    resolved = {name: values.get(name, option.default) for name, option in options.items()}
    for name, value in values.items():
        options[name].validate(name, value)
    for name, value in values.items():
        for mode_name, modes in options[name].requires.items():
            if value != options[name].default and resolved[mode_name] not in modes:
                raise InputError(
                    f"{name}={value!r} has no effect with {mode_name}={resolved[mode_name]!r}. "
                    f"Omit {name}, or set {mode_name} to {' or '.join(map(str, modes))}."
                )
    return resolved


def document_options(function: Function, options: Mapping[str, Option]) -> Function:
    """Append each option's default, limits and unit to its docstring entry, for `help`."""

    def extend_entry(match: re.Match[str]) -> str:
        if (option := options.get(match[1])) is None:
            return match[0]
        return f"{match[0]}, default {option.default!r}, {option.format_range()}".rstrip(", ")

    function.__doc__ = _ENTRY_HEADING.sub(extend_entry, function.__doc__ or "")
    return function
