"""Starting an MCP server on stdio and greeting it, once for each life that `KeepAlive` gives it."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from supervisor.protocol.mcp.channel import Notify
from supervisor.protocol.mcp.session import Session, open_session
from supervisor.protocol.mcp.stdio_channel import StdioChannel
from supervisor.protocol.stdio import CallFailed, StdioConnection, connect
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.launch import Launch
from supervisor.runtime.tasks import stop
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)


class StdioStarter:
    """`prepare` runs before each session is handed out.

    With `probe`, a server is first greeted in the 2026 era. `offers` are the client capabilities
    that a 2025-era server is told of.
    """

    def __init__(
        self,
        prepare: Callable[[Session], Awaitable[None]] | None = None,
        on_notification: Notify = lambda method, params: None,
        *,
        start_timeout: float,
        result_limit: int,
        probe: bool = True,
        offers: Json | None = None,
    ) -> None:
        self.pid: int | None = None  # It is set even before the process has been greeted.
        self._prepare = prepare
        self._on_notification = on_notification
        self._start_timeout = start_timeout
        self._result_limit = result_limit
        self._probe = self._may_probe = probe
        self._offers = offers

    async def start(self, stack: AsyncExitStack, launch: Launch, history: deque[str]) -> Session:
        """Raises `SpawnFailed` or `Failure`."""
        channel = StdioChannel(self._on_notification)
        connection = await stack.enter_async_context(
            connect(launch, channel.receive, line_limit=self._result_limit, history=history)
        )
        channel.attach(connection)
        self.pid = connection.process.pid
        stack.callback(setattr, self, "pid", None)
        try:
            async with asyncio.timeout(self._start_timeout):
                session = await self._greet(channel)
        except (CallFailed, RpcError, TimeoutError) as error:
            raise await self._explain(connection, error) from None
        if connection.failure:  # It died while it was being prepared.
            raise await connection.exit()
        stack.callback(session.closed.set)
        stack.push_async_callback(stop, asyncio.create_task(session.listen()))
        log.info("%s is ready, with pid %d", launch.name, self.pid)
        return session

    async def _greet(self, channel: StdioChannel) -> Session:
        probe = self._probe
        self._probe = self._may_probe and not probe  # If this greeting fails, the other is tried.
        session = await open_session(channel, probe=probe, offers=self._offers)
        self._probe = probe
        if self._prepare:
            await self._prepare(session)
        return session

    async def _explain(self, connection: StdioConnection, error: Exception) -> Failure:
        launch = connection.process.launch
        if connection.failure:
            return await connection.exit()
        if isinstance(error, TimeoutError):
            return connection.explained(
                f"The {launch.name} did not answer in {self._start_timeout:g} s (`start_timeout`). "
                f"Is {launch.command[0]!r} an MCP server on stdio?"
            )
        return connection.explained(f"The {launch.name} refused the MCP handshake.", str(error))
