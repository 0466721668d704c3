"""One server of another client as a [[servers]] table, with notes on what is left to do.

No secret goes into either. Where one stood, the table names a variable.
"""

from pathlib import Path
from typing import Any

from supervisor.runtime.types import Json
from supervisor.settings.importing.command import add_command
from supervisor.settings.importing.documents import URL_KEYS
from supervisor.settings.importing.draft import Draft
from supervisor.settings.importing.remote import add_remote

_OWN_TOKEN = "SUPERVISOR_TOKEN"
_NEEDS_NO_NOTE = frozenset({"type", "transport", "name", "description", "source", "$schema"})
_TIMEOUTS = {"startup_timeout_sec": "start_timeout", "tool_timeout_sec": "call_timeout"}


def translate(name: str, entry: Any, workspace: Path) -> Draft:
    """Raises `ValueError`, with the reason, if the server cannot work here."""
    draft = Draft(name, _flattened(entry), workspace)
    if draft.unread.pop("disabled", False) or draft.unread.pop("enabled", True) is False:
        raise ValueError("it is disabled")
    if command := draft.unread.pop("command", None):
        add_command(draft, command)
    elif url := draft.take(str, *URL_KEYS):
        add_remote(draft, url)
    else:
        raise ValueError("it has no command and no URL")
    if _OWN_TOKEN in _variables(draft.table):
        raise ValueError(f"it would be given {_OWN_TOKEN}, which controls the supervisor")
    for theirs, ours in _TIMEOUTS.items():
        if seconds := draft.unread.pop(theirs, None):
            draft.table[ours] = seconds
    if left := [key for key, value in draft.unread.items() if value and key not in _NEEDS_NO_NOTE]:
        draft.notes.append(f"left out: {', '.join(left)}.")
    return draft


def _variables(table: Json) -> list[str | None]:
    headers = table.get("headers_env", {})
    return [*table.get("pass_env", ()), table.get("token_env"), *headers.values()]


def _flattened(entry: Any) -> Json:
    """A copy of a server's entry, without the nesting that Zed and a few others add."""
    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    if isinstance(command := entry.get("command"), dict):
        return {**entry, **command, "command": command.get("path"), "path": None}
    transport = entry.get("transport")
    return {**entry, **transport} if isinstance(transport, dict) else dict(entry)
