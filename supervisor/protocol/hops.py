"""Which addresses a server, its card or its OAuth metadata may have us connect to."""

import asyncio
import contextlib
import copy
import ipaddress
import socket
from collections.abc import Collection

import httpx
import psutil

from supervisor.runtime.environment import proxy_for
from supervisor.runtime.fetch import DownloadFailed, classified, port_of
from supervisor.settings.network import Address, as_ipv4, is_public


class HopChecker:
    """Checks each hop from a configured URL to its server.

    After a public address, no later hop may be private. It returns the address to connect to, so
    that a name cannot come to mean another address after the check.
    """

    def __init__(self, own_ports: Collection[int], *, outside: bool = False) -> None:
        """`outside` says that even the first URL is a stranger's."""
        self._own_ports = own_ports
        self._outside = outside

    async def __call__(self, url: httpx.URL) -> str:
        port = port_of(url)
        addresses = await resolve(url.host, port)
        on_own_port = port in self._own_ports
        # Listing this machine's interfaces is a system call that may block.
        self._outside = await asyncio.to_thread(check_hop, addresses, on_own_port, self._outside)
        for address in addresses[:-1]:
            with contextlib.suppress(OSError):
                connecting = asyncio.open_connection(str(address), port)
                _, writer = await asyncio.wait_for(connecting, 2)
                writer.close()
                return str(address)
        return str(addresses[-1])

    async def unless_proxied(self, url: httpx.URL) -> str | None:
        """Return None if the operator's outbound proxy takes this hop, which counts as public."""
        if proxy_for(url.scheme, url.host):
            self._outside = True
            return None
        return await self(url)

    def branch(self) -> "HopChecker":
        """A checker for one of several ways that lead on from the hops so far."""
        return copy.copy(self)


def check_hop(addresses: Collection[Address], on_own_port: bool, outside: bool) -> bool:
    """Return whether this hop is public, or raise `DownloadFailed` if it may not be taken.

    `outside` says whether the hop before it was public.
    """
    if on_own_port and any_is_ours([as_ipv4(address) for address in addresses]):
        raise DownloadFailed("own_port", "it leads to the supervisor's own port")
    public = [is_public(address) for address in addresses]
    if outside and not all(public):
        raise DownloadFailed("private_address", "a public card leads to a private address")
    return any(public)


def any_is_ours(addresses: list[Address]) -> bool:
    """Whether one of them leads to this machine. It may block."""
    interfaces = psutil.net_if_addrs().values()
    ours = {entry.address.partition("%")[0] for entries in interfaces for entry in entries}
    return any(each.is_loopback or each.is_unspecified or str(each) in ours for each in addresses)


async def resolve(host: str, port: int) -> list[Address]:
    with classified():
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))
