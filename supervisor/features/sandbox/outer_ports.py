"""The number that each sandbox's port has outside, and its listener on the user's loopback.

`main`'s ports keep their numbers if those are free. Any other gets one from a range of ours, which
is stored, so that a link to it never leads to another.
"""

import asyncio
import contextlib
import errno
import itertools
import re
import socket
import time
import zlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from supervisor.agent.conversations import MAIN
from supervisor.door.proxy.headers import LOOPBACK_URL
from supervisor.feature import Base
from supervisor.protocol.forwarding import Connections, Stream, splice
from supervisor.runtime.database import Database
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.sandbox import Published, Sandbox
from supervisor.runtime.tasks import stop

RANGE = range(20000, 30000)
MAX_FOR_A_CONVERSATION = 50
_MIGRATIONS = [
    """
    CREATE TABLE ports (
        outer_port INTEGER PRIMARY KEY, conversation TEXT, inner_port INTEGER, used REAL
    )
    """
]
_TRIES = 200
_LOCATION = re.compile(rb"(?im)^(location: *)(\S+)")


class Inner(NamedTuple):
    conversation: str
    port: int


class OuterPorts:
    def __init__(self, base: Base, connections: Connections) -> None:
        web = base.settings.web
        self._base = base
        self._connections = connections
        # The settings mean main's ports by these, even if the user's own programs have them too.
        self._mains = {*web.public, *web.hidden, *web.keep_host, *filter(None, [web.default_port])}
        self._file = Database(base.settings.state_dir / "sandbox.sqlite3", _MIGRATIONS)
        rows = self._file.read_now("SELECT * FROM ports ORDER BY used")
        self._stored = {outer: Inner(*inner) for outer, *inner, _ in rows}  # Longest unused first.
        self._live: dict[int, Inner] = {}
        self._listening: dict[int, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()
        # Several projects share the range, and each begins at a place of its own.
        self._first = zlib.crc32(bytes(base.settings.state_dir)) % len(RANGE)

    def owns(self, outer: int) -> bool:
        return outer in self._live or outer in self._stored or outer in self._mains

    def inner_of(self, outer: int) -> Inner:
        if outer in self._mains:
            return Inner(MAIN, outer)
        return self._live.get(outer) or self._stored.get(outer) or Inner(MAIN, outer)

    def outer_location(self, conversation: str, location: bytes) -> bytes:
        if found := LOOPBACK_URL.match(location):
            inner = Inner(conversation, int(found[1]))
            if outer := next((n for n, each in self._live.items() if each == inner), None):
                return b"%b%d%b" % (location[: found.start(1)], outer, location[found.end(1) :])
        return location

    async def publish(self, sandbox: Sandbox, inner: Inner) -> Published:
        async with self._turn:
            if ending := [task for task in self._listening.values() if task.cancelling()]:
                await asyncio.wait(ending)
            with contextlib.ExitStack() as unless_served:
                outer, listeners = self._claim(inner, unless_served)
                if outer != inner.port or inner.conversation != MAIN:
                    await self._store(outer, inner)
                held = unless_served.pop_all()
        self._live[outer] = inner
        task = asyncio.create_task(self._serve(listeners, sandbox, inner))
        self._listening[outer] = task
        held.callback(self._listening.pop, outer, None)
        task.add_done_callback(lambda _: held.close())
        stack = contextlib.ExitStack()
        stack.callback(self._live.pop, outer, None)
        stack.callback(task.cancel)
        return Published(outer, stack)

    async def finish(self) -> None:
        await asyncio.gather(*map(stop, list(self._listening.values())))

    def close(self) -> None:
        self._file.close()

    def _claim(self, inner: Inner, stack: contextlib.ExitStack) -> tuple[int, list[socket.socket]]:
        ports = self._base.ports
        for outer in itertools.islice(self._candidates(inner), _TRIES):
            try:
                if outer not in ports.reserved and outer not in self._live:
                    return outer, _listen(outer, stack)
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                    raise SupervisorError(f"It cannot be opened: {error.strerror}.") from None
            if inner == (MAIN, outer) and outer in self._mains and outer not in ports.own:
                return outer, []  # It is reached through our own port only.
        raise SupervisorError(f"No port from {RANGE.start} to {RANGE.stop - 1} is free.")

    def _candidates(self, inner: Inner) -> Iterator[int]:
        if inner.conversation == MAIN and (inner.port in self._mains or not self.owns(inner.port)):
            yield inner.port
        own = [n for n, each in self._stored.items() if each.conversation == inner.conversation]
        yield from (n for n in reversed(own) if self._stored[n] == inner)
        if len(own) >= MAX_FOR_A_CONVERSATION:
            yield from filter(self._is_spare, own)
            raise SupervisorError(
                f"A conversation can have {MAX_FOR_A_CONVERSATION} that are open or are in a link."
            )
        rotated = (*RANGE[self._first :], *RANGE[: self._first])
        yield from (n for n in rotated if not self.owns(n) and not self._base.is_linked(n))
        yield from filter(self._is_spare, list(self._stored))

    def _is_spare(self, outer: int) -> bool:
        return outer not in self._live and not self._base.is_linked(outer)

    async def _store(self, outer: int, inner: Inner) -> None:
        row, is_new = (outer, *inner, time.time()), self._stored.get(outer) != inner
        await self._file.write(
            lambda file: file.execute("REPLACE INTO ports VALUES (?, ?, ?, ?)", row), durable=is_new
        )
        self._stored.pop(outer, None)
        self._stored[outer] = inner

    async def _serve(self, listeners: list[socket.socket], sandbox: Sandbox, inner: Inner) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for listener in listeners:
                carry = partial(self._carry, sandbox, inner)
                await stack.enter_async_context(self._connections.serving(listener, carry))
            await asyncio.Future()

    async def _carry(self, sandbox: Sandbox, inner: Inner, client: Stream) -> None:
        with contextlib.suppress(OSError):
            streams = await asyncio.open_connection(sock=await sandbox.connect(inner.port))
            server = _Redirecting(*streams)
            server.outer_location = partial(self.outer_location, inner.conversation)
            client.on_read = server.expect_an_answer
            try:
                await splice(client, server)
                await client.finish()
            finally:
                server.abort()


class _Redirecting(Stream):
    """A server's bytes, but for the port in a redirect that directly follows a request."""

    outer_location: partial[bytes]
    _expects_an_answer = False

    def expect_an_answer(self) -> None:
        self._expects_an_answer = True

    async def read(self) -> bytes:
        data = await super().read()
        is_first, self._expects_an_answer = self._expects_an_answer, False
        if not (is_first and data.startswith((b"HTTP/1.1 30", b"HTTP/1.0 30"))):
            return data
        head, gap, rest = data.partition(b"\r\n\r\n")
        return _LOCATION.sub(lambda m: m[1] + self.outer_location(m[2]), head) + gap + rest


def _listen(port: int, stack: contextlib.ExitStack) -> list[socket.socket]:
    """On both of localhost's addresses, if the machine has both. Raises `OSError`."""
    with contextlib.ExitStack() as opened:
        listeners = [opened.enter_context(socket.create_server(("127.0.0.1", port)))]
        try:
            second = socket.create_server(("::1", port), family=socket.AF_INET6)
            listeners.append(opened.enter_context(second))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise
        stack.enter_context(opened.pop_all())
    return listeners
