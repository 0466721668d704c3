"""Holding arguments and results to their schemas, through the checker's process."""

import asyncio
import json
from typing import Any

from supervisor.protocol.mcp.results import structured
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.mcp.stdio_server import StdioStarter
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError
from supervisor.runtime.keepalive import KeepAlive
from supervisor.runtime.launch import bundled_launch
from supervisor.runtime.types import Clock, Json

_PATIENCE_SECONDS = 120.0


class Validator:
    def __init__(self, clock: Clock) -> None:
        launch = bundled_launch("checker")
        stdio = StdioStarter(start_timeout=60, result_limit=1 << 20)
        self._keeper: KeepAlive[Session] = KeepAlive(
            launch.name, lambda stack: stdio.start(stack, launch, self._keeper.history), clock
        )
        self.run = self._keeper.run

    async def fault(self, schema: Json, value: Any) -> Json:
        """Empty if `value` fits. Else `message` and `note`, or `unusable` if nobody can tell."""
        arguments = {"schema": json.dumps(schema), "value": json.dumps(value)}
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._keeper.settled()
                if session := self._keeper.current:
                    params = {"name": "check", "arguments": arguments}
                    result = await session.request("tools/call", params)
                    if not result.get("isError"):
                        return structured(result)
        except (TimeoutError, CallFailed, RpcError):
            pass
        return {"unusable": "the checker failed"}
