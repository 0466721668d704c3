"""The keys that the settings give an HTTP server, and keeping a server's secrets from the agent."""

import re
from collections.abc import Iterable, Mapping

import httpx

from supervisor.features.tools.location import Location
from supervisor.runtime import environment
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import basic_authorization, http_url
from supervisor.runtime.redaction import Redactor
from supervisor.settings.servers import HttpServerSettings, is_header_value

_MAX_LEARNED = 16
# Other values, such as a `project_key`, may well belong in a result.
_SECRET_NAME = re.compile(r"auth(orization)?|key|.*(api.?key|password|secret|token)", re.IGNORECASE)


class Secrets:
    """What a server must not repeat to the agent. A login adds its tokens as they come."""

    def __init__(self, fixed: Iterable[str]) -> None:
        self._fixed = list(fixed)
        self._learned: list[str] = []
        self.redactor = Redactor(self._fixed)

    def knows(self, secret: str) -> bool:
        return secret in self._learned

    def learn(self, *secrets: str | None) -> None:
        """The oldest are forgotten, but one that is learned again counts as new."""
        new = [each for each in secrets if each]
        older = [each for each in self._learned if each not in new]
        self._learned = [*older, *new][-_MAX_LEARNED:]
        self.redactor = Redactor([*self._fixed, *self._learned])


def configured_secrets(settings: HttpServerSettings) -> list[str]:
    """The keys in a server's environment variables, and those that its settings spell out.

    Of a value like `Token abc`, a server may repeat only the last word.
    """
    values = list(filter(None, map(environment.variable, settings.secret_variables)))
    named = [*settings.variables.items(), *settings.headers.items()]
    if url := http_url(settings.url or ""):
        named += url.params.multi_items()
        if url.userinfo:
            values += [url.password or url.username, basic_authorization(url)]
    values += [value for name, value in named if _SECRET_NAME.fullmatch(name)]
    return [*values, *(word for value in values for word in value.split()[-1:])]


def secret_in(variable: str) -> str:
    value = environment.variable(variable) or ""
    if not is_header_value(value):
        raise SupervisorError(f"{variable} is not set to one line of ASCII")
    return value


class FixedHeaders:
    """The headers from a server's card and settings. Making them raises `SupervisorError`."""

    expire = False

    def __init__(self, settings: HttpServerSettings, location: Location) -> None:
        headers = location.headers | settings.headers
        if location.is_trusted:
            headers |= {name: secret_in(each) for name, each in settings.headers_env.items()}
            if settings.token_env:
                headers["authorization"] = f"Bearer {secret_in(settings.token_env)}"
        self._headers = {name.lower(): value for name, value in headers.items()}

    async def headers(self) -> Mapping[str, str]:
        return self._headers

    async def renew(self, refusal: httpx.Response, sent: Mapping[str, str], *, again: bool) -> bool:
        return False


def advice_on_refusal(settings: HttpServerSettings, location: Location) -> str:
    """What the operator can do about a server that answers our greeting with 401 or 403."""
    if settings.oauth:
        return "Check that the account that is logged in may use it."
    if not settings.secret_variables:
        return "Give it `oauth = true` and log in, or a key by `token_env` or `headers_env`."
    if not location.is_trusted:
        return "Its card leads to another origin, which is sent no key. Name that by `url`."
    return "Check `token_env` or `headers_env`."
