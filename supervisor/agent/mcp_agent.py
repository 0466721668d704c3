"""The agent of kind `mcp`, and which of its interactions are open."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator

from supervisor.agent.driver import Driver
from supervisor.agent.launcher import Launcher
from supervisor.agent.views import parse_views
from supervisor.journal.events import NOWHERE
from supervisor.protocol.interactions import AWAIT, INTERACTION_TOOLS, START, STATUS, VIEWS
from supervisor.protocol.mcp.channel import Notify, Peer
from supervisor.protocol.mcp.constants import structured
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.mcp.stdio import StdioStarter
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Problem, RpcError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.tasks import stop, unobserved
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_ANSWER_SECONDS = 5.0
_MAX_FOLLOWED = 10_000
_VIEWS_SECONDS = 5.0


class OpenInteractions:
    """The interactions that one launch of an MCP agent has started, and that may not be over."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[str, Json] = {}  # The arguments that name each.

    def __bool__(self) -> bool:
        return bool(self._open)

    def observe(self, params: Json, result: Json) -> None:
        """Learn from a finished tool call."""
        if result.get("isError"):
            return
        arguments = params.get("arguments") or {}
        agent = {"agentId": arguments["agentId"]} if "agentId" in arguments else {}
        if params["name"] == START and "interactionId" in (started := structured(result)):
            named = {"interactionId": started["interactionId"], **agent}
            self._open[json.dumps(named)] = named
            if len(self._open) > _MAX_FOLLOWED:
                del self._open[next(iter(self._open))]
        elif params["name"] == AWAIT:
            named = {"interactionId": arguments.get("interactionId"), **agent}
            self._open.pop(json.dumps(named), None)

    async def any_pending(self, has_status: bool) -> bool:
        """Ask the agent, and forget those that are over."""
        for key, named in list(self._open.items()):
            if await self._is_pending(STATUS if has_status else AWAIT, named):
                return True
            self._open.pop(key, None)
        return False

    async def _is_pending(self, tool: str, named: Json) -> bool:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                result = await self._session.request(
                    "tools/call", {"name": tool, "arguments": named}
                )
        except TimeoutError:
            return True
        except (RpcError, CallFailed):
            return False
        return tool == STATUS and structured(result).get("state") == "pending"


class McpAgent(Driver):
    """`on_change` is called whenever the agent's views may have changed."""

    def __init__(
        self,
        settings: Settings,
        launcher: Launcher,
        lifetime: Lifetime,
        on_change: Callable[[], None],
    ) -> None:
        self.session: Session | None = None  # That of the launch that is running.
        self.tools: dict[str, Json] = {}  # As they were last listed.
        self._launcher = launcher
        self._lifetime = lifetime
        self._on_change = on_change
        self._listeners: list[Notify] = []
        self._interactions: OpenInteractions | None = None
        self._starts: set[asyncio.Future[Json]] = set()
        self._tools_error: str | None = None
        self._tools_changed = asyncio.Event()
        self._stdio = StdioStarter(
            self._list_tools,
            self._on_notification,
            start_timeout=settings.agent.start_timeout,
            result_limit=settings.limits.mcp_result,
            probe=settings.agent.era == "auto",
            offers={"sampling": {}, "elicitation": {}},
        )

    @property
    def pid(self) -> int | None:
        return self._stdio.pid

    async def start(self, stack: contextlib.AsyncExitStack, history: deque[str]) -> Session:
        launch, _ = await self._launcher.agent(stack, self._launcher.main, NOWHERE)
        self.session = session = await self._stdio.start(stack, launch, history)
        self._interactions = OpenInteractions(session)
        stack.push_async_callback(stop, asyncio.create_task(self._follow_tools(session)))
        stack.callback(self._forget_launch)
        return session

    async def request(self, session: Session, method: str, params: Json, peer: Peer) -> Json:
        """Pass on a client's request."""
        if method != "tools/call":
            return await session.request(method, params, peer)
        calling = self._call_tool(session, params, peer)
        if params["name"] != START:
            return await calling
        # Even if the caller leaves, we must learn the id, or we could exit under the interaction.
        self._starts.add(start := unobserved(asyncio.create_task(calling)))
        start.add_done_callback(self._starts.discard)
        return await asyncio.shield(start)

    async def ask(self, tool: str, arguments: Json, seconds: float) -> Json:
        """A structured result for ourselves. It is empty if the agent is down or lacks the tool."""
        if self.session is None or tool not in self.tools:
            return {}
        try:
            async with asyncio.timeout(seconds):
                params = {"name": tool, "arguments": arguments}
                result = await self.session.request("tools/call", params)
        except TimeoutError:
            cause = f"no answer in {seconds:g} s"
        except (RpcError, CallFailed) as error:
            cause = str(error)[:500]
        else:
            if not result.get("isError"):
                return structured(result)
            cause = "it answered with an error"
        raise Problem("agent_unresponsive", f"The agent's {tool} failed: {cause}")

    async def views(self) -> list[Json]:
        return parse_views(await self.ask(VIEWS, {}, _VIEWS_SECONDS))

    @contextlib.contextmanager
    def notifications_to(self, listener: Notify) -> Iterator[None]:
        """Pass `listener` the notifications that belong to no call."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def warnings(self) -> list[str]:
        warnings = []
        if self._tools_error:
            warnings.append(f"The agent's tools are not all known: {self._tools_error}")
        if missing := [name for name in INTERACTION_TOOLS if name not in self.tools]:
            effect = ", so it has no views" if VIEWS in missing else ""
            warnings.append(f"The agent does not offer {', '.join(missing)}{effect}.")
        return warnings

    async def was_working(self) -> bool:
        had_some = bool(self._interactions)
        return await self.is_working() or had_some

    async def is_working(self) -> bool:
        if self._starts:
            return True
        tracked = self._interactions
        return tracked is not None and await tracked.any_pending(STATUS in self.tools)

    def _forget_launch(self) -> None:
        self.session = self._interactions = None

    async def _call_tool(self, session: Session, params: Json, peer: Peer) -> Json:
        self._lifetime.open_calls += 1
        try:
            result = await session.request("tools/call", params, peer)
        except RpcError:
            self._on_change()
            raise
        finally:
            self._lifetime.open_calls -= 1
        self._on_change()  # Any tool may have opened or closed a view.
        if self._interactions is not None:
            self._interactions.observe(params, result)
        return result

    async def _list_tools(self, session: Session) -> None:
        try:
            self.tools, self._tools_error = await session.list_tools()
        except (RpcError, CallFailed) as error:
            self._tools_error = str(error)[:500]
            if session is not self.session:  # What an earlier launch had says nothing of this one.
                self.tools = {}
        self._on_change()

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._tools_changed.set()
        for listener in self._listeners:
            listener(method, params)

    async def _follow_tools(self, session: Session) -> None:
        while await self._tools_changed.wait():
            self._tools_changed.clear()
            await self._list_tools(session)
