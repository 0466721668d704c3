"""The one way to run a child: `async with spawn(launch) as process`.

Starting, reaping and ending it happen in threads, and its pipes are read at the reader's pace.
"""

import asyncio
import contextlib
import errno
import os
import subprocess
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import IO

import psutil

from supervisor.names import LAUNCH_MARKER
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process_tree import ProcessTree, Watchdog, marking, new_marker
from supervisor.runtime.sandbox import Child
from supervisor.runtime.tasks import in_thread, uninterrupted

NOT_IN_THE_SANDBOX = "If the sandbox hides it, add its folder to [sandbox] read."

_POLL_SECONDS = 1.0
_POLLS = 4  # A profiler stops a process for less than this.
_CHUNK_BYTES = 64 * 1024


async def suspended(pid: int) -> None:
    """Wait until the child `pid`, or the program that it wraps, has been stopped for a while.

    Silence cannot tell, since a long call is silent too. So the kernel is asked.
    """
    processes = await asyncio.to_thread(with_wrapped, pid)
    polls = 0
    while polls < _POLLS:
        await asyncio.sleep(_POLL_SECONDS)
        polls = polls + 1 if await asyncio.to_thread(_any_stopped, processes) else 0


def with_wrapped(pid: int) -> list[psutil.Process]:
    """The child, and those of its descendants that read its stdin, as one behind `npx` does."""
    found = []
    with contextlib.suppress(psutil.Error, OSError):
        found.append(child := psutil.Process(pid))
        found += (each for each in child.children(True) if _stdin(each.pid) == _stdin(pid))
    return found


def _stdin(pid: int) -> Path:
    return Path(f"/proc/{pid}/fd/0").readlink()


def _any_stopped(processes: list[psutil.Process]) -> bool:
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if process.status() == psutil.STATUS_STOPPED:
                return True
    return False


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
    tree: ProcessTree
    exited: asyncio.Future[int]  # The pipes cannot tell of an exit: a grandchild may hold them.

    def __init__(self, launch: Launch, descriptors: Sequence[int]) -> None:
        self.launch = launch
        self._descriptors = descriptors
        self.stdin = InputPipe()
        self.stdout = OutputPipe()
        self.stderr = OutputPipe()
        self._watchdog: Watchdog | None = None
        self._popen: Child | None = None
        self._unconnected: list[IO[bytes] | None] = []

    async def wait(self) -> int:
        """Wait for the program itself to exit, and return its status."""
        return await asyncio.shield(self.exited)

    def kill(self) -> None:
        """End the program itself at once. The rest of its tree ends with the `spawn` block."""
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

    def _fork(self, stdin: bool) -> Child:
        launch, marker = self.launch, new_marker()
        if launch.sandbox:  # It needs no watchdog, as its whole sandbox ends with us.
            self._popen = launch.sandbox.start(launch, marker, stdin=stdin)
            self.pid, self.tree = self._popen.pid, ProcessTree(marker, self._popen.pid)
            return self._popen
        self._watchdog = Watchdog(marker)
        identity = launch.user.for_popen() if launch.user else {}
        with marking(marker):
            self._popen = popen = subprocess.Popen(
                launch.command,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=launch.cwd,
                env={**launch.env, LAUNCH_MARKER: marker},
                start_new_session=True,
                pass_fds=self._descriptors,
                **identity,
            )
        self.pid, self.tree = popen.pid, ProcessTree(marker, popen.pid)
        self._watchdog.watch(popen.pid)
        return popen

    async def _end(self) -> None:
        def end_tree() -> None:
            if self._popen:
                self.tree.end()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._popen.wait(1)
            if self._watchdog:
                self._watchdog.dismiss()

        self.stdin.abort()
        await in_thread(end_tree)
        self.stdout.close()
        self.stderr.close()
        for pipe in filter(None, self._unconnected):
            pipe.close()


@contextlib.asynccontextmanager
async def spawn(
    launch: Launch, *, stdin: bool = True, descriptors: Sequence[int] = ()
) -> AsyncIterator[Process]:
    """Run a program, or raise `SpawnFailed`. Leaving the block ends all that it has started."""
    process = Process(launch, descriptors)
    try:
        await uninterrupted(process._start(stdin))
        yield process
    finally:
        await uninterrupted(process._end())


def _explain(launch: Launch, error: OSError) -> str:
    if launch.cwd and str(error.filename) == str(launch.cwd):
        cure = f"Check `cwd`. {NOT_IN_THE_SANDBOX if launch.sandbox else ''}".strip()
        return f"cannot run in the folder {launch.cwd}: {error.strerror}. {cure}"
    who = f" as the user {launch.user.name}" if launch.user else ""
    about_the_program = error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR)
    cure = " Check `command` and PATH." if about_the_program else ""
    cure += f" {NOT_IN_THE_SANDBOX}" if about_the_program and launch.sandbox else ""
    return f"cannot run {launch.command[0]!r}{who}: {error.strerror}.{cure}"
