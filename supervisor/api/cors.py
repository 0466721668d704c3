"""CORS, for MCP clients that run in a web page.

Any page may call these paths, because no cookie counts on them: it gets only what its own token
buys. In local mode, which has no tokens, a request from another origin never comes this far.
"""

from starlette.responses import Response

from supervisor.door.access.sign_in_paths import MCP_PATHS, REGISTER_PATH, REVOKE_PATH, TOKEN_PATH
from supervisor.door.caller import Caller

HEADERS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-expose-headers", b"www-authenticate, retry-after, supervisor-machine"),
]

_PATHS = frozenset({*MCP_PATHS, REGISTER_PATH, REVOKE_PATH, TOKEN_PATH})
_DOCUMENTS = ("/.well-known/oauth-", "/.well-known/openid-configuration")


def applies(caller: Caller, path: str) -> bool:
    """Whether another origin's page may read the answer. `path` is without the control prefix."""
    return caller.foreign_origin is not None and (path in _PATHS or path.startswith(_DOCUMENTS))


def preflight(caller: Caller) -> Response | None:
    """Return the answer to a preflight, or None if the request is not one."""
    if caller.method != "OPTIONS" or b"access-control-request-method" not in caller.fields:
        return None
    # A wildcard would not cover Authorization, and a tool's arguments can name further headers.
    asked = caller.fields.get(b"access-control-request-headers", b"").decode("latin-1")
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": asked,
        "access-control-max-age": "7200",
    }
    return Response(status_code=204, headers=headers)
