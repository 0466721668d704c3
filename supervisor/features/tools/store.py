"""The gateway's file: pins, the trace, past queries and cached vectors."""

import sqlite3
from collections.abc import Collection, Mapping
from pathlib import Path

from supervisor.runtime.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE pinned_servers (name TEXT PRIMARY KEY);
    CREATE TABLE pins (id TEXT PRIMARY KEY, server TEXT, fingerprint TEXT, definition TEXT);
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY, capability TEXT, call TEXT UNIQUE, state TEXT, expires REAL,
        trace TEXT, reason TEXT, arguments TEXT
    );
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, lasting INTEGER, time REAL,
        trace TEXT, stage TEXT, capability TEXT, outcome TEXT, detail TEXT
    );
    CREATE INDEX events_by_trace ON events (trace, stage);
    CREATE INDEX events_by_age ON events (lasting, number);
    CREATE TABLE vectors (key BLOB PRIMARY KEY, vector BLOB)
    """,
    """
    CREATE TABLE past_queries (
        number INTEGER PRIMARY KEY, capability TEXT, fingerprint TEXT, words TEXT,
        model TEXT, vector BLOB, UNIQUE (capability, fingerprint, words)
    );
    CREATE INDEX past_queries_by_words ON past_queries (words)
    """,
    "DROP TABLE approvals",  # Start-up has copied them to the journal.
]


class Store(Database):
    def __init__(self, state_dir: Path) -> None:
        super().__init__(state_dir / "gateway.sqlite3", _MIGRATIONS)

    async def keep_vectors(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the cached ones among `keys`, and forget some of the oldest others."""
        wanted = set(keys)

        def prune(connection: sqlite3.Connection) -> dict[bytes, bytes]:
            cached = dict(connection.execute("SELECT key, vector FROM vectors ORDER BY rowid DESC"))
            # Some others are kept, since a server that is down now will need its vectors again.
            spare = 20_000 if keys else 0
            surplus = [(key,) for key in cached if key not in wanted][spare:]
            connection.executemany("DELETE FROM vectors WHERE key = ?", surplus)
            return {key: cached[key] for key in wanted & cached.keys()}

        return await self.write(prune, durable=False)

    async def add_vectors(self, vectors: Mapping[bytes, bytes]) -> None:
        query = "INSERT OR REPLACE INTO vectors VALUES (?, ?)"
        await self.write(lambda db: db.executemany(query, vectors.items()).rowcount, durable=False)

    async def query_vectors(
        self, texts: Collection[str], model: str, size: int
    ) -> dict[str, bytes]:
        """The vectors of `size` bytes that `model` has made for any of these past queries."""
        query = (
            "SELECT words, vector FROM past_queries "
            "WHERE words = ? AND model = ? AND length(vector) = ? LIMIT 1"
        )

        def read(database: sqlite3.Connection) -> dict[str, bytes]:
            return dict(row for t in texts for row in database.execute(query, (t, model, size)))

        return await self.inspect(read, {})

    async def add_query_vectors(self, vectors: Mapping[str, bytes], model: str) -> None:
        """Each is kept in its query's row, so that it is erased with it."""
        query = "UPDATE past_queries SET model = ?, vector = ? WHERE words = ?"
        rows = [(model, vector, text) for text, vector in vectors.items()]
        await self.write(lambda db: db.executemany(query, rows).rowcount, durable=False)
