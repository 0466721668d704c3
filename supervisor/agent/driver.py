"""What the agent's lifecycle needs from each kind of agent."""

from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Protocol

from supervisor.runtime.family import Family
from supervisor.runtime.keepalive import Life
from supervisor.runtime.launch import Launch


class Driver(Protocol):
    @property
    def pid(self) -> int | None: ...

    async def start(self, stack: AsyncExitStack, launch: Launch, history: deque[str]) -> Life:
        """Start the agent, and return once it is ready. Raises `SpawnFailed` or `Failure`."""

    def warnings(self) -> list[str]:
        """What the operator should know about the agent while it is ready."""

    def families(self) -> Iterable[Family]:
        """The processes whose ports we are to look through for views."""

    def private_pids(self) -> Iterable[int]:
        """The processes among those whose ports are never views."""

    async def was_working(self) -> bool:
        """Whether it has had work since this was last asked."""

    async def is_working(self) -> bool:
        """Whether it has work now, which a drain should wait for."""
