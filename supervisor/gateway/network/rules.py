"""What an entry in a list of hosts allows, and how a connection is refused. Pure."""

import ipaddress
from collections.abc import Iterable

from supervisor.runtime.errors import SupervisorError
from supervisor.settings.network import Address, Host

WEB_PORTS = (80, 443)

_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Refused(SupervisorError):
    """The proxy's own answer to a request. The message is for the agent to read."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def forbidden(target: Host, why: str, cure: str = "The operator can allow it.") -> Refused:
    return Refused(403, f"The network guard refused {target}: {why}. {cure}")


def is_public(address: Address) -> bool:
    """An IPv6 address that leads to an IPv4 one is as public as that one."""
    if isinstance(address, ipaddress.IPv6Address):
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address not in _GLOBAL_UNICAST or address.teredo:
            return False
        else:
            address = address.sixtofour or address
    return address.is_global and not address.is_multicast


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
