"""What the agent's lifecycle needs from each kind of agent."""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping

from supervisor.agent.actors import Actor
from supervisor.runtime.keepalive import Life
from supervisor.runtime.process_tree import ProcessTree


class Driver(ABC):
    @property
    @abstractmethod
    def pid(self) -> int | None: ...

    @abstractmethod
    async def start(self, stack: contextlib.AsyncExitStack, history: deque[str]) -> Life:
        """Start the agent, and return once it is ready. Raises `SpawnFailed` or `Failure`."""

    @abstractmethod
    async def was_working(self) -> bool:
        """Whether it has had work since this was last asked."""

    @abstractmethod
    async def is_working(self) -> bool:
        """Whether it has work now, which a drain should wait for."""

    def serving(self) -> contextlib.AbstractAsyncContextManager[object]:
        """All its starts happen within this."""
        return contextlib.nullcontext()

    def needs(self) -> list[str]:
        """What it seemed to lack at its last start, each with its cure."""
        return []

    def warnings(self) -> list[str]:
        """What the operator should know about the agent while it is ready."""
        return []

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        """The processes whose ports we are to look through for views."""
        return {}

    def private_pids(self) -> Iterable[int]:
        """The processes among those whose ports are never views."""
        return ()
