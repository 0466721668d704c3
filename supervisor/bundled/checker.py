"""Checks JSON against a schema from a server that nobody trusts.

It is a process of its own, because a pattern or a nest of `$ref`s can take years, and only a
signal to a main thread interrupts Python's regular expressions.
"""

import asyncio
import functools
import json
import signal
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from supervisor.bundled.stdio import StdioServer, Tool
from supervisor.runtime.types import Json

_SECONDS = 1.0
_SECONDS_PER_BYTE = 1e-6  # a large value is allowed its time


class _TooSlow(BaseException):
    pass


async def check(schema: str, value: str) -> Json:
    """Empty if the value fits. `note` says where it does not, without quoting it."""
    instance = json.loads(value)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS + len(value) * _SECONDS_PER_BYTE)
        try:
            error = best_match(_validator(schema).iter_errors(instance))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return {"unusable": "it takes too long to check"}
    except Exception as failure:  # a bad pattern, a dangling or endless $ref, a wrong keyword
        return {"unusable": f"it is not a valid JSON Schema ({type(failure).__name__})"}
    if error is None:
        return {}
    rule = "/".join(map(str, error.absolute_schema_path))
    return {"message": f"{error.json_path[:200]}: {error.message[:500]}", "note": rule[:200]}


@functools.lru_cache(256)
def _validator(schema: str) -> Validator:
    parsed = json.loads(schema)
    kind = validator_for(parsed, Draft202012Validator)
    kind.check_schema(parsed)
    return kind(parsed, registry=Registry())  # an empty registry fetches nothing


def _interrupt(*_: Any) -> NoReturn:
    raise _TooSlow


if __name__ == "__main__":
    signal.signal(signal.SIGVTALRM, _interrupt)
    tool = Tool("check", "Check a value.", check, {"schema": "As JSON.", "value": "As JSON."})
    asyncio.run(StdioServer("checker", [tool]).serve())
