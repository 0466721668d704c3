"""The agent as the rest of the supervisor sees it: a state, and requests that wait for it."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from supervisor.agent.idle import OpenInteractions
from supervisor.agent.kinds import plan_agent
from supervisor.agent.views import Views, parse_views
from supervisor.protocol.interactions import INTERACTION_TOOLS, START, STATUS, VIEWS
from supervisor.protocol.mcp.channel import Notify, Peer
from supervisor.protocol.mcp.results import structured
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.mcp.stdio_server import StdioStarter
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Problem, RpcError
from supervisor.runtime.keepalive import KeepAlive, State, backoff
from supervisor.runtime.launch import Launch
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Clock, Json
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_VIEWS_SECONDS = 5.0


class Agent:
    def __init__(self, settings: Settings, lifetime: Lifetime, clock: Clock) -> None:
        self.views = Views(self._fetch_views, clock)
        self.tools: dict[str, Json] = {}
        self.secret = secrets.token_urlsafe(32)
        self._settings = settings.agent
        self._launch = plan_agent(settings)
        self._listeners: list[Notify] = []
        self._tracks_interactions = settings.idle_timeout is not None
        self._interactions: OpenInteractions | None = None
        self._starts: set[asyncio.Task[Json]] = set()
        self._wait_seconds = settings.limits.agent_wait
        self._lifetime = lifetime
        self._mcp_url: str | None = None
        self._tools_error: str | None = None
        self._wanted = asyncio.Event()
        self._tools_changed = asyncio.Event()
        self._unmet: str | None = None
        self._stdio = StdioStarter(
            self._prepare,
            self._on_notification,
            start_timeout=settings.agent.start_timeout,
            result_limit=settings.limits.mcp_result,
            probe=settings.agent.era == "auto",
            offers={"sampling": {}, "elicitation": {}},
        )
        self._keeper: KeepAlive[Session] = KeepAlive(
            "agent", lambda stack: self._stdio.start(stack, self._plan(), self.log), clock
        )
        self.log: deque[str] = self._keeper.history
        if settings.agent.autoload:
            self.load()

    async def run(
        self, mcp_url: str | None, unmet_requirement: Callable[[], Awaitable[str | None]]
    ) -> None:
        """Keep the agent running from when it is loaded until this is cancelled.

        Its first launch waits until `unmet_requirement` names none.
        """
        self._mcp_url = mcp_url
        await self._wanted.wait()
        attempts = itertools.count(1)
        while reason := await unmet_requirement():
            if reason != self._unmet:
                log.warning("%s The agent waits for it.", reason)
            self._unmet = reason
            await asyncio.sleep(backoff(next(attempts)))
        self._unmet = None
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_tools())
            await self._keeper.run()

    def load(self) -> None:
        if not self._wanted.is_set():
            self._keeper.want()
            self._wanted.set()

    @property
    def state(self) -> State:
        return State.DRAINING if self._lifetime.draining else self._keeper.state

    @property
    def ready(self) -> bool:
        return self._keeper.current is not None and not self._lifetime.draining

    @property
    def current_session(self) -> Session | None:
        return self._keeper.current

    @property
    def error(self) -> str | None:
        return self._unmet or (str(self._keeper.failure) if self._keeper.failure else None)

    def status(self) -> Json:
        return {
            "kind": self._settings.kind,
            "state": self.state,
            "pid": self._stdio.pid if self._keeper.state is not State.RESTARTING else None,
            "restarts": self._keeper.restarts,
            "error": self.error,
            "warnings": self._warnings() if self.ready else [],
        }

    def why_not_ready(self) -> Problem:
        match self.state:
            case State.DRAINING:
                return Problem("draining", "The supervisor is shutting down.")
            case State.FAILED:
                return Problem("agent_failed", self.error or "")
            case State.UNLOADED:
                return Problem(
                    "agent_loading",
                    "The agent is not loaded, because autoload is off. Run: supervisor call load",
                )
            case State.LOADING if self.error:
                return Problem("provider_unreachable", self.error)
            case State.LOADING:
                return Problem("agent_loading", "The agent is starting. Try again in a moment.")
        return Problem("agent_loading", "The agent is restarting. Try again in a moment.")

    async def session(self) -> Session:
        """Wait a bounded time for the agent to be ready, or raise the `Problem` with it."""
        if not self.ready and self.state not in (State.UNLOADED, State.DRAINING):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._wait_seconds):
                    await self._keeper.settled()
        if self._keeper.current is None or self._lifetime.draining:
            raise self.why_not_ready()
        return self._keeper.current

    async def request(self, session: Session, method: str, params: Json, peer: Peer) -> Json:
        """A client's request."""
        if method != "tools/call":
            return await session.request(method, params, peer)
        calling = self._call_tool(session, params, peer)
        if not self._tracks_interactions or params["name"] != START:
            return await calling
        # Even if the caller leaves, we must learn the id, or we could exit under the interaction.
        self._starts.add(start := asyncio.create_task(calling))
        start.add_done_callback(self._starts.discard)
        start.add_done_callback(lambda _: start.cancelled() or start.exception())
        return await asyncio.shield(start)

    async def ask(self, tool: str, arguments: Json, seconds: float) -> Json:
        """A structured result for ourselves. It is empty if the agent is down or lacks the tool."""
        session = self._keeper.current
        if session is None or tool not in self.tools:
            return {}
        try:
            async with asyncio.timeout(seconds):
                result = await session.request("tools/call", {"name": tool, "arguments": arguments})
        except TimeoutError:
            cause = f"no answer in {seconds:g} s"
        except (RpcError, CallFailed) as error:
            cause = str(error)[:500]
        else:
            if not result.get("isError"):
                return structured(result)
            cause = "it answered with an error"
        raise Problem("agent_unresponsive", f"The agent's {tool} failed: {cause}")

    @contextlib.contextmanager
    def notifications_to(self, listener: Notify) -> Iterator[None]:
        """Pass `listener` the notifications that belong to no call."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def was_working(self) -> bool:
        """Whether an interaction has been open since this was last asked."""
        if self._starts:
            return True
        interactions = self._interactions if self._keeper.current else None
        return interactions is not None and await interactions.were_open(STATUS in self.tools)

    async def _call_tool(self, session: Session, params: Json, peer: Peer) -> Json:
        self._lifetime.open_calls += 1
        try:
            result = await session.request("tools/call", params, peer)
        finally:
            self._lifetime.open_calls -= 1
            self.views.drop()  # any tool may have opened or closed a view
        if self._interactions is not None:
            self._interactions.observe(params, result)
        return result

    def _plan(self) -> Launch:
        self.secret = secrets.token_urlsafe(32)  # what an earlier launch left behind gets nothing
        launch = self._launch
        env = {**launch.env, "SUPERVISOR_MCP_SECRET": self.secret}
        if self._mcp_url:
            env["SUPERVISOR_MCP_URL"] = self._mcp_url
        return dataclasses.replace(launch, env=env, secrets=(*launch.secrets, self.secret))

    async def _prepare(self, session: Session) -> None:
        self.tools, self._tools_error = {}, None
        self._interactions = OpenInteractions(session) if self._tracks_interactions else None
        await self._list_tools(session)

    async def _list_tools(self, session: Session) -> None:
        try:
            self.tools, self._tools_error = await session.list_tools()
        except (RpcError, CallFailed) as error:
            self._tools_error = str(error)[:500]
        self.views.drop()

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._tools_changed.set()
        for listener in self._listeners:
            listener(method, params)

    async def _follow_tools(self) -> None:
        while await self._tools_changed.wait():
            await self._keeper.settled()
            self._tools_changed.clear()
            if session := self._keeper.current:
                await self._list_tools(session)

    def _warnings(self) -> list[str]:
        warnings = []
        if self._tools_error:
            warnings.append(f"The agent's tools are not all known: {self._tools_error}")
        if missing := [name for name in INTERACTION_TOOLS if name not in self.tools]:
            effect = ", so it has no views" if VIEWS in missing else ""
            warnings.append(f"The agent does not offer {', '.join(missing)}{effect}.")
        if self._mcp_url is None:
            warnings.append("The agent has no SUPERVISOR_MCP_URL: no port listens on loopback.")
        return warnings

    async def _fetch_views(self) -> list[Json]:
        return parse_views(await self.ask(VIEWS, {}, _VIEWS_SECONDS))
