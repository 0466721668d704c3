"""Each conversation's sandbox, which runs for as long as any of its programs does."""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from supervisor.feature import Base
from supervisor.features.sandbox import reprotect
from supervisor.features.sandbox.bubblewrap import PYTHON, Bubblewrap, running
from supervisor.features.sandbox.layout import Blueprint, Layout
from supervisor.features.sandbox.outer_ports import Inner, OuterPorts
from supervisor.features.sandbox.ways_out import WaysOut
from supervisor.journal.events import Kind, Origin, notice
from supervisor.protocol.forwarding import Connections
from supervisor.runtime.checkouts import Checkout
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import SpawnFailed, spawn
from supervisor.runtime.sandbox import Occupant, Published, Sandbox, Sandboxes
from supervisor.runtime.tasks import in_thread, stop, uninterrupted
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25
_REPROTECT = os.path.realpath(reprotect.__file__)


@dataclass
class _Running:
    sandbox: Bubblewrap
    stack: contextlib.AsyncExitStack
    users: int = 0


class BubblewrapSandboxes(Sandboxes):
    def __init__(self, base: Base) -> None:
        self.layout = Layout(base.settings)
        self._base = base
        self._outer = OuterPorts(base, Connections())
        self._ways_out = WaysOut(base, Connections())
        self._running: dict[str, _Running] = {}  # By conversation, or by `_for_own_work`.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closed: set[str] = set()  # These are deleted once their last program has ended.
        self.finish, self.close = self._outer.finish, self._outer.close

    def status(self) -> Json:
        return {"enabled": True}

    def safe_outside(self, launch: Launch) -> Launch:
        return self.layout.safe_outside(launch)

    async def enter(
        self, stack: contextlib.AsyncExitStack, checkout: Checkout | None, occupant: Occupant | None
    ) -> Sandbox:
        name = occupant.conversation if occupant else _for_own_work(checkout)
        async with self._turns[name]:
            if (known := self._running.get(name)) and not known.sandbox.is_alive:
                await uninterrupted(self._end(name, known))
            if name not in self._running:
                self._running[name] = await self._start(checkout, occupant)
            (current := self._running[name]).users += 1
        stack.push_async_callback(lambda: uninterrupted(self._leave(name, current)))
        return current.sandbox

    async def discard(self, conversation: str) -> None:
        async with self._turns[conversation]:
            self._closed.add(conversation)
            await self._delete_if_unused(conversation)

    async def publish(self, sandbox: Sandbox, port: int) -> Published:
        if (conversation := self._conversation_of(sandbox)) is None:
            raise SupervisorError("Its sandbox has ended.")
        return await self._outer.publish(sandbox, Inner(conversation, port))

    def owns(self, port: int) -> bool:
        return self._outer.owns(port)

    def behind(self, port: int) -> tuple[Sandbox, int] | None:
        conversation, inner = self._outer.inner_of(port)
        return (known.sandbox, inner) if (known := self._running.get(conversation)) else None

    def outer_location(self, sandbox: Sandbox, location: bytes) -> bytes:
        return self._outer.outer_location(self._conversation_of(sandbox) or "", location)

    def _conversation_of(self, sandbox: Sandbox) -> str | None:
        return next((name for name, each in self._running.items() if each.sandbox is sandbox), None)

    async def _start(self, checkout: Checkout | None, occupant: Occupant | None) -> _Running:
        if occupant and self._base.ports.origin is None:
            raise SpawnFailed(
                "from a sandbox it reaches its model through a port of ours on loopback, and there "
                "is none. Start the supervisor with `supervisor serve`, or with --host 0.0.0.0."
            )
        async with contextlib.AsyncExitStack() as stack:
            try:
                laying_out = in_thread(lambda: self.layout.blueprint(checkout, occupant))
                blueprint = await uninterrupted(laying_out)
                seen = await asyncio.to_thread(_identities, blueprint.protected)
                sandbox = await stack.enter_async_context(running(*blueprint[:2]))
                if occupant:
                    await self._ways_out.open(stack, sandbox, occupant)
            except OSError as error:
                raise SpawnFailed(f"the sandbox cannot be made: {error}.") from None
            if occupant and blueprint.protected:
                origin = Origin(occupant.conversation)
                watch = asyncio.create_task(
                    self._guard_repository(sandbox, blueprint, seen, origin)
                )
                stack.push_async_callback(self._quarantine, blueprint, origin)
                stack.push_async_callback(stop, watch)
                stack.callback(sandbox.end)
            return _Running(sandbox, stack.pop_all())

    async def _leave(self, name: str, left: _Running) -> None:
        async with self._turns[name]:
            left.users -= 1
            if not left.users and self._running.get(name) is left:
                await self._end(name, left)
                await self._delete_if_unused(name)

    async def _end(self, name: str, ended: _Running) -> None:
        del self._running[name]
        await ended.stack.aclose()

    async def _delete_if_unused(self, name: str) -> None:
        if name in self._closed and name not in self._running:
            self._closed.remove(name)
            try:
                await in_thread(lambda: self.layout.discard(name))
            except OSError as error:
                log.warning("the home folder of the conversation %s is left: %s", name, error)

    async def _guard_repository(
        self, sandbox: Bubblewrap, blueprint: Blueprint, seen: dict[Path, object], origin: Origin
    ) -> None:
        """A mount protects neither a file that is new, nor one that was replaced from outside."""
        protected = partial(blueprint.repository.protected, self.layout.user)
        while sandbox.is_alive:
            await self._quarantine(blueprint, origin)
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                now = await asyncio.to_thread(lambda: _identities(protected()))
            except OSError:  # We are out of descriptors, and look again.
                continue
            replaced = [str(path) for path in now if now[path] != seen.get(path)]
            if replaced and (why := await _protect_again(sandbox, replaced)):
                self._tell(origin, f"The sandbox was ended, as {replaced[0]} was open to it: {why}")
                sandbox.end()
            seen = now

    async def _quarantine(self, blueprint: Blueprint, origin: Origin) -> None:
        def move_away() -> list[Path]:
            moved = []
            for path in blueprint.repository.forbidden():
                with contextlib.suppress(OSError):
                    moved.append(path.rename(f"{path}.refused-{time.time_ns()}"))
            return moved

        for path in await asyncio.to_thread(move_away):
            text = f"A file that would give git other settings and hooks was moved to {path}."
            self._tell(origin, text)

    def _tell(self, origin: Origin, text: str) -> None:
        log.warning("%s", text)
        self._base.journal.log.add(origin, Kind.NOTICE, notice("sandbox", text))


def _for_own_work(checkout: Checkout | None) -> str:
    return f"work on {checkout.conversation if checkout else 'the folder'}"


def _identities(paths: list[Path]) -> dict[Path, object]:
    """A file system may give a new file the old one's inode, so a file's time counts too."""
    found: dict[Path, object] = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = path.lstat()
            found[path] = status.st_ino, path.is_file() and status.st_ctime_ns
    return found


async def _protect_again(sandbox: Bubblewrap, paths: list[str]) -> str | None:
    """Return why that cannot be done, if so."""
    command = (*PYTHON, _REPROTECT, str(sandbox.pid), *paths)
    try:
        async with spawn(Launch("reprotect", command), stdin=False) as process:
            said = (await process.stderr.read()).decode(errors="replace").strip()
            return (said[-200:] or "no reason was given") if await process.wait() else None
    except SpawnFailed as error:
        return str(error)
