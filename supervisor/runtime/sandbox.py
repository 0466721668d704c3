"""What the core knows of sandboxes. The feature `sandbox` makes them."""

from __future__ import annotations

import contextlib
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from supervisor.journal.events import Origin
    from supervisor.runtime.checkouts import Checkout
    from supervisor.runtime.launch import Launch
    from supervisor.runtime.types import Json


class Child(Protocol):
    """A program that has been started, as `subprocess.Popen` shows one. Its methods block."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


class Sandbox(ABC):
    """It has its own files, processes and network. All its programs share them."""

    pid: int  # Its first process.
    origin: str  # Where its programs reach the gateway and the relay.
    model_hosts: Collection[str] = ()  # Its agent calls its model there, and not through the relay.
    own_ports: set[int]  # We listen on these inside it.

    @abstractmethod
    def adapt(self, launch: Launch) -> Launch:
        """The same launch, to run inside."""

    @abstractmethod
    def start(self, launch: Launch, marker: str, *, stdin: bool) -> Child:
        """It blocks, and raises `OSError`."""

    @abstractmethod
    def listening(self, port: int = 0) -> contextlib.AbstractAsyncContextManager[socket.socket]:
        """A listener of ours on its loopback. Raises `OSError`."""

    @abstractmethod
    async def connect(self, port: int) -> socket.socket:
        """A connection to one of its programs' ports. Raises `OSError`."""


class Published(NamedTuple):
    """A port of a sandbox's that answers on our own loopback too, until `stack` is closed."""

    port: int
    stack: contextlib.ExitStack


class Sandboxes:
    """Each conversation's sandbox. This one has none, so programs run on the machine itself."""

    def status(self) -> Json:
        return {"enabled": False}

    async def enter(
        self, stack: contextlib.AsyncExitStack, checkout: Checkout | None, occupant: Occupant | None
    ) -> Sandbox | None:
        """It lasts at least until `stack` is unwound. Raises `SpawnFailed`.

        It holds `checkout`, or else the user's folder. With no `occupant`, it is the one for our
        own work there, and has no network.
        """
        return None

    async def discard(self, conversation: str) -> None:
        """Delete what was kept for a conversation that has been closed."""

    def safe_outside(self, launch: Launch) -> Launch:
        """The same launch for the machine itself, where nothing of the agent's may be run."""
        return launch

    async def publish(self, sandbox: Sandbox, port: int) -> Published:
        """Give a port its outer number. Raises `SupervisorError`."""
        raise NotImplementedError

    def owns(self, port: int) -> bool:
        """Whether an outer number means a sandbox's port, and never the machine's."""
        return False

    def behind(self, port: int) -> tuple[Sandbox, int] | None:
        """The running sandbox that an outer number can lead to, and the port in it."""
        return None

    def outer_location(self, sandbox: Sandbox, location: bytes) -> bytes:
        """A redirect of one of its servers, with the outer number for an inner one."""
        return location


class Occupant(NamedTuple):
    """The conversation that a sandbox is for."""

    conversation: str
    agent: str
    session: str | None
    planned: Launch  # Its agent's launch, with the keys.
    launch: Launch  # The same, without what features withhold.
    origin: Callable[[], Origin]  # What it is working on.
