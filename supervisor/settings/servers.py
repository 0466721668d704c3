"""The settings of a tool server that is reached over HTTP."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from supervisor.settings.values import Listed, Table, Text, Url, UrlOrPath, VariableName

# HTTP and MCP give these their values.
_RESERVED_HEADERS = re.compile(
    "accept(-encoding)?|connection|content-(encoding|length|type)|expect|host|last-event-id|te"
    "|transfer-encoding|upgrade|mcp-(method|name|param-.*|protocol-version|session-id)"
)
_OAUTHS_OWN = re.compile("client_id|code_challenge.*|redirect_uri|resource|response_.*|scope|state")


def is_settable_header(name: str) -> bool:
    is_token = re.fullmatch(r"[\w!#$%&'*+.^`|~-]{1,64}", name, re.ASCII)
    return bool(is_token) and not _RESERVED_HEADERS.fullmatch(name.lower())


def is_header_value(text: str) -> bool:
    return re.fullmatch("[!-~]([ -~]*[!-~])?", text) is not None


def _header_name(name: str) -> str:
    if not is_settable_header(name):
        raise ValueError("must be the name of a header that neither HTTP nor MCP sets itself")
    return name


def _header_value(text: str) -> str:
    if not is_header_value(text.strip()):
        raise ValueError("must be one line of ASCII")
    return text.strip()


def _scope(text: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]+", text):
        raise ValueError("must be one scope, with no space or quote in it")
    return text


def _switch_or_table(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if isinstance(value, str | int | list):
        raise ValueError('must be true, or a table like { client_id = "…" }')
    return value


HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[Text, AfterValidator(_header_value)]


class OAuthSettings(Table):
    """`oauth = true` stands for this table with nothing in it."""

    scopes: Annotated[tuple[Annotated[str, AfterValidator(_scope)], ...] | None, Listed] = None
    client_id: Text | None = None
    client_secret_env: VariableName | None = None
    issuer: Url | None = None
    parameters: dict[str, Text] = Field(default={})  # More for the authorization request.

    @model_validator(mode="after")
    def _secret_has_its_place(self) -> Self:
        if taken := [name for name in self.parameters if _OAUTHS_OWN.fullmatch(name)]:
            raise ValueError(f"parameters: {taken[0]} is one that the login sets itself")
        if self.client_secret_env and not (self.client_id and self.issuer):
            raise ValueError(
                "client_secret_env needs client_id, and the issuer that may be sent the secret"
            )
        return self


class HttpServerSettings(Table):
    """Where a server is, and what it is sent to let us in."""

    url: Url | None = None
    card: UrlOrPath | None = None
    variables: dict[str, Text] = Field(default={})
    token_env: VariableName | None = None
    headers: dict[HeaderName, HeaderValue] = Field(default={})
    headers_env: dict[HeaderName, VariableName] = Field(default={})
    oauth: Annotated[OAuthSettings | None, BeforeValidator(_switch_or_table)] = None

    @property
    def secret_variables(self) -> list[str]:
        """The names of the environment variables that hold its credentials."""
        client_secret = self.oauth.client_secret_env if self.oauth else None
        return list(filter(None, [self.token_env, *self.headers_env.values(), client_secret]))

    @model_validator(mode="after")
    def _credentials_fit(self) -> Self:
        given = [key for key in ("headers", "headers_env", "oauth") if getattr(self, key)]
        if given and not (self.url or self.card):
            raise ValueError(f"{given[0]} is for a url or a card")
        if self.variables and not self.card:
            raise ValueError("variables fill in a card; write them into a url yourself")
        names = [name.lower() for name in (*self.headers, *self.headers_env)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the header {twice[0]} is given twice")
        if sum(map(bool, (self.token_env, self.oauth, "authorization" in names))) > 1:
            raise ValueError("takes only one of token_env, oauth and an Authorization header")
        return self
