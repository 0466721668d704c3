"""Connecting to a server that is reached over HTTP, directly or through its card."""

import asyncio
import contextlib
import ipaddress
import re
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

import httpx

from supervisor.gateway.addresses import HopChecker, port_of, same_origin
from supervisor.protocol.mcp.channel import Notify
from supervisor.protocol.mcp.http_channel import HttpChannel
from supervisor.protocol.mcp.session import Session, open_session
from supervisor.runtime import environment
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.fetch import http_url, transport_for
from supervisor.runtime.keepalive import CannotStart
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.types import Json
from supervisor.settings.model import ServerSettings

ReadCard = Callable[[str, HopChecker], Awaitable[Json]]

_CONNECT_SECONDS = 30.0


class Network(NamedTuple):
    """What the gateway needs from the rest of the supervisor to go out."""

    read_card: ReadCard
    own_ports: Collection[int]
    reserved_ports: set[int]  # These are never proxied. A card's port is added once it is known.


class Remote:
    """Connects to one server and greets it, once for each life that `KeepAlive` gives it."""

    def __init__(
        self,
        settings: ServerSettings,
        network: Network,
        prepare: Callable[[Session], Awaitable[None]],
        on_notification: Notify,
        input_schema: Callable[[str], Json],
        result_limit: int,
        redactor: Redactor,
    ) -> None:
        self.address: str | None = None  # This is the URL that its card gave, if it has one.
        self._settings = settings
        self._network = network
        self._prepare = prepare
        self._on_notification = on_notification
        self._input_schema = input_schema
        self._result_limit = result_limit
        self._redactor = redactor

    async def start(self, stack: contextlib.AsyncExitStack) -> Session:
        """Raises `CannotStart`."""
        try:
            async with asyncio.timeout(min(self._settings.start_timeout, _CONNECT_SECONDS)):
                channel = await stack.enter_async_context(contextlib.aclosing(await self._open()))
                session = await open_session(channel, probe=True)
                await self._prepare(session)
        except Exception as error:  # Whatever one server causes is that server's problem.
            said = (self._redactor.text(part)[:2000] for part in _explain(error))
            raise CannotStart(*said) from None
        listening = session.listen() if session.modern else channel.listen()
        stack.callback(asyncio.create_task(listening).cancel)
        return session

    async def _open(self) -> HttpChannel:
        settings, check_hop = self._settings, HopChecker(self._network.own_ports)
        configured = http_url(settings.url or settings.card or "")
        url = (
            _endpoint_in_card(await self._network.read_card(settings.card, check_hop))
            if settings.card
            else configured
        )
        assert url is not None
        through_proxy = not settings.card and environment.proxy_for(url.scheme, url.host)
        address = None if through_proxy else await check_hop(url)
        if settings.card:
            self.address = str(url)
            if address and not ipaddress.ip_address(address).is_global:
                self._network.reserved_ports.add(port_of(url))

        token = None
        # A card in a file was written by the operator, and is trusted as the settings are.
        if settings.token_env and (configured is None or same_origin(url, configured)):
            token = environment.variable(settings.token_env)
            if not re.fullmatch("[ -~]+", token or ""):
                raise SupervisorError(f"{settings.token_env} is not set to one line of ASCII")
        transport = await transport_for(url, direct=address is not None)
        hooks = self._on_notification, self._input_schema
        return HttpChannel(transport, url, address, token, self._result_limit, *hooks)


def _explain(error: Exception) -> tuple[str, str]:
    """What went wrong in our own words, and what the server said."""
    if isinstance(error, RpcError):
        return "It refused the MCP handshake.", f"It said: {error}"
    if isinstance(error, SupervisorError):
        return f"It cannot be used: {str(error).rstrip('.')}.", ""
    if isinstance(error, TimeoutError):
        return "It did not answer in time.", ""
    return f"It failed with {type(error).__name__}.", ""


def _endpoint_in_card(card: Json) -> httpx.URL:
    remotes = card.get("remotes")
    for remote in remotes if isinstance(remotes, list) else ():
        match remote:
            case {"type": "streamable-http", "url": str(text)} if url := http_url(text):
                return url
    raise SupervisorError("its card names no streamable-http remote")
