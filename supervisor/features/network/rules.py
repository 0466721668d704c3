"""What an entry in a list of hosts allows, and which addresses an allowed host may have."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable, Collection, Container, Iterable
from functools import cache
from urllib.parse import urlsplit

from supervisor.protocol.forwarding import ProxyRequest, Refused, Stream, basic, open_tunnel
from supervisor.protocol.hops import any_is_ours
from supervisor.runtime.environment import proxy_for
from supervisor.runtime.tasks import in_thread
from supervisor.settings.network import Address, Host, is_public, parse_address

WEB_PORTS = (80, 443)
Resolve = Callable[[str], list[str]]  # Gives a name's addresses. It blocks, and raises `OSError`.
_MAX_LOOKUPS = 16
_MAX_ADDRESSES = 4
_CONNECT_SECONDS = 10.0
_HANDSHAKE_SECONDS = 30.0
_trust = cache(ssl.create_default_context)


def forbidden(target: Host, why: str, cure: str = "The operator can allow it.") -> Refused:
    return Refused(403, f"The network guard refused {target}: {why}. {cure}")


def is_listed(target: Host, patterns: Iterable[Host]) -> bool:
    return any(_covers(pattern, target) for pattern in patterns)


def subject_of(target: Host) -> Host:
    """What a question about `target` asks for. One answer covers both ports of the web."""
    return Host(target.name) if target.port in WEB_PORTS else target


def _covers(pattern: Host, target: Host) -> bool:
    if pattern.name.startswith("*."):
        if not target.name.endswith(pattern.name[1:]):
            return False
    elif pattern.name != target.name:
        return False
    if pattern.port is not None:
        return pattern.port == target.port
    if target.port in WEB_PORTS:
        return True
    return (address := pattern.address) is not None and not is_public(address)


def system_resolver(name: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class Dialler:
    """A private address must be in `listed`. On this machine, `own_ports` are never dialled."""

    def __init__(self, listed: Collection[Host], own_ports: Container[int], resolve: Resolve):
        self._listed = listed
        self._own_ports = own_ports
        self._resolve = resolve
        self._lookups = asyncio.Semaphore(_MAX_LOOKUPS)

    async def addresses_of(self, target: Host, *, is_models: bool = False) -> list[Address]:
        """Those that may be dialled, or raise `Refused`. The user's own model may be anywhere."""
        try:
            found = [address] if (address := target.address) else await self._look_up(target)
        except Refused:
            if _users_proxy(target):  # Behind one, a machine often cannot look up names itself.
                return []
            raise
        if target.port in self._own_ports and await in_thread(lambda: any_is_ours(found)):
            raise forbidden(target, "that is the supervisor's own port", "No setting allows it.")
        passed = [
            address
            for address in found
            if is_models
            or is_public(address)
            or is_listed(Host(str(address), target.port), self._listed)
        ]
        if not passed:
            cure = "The operator can allow it, by listing that address in [network] allow."
            raise forbidden(target, f"{found[0]} is not a public address", cure)
        return passed

    async def dial(self, request: ProxyRequest, target: Host, addresses: list[Address]) -> Stream:
        """A connection over which `request` can be carried."""
        proxy = _users_proxy(target)
        server = await (self._dial_proxy(proxy) if proxy else self._dial(target, addresses))
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                if proxy:
                    await _go_through(proxy, server, request, target)
                if request.scheme == "https":  # Some clients leave even TLS to their proxy.
                    await server.start_tls(await in_thread(_trust), target.name)
        except BaseException as error:
            server.abort()
            if isinstance(error, OSError):
                cause = getattr(error, "verify_message", None) or "the handshake failed"
                raise Refused(502, f"Cannot connect to {target}: {cause}.") from None
            raise
        return server

    async def _dial_proxy(self, proxy: str) -> Stream:
        try:
            url = urlsplit(proxy)
            if url.scheme in ("http", "https") and url.hostname:
                trust = await in_thread(_trust) if url.scheme == "https" else None
                port = url.port or (443 if trust else 80)
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return Stream(*await asyncio.open_connection(url.hostname, port, ssl=trust))
        except (OSError, ValueError):
            raise Refused(502, "The operator's own proxy cannot be reached.") from None
        raise Refused(502, "The operator's own proxy variable names no http(s) proxy.")

    async def _dial(self, target: Host, addresses: list[Address]) -> Stream:
        failure = Refused(502, f"{target} has no address.")
        for address in addresses[:_MAX_ADDRESSES]:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return Stream(*await asyncio.open_connection(str(address), target.port))
            except TimeoutError:
                failure = Refused(504, f"{target} took no connection in {_CONNECT_SECONDS:g} s.")
            except OSError as error:
                cause = os.strerror(error.errno or 0)
                failure = Refused(502, f"Cannot connect to {target}: {cause}.")
        raise failure

    async def _look_up(self, target: Host) -> list[Address]:
        # Look-ups have threads of their own, so that slow ones hold up none of the supervisor's.
        try:
            async with self._lookups:
                texts = await in_thread(lambda: self._resolve(target.name))
        except OSError as error:
            raise Refused(502, f"Cannot look up {target.name}: {error.strerror}.") from None
        if found := list(dict.fromkeys(filter(None, map(parse_address, texts)))):
            return found
        raise Refused(502, f"{target.name} has no address.")


def _users_proxy(target: Host) -> str | None:
    """The proxy that our own HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose."""
    return proxy_for("http" if target.port == 80 else "https", target.name)


async def _go_through(proxy: str, server: Stream, request: ProxyRequest, target: Host) -> None:
    login = urlsplit(proxy).netloc.rpartition("@")[0]
    headers = [(b"Proxy-Authorization", basic(login))] if login else []
    if request.scheme == "http":  # Many proxies open a tunnel to port 443 only.
        request.path = f"http://{request.headers[0][1].decode()}{request.path}"
        request.headers += headers
    else:
        await open_tunnel(server, target, headers)
