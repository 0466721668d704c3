"""From a host that is allowed to a connection: one look-up, and only addresses that pass."""

import asyncio
import os
import socket
from collections.abc import Callable, Collection, Container

from supervisor.gateway.addresses import any_is_ours
from supervisor.gateway.network.rules import Refused, forbidden, is_listed, is_public
from supervisor.gateway.network.streams import Stream
from supervisor.runtime.tasks import in_thread
from supervisor.settings.network import Address, Host, parse_address

Resolve = Callable[[str], list[str]]  # Gives a name's addresses. It blocks, and raises `OSError`.

_MOST_LOOKUPS = 16
_MOST_ADDRESSES = 4
_CONNECT_SECONDS = 10.0


def system_resolver(name: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]


class Dialler:
    """A private address must be in `listed`. On this machine, `own_ports` are never dialled."""

    def __init__(self, listed: Collection[Host], own_ports: Container[int], resolve: Resolve):
        self._listed = listed
        self._own_ports = own_ports
        self._resolve = resolve
        self._lookups = asyncio.Semaphore(_MOST_LOOKUPS)

    async def addresses_of(self, target: Host) -> list[Address]:
        """Those that may be dialled. Raises `Refused` if there are none."""
        found = [address] if (address := target.address) else await self._look_up(target)
        if target.port in self._own_ports and await in_thread(lambda: any_is_ours(found)):
            raise forbidden(target, "that is the supervisor's own port", "No setting allows it.")
        passed = [
            address
            for address in found
            if is_public(address) or is_listed(Host(str(address), target.port), self._listed)
        ]
        if not passed:
            cure = "The operator can allow it, by listing that address in [network] allow."
            raise forbidden(target, f"{found[0]} is not a public address", cure)
        return passed

    async def dial(self, target: Host, addresses: list[Address]) -> Stream:
        failure = Refused(502, f"{target} has no address.")
        for address in addresses[:_MOST_ADDRESSES]:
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
