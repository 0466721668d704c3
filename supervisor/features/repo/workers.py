"""Running the worker in the user's repository or in a checkout, inside its sandbox."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from supervisor.feature import Base
from supervisor.runtime import environment
from supervisor.runtime.checkouts import Checkout
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import OutputPipe, Process, spawn
from supervisor.runtime.sandbox import Sandbox
from supervisor.runtime.types import Json
from supervisor.settings.launches import plan_launch

_MAX_OUTPUT = 64 * 1024 * 1024
_USERS_SETTINGS = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


class Worker:
    """Everything here raises `SupervisorError`."""

    def __init__(self, base: Base, top: Path, sandbox: Sandbox | None) -> None:
        settings = base.settings
        agent = plan_launch("agent", settings.agent, settings.agent_data_dir)
        own = {} if sandbox or agent.user else environment.variables(_USERS_SETTINGS)
        self._env = own | {name: agent.env[name] for name in agent.env.keys() & {"PATH", "HOME"}}
        self._plan = {"identity": agent.user and agent.user.for_popen(), "top": str(top)}
        self._sandbox = sandbox
        self._timeout = settings.repo.timeout

    async def call(self, operation: str, **arguments: Any) -> Json:
        async with within(self._timeout), self.running(operation) as process:
            output, complaint = await communicate(process, json.dumps(arguments).encode())
        try:
            reply = await asyncio.to_thread(json.loads, output)
        except ValueError:
            said = complaint.decode(errors="replace").strip()[-300:]
            raise SupervisorError(f"The process that runs git was ended. {said}".strip()) from None
        if "error" in reply:
            raise SupervisorError(reply["error"])
        return dict(reply["result"])

    def running(self, operation: str) -> contextlib.AbstractAsyncContextManager[Process]:
        plan = json.dumps(self._plan | {"operation": operation})
        command = (sys.executable, "-E", "-P", "-X", "utf8", "-m", f"{__package__}.worker", plan)
        launch = Launch("git worker", command, Path("/"), env=self._env)
        return spawn(self._sandbox.adapt(launch) if self._sandbox else launch)


@contextlib.asynccontextmanager
async def working_in(base: Base, place: Checkout | Path) -> AsyncIterator[Worker]:
    """`place` is a checkout, or the top of the user's repository."""
    checkout, top = (None, place) if isinstance(place, Path) else (place, place.top)
    if not await asyncio.to_thread(os.path.isdir, top):
        raise SupervisorError(f"The folder {top} is gone.")
    async with contextlib.AsyncExitStack() as stack:
        yield Worker(base, top, await base.sandboxes.enter(stack, checkout, None))


@contextlib.asynccontextmanager
async def within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise SupervisorError(f"git took over {seconds:g} s ([repo] timeout).") from None


async def communicate(process: Process, given: bytes = b"") -> tuple[bytes, bytes]:
    """What it prints on stdout and on stderr, once it has exited."""
    process.stdin.write(given)
    process.stdin.close()
    kept = bytearray(), bytearray()
    readers = [
        asyncio.create_task(_read(*each))
        for each in zip((process.stdout, process.stderr), kept, strict=True)
    ]
    try:
        await process.wait()
        await readers[0]
        await asyncio.wait(readers, timeout=1)  # ssh may leave a process behind that holds stderr.
    finally:
        for reader in readers:
            reader.cancel()
    if len(kept[0]) > _MAX_OUTPUT:
        raise SupervisorError(f"git's answer is over {_MAX_OUTPUT >> 20} MB.")
    return bytes(kept[0]), bytes(kept[1])


async def _read(pipe: OutputPipe, kept: bytearray) -> None:
    while data := await pipe.read():
        kept += data if len(kept) <= _MAX_OUTPUT else b""
