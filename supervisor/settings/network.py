"""The [network] table: which hosts the agent may reach."""

import contextlib
import ipaddress
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from supervisor.settings.values import Listed, Lower, Table

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_MAX_NAME_LENGTH = 253
_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*([a-z0-9_][a-z0-9_-]{0,62})")
# A resolver takes a name that ends in a number, such as 127.1 or 0x7f000001, for an address.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_HOST_AND_PORT = re.compile(r"(?:\[([^\]]*:[^\]]*)\]|([^:\[\]]*))(?::([0-9]{1,5}))?")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_TEREDO = ipaddress.ip_network("2001::/32")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Host(NamedTuple):
    """A name or an address in its one spelling, with a port if one was given."""

    name: str  # In a pattern, it may begin with `*.`.
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.name
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def address(self) -> Address | None:
        """The address that it is, unless it is a name."""
        return parse_address(self.name)


def parse_address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        if "%" not in text:
            address = ipaddress.ip_address(text)
            return getattr(address, "ipv4_mapped", None) or address
    return None


def parse_host(text: str) -> Host:
    """Read a name or an address, with or without a port. Raises `ValueError`."""
    if address := parse_address(text):
        return Host(str(address))
    if not text.isascii() or not (found := _HOST_AND_PORT.fullmatch(text.lower())):
        raise ValueError("it is not a host name or an address")
    name, port = found[1] or found[2].removesuffix("."), int(found[3]) if found[3] else None
    if port is not None and not 1 <= port <= 65535:
        raise ValueError("its port is not from 1 to 65535")
    if address := parse_address(name):
        return Host(str(address), port)
    labels = _NAME.fullmatch(name) if len(name) <= _MAX_NAME_LENGTH else None
    if labels is None or _NUMBER.fullmatch(labels[1]):
        raise ValueError("it is not a host name or an address")
    return Host(name, port)


def _pattern(value: Any) -> Host:
    text = str(value).strip()
    if not text.isascii():
        raise ValueError("must be in ASCII; write an international name in its xn-- form")
    wildcard = "*." if text.startswith("*.") else ""
    with contextlib.suppress(ValueError):
        host = parse_host(text.removeprefix(wildcard))
        if isinstance(value, str | Host) and not (wildcard and host.address):
            return Host(wildcard + host.name, host.port)
    raise ValueError(
        "must be a host like example.com, *.example.com, example.com:8443 or 10.0.0.5, "
        "with no scheme, path or range"
    )


Pattern = Annotated[Host, PlainValidator(_pattern), PlainSerializer(str, return_type=str)]


class NetworkSettings(Table):
    allow: Annotated[tuple[Pattern, ...], Listed] = ()
    otherwise: Annotated[Literal["ask", "deny"], Lower] = "ask"


def is_public(address: Address) -> bool:
    """An IPv6 address that leads to an IPv4 one is as public as that one."""
    is_native = isinstance(address, ipaddress.IPv6Address) and address not in _NAT64
    if is_native and (address not in _GLOBAL_UNICAST or address in _TEREDO):
        return False
    return (plain := as_ipv4(address)).is_global and not plain.is_multicast


def as_ipv4(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
