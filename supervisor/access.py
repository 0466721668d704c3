"""Whether a request may go where it wants to. Pure: every input is an argument."""

from dataclasses import dataclass
from typing import NamedTuple

from supervisor.caller import Caller
from supervisor.classify import Flow, Route
from supervisor.contract import CONTROL_PREFIX, OPEN_PATHS
from supervisor.errors import Problem

_LOOPBACK_NAMES = frozenset({b"localhost", b"127.0.0.1", b"[::1]"})
_READS = frozenset({"GET", "HEAD", "OPTIONS"})


@dataclass(frozen=True, slots=True)
class Rules:
    allowed_hosts: tuple[bytes, ...] = ()  # names, or `*.suffix`
    allowed_origins: frozenset[bytes] = frozenset()


class Grant(NamedTuple):
    """How far an admitted request may go."""

    views_only: bool = False  # only to ports that the agent lists as its views


_ANY_PORT = Grant()
_VIEWS_ONLY = Grant(views_only=True)


def admit(route: Route, caller: Caller, rules: Rules) -> Grant:
    """Return the request's grant, or raise the `Problem` that refuses it."""
    grant = _admit_local(route, caller, rules)
    if route.flow is Flow.WEB and (caller.websocket or caller.method not in _READS):
        # The proxy makes our own origin look like localhost to the view. That would switch off
        # the view's defence against other sites, so the defence is here.
        foreign = caller.foreign_origin
        if foreign is not None and foreign not in rules.allowed_origins:
            raise Problem(
                "origin_not_allowed",
                f"A page from {_text(foreign)} may not write to this view or open a WebSocket. "
                "To allow it, add that origin to [web] allowed_origins.",
            )
    return grant


def _admit_local(route: Route, caller: Caller, rules: Rules) -> Grant:
    if not caller.local:
        raise Problem("peer_not_local", "The supervisor answers only its own machine.")
    viewing = route.flow is Flow.WEB or _is_open(route, caller)
    if caller.hostname not in _LOOPBACK_NAMES:
        # Any site can point its name at 127.0.0.1 and have the operator's browser call us.
        if viewing and _is_allowed(caller.hostname, rules.allowed_hosts):
            return _VIEWS_ONLY
        cure = "Add it to SUPERVISOR_ALLOWED_HOSTS" if viewing else "Use localhost"
        raise Problem(
            "host_not_allowed", f"The host {_text(caller.hostname)} is not allowed here. {cure}."
        )
    if not viewing and (foreign := caller.foreign_origin) is not None:
        raise Problem(
            "origin_not_allowed", f"A page from {_text(foreign)} may not control the supervisor."
        )
    return _ANY_PORT


def _is_open(route: Route, caller: Caller) -> bool:
    return (
        route.flow is Flow.SUPERVISOR_MCP
        and caller.method in _READS  # a POST to any path is MCP
        and caller.path.removeprefix(CONTROL_PREFIX) in OPEN_PATHS
    )


def _is_allowed(hostname: bytes, patterns: tuple[bytes, ...]) -> bool:
    return any(
        hostname.endswith(pattern[1:]) if pattern.startswith(b"*.") else hostname == pattern
        for pattern in patterns
    )


def _text(value: bytes) -> str:
    return repr(value[:200].decode("latin-1"))
