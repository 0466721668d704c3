"""A small MCP server on stdio, for the bundled programs.

The SDK would cost each of them a second at every start and 55 MB, on Machines that may have 256.
Their only client is the supervisor, which speaks the whole protocol on their behalf.
"""

import asyncio
import json
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from supervisor.names import VERSION
from supervisor.protocol import wire
from supervisor.protocol.interactions import SELF
from supervisor.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    Message,
    Notification,
    Request,
    Response,
)
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.types import Json

_TYPES = {"string": str, "integer": int}


class ToolError(SupervisorError):
    """Ends a tool call with `isError`."""


@dataclass(frozen=True)
class Tool:
    """`run` takes the values of `arguments` in their order, and those of `options` by name.

    `arguments` has the descriptions of the required strings, and `options` the schemas of the rest.
    """

    name: str
    description: str
    run: Callable[..., Awaitable[Json]]
    arguments: dict[str, str] = field(default_factory=dict)
    options: dict[str, Json] = field(default_factory=dict)

    def describe(self) -> Json:
        described = {**self.arguments, "agentId": f"The agent to address; by default {SELF}."}
        properties = {
            key: {"type": "string", "description": text} for key, text in described.items()
        }
        schema = {
            "type": "object",
            "properties": properties | self.options,
            "required": list(self.arguments),
        }
        return {"name": self.name, "description": self.description, "inputSchema": schema}

    async def call(self, given: Json) -> Json:
        try:
            self._check(given)
            options = {key: given[key] for key in self.options if given.get(key) is not None}
            result = await self.run(*(given[key] for key in self.arguments), **options)
        except SupervisorError as error:
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        text = json.dumps(result, ensure_ascii=False)
        return {"content": [{"type": "text", "text": text}], "structuredContent": result}

    def _check(self, given: Json) -> None:
        for key in self.arguments:
            if not isinstance(given.get(key), str):
                raise ToolError(f"{self.name} needs the argument {key!r}, as a string.")
        for key, schema in self.options.items():
            if type(given.get(key)) not in (type(None), _TYPES[schema["type"]]):
                raise ToolError(f"The argument {key!r} must be of type {schema['type']}.")
        if unknown := given.keys() - {*self.arguments, *self.options, "agentId"}:
            raise ToolError(f"{self.name} has no argument {min(unknown)[:100]!r}.")
        if given.get("agentId") not in (None, SELF):
            raise ToolError(f"Unknown agentId: the only agent here is {SELF}.")


class StdioServer:
    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        self._name = name
        self._tools = {tool.name: tool for tool in tools}
        self._running: dict[Any, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        """Answer requests side by side until stdin ends."""
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def read() -> None:
            with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._on_line, line)
            loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        await ended.wait()

    def _on_line(self, line: bytes) -> None:
        match wire.decode(line):
            case Request(ident, method, params):
                answering = self._answer(ident, method, params)
                self._running[ident] = task = asyncio.create_task(answering)
                task.add_done_callback(lambda _: self._running.pop(ident, None))
            case Notification("notifications/cancelled", {"requestId": ident}):
                if ident in self._running:
                    self._running[ident].cancel()

    async def _answer(self, ident: Any, method: str, params: Json) -> None:
        try:
            _send(Response(ident, await self._handle(method, params)))
        except RpcError as error:
            _send(Response(ident, error))
        except Exception as error:
            traceback.print_exc()
            _send(Response(ident, RpcError(INTERNAL_ERROR, repr(error))))

    async def _handle(self, method: str, params: Json) -> Json:
        match method:
            case "initialize":
                return {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": self._name, "version": VERSION},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [tool.describe() for tool in self._tools.values()]}
            case "tools/call" if params["name"] in self._tools:
                return await self._tools[params["name"]].call(params.get("arguments") or {})
            case "tools/call":
                known = ", ".join(self._tools)
                message = f"Unknown tool {params['name'][:100]!r}. The agent offers: {known}."
                raise RpcError(INVALID_PARAMS, message)
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method}")


def _send(message: Message) -> None:
    sys.stdout.buffer.write(wire.encode(message))
    sys.stdout.buffer.flush()
