"""Finding and parsing the settings file, which takes none of the slow imports that check it."""

import re
import tomllib
import unicodedata
from pathlib import Path

from supervisor.runtime import textfile
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json

DEFAULT_FILE = Path("supervisor.toml")


def settings_file(path: Path | None = None) -> Path:
    return path or Path(variable("SUPERVISOR_CONFIG") or DEFAULT_FILE)


def read_settings_file(path: Path | None = None) -> Json:
    """Its keys, unchecked. Only the default file may be missing. Raises `SettingsError`."""
    file = settings_file(path)
    return _read(file) if path or file != DEFAULT_FILE or file.exists() else {}


def _read(file: Path) -> Json:
    text = ""
    try:
        text = textfile.decode(file.read_bytes())
        return tomllib.loads(text)
    except OSError as error:
        raise SettingsError(f"{file}: cannot read the settings: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\u00a0\u2018\u2019\u201c\u201d]", text)
        hint = f". The file has a {unicodedata.name(pasted[0]).lower()}" if pasted else ""
        raise SettingsError(f"{file}: not valid TOML: {error}{hint}") from None
