"""The version check and the JSON envelope of the state that a scene stores."""

import json
from typing import Any

from slicer.i18n import tr as _

from energyseg import InputError

# Version 1 stored the settings as one JSON parameter, and the findings' warnings without codes.
FORMAT_VERSION = 2


def encode_content(content: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "content": content})


def decode_content(text: str) -> tuple[int, dict[str, Any]]:
    """Return the format version and the content."""
    try:
        stored = json.loads(text)
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            return version, dict(stored["content"])
    except (ValueError, TypeError, KeyError):
        raise InputError(_("This module's state in the scene is damaged.")) from None
    message = _(
        "This scene was saved by a newer EnergySeg, in format version {version}. Update the "
        "extension."
    )
    raise InputError(message.format(version=version))
