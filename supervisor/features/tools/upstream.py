"""One of the operator's servers: its session, its tools with their pins, and what is wrong."""

import asyncio
import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Collection, Mapping
from typing import TypeVar, cast

from supervisor.features.tools.credentials import Secrets, configured_secrets
from supervisor.features.tools.policy import Budget
from supervisor.features.tools.remote import Network, Remote, ended_session
from supervisor.features.tools.screening import Capability, clean, screen
from supervisor.features.tools.store import Store
from supervisor.features.tools.trace import Trace, TraceDraft
from supervisor.features.tools.validation import Validator
from supervisor.protocol.mcp.channel import OnSend
from supervisor.protocol.mcp.eras import call_to_the_end
from supervisor.protocol.mcp.http_channels import preflight
from supervisor.protocol.mcp.http_endpoint import Disconnected
from supervisor.protocol.mcp.http_rules import header_fault
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.mcp.stdio import StdioStarter
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.keepalive import KeepAlive, State
from supervisor.runtime.tasks import TimeSlice
from supervisor.runtime.types import Clock, Json
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import ServerSettings, Settings

_PIN = "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?)"
T = TypeVar("T")
_STARTING = Failure("It is still starting, or slow to list its tools.")
_MAX_NAMED = 10
_RELIST_PAUSE_SECONDS = 0.05  # A server may announce a change after every listing.


class Pins:
    """The pinned fingerprints of one server's tools."""

    def __init__(self, server: str, store: Store, trace: Trace) -> None:
        self._server = server
        self._store = store
        self._trace = trace
        self._fingerprints: dict[str, str] | None = None

    def holds(self, tool: Capability) -> bool:
        """Whether `tool` is held for review, because it is new or has changed."""
        return (self._fingerprints or {}).get(tool.id) != tool.fingerprint

    async def load(self, tools: Collection[Capability]) -> None:
        """Read the pins. If this is the server's first listing, `tools` become them."""

        def load(database: sqlite3.Connection) -> dict[str, str]:
            mark = "INSERT OR IGNORE INTO pinned_servers VALUES (?)"
            if database.execute(mark, [self._server]).rowcount:
                database.executemany(_PIN, (_row(t) for t in tools if not (t.flag or t.refusal)))
            query = "SELECT id, fingerprint FROM pins WHERE server = ?"
            return dict(database.execute(query, [self._server]))

        if self._fingerprints is None:
            self._fingerprints = await self._store.write(load, durable=True)

    async def changes(self, tools: Mapping[str, Capability]) -> list[Json]:
        """How `tools`, the server's whole list, differs from the pins."""
        removed = sorted((self._fingerprints or {}).keys() - tools.keys())
        held = [tool.id for tool in tools.values() if self.holds(tool) and not tool.refusal]
        if not held and not removed:
            return []
        query = "SELECT id, definition FROM pins WHERE server = ?"
        pinned = dict(await self._store.read(query, self._server))
        changes, time_slice = [], TimeSlice()
        for ident in (*held, *removed):
            await time_slice.maybe_yield()
            old, new = pinned.get(ident), tools.get(ident)
            changes.append(
                {
                    "id": ident,
                    "server": self._server,
                    "change": "removed" if new is None else "changed" if old else "added",
                    "flag": new and new.flag,
                    "fingerprint": new and new.fingerprint,
                    "old": old and json.loads(old),
                    "new": new and json.loads(new.definition),
                }
            )
        return changes

    async def accept(self, ident: str, tool: Capability | None) -> None:
        """Pin `tool`, or with None, forget the one that had this id."""

        def accept(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM pins WHERE id = ?", [ident])
            if tool:
                database.execute(_PIN, _row(tool))
            draft = TraceDraft(ident)
            draft.add("discovery", "accepted", fingerprint=tool and tool.fingerprint)
            self._trace.insert(database, draft, persistent=True)

        await self._store.write(accept, durable=True)
        assert self._fingerprints is not None
        self._fingerprints.pop(ident, None)
        if tool:
            self._fingerprints[ident] = tool.fingerprint


def _row(tool: Capability) -> tuple[str, str, str, str]:
    return tool.id, tool.server, tool.fingerprint, tool.definition


class Upstream:
    def __init__(
        self,
        server: ServerSettings,
        settings: Settings,
        pins: Pins,
        network: Network,
        clock: Clock,
        validator: Validator,
    ) -> None:
        self._validator = validator
        self.settings = server
        self.pins = pins
        self.budget = Budget(server.calls_per_minute, clock)
        self.tools: dict[str, Capability] = {}  # These are the tools last listed, by id.
        # This is replaced and never changed in place, so the catalog can tell when it is new.
        self.offered: dict[str, Capability] = {}
        self._ttl = settings.discovery.ttl
        self._wait_seconds = settings.gateway.wait
        self._clock = clock
        self._listing: dict[str, Json] | None = None
        self._listing_fault: Failure | None = None
        self._stale = asyncio.Event()
        self._fresh = asyncio.Event()
        self._listed_at = 0.0
        self._wait_deadline = 0.0

        limit = settings.limits.mcp_result
        launch = plan_launch(f"server {server.name}", server)
        # Other values from `pass_env`, such as a folder's name, may well belong in a result.
        key_files = [value for value in launch.secrets if "\n" in value]
        self._secrets = Secrets([*launch.credentials, *key_files, *configured_secrets(server)])
        self._remote = Remote(
            server,
            network,
            prepare=self._list,
            on_notification=self._on_notification,
            input_schema=self._schema_of,
            result_limit=limit,
            secrets=self._secrets,
        )
        self.login = self._remote.login
        hooks = self._list, self._on_notification
        stdio = StdioStarter(*hooks, start_timeout=server.start_timeout, result_limit=limit)

        async def start(stack: contextlib.AsyncExitStack) -> Session:
            if server.command:
                return await stdio.start(stack, launch, self._keeper.history)
            return await self._remote.start(stack)

        self._keeper: KeepAlive[Session] = KeepAlive(launch.name, start, clock)

    @property
    def available(self) -> bool:
        return (
            self._keeper.current is not None and self._fresh.is_set() and self._listing is not None
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keeper.run())
            while await self._stale.wait():
                await self._keeper.settled()
                if session := self._keeper.current:
                    await self._list(session)
                await asyncio.sleep(_RELIST_PAUSE_SECONDS)

    async def refresh(self, *, to_call: bool = False) -> None:
        """Wait for a current list. A slow server makes searches wait once, and not each time."""
        now = self._clock()
        if self._fresh.is_set() and now - self._listed_at >= self._ttl:
            self._mark_stale()
        if self.available:
            return
        # Reaching an HTTP server is cheap, so a call tries again after an earlier failure.
        retries = to_call and not self.settings.command
        self._wait_deadline = self._wait_deadline or now + self._wait_seconds
        seconds = self._wait_seconds if to_call else self._wait_deadline - now
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                # The first try may have begun too early, or may find that the session has ended.
                for _ in range(2):
                    if retries:
                        self._retry_now()
                    if to_call or self._keeper.state is not State.FAILED:
                        await self._keeper.settled()
                    if self._keeper.current is not None:
                        await self._fresh.wait()
                    elif not retries:
                        return

    def update_offer(self) -> None:
        """Work out anew which tools the agent is offered."""
        self.offered = {
            tool.id: tool
            for tool in self.tools.values()
            if tool.access and not tool.refusal and not self.pins.holds(tool)
        }

    async def invoke(self, tool: Capability, arguments: Json, on_send: OnSend) -> Json:
        """Call a tool, on a new connection if the old one is found dead before the call is sent.

        Raises `CallFailed`, `RpcError` or `TimeoutError`.
        """
        session, sent = await self._ready_session(), False

        def note_sending() -> None:
            nonlocal sent
            sent = True
            on_send()

        try:
            await preflight(session)
            result = await self._call(session, tool, arguments, note_sending)
        except Disconnected:
            if sent:
                raise
            await session.closed.wait()
            result = await self._call(await self._ready_session(), tool, arguments, on_send)
        return await asyncio.to_thread(self.redact, result) if self._secrets.redactor else result

    async def take_up_login(self) -> None:
        """Connect or list anew, since a login may change what the server offers."""
        self._mark_stale()
        await self.refresh(to_call=True)

    def disconnected(self, reason: str) -> contextlib.AbstractAsyncContextManager[None]:
        """A block before which an HTTP server's session ends, and after which it is made anew."""
        return ended_session(self._keeper.current, reason)

    def redact(self, value: T) -> T:
        """Return `value`, which is JSON, without this server's credentials."""
        return cast(T, self._secrets.redactor.json(value))

    def problems(self, *, for_operator: bool) -> list[str]:
        """What is wrong with it. The agent is not told of unlisted tools, or what it printed."""
        name = self.settings.name
        if not self.available:
            failure = self._keeper.failure or self._listing_fault or _STARTING
            return [clean(self.redact(str(failure) if for_operator else failure.public), 2000)]
        problems = [clean(str(self._listing_fault), 500)] if self._listing_fault else []
        if not self.tools:
            return [*problems, "It lists no tools."]
        listed = [tool for tool in self.tools.values() if tool.access]
        if not listed:
            names = [clean(tool.name, 100) for tool in self.tools.values()][:50]
            line = json.dumps(names) if for_operator else '["*"]'
            problems.append(
                f"None of its tools is on a list. Under the [[servers]] entry {name!r}, add: "
                f"read = {line}  (and move those that change anything to `write` or `approve`)"
            )
        unusable = [tool for tool in listed if tool.id not in self.offered]
        for tool in unusable[:_MAX_NAMED]:
            why = "it is new or has changed" if not tool.flag else "its text looks suspicious"
            held = f"is held, as {why}. See `supervisor capabilities diff`"
            problems.append(f"{tool.id} {f'is refused: {tool.refusal}' if tool.refusal else held}.")
        if len(unusable) > _MAX_NAMED:
            problems.append(f"{len(unusable) - _MAX_NAMED} more tools are held or refused.")
        return problems

    async def _ready_session(self) -> Session:
        if not self.available:
            await self.refresh(to_call=True)
        if (session := self._keeper.current) is None or not self.available:
            raise CallFailed(self.problems(for_operator=False)[0])
        return session

    async def _call(
        self, session: Session, tool: Capability, arguments: Json, on_send: OnSend
    ) -> Json:
        if self.offered.get(tool.id) != tool:
            raise CallFailed("The server has changed its tools.")
        async with asyncio.timeout(self.settings.call_timeout):
            params = {"name": tool.name, "arguments": arguments}
            return await call_to_the_end(session, params, on_send)

    async def _list(self, session: Session) -> None:
        self._stale.clear()
        self._fresh.clear()
        try:
            async with asyncio.timeout(self.settings.start_timeout):
                listing, fault = await session.list_tools()
            self._listing_fault = Failure(fault) if fault else None
            address = self._remote.address
            if listing != self._listing or address:
                tools = await asyncio.to_thread(self._screen, listing, address, session.modern)
                await self.pins.load(tools.values())
                tools = await self._validator.reviewed(tools)
                if tools != self.tools or self._listing is None:
                    self.tools = tools
                    self.update_offer()
                self._listing = listing
        except Exception as error:  # Whatever one server causes is that server's problem.
            self._listing, self.offered = None, {}
            if isinstance(error, RpcError):
                self._listing_fault = Failure("It did not list its tools.", f"It said: {error}")
            else:
                why = str(error) or type(error).__name__
                self._listing_fault = Failure(f"It did not list its tools: {why}")
            if isinstance(error, Disconnected) and session is self._keeper.current:
                await session.closed.wait()  # A waiting call then goes on to the next session.
        self._listed_at = self._clock()
        if self._listing is None:
            self._listed_at -= max(self._ttl - 1, 0)  # A failed listing is tried again soon.
        if not self._stale.is_set():
            self._wait_deadline = 0
            self._fresh.set()

    def _screen(
        self, listing: dict[str, Json], address: str | None, modern: bool
    ) -> dict[str, Capability]:
        screened = (screen(self.settings, self.redact(tool), address) for tool in listing.values())
        if modern and not self.settings.command:  # Only there are arguments repeated in headers.
            screened = (_refused_for_its_headers(tool) for tool in screened)
        return {tool.id: tool for tool in screened}

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._mark_stale()

    def _mark_stale(self) -> None:
        self._fresh.clear()
        self._stale.set()

    def _retry_now(self) -> None:
        """Skip the pause that follows a failed start or a failed listing."""
        self._keeper.hurry()
        if self._keeper.current and self._fresh.is_set() and self._listing is None:
            self._mark_stale()

    def _schema_of(self, name: str) -> Json:
        schema: Json = (self._listing or {}).get(name, {}).get("inputSchema", {})
        return schema


def _refused_for_its_headers(tool: Capability) -> Capability:
    fault = None if tool.refusal else header_fault(tool.input_schema)
    return dataclasses.replace(tool, refusal=clean(fault, 300)) if fault else tool
