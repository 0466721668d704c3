"""A session's modes and models, which of them ask, and the commands that get round that. Pure.

Agents tell of them as config options, or in the older fields that those are replacing, or both.

A command can change the mode or run a shell, and the agent asks nobody about it.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from supervisor.agent.presets import Preset
from supervisor.protocol.acp import objects_in
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

_MAX_OFFERED = 1000
# For each category: the older field, its keys for the list, an entry's id and the current one, and
# the method that sets it.
_OLDER = {
    "mode": ("modes", "availableModes", "id", "currentModeId", "session/set_mode"),
    "model": ("models", "availableModels", "modelId", "currentModelId", "session/set_model"),
}
# What the agents that we know call such a mode, which is the best guess for one that we do not.
USUAL_ASKING_MODES = ("default", "read-only", "ask", "manual", "plan")
# Agents trim a prompt first, each by its own idea of white space. Gemini CLI takes `$` as well.
_SPACE = r"[\s\x00-\x1f\u180e\u200b-\u200f\u2060\ufeff]*"
_MAY_BE_COMMAND = re.compile(_SPACE + r"[/$]")
_PLAINLY_COMMAND = re.compile(_SPACE + r"/[A-Za-z][\w:-]*(\s|$)")


@dataclass
class Choice:
    category: str  # `mode` or `model`.
    current: str | None = None
    offered: dict[str, str] = field(default_factory=dict)  # Names, by id.
    config_id: str | None = None
    is_in_doubt: bool = False  # The agent may have changed it without a word.

    def learn(self, message: Json) -> None:
        """Take in a session's opening, the answer to a change, or an update."""
        name, listed, key, current, _ = _OLDER[self.category]
        if isinstance(older := message.get(name), dict):
            self.offered = _named(older.get(listed), key)
            self._choose(older.get(current))
        if message.get("sessionUpdate") == f"current_{self.category}_update":
            self._choose(message.get(current) or message.get(f"{self.category}Id"))
        for option in objects_in(message.get("configOptions")):
            if option.get("category", option.get("id")) == self.category:
                entries = objects_in(option.get("options"))
                grouped = [inner for entry in entries for inner in objects_in(entry.get("options"))]
                self.config_id = str(option.get("id"))
                self.offered = _named(entries + grouped, "value")
                self._choose(option.get("currentValue"))
                return

    def check(self, value: str) -> None:
        if value not in self.offered:
            known = ", ".join(list(self.offered)[:50]) or "none"
            raise SupervisorError(
                f"Unknown {self.category} {value[:100]!r}. The agent has: {known}."
            )

    def request(self, value: str) -> tuple[str, Json]:
        """The method and the parameters that choose `value`."""
        if self.config_id is not None:
            return "session/set_config_option", {"configId": self.config_id, "value": value}
        return _OLDER[self.category][-1], {f"{self.category}Id": value}

    def listing(self) -> list[Json]:
        return [{"id": ident, "name": name} for ident, name in self.offered.items()]

    def _choose(self, value: Any) -> None:
        if isinstance(value, str):
            self.current = value


def _named(entries: Any, key: str) -> dict[str, str]:
    return {
        entry[key]: str(entry.get("name") or entry[key])[:200]
        for entry in objects_in(entries)[:_MAX_OFFERED]
        if isinstance(entry.get(key), str)
    }


def asks(mode: str | None, preset: Preset | None) -> bool:
    """An agent that has no modes is taken at its word."""
    return mode is None or mode in (preset.asking_modes if preset else USUAL_ASKING_MODES)


def asking_mode(choice: Choice, preset: Preset | None) -> str | None:
    """The mode to put a session in so that it asks, or None to leave it as it is."""
    if preset and preset.asking_mode in choice.offered:
        return preset.asking_mode
    if asks(choice.current, preset):
        return None
    return next((mode for mode in USUAL_ASKING_MODES if mode in choice.offered), None)


def is_meant_as_command(prompt: str) -> bool:
    """Whether it begins like `/init`, and not like a path, a comment or a line from a shell."""
    return _PLAINLY_COMMAND.match(prompt) is not None


def as_plain_text(prompt: str) -> str:
    """Put a word before a prompt that any agent might take as a command.

    Agents have commands that they do not announce, and some names have slashes in them. So even a
    path counts.
    """
    return f"Task: {prompt}" if _MAY_BE_COMMAND.match(prompt) else prompt
