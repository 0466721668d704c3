"""One conversation's process of the ACP agent, with its one session."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from supervisor.agent.acp.inbound import Inbound
from supervisor.agent.acp.session import Session
from supervisor.agent.actors import Actor
from supervisor.protocol.stdio import StdioConnection
from supervisor.runtime.errors import Failure

HasView = Callable[[Actor], Awaitable[bool]]


@dataclass
class AgentProcess:
    actor: Actor
    inbound: Inbound
    session: Session
    own_pids: list[int]  # The agent itself, and any launcher around it. Their ports are no views.
    can_load: bool
    has_view: HasView

    @property
    def conversation(self) -> str:
        return self.session.conversation

    @property
    def connection(self) -> StdioConnection:
        return self.inbound.connection

    @property
    def active_at(self) -> float:
        return self.inbound.active_at

    def touch(self) -> None:
        self.inbound.active_at = time.monotonic()

    async def ended(self) -> Failure:
        return await self.connection.ended()

    async def reason_to_stay_awake(self) -> str | None:
        """What would be lost if it ended now."""
        if self.session.requests:
            return "waits for an answer"
        if self.session.has_had_a_prompt and not self.can_load:
            return "has an agent that cannot load sessions"
        if await self.has_view(self.actor):
            return "serves a view"
        if await asyncio.to_thread(self.session.jobs.any_running):
            return "has background work"
        return None
