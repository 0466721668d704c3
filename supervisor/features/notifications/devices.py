"""The devices that have asked for notifications. Each lasts as long as its sign-in."""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from supervisor.door.access.token_store import TokenStore
from supervisor.door.access.tokens import replaces
from supervisor.runtime.database import Database
from supervisor.runtime.errors import SupervisorError

_MIGRATIONS = [
    """
    CREATE TABLE devices (
        id TEXT PRIMARY KEY, issuer TEXT, token TEXT, name TEXT, created REAL,
        endpoint TEXT UNIQUE, p256dh TEXT, auth TEXT, last_time REAL, last_error TEXT
    );
    CREATE TABLE key (private TEXT)
    """
]
_MAX_DEVICES, _MAX_OF_A_TOKEN = 100, 5


class Subscription(NamedTuple):
    endpoint: str
    p256dh: str
    auth: str


class Device(NamedTuple):
    id: str
    issuer: str
    token: str | None  # The owner's token, and local mode, have no id.
    name: str
    created: float
    endpoint: str
    p256dh: str
    auth: str
    last_time: float | None = None  # This and the error are of the last delivery.
    last_error: str | None = None

    @property
    def subscription(self) -> Subscription:
        return Subscription(self.endpoint, self.p256dh, self.auth)


class Devices:
    """Everything here that changes something raises `SupervisorError`."""

    def __init__(self, state_dir: Path, tokens: TokenStore | None) -> None:
        self._file = Database(state_dir / "push.sqlite3", _MIGRATIONS)
        self._tokens = tokens
        self._issuer = tokens.issuer if tokens else "made-for-local-mode"
        rows = self._file.read_now("SELECT * FROM devices ORDER BY created")
        self._by_id = {row[0]: Device(*row) for row in rows}
        self._changing = asyncio.Lock()
        self.close = self._file.close

    def live(self) -> list[Device]:
        return [each for each in self._by_id.values() if self.is_live(each.id)]

    def is_live(self, ident: str) -> bool:
        device = self._by_id.get(ident)
        if device is None or device.issuer != self._issuer:
            return False
        return device.token is None or bool(self._tokens and self._tokens.works(device.token))

    async def key(self, make: Callable[[], str]) -> str:
        """The private key with which every push is signed. Subscriptions are bound to it."""
        query = "SELECT private FROM key"

        def keep(database: sqlite3.Connection) -> list[tuple[str]]:
            database.execute(f"INSERT INTO key SELECT ? WHERE NOT EXISTS ({query})", [make()])
            return database.execute(query).fetchall()

        rows = await self._file.read(query) or await self._file.write(keep, durable=True)
        return str(rows[0][0])

    async def add(self, new: Subscription, token: str | None, name: str, now: float) -> Device:
        async with self._changing:
            await self.forget_ended()
            same = [each for each in self._by_id.values() if each.endpoint == new.endpoint]
            others = [each for each in self.live() if each not in same]
            own = sum(each.token == token for each in others)
            if len(others) >= _MAX_DEVICES or own >= _MAX_OF_A_TOKEN:
                raise SupervisorError(
                    f"A token may have {_MAX_OF_A_TOKEN} devices, and all together {_MAX_DEVICES}. "
                    "Remove one first."
                )
            ident = same[0].id if same else secrets.token_hex(8)
            device = Device(ident, self._issuer, token, name, now, *new)
            await self._write(f"REPLACE INTO devices VALUES (?{', ?' * 9})", *device)
            self._by_id[ident] = device
            return device

    async def remove(self, ident: str) -> None:
        await self._write("DELETE FROM devices WHERE id = ?", ident)
        self._by_id.pop(ident, None)

    async def note_delivery(self, ident: str, now: float, error: str | None) -> None:
        if device := self._by_id.get(ident):
            self._by_id[ident] = device._replace(last_time=now, last_error=error)
            statement = "UPDATE devices SET last_time = ?, last_error = ? WHERE id = ?"
            await self._write(statement, now, error, ident)

    async def forget_ended(self) -> None:
        """Those of an owner's token that is merely not set this time are kept."""
        for each in list(self._by_id.values()):
            if not self.is_live(each.id) and replaces(self._issuer, each.issuer):
                await self.remove(each.id)

    async def _write(self, statement: str, *values: object) -> None:
        await self._file.write(lambda file: file.execute(statement, values).rowcount, durable=True)
