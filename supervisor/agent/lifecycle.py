"""The agent as the rest of the supervisor sees it, whatever its kind: a state, and its views."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable

from supervisor.agent.acp.driver import AcpAgent
from supervisor.agent.command import CommandAgent
from supervisor.agent.conversations import Conversations
from supervisor.agent.driver import Driver
from supervisor.agent.interactions import Interactions
from supervisor.agent.launching import complete_launch, plan_agent, unmet_needs
from supervisor.agent.mcp_agent import McpAgent
from supervisor.agent.permissions import Permissions
from supervisor.agent.ports import ViewFinder
from supervisor.agent.released_history import import_released
from supervisor.agent.views import Views, arrange
from supervisor.journal.actions import Action
from supervisor.journal.events import NOWHERE, Kind, Origin, notice
from supervisor.journal.service import Journal
from supervisor.runtime.errors import Problem, StorageError, SupervisorError
from supervisor.runtime.family import Family
from supervisor.runtime.keepalive import KeepAlive, Life, State, backoff
from supervisor.runtime.launch import Launch
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Clock, Json
from supervisor.settings.launches import own_secrets
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

Requirement = Callable[[], Awaitable[str | None]]  # Says what is missing, if anything is.
Environment = Callable[[str], dict[str, str]]  # Makes variables, given our origin on loopback.


class Agent:
    """An MCP agent has `mcp`. The others are run by the supervisor, and have `interactions`."""

    def __init__(
        self, settings: Settings, journal: Journal, lifetime: Lifetime, clock: Clock
    ) -> None:
        self.launch = plan_agent(settings)
        self.secret = secrets.token_urlsafe(32)
        pinned = settings.web.default_port is not None
        self.views = Views(self._fetch_views, clock, pinned=pinned)
        self.never_views: set[int] = set()  # Ports of ours, which the agent may still list.
        self.needs: list[str] = []  # What it seemed to lack at its last launch.
        self.conversations = Conversations(journal.log)
        self.mcp: McpAgent | None = None
        self.acp: AcpAgent | None = None
        self.interactions: Interactions | None = None
        self._settings = settings
        self._journal = journal
        self._hide_secrets_of(self.launch)
        self._lifetime = lifetime
        self._permissions = Permissions(settings.agent, journal)
        self._driver = self._make_driver()
        self._keeper = KeepAlive("agent", self._start, clock)
        self.log = self._keeper.history
        self._sources: list[Callable[[], Iterable[Family]]] = []
        user = self.launch.user
        self._finder = ViewFinder(self._families, self._driver.private_pids, user, self._note_view)
        self._warnings: dict[str, str] = {}
        self._origin: str | None = None
        self._environments: list[Environment] = [lambda ours: {"SUPERVISOR_MCP_URL": f"{ours}/mcp"}]
        self._watched: list[Callable[[], Iterable[str]]] = [journal.warnings, self._warnings.values]
        self._unmet: str | None = None  # What the first launch is waiting for.
        self._wanted = asyncio.Event()
        self.was_working = self._driver.was_working
        lifetime.wait_for(self._driver.is_working)
        if settings.agent.autoload:
            self.load()

    async def run(self, origin: str | None, unmet_requirement: Requirement) -> None:
        """Keep the agent running from when it is loaded until this is cancelled.

        `origin` is where a program on this machine reaches the supervisor, if it can.
        """
        self._origin = origin
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._finder.watch())
            await self._wait_until_met(self._open_history)
            await self._wanted.wait()
            await self._wait_until_met(unmet_requirement)
            await self._keeper.run()

    def load(self) -> None:
        self._keeper.want()
        self._wanted.set()

    @property
    def state(self) -> State:
        return State.DRAINING if self._lifetime.draining else self._keeper.state

    @property
    def ready(self) -> bool:
        return self._keeper.current is not None and not self._lifetime.draining

    @property
    def error(self) -> str | None:
        return self._unmet or (str(self._keeper.failure) if self._keeper.failure else None)

    def status(self) -> Json:
        return {
            "kind": self._settings.agent.kind,
            "state": self.state,
            "pid": self._driver.pid,
            "restarts": self._keeper.restarts,
            "error": self.error,
            "warnings": [
                *(self._warnings_while_ready() if self.ready else ()),
                *(warning for source in self._watched for warning in source()),
            ],
        }

    def warn(self, source: str, text: str | None) -> None:
        """Show a warning in /status, in place of the last one from `source`. None clears it."""
        if text is None:
            self._warnings.pop(source, None)
        elif self._warnings.get(source) != text:
            self._warnings[source] = text
            log.warning("%s", text)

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
            case State.LOADING if self._unmet:
                return Problem("provider_unreachable", self._unmet)
            case State.LOADING:
                return Problem("agent_loading", "The agent is starting. Try again in a moment.")
        return Problem("agent_loading", "The agent is restarting. Try again in a moment.")

    async def wait_until_ready(self) -> None:
        """Wait a bounded time for the agent to be ready, or raise the `Problem` with it."""
        if not self.ready and self.state not in (State.UNLOADED, State.DRAINING):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._settings.limits.agent_wait):
                    await self._keeper.settled()
        if not self.ready:
            raise self.why_not_ready()

    async def views_to_serve(self) -> list[Json]:
        """The views to route a request by. Raises the `Problem` with an agent that is not ready.

        A coding agent takes seconds to load, and a service's page need not wait for that.
        """
        if self.ready:
            return await self.views.current()
        is_early = self._only_services_have_views() and self._families()
        if is_early and (views := await self.views.current()):
            return views
        raise self.why_not_ready()

    async def has_a_page(self) -> bool:
        """Whether the default view is known, and its server is up."""
        if self.mcp and not self.ready:  # Its own list comes first.
            return False
        web = self._settings.web
        ports = {view["port"] for view in await self._finder.views()}.difference(web.hidden)
        return web.default_port in ports if web.default_port else bool(ports)

    def add_environment(self, make: Environment) -> None:
        """Have `make` called for each launch. Its variables win over the agent's others."""
        self._environments.append(make)

    def add_warnings(self, source: Callable[[], Iterable[str]]) -> None:
        """Show in /status whatever `source` returns at the time."""
        self._watched.append(source)

    def add_families(self, source: Callable[[], Iterable[Family]]) -> None:
        """Have the ports of more processes count as the agent's views."""
        self._sources.append(source)

    def origin_of_work(self, conversation: str | None = None) -> Origin:
        """See `Interactions.origin_of_work`."""
        return self.interactions.origin_of_work(conversation) if self.interactions else NOWHERE

    def begin_action(self) -> Callable[[Action, Json], None]:
        """Return a function that keeps one action on the receipts of what is running now."""
        origins = self.interactions.running() if self.interactions else []
        causes = [each.interaction for each in origins if each.interaction is not None]
        name = secrets.token_hex(8)
        return lambda kind, data: self._journal.actions.note(causes, kind, name, data)

    async def permit(self, title: str, detail: str) -> bool:
        """Put something that the agent wants to do to `[agent] permissions`."""
        answer = await self._permissions.decide(title, detail, self.origin_of_work())
        return answer.state == "allowed"

    async def follow_up(self, origin: Origin, text: str) -> None:
        """Tell a conversation something as a new prompt, if the agent is one that remembers."""
        if not (self.acp and self.interactions and origin.conversation):
            return
        try:
            await self.wait_until_ready()
            conversation = await self.conversations.find_open(origin.conversation)
            await self.interactions.start(text, conversation.id)
        except SupervisorError as error:
            data = notice("not_told", f"The agent could not be told of an answer. {error}")
            self._journal.log.add(Origin(origin.conversation), Kind.NOTICE, data)

    def _make_driver(self) -> Driver:
        settings, journal = self._settings, self._journal
        if settings.agent.kind in ("demo", "mcp"):
            self.mcp = McpAgent(settings, self._lifetime, self.views.drop)
            return self.mcp
        self.interactions = interactions = Interactions(settings.agent, journal)
        interactions.around(self._refreshing_views)
        self._lifetime.on_drain(interactions.reject_queued)
        if settings.agent.kind == "command":
            return CommandAgent(interactions, journal.log)
        self.acp = AcpAgent(settings, journal, self.conversations, interactions, self._permissions)
        return self.acp

    async def _wait_until_met(self, requirement: Requirement) -> None:
        attempts = itertools.count(1)
        while reason := await requirement():
            if reason != self._unmet:
                log.warning("%s The agent waits for it.", reason)
            self._unmet = reason
            await asyncio.sleep(backoff(next(attempts)))
        self._unmet = None

    async def _open_history(self) -> str | None:
        if self.interactions is None:
            return None
        folder = self._settings.agent_data_dir
        try:
            trouble = await import_released(self._journal, self.conversations, folder, self.launch)
        except StorageError as error:
            return f"The earlier interactions cannot be imported. {error}"
        finally:
            self.interactions.opened.set()
        self.warn("history", trouble)
        return None

    async def _start(self, stack: contextlib.AsyncExitStack) -> Life:
        self.secret = secrets.token_urlsafe(32)  # What an earlier launch left behind gets nothing.
        env = {**self.launch.env, "SUPERVISOR_MCP_SECRET": self.secret}
        for make in self._environments:
            env |= make(self._origin) if self._origin else {}
        launch = await asyncio.to_thread(
            complete_launch, self._settings.agent, dataclasses.replace(self.launch, env=env)
        )
        self.needs = await unmet_needs(self._settings.agent, launch)
        self.warn("needs", " ".join(self.needs) or None)
        self._hide_secrets_of(launch)
        stack.callback(self.views.forget)
        life = await self._driver.start(stack, launch, self.log)
        self.views.drop()
        return life

    def _hide_secrets_of(self, launch: Launch) -> None:
        hidden = [*launch.secrets, *launch.credentials, *own_secrets(self._settings)]
        self._journal.log.redactor = Redactor(hidden)

    def _warnings_while_ready(self) -> list[str]:
        unreachable = ["The agent has no SUPERVISOR_MCP_URL: no port listens on loopback."]
        return self._driver.warnings() + (unreachable if self._origin is None else [])

    def _families(self) -> Iterable[Family]:
        own = () if self._only_services_have_views() else self._driver.families()
        return [*own, *(family for source in self._sources for family in source())]

    def _only_services_have_views(self) -> bool:
        """Until an ACP agent has been greeted, its private ports cannot be told from views."""
        return self.state is State.LOADING and self.mcp is None

    async def _fetch_views(self) -> list[Json]:
        listed = await self.mcp.views() if self.mcp else []
        listed = [view for view in listed if view["port"] not in self.never_views]
        return arrange(listed, await self._finder.views(), self._settings.web)

    def _note_view(self, view: Json, age: float) -> None:
        """A view goes on the receipts of the interactions during which its program was started."""
        if self.interactions and view["port"] not in self._settings.web.hidden:
            causes = self.interactions.running_ago(age)
            self._journal.actions.note(causes, Action.VIEW, str(view["port"]), view)

    def _refreshing_views(self, interaction: str) -> contextlib.AsyncExitStack:
        """An interaction may have opened or closed a view by the time it ends."""
        stack = contextlib.AsyncExitStack()
        stack.callback(self.views.drop)
        return stack
