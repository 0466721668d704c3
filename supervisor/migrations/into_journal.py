"""Copying to the journal what release 0.1.0 kept in three other files.

Each file's next migration drops those tables. Until then, copying them again changes nothing.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from supervisor.features.network.answers import open_network_file
from supervisor.journal.actions import Action
from supervisor.journal.file import open_journal
from supervisor.runtime.database import rows_of_table
from supervisor.runtime.types import Json

_STATES = {"pending": "open", "approved": "allowed", "denied": "denied"}
_AMOUNTS = ("input", "output", "cache_read", "cache_write", "calls", "estimated_calls")
_Action = tuple[int, Action, str, Json]


def copy_into_journal(state_dir: Path) -> None:
    """It blocks, and raises `StorageError`. Call it before any of those files is opened."""
    approvals = rows_of_table(state_dir / "gateway.sqlite3", "approvals")
    actions = [*_hosts(state_dir / "network.sqlite3"), *_usage(state_dir / "usage.sqlite3")]

    def copy(journal: sqlite3.Connection) -> None:
        for approval in approvals:
            _copy_approval(journal, *approval)
        rows = (
            (n, kind.value, f"={name}", json.dumps(data).encode())
            for n, kind, name, data in actions
        )
        journal.executemany("INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?)", rows)

    if approvals or actions:
        with contextlib.closing(open_journal(state_dir)) as journal:
            journal.write_now(copy, durable=True)
        open_network_file(state_dir).close()  # With no [network], nothing else would migrate it.


def _copy_approval(journal: sqlite3.Connection, ident: str, *fields: Any) -> None:
    from supervisor.features.tools.approvals import for_review

    capability, key, state, expires, trace, reason, arguments = fields
    query = "DELETE FROM open_questions WHERE id = ? RETURNING conversation, interaction"
    origin = journal.execute(query, [ident]).fetchone() or (None, None)
    detail = arguments and for_review(arguments, reason)
    row = ident, key, capability, trace, *origin, _STATES[state], expires, detail
    journal.execute("INSERT OR IGNORE INTO approvals VALUES (?,?,?,?,?,?,?,?,?)", row)


def _hosts(file: Path) -> Iterator[_Action]:
    for (through,) in rows_of_table(file, "pruned"):
        lost = {"allowed": None, "connections": None, "pruned": True}
        yield from ((number, Action.HOST, "pruned", lost) for number in range(through + 1))
    for number, allowed, host, port, shared, count in rows_of_table(file, "connections"):
        data = {"host": host, "port": port or None, "shared": bool(shared), "connections": count}
        yield (
            number,
            Action.HOST if allowed else Action.REFUSED_HOST,
            f"{host} {port} {shared}",
            data,
        )


def _usage(file: Path) -> Iterator[_Action]:
    for table, mark in (("days", {}), ("shares", {"shared": True})):
        for day, provider, model, number, *amounts in rows_of_table(file, table):
            data = {"provider": provider, "model": model, **mark}
            data |= dict(zip(_AMOUNTS, amounts, strict=True))
            if number >= 0:
                yield number, Action.USAGE, f"{day} {provider} {model} {table}", data
