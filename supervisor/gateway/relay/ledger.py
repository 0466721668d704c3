"""The stored usage: a sum for each day, provider and model, and one for each interaction."""

import sqlite3
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import NamedTuple

from supervisor.gateway.relay.tokens import Tokens
from supervisor.runtime.database import Database

FILE_NAME = "usage.sqlite3"
_KEPT_DAYS = 400
_MOST_MODELS = 100  # This many are told apart for one provider on one day.

# A row of `days` has an interaction only if no other was running. `shares` has the other calls,
# once for each interaction that was running, so its rows must never be added up.
_MIGRATIONS = [
    """
    CREATE TABLE days (
        day TEXT, provider TEXT, model TEXT, interaction INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER,
        calls INTEGER, estimated_calls INTEGER,
        PRIMARY KEY (day, provider, model, interaction)
    ) WITHOUT ROWID;
    CREATE INDEX days_by_interaction ON days (interaction);
    CREATE TABLE shares (
        day TEXT, provider TEXT, model TEXT, interaction INTEGER,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER,
        calls INTEGER, estimated_calls INTEGER,
        PRIMARY KEY (day, provider, model, interaction)
    ) WITHOUT ROWID;
    CREATE INDEX shares_by_interaction ON shares (interaction)
    """
]
_NO_INTERACTION = -1
_INCREASE = ", ".join(f"{name} = {name} + excluded.{name}" for name in Tokens._fields)
_OF_DAY = "SELECT * FROM days WHERE day = ?"


class Row(NamedTuple):
    provider: str
    model: str
    interaction: int | None
    tokens: Tokens


class Ledger:
    """A read sees every `add` that was called before it, whether or not that was awaited."""

    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / FILE_NAME, _MIGRATIONS)
        self.close = self._database.close

    def add(
        self, day: str, provider: str, model: str, running: Sequence[int], tokens: Tokens
    ) -> Awaitable[None]:
        def write(database: sqlite3.Connection) -> None:
            name = _bounded(database, day, provider, model)
            places = [("days", running[0] if len(running) == 1 else _NO_INTERACTION)]
            places += [("shares", each) for each in running if len(running) > 1]
            for table, interaction in places:
                database.execute(
                    f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                    f"ON CONFLICT (day, provider, model, interaction) DO UPDATE SET {_INCREASE}",
                    (day, provider, name, interaction, *tokens),
                )
            for table in ("days", "shares"):
                query = f"DELETE FROM {table} WHERE day <= date(?, '-{_KEPT_DAYS} days')"
                database.execute(query, [day])

        return self._database.write(write, durable=False)

    def of_day_now(self, day: str) -> list[Row]:
        """Like `of_day`, but it blocks. It is for start-up."""
        return _rows(self._database.read_now(_OF_DAY, day))

    async def of_day(self, day: str) -> list[Row]:
        return _rows(await self._database.read(_OF_DAY, day))

    async def of_interaction(self, number: int, *, shared: bool) -> list[Row]:
        query = f"SELECT * FROM {'shares' if shared else 'days'} WHERE interaction = ?"
        return _rows(await self._database.read(query, number))


def _bounded(database: sqlite3.Connection, day: str, provider: str, model: str) -> str:
    """The agent may have chosen the model's name, so names are bounded in length and number."""
    name = model[:100].encode(errors="replace").decode()
    query = "SELECT DISTINCT model FROM days WHERE day = ? AND provider = ?"
    known = {each for (each,) in database.execute(query, (day, provider))}
    return name if name in known or len(known) < _MOST_MODELS else "other"


def _rows(found: list[tuple[str, str, str, int, int, int, int, int, int, int]]) -> list[Row]:
    return [
        Row(provider, model, None if number == _NO_INTERACTION else number, Tokens(*tokens))
        for _, provider, model, number, *tokens in found
    ]
