"""Parsing JSON from others, to a bounded depth."""

import math
from typing import Any

from pydantic_core import from_json

MOST_DEPTH = 200  # The parser's own limit is just past this.


class TooDeep(ValueError):
    pass


def parse(data: bytes | str, depth: int = MOST_DEPTH) -> Any:
    """Parse strict JSON. Raises `ValueError`, with a message that quotes nothing."""
    too_deep = TooDeep(f"it nests deeper than {depth} levels ([limits] json_depth)")
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise (too_deep if "recursion" in str(error) else error) from None
    level = [value]
    for _ in range(depth + 1):
        if math.inf in level or -math.inf in level:
            raise ValueError("a number is too large for a 64-bit float")
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return value
        level = [
            inner for nest in nests for inner in (nest.values() if isinstance(nest, dict) else nest)
        ]
    raise too_deep
