"""The URLs that we give out: of the default route, of a view's own origin, and of the console."""

from collections.abc import Callable
from urllib.parse import urlsplit

from supervisor.door.caller import Caller
from supervisor.door.classify import CONSOLE_HOST, LOCAL_DOMAIN, named_port
from supervisor.names import CONSOLE_PATH, FORWARDED_PORT_HEADER
from supervisor.runtime.urls import is_this_machine, with_port
from supervisor.settings.model import Settings


def port_domains(settings: Settings) -> tuple[str, ...]:
    """Return the domains under which a host names a port."""
    return (LOCAL_DOMAIN, settings.web.domain) if settings.web.domain else (LOCAL_DOMAIN,)


def public_origin(settings: Settings, caller: Caller) -> str:
    """Return the default route's origin. If the settings do not tell, the caller's Host does."""
    if settings.public_origin:
        return settings.public_origin
    authority = caller.authority.decode().removesuffix(f":{settings.mcp_port}")
    if caller.hostname == CONSOLE_HOST:
        authority = authority.replace(".", "")
    elif named_port(caller.hostname, port_domains(settings)):
        authority = authority.partition(".")[2]
        if authority.partition(":")[0] == LOCAL_DOMAIN:
            authority = authority.replace(LOCAL_DOMAIN, "localhost")
    return f"{caller.scheme.decode()}://{authority}"


def port_origin(settings: Settings, caller: Caller, port: int) -> str | None:
    """Return the origin that leads through us to `port` alone, or None if no origin can."""
    has_edge = FORWARDED_PORT_HEADER in caller.fields
    return _port_origin(settings, public_origin(settings, caller), port, has_edge)


def _port_origin(settings: Settings, origin: str, port: int, has_edge: bool) -> str | None:
    parts = urlsplit(origin)
    on_laptop = parts.scheme == "http" and is_this_machine(parts.hostname or "")
    listener = origin.partition("://")[2].rpartition("]")[2].partition(":")[2]
    suffix = f":{listener}" if listener else ""
    if domain := settings.web.domain:
        if settings.public_origin or parts.hostname == domain or is_this_machine(domain):
            return f"{parts.scheme}://{port}.{domain}{suffix}"
        return f"https://{port}.{domain}"
    if on_laptop:
        return f"{parts.scheme}://{port}.{LOCAL_DOMAIN}{suffix}"
    # With no edge to carry that port to us, this origin would lead straight to the view.
    return with_port(origin, port) if settings.public_origin or has_edge else None


def console_url(settings: Settings, caller: Caller) -> str | None:
    """Return where the console is, or None if the caller has no way to it."""
    origin = port_origin(settings, caller, settings.mcp_port)
    browser = caller.fields.get(b"user-agent", b"")
    is_safari = b"Safari/" in browser and b"Chrome/" not in browser
    if origin and (is_safari or caller.hostname == CONSOLE_HOST):
        origin = origin.replace(f"{settings.mcp_port}.{LOCAL_DOMAIN}", CONSOLE_HOST.decode())
    return origin and origin + CONSOLE_PATH


def usual_console_url(settings: Settings, own_origin: str | None) -> str | None:
    """Like `console_url`, when nobody has called. `own_origin` is our listener's on loopback."""
    known = settings.public_origin or own_origin
    origin = known and _port_origin(settings, known, settings.mcp_port, has_edge=False)
    return origin and origin + CONSOLE_PATH


class PublicOrigins:
    """For the proxy. `is_view` says whether a port is one of the agent's, as far as is known."""

    def __init__(self, settings: Settings, is_view: Callable[[int], bool]) -> None:
        self._settings = settings
        self._is_view = is_view

    def of_console(self, caller: Caller) -> bytes | None:
        return self._of(caller, self._settings.mcp_port)

    def of_view(self, caller: Caller, port: int) -> bytes | None:
        return self._of(caller, port) if self._is_view(port) else None

    def _of(self, caller: Caller, port: int) -> bytes | None:
        origin = port_origin(self._settings, caller, port)
        return origin.encode() if origin else None
