"""The answers that we give a link's visitor ourselves, in place of the view's."""

from typing import NoReturn

from starlette.responses import Response

from supervisor.door.access.links import Link, cookie_links, cookie_name, same_origin
from supervisor.door.access.rules import Rules, may_be_live
from supervisor.door.caller import Caller
from supervisor.door.classify import named_port
from supervisor.door.exchange import Exchange
from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Headers

_LINKS_PER_COOKIE = 8
_AFTERLIFE_SECONDS = 30 * 24 * 3600  # A cookie outlives its links, so that we can say they ended.
_PREFLIGHT_SECONDS = b"600"
_REPLAY_BYTES = 1_000_000  # Fly Proxy keeps so much of a body.
_REPLAY_SECONDS = 60.0
# If the Machine cannot be started in this time, Fly Proxy brings the request back to us.
_REPLAY_OPTIONS = "timeout=30s;fallback=force_self"


def exchange_link_for_cookie(exchange: Exchange, link: Link | None, rules: Rules) -> Response:
    """Redirect to the clean target, so that the link stays out of the view and the address bar."""
    response = Response(None, 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
    response.raw_headers.append((b"location", same_origin(exchange.target)))
    if link is None or (signer := rules.signer) is None:
        return response
    caller, port = exchange.caller, exchange.route.port

    def set_cookie(name: str, links: list[Link], domain: str | None = None) -> None:
        seconds = max(each.expires for each in links) - rules.wall_clock() + _AFTERLIFE_SECONDS
        response.set_cookie(
            name,
            signer.cookie_value(links),
            max_age=int(seconds),
            domain=domain,
            secure=caller.scheme == b"https",
            httponly=True,
        )

    held, _ = cookie_links(caller.fields.get(b"cookie", b""), port, signer)
    # The earlier links stay, so that opening a short link does not cost the visitor a long one.
    earlier = {each for each in held if each != link and may_be_live(each, rules)}
    links = [link, *sorted(earlier, key=lambda each: -each.expires)][:_LINKS_PER_COOKIE]
    name = cookie_name(port).decode()
    set_cookie(name, links)
    if link.more_ports and named_port(caller.hostname, rules.domains):
        # The link's other ports are other hosts, and only a cookie for the domain reaches them.
        domain = caller.hostname.decode().partition(".")[2]
        set_cookie(f"{name}_shared", [each for each in links if each.more_ports], domain)
    return response


def cors_headers(caller: Caller) -> Headers:
    """Return the headers that let a page on another port of the same link read a response."""
    return [
        (b"access-control-allow-origin", caller.fields[b"origin"]),
        (b"access-control-allow-credentials", b"true"),
    ]


def answer_preflight(caller: Caller) -> Response:
    """Allow all that a preflight asks for. The request that follows must still bring the link."""
    response = Response(None, 204)
    response.raw_headers += [
        *cors_headers(caller),
        (b"access-control-allow-methods", caller.fields[b"access-control-request-method"]),
        (b"access-control-max-age", _PREFLIGHT_SECONDS),
    ]
    if wanted := caller.fields.get(b"access-control-request-headers"):
        response.raw_headers.append((b"access-control-allow-headers", wanted))
    return response


async def replay(exchange: Exchange, machine: str) -> NoReturn:
    """Have Fly Proxy send the request to the Machine that its link names."""
    fields = exchange.caller.fields
    if b"fly-replay-src" in fields or b"fly-replay-failed" in fields:
        raise Problem("machine_gone", f"This link is for Machine {machine}, which did not answer.")
    if not exchange.caller.websocket:
        try:
            await exchange.read(_REPLAY_BYTES, "replay", _REPLAY_SECONDS)
        except Problem as problem:
            if problem.code != "request_too_large":
                raise
            raise Problem(
                "replay_too_large",
                f"This request is for Machine {machine}, and Fly Proxy cannot resend a body over "
                f"1 MB. Send it with the header fly-force-instance-id: {machine}.",
            ) from None
    detail = f"This link is for Machine {machine}. Open it through Fly Proxy."
    raise Problem("wrong_machine", detail, {"fly-replay": f"instance={machine};{_REPLAY_OPTIONS}"})
