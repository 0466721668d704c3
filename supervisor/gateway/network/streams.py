"""One TCP connection of the proxy's, read and written at its peer's pace."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any

from supervisor.runtime.tasks import uninterrupted, unobserved

_CHUNK_BYTES = 64 * 1024
_LINGER_SECONDS = 2.0
_FLUSH_SECONDS = 60.0


class Stream:
    """Reading and writing raise `OSError` once the connection has broken."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.active_at = time.monotonic()  # When bytes last passed, in either direction.
        self.on_read: Callable[[], None] = lambda: None
        self._reader = reader
        self._writer = writer
        self._unread = b""

    async def read(self) -> bytes:
        """Returns no bytes only at the end."""
        data, self._unread = self._unread, b""
        if data := data or await self._reader.read(_CHUNK_BYTES):
            self.active_at = time.monotonic()
            self.on_read()
        return data

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()
        self.active_at = time.monotonic()

    def end_writing(self) -> None:
        if not self._writer.is_closing():
            self._writer.write_eof()

    async def hang_up(self) -> None:
        """Wait for the peer to leave. What it sends meanwhile is kept, up to a limit."""
        while len(self._unread) < _CHUNK_BYTES:
            if not (data := await self._reader.read(_CHUNK_BYTES)):
                return
            self._unread += data
        await asyncio.Event().wait()

    async def silence(self, seconds: float) -> None:
        """Wait until no bytes have passed for that long."""
        while (left := self.active_at + seconds - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)

    async def finish(self) -> None:
        """Let all that was written arrive. Closing on unread input would reset the connection."""
        self.end_writing()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self._reader.read(_CHUNK_BYTES):
                    pass
        self._writer.close()
        async with asyncio.timeout(_FLUSH_SECONDS):
            await self._writer.wait_closed()

    def abort(self) -> None:
        self._writer.transport.abort()


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Like `first_of`, but it waits for the others to stop, as a stream has room for one reader."""
    tasks = [unobserved(asyncio.create_task(each)) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await uninterrupted(asyncio.wait(tasks))


async def splice(one: Stream, other: Stream) -> None:
    """Pass bytes both ways until both peers have finished, or either connection breaks."""

    async def copy(source: Stream, sink: Stream) -> None:
        while data := await source.read():
            await sink.write(data)
        sink.end_writing()
        unfinished.remove(source)
        if unfinished:
            await asyncio.Event().wait()

    unfinished = {one, other}
    await race(copy(one, other), copy(other, one))
