"""Holding arguments and results to their schemas, through the checker's process."""

import asyncio
import json
from typing import Any

from supervisor.child.launch import bundled_launch
from supervisor.child.rpc import CallFailed
from supervisor.child.runner import Runner
from supervisor.contract import Clock, Json
from supervisor.errors import RpcError
from supervisor.results import structured

_PATIENCE_SECONDS = 120.0


class Validator:
    def __init__(self, clock: Clock) -> None:
        launch = bundled_launch("checker")
        self._runner = Runner(lambda: launch, start_timeout=60, result_limit=1 << 20, clock=clock)
        self.run = self._runner.run

    async def fault(self, schema: Json, value: Any) -> Json:
        """Empty if `value` fits. Else `message` and `note`, or `unusable` if nobody can tell."""
        arguments = {"schema": json.dumps(schema), "value": json.dumps(value)}
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._runner.settled()
                if session := self._runner.session:
                    params = {"name": "check", "arguments": arguments}
                    result = await session.request("tools/call", params)
                    if not result.get("isError"):
                        return structured(result)
        except (TimeoutError, CallFailed, RpcError):
            pass
        return {"unusable": "the checker failed"}
