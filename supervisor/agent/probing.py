"""Asking a port what it is: HTTP or not, a debugger or not, and whether it serves pages."""

import asyncio
import contextlib
import re

_ANSWER_SECONDS = 60.0
_DEBUGGER_SECONDS = 2.0
_RETRY_SECONDS = (0.2, 0.5, 1, 2, 5, 10, 30)
_MOST_BYTES = 16 * 1024
_REQUEST = b"%b HTTP/1.1\r\nHost: localhost:%d\r\nAccept: text/html\r\nConnection: close\r\n\r\n"
_PAGE = re.compile(rb"HTTP/1\.. (30[12378]|2.*?\ncontent-type: *text/html)", re.I | re.DOTALL)
# Node, Deno, Bun and Chromium all tell of their debugging protocol at /json/version.
_DEBUGGER = re.compile(rb'"(Protocol-Version|webSocketDebuggerUrl)"')


class Probe:
    def __init__(self, port: int) -> None:
        self.is_view = False
        self.serves_pages = False
        self._port = port
        self.first_look = asyncio.create_task(self._look())
        self._page: asyncio.Task[None] | None = None

    def ask_for_page(self) -> asyncio.Task[None] | None:
        """Find out about `serves_pages`, and return the task that does, if it is a new one.

        A dev server compiles its first page for this, so it is done only if there is a choice.
        """
        if self._page is not None:
            return None
        self._page = asyncio.create_task(self._look_for_page())
        return self._page

    def cancel(self) -> None:
        for task in filter(None, (self.first_look, self._page)):
            task.cancel()

    async def _look(self) -> None:
        for pause in _RETRY_SECONDS:
            answer = await self._ask(b"HEAD /favicon.ico", _ANSWER_SECONDS, enough=12)
            if answer.startswith(b"HTTP/1."):
                self.is_view = answer[9:10] == b"2" or not await self._is_debugger()
            if answer:
                return
            await asyncio.sleep(pause)

    async def _is_debugger(self) -> bool:
        return bool(_DEBUGGER.search(await self._ask(b"GET /json/version", _DEBUGGER_SECONDS)))

    async def _look_for_page(self) -> None:
        for pause in _RETRY_SECONDS:
            answer = await self._ask(b"GET /", _ANSWER_SECONDS)
            self.serves_pages = bool(_PAGE.match(answer.partition(b"\r\n\r\n")[0]))
            if answer and answer[9:10] != b"5":  # An app that is still starting answers 5xx.
                return
            await asyncio.sleep(pause)

    async def _ask(self, line: bytes, seconds: float, enough: int = _MOST_BYTES) -> bytes:
        """The start of the answer, which is empty if there was none."""
        answer = b""
        for address in ("127.0.0.1", "::1"):
            with contextlib.suppress(OSError):
                async with asyncio.timeout(seconds):
                    reader, writer = await asyncio.open_connection(address, self._port)
                    with contextlib.closing(writer):
                        writer.write(_REQUEST % (line, self._port))
                        while not _is_enough(answer, enough) and (
                            data := await reader.read(enough)
                        ):
                            answer += data
            if answer:
                break
        return answer


def _is_enough(answer: bytes, enough: int) -> bool:
    """Not every server closes when it is asked to, so the length that it states counts too."""
    head, found, body = answer.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: *(\d{1,9})", head)
    return len(answer) >= enough or bool(found and length and len(body) >= int(length[1]))
