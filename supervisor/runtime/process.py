"""A child process, with its output as lines and its death as an event."""

import asyncio
import contextlib
import logging
import secrets
import subprocess
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

from supervisor.runtime import family
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.lines import LineSplitter, Overlong

log = logging.getLogger(__name__)

OnLine = Callable[[bytes | Overlong], None]

_STDERR_LINE_BYTES = 4096
_STDERR_TAIL_LINES = 10
_LAST_WORDS_SECONDS = 0.1
_STDIN_CLOSED_SECONDS = 0.5


class SpawnFailed(SupervisorError):
    """The program could not be started at all."""


class _Output(asyncio.Protocol):
    def __init__(self, limit: int, on_line: OnLine) -> None:
        self._lines = LineSplitter(limit)
        self._on_line = on_line
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._on_line(line)

    def connection_lost(self, exc: Exception | None) -> None:
        for line in self._lines.finish():
            self._on_line(line)
        self.closed.set_result(None)


class _Input(asyncio.Protocol):
    def __init__(self) -> None:
        self.writable = asyncio.Event()
        self.writable.set()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.writable.set()
        self.closed.set_result(None)


class Process:
    """One run of a program. Enter `running` to start it; leaving ends its whole family."""

    def __init__(
        self, launch: Launch, line_limit: int, on_line: OnLine, history: deque[str]
    ) -> None:
        self._history = history
        self._launch = launch
        self._loop = asyncio.get_running_loop()
        self._stdin = _Input()
        self._stdout = _Output(line_limit, on_line)
        self._stderr = _Output(_STDERR_LINE_BYTES, self._log_stderr)
        self._stderr_tail: deque[str] = deque(maxlen=_STDERR_TAIL_LINES)
        self._exited: asyncio.Future[int] = self._loop.create_future()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        marker = secrets.token_hex(8)
        async with contextlib.AsyncExitStack() as stack:
            try:
                watchdog = family.Watchdog(marker)
                stack.callback(watchdog.dismiss)
                popen = self._spawn(marker)
            except OSError as error:
                raise SpawnFailed(self._explain(error)) from None
            self.pid = popen.pid
            # The pipes cannot tell us of a death: a grandchild may hold them open.
            threading.Thread(target=self._reap, args=(popen,), daemon=True).start()
            pipes = stack.enter_context(contextlib.ExitStack())
            stack.push_async_callback(asyncio.to_thread, family.end, marker, popen.pid)
            watchdog.watch(popen.pid)

            reader, _ = await self._loop.connect_read_pipe(lambda: self._stdout, popen.stdout)
            pipes.callback(reader.close)
            reader, _ = await self._loop.connect_read_pipe(lambda: self._stderr, popen.stderr)
            pipes.callback(reader.close)
            self._writer, _ = await self._loop.connect_write_pipe(lambda: self._stdin, popen.stdin)
            stack.push_async_callback(self._ask_to_leave)
            yield

    async def writable(self) -> None:
        """Wait until the child has read most of what it was sent."""
        await self._stdin.writable.wait()

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def ended(self) -> str:
        """Wait until the child can say no more, and return how it ended."""
        ends: list[asyncio.Future[Any]] = [self._exited, self._stdout.closed, self._stdin.closed]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([*ends, self._stderr.closed], timeout=_LAST_WORDS_SECONDS)
        if not self._exited.done():
            return "closed its stdin or stdout"
        return family.describe_exit(self._exited.result())

    def stderr_tail(self) -> str:
        return "\n".join(self._stderr_tail)

    def _spawn(self, marker: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._launch.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd=self._launch.cwd,
            env={**self._launch.env, family.MARKER: marker},
            start_new_session=True,
            **(self._launch.user.for_popen() if self._launch.user else {}),
        )

    def _explain(self, error: OSError) -> str:
        launch = self._launch
        if launch.cwd and str(error.filename) == str(launch.cwd):
            return f"cannot run in the folder {launch.cwd}: {error.strerror}. Check `cwd`."
        who = f" as the user {launch.user.name}" if launch.user else ""
        return f"cannot run {launch.command[0]!r}{who}: {error.strerror}. Check `command` and PATH."

    def _reap(self, popen: subprocess.Popen[bytes]) -> None:
        status = popen.wait()
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._exited.set_result, status)

    async def _ask_to_leave(self) -> None:
        # The end of stdin is how MCP asks a server to exit.
        if not self._writer.is_closing():
            self._writer.abort()
        await asyncio.wait([self._exited], timeout=_STDIN_CLOSED_SECONDS)

    def _log_stderr(self, line: bytes | Overlong) -> None:
        data = line.head + b" ... " + line.tail if isinstance(line, Overlong) else line
        if text := self._launch.redact(data.decode(errors="replace").rstrip()):
            self._stderr_tail.append(text[:500])
            self._history.append(text[:500])
            log.info("%s: %s", self._launch.name, text)
