"""Settings from the file and the environment, with errors that say where and what to change."""

import difflib
import typing
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from supervisor.project.trust import require_trust
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json
from supervisor.settings.file import is_named, parse_settings, read_settings_file, settings_file
from supervisor.settings.model import Settings

Settings.model_rebuild()  # Each start needs its validator, so that is built with the imports.

Key = tuple[int | str, ...]

VARIABLES: dict[str, tuple[str, ...]] = {
    "PORT": ("port",),
    "MCP_PORT": ("mcp_port",),
    "SUPERVISOR_AGENT": ("agent", "command"),
    "SUPERVISOR_PRESET": ("agent", "preset"),
    "SUPERVISOR_AGENT_USER": ("agent", "user"),
    "SUPERVISOR_SERVER_USER": ("gateway", "user"),
    "SUPERVISOR_NETWORK": ("network", "otherwise"),
    "SUPERVISOR_REPO": ("repo", "url"),
    "SUPERVISOR_SANDBOX": ("sandbox", "enabled"),
    "SUPERVISOR_IDLE_TIMEOUT": ("idle_timeout",),
    "SUPERVISOR_TOKEN": ("token",),
    "FLY_APP_NAME": ("fly_app",),
    "FLY_MACHINE_ID": ("machine",),
    "SUPERVISOR_ALLOWED_HOSTS": ("web", "allowed_hosts"),
    "SUPERVISOR_LOG": ("log",),
    "SUPERVISOR_LOG_FORMAT": ("log_format",),
    "SUPERVISOR_METRICS_PORT": ("metrics_port",),
    "SUPERVISOR_STATE_DIR": ("state_dir",),
}

_WORDING = {
    "model_type": "must be a table, under a heading in [brackets]",
    "dict_type": "must be a table",
    "tuple_type": "must be a list; a list of tables goes under [[double brackets]]",
    "string_pattern_mismatch": "must be 1 to 64 letters, digits, _ and -",
    "missing": "is missing",
}


def load_settings(path: Path | None = None, *, preset: str | None = None) -> Settings:
    """Read `path`, else `SUPERVISOR_CONFIG`, else `supervisor.toml` if there is one.

    The environment wins over the file, and `preset` over both. Raises `SettingsError`, which is
    `Untrusted` for a file that the owner has yet to accept.
    """
    file, content = settings_file(path), read_settings_file(path)
    if data := parse_settings(content, file):
        require_trust(file, content, is_named=is_named(path))
    _refuse_hidden_keys(data, file)
    overridden = _override(data)
    if preset and isinstance(agent := data.setdefault("agent", {}), dict):
        agent["preset"], overridden["agent", "preset"] = preset, "--preset"
    data["file"] = file.absolute()
    try:
        return Settings.model_validate(data, context={"folder": file.parent})
    except ValidationError as error:
        # A default that depends on another setting is also reported if that one is wrong.
        errors = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        lines = (_explain(details, file, overridden) for details in errors)
        raise SettingsError("\n".join(lines)) from None


def _refuse_hidden_keys(data: Json, file: Path) -> None:
    if "token" in data:
        raise SettingsError(f"{file}: token: secrets stay out of this file. Set SUPERVISOR_TOKEN.")
    for key, field in Settings.model_fields.items():
        if field.exclude and key in data:
            raise SettingsError(_unknown((key,), file))


def _unknown(key: Key, file: Path) -> str:
    return f"{file}: unknown key {_dotted(key)}; the nearest valid one is {_nearest(key)}"


def _override(data: Json) -> dict[Key, str]:
    """Write the environment into `data`, and return the variable behind each key that it set."""
    overridden: dict[Key, str] = {}
    for name, key in VARIABLES.items():
        value = variable(name)
        if value is None:
            continue
        table = data if len(key) == 1 else data.setdefault(key[0], {})
        if not isinstance(table, dict):
            continue  # Validation reports that.
        if name == "SUPERVISOR_NETWORK" and key[-1] in table:
            continue  # An image sets this variable as a default, so the file wins.
        # A path in the file is relative to the file, but one in a variable to the working folder.
        table[key[-1]] = Path(value).expanduser().absolute() if name.endswith("_DIR") else value
        if name == "SUPERVISOR_AGENT":
            table["kind"] = "mcp"
        overridden[key] = name
    return overridden


def _explain(details: ErrorDetails, file: Path, overridden: dict[Key, str]) -> str:
    key = details["loc"]
    if details["type"] == "extra_forbidden":
        return _unknown(key, file)
    message = _WORDING.get(details["type"]) or details["msg"].removeprefix("Value error, ")
    message = message.replace("Input should", "must")
    if not key:
        return message
    name = overridden.get(key[:1]) or overridden.get(key[:2])
    return ": ".join(filter(None, (name, message) if name else (str(file), _dotted(key), message)))


def _dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def _nearest(key: Key) -> str:
    """The valid key most like an unknown one, which may also be right but in the wrong table."""
    *table, name = (part for part in key if isinstance(part, str))

    def likeness(valid: tuple[str, ...]) -> float:
        ratio = difflib.SequenceMatcher(None, name.lower(), valid[-1]).ratio()
        return ratio + (0.15 if list(valid[:-1]) == table else 0)

    return ".".join(max(valid_keys(), key=likeness))


def valid_keys(annotation: object = Settings) -> list[tuple[str, ...]]:
    """The path of every table and key that a settings file may have."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [
            (name, *rest)
            for name, field in annotation.model_fields.items()
            if not field.exclude
            for rest in [(), *valid_keys(field.annotation)]
        ]
    return [key for argument in typing.get_args(annotation) for key in valid_keys(argument)]
