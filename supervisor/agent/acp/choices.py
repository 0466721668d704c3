"""The modes and models that a session offers. Pure.

Agents tell of them as config options, or in the older fields that those are replacing, or both.
"""

from dataclasses import dataclass, field
from typing import Any

from supervisor.protocol.acp import objects_in
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

_MOST_OFFERED = 1000
# For each category: the older field, its keys for the list, an entry's id and the current one, and
# the method that sets it.
_OLDER = {
    "mode": ("modes", "availableModes", "id", "currentModeId", "session/set_mode"),
    "model": ("models", "availableModels", "modelId", "currentModelId", "session/set_model"),
}


@dataclass
class Choice:
    category: str  # `mode` or `model`.
    current: str | None = None
    offered: dict[str, str] = field(default_factory=dict)  # Names, by id.
    config_id: str | None = None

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
        for entry in objects_in(entries)[:_MOST_OFFERED]
        if isinstance(entry.get(key), str)
    }
