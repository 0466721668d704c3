"""One server of another client as a [[servers]] table, with notes on what is left to do.

No secret goes into either. Where one stood, the table names a variable.
"""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, TypeVar

from supervisor.runtime import environment, textfile
from supervisor.runtime.types import Json
from supervisor.settings.importing.documents import URL_KEYS
from supervisor.settings.importing.placeholders import (
    Template,
    Variable,
    literal,
    template,
    variable_name,
)
from supervisor.settings.importing.secrecy import NO_SECRET, holds_a_secret, is_path, names_a_secret
from supervisor.settings.servers import is_settable_header

T = TypeVar("T", str, list[Any], Json)

_BLANK = "FILL_ME_IN"
_KIND_NAMES = {str: "a string", list: "a list", dict: "an object"}
_NEEDS_NO_NOTE = frozenset({"type", "transport", "name", "description", "source", "$schema"})
_TIMEOUTS = {"startup_timeout_sec": "start_timeout", "tool_timeout_sec": "call_timeout"}
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ENV_FILE_NAME = re.compile(
    r"^[ \t]*(?:export +)?([A-Za-z_]\w*) *=(?!=*$)", re.ASCII | re.MULTILINE
)
_OPTION_WITH_VALUE = re.compile(r"([\w.-]{1,40})=(?!=*$)")
_URL = re.compile(r"(?s)(?:(\w+://)(?:([^/?#]*)@)?)?([^/?#]*)([^?#]*)\??([^#]*).*")


class Translation:
    """Making one raises `ValueError`, with the reason, if the server cannot work here."""

    def __init__(self, name: str, entry: Any, workspace: Path) -> None:
        self.table: Json = {"name": name}
        self.notes: list[str] = []
        self.values: dict[str, str] = {}  # These are the variables' values, which are not copied.
        self._workspace = workspace
        self._unread = _flattened(entry)
        if self._unread.pop("disabled", False) or self._unread.pop("enabled", True) is False:
            raise ValueError("it is disabled")
        if command := self._unread.pop("command", None):
            self.table["command"] = []  # It is to stand first in the file.
            self._add_environment()
            self._add_command(command)
        elif url := self._take(str, *URL_KEYS):
            self.table["url"] = ""
            self._add_headers()
            self._add_url(url.strip())
            self._add_oauth()
        else:
            raise ValueError("it has no command and no URL")
        for theirs, ours in _TIMEOUTS.items():
            if seconds := self._unread.pop(theirs, None):
                self.table[ours] = seconds
        if left := [k for k, value in self._unread.items() if value and k not in _NEEDS_NO_NOTE]:
            self.notes.append(f"left out: {', '.join(left)}.")

    def _take(self, kind: type[T], *keys: str) -> T:
        """The value under the first of these keys that has one, or an empty value."""
        for key in keys:
            if value := self._unread.pop(key, None):
                if not isinstance(value, kind):
                    raise ValueError(f"its {key} must be {_KIND_NAMES[kind]}")
                return value
        return kind()

    def _template(self, value: Any) -> Template:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if "${workspace" in text:
            self.notes.append(f"${{workspaceFolder}} is taken to be {self._workspace}.")
        return template(text, self._workspace)

    def _ask_for(self, purpose: str, what: str) -> str:
        """Make up a variable for a value that is not copied, and tell the user to set it."""
        name = variable_name(f"MCP_{self.table['name']}_{purpose}")
        self.notes.append(f"export {name}, with {what}.")
        if "command" in self.table:
            self._pass(name)
        return name

    def _use(self, variable: Variable) -> str:
        if variable.stands_for:
            self.notes.append(f"export {variable.name}, in place of {variable.stands_for}.")
        elif environment.variable(variable.name) is None:
            self.notes.append(f"export {variable.name}.")
        else:
            self.notes.append(f"it will be given your {variable.name}.")
        return variable.name

    def _pass(self, name: str) -> None:
        if name not in self.table.setdefault("pass_env", []):
            self.table["pass_env"].append(name)

    def _path(self, text: str) -> Path | None:
        path = literal(list(map(_with_default, self._template(_with_home(text)))))
        return None if path is None else self._workspace / path

    def _add_environment(self) -> None:
        for name, value in self._take(dict, "env", "environment").items():
            if not _VARIABLE_NAME.fullmatch(name):
                self.notes.append("a variable is left out, as no shell could export its name.")
            elif value is not None:
                self._add_variable(name, value)
        if self.values:
            names = ", ".join(self.values)
            self.notes.append(f"export {names}. Values are not copied, as they may be secrets.")
        for each in self._take(list, "env_vars"):
            self._pass(str(each.get("name") if isinstance(each, dict) else each))
        if env_file := self._take(str, "envFile"):
            self._add_env_file(env_file)

    def _add_variable(self, name: str, value: Any) -> None:
        parts = self._template(value)
        text = literal(parts)
        if text and is_path(text) and str(value).startswith("${"):
            self.table.setdefault("env", {})[name] = text
            return
        self._pass(name)
        match parts:
            case [Variable(other, stands_for=None)] if other != name:
                self.notes.append(f'export {name}="${other}".')
            case [Variable() as variable]:
                self._use(variable._replace(name=name))
            case _:
                self.values[name] = str(value)

    def _add_env_file(self, written: str) -> None:
        path = self._path(written) or Path(written)
        try:
            text = textfile.decode(path.read_bytes())
        except (OSError, ValueError):
            self.notes.append(f"its envFile {path} cannot be read. Put its names in pass_env.")
            return
        for name in _ENV_FILE_NAME.findall(re.sub(r"(?s)-----BEGIN.*?-----END", "", text)):
            self._pass(name)
        load = f"set -a; . {shlex.quote(str(path))}; set +a"
        self.notes.append(f"pass_env has the names in its envFile. Export them with: {load}")

    def _add_command(self, command: Any) -> None:
        words = self._command_words(command)
        templates = [list(map(_with_default, self._template(word))) for word in words]
        for number, parts in enumerate(templates):
            option = literal(templates[number - 1]) if number else None
            templates[number] = self._without_secret(parts, option or "", number)
        texts = list(map(literal, templates))
        if None in texts:  # Only a shell can put a variable's value into an argument.
            script = " ".join(map(self._shell_word, templates))
            self.table["command"] = ["sh", "-c", f"exec {script}"]
        else:
            self.table["command"] = texts

        if cwd := self._take(str, "cwd"):
            if (folder := self._path(cwd)) is None:
                self.notes.append("its cwd is left out, as it has a variable in it. Set `cwd`.")
            else:
                self.table["cwd"] = str(folder)
        elif any(text and self._is_in_workspace(text) for text in texts):
            self.table["cwd"] = str(self._workspace)

    def _command_words(self, command: Any) -> list[Any]:
        arguments = self._unread.pop("args", None)
        if not isinstance(command, str | list) or not isinstance(arguments, list | None):
            raise ValueError("its command must be a string, and its args a list")
        if isinstance(command, str):
            program = (literal(self._template(command)) or "").strip()
            # Some clients take a whole command line, but a program's path may have spaces too.
            is_path_only = arguments is not None and re.search(r"^\S*[/\\]", program)
            command = [command] if is_path_only or shutil.which(program) else shlex.split(command)
        words = [*command, *(arguments or ())]
        if any(isinstance(word, dict | list | None) for word in words):
            raise ValueError("each of its args must be a string")
        if [str(word).lower() for word in words[:2]] in (["cmd", "/c"], ["cmd.exe", "/c"]):
            words = words[2:]  # Only Windows needs this around `npx`.
        return [_with_home(w) if isinstance(w, str) else w for w in words]

    def _without_secret(self, parts: Template, option: str, number: int) -> Template:
        """An argument, with a variable in place of any secret. `option` is the one before it."""
        text = "".join(part if isinstance(part, str) else NO_SECRET for part in parts)
        follows_label = re.fullmatch(r"-[\w.-]+", option) and names_a_secret(option)
        is_value = (
            follows_label
            and text.strip(NO_SECRET)
            and not text.startswith("-")
            and not is_path(text)
        )
        if not (is_value or holds_a_secret(text)):
            return parts
        named = _OPTION_WITH_VALUE.match(text)
        if named and not (is_value or ";" in text or holds_a_secret(named[1])):
            return [named[0], Variable(self._ask_for(named[1], f"the value of {named[1]}"))]
        what = f"the value of {option}" if is_value else f"argument {number} of its command"
        purpose = option.strip("-") if is_value else f"ARGUMENT_{number}"
        return [Variable(self._ask_for(purpose, what))]

    def _shell_word(self, parts: Template) -> str:
        word = ""
        for part in parts:
            if isinstance(part, str):
                word += shlex.quote(part)
                continue
            if part.name not in (*self.table.get("pass_env", ()), *self.table.get("env", ())):
                self._pass(self._use(part))
            word += f'"${{{part.name}}}"'
        return word or "''"

    def _is_in_workspace(self, word: str) -> bool:
        looks_like_path = re.search(r"[./]", word) and not word.startswith("/")
        return bool(looks_like_path) and os.path.lexists(self._workspace / word)

    def _add_headers(self) -> None:
        variables = self._take(dict, "env_http_headers")
        headers = self._take(dict, "headers", "http_headers")
        if token := self._take(str, "bearer_token"):
            headers["Authorization"] = f"Bearer {token}"
        if token_env := self._take(str, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{token_env}}}"
        for header, value in headers.items():
            if value in (None, "") or not is_settable_header(header):
                continue  # The gateway sends its own Accept, Content-Type and the like.
            bearer = header.lower() == "authorization" and re.match(r"(?i)\s*bearer\s+", str(value))
            match self._template(str(value)[bearer.end() :] if bearer else value):
                case [Variable() as variable]:
                    name = self._use(variable)
                case _ if bearer:
                    name = self._ask_for("TOKEN", "the token that follows `Bearer`")
                case _:
                    name = self._ask_for(header, f"the value of the header {header}")
            if bearer:
                self.table["token_env"] = name
            else:
                variables[header] = name
        if variables:
            self.table["headers_env"] = variables

    def _add_url(self, written: str) -> None:
        url = "".join(map(self._filled_in, self._template(written)))
        parts = _URL.fullmatch(url)
        assert parts
        scheme, login, host, path, query = parts.groups("")
        if _BLANK in host:
            names = [part.name for part in self._template(written) if isinstance(part, Variable)]
            raise ValueError(f"its URL needs {', '.join(names)}. Export that, and import it again")
        if scheme.lower() not in ("http://", "https://"):
            raise ValueError("its URL must begin with http:// or https://")
        if login:
            what = "`Basic ` and then the Base64 of the `user:password` in its URL"
            self.table.setdefault("headers_env", {})["Authorization"] = self._ask_for("LOGIN", what)
        path = "/".join(_BLANK if holds_a_secret(step) else step for step in path.split("/"))
        query = "&".join(map(_blanked_parameter, query.split("&")))
        self.table["url"] = url = f"{scheme}{host}{path}{query and '?'}{query}"
        if _BLANK in url:
            self.notes.append(f"a part of its URL may be a secret. Put it in place of {_BLANK}.")

    def _filled_in(self, part: str | Variable) -> str:
        """A URL or a client's id takes no variable, so one that is no secret is read now."""
        if isinstance(part, str):
            return part
        value = environment.variable(part.name) or part.default
        if value and not names_a_secret(part.name):
            self.notes.append(f"the value that {part.name} has now is written out.")
            return value
        self.notes.append(f"{_BLANK} stands where {part.stands_for or part.name} did.")
        return _BLANK

    def _add_oauth(self) -> None:
        given = self._unread.pop("oauth", None)
        given = self._unread.pop("auth", None) if given is None else given
        options = given if isinstance(given, dict) else {}
        options = {key.lower().replace("_", ""): value for key, value in options.items()}
        headers = map(str.lower, self.table.get("headers_env", ()))
        if "token_env" in self.table or "authorization" in headers:
            return
        if given is False or options.get("enabled") is False:
            return
        login = f"run `supervisor login {self.table['name']}`."
        scopes = self._unread.pop("scopes", None) or options.get("scopes") or options.get("scope")
        if given is None and not scopes:
            if "headers_env" not in self.table:
                self.notes.append(f"if it wants you to sign in, add `oauth = true`, and {login}")
            return
        client_id = "".join(map(self._filled_in, self._template(options.get("clientid") or "")))
        oauth = {"client_id": client_id, "scopes": scopes}
        self.table["oauth"] = {key: value for key, value in oauth.items() if value} or True
        if options.get("clientsecret"):
            self.notes.append("its client secret is not copied. Add client_secret_env and issuer.")
        self.notes.append(login)


def _flattened(entry: Any) -> Json:
    """A copy of a server's entry, without the nesting that Zed and a few others add."""
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if isinstance(command := entry.get("command"), dict):
        return {**entry, **command, "command": command.get("path"), "path": None}
    transport = entry.get("transport")
    return {**entry, **transport} if isinstance(transport, dict) else dict(entry)


def _with_home(text: str) -> str:
    return re.sub("^~(?=/|$)", "${userHome}", text)


def _with_default(part: str | Variable) -> str | Variable:
    """A variable's default stands in for it, unless that would be a secret."""
    if isinstance(part, str) or part.default is None or names_a_secret(part.name):
        return part
    return part if environment.variable(part.name) else part.default


def _blanked_parameter(parameter: str) -> str:
    name, equals, value = parameter.partition("=")
    if not equals:
        return _BLANK if holds_a_secret(name) else name
    return f"{name}={_BLANK}" if names_a_secret(name) or holds_a_secret(value) else parameter
