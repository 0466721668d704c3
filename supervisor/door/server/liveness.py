"""The answers that only say that the supervisor lives, and so need nothing else to be loaded."""

from starlette.responses import PlainTextResponse, Response

from supervisor.door.caller import Caller
from supervisor.names import CONTROL_PREFIX

SIGNS_OF_LIFE = {"/ping": "pong", "/healthz": "ok"}


def sign_of_life(caller: Caller) -> Response | None:
    """The answer to a request of the control flow, if it asks for no more than this."""
    text = SIGNS_OF_LIFE.get(caller.path.removeprefix(CONTROL_PREFIX))
    is_read = caller.method in ("GET", "HEAD") and not caller.websocket
    return PlainTextResponse(text) if text and is_read else None
