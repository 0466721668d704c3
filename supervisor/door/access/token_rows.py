"""The file that keeps tokens. It holds hashes, and never a secret."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from supervisor.door.access.principal import Scope, in_order
from supervisor.door.access.revocations import Revocations
from supervisor.door.access.tokens import Client, Token
from supervisor.runtime.database import Database

_MIGRATIONS = [
    """
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY, issuer TEXT NOT NULL, name TEXT NOT NULL, scopes TEXT NOT NULL,
        created INTEGER NOT NULL, expires INTEGER NOT NULL, last_used INTEGER,
        makers TEXT NOT NULL, sign_in INTEGER NOT NULL, client TEXT,
        access_hash TEXT NOT NULL, access_expires INTEGER NOT NULL,
        refresh_hash TEXT NOT NULL, family_hash TEXT NOT NULL
    )
    """
]
_PLAIN = (
    *("id", "name", "created", "expires"),
    *("access_hash", "access_expires", "refresh_hash", "family_hash"),
)
_COLUMNS = ", ".join(("scopes", "makers", "sign_in", "client", *_PLAIN))


class TokenRows:
    """A row counts only under the issuer that wrote it."""

    def __init__(self, state_dir: Path, issuer: str) -> None:
        self._database = Database(state_dir / "tokens.sqlite3", _MIGRATIONS)
        self._revocations = Revocations(self._database, state_dir, "token")
        self._issuer = issuer
        self.of_other_issuers = 0  # So many tokens were ended by `load`.

    def load(self) -> list[tuple[Token, int | None]]:
        """Return each token with its last use, oldest first. This blocks, and is for start-up.

        The rows of another issuer are deleted, so that going back to it revives nothing.
        """
        query = f"SELECT issuer, last_used, {_COLUMNS} FROM tokens ORDER BY rowid"
        revoked = self._revocations.tombstones()
        kept, ended = [], []
        for issuer, last_used, *columns in self._database.read_now(query):
            token = _token_of(columns)
            if issuer == self._issuer and token.id not in revoked:
                kept.append((token, last_used))
            else:
                ended.append(token.id)
        self._revocations.store_at_start(ended)
        self.of_other_issuers = len(set(ended) - revoked)
        return kept

    async def add(self, token: Token, expired: Sequence[str]) -> None:
        """Store `token`, and take the chance to delete the rows of tokens that have expired."""
        row = [self._issuer, *_columns_of(token)]
        query = f"INSERT INTO tokens (issuer, {_COLUMNS}) VALUES ({', '.join('?' * len(row))})"

        def add(database: sqlite3.Connection) -> None:
            self._revocations.delete_rows(database, expired)
            database.execute(query, row)

        await self._database.write(add, durable=True)

    async def swap_secrets(self, token: Token) -> None:
        query = "UPDATE tokens SET access_hash=?, access_expires=?, refresh_hash=? WHERE id=?"
        values = token.access_hash, token.access_expires, token.refresh_hash, token.id
        await self._database.write(lambda db: db.execute(query, values).rowcount, durable=True)

    async def note_uses(self, times: Mapping[str, int]) -> None:
        query = "UPDATE tokens SET last_used = ? WHERE id = ?"
        rows = [(time, ident) for ident, time in times.items()]
        await self._database.write(lambda db: db.executemany(query, rows).rowcount, durable=False)

    async def delete(self, ids: Sequence[str]) -> None:
        await self._revocations.store(ids)

    def close(self) -> None:
        self._database.close()


def _columns_of(token: Token) -> list[Any]:
    return [
        " ".join(in_order(token.scopes)),
        " ".join(token.makers),
        token.sign_in,
        token.client and json.dumps(token.client._asdict()),
        *(getattr(token, name) for name in _PLAIN),
    ]


def _token_of(columns: Sequence[Any]) -> Token:
    scopes, makers, sign_in, client, *plain = columns
    return Token(
        scopes=frozenset(map(Scope, scopes.split())),
        makers=tuple(makers.split()),
        sign_in=bool(sign_in),
        client=client and Client(**json.loads(client)),
        **dict(zip(_PLAIN, plain, strict=True)),
    )
