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
from supervisor.bundled.stdio import StdioServer, Tool, ToolError
from supervisor.contract import AWAIT, CANCEL, SELF, START, STATUS, VIEWS, Json
from supervisor.results import structured, text_of

_ID = {"interactionId": f"The id that {START} returned."}
_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
    b"content-length: %d\r\nconnection: %b\r\n\r\n"
)


class Demo:
    def __init__(self) -> None:
        self._interactions: dict[str, asyncio.Future[Any]] = {}
        self._views: list[Json] = []
        self._trace: str | None = None

    def tools(self) -> list[Tool]:
        return [
            Tool(START, "Start an interaction.", self.start, {"input": "What to do."}),
            Tool(AWAIT, "Wait for an interaction's value.", self.wait, _ID),
            Tool(CANCEL, "Cancel an interaction.", self.cancel, _ID),
            Tool(STATUS, "Tell an interaction's state.", self.status, _ID),
            Tool(VIEWS, "List the web views. The first is the default.", self.views),
        ]

    async def start(self, text: str) -> Json:
        verb, _, rest = text.strip().partition(" ")
        if text.strip() == "error":
            raise ToolError("The demo agent fails to start on the input 'error'.")
        loop = asyncio.get_running_loop()
        ident = str(len(self._interactions))
        self._interactions[ident] = outcome = loop.create_future()
        if text.strip() == "reject":
            outcome.set_exception(ToolError("The demo agent rejects the input 'reject'."))
        elif verb in ("find", "use") and rest:
            work = self._find_tool if verb == "find" else self._use_tool
            self._interactions[ident] = asyncio.create_task(asyncio.to_thread(work, rest.strip()))
        elif verb == "sleep" and re.fullmatch(r"\d{1,9}(\.\d+)?", rest.strip()):
            loop.call_later(
                float(rest), lambda: None if outcome.done() else outcome.set_result(text)
            )
        else:
            if verb == "serve":
                await self._open_view(rest.strip() or "demo", ident, text)
            outcome.set_result(text)
        return {"interactionId": ident}

    async def wait(self, ident: str) -> Json:
        outcome = self._find(ident)
        await asyncio.wait([outcome])  # unlike a plain await, giving up leaves it running
        if outcome.cancelled():
            raise ToolError(f"Interaction {ident} was cancelled.")
        return {"value": outcome.result()}

    async def cancel(self, ident: str) -> Json:
        outcome = self._find(ident)
        was_active = outcome.cancel()
        return {"cancelled": outcome.cancelled(), "wasActive": was_active}

    async def status(self, ident: str) -> Json:
        outcome = self._find(ident)
        if not outcome.done():
            return {"state": "pending"}
        if outcome.cancelled():
            return {"state": "cancelled"}
        return {"state": "rejected" if outcome.exception() else "completed"}

    async def views(self) -> Json:
        return {"views": self._views}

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

    def _find(self, ident: str) -> asyncio.Future[Any]:
        if ident not in self._interactions:
            raise ToolError(f"Unknown interaction {ident[:100]!r}. Ids come from {START}.")
        return self._interactions[ident]

    async def _open_view(self, name: str, ident: str, text: str) -> None:
        view: Json = {"name": name}
        page = {"status": "ok", "interactionId": ident, "agentId": SELF, "input": text}
        answer = partial(_answer, {**page, "view": view, "views": self._views})
        server = await asyncio.start_server(answer, "127.0.0.1", 0, limit=1 << 20)
        port = server.sockets[0].getsockname()[1]
        view |= {"port": port, "protocol": "http", "url": f"http://localhost:{port}/"}
        self._views.append(view)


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
