"""Parsing the JSON of calls and answers, which may be large, without holding up the event loop."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from supervisor.runtime.types import Json

T = TypeVar("T")

_INLINE_BYTES = 256 * 1024
_SLICE_BYTES = 1024 * 1024
_MOST_VALUES = 1_000_000
# Large documents take turns, which bounds their memory. One whose caller has left loses its turn.
_PARSER = ThreadPoolExecutor(1)


async def examine(data: bytes, look: Callable[[Any], T]) -> T:
    """What `look` makes of the JSON in `data`. Raises `ValueError`, which quotes nothing."""
    try:
        if len(data) <= _INLINE_BYTES:
            return look(_SMALL.decode(data.decode()))
        return await asyncio.wrap_future(_PARSER.submit(lambda: look(_parse_large(data))))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None


def _parse_large(data: bytes) -> Any:
    # The parser cannot be interrupted within a list of strings or of lists, so those are bounded.
    starts = range(0, len(data), _SLICE_BYTES)
    marks = (data.count(mark, at, at + _SLICE_BYTES) for at in starts for mark in b",[")
    if len(data) > _MOST_VALUES and sum(marks) > _MOST_VALUES:
        raise ValueError(f"it has over {_MOST_VALUES} commas and brackets")
    return _LARGE.decode(data.decode())


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Parsers differ in which of two equal keys they keep, so we and a provider could disagree."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


_SMALL = json.JSONDecoder(object_pairs_hook=_without_repeats)
# A parser in C keeps the interpreter's lock. Each call back into Python lets the loop have it.
_LARGE = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_int=lambda text: int(text),
    parse_float=lambda text: float(text),
)
