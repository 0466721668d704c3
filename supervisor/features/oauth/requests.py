"""What all of OAuth's endpoints share: their paths, their parameters, their refusals, and which
URLs are ours.

A client says which server it wants a token for. If we took its word, a hostile MCP server could
name our consent page as its own, and its users' clients would hand it our codes. So that word is
checked against the settings and the Host of the consent page. A browser lets nobody forge that.
"""

from urllib.parse import parse_qsl

from pydantic import AnyUrl

from supervisor.door.access.sign_in_paths import MCP_PATHS
from supervisor.door.addresses import port_domains, public_origin
from supervisor.door.caller import Caller
from supervisor.names import CONTROL_PREFIX
from supervisor.runtime.errors import SupervisorError
from supervisor.settings.model import Settings

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
SERVER_METADATA_PATH = f"/.well-known/oauth-authorization-server{CONTROL_PREFIX}"
AUTHORIZE_PATH = "/oauth/authorize"
CONSENT_PATH = "/oauth/consent"
FORM_TYPE = "application/x-www-form-urlencoded"
_MAX_FIELDS = 50
PREFIXED_MCP_PATHS = (CONTROL_PREFIX, f"{CONTROL_PREFIX}/mcp")


class OAuthError(SupervisorError):
    """`code` is one of OAuth's own error codes, such as `invalid_grant`."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(description)
        self.code = code


def read_form(encoded: bytes) -> dict[str, str]:
    """Return the parameters. One with no value counts as left out (RFC 6749 section 3.1)."""
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict", max_num_fields=_MAX_FIELDS)
    except ValueError:
        detail = f"Send at most {_MAX_FIELDS} parameters, URL-encoded and in UTF-8."
        raise OAuthError("invalid_request", detail) from None
    form = dict(pairs)
    if len(form) != len(set(pairs)):
        raise OAuthError("invalid_request", "A parameter was sent twice, with different values.")
    return form


class OwnOrigins:
    def __init__(self, settings: Settings, console: Caller) -> None:
        """`console` is a request to the console's origin."""
        self._console = console.origin.decode()
        self._default = public_origin(settings, console)
        self._domains = port_domains(settings)
        self._plain = {self._default}  # On these, the control flow is under its prefix.
        if settings.web.domain:
            self._plain.add(f"https://{settings.web.domain}")
        scheme, _, authority = self._default.partition("://")
        for host in LOOPBACK_HOSTS:
            if authority == host or authority.startswith(f"{host}:"):
                port = authority.removeprefix(host)
                self._plain |= {f"{scheme}://{alias}{port}" for alias in LOOPBACK_HOSTS}

    def audience(self, resource: str | None) -> tuple[str, str]:
        """Return the URL that a token for `resource` is good at, and the issuer for that URL."""
        if not resource:  # Older clients do not say.
            return f"{self._default}{CONTROL_PREFIX}/mcp", self._default + CONTROL_PREFIX
        wanted = canonical(resource)
        for origin in (*self._plain, self._console):
            bare = MCP_PATHS if origin == self._console else ()
            if wanted in (origin + path for path in (*PREFIXED_MCP_PATHS, *bare)):
                return wanted, origin + CONTROL_PREFIX
        raise OAuthError(
            "invalid_target",
            f"The client wants a token for another address than {self._default}{CONTROL_PREFIX}"
            "/mcp. Give it that one. If its address does lead here, set [web] public_url to it.",
        )

    def may_be_a_view(self, uri: str) -> bool:
        """Whether the agent could be the one who answers at `uri`, under a name of the owner's."""
        url = AnyUrl(uri)
        if url.scheme not in ("http", "https"):
            return False
        host = (url.host or "").rstrip(".")
        if any(host == domain or host.endswith(f".{domain}") for domain in self._domains):
            return True
        # The other ports of loopback are where clients on the owner's own computer listen.
        return any(
            host == ours.host and (host not in LOOPBACK_HOSTS or url.port == ours.port)
            for ours in map(AnyUrl, (*self._plain, self._console))
        )


def canonical(resource: str) -> str:
    """Return a URL with its host in lower case, and with no default port or last slash."""
    try:
        return str(AnyUrl(resource)).rstrip("/")
    except ValueError:
        return resource
