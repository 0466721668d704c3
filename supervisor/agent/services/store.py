"""The services that were started by a tool, so that they start again with the supervisor."""

import json
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from supervisor.runtime.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE services (
        name TEXT PRIMARY KEY, command TEXT NOT NULL, cwd TEXT NOT NULL, owner TEXT NOT NULL
    )
    """
]


class Owner(StrEnum):
    AGENT = "agent"
    OPERATOR = "operator"
    SETTINGS = "settings"


class Definition(NamedTuple):
    name: str
    command: tuple[str, ...]
    cwd: str  # It is relative to the workspace, unless it comes from the settings.
    owner: Owner


class ServiceStore:
    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / "services.sqlite3", _MIGRATIONS)

    def load_now(self) -> list[Definition]:
        """It blocks, and is for start-up. The oldest come first."""
        query = "SELECT name, command, cwd, owner FROM services ORDER BY rowid"
        return [
            Definition(name, tuple(json.loads(command)), cwd, Owner(owner))
            for name, command, cwd, owner in self._database.read_now(query)
        ]

    async def save(self, service: Definition) -> None:
        row = service.name, json.dumps(service.command), service.cwd, service.owner
        await self._database.write(
            lambda database: database.execute("REPLACE INTO services VALUES (?, ?, ?, ?)", row),
            durable=True,
        )

    async def remove(self, name: str) -> None:
        await self._database.write(
            lambda database: database.execute("DELETE FROM services WHERE name = ?", [name]),
            durable=True,
        )

    def close(self) -> None:
        self._database.close()
