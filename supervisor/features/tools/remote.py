"""Connecting to a server that is reached over HTTP, directly or through its card."""

import asyncio
import contextlib
import ipaddress
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import NamedTuple

from supervisor.features.tools.credentials import FixedHeaders, Secrets, advice_on_refusal
from supervisor.features.tools.location import Location, ReadCard, locate
from supervisor.features.tools.login import Login
from supervisor.features.tools.login_store import LoginStore
from supervisor.protocol.mcp.channel import Notify
from supervisor.protocol.mcp.http_channels import HttpChannel, SseChannel, StreamableChannel
from supervisor.protocol.mcp.http_endpoint import (
    Credentials,
    Disconnected,
    Endpoint,
    HttpRefusal,
    Unauthorized,
)
from supervisor.protocol.mcp.session import Session, open_session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import Failure, RpcError, SupervisorError
from supervisor.runtime.fetch import port_of, transport_for
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.tasks import stop
from supervisor.runtime.types import Json
from supervisor.settings.model import ServerSettings

_CONNECT_SECONDS = 30.0
_SSE_SECONDS = 10.0  # This long we wait to learn whether a stream is that of HTTP+SSE.
_RELISTEN_SECONDS = 5.0


class Network(NamedTuple):
    """What the gateway needs from the rest of the supervisor to go out."""

    read_card: ReadCard
    own_ports: Collection[int]
    reserved_ports: set[int]  # These are never proxied. A card's port is added once it is known.
    logins: LoginStore | None = None


class Remote:
    """Connects to one server and greets it, once for each life that `KeepAlive` gives it."""

    def __init__(
        self,
        settings: ServerSettings,
        network: Network,
        *,
        prepare: Callable[[Session], Awaitable[None]],
        on_notification: Notify,
        input_schema: Callable[[str], Json],
        result_limit: int,
        secrets: Secrets,
    ) -> None:
        self.address: str | None = None  # This is the URL that its card gave, if it has one.
        self.login: Login | None = None
        if settings.oauth and network.logins:
            self.login = Login(settings, network.logins, secrets, self._locate)
        self._settings = settings
        self._network = network
        self._prepare = prepare
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._result_limit = result_limit
        self._secrets = secrets

    async def start(self, stack: contextlib.AsyncExitStack) -> Session:
        """Raises `CannotStart`."""
        try:
            async with asyncio.timeout(min(self._settings.start_timeout, _CONNECT_SECONDS)):
                session = await self._connect(stack)
                await self._prepare(session)
        except Exception as error:  # Whatever one server causes is that server's problem.
            said = (self._secrets.redactor.text(part)[:2000] for part in _explain(error))
            raise CannotStart(*said) from None
        stack.push_async_callback(stop, asyncio.create_task(_listen(session)))
        stack.callback(session.closed.set)
        return session

    async def _locate(self) -> Location:
        network = self._network
        location = await locate(self._settings, network.read_card, network.own_ports)
        if self._settings.card and not ipaddress.ip_address(location.address or "").is_global:
            network.reserved_ports.add(port_of(location.url))
        return location

    async def _connect(self, stack: contextlib.AsyncExitStack) -> Session:
        location = await self._locate()
        if self._settings.card:
            self.address = str(location.url)
        credentials: Credentials = FixedHeaders(self._settings, location)
        if self.login:
            credentials = await self.login.credentials(location, credentials)
        transport = await transport_for(location.url, direct=location.address is not None)
        endpoint = Endpoint(
            transport, location.url, location.address, credentials, self._result_limit
        )
        stack.push_async_callback(endpoint.aclose)
        try:
            return await self._greet(endpoint, location, stack)
        except Disconnected:
            raise endpoint.lost.result() from None
        except HttpRefusal as refusal:
            if refusal.status not in (401, 403):
                raise
            advice = advice_on_refusal(self._settings, location)
            raise Failure(f"It refused us with {refusal.status}. {advice}", str(refusal)) from None

    async def _greet(
        self, endpoint: Endpoint, location: Location, stack: contextlib.AsyncExitStack
    ) -> Session:
        """Try streamable HTTP, and then HTTP+SSE, unless the card says which it is."""
        refusal: Exception | None = None
        if not location.is_sse:
            channel = StreamableChannel(endpoint, self._on_notification, self._input_schema)
            stack.push_async_callback(channel.aclose)
            try:
                return await open_session(channel, probe=True)
            except (Disconnected, Unauthorized):
                raise
            except (RpcError, CallFailed) as error:
                if _has_status(error, 401, 429):
                    raise
                refusal = error
        older = SseChannel(endpoint, self._on_notification)
        stack.push_async_callback(older.aclose)
        try:
            await asyncio.wait_for(older.opened(), _SSE_SECONDS if refusal else None)
        except (RpcError, CallFailed, TimeoutError) as error:
            says_more = isinstance(error, Disconnected | Unauthorized) or _has_status(error, 401)
            raise (error if says_more else refusal or error) from None
        return await open_session(older, probe=False)


@contextlib.asynccontextmanager
async def ended_session(session: Session | None, reason: str) -> AsyncIterator[None]:
    """End the session with an HTTP server. The next one is not begun until the block is over."""
    if session is None or not isinstance(channel := session.channel, HttpChannel):
        yield
        return
    await channel.aclose()
    try:
        yield
    finally:
        channel.endpoint.disconnect(reason)
    await session.closed.wait()


async def _listen(session: Session) -> None:
    assert isinstance(session.channel, HttpChannel)
    if not session.modern:
        return await session.channel.listen()
    while await session.listen():  # noqa: ASYNC110
        await asyncio.sleep(_RELISTEN_SECONDS)
    return None


def _has_status(error: Exception, *statuses: int) -> bool:
    return isinstance(error, HttpRefusal) and error.status in statuses


def _explain(error: Exception) -> tuple[str, str]:
    """What went wrong in our own words, and what the server said."""
    if isinstance(error, Failure):
        return error.public, error.private
    if isinstance(error, HttpRefusal):
        return "It refused the MCP handshake.", str(error)
    if isinstance(error, RpcError):
        return "It refused the MCP handshake.", f"It said: {error}"
    if isinstance(error, CallFailed):
        return str(error), ""
    if isinstance(error, SupervisorError):
        return f"It cannot be used: {str(error).rstrip('.')}.", ""
    if isinstance(error, TimeoutError):
        return "It did not answer in time.", ""
    return f"It failed with {type(error).__name__}.", ""
