"""The control flow's paths by which a caller comes to have a token. These functions are pure."""

from supervisor.door.caller import Caller
from supervisor.names import CONSOLE_PATH, CONTROL_PREFIX

SIGN_IN_PATH = "/sign-in"
SIGN_OUT_PATH = "/sign-out"
REGISTER_PATH = "/oauth/register"
TOKEN_PATH = "/oauth/token"
REVOKE_PATH = "/oauth/revoke"
# These stand below the control prefix, or on the control origin.
MCP_PATHS = ("", "/", "/mcp", "/mcp/")
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"

_OAUTH_FOLDERS = ("/oauth/", "/.well-known/oauth-", "/.well-known/openid-configuration")


def is_console(path: str) -> bool:
    """Whether `path` is the console's page, or one of its modules or places."""
    return path == CONSOLE_PATH or path.startswith(CONSOLE_PATH + "/")


def is_mcp(caller: Caller) -> bool:
    return caller.path.removeprefix(CONTROL_PREFIX) in MCP_PATHS


def needs_no_token(caller: Caller) -> bool:
    """Whether a request to the control flow is a step in getting a token, or a CORS preflight."""
    path = caller.path.removeprefix(CONTROL_PREFIX)
    if caller.websocket:
        return False
    if path == SIGN_IN_PATH or path.startswith(_OAUTH_FOLDERS):
        return True
    if path.startswith("/.well-known/") and CONTROL_PREFIX in path:
        return True
    preflight = caller.method == "OPTIONS" and b"access-control-request-method" in caller.fields
    return preflight and is_mcp(caller)


def is_at(audience: str, caller: Caller) -> bool:
    """Whether a request is for the URL `audience`, with or without a slash at its end."""
    return (caller.origin.decode() + caller.path).rstrip("/") == audience.rstrip("/")


def resource_metadata_url(caller: Caller) -> str:
    """Return where an OAuth client learns how to sign in to the MCP endpoint (RFC 9728)."""
    # A client compares the resource with the URL that it was given, even to a slash at the end.
    path = caller.path if is_mcp(caller) else f"{CONTROL_PREFIX}/mcp"
    return caller.origin.decode() + RESOURCE_METADATA_PATH + ("" if path == "/" else path)
