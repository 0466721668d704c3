"""Translating a server that is a command: its arguments, its variables and its folder."""

import json
import os
import re
import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from supervisor.runtime import environment, textfile
from supervisor.settings.importing.draft import Draft
from supervisor.settings.importing.placeholders import Template, Variable, literal
from supervisor.settings.importing.secrecy import (
    NO_SECRET,
    holds_a_secret,
    is_path,
    may_be_a_password,
    names_a_secret,
)
from supervisor.settings.importing.shell import fill_in_script, split_command_line, takes_a_script

_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ENV_FILE_NAME = re.compile(
    r"^[ \t]*(?:export +)?([A-Za-z_]\w*) *=(?!=*$)", re.ASCII | re.MULTILINE
)
_OPTION_WITH_VALUE = re.compile(r"([\w.-]{1,40})=(?!=*$)")
_SCRIPT_VARIABLE = re.compile(r"""["']?\$(?:\w+|\{(?:\w+:)?\w[\w.-]*\})""")


def add_command(draft: Draft, command: Any) -> None:
    draft.table["command"] = []  # It is to stand first in the file.
    _add_environment(draft)
    _add_words(draft, command)


def _path(draft: Draft, text: str) -> Path | None:
    path = literal(_with_defaults(draft, _with_home(text)))
    return None if path is None else draft.workspace / path


def _add_environment(draft: Draft) -> None:
    for name, value in draft.take(dict, "env", "environment").items():
        if not _VARIABLE_NAME.fullmatch(name):
            draft.notes.append("a variable is left out, as no shell could export its name.")
        elif value is not None:
            _add_variable(draft, name, value)
    if draft.values:
        names = ", ".join(draft.values)
        draft.notes.append(f"export {names}. Values are not copied, as they may be secrets.")
    for each in draft.take(list, "env_vars"):
        draft.pass_on(str(each.get("name") if isinstance(each, dict) else each))
    if env_file := draft.take(str, "envFile"):
        _add_env_file(draft, env_file)


def _add_variable(draft: Draft, name: str, value: Any) -> None:
    parts = draft.template(value)
    text = literal(parts)
    is_folder = text and is_path(text) and str(value).startswith("${")
    # To export a variable such as PATH would change it for the supervisor and every child.
    if text and (is_folder or name in environment.inherited()) and not holds_a_secret(text):
        draft.table.setdefault("env", {})[name] = text
        return
    draft.pass_on(name)
    match parts:
        case [Variable(other, stands_for=None)] if other != name:
            draft.notes.append(f'export {name}="${other}".')
        case [Variable() as variable]:
            draft.use(variable._replace(name=name))
        case _:
            draft.values[name] = str(value)


def _add_env_file(draft: Draft, written: str) -> None:
    path = _path(draft, written) or Path(written)
    try:
        text = textfile.decode(path.read_bytes())
    except (OSError, ValueError):
        draft.notes.append(f"its envFile {path} cannot be read. Put its names in pass_env.")
        return
    for name in _ENV_FILE_NAME.findall(re.sub(r"(?s)-----BEGIN.*?-----END", "", text)):
        draft.pass_on(name)
    load = f"set -a; . {shlex.quote(str(path))}; set +a"
    draft.notes.append(f"pass_env has the names in its envFile. Export them with: {load}")


def _add_words(draft: Draft, command: Any) -> None:
    words = _command_words(draft, command)
    templates = [_argument(draft, word, words[:number]) for number, word in enumerate(words)]
    texts = list(map(literal, templates))
    if None in texts:  # Only a shell can put a variable's value into an argument.
        script = " ".join(map(partial(_shell_word, draft), templates))
        draft.table["command"] = ["sh", "-c", f"exec {script}"]
    else:
        draft.table["command"] = texts

    if cwd := draft.take(str, "cwd"):
        if (folder := _path(draft, cwd)) is None:
            draft.notes.append("its cwd is left out, as it has a variable in it. Set `cwd`.")
        else:
            draft.table["cwd"] = str(folder)
    elif any(text and _is_in_workspace(draft, text) for text in texts):
        draft.table["cwd"] = str(draft.workspace)


def _command_words(draft: Draft, command: Any) -> list[str]:
    arguments = draft.unread.pop("args", None)
    if not isinstance(command, str | list) or not isinstance(arguments, list | None):
        raise ValueError("its command must be a string, and its args a list")
    if isinstance(command, str):
        program = (literal(draft.template(command)) or "").strip()
        # Some clients take a whole command line, but a program's path may have spaces too.
        is_path_only = arguments is not None and re.search(r"^\S*[/\\]", program)
        is_one_word = is_path_only or shutil.which(program)
        command = [command] if is_one_word else split_command_line(command)
    words = [*command, *(arguments or ())]
    if any(isinstance(word, dict | list | None) for word in words):
        raise ValueError("each of its args must be a string")
    if [str(word).lower() for word in words[:2]] in (["cmd", "/c"], ["cmd.exe", "/c"]):
        words = words[2:]  # Only Windows needs this around `npx`.
    return [_with_home(word) if isinstance(word, str) else json.dumps(word) for word in words]


def _argument(draft: Draft, word: str, earlier: list[str]) -> Template:
    """The template of one word of a command. `earlier` has the words before it."""
    if not takes_a_script(earlier):
        return _without_secret(draft, _with_defaults(draft, word), earlier)
    if holds_a_secret(_SCRIPT_VARIABLE.sub(NO_SECRET, word)):
        return [Variable(draft.ask_for("SCRIPT", "the script that follows its shell's -c"))]
    return [fill_in_script(word, lambda text: _shell_word(draft, _with_defaults(draft, text)))]


def _without_secret(draft: Draft, parts: Template, earlier: list[str]) -> Template:
    """An argument, with a variable in place of any secret."""
    option, number = earlier[-1] if earlier else "", len(earlier)
    text = "".join(part if isinstance(part, str) else NO_SECRET for part in parts)
    follows_label = re.fullmatch(r"-[\w.-]+", option) and names_a_secret(option)
    follows_label = follows_label or may_be_a_password(earlier, text)
    is_value = (
        follows_label and text.strip(NO_SECRET) and not text.startswith("-") and not is_path(text)
    )
    if not (is_value or holds_a_secret(text)):
        return parts
    if not is_value and re.match(r"-p[^\s=]*$", text):
        return ["-p", Variable(draft.ask_for("PASSWORD", "the value that follows -p"))]
    named = _OPTION_WITH_VALUE.match(text)
    if named and not (is_value or re.search(r"[;\s]", text) or holds_a_secret(named[1])):
        return [named[0], Variable(draft.ask_for(named[1], f"the value of {named[1]}"))]
    what = f"the value of {option}" if is_value else f"argument {number} of its command"
    purpose = option.strip("-") if is_value else f"ARGUMENT_{number}"
    return [Variable(draft.ask_for(purpose, what))]


def _shell_word(draft: Draft, parts: Template) -> str:
    word = ""
    for part in parts:
        if isinstance(part, str):
            word += shlex.quote(part)
            continue
        if part.name not in (*draft.table.get("pass_env", ()), *draft.table.get("env", ())):
            draft.pass_on(draft.use(part))
        word += f'"${{{part.name}}}"'
    return word or "''"


def _is_in_workspace(draft: Draft, word: str) -> bool:
    looks_like_path = re.search(r"[./]", word) and not word.startswith("/")
    return bool(looks_like_path) and os.path.lexists(draft.workspace / word)


def _with_home(text: str) -> str:
    return re.sub("^~(?=/|$)", "${userHome}", text)


def _with_defaults(draft: Draft, text: str) -> Template:
    return list(map(_with_default, draft.template(text)))


def _with_default(part: str | Variable) -> str | Variable:
    """A variable's default stands in for it, unless that would be a secret."""
    if isinstance(part, str) or part.default is None or names_a_secret(part.name):
        return part
    return part if environment.variable(part.name) else part.default
