"""What a sandbox reaches of this machine: the gateway, the relay, and the ports that are listed."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from functools import partial
from urllib.parse import urlsplit

from supervisor.agent.presets import OWN_PROVIDER, PRESETS
from supervisor.feature import Base
from supervisor.features.sandbox.bubblewrap import Bubblewrap
from supervisor.features.sandbox.homes import FILES
from supervisor.journal.actions import Action
from supervisor.names import AGENT_HEADER, RELAY_PREFIX
from supervisor.protocol.forwarding import (
    Connections,
    ProxyRequest,
    Refused,
    Stream,
    converse,
    splice,
)
from supervisor.runtime.sandbox import Occupant
from supervisor.runtime.urls import is_this_machine
from supervisor.settings.network import Host, parse_host


def has_a_key(agent: str, env: Mapping[str, str]) -> bool:
    return agent in PRESETS and any(map(env.get, PRESETS[agent].key_variables))


def model_hosts(occupant: Occupant) -> list[Host]:
    """Where its agent calls its model itself, since it holds a login or a key of its own."""
    if (preset := PRESETS.get(occupant.agent)) is None:
        return []
    env = occupant.launch.env
    names = (preset.base_url_variable, *preset.other_variables, OWN_PROVIDER)
    urls = [word for name in names for word in env.get(name, "").split() if "://" in word]
    is_relayed = has_a_key(preset.name, occupant.planned.env) and not has_a_key(preset.name, env)
    hosts = [] if is_relayed else [Host(name) for name in FILES[preset.name].hosts]
    for url in urls:
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            hosts.append(Host(parse_host(parts.hostname or "").name, port))
    return hosts


class WaysOut:
    def __init__(self, base: Base, connections: Connections) -> None:
        self._base = base
        self._connections = connections

    async def open(
        self, stack: contextlib.AsyncExitStack, sandbox: Bubblewrap, occupant: Occupant
    ) -> None:
        """Raises `OSError`."""
        network, own = self._base.settings.network, model_hosts(occupant)
        sandbox.model_hosts = list(map(str, own))
        for port, host in _on_loopback([*own, *(network.allow if network else ())]).items():
            if port not in self._base.ports.own:
                carry = partial(self._to_users_port, occupant, host)
                listener = await stack.enter_async_context(sandbox.listening(port))
                await stack.enter_async_context(self._connections.serving(listener, carry))
                with contextlib.suppress(OSError):  # Many machines have no IPv6.
                    listener = await stack.enter_async_context(sandbox.listening(port, "::1"))
                    await stack.enter_async_context(self._connections.serving(listener, carry))
        listener = await stack.enter_async_context(sandbox.listening())
        serve = partial(converse, self._to_our_port)
        await stack.enter_async_context(self._connections.serving(listener, serve))
        sandbox.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def _to_our_port(self, request: ProxyRequest, client: Stream) -> None:
        """Our port trusts a peer on loopback with views, so nothing else may get there."""
        headers = [pair for pair in request.headers if not pair[0].lower().startswith(b"fly-")]
        is_for_the_gateway = any(name.lower() == AGENT_HEADER for name, _ in headers)
        if request.target or not (is_for_the_gateway or request.path.startswith(RELAY_PREFIX)):
            raise Refused(403, "From the sandbox, only the gateway and the relay can be reached.")
        request.headers = [(b"Host", b"127.0.0.1"), *headers]
        url = urlsplit(self._base.ports.origin or "")
        try:
            server = Stream(*await asyncio.open_connection(url.hostname, url.port))
        except OSError as error:
            raise Refused(502, f"The supervisor cannot be reached: {error.strerror}.") from None
        try:
            await request.carry(server)
        finally:
            server.abort()

    async def _to_users_port(self, occupant: Occupant, host: Host, client: Stream) -> None:
        data = {"host": host.name, "port": host.port}
        self._base.journal.actions.note(
            occupant.origin(), Action.HOST, str(host), data, connections=1
        )
        with contextlib.suppress(OSError):
            server = Stream(*await asyncio.open_connection(host.name, host.port))
            try:
                await splice(client, server)
                await asyncio.gather(client.finish(), server.finish())
            finally:
                server.abort()


def _on_loopback(hosts: Iterable[Host]) -> dict[int, Host]:
    return {host.port: host for host in hosts if host.port and is_this_machine(host.name)}
