"""Holding arguments and results to their schemas, through the checker's process."""

import asyncio
import contextlib
import json
from collections import deque
from typing import Any

from supervisor.protocol.stdio import CallFailed, StdioConnection, connect
from supervisor.runtime import bulk
from supervisor.runtime.errors import RpcError
from supervisor.runtime.keepalive import KeepAlive
from supervisor.runtime.launch import bundled_launch
from supervisor.runtime.process import SpawnFailed
from supervisor.runtime.types import Clock, Json

_TIMEOUT_SECONDS = 120.0
_ANSWER_BYTES = 1024 * 1024


class Validator:
    """One checker is kept for small values. Each large value gets a checker of its own, in turn.

    So a large value delays no small one, and the memory that it took is given back at once.
    """

    def __init__(self, clock: Clock) -> None:
        self._launch = bundled_launch("checker")
        self._keeper: KeepAlive[StdioConnection] = KeepAlive(self._launch.name, self._start, clock)
        self._large_check = asyncio.Lock()
        self.run = self._keeper.run

    async def fault(self, schema: Json, value: Any) -> Json:
        """Empty if `value` fits. Else `message` and `note`, or `unusable` if nobody can tell."""
        params = {"schema": json.dumps(schema), "value": value}
        with contextlib.suppress(TimeoutError, CallFailed, RpcError, SpawnFailed):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if bulk.is_within(value):
                    async with self._large_check, contextlib.AsyncExitStack() as stack:
                        return await (await self._start(stack)).request("check", params)
                await self._keeper.settled()
                if checker := self._keeper.current:
                    return await checker.request("check", params)
        return {"unusable": "the checker failed"}

    async def _start(self, stack: contextlib.AsyncExitStack) -> StdioConnection:
        starting = connect(self._launch, _ignore, line_limit=_ANSWER_BYTES, history=deque(maxlen=0))
        return await stack.enter_async_context(starting)


async def _ignore(message: object) -> None:
    """The checker sends nothing but answers."""
