"""Holding arguments and results to their schemas, through the checker's process."""

import asyncio
import contextlib
import dataclasses
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from supervisor.features.tools.screening import Capability, clean
from supervisor.protocol.stdio import CallFailed, StdioConnection, connect
from supervisor.runtime import bulk
from supervisor.runtime.bulk_reader import LARGE_BYTES
from supervisor.runtime.errors import RpcError
from supervisor.runtime.keepalive import KeepAlive
from supervisor.runtime.launch import bundled_launch
from supervisor.runtime.process import SpawnFailed
from supervisor.runtime.types import Clock, Json

_SHARED_CPU_SECONDS = 0.1
_OWN_CPU_SECONDS = 1.0
_TIMEOUT_SECONDS = 120.0
_ANSWER_BYTES = 1024 * 1024
_BATCH_SCHEMAS = 200
_BATCH_CHARACTERS = 64 * 1024
_FAILURES = (TimeoutError, CallFailed, RpcError, SpawnFailed)


class Validator:
    """All servers share one checker for quick work. What is large or slow gets its own.

    So one server's checks delay no other's, and the memory that they took is given back at once.
    """

    def __init__(self, clock: Clock) -> None:
        start = partial(_start_checker, _SHARED_CPU_SECONDS)
        self._keeper: KeepAlive[StdioConnection] = KeepAlive("checker", start, clock)
        self._own_checker_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.run = self._keeper.run

    async def fault(self, server: str, schema: Json, value: Any) -> Json:
        """Empty if `value` fits. Else `message` and `note`, or `unusable` if nobody can tell."""
        params = {"schema": json.dumps(schema), "value": value}
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if not (is_large := _is_large(value)):
                    answer = await self._ask_shared_checker("check", params)
                    if "exceeded" not in answer:
                        return answer
                async with self._own_checker_turns[server], contextlib.AsyncExitStack() as stack:
                    checker = await _start_checker(_OWN_CPU_SECONDS, stack)
                    answer = await checker.request("check", params)
                    if is_large and "exceeded" in answer:
                        answer = await checker.request("check_briefly", params)
                return {"unusable": answer["exceeded"]} if "exceeded" in answer else answer
        return {"unusable": "the checker failed"}

    async def reviewed(self, tools: dict[str, Capability]) -> dict[str, Capability]:
        """One server's tools, each with what is wrong with its schemas. Unusable ones come last.

        If the checker fails, the rest pass unreviewed. Each call to them is still checked.
        """
        schemas = await asyncio.to_thread(lambda: {i: _schemas(t) for i, t in tools.items()})
        verdicts: dict[str, Json] = {}
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                texts = (text for pair in schemas.values() for text in pair.values())
                await self._review(dict.fromkeys(texts), verdicts)

        def judge_all() -> dict[str, Capability]:
            judged = [_judged(tool, schemas[ident], verdicts) for ident, tool in tools.items()]
            return {tool.id: tool for tool in sorted(judged, key=lambda t: t.has_unusable_schema)}

        return await asyncio.to_thread(judge_all)

    async def _review(self, schemas: Iterable[str], verdicts: dict[str, Json]) -> None:
        """Add each schema's verdict to `verdicts`, as it comes."""
        async with contextlib.AsyncExitStack() as stack:
            own_checker = None
            for batch in _batches(schemas):
                if own_checker is None:
                    answer = await self._ask_shared_checker("review", {"schemas": batch})
                    if "exceeded" not in answer:
                        verdicts.update(zip(batch, answer["verdicts"], strict=True))
                        continue
                    own_checker = await _start_checker(_OWN_CPU_SECONDS, stack)
                for schema in batch:
                    answer = await own_checker.request("review", {"schemas": [schema]})
                    why = answer.get("exceeded")
                    verdicts[schema] = {"unusable": why} if why else answer["verdicts"][0]

    async def _ask_shared_checker(self, method: str, params: Json) -> Json:
        await self._keeper.settled()
        if self._keeper.current is None:
            raise CallFailed("The checker is down.")
        return await self._keeper.current.request(method, params)


async def _start_checker(seconds: float, stack: contextlib.AsyncExitStack) -> StdioConnection:
    launch = bundled_launch("checker", str(seconds))
    starting = connect(launch, _ignore, line_limit=_ANSWER_BYTES, history=deque(maxlen=0))
    return await stack.enter_async_context(starting)


async def _ignore(message: object) -> None:
    """The checker sends nothing but answers."""


def _is_large(value: Any) -> bool:
    return bulk.is_within(value) or len(bulk.encode(value)) >= LARGE_BYTES


def _schemas(tool: Capability) -> dict[str, str]:
    """The text of each schema that a call to `tool` could be checked against."""
    if tool.access is None or tool.refusal:
        return {}
    schemas = {"input": tool.input_schema, "output": tool.output_schema}
    return {which: json.dumps(schema) for which, schema in schemas.items() if schema}


def _batches(schemas: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    for schema in schemas:
        batch.append(schema)
        if len(batch) == _BATCH_SCHEMAS or sum(map(len, batch)) >= _BATCH_CHARACTERS:
            yield batch
            batch = []
    if batch:
        yield batch


def _judged(tool: Capability, schemas: dict[str, str], verdicts: dict[str, Json]) -> Capability:
    unchecked = []
    for which, text in schemas.items():
        verdict = verdicts.get(text, {})
        if why := verdict.get("unusable"):
            refusal = f"its {which} schema cannot be used, as {why}"
            return dataclasses.replace(tool, refusal=refusal, has_unusable_schema=True)
        if places := verdict.get("unchecked"):
            unchecked.append(f"{clean(places, 200)} in its {which} schema")
    return dataclasses.replace(tool, unchecked=" and ".join(unchecked)) if unchecked else tool
