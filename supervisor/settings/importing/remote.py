"""Translating a server that is a URL: its address, its headers and its OAuth settings."""

import re
from functools import partial

from supervisor.runtime import environment
from supervisor.settings.importing.draft import Draft
from supervisor.settings.importing.placeholders import Variable
from supervisor.settings.importing.secrecy import holds_a_secret, names_a_secret
from supervisor.settings.servers import is_settable_header

_BLANK = "FILL_ME_IN"
_URL = re.compile(r"(?s)(?:(\w+://)(?:([^/?#]*)@)?)?([^/?#]*)([^?#]*)\??([^#]*).*")


def add_remote(draft: Draft, url: str) -> None:
    draft.table["url"] = ""  # It is to stand first in the file.
    _add_headers(draft)
    _add_url(draft, url.strip())
    _add_oauth(draft)


def _add_headers(draft: Draft) -> None:
    variables = draft.take(dict, "env_http_headers")
    headers = draft.take(dict, "headers", "http_headers")
    if token := draft.take(str, "bearer_token"):
        headers["Authorization"] = f"Bearer {token}"
    if token_env := draft.take(str, "bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{token_env}}}"
    for header, value in headers.items():
        if value in (None, "") or not is_settable_header(header):
            continue  # The gateway sends its own Accept, Content-Type and the like.
        bearer = header.lower() == "authorization" and re.match(r"(?i)\s*bearer\s+", str(value))
        match draft.template(str(value)[bearer.end() :] if bearer else value):
            case [Variable() as variable]:
                name = draft.use(variable)
            case _ if bearer:
                name = draft.ask_for("TOKEN", "the token that follows `Bearer`")
            case _:
                name = draft.ask_for(header, f"the value of the header {header}")
        if bearer:
            draft.table["token_env"] = name
        else:
            variables[header] = name
    if variables:
        draft.table["headers_env"] = variables


def _add_url(draft: Draft, written: str) -> None:
    url = ""
    for part in draft.template(written):
        url += _filled_in(draft, part, is_in_query="?" in url)
    parts = _URL.fullmatch(url)
    assert parts
    scheme, login, host, path, query = parts.groups("")
    if _BLANK in host:
        names = [part.name for part in draft.template(written) if isinstance(part, Variable)]
        raise ValueError(f"its URL needs {', '.join(names)}. Export that, and import it again")
    if scheme.lower() not in ("http://", "https://"):
        raise ValueError("its URL must begin with http:// or https://")
    if login:
        what = "`Basic ` and then the Base64 of the `user:password` in its URL"
        draft.table.setdefault("headers_env", {})["Authorization"] = draft.ask_for("LOGIN", what)
    path = "/".join(_BLANK if holds_a_secret(step) else step for step in path.split("/"))
    query = "&".join(map(_blanked_parameter, query.split("&")))
    draft.table["url"] = url = f"{scheme}{host}{path}{query and '?'}{query}"
    if _BLANK in url:
        draft.notes.append(f"a part of its URL may be a secret. Put it in place of {_BLANK}.")


def _filled_in(draft: Draft, part: str | Variable, *, is_in_query: bool = False) -> str:
    """A URL or a client's id takes no variable, so one that is no secret is read now.

    A variable in a query is most often a key, whatever its name is.
    """
    if isinstance(part, str):
        return part
    value = part.default if is_in_query else environment.variable(part.name) or part.default
    if value and not names_a_secret(part.name):
        draft.notes.append(f"the value that {part.name} has now is written out.")
        return value
    draft.notes.append(f"{_BLANK} stands where {part.stands_for or part.name} did.")
    return _BLANK


def _add_oauth(draft: Draft) -> None:
    given = draft.unread.pop("oauth", None)
    given = draft.unread.pop("auth", None) if given is None else given
    options = given if isinstance(given, dict) else {}
    options = {key.lower().replace("_", ""): value for key, value in options.items()}
    headers = map(str.lower, draft.table.get("headers_env", ()))
    if "token_env" in draft.table or "authorization" in headers:
        return
    if given is False or options.get("enabled") is False:
        return
    login = f"run `supervisor login {draft.table['name']}`."
    scopes = draft.unread.pop("scopes", None) or options.get("scopes") or options.get("scope")
    if given is None and not scopes:
        if "headers_env" not in draft.table:
            draft.notes.append(f"if it wants you to sign in, add `oauth = true`, and {login}")
        return
    client_id = "".join(
        map(partial(_filled_in, draft), draft.template(options.get("clientid") or ""))
    )
    oauth = {"client_id": client_id, "scopes": scopes}
    draft.table["oauth"] = {key: value for key, value in oauth.items() if value} or True
    if options.get("clientsecret"):
        draft.notes.append("its client secret is not copied. Add client_secret_env and issuer.")
    draft.notes.append(login)


def _blanked_parameter(parameter: str) -> str:
    name, equals, value = parameter.partition("=")
    if not equals:
        return _BLANK if holds_a_secret(name) else name
    return f"{name}={_BLANK}" if names_a_secret(name) or holds_a_secret(value) else parameter
