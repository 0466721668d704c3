"""Every way in which a feature can add to the supervisor. `startup/features.py` lists them all.

A feature has a light part, its `Feature`, which is made before the agent starts. Its tools and
routes are in its `Api`, whose module loads behind the listener.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

    from supervisor.agent.actors import Actor
    from supervisor.agent.launcher import Launcher
    from supervisor.agent.lifecycle import Agent
    from supervisor.agent.run import Run
    from supervisor.api.mcp.scopes import Call
    from supervisor.api.mcp.tools import Resource, Tool
    from supervisor.api.routes import Route
    from supervisor.door.access.token_store import TokenStore
    from supervisor.door.caller import Caller
    from supervisor.door.exchange import Exchange
    from supervisor.journal.actions import Recorded
    from supervisor.journal.service import Journal
    from supervisor.runtime.checkouts import Checkouts
    from supervisor.runtime.launch import Launch
    from supervisor.runtime.lifetime import Lifetime
    from supervisor.runtime.logs import Warnings
    from supervisor.runtime.ports import Ports
    from supervisor.runtime.process_tree import ProcessTree
    from supervisor.runtime.sandbox import Sandboxes
    from supervisor.runtime.types import Json
    from supervisor.settings.model import Settings


@dataclass(frozen=True)
class Base:
    """What a feature is made from."""

    settings: Settings
    journal: Journal
    ports: Ports
    warnings: Warnings
    is_linked: Callable[[int], bool]  # Whether a live link names a port.
    sandboxes: Sandboxes
    checkouts: Checkouts


@dataclass(frozen=True)
class Core(Base):
    """What a feature's API is made from."""

    lifetime: Lifetime
    agent: Agent
    tokens: TokenStore | None  # Local mode has none.


class Feature:
    """Override what you need. Making one may block, and may raise a `SupervisorError`."""

    # `module:function` for a function that takes this feature and the `Core`, and gives an `Api`.
    api: ClassVar[str | None] = None
    urls: Collection[str] = ()  # Servers that it calls. No request is proxied to their ports.
    sandboxes: Sandboxes | None = None  # If it has these, the features after it are given them.
    checkouts: Checkouts | None = None  # So it is with these.
    has_views_to_come = False  # If so, the first web requests wait a moment for a page.

    @staticmethod
    def complete(settings: Settings) -> Settings:
        """Write in what the settings imply. This comes before any feature is made."""
        return settings

    def __init__(self, base: Base) -> None:
        pass

    def withheld(self, env: Mapping[str, str]) -> Collection[str]:
        """The variables of an agent's planned environment that no program may be handed."""
        return ()

    async def equip(
        self, actor: Actor, planned: Launch, stack: contextlib.AsyncExitStack
    ) -> Mapping[str, str]:
        """Variables for a program that is about to start. `stack` is unwound when it has ended."""
        return {}

    async def prepare(self, run: Run, launcher: Launcher) -> None:
        """Get ready for an interaction whose turn has come. `Rejected` ends it unbegun."""

    def around(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        """Each interaction's work happens within this."""
        return contextlib.nullcontext()

    async def forget(self, conversation: str) -> None:
        """It has been closed. End what runs for it, before its checkout goes."""

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        """Programs of its own whose ports are views."""
        return {}

    def warnings(self) -> Iterable[str]:
        """What `/status` is to say now."""
        return ()

    async def unmet_requirement(self) -> str | None:
        """Why the agent may not start yet."""
        return None

    async def open(self) -> None:
        """Do what must be done before the first event."""

    async def run(self, agent: Agent) -> None:
        """Do its background work, until that is done or cancelled."""

    async def finish(self) -> None:
        """The agent has stopped, and its last events are stored."""

    def close(self) -> None:
        """Let go of what making it took. This is called even if it never ran."""


class Check(NamedTuple):
    """One line of `supervisor doctor`."""

    check: str
    ok: bool
    detail: str
    cure: str = ""
    warning: bool = False  # It passed, and the user should read it all the same.

    def with_warning(self, warning: str | None) -> Check:
        return (
            self._replace(detail=f"{self.detail} {warning}", warning=self.ok) if warning else self
        )


class ToolSource(Protocol):
    """Tools for the agent that come and go."""

    async def listings(self, call: Call) -> list[Json]: ...

    async def call(self, call: Call) -> Json | None:
        """None if it has no tool of that name."""


class ReceiptSource(Protocol):
    async def __call__(self, number: int, actions: Recorded) -> tuple[Any, list[str]]:
        """One part of a receipt, and notes on it. A `SupervisorError` says why there is none."""


@dataclass(frozen=True, kw_only=True)
class Api:
    # For the operator.
    tools: Sequence[Tool] = ()
    resources: Sequence[Resource] = ()
    routes: Sequence[Route] = ()
    # Each of these answers all paths that begin so, and checks who calls by itself.
    prefixes: Mapping[str, Callable[[Exchange], Awaitable[None]]] = field(default_factory=dict)
    greeting_meta: Callable[[Caller], Json] | None = None
    # For the agent.
    agent_tools: Sequence[Tool] = ()
    tool_sources: Sequence[ToolSource] = ()
    instructions: str = ""
    # Its parts of `/capabilities`, a receipt, `/metrics` and `doctor`.
    capabilities: Mapping[str, Callable[[], Awaitable[Any]]] = field(default_factory=dict)
    receipt: Mapping[str, ReceiptSource] = field(default_factory=dict)
    metrics: Sequence[Collector] = ()
    checks: Callable[[], Awaitable[list[Check]]] | None = None
    # Its background work, and what lets go of its files. The second may block.
    run: Callable[[], Coroutine[Any, Any, None]] | None = None
    close: Callable[[], None] | None = None
