"""Finding and parsing the settings file, which takes none of the slow imports that check it."""

import re
import tomllib
import unicodedata
from pathlib import Path

from supervisor.names import SETTINGS_FILE
from supervisor.runtime import textfile
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json

DEFAULT_FILE = Path(SETTINGS_FILE)


def settings_file(path: Path | None = None) -> Path:
    return path or Path(variable("SUPERVISOR_CONFIG") or DEFAULT_FILE)


def is_named(path: Path | None) -> bool:
    """Whether the user chose the file, by --config or by SUPERVISOR_CONFIG."""
    return bool(path or variable("SUPERVISOR_CONFIG"))


def read_settings_file(path: Path | None = None) -> bytes:
    """Only the default file may be missing. Raises `SettingsError`."""
    file = settings_file(path)
    try:
        return file.read_bytes() if path or file != DEFAULT_FILE or file.exists() else b""
    except OSError as error:
        raise SettingsError(f"{file}: cannot read the settings: {error.strerror}") from None


def parse_settings(content: bytes, file: Path) -> Json:
    """Its keys, unchecked. Raises `SettingsError`."""
    text = ""
    try:
        text = textfile.decode(content)
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\u00a0\u2018\u2019\u201c\u201d]", text)
        hint = f". The file has a {unicodedata.name(pasted[0]).lower()}" if pasted else ""
        raise SettingsError(f"{file}: not valid TOML: {error}{hint}") from None
