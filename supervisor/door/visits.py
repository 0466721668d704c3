"""Visits by a share link: the first one, and one that reaches the wrong Machine."""

from typing import NoReturn

from starlette.responses import Response

from supervisor.door.access.links import Link, cookie_name, same_origin
from supervisor.door.access.rules import Rules
from supervisor.door.exchange import Exchange
from supervisor.runtime.errors import Problem

_REPLAY_BYTES = 1_000_000  # what Fly Proxy keeps of a body
_REPLAY_SECONDS = 60.0


def exchange_link_for_cookie(exchange: Exchange, link: Link | None, rules: Rules) -> Response:
    """Redirect to the clean target, so that the link stays out of the view and the address bar."""
    response = Response(None, 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
    response.raw_headers.append((b"location", same_origin(exchange.target)))
    if link and rules.signer:
        response.set_cookie(
            cookie_name(exchange.route.port).decode(),
            rules.signer.sign(link),
            max_age=int(link.expires - rules.wall_clock()) + 1,
            secure=exchange.caller.scheme == b"https",
            httponly=True,
        )
    return response


async def replay(exchange: Exchange, machine: str) -> NoReturn:
    """Have Fly Proxy send the request to the Machine that its link names."""
    fields = exchange.caller.fields
    if b"fly-replay-src" in fields:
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
    raise Problem("wrong_machine", detail, {"fly-replay": f"instance={machine}"})
