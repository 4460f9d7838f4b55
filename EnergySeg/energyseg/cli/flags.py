"""Flags generated from declared options, and the argument types of paths."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from energyseg.io import Source
from energyseg.methods import Option, validate_options


def parse_path(text: str) -> Path:
    # An unset shell variable must not mean the current directory.
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def parse_source(text: str) -> Source:
    parse_path(text)
    return Source.parse(text)


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_allowed_values(option: Option) -> str:
    return ", ".join(option.choices) or option.format_range()


def add_output_flag(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    parser.add_argument(
        "-o", "--output", metavar=metavar, type=parse_path, required=True, help=help
    )


def add_option_flags(
    parser: argparse.ArgumentParser, options: Mapping[str, Option], title: str
) -> None:
    group = parser.add_argument_group(title)
    for name, option in options.items():
        default = "optional" if option.default == "" else f"default {option.default}"
        details = filter(None, [format_allowed_values(option), default])
        value_type = type(option.default)
        keywords: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction}
            if value_type is bool
            else {"type": value_type, "metavar": "NAME" if value_type is str else "N"}
        )
        text = f"{option.help} ({'; '.join(details)})".replace("%", "%%")
        group.add_argument(format_flag(name), default=option.default, help=text, **keywords)


def get_option_values(parsed: argparse.Namespace, options: Mapping[str, Option]) -> dict[str, Any]:
    """Return the options' values, validated before any file is read."""
    return validate_options(options, {name: getattr(parsed, name) for name in options})
