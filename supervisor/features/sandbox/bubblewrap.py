"""One running sandbox: starting it, and what its first process does for us."""

import asyncio
import contextlib
import dataclasses
import errno
import marshal
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import IO

import psutil

from supervisor.features.sandbox import first_process
from supervisor.features.sandbox.availability import find_bwrap
from supervisor.features.sandbox.first_process import IPV4, IPV6, START
from supervisor.names import LAUNCH_MARKER
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed, spawn
from supervisor.runtime.sandbox import Sandbox
from supervisor.runtime.tasks import in_thread

PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_FIRST_PROCESS = os.path.realpath(first_process.__file__)
_CREDENTIALS = struct.Struct("iII")
_START_SECONDS = 30.0
_BACKLOG = 1024
_ENDED = "the sandbox has ended"


class Bubblewrap(Sandbox):
    """`variables` are set for all its programs, and one that is None is taken away."""

    def __init__(self, control: socket.socket, pid: int, variables: Mapping[str, str | None]):
        self.pid = pid
        self.own_ports = set()
        self.is_alive = True
        self._control = control
        self._variables = variables
        self._loop = asyncio.get_running_loop()
        self._wanted: deque[asyncio.Future[socket.socket]] = deque()
        self._loop.add_reader(control, self._receive)

    def adapt(self, launch: Launch) -> Launch:
        env = {**launch.env, **self._variables}
        kept = {name: value for name, value in env.items() if value is not None}
        return dataclasses.replace(launch, env=kept, sandbox=self)

    def start(self, launch: Launch, marker: str, *, stdin: bool) -> "_Child":
        env, cwd = {**launch.env, LAUNCH_MARKER: marker}, os.path.realpath(launch.cwd or ".")
        if any("\0" in word for word in launch.command):
            raise ValueError("embedded null byte")
        identity = launch.user and launch.user.for_popen()
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:

            def pipe(our_mode: str) -> tuple[IO[bytes], int]:
                own, other = os.pipe()[:: 1 if our_mode == "rb" else -1]
                theirs.callback(os.close, other)
                if launch.user:  # Else it could not open /dev/stdout.
                    os.fchown(other, launch.user.uid, launch.user.gid)
                return ours.enter_context(os.fdopen(own, our_mode, buffering=0)), other

            request = theirs.enter_context(os.fdopen(os.memfd_create("request"), "wb"))
            marshal.dump((list(launch.command), cwd, env, identity, int(marker)), request)
            request.flush()
            report, their_report = socket_pair()
            pipes = [pipe(mode) for mode in ("rb", "wb", "rb", "rb")]
            status, given, stdout, stderr = (file for file, _ in pipes)
            handed = [request.fileno(), their_report.fileno(), *(other for _, other in pipes)]
            if not stdin:
                given.close()
                handed[3] = theirs.enter_context(open(os.devnull, "rb")).fileno()  # noqa: PTH123
            with report:
                with their_report:
                    socket.send_fds(self._control, [START], handed)
                theirs.close()
                pid = _pid_of_sender(report)
                if failure := report.recv(100):
                    step, number = failure.split()
                    name = launch.cwd if step == b"folder" else launch.command[0]
                    raise OSError(int(number), os.strerror(int(number)), name)
            ours.pop_all()
        return _Child(pid, status, given if stdin else None, stdout, stderr)

    @contextlib.asynccontextmanager
    async def listening(
        self, port: int = 0, host: str = "127.0.0.1"
    ) -> AsyncIterator[socket.socket]:
        with await self._socket(IPV6 if ":" in host else IPV4) as listener:
            listener.bind((host, port))
            listener.listen(_BACKLOG)
            self.own_ports.add(port := listener.getsockname()[1])
            try:
                yield listener
            finally:
                self.own_ports.discard(port)

    async def connect(self, port: int) -> socket.socket:
        if port in self.own_ports:
            raise ConnectionRefusedError
        try:
            return await self._connect(IPV4, "127.0.0.1", port)
        except ConnectionRefusedError:
            with contextlib.suppress(OSError):
                return await self._connect(IPV6, "::1", port)
            raise

    def end(self) -> None:
        """Its first process exits, and the kernel ends the rest."""
        if self.is_alive:
            self.is_alive = False
            self._loop.remove_reader(self._control)
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)
            for wanted in (each for each in self._wanted if not each.done()):
                wanted.set_exception(ConnectionRefusedError(errno.ECONNREFUSED, _ENDED))

    async def _connect(self, family: bytes, host: str, port: int) -> socket.socket:
        with contextlib.ExitStack() as unless_connected:
            made = unless_connected.enter_context(await self._socket(family))
            await self._loop.sock_connect(made, (host, port))
            unless_connected.pop_all()
        return made

    async def _socket(self, family: bytes) -> socket.socket:
        """A socket belongs to the network in which it was made, wherever it is then used."""
        while self.is_alive:
            try:
                self._control.send(family, socket.MSG_DONTWAIT)
            except BlockingIOError:
                await asyncio.sleep(0.005)
            else:
                self._wanted.append(wanted := self._loop.create_future())
                made: socket.socket = await wanted
                return made
        raise ConnectionRefusedError(errno.ECONNREFUSED, _ENDED)

    def _receive(self) -> None:
        try:
            flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
            said, extra, _, _ = self._control.recvmsg(10, 256, flags)
        except BlockingIOError:
            return
        except OSError:
            said, extra = b"", []
        rights = b"".join(data for _, kind, data in extra if kind == socket.SCM_RIGHTS)
        with contextlib.ExitStack() as unless_taken:
            descriptors = list(memoryview(rights).cast("i"))
            for descriptor in descriptors:
                unless_taken.callback(os.close, descriptor)
            if not (said.isdigit() and self._wanted and len(descriptors) < 2):
                self.end()
            elif (wanted := self._wanted.popleft()).done():
                pass
            elif descriptors:
                wanted.set_result(made := socket.socket(fileno=descriptors[0]))
                unless_taken.pop_all()
                made.setblocking(False)
            else:  # If it sent one, we had no descriptor left for it.
                number = int(said) or errno.EMFILE
                wanted.set_exception(OSError(number, os.strerror(number)))


class _Child:
    """A child of the sandbox's first process, which tells us of its exit through a pipe."""

    def __init__(
        self,
        pid: int,
        status: IO[bytes],
        stdin: IO[bytes] | None,
        stdout: IO[bytes] | None,
        stderr: IO[bytes] | None,
    ) -> None:
        self.pid, self.stdin, self.stdout, self.stderr = pid, stdin, stdout, stderr
        self._process: psutil.Process | None = None  # It knows if the pid has become another's.
        with contextlib.suppress(psutil.Error):
            self._process = psutil.Process(pid)
        self._pipe = status
        self._status: int | None = None
        self._reading = threading.Lock()

    def wait(self, timeout: float | None = None) -> int:
        """Only the call with no `timeout` waits for the pipe. Any other waits for that call."""
        if not self._reading.acquire(timeout=-1 if timeout is None else timeout):
            raise subprocess.TimeoutExpired("", timeout or 0)
        try:
            if self._status is None:
                with self._pipe:
                    said = self._pipe.read(10)
                self._status = int(said) if said.lstrip(b"-").isdigit() else -signal.SIGKILL
            return self._status
        finally:
            self._reading.release()

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            if self._process:
                self._process.kill()


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The first is told by the kernel which process has sent each message."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    return ours, theirs


def _pid_of_sender(ours: socket.socket) -> int:
    """Wait for a message. It blocks, and raises `OSError` if none comes."""
    (waiting := select.poll()).register(ours, select.POLLIN)
    if not waiting.poll(_START_SECONDS * 1000):
        raise OSError(errno.ETIMEDOUT, "the sandbox does not answer")
    said, extra, _, _ = ours.recvmsg(100, socket.CMSG_SPACE(_CREDENTIALS.size))
    if not (said and extra):
        raise OSError(errno.EAGAIN, "the sandbox has ended, or can start no more processes")
    return int(_CREDENTIALS.unpack(extra[0][2])[0])


@contextlib.asynccontextmanager
async def running(
    options: Sequence[str], variables: Mapping[str, str | None]
) -> AsyncIterator[Bubblewrap]:
    """`options` are bwrap's. Raises `SpawnFailed`."""
    if (program := await asyncio.to_thread(find_bwrap)) is None:
        raise SpawnFailed("the sandbox cannot be made, as bwrap is gone. Install bubblewrap again.")
    async with contextlib.AsyncExitStack() as stack:
        try:
            control, theirs = map(stack.enter_context, socket_pair())
        except OSError as error:
            raise SpawnFailed(f"the sandbox cannot be made: {error.strerror}.") from None
        first = (*PYTHON, _FIRST_PROCESS, str(theirs.fileno()))
        launch = Launch("sandbox", (program, *options, "--chdir", "/", "--", *first))
        with theirs:
            spawning = spawn(launch, stdin=False, descriptors=[theirs.fileno()])
            process = await stack.enter_async_context(spawning)
        stack.callback(_shut, control)
        try:
            pid = await in_thread(lambda: _pid_of_sender(control))
        except OSError as error:
            process.kill()
            said = " ".join((await process.stderr.read()).decode(errors="replace").split())
            raise SpawnFailed(f"the sandbox cannot be made: {said[-500:] or error}") from None
        stack.callback((sandbox := Bubblewrap(control, pid, variables)).end)
        yield sandbox


def _shut(control: socket.socket) -> None:
    with contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
