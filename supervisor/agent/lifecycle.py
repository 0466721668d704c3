"""The agent as the rest of the supervisor sees it, whatever its kind: a state, and its views."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

from supervisor.agent.acp.driver import AcpAgent
from supervisor.agent.actors import Actor
from supervisor.agent.command import CommandAgent
from supervisor.agent.conversations import MAIN
from supervisor.agent.driver import Driver
from supervisor.agent.interactions import Hook, Interactions
from supervisor.agent.launcher import Launcher
from supervisor.agent.mcp_agent import McpAgent
from supervisor.agent.permissions import Permissions
from supervisor.agent.ports import ViewFinder
from supervisor.agent.prompts import Prompt
from supervisor.agent.run import Run
from supervisor.agent.views import Views, arrange
from supervisor.feature import Base, Feature
from supervisor.journal.actions import Action
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.questions import Question
from supervisor.runtime.errors import Problem, SupervisorError
from supervisor.runtime.keepalive import KeepAlive, Life, State, backoff
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.process_tree import ProcessTree
from supervisor.runtime.types import Clock, Json

log = logging.getLogger(__name__)

Requirement = Callable[[], Awaitable[str | None]]  # Says what is missing, if anything is.


class Agent:
    """An MCP agent has `mcp`. The others are run by the supervisor, and have `interactions`.

    An ACP agent has a process for each conversation. Its state is that of `main`.
    """

    def __init__(
        self, base: Base, features: Sequence[Feature], lifetime: Lifetime, clock: Clock
    ) -> None:
        settings, journal = base.settings, base.journal
        self.launcher = launcher = Launcher(base, features)
        self.actors = launcher.actors
        self.permissions = Permissions(base)
        self.conversations = launcher.conversations
        self.views = Views(self._fetch_views, clock, pinned=settings.web.default_port is not None)
        self._base = base
        self._features = features
        self._lifetime = lifetime
        self._keeper = KeepAlive("agent", self._start, clock)
        self.log = self._keeper.history
        self._finder = ViewFinder(
            self._process_trees,
            lambda: self._driver.private_pids(),
            launcher.main.launch.user,
            self._note_view,
            base,
        )
        self.interactions: Interactions | None = None
        if settings.agent.kind in ("acp", "command"):
            hooks: list[Hook] = [self._preparing, self._refreshing_views]
            hooks += (feature.around for feature in features)
            self.interactions = Interactions(settings, journal, self.actors, hooks)
            lifetime.on_drain(self.interactions.reject_queued)
        self._driver = driver = self._make_driver()
        self.mcp = driver if isinstance(driver, McpAgent) else None
        self.acp = driver if isinstance(driver, AcpAgent) else None
        self.needs, self.was_working = driver.needs, driver.was_working
        self._unmet: str | None = None  # What the first launch is waiting for.
        self._is_serving = False
        self._wanted = asyncio.Event()
        self._follow_ups: set[asyncio.Task[None]] = set()
        journal.questions.on_reason = self._pass_on_reason
        lifetime.wait_for(driver.is_working)
        if settings.agent.autoload:
            self.load()

    async def run(self, open_history: Requirement) -> None:
        """Keep the agent running from when it is loaded until this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._finder.watch())
            await self._wait_until_met(open_history)
            await self._wanted.wait()
            for feature in self._features:
                await self._wait_until_met(feature.unmet_requirement)
            async with self._driver.serving():
                self._is_serving = True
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
            "kind": self._base.settings.agent.kind,
            "state": self.state,
            "pid": self._driver.pid,
            "restarts": self._keeper.restarts,
            "error": self.error,
            "sandbox": self._base.sandboxes.status(),
            "warnings": [
                *(self._warnings_while_ready() if self.ready else ()),
                *self._base.journal.warnings(),
                *self._base.warnings,
                *(warning for feature in self._features for warning in feature.warnings()),
            ],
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
            case State.LOADING if self._unmet:
                return Problem("provider_unreachable", self._unmet)
            case State.LOADING:
                return Problem("agent_loading", "The agent is starting. Try again in a moment.")
        return Problem("agent_loading", "The agent is restarting. Try again in a moment.")

    async def wait_until_ready(self, conversation: str = MAIN) -> None:
        """Wait a bounded time until it takes prompts there, or raise the `Problem` with it."""
        if self.acp and conversation != MAIN and self._is_serving and not self._lifetime.draining:
            return
        if not self.ready and self.state not in (State.UNLOADED, State.DRAINING):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._base.settings.limits.agent_wait):
                    await self._keeper.settled()
        if not self.ready:
            raise self.why_not_ready()

    async def views_to_serve(self) -> list[Json]:
        """The views to route a request by. Raises the `Problem` with an agent that is not ready.

        A service's page, or another conversation's, need not wait for `main` to start.
        """
        if self.ready:
            return await self.views.current()
        is_apart = self.mcp is None and self.state not in (State.UNLOADED, State.DRAINING)
        if is_apart and self._process_trees() and (views := await self.views.current()):
            return views
        raise self.why_not_ready()

    def view_ports(self) -> list[int]:
        """As they were last known."""
        return [view["port"] for view in self.views.last_known]

    def share_a_folder(self, one: Json, other: Json) -> bool:
        """Whether two views may be parts of one app."""
        checkout_of = self._base.checkouts.of
        return checkout_of(one.get("conversationId")) == checkout_of(other.get("conversationId"))

    def note_error(self, port: int, method: str, path: str, status: int) -> None:
        """A view has answered 5xx. Its query is left out, as that may hold a secret."""
        if path != "/favicon.ico":
            actor = self._finder.actor_of(port)
            log = (actor and actor.log) or (self.log if self.mcp else ())
            text = f"Port {port} answered {status} to {method} {path}"
            self.launcher.troubles.note(port, actor.conversation if actor else None, text, log)

    async def has_a_page(self) -> bool:
        """Whether the default view is known, and its server is up."""
        if self.mcp and not self.ready:  # Its own list comes first.
            return False
        web = self._base.settings.web
        ports = {view["port"] for view in await self._finder.views()}.difference(web.hidden)
        return web.default_port in ports if web.default_port else bool(ports)

    async def follow_up(self, origin: Origin, text: str) -> None:
        """Tell a conversation something as a new prompt, if the agent is one that remembers."""
        if not (self.acp and self.interactions and origin.conversation):
            return
        try:
            await self.wait_until_ready(origin.conversation)
            conversation = await self.conversations.find_open(origin.conversation)
            await self.interactions.start(Prompt(text, "supervisor"), conversation.id)
        except SupervisorError as error:
            data = notice("not_told", f"The agent could not be told of an answer. {error}")
            self._base.journal.log.add(Origin(origin.conversation), Kind.NOTICE, data)

    async def close_conversation(self, conversation: str, *, force: bool = False) -> Json:
        """End all that runs for it, and delete what was kept for that. Tells of its checkout."""
        if self.acp:
            await self.acp.close(conversation)
        elif isinstance(self._driver, CommandAgent) and self._base.checkouts.of(conversation):
            await self._driver.end_leftovers(conversation)
        for feature in self._features:
            await feature.forget(conversation)
        await self._base.sandboxes.discard(conversation)
        await asyncio.to_thread(self.launcher.attachments.release, conversation)
        self.views.drop()
        return await self._base.checkouts.release(conversation, force=force)

    def _pass_on_reason(self, question: Question, reason: str) -> None:
        origin, text = question.origin, f"I said no to this: {question.title}\n\n{reason}"
        if not (self.acp and origin.conversation):
            data = notice("not_told", "This agent cannot be told the reason for a denial.")
            self._base.journal.log.add(origin, Kind.NOTICE, data)
        elif not self.acp.interject(origin, text):
            self._follow_ups.add(task := asyncio.create_task(self.follow_up(origin, text)))
            task.add_done_callback(self._follow_ups.remove)

    def _make_driver(self) -> Driver:
        settings, journal = self._base.settings, self._base.journal
        if self.interactions is None:
            return McpAgent(settings, self.launcher, self._lifetime, self.views.drop)
        if settings.agent.kind == "command":
            return CommandAgent(self.interactions, self.launcher, journal.log)
        return AcpAgent(
            settings,
            journal,
            self.launcher,
            self.conversations,
            self.interactions,
            self.permissions,
            has_view=self._finder.has_view,
            history=self.log,
        )

    async def _wait_until_met(self, requirement: Requirement) -> None:
        attempts = itertools.count(1)
        while reason := await requirement():
            if reason != self._unmet:
                log.warning("%s The agent waits for it.", reason)
            self._unmet = reason
            await asyncio.sleep(backoff(next(attempts)))
        self._unmet = None

    async def _start(self, stack: contextlib.AsyncExitStack) -> Life:
        stack.callback(self.views.forget)
        try:
            life = await self._driver.start(stack, self.log)
        finally:
            self._base.warnings.set("needs", " ".join(self.needs()) or None)
        for warning in self._driver.warnings() if self.interactions else ():
            log.warning("%s", warning)
        self.views.drop()
        return life

    def _warnings_while_ready(self) -> list[str]:
        unreachable = ["The agent has no SUPERVISOR_MCP_URL: no port listens on loopback."]
        return self._driver.warnings() + ([] if self._base.ports.origin else unreachable)

    def _process_trees(self) -> Mapping[ProcessTree, Actor]:
        sources: list[Driver | Feature] = [self._driver, *self._features]
        return {tree: actor for each in sources for tree, actor in each.process_trees().items()}

    async def _fetch_views(self) -> list[Json]:
        listed = await self.mcp.views() if self.mcp else []
        listed = [view for view in listed if not self._base.ports.is_hidden(view["port"])]
        return arrange(listed, await self._finder.views(), self._base.settings.web)

    def _note_view(self, view: Json, origin: Origin) -> None:
        if view["port"] not in self._base.settings.web.hidden:
            self._base.journal.actions.note(origin, Action.VIEW, str(view["port"]), view)

    @contextlib.asynccontextmanager
    async def _preparing(self, run: Run) -> AsyncIterator[None]:
        for feature in self._features:
            await feature.prepare(run, self.launcher)
        if self.acp and self.permissions.acts_unasked(run.origin.conversation):
            self._base.journal.actions.note_recording(run.origin, "unasked")
        yield

    def _refreshing_views(self, run: Run) -> contextlib.AsyncExitStack:
        """An interaction may have opened or closed a view by the time it ends."""
        stack = contextlib.AsyncExitStack()
        stack.callback(self.views.drop)
        return stack
