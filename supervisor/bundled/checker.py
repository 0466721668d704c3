"""Checks JSON against a schema from a server that nobody trusts.

It is a process of its own, because a pattern or a nest of `$ref`s can take years, and only a
signal to a main thread interrupts Python's regular expressions.
"""

import functools
import json
import signal
import sys
from typing import Any, NoReturn

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

from supervisor.protocol import jsonrpc
from supervisor.runtime.types import Json

_SECONDS = 1.0
_SECONDS_PER_BYTE = 1e-6  # A large value is allowed more time.


class _TooSlow(BaseException):
    pass


def check(schema: str, value: Any, seconds: float) -> Json:
    """Return nothing if the value fits. `note` says where it does not, without quoting it."""
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            error = best_match(_validator(schema).iter_errors(value))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        return {"unusable": "it takes too long to check"}
    except Exception as failure:  # A pattern, a $ref or a keyword is wrong.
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
    return kind(parsed, registry=Registry())  # An empty registry fetches nothing.


def _interrupt(*_: Any) -> NoReturn:
    raise _TooSlow


def main() -> None:
    """Answer each request on stdin in turn. Its params are `schema`, as JSON text, and `value`."""
    signal.signal(signal.SIGVTALRM, _interrupt)
    for line in sys.stdin.buffer:
        request = jsonrpc.decode(line)
        assert isinstance(request, jsonrpc.Request)
        seconds = _SECONDS + len(line) * _SECONDS_PER_BYTE
        fault = check(request.params["schema"], request.params["value"], seconds)
        sys.stdout.buffer.write(jsonrpc.encode(jsonrpc.Response(request.id, fault)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
