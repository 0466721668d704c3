"""Finding views: the ports on which the agent's processes listen and speak HTTP."""

import asyncio
import sys
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import psutil

from supervisor.agent.probing import Probe
from supervisor.protocol.interactions import view_entry
from supervisor.runtime.family import Family, members_of
from supervisor.runtime.sockets import Listener, held_by, listeners, ports_by_link
from supervisor.runtime.types import Json
from supervisor.runtime.users import User

_POLL_SECONDS = 0.4
_FIRST_ANSWER_SECONDS = 0.2


class _Program(NamedTuple):
    name: str
    started: float  # On the monotonic clock.


class _Port(NamedTuple):
    name: str
    probe: Probe


class _Scan(NamedTuple):
    """What a scan went by, so that the next one can tell whether anything has changed."""

    listeners: set[Listener]
    families: set[Family]
    private_pids: set[int]

    def covers(self, later: "_Scan") -> bool:
        """A new family counts as a change: it may have opened its port before we heard of it."""
        is_same = (later.listeners, later.private_pids) == (self.listeners, self.private_pids)
        return is_same and later.families <= self.families


_NO_SCAN = _Scan(set(), set(), set())


class ViewFinder:
    """Looks through `families`, but for `private_pids`. `user` is the agent's own, if any.

    `on_view` is told of each new view, and of how many seconds ago its program was started.
    """

    def __init__(
        self,
        families: Callable[[], Iterable[Family]],
        private_pids: Callable[[], Iterable[int]],
        user: User | None,
        on_view: Callable[[Json, float], None],
    ) -> None:
        self._on_view = on_view
        self._families = families
        self._private_pids = private_pids
        self._user = user
        self._ports: dict[int, _Port] = {}  # The oldest comes first.
        self._last_scan = _NO_SCAN
        self._scanning = asyncio.Lock()

    async def watch(self) -> None:
        """Look often, as only that tells which port came first."""
        try:
            while True:
                await self._scan()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._keep_only(())

    async def views(self) -> list[Json]:
        """Those that serve pages come first, and among equals the oldest."""
        if new := await self._scan():
            await asyncio.wait([probe.first_look for probe in new], timeout=_FIRST_ANSWER_SECONDS)
        found = {port: entry for port, entry in self._ports.items() if entry.probe.is_view}
        if len(found) > 1 and (asked := [t for _, p in found.values() if (t := p.ask_for_page())]):
            await asyncio.wait(asked, timeout=_FIRST_ANSWER_SECONDS)
        ordered = sorted(found, key=lambda port: not found[port].probe.serves_pages)
        return [view_entry(found[port].name, port) for port in ordered]

    async def _scan(self) -> list[Probe]:
        """Return the probes of the ports that are new."""
        async with self._scanning:
            families, private = set(self._families()), set(self._private_pids())
            if not families:
                self._keep_only(())
                self._last_scan = _NO_SCAN
                return []
            try:
                now = await asyncio.to_thread(lambda: set(listeners()))
                scan = _Scan(now, families, private)
                if now and self._last_scan.covers(scan):
                    return []
                found = await asyncio.to_thread(_ports_of, families, private, now, self._user)
            except OSError:  # We are out of descriptors, and keep what we know.
                return []
            reopened = {listener.port for listener in now - self._last_scan.listeners}
            self._last_scan = scan
            # A view keeps its place if its server was restarted between two looks.
            self._keep_only(
                [
                    port
                    for port, (_, probe) in self._ports.items()
                    if port in found and (probe.is_view or port not in reopened)
                ]
            )
            new = {
                port: self._probe(port, program)
                for port, program in found.items()
                if port not in self._ports
            }
            self._ports |= new
            return [entry.probe for entry in new.values()]

    def _probe(self, port: int, program: _Program) -> _Port:
        def report(look: asyncio.Task[None]) -> None:
            if probe.is_view:
                self._on_view(view_entry(program.name, port), time.monotonic() - program.started)

        probe = Probe(port)
        probe.first_look.add_done_callback(report)
        return _Port(program.name, probe)

    def _keep_only(self, ports: Collection[int]) -> None:
        for port in self._ports.keys() - set(ports):
            self._ports.pop(port).probe.cancel()


def _ports_of(
    families: set[Family], private: set[int], listening: set[Listener], user: User | None
) -> dict[int, _Program]:
    """Each port with its program, those of older programs first."""
    found: list[tuple[float, int, int, int, str]] = []
    hidden, ports = set(), ports_by_link(listening)
    for process in members_of(families):
        try:
            age, name = (_started(process), process.pid), process.name()
            sockets = _sockets_of(process, ports, user)
        except (psutil.AccessDenied, PermissionError):
            # A process can forbid even its own user to look into it.
            found += (
                (time.monotonic(), 0, at.inode, at.port, "agent")
                for at in listening
                if user and at.uid == user.uid
            )
        except (psutil.Error, FileNotFoundError, ProcessLookupError):
            continue
        else:
            found += ((*age, descriptor, port, name) for descriptor, port in sockets)
            hidden |= {port for _, port in sockets if process.pid in private}
    return {
        port: _Program(name, started)
        for started, _, _, port, name in sorted(found)
        if port not in hidden
    }


def _sockets_of(
    process: psutil.Process, ports: dict[str, int], user: User | None
) -> list[tuple[int, int]]:
    """The descriptor and the port of each socket on which it listens."""
    if not ports:  # This is not Linux, or nothing listens.
        sockets = process.net_connections("tcp")
        return [(s.fd, s.laddr.port) for s in sockets if s.status == psutil.CONN_LISTEN]
    try:
        return held_by(process.pid, ports)
    except PermissionError:
        if user is None:
            raise
    with user.looking():  # In a container, root may not look into another user's process.
        return held_by(process.pid, ports)


def _started(process: psutil.Process) -> float:
    """When it began, on the monotonic clock, to a hundredth of a second."""
    if sys.platform == "linux":  # There, psutil adds the time of boot in whole seconds only.
        since_boot = process.create_time() - psutil.boot_time()
        ahead = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
    else:
        since_boot, ahead = process.create_time(), time.time() - time.monotonic()
    return round(since_boot - round(ahead, 2), 2)
