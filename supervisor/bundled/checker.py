"""Checks JSON against schemas from servers that nobody trusts. Its argument is a time limit.

A pattern or a nest of `$ref`s can take years, all memory or the whole stack, and nothing
interrupts native code. So a forked worker does the work under the kernel's limits. When it dies
of one, this process says so and forks another.
"""

import contextlib
import functools
import json
import os
import re
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import psutil
from jsonschema_rs import ValidationError, ValidationErrorKind

from supervisor.bundled.loose_schemas import Compiled, UnusableSchema, compile_schema
from supervisor.protocol import jsonrpc, wire
from supervisor.runtime.types import Json

_SECONDS_PER_BYTE = 1e-6  # A large value is allowed more time.
_SPARE_MEMORY_BYTES = 192 * 1024 * 1024
_REQUEST_ID = re.compile(rb'"id":(\d+)')
_READ_OTHERWISE_BY_PYTHON = re.compile(r'\\[wd]|"nullable"')
_TOO_SLOW = "it takes too long to check"
_TOO_LARGE = "it takes too much memory to check"


def check(schema: str, value: Any) -> Json:
    """Return nothing if the value fits. `note` says where it does not, without quoting it."""
    try:
        _compiled(schema).validator.validate(value)
    except UnusableSchema as error:
        return {"unusable": str(error)}
    except ValidationError as outermost:
        if _fits_as_python_reads_it(schema, value):
            return {}
        cause = _most_specific(outermost)
        if isinstance(cause.kind, ValidationErrorKind.BacktrackLimitExceeded):
            return {"unusable": _TOO_SLOW}
        steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in cause.instance_path)
        return {
            "message": f"${''.join(steps)[:200]}: {cause.message[:500]}",
            "note": "/".join(map(str, cause.schema_path))[:200],
        }
    return {}


def check_briefly(schema: str, value: Any) -> Json:
    """Like `check`, but without saying where, which can take many times the value's size."""
    if _compiled(schema).validator.is_valid(value) or _fits_as_python_reads_it(schema, value):
        return {}
    return {"message": "$: the value does not fit the schema", "note": "rules"}


def review(schemas: list[str]) -> Json:
    """For each schema, why it is `unusable`, or which of its rules are `unchecked`."""
    return {"verdicts": list(map(_verdict, schemas))}


def _verdict(schema: str) -> Json:
    try:
        unchecked = _compiled(schema).unchecked
    except UnusableSchema as error:
        return {"unusable": str(error)}
    check(schema, {})  # A schema that is too slow even for this is of no use.
    return {"unchecked": ", ".join(unchecked)[:200]} if unchecked else {}


@functools.lru_cache(256)
def _compiled(schema: str, *, as_python: bool = False) -> Compiled:
    return compile_schema(json.loads(schema), as_python=as_python)


def _fits_as_python_reads_it(schema: str, value: Any) -> bool:
    """We cannot tell in which language a server is written, so either reading will do."""
    if not _READ_OTHERWISE_BY_PYTHON.search(schema):
        return False
    with contextlib.suppress(UnusableSchema):
        other = _compiled(schema, as_python=True)
        if set(other.unchecked) <= set(_compiled(schema).unchecked):
            return other.validator.is_valid(value)
    return False


def _most_specific(error: ValidationError) -> ValidationError:
    """Among alternatives that all failed, the one that reached furthest into the value."""
    if isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        causes = [_most_specific(branch[0]) for branch in error.kind.context if branch]
        depths = [(len(each.instance_path), each.kind.name != "type") for each in causes]
        if depths and depths.count(max(depths)) == 1:
            return causes[depths.index(max(depths))]
    return error


def _confine() -> None:
    """From now on, this process can open no file or socket, and has a limit on its memory."""
    memory = 2 * psutil.Process().memory_info().vms + _SPARE_MEMORY_BYTES
    limits = {resource.RLIMIT_AS: memory, resource.RLIMIT_NOFILE: 0, resource.RLIMIT_CORE: 0}
    for kind, most in limits.items():
        with contextlib.suppress(ValueError):  # It is lower already, or the system has no such.
            resource.setrlimit(kind, (most, most))


def _work(pipe: Connection, seconds: float) -> NoReturn:
    """Answer requests until the pipe ends or a limit is reached."""
    methods: dict[str, Callable[..., Json]] = {
        "check": check,
        "check_briefly": check_briefly,
        "review": review,
    }
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):  # The report of a crash could quote a value.
            os.dup2(nowhere, stream)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        confine_once = functools.cache(_confine)
        while True:
            line = pipe.recv_bytes()
            request = wire.decode(line)
            assert isinstance(request, jsonrpc.Request)
            confine_once()  # This comes after parsing, to leave room for a large value.
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds + len(line) * _SECONDS_PER_BYTE)
            answer = methods[request.method](**request.params)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            pipe.send_bytes(wire.encode(jsonrpc.Response(request.id, answer)))
    finally:
        os._exit(1)


def _answers(lines: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    """One answer for each request. One that cost a worker its life has `exceeded`."""
    while True:
        ours, theirs = Pipe()
        if (worker := os.fork()) == 0:
            ours.close()
            _work(theirs, seconds)
        theirs.close()
        try:
            with ours:
                for line in lines:
                    ours.send_bytes(line)
                    yield ours.recv_bytes()
        except (EOFError, OSError):
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            why = _TOO_SLOW if status == -signal.SIGVTALRM else _TOO_LARGE
            ident = _REQUEST_ID.search(line)
            yield wire.encode(jsonrpc.Response(ident and int(ident[1]), {"exceeded": why}))
        else:
            os.waitpid(worker, 0)
            return


def main() -> None:
    """Answer the requests on stdin, in turn. Schemas come as JSON text."""
    # The libraries import some modules at their first use, which a worker cannot do.
    wire.encode(jsonrpc.Response(0, check('{"enum": [0.5, 1e300]}', [10**30])))
    for answer in _answers(sys.stdin.buffer, float(sys.argv[1])):
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
