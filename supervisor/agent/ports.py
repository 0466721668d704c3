"""Finding views: the ports on which the agent's processes answer HTTP."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import psutil

from supervisor.agent.actors import Actor
from supervisor.feature import Base
from supervisor.journal.events import Origin
from supervisor.protocol.interactions import view_entry
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.process_tree import ProcessTree, members_of, started_at
from supervisor.runtime.sandbox import Published, Sandbox
from supervisor.runtime.sockets import Listener, held_by, listeners, ports_by_link
from supervisor.runtime.types import Json
from supervisor.runtime.users import User

_ANSWER_SECONDS = 60.0
_DEBUGGER_SECONDS = 2.0
_RETRY_SECONDS = (0.2, 0.5, 1, 2, 5, 10, 30)
_MAX_BYTES = 16 * 1024
_REQUEST = b"%b HTTP/1.1\r\nHost: localhost:%d\r\nAccept: text/html\r\nConnection: close\r\n\r\n"
_PAGE = re.compile(rb"HTTP/1\.. (30[12378]|2.*?\ncontent-type: *text/html)", re.I | re.DOTALL)
# Node, Deno, Bun and Chromium all tell of their debugging protocol at /json/version.
_DEBUGGER = re.compile(rb'"(Protocol-Version|webSocketDebuggerUrl)"')
_POLL_SECONDS = 0.4
_FIRST_ANSWER_SECONDS = 0.2


class _Place(NamedTuple):
    sandbox: Sandbox | None
    port: int


_Publish = Callable[[Sandbox, int], Awaitable[Published | None]]


class Probe:
    """`publish` gives a port in a sandbox its outer number, or None if it cannot have one."""

    def __init__(self, place: _Place, publish: _Publish) -> None:
        self.is_view = False
        self.serves_pages = False
        self._sandbox, self._port = place
        self.outer_port = self._port
        self._publish = publish
        self._published: Published | None = None
        self.first_look = asyncio.create_task(self._look())
        self._page: asyncio.Task[None] | None = None

    def ask_for_page(self) -> asyncio.Task[None] | None:
        """Find out about `serves_pages`, and return the task that does, if it is a new one.

        A dev server compiles its first page for this, so it is done only if there is a choice.
        """
        if self._page is not None:
            return None
        self._page = asyncio.create_task(self._look_for_page())
        return self._page

    def cancel(self) -> None:
        for task in filter(None, (self.first_look, self._page)):
            task.cancel()
        if self._published:
            self._published.stack.close()

    async def _look(self) -> None:
        for pause in _RETRY_SECONDS:
            answer = await self._ask(b"HEAD /favicon.ico", _ANSWER_SECONDS, enough=12)
            if answer.startswith(b"HTTP/1."):
                is_app = answer[9:10] == b"2" or not await self._is_debugger()
                self.is_view = is_app and await self._come_out()
            if answer:
                return
            await asyncio.sleep(pause)

    async def _come_out(self) -> bool:
        if self._sandbox is None:
            return True
        self._published = await self._publish(self._sandbox, self._port)
        self.outer_port = self._published.port if self._published else self._port
        return self._published is not None

    async def _is_debugger(self) -> bool:
        return bool(_DEBUGGER.search(await self._ask(b"GET /json/version", _DEBUGGER_SECONDS)))

    async def _look_for_page(self) -> None:
        for pause in _RETRY_SECONDS:
            answer = await self._ask(b"GET /", _ANSWER_SECONDS)
            self.serves_pages = bool(_PAGE.match(answer.partition(b"\r\n\r\n")[0]))
            if answer and answer[9:10] != b"5":  # An app that is still starting answers 5xx.
                return
            await asyncio.sleep(pause)

    async def _ask(self, line: bytes, seconds: float, enough: int = _MAX_BYTES) -> bytes:
        """The start of the answer, which is empty if there was none."""
        answer = b""
        for address in [None] if self._sandbox else ["127.0.0.1", "::1"]:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(seconds):
                    reader, writer = await (
                        asyncio.open_connection(sock=await self._sandbox.connect(self._port))
                        if self._sandbox
                        else asyncio.open_connection(address, self._port)
                    )
                    with contextlib.closing(writer):
                        writer.write(_REQUEST % (line, self._port))
                        while not _is_enough(answer, enough) and (
                            data := await reader.read(enough)
                        ):
                            answer += data
            if answer:
                break
        return answer


def _is_enough(answer: bytes, enough: int) -> bool:
    """Not every server closes when it is asked to, so the length that it states counts too."""
    head, found, body = answer.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)\ncontent-length: *(\d{1,9})", head)
    return len(answer) >= enough or bool(found and length and len(body) >= int(length[1]))


class _Program(NamedTuple):
    name: str
    started: float  # On the monotonic clock.
    actor: Actor

    def view(self, outer: int, inner: int) -> Json:
        owner = {"conversationId": self.actor.conversation} if self.actor.conversation else {}
        return (
            view_entry(self.name, outer) | owner | ({} if inner == outer else {"innerPort": inner})
        )


class _Port(NamedTuple):
    program: _Program
    probe: Probe


class _Scan(NamedTuple):
    """What a scan went by, so that the next one can tell whether anything has changed."""

    listeners: set[tuple[Sandbox | None, Listener]]
    trees: set[ProcessTree]
    private_pids: set[int]

    def covers(self, later: "_Scan") -> bool:
        """A new tree counts as a change: it may have opened its port before we heard of it."""
        is_same = (later.listeners, later.private_pids) == (self.listeners, self.private_pids)
        return is_same and later.trees <= self.trees


_NO_SCAN = _Scan(set(), set(), set())


class ViewFinder:
    """Looks through `trees`, but for `private_pids`. `user` is the agent's own, if any.

    `on_view` is told of each new view, with the interaction during which its program was started.
    """

    def __init__(
        self,
        trees: Callable[[], Mapping[ProcessTree, Actor]],
        private_pids: Callable[[], Iterable[int]],
        user: User | None,
        on_view: Callable[[Json, Origin], None],
        base: Base,
    ) -> None:
        self._base = base
        self._on_view = on_view
        self._process_trees = trees
        self._private_pids = private_pids
        self._user = user
        self._ports: dict[_Place, _Port] = {}  # The oldest comes first.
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
        return [found[at].program.view(found[at].probe.outer_port, at.port) for at in ordered]

    def actor_of(self, port: int) -> Actor | None:
        found = (p.actor for p, probe in self._ports.values() if probe.outer_port == port)
        return next(found, None)

    async def has_view(self, actor: Actor) -> bool:
        """A port that may yet turn out to be one counts too."""
        await self._scan()
        probes = [probe for program, probe in self._ports.values() if program.actor is actor]
        return any(probe.is_view or not probe.first_look.done() for probe in probes)

    async def _scan(self) -> list[Probe]:
        """Return the probes of the ports that are new."""
        async with self._scanning:
            trees, private = dict(self._process_trees()), set(self._private_pids())
            if not trees:
                self._keep_only(())
                self._last_scan = _NO_SCAN
                return []
            try:
                now = await asyncio.to_thread(
                    _listeners, {actor.sandbox for actor in trees.values()}
                )
                scan = _Scan(now, set(trees), private)
                if now and self._last_scan.covers(scan):
                    return []
                found = await asyncio.to_thread(_ports_of, trees, private, now, self._user)
            except OSError:  # We are out of descriptors, and keep what we know.
                return []
            reopened = {_Place(box, at.port) for box, at in now - self._last_scan.listeners}
            self._last_scan = scan
            # A view keeps its place if its server was restarted between two looks.
            self._keep_only(
                [
                    port
                    for port, (program, probe) in self._ports.items()
                    if port in found
                    and found[port].actor.conversation == program.actor.conversation
                    and (probe.is_view or port not in reopened)
                ]
            )
            self._ports = {port: _Port(found[port], old.probe) for port, old in self._ports.items()}
            new = {
                port: self._probe(port, program)
                for port, program in found.items()
                if port not in self._ports
            }
            self._ports |= new
            return [entry.probe for entry in new.values()]

    async def _publish(self, sandbox: Sandbox, port: int) -> Published | None:
        try:
            published = await self._base.sandboxes.publish(sandbox, port)
        except SupervisorError as error:
            self._base.warnings.set("views", f"Port {port} of a sandbox is no view. {error}")
            return None
        self._base.warnings.set("views", None)
        return published

    def _probe(self, place: _Place, program: _Program) -> _Port:
        def report(look: asyncio.Task[None]) -> None:
            if probe.is_view:
                age = time.monotonic() - program.started
                self._on_view(program.view(probe.outer_port, place.port), program.actor.origin(age))

        probe = Probe(place, self._publish)
        probe.first_look.add_done_callback(report)
        return _Port(program, probe)

    def _keep_only(self, ports: Collection[_Place]) -> None:
        for port in self._ports.keys() - set(ports):
            self._ports.pop(port).probe.cancel()


def _listeners(networks: set[Sandbox | None]) -> set[tuple[Sandbox | None, Listener]]:
    found = set()
    for sandbox in networks:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            found |= {(sandbox, each) for each in listeners(sandbox.pid if sandbox else None)}
    return found


def _ports_of(
    trees: dict[ProcessTree, Actor],
    private: set[int],
    listening: set[tuple[Sandbox | None, Listener]],
    user: User | None,
) -> dict[_Place, _Program]:
    """Each port with its program, those of older programs first."""
    found: list[tuple[tuple[float, int, int], int, str, Actor]] = []
    hidden, ports = set(), ports_by_link(each for _, each in listening)
    for process, tree in members_of(trees).items():
        actor = trees[tree]
        try:
            age, name = (started_at(process), process.pid), process.name()
            sockets = _sockets_of(process, ports, user)
        except (psutil.AccessDenied, PermissionError):
            # A process can forbid even its own user to look into it.
            found += (
                ((time.monotonic(), 0, at.inode), at.port, "agent", actor)
                for sandbox, at in listening
                if user and at.uid == user.uid and sandbox is actor.sandbox
            )
        except (psutil.Error, FileNotFoundError, ProcessLookupError):
            continue
        else:
            found += (((*age, descriptor), port, name, actor) for descriptor, port in sockets)
            hidden |= {(actor.sandbox, port) for _, port in sockets if process.pid in private}
    return {
        _Place(actor.sandbox, port): _Program(name, order[0], actor)
        for order, port, name, actor in sorted(found, key=lambda each: each[0])
        if (actor.sandbox, port) not in hidden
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
