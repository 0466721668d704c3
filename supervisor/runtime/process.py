"""The one way to run a child: `async with spawn(launch) as process`.

Starting, reaping and ending it happen in threads, and its pipes are read at the reader's pace.
"""

import asyncio
import contextlib
import errno
import os
import subprocess
from collections.abc import AsyncIterator
from typing import IO

from supervisor.runtime import family
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.family import Family, Watchdog
from supervisor.runtime.launch import Launch
from supervisor.runtime.tasks import in_thread, uninterrupted

_CHUNK_BYTES = 64 * 1024


class SpawnFailed(SupervisorError):
    """The program could not be started at all. `errno` is the system's reason, if it gave one."""

    def __init__(self, message: str, errno: int | None = None) -> None:
        super().__init__(message)
        self.errno = errno


class OutputPipe(asyncio.Protocol):
    """A child's stdout or stderr. While nobody reads it, the child waits."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._transport: asyncio.ReadTransport | None = None
        self._buffer = bytearray()
        self._readable = asyncio.Event()

    async def read(self) -> bytes:
        """The next 64 KiB at most. Returns no bytes only at the end."""
        await self._readable.wait()
        data = bytes(self._buffer[:_CHUNK_BYTES])
        del self._buffer[:_CHUNK_BYTES]
        if not self._buffer and self._transport and not self.closed.is_set():
            self._readable.clear()
            self._transport.resume_reading()
        return data

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._readable.set()
        if len(self._buffer) >= _CHUNK_BYTES and self._transport:
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._readable.set()


class InputPipe(asyncio.Protocol):
    """A child's stdin. What is written after it has closed is dropped."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._transport: asyncio.WriteTransport | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def unsent(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else 0

    def write(self, data: bytes) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        """Wait until the child has read most of what it was sent."""
        await self._writable.wait()

    def close(self) -> None:
        """End the input after what has been written."""
        if self._transport:
            self._transport.close()

    def abort(self) -> None:
        """End the input at once."""
        if self._transport:
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._writable.set()
        self.closed.set()


class _LoopsPipe:
    """A pipe's descriptor, which the event loop owns.

    uvloop closes the descriptor and then its file object. With a real file object, that second
    close could hit a descriptor that another thread has opened in between.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._must_close = isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        if self._must_close:
            self._must_close = False
            os.close(self._descriptor)


class Process:
    """One run of a program."""

    pid: int
    family: Family
    exited: asyncio.Future[int]  # The pipes cannot tell of an exit: a grandchild may hold them.

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.stdin = InputPipe()
        self.stdout = OutputPipe()
        self.stderr = OutputPipe()
        self._watchdog: Watchdog | None = None
        self._popen: subprocess.Popen[bytes] | None = None
        self._unconnected: list[IO[bytes] | None] = []

    async def wait(self) -> int:
        """Wait for the program itself to exit, and return its status."""
        return await asyncio.shield(self.exited)

    def kill(self) -> None:
        """End the program itself at once. The rest of its family ends with the `spawn` block."""
        if self._popen:
            self._popen.kill()

    async def _start(self, stdin: bool) -> None:
        loop = asyncio.get_running_loop()
        try:
            popen = await in_thread(lambda: self._fork(stdin))
            self.exited = in_thread(popen.wait)
            self._unconnected = [popen.stdin, popen.stderr, popen.stdout]
            await loop.connect_read_pipe(lambda: self.stdout, self._hand_over())
            await loop.connect_read_pipe(lambda: self.stderr, self._hand_over())
            if stdin:
                await loop.connect_write_pipe(lambda: self.stdin, self._hand_over())
        except OSError as error:
            raise SpawnFailed(_explain(self.launch, error), error.errno) from None
        except ValueError:
            message = f"cannot run {self.launch.command[0]!r}: an argument cannot hold a NUL."
            raise SpawnFailed(message) from None

    def _hand_over(self) -> _LoopsPipe:
        pipe = self._unconnected.pop()
        assert pipe is not None
        with pipe:
            return _LoopsPipe(os.dup(pipe.fileno()))

    def _fork(self, stdin: bool) -> subprocess.Popen[bytes]:
        launch, marker = self.launch, family.new_marker()
        self._watchdog = Watchdog(marker)
        identity = launch.user.for_popen() if launch.user else {}
        with family.marking(marker):
            self._popen = popen = subprocess.Popen(
                launch.command,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=launch.cwd,
                env={**launch.env, family.MARKER: marker},
                start_new_session=True,
                **identity,
            )
        self.pid, self.family = popen.pid, Family(marker, popen.pid)
        self._watchdog.watch(popen.pid)
        return popen

    async def _end(self) -> None:
        def end_family() -> None:
            if self._popen:
                self.family.end()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._popen.wait(1)
            if self._watchdog:
                self._watchdog.dismiss()

        self.stdin.abort()
        await in_thread(end_family)
        self.stdout.close()
        self.stderr.close()
        for pipe in filter(None, self._unconnected):
            pipe.close()


@contextlib.asynccontextmanager
async def spawn(launch: Launch, *, stdin: bool = True) -> AsyncIterator[Process]:
    """Run a program, or raise `SpawnFailed`. Leaving the block ends all that it has started."""
    process = Process(launch)
    try:
        await uninterrupted(process._start(stdin))
        yield process
    finally:
        await uninterrupted(process._end())


def _explain(launch: Launch, error: OSError) -> str:
    if launch.cwd and str(error.filename) == str(launch.cwd):
        return f"cannot run in the folder {launch.cwd}: {error.strerror}. Check `cwd`."
    who = f" as the user {launch.user.name}" if launch.user else ""
    about_the_program = error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR)
    cure = " Check `command` and PATH." if about_the_program else ""
    return f"cannot run {launch.command[0]!r}{who}: {error.strerror}.{cure}"
