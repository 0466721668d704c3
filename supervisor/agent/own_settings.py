"""What the user's own settings for an agent say of where its model is."""

import contextlib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from supervisor.runtime.types import Json

_SYSTEM_FILE = Path("/etc/codex/config.toml")
_MAX_BYTES = 1024 * 1024
_ADDRESS = re.compile(r'"(?:ANTHROPIC_BASE_URL|baseURL)"\s*:\s*"([^"\s]+)"')


class CodexSettings(NamedTuple):
    provider: str | None = None  # None stands for OpenAI's own.
    variables: tuple[str, ...] = ()  # Those from which that provider takes its key and headers.
    base_url: str | None = None  # That provider's address, or another for OpenAI's own.


def own_addresses(preset: str, env: Mapping[str, str]) -> str:
    """The addresses of models that they name, with spaces between. It blocks."""
    home = Path(env.get("HOME", "/nonexistent"))
    texts = []
    if preset == "codex":
        codex = read_codex(env)
        return codex.base_url or codex.provider or ""
    if preset == "claude":
        texts = [_text(Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude", "settings.json"))]
    if preset == "opencode":
        folder = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
        files = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
        texts = [*map(_text, files), _text(Path(env.get("OPENCODE_CONFIG", "")))]
    return " ".join(address for text in texts for address in _ADDRESS.findall(text))


def read_codex(environment: Mapping[str, str]) -> CodexSettings:
    """It blocks. Codex itself refuses to start with a file that cannot be read."""
    home = environment.get("CODEX_HOME") or f"{environment.get('HOME', '/nonexistent')}/.codex"
    settings: Json = {}
    providers: Json = {}
    for file in (_SYSTEM_FILE, Path(home, "config.toml")):
        settings |= (layer := _read(file))
        providers |= _table(layer, "model_providers")
    name, base_url = settings.get("model_provider"), settings.get("openai_base_url")
    if not isinstance(name, str) or name == "openai":
        return CodexSettings(base_url=base_url if isinstance(base_url, str) else None)
    provider = _table(providers, name)
    named = (provider.get("env_key"), *_table(provider, "env_http_headers").values())
    variables, url = (
        tuple(each for each in named if isinstance(each, str)),
        provider.get("base_url"),
    )
    return CodexSettings(name, variables, url if isinstance(url, str) else None)


def _read(file: Path) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        return tomllib.loads(_text(file))
    return {}


def _text(file: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _MAX_BYTES:
            return file.read_text("utf-8-sig")
    return ""


def _table(outer: Json, name: str) -> Json:
    inner = outer.get(name)
    return inner if isinstance(inner, dict) else {}
