"""Running workers, which do all that is done to the workspace, as the agent's user."""

import asyncio
import contextlib
import json
import sys
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import Any

from supervisor.features.workspace.layout import Layout
from supervisor.features.workspace.messages import (
    DATA,
    HEAD,
    WorkspaceError,
    data_frame,
    json_frame,
)
from supervisor.runtime import environment
from supervisor.runtime.child_log import ChildLog
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import Process, SpawnFailed, spawn
from supervisor.runtime.tasks import stop, uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.workspace import WorkspaceSettings

_LARGEST_FRAME = 64 * 1024 * 1024
_IDLE_WORKERS = 2
_IDLE_SECONDS = 60.0  # A checkout keeps its workers for so long.


class WorkerGone(WorkspaceError):
    """A worker ended in the middle of a request, so nobody knows how far it got."""


class Worker:
    """Answers one request at a time. Everything here raises `WorkspaceError`."""

    def __init__(self, process: Process, stack: contextlib.AsyncExitStack) -> None:
        self._process = process
        self._stack = stack
        self._buffer = bytearray()
        self._mid_request = False

    @property
    def reusable(self) -> bool:
        return not (self._mid_request or self._process.stdout.closed.is_set())

    async def call(self, operation: str, **arguments: Any) -> Json:
        self._mid_request = True
        self._process.stdin.write(json_frame({"operation": operation, **arguments}))
        return await self._reply()

    async def begin(self, operation: str, **arguments: Any) -> Json:
        """Like `call`, for an operation that goes on with `download` or `upload`."""
        reply = await self.call(operation, **arguments)
        self._mid_request = True
        return reply

    async def download(self) -> AsyncIterator[bytes]:
        while True:
            kind, payload = await self._frame()
            if kind != DATA:
                self._understand(payload)
            if not payload:
                break
            yield payload
        await self._reply()

    async def upload(self, content: AsyncIterable[bytes]) -> Json:
        pipe = self._process.stdin
        async for chunk in content:
            if pipe.closed.is_set():  # The worker has given up, and its reply says why.
                break
            if chunk:
                pipe.write(data_frame(chunk))
                await pipe.drain()
        pipe.write(data_frame(b""))
        try:
            return await self._reply()
        except WorkspaceError:
            self._mid_request = True  # It has not read all that it was sent.
            raise

    async def end(self) -> None:
        await uninterrupted(self._stack.aclose())

    async def _reply(self) -> Json:
        _, payload = await self._frame()
        return self._understand(payload)

    def _understand(self, payload: bytes) -> Json:
        reply: Json = json.loads(payload)
        self._mid_request = False
        if "error" in reply:
            raise WorkspaceError(reply["error"], reply["code"])
        return reply

    async def _frame(self) -> tuple[bytes, bytes]:
        kind, length = HEAD.unpack(await self._read(HEAD.size))
        if length > _LARGEST_FRAME:
            raise WorkerGone("The answer about the workspace is too large.")
        return kind, await self._read(length)

    async def _read(self, length: int) -> bytes:
        while len(self._buffer) < length:
            if not (data := await self._process.stdout.read()):
                raise WorkerGone("The process that works on the workspace's files was ended.")
            self._buffer += data
        data = bytes(memoryview(self._buffer)[:length])
        del self._buffer[:length]
        return data


class Workers:
    """Lends out up to `most` workers at a time. They start on first need, and are used again."""

    def __init__(self, layout: Layout, settings: WorkspaceSettings, most: int) -> None:
        rules = settings.model_dump(exclude={"snapshots", "keep", "snapshot_timeout"})
        plan = {
            "identity": layout.user and layout.user.for_popen(),
            "root": str(layout.root),
            "hidden": list(map(str, layout.hidden)),
            "repository": str(layout.repository),
            "env": layout.env,
            "rules": rules,
        }
        flags = ("-E", "-P", "-X", "utf8")
        command = (sys.executable, *flags, "-m", f"{__package__}.worker", json.dumps(plan))
        self._launch = Launch("workspace worker", command, Path("/"), env=environment.inherited())
        self._sandboxes = layout.sandboxes
        self._checkout = layout.checkout
        self._retiring: asyncio.Task[None] | None = None
        self._places = asyncio.Semaphore(most)
        self._idle: list[Worker] = []
        self._room = _IDLE_WORKERS

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[Worker]:
        """A worker that is left in the middle of a request is ended."""
        async with self._places:
            worker = await self._take()
            try:
                yield worker
            finally:
                if worker.reusable and len(self._idle) < self._room:
                    self._idle.append(worker)
                    self._retire_later()
                else:
                    await worker.end()

    async def call(self, operation: str, **arguments: Any) -> Json:
        async with self.borrow() as worker:
            return await worker.call(operation, **arguments)

    async def close(self) -> None:
        self._room = 0
        if self._retiring:
            await stop(self._retiring)
        await self._retire(0)

    def _retire_later(self) -> None:
        if self._retiring:
            self._retiring.cancel()
        if self._checkout:
            self._retiring = asyncio.create_task(self._retire(_IDLE_SECONDS))

    async def _retire(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        while self._idle:
            await self._idle.pop().end()

    async def _take(self) -> Worker:
        while self._idle:
            if (worker := self._idle.pop()).reusable:
                return worker
            await worker.end()
        try:
            async with contextlib.AsyncExitStack() as starting:
                sandbox = await self._sandboxes.enter(starting, self._checkout, None)
                launch = sandbox.adapt(self._launch) if sandbox else self._launch
                process = await starting.enter_async_context(spawn(launch))
                stack = starting.pop_all()
        except SpawnFailed as error:
            raise WorkspaceError(f"The workspace cannot be reached: {error}") from None
        logged = ChildLog(self._launch, deque(maxlen=0)).follow(process.stderr)
        stack.push_async_callback(stop, asyncio.create_task(logged))
        return Worker(process, stack)
