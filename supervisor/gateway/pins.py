"""Each tool's fingerprint as it was first seen or last accepted. Anything else is held."""

import json
import sqlite3
from collections.abc import Collection, Mapping

from supervisor.gateway.screening import Capability
from supervisor.gateway.store import Store
from supervisor.gateway.trace import Trace, TraceDraft
from supervisor.runtime.tasks import Turns
from supervisor.runtime.types import Json

_PIN = "INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?)"


class Pins:
    """The pinned fingerprints of one server's tools."""

    def __init__(self, server: str, store: Store, trace: Trace) -> None:
        self._server = server
        self._store = store
        self._trace = trace
        self._fingerprints: dict[str, str] | None = None

    def holds(self, tool: Capability) -> bool:
        """Whether `tool` is held for review, because it is new or has changed."""
        return (self._fingerprints or {}).get(tool.id) != tool.fingerprint

    async def load(self, tools: Collection[Capability]) -> None:
        """Read the pins. If this is the server's first listing, `tools` become them."""

        def load(database: sqlite3.Connection) -> dict[str, str]:
            mark = "INSERT OR IGNORE INTO pinned_servers VALUES (?)"
            if database.execute(mark, [self._server]).rowcount:
                database.executemany(_PIN, (_row(t) for t in tools if not (t.flag or t.refusal)))
            query = "SELECT id, fingerprint FROM pins WHERE server = ?"
            return dict(database.execute(query, [self._server]))

        if self._fingerprints is None:
            self._fingerprints = await self._store.write(load, durable=True)

    async def changes(self, tools: Mapping[str, Capability]) -> list[Json]:
        """How `tools`, the server's whole list, differs from the pins."""
        removed = sorted((self._fingerprints or {}).keys() - tools.keys())
        held = [tool.id for tool in tools.values() if self.holds(tool) and not tool.refusal]
        if not held and not removed:
            return []
        query = "SELECT id, definition FROM pins WHERE server = ?"
        pinned = dict(await self._store.read(query, self._server))
        changes, turns = [], Turns()
        for ident in (*held, *removed):
            await turns.share()
            old, new = pinned.get(ident), tools.get(ident)
            changes.append(
                {
                    "id": ident,
                    "server": self._server,
                    "change": "removed" if new is None else "changed" if old else "added",
                    "flag": new and new.flag,
                    "fingerprint": new and new.fingerprint,
                    "old": old and json.loads(old),
                    "new": new and json.loads(new.definition),
                }
            )
        return changes

    async def accept(self, ident: str, tool: Capability | None) -> None:
        """Pin `tool`, or with None, forget the one that had this id."""

        def accept(database: sqlite3.Connection) -> None:
            database.execute("DELETE FROM pins WHERE id = ?", [ident])
            if tool:
                database.execute(_PIN, _row(tool))
            draft = TraceDraft(ident)
            draft.add("discovery", "accepted", fingerprint=tool and tool.fingerprint)
            self._trace.insert(database, draft, persistent=True)

        await self._store.write(accept, durable=True)
        assert self._fingerprints is not None
        self._fingerprints.pop(ident, None)
        if tool:
            self._fingerprints[ident] = tool.fingerprint


def _row(tool: Capability) -> tuple[str, str, str, str]:
    return tool.id, tool.server, tool.fingerprint, tool.definition
