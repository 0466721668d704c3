"""One of the operator's servers: its session, its tools, and what is wrong with it."""

import asyncio
import contextlib
import json
from typing import TypeVar, cast

from supervisor.gateway.budget import Budget
from supervisor.gateway.pins import Pins
from supervisor.gateway.remote import Network, Remote
from supervisor.gateway.screening import Capability, clean, screen, without_secrets
from supervisor.protocol.mcp.runner import Runner, first_sentence
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.mcp.stdio_channel import CallFailed
from supervisor.runtime import environment
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Clock, Json
from supervisor.settings.launches import plan_launch
from supervisor.settings.model import ServerSettings, Settings

T = TypeVar("T")

_MOST_NAMED = 10
_RELIST_PAUSE_SECONDS = 0.05  # against a server that announces a change with every listing


class NotSent(CallFailed):
    """The server never saw the call."""


class Upstream:
    def __init__(
        self, own: ServerSettings, settings: Settings, pins: Pins, network: Network, clock: Clock
    ) -> None:
        self.settings = own
        self.pins = pins
        self.budget = Budget(own.calls_per_minute, clock)
        self.tools: dict[str, Capability] = {}  # by id, as last listed
        self.offered: dict[str, Capability] = {}  # replaced, and never changed in place
        self._ttl = settings.discovery.ttl
        self._wait_seconds = settings.gateway.wait
        self._clock = clock
        self._listing: dict[str, Json] | None = None
        self._trouble: str | None = None
        self._stale = asyncio.Event()
        self._fresh = asyncio.Event()
        self._listed_at = 0.0
        self._patient_until = 0.0

        limit = settings.limits.mcp_result
        launch = plan_launch(f"server {own.name}", own)
        self._keeper: Runner | Remote
        if own.command:
            hooks = self._list, self._on_notification
            self._keeper = Runner(
                lambda: launch,
                *hooks,
                start_timeout=own.start_timeout,
                result_limit=limit,
                clock=clock,
            )
        else:
            self._keeper = Remote(
                own, network, self._list, self._on_notification, self._schema_of, limit, clock
            )
        token = own.token_env and environment.variable(own.token_env)
        self._credentials = [*launch.credentials, *filter(None, [token])]

    @property
    def available(self) -> bool:
        return (
            self._keeper.session is not None and self._fresh.is_set() and self._listing is not None
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keeper.run())
            while await self._stale.wait():
                await self._keeper.settled()
                if session := self._keeper.session:
                    await self._list(session)
                await asyncio.sleep(_RELIST_PAUSE_SECONDS)

    async def refresh(self, *, to_call: bool = False) -> None:
        """Wait for a current list. A slow server makes searches wait once, and not each time."""
        now = self._clock()
        if self._fresh.is_set() and now - self._listed_at >= self._ttl:
            self._on_notification("notifications/tools/list_changed", {})
        if self.available:
            return
        self._patient_until = self._patient_until or now + self._wait_seconds
        seconds = self._wait_seconds if to_call else self._patient_until - now
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for _ in range(2):  # the listing may find that the session has ended
                    if to_call or not self._keeper.error:
                        await self._keeper.settled()
                    if self._keeper.session is None:
                        return
                    await self._fresh.wait()

    def review(self) -> None:
        """Work out anew which tools the agent is offered."""
        self.offered = {
            tool.id: tool
            for tool in self.tools.values()
            if tool.access and not tool.refusal and not self.pins.holds(tool)
        }

    async def invoke(self, tool: Capability, arguments: Json) -> Json:
        """Raises `CallFailed`, `RpcError` or `TimeoutError`; `NotSent` if nothing was."""
        if not self.available:
            await self.refresh(to_call=True)
        session = self._keeper.session
        if session is None or not self.available or self.offered.get(tool.id) != tool:
            raise NotSent("The server is down or has changed its tools, so nothing was sent.")
        async with asyncio.timeout(self.settings.call_timeout):
            result = await session.request(
                "tools/call", {"name": tool.name, "arguments": arguments}
            )
        return self.redact(result)

    def redact(self, value: T) -> T:
        """`value`, a piece of JSON, without this server's credentials."""
        return cast(T, without_secrets(self._credentials, value)) if self._credentials else value

    def problems(self, *, for_operator: bool) -> list[str]:
        """The agent is told nothing of unlisted tools, and nothing that a server printed."""
        name, error = self.settings.name, self._keeper.error
        if not self.available:
            told = error or self._trouble or "It is still starting, or slow to list its tools."
            return [clean(self.redact(told if for_operator else first_sentence(told)), 2000)]
        problems = [clean(self._trouble, 500)] if self._trouble else []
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
        for tool in unusable[:_MOST_NAMED]:
            why = "it is new or has changed" if not tool.flag else "its text looks suspicious"
            held = f"is held, as {why}. See `supervisor capabilities diff`"
            problems.append(f"{tool.id} {f'is refused: {tool.refusal}' if tool.refusal else held}.")
        if len(unusable) > _MOST_NAMED:
            problems.append(f"{len(unusable) - _MOST_NAMED} more tools are held or refused.")
        return problems

    async def _list(self, session: Session) -> None:
        self._stale.clear()
        self._fresh.clear()
        try:
            async with asyncio.timeout(self.settings.start_timeout):
                listing, self._trouble = await session.list_tools()
            address = self._keeper.address if isinstance(self._keeper, Remote) else None
            if listing != self._listing or address:
                tools = await asyncio.to_thread(self._screen, listing, address)
                await self.pins.load(tools.values())
                if tools != self.tools or self._listing is None:
                    self.tools = tools
                    self.review()
                self._listing = listing
        except Exception as error:  # whatever one server causes is that server's problem
            self._listing, self.offered = None, {}
            between = ". It said:" if isinstance(error, RpcError) else ":"
            self._trouble = (
                f"It did not list its tools{between} {str(error) or type(error).__name__}"
            )
        self._listed_at = self._clock()
        if self._listing is None:
            self._listed_at -= max(self._ttl - 1, 0)  # try again soon
        if not self._stale.is_set():
            self._patient_until = 0
            self._fresh.set()

    def _screen(self, listing: dict[str, Json], address: str | None) -> dict[str, Capability]:
        screened = (screen(self.settings, self.redact(tool), address) for tool in listing.values())
        return {tool.id: tool for tool in screened}

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._fresh.clear()
            self._stale.set()

    def _schema_of(self, name: str) -> Json:
        schema: Json = (self._listing or {}).get(name, {}).get("inputSchema", {})
        return schema
