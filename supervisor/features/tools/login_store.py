"""The file with the tool servers' tokens, client registrations and logins that are under way.

The values are the MCP SDK's own records, which carry a version too. `doctor` works on the same
file as a running supervisor, since a refresh token may be good for only one use.
"""

import sqlite3
import time
from pathlib import Path

from supervisor.runtime.database import Database

FILE_NAME = "logins.sqlite3"

_MIGRATIONS = [
    "CREATE TABLE records (key TEXT PRIMARY KEY, server TEXT, url TEXT, value TEXT, expires REAL)"
]
_MAX_TEMPORARY = 20  # One server keeps this many records that expire, such as unfinished logins.
_READ = "SELECT value FROM records WHERE key = ? AND coalesce(expires > ?, 1)"


class LoginStore(Database):
    def __init__(self, state_dir: Path) -> None:
        super().__init__(state_dir / FILE_NAME, _MIGRATIONS)

    async def get(self, key: str) -> str | None:
        rows = await self.read(_READ, key, time.time())
        return rows[0][0] if rows else None

    async def swap(
        self, key: str, old: str | None, new: str | None, *, server: str, url: str, ttl: int | None
    ) -> bool:
        """Replace a value if it still is `old`, and return whether it was. None is no value."""

        def swap(database: sqlite3.Connection) -> bool:
            now = time.time()
            # This write comes first, as it shuts other processes out until the transaction ends.
            database.execute("DELETE FROM records WHERE expires <= ?", [now])
            if (database.execute(_READ, [key, now]).fetchone() or [None])[0] != old:
                return False
            database.execute("DELETE FROM records WHERE key = ?", [key])
            if new is not None:
                row = key, server, url, new, ttl and now + ttl
                database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
            database.execute(
                "DELETE FROM records WHERE key IN (SELECT key FROM records "
                "WHERE server = ? AND expires NOT NULL ORDER BY expires DESC LIMIT -1 OFFSET ?)",
                [server, _MAX_TEMPORARY],
            )
            return True

        return await self.write(swap, durable=True)

    async def has_tokens(self, server: str) -> bool:
        query = "SELECT 1 FROM records WHERE server = ? AND expires IS NULL"
        return bool(await self.read(query, server))

    async def forget(self, server: str, *, but_for_url: str | None = None) -> None:
        """Delete a server's records, so that not even the file's log has them."""
        if await self.read("SELECT 1 FROM records WHERE server = ?", server):
            query, values = (
                "DELETE FROM records WHERE server = ? AND url IS NOT ?",
                [server, but_for_url],
            )
            await self.write(
                lambda database: database.execute(query, values).rowcount, durable=True
            )
        await self.scrub()
