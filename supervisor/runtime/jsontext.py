"""Parsing and writing JSON in one go, and following a `$ref` in it. `bulk` is for a large text."""

import contextlib
import json
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from pydantic_core import PydanticSerializationError, from_json, to_json

from supervisor.runtime.textfile import replace_lone_surrogates

MAX_DEPTH = 200  # The parser's own limit is just past this.


class TooDeep(ValueError):
    def __init__(self, depth: int) -> None:
        super().__init__(f"it nests deeper than {depth} levels ([limits] json_depth)")


def parse(data: bytes | str, depth: int = MAX_DEPTH) -> Any:
    """Parse strict JSON. Raises `ValueError`, with a message that quotes nothing."""
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise (TooDeep(depth) if "recursion" in str(error) else error) from None
    level = [value]
    for _ in range(depth + 1):
        if math.inf in level or -math.inf in level:
            raise ValueError("a number is too large for a 64-bit float")
        nests = [each for each in level if type(each) in (dict, list)]
        if not nests:
            return value
        level = []
        for nest in nests:
            level += nest.values() if isinstance(nest, dict) else nest
    raise TooDeep(depth)


def parse_leniently(data: bytes) -> Any:
    """Also take NaN and Infinity. Half of a surrogate pair becomes U+FFFD. Raises `ValueError`."""
    try:
        return from_json(data)
    except ValueError:
        if b"\\ud" in data or b"\\uD" in data:
            with contextlib.suppress(ValueError, RecursionError):
                return _with_whole_characters(json.loads(data.decode()))
        raise


def parse_own(data: bytes) -> Any:
    """Parse what `encode` has written, which needs no checks."""
    return from_json(data)


def encode(value: Any, fallback: Callable[[Any], Any] | None = None) -> bytes:
    """Compact JSON on one line. A number that JSON cannot hold becomes null."""
    try:
        return to_json(value, inf_nan_mode="null", fallback=fallback)
    except PydanticSerializationError:
        return to_json(_with_whole_characters(value, fallback), inf_nan_mode="null")


def _with_whole_characters(value: Any, fallback: Callable[[Any], Any] | None = None) -> Any:
    return from_json(
        replace_lone_surrogates(json.dumps(value, ensure_ascii=False, default=fallback))
    )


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
