"""Following an MCP agent's interactions, so that the supervisor does not exit under one."""

import asyncio
import json

from supervisor.protocol.interactions import AWAIT, START, STATUS
from supervisor.protocol.mcp.results import structured
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

_ANSWER_SECONDS = 5.0
_MOST_FOLLOWED = 10_000


class OpenInteractions:
    """The interactions that one launch of an MCP agent has started, and that may not be over."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[str, Json] = {}  # The arguments that name each.

    def __bool__(self) -> bool:
        return bool(self._open)

    def observe(self, params: Json, result: Json) -> None:
        """Learn from a finished tool call."""
        if result.get("isError"):
            return
        arguments = params.get("arguments") or {}
        agent = {"agentId": arguments["agentId"]} if "agentId" in arguments else {}
        if params["name"] == START and "interactionId" in (started := structured(result)):
            named = {"interactionId": started["interactionId"], **agent}
            self._open[json.dumps(named)] = named
            if len(self._open) > _MOST_FOLLOWED:
                del self._open[next(iter(self._open))]
        elif params["name"] == AWAIT:
            named = {"interactionId": arguments.get("interactionId"), **agent}
            self._open.pop(json.dumps(named), None)

    async def any_pending(self, has_status: bool) -> bool:
        """Ask the agent, and forget those that are over."""
        for key, named in list(self._open.items()):
            if await self._is_pending(STATUS if has_status else AWAIT, named):
                return True
            self._open.pop(key, None)
        return False

    async def _is_pending(self, tool: str, named: Json) -> bool:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                result = await self._session.request(
                    "tools/call", {"name": tool, "arguments": named}
                )
        except TimeoutError:
            return True
        except (RpcError, CallFailed):
            return False
        return tool == STATUS and structured(result).get("state") == "pending"
