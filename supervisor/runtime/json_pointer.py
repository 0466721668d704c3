"""Following a `$ref` within one JSON document. Pure."""

from typing import Any
from urllib.parse import unquote


def referenced(document: Any, reference: Any) -> Any:
    """What a reference such as `#/$defs/name` points at, or None if it points at nothing."""
    start, *steps = unquote(str(reference)).split("/")
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            document = document[int(key) if isinstance(document, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return document if start == "#" else None
