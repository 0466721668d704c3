"""The demo agent. It echoes its input, and a few inputs show off the supervisor.

serve NAME   opens a view that answers the same JSON on every route
sleep N      stays pending for N seconds
find TEXT    searches the gateway
use ID JSON  calls a tool through the gateway
error        fails the start
reject       fails the await
"""

import asyncio
import contextlib
import json
import re
from functools import partial
from typing import Any

from supervisor.bundled.gateway_client import call_supervisor
from supervisor.bundled.host import Host
from supervisor.bundled.stdio import StdioServer, ToolError
from supervisor.protocol.interactions import SELF, view_entry
from supervisor.protocol.mcp.constants import structured, text_of
from supervisor.runtime.types import Json

_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\nconnection: %b\r\n\r\n"
)


class Demo(Host):
    def __init__(self) -> None:
        self._opened: list[Json] = []
        super().__init__(self._do, self._opened)
        self._trace: str | None = None

    async def start(self, text: str) -> Json:
        if text.strip() == "error":
            raise ToolError("The demo agent fails to start on the input 'error'.")
        started = await super().start(text)
        match text.split(maxsplit=1):
            case ["serve", *name]:
                await self._open_view(
                    "".join(name).strip() or "demo", started["interactionId"], text
                )
        return started

    async def _do(self, text: str) -> Any:
        match text.strip().split(maxsplit=1):
            case ["reject"]:
                raise ToolError("The demo agent rejects the input 'reject'.")
            case ["sleep", seconds] if re.fullmatch(r"\d{1,9}(\.\d+)?", seconds):
                await asyncio.sleep(float(seconds))
            case ["find", query]:
                return await asyncio.to_thread(self._find_tool, query)
            case ["use", line]:
                return await asyncio.to_thread(self._use_tool, line)
        return text

    def _find_tool(self, query: str) -> Json:
        found = structured(call_supervisor("capability_search", {"query": query}))
        self._trace = found["traceId"]
        return found

    def _use_tool(self, line: str) -> Any:
        ident, _, text = line.partition(" ")
        try:
            arguments = json.loads(text or "{}")
        except ValueError as error:
            raise ToolError(f"Write `use ID JSON`. The JSON is broken: {error}") from None
        asked = {"id": ident, "arguments": arguments, "traceId": self._trace}
        result = call_supervisor("capability_call", {**asked, "reason": "The user asked for it."})
        return structured(result) or text_of(result)

    async def _open_view(self, name: str, ident: str, text: str) -> None:
        view: Json = {}
        page = {"status": "ok", "interactionId": ident, "agentId": SELF, "input": text}
        answer = partial(_answer, {**page, "view": view, "views": self._opened})
        server = await asyncio.start_server(answer, "127.0.0.1", 0, limit=1 << 20)
        view |= view_entry(name, server.sockets[0].getsockname()[1])
        self._opened.append(view)


async def _answer(page: Json, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Serve `page` to every request on a connection."""
    expected = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
    with contextlib.closing(writer), contextlib.suppress(*expected):
        last = False
        while not last:
            head = await reader.readuntil(b"\r\n\r\n")
            # A body is not parsed, so nothing after one can be.
            last = bool(
                re.search(rb"(?i)\n(content-length|transfer-encoding):|close\r|/1\.0\r", head)
            )
            body = json.dumps(page).encode() + b"\n"
            answer = _HEAD % (len(body), b"close" if last else b"keep-alive")
            writer.write(answer if head.startswith(b"HEAD ") else answer + body)
            await writer.drain()
        writer.write_eof()
        while await reader.read(1 << 16):
            pass


if __name__ == "__main__":
    asyncio.run(StdioServer("demo", Demo().tools()).serve())
