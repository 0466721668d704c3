"""The tokens that this Machine has given out: named ones, sign-ins and grants, as hashes.

A token works only while it is listed here. So losing the file ends tokens, and never revives one.
"""

import asyncio
import contextlib
import json
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from supervisor.door.access import tokens
from supervisor.door.access.principal import Principal, Scope, in_order, token_ended
from supervisor.door.access.revocations import OpenRequests, Revocations, Serve
from supervisor.door.access.tokens import (
    REPEAT_SECONDS,
    Grantee,
    Issued,
    Rotation,
    Token,
    hash_of,
    replaces,
)
from supervisor.runtime.database import Database
from supervisor.runtime.errors import SettingsError, StorageError, SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Clock

_MIGRATIONS = [
    """
    CREATE TABLE tokens (
        id TEXT PRIMARY KEY, issuer TEXT NOT NULL, name TEXT NOT NULL, scopes TEXT NOT NULL,
        created INTEGER NOT NULL, expires INTEGER NOT NULL, last_used INTEGER,
        makers TEXT NOT NULL, sign_in INTEGER NOT NULL, client TEXT,
        access_hash TEXT NOT NULL, access_expires INTEGER NOT NULL,
        refresh_hash TEXT NOT NULL, family_hash TEXT NOT NULL
    )
    """,
    "ALTER TABLE tokens ADD COLUMN device TEXT",
]
_PLAIN = (
    *("id", "name", "created", "expires", "device"),
    *("access_hash", "access_expires", "refresh_hash", "family_hash"),
)
_COLUMNS = ", ".join(("scopes", "makers", "sign_in", "client", *_PLAIN))
log = logging.getLogger(__name__)
ACCESS_SECONDS = 3600  # An OAuth client must refresh after this.
MAX_TOKENS = 1000
MAX_SIGN_INS = 20  # The owner may have so many, and so may each named token.
_SAVE_USES_SECONDS = 60
_this_request: ContextVar[Serve | None] = ContextVar("this_request", default=None)


class TokenRows:
    """A row counts only under the issuer that wrote it."""

    def __init__(self, state_dir: Path, issuer: str) -> None:
        self._database = Database(state_dir / "tokens.sqlite3", _MIGRATIONS)
        self._revocations = Revocations(self._database, state_dir, "token")
        self._issuer = issuer
        self.of_other_issuers = 0  # So many tokens were ended by `load`.

    def load(self) -> list[tuple[Token, int | None]]:
        """Return each token with its last use, oldest first. This blocks, and is for start-up.

        The rows of an issuer that ours replaces are deleted, so going back revives nothing.
        """
        query = f"SELECT issuer, last_used, {_COLUMNS} FROM tokens ORDER BY rowid"
        revoked = self._revocations.tombstones()
        kept, ended = [], []
        for issuer, last_used, *columns in self._database.read_now(query):
            token = _token_of(columns)
            if issuer == self._issuer and token.id not in revoked:
                kept.append((token, last_used))
            elif token.id in revoked or replaces(self._issuer, issuer):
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
        query = (
            "UPDATE tokens SET access_hash = ?, access_expires = ?, refresh_hash = ?, expires = ? "
            "WHERE id = ?"
        )
        values = (
            token.access_hash,
            token.access_expires,
            token.refresh_hash,
            token.expires,
            token.id,
        )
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
        client=client and Grantee(**json.loads(client)),
        **dict(zip(_PLAIN, plain, strict=True)),
    )


class TokenStore:
    """Answers from memory. A change reaches the disk and the memory even if its caller leaves."""

    def __init__(
        self,
        state_dir: Path,
        owners_token: bytes,
        machine: str,
        clock: Clock,
        *,
        is_made: bool = False,
    ) -> None:
        """`clock` is the wall clock. `is_made` says that the owner's token is of our own making."""
        if owners_token.startswith(tokens.SECRET_PREFIX):  # Client commands read the same variable.
            raise SettingsError(
                "SUPERVISOR_TOKEN holds a named token, which is for clients. Starting with it "
                "would give it every scope and end all other tokens. Set it to the owner's token."
            )
        self.issuer = tokens.issuer_of(owners_token, machine, is_made=is_made)
        self._rows = TokenRows(state_dir, self.issuer)
        self._rotation = Rotation(owners_token)
        self._clock = clock
        self._by_id: dict[str, Token] = {}
        self._by_access: dict[str, Token] = {}
        self._last_used: dict[str, int] = {}
        self._unsaved_uses: dict[str, int] = {}
        self._unsaved_ends: dict[str, list[str]] = {}  # These revokes could not be stored.
        self._listeners: list[Callable[[Collection[str]], None]] = []
        # It is given the sign-ins that are about to end, and the token for which they signed in.
        self.before_sign_out: Callable[[list[str], str | None], Awaitable[None]] | None = None
        self._changing = asyncio.Lock()
        self._open = OpenRequests(self.works, token_ended)
        for token, last_used in self._rows.load():
            self._remember(token)
            if last_used is not None:
                self._last_used[token.id] = last_used

    def get(self, ident: str) -> Token | None:
        """Return the token with this id, unless it has ended."""
        token = self._by_id.get(ident)
        return token if token and token.expires > self._clock() else None

    def works(self, ident: str) -> bool:
        return self.get(ident) is not None

    def live(self) -> list[Token]:
        """Return the tokens that work, oldest first."""
        now = self._clock()
        return [token for token in self._by_id.values() if token.expires > now]

    def last_used(self, ident: str) -> int | None:
        return self._last_used.get(ident)

    def by_access(self, secret: str | bytes) -> Token | None:
        """Return the token that `secret` opens now. The caller checks a grant's audience."""
        token = self._by_access.get(hash_of(secret))
        return token if token and token.access_expires > self._clock() else None

    def by_refresh(self, secret: str) -> Token | None:
        """Return the grant whose refresh secret this is, or once was. `rotate` tells which."""
        family = hash_of(tokens.family_of(secret))
        return next((token for token in self.live() if token.family_hash == family), None)

    async def issue(
        self,
        name: str,
        scopes: Collection[Scope],
        seconds: int,
        maker: Principal,
        *,
        client: Grantee | None = None,
        sign_in: bool = False,
        device: str | None = None,
        replacing: Token | None = None,
    ) -> Issued:
        """Make a token. It has no scope that `maker` lacks, and its life is cut to the maker's.

        With a `client` it is a grant, whose access secret is short-lived and can be refreshed.
        `replacing` is the sign-in that a browser has already. If it is like the new one, it gets
        the new secret and life, so that what was made with it goes on. Else it is signed out.
        """
        for scope in sorted(scopes):
            maker.require(scope, f"Giving out {scope}")
        now = int(self._clock())
        token = Token(
            id=secrets.token_hex(8),
            name=name,
            scopes=frozenset(scopes),
            created=now,
            expires=now + 1 + seconds,
            sign_in=sign_in,
            device=device,
            client=client,
        )
        return await uninterrupted(self._add(token, maker, replacing))

    async def rotate(self, refresh_secret: str) -> Issued | None:
        """Swap both of a grant's secrets for new ones, or return None if this one is no good.

        The previous secret works until its successor is used, since the answer may have been lost.
        At first it gets the same answer again, and later new secrets in place of the unused ones.
        Any other old secret has been copied, and nobody can tell which holder is the thief. So
        presenting one revokes the grant.
        """
        return await uninterrupted(self._rotate(refresh_secret))

    async def revoke(self, ident: str) -> list[Token]:
        """End a token and all that descend from it, with their streams. Return those that ended.

        If the token itself has ended before, this still ends what descends from it.
        """
        return await self._end(ident, self.with_descendants)

    async def sign_out(self, ident: str) -> list[Token]:
        """End a token at its own wish. That is a revoke, unless it is a browser's sign-in.

        The named tokens and grants that were given out in a browser stay when it signs out.
        """
        await self._announce_sign_out(self.ending_at_sign_out(ident))
        return await self._end(ident, self.ending_at_sign_out)

    def on_revoke(self, listener: Callable[[Collection[str]], None]) -> None:
        """Have `listener` told the ids of tokens that end before their time."""
        self._listeners.append(listener)

    def use(self, ident: str, serve: Serve) -> Awaitable[None]:
        """Note a use of the token, and run `serve` for as long as the token works."""
        _this_request.set(serve)
        self._last_used[ident] = self._unsaved_uses[ident] = int(self._clock())
        return self._open.run(ident, serve)

    async def run(self) -> None:
        """Store the times of last use now and then, and once more when this is cancelled."""
        if ended := self._rows.of_other_issuers:  # The log was not set up when they were loaded.
            log.warning("tokens that ended, as SUPERVISOR_TOKEN or the Machine is new: %d", ended)
        try:
            while True:
                await asyncio.sleep(_SAVE_USES_SECONDS)
                await self._save_uses()
        finally:
            await self._save_uses()

    def close(self) -> None:
        self._open.close()
        self._rows.close()

    async def _add(self, token: Token, maker: Principal, replacing: Token | None) -> Issued:
        async with self._changing:
            if maker.token_id is not None:
                token = self._descended(token, maker.token_id)
            if (old := replacing and self.get(replacing.id)) and old.sign_in:
                if (old.scopes, old.makers) == (token.scopes, token.makers):
                    return await self._swap(
                        old, self._with_first_secrets(replace(old, expires=token.expires))
                    )
                if old.id not in token.makers:
                    await self._announce_sign_out([old])
                    await self._remove(old.id, [old])
            if token.sign_in:
                await self._make_room_for_sign_in(token, maker)
            if len(self.live()) >= MAX_TOKENS:
                raise SupervisorError(f"There are {MAX_TOKENS} tokens already. Revoke some.")
            issued = self._with_first_secrets(token)
            expired = [each for each in self._by_id.values() if not self.works(each.id)]
            await self._rows.add(issued.token, [each.id for each in expired])
            for each in expired:
                self._forget(each)
            self._remember(issued.token)
            return issued

    async def _announce_sign_out(self, ending: list[Token]) -> None:
        if self.before_sign_out and ending and ending[0].sign_in:
            await self.before_sign_out([each.id for each in ending], self._holder_of(ending[0]))

    def _descended(self, token: Token, maker_id: str) -> Token:
        if (maker := self.get(maker_id)) is None:
            raise token_ended()
        makers = [*filter(None, map(self.get, maker.makers)), maker]
        # Consent is given in a browser for whoever signed it in, and outlasts that one sign-in.
        limits = [each.expires for each in makers if not (token.client and each.sign_in)]
        expires = min([token.expires, *limits])
        return replace(token, makers=tuple(each.id for each in makers), expires=expires)

    async def _make_room_for_sign_in(self, new: Token, maker: Principal) -> None:
        """End the stalest sign-in of the same holder, but none that may do more than `maker`."""
        holder = self._holder_of(new)
        peers = [each for each in self.live() if each.sign_in and self._holder_of(each) == holder]
        if len(peers) >= MAX_SIGN_INS:
            lesser = [each for each in peers if each.scopes <= maker.scopes]
            stalest = min(lesser, key=lambda each: self._last_used.get(each.id, each.created))
            await self._remove(stalest.id, [stalest])

    def _holder_of(self, sign_in: Token) -> str | None:
        """Return the id of the named token for which a browser signed in, or None for the owner."""
        makers = filter(None, map(self.get, reversed(sign_in.makers)))
        return next((maker.id for maker in makers if not maker.sign_in), None)

    async def _rotate(self, refresh_secret: str) -> Issued | None:
        async with self._changing:
            if (grant := self.by_refresh(refresh_secret)) is None:
                return None
            expires = self._access_expiry(grant)
            if self._rotation.is_previous(refresh_secret, grant):
                seconds_since_refresh = expires - grant.access_expires
                if seconds_since_refresh <= REPEAT_SECONDS:
                    same = self._rotation.next_secrets(refresh_secret, grant.access_expires)
                    return Issued(grant, *same)
            elif grant.refresh_hash != hash_of(refresh_secret):
                await self._remove(grant.id, self.with_descendants(grant.id))
                return None
            issued = _with_secrets(
                grant, expires, *self._rotation.next_secrets(refresh_secret, expires)
            )
            return await self._swap(grant, issued)

    async def _swap(self, old: Token, issued: Issued) -> Issued:
        await self._rows.swap_secrets(issued.token)
        del self._by_access[old.access_hash]
        self._remember(issued.token)
        return issued

    def _with_first_secrets(self, token: Token) -> Issued:
        refresh = tokens.new_refresh_secret() if token.client else None
        return _with_secrets(token, self._access_expiry(token), tokens.new_access_secret(), refresh)

    def _access_expiry(self, token: Token) -> int:
        """Return when an access secret that is given out now would end."""
        if token.client is None:
            return token.expires
        return min(token.expires, int(self._clock()) + ACCESS_SECONDS)

    async def _end(self, ident: str, find: Callable[[str], list[Token]]) -> list[Token]:
        """The request that asks for this is not cut off with others, so that it gets its answer."""

        async def end() -> list[Token]:
            async with self._changing:
                if unsaved := self._unsaved_ends.get(ident):
                    await self._rows.delete(unsaved)
                    del self._unsaved_ends[ident]
                    return []
                if not (ended := find(ident)):
                    raise SupervisorError(
                        "No live token matches that. It is mistyped, has ended already, or is "
                        "another Machine's: see `supervisor token list`. SUPERVISOR_TOKEN itself "
                        "ends only when you change it."
                    )
                await self._remove(ident, ended)
                return ended

        if request := _this_request.get():
            self._open.spare(request)
        return await uninterrupted(end())

    def with_descendants(self, ident: str) -> list[Token]:
        found, ids = [], {ident}
        for token in self.live():  # A maker is older than what it made, so one pass finds all.
            if token.id == ident or not ids.isdisjoint(token.makers):
                found.append(token)
                ids.add(token.id)
        return found

    def ending_at_sign_out(self, ident: str) -> list[Token]:
        """For a sign-in, that is itself and those that it bought for the same holder."""
        if not ((browser := self.get(ident)) and browser.sign_in):
            return self.with_descendants(ident)
        holder, family = self._holder_of(browser), self.with_descendants(ident)
        return [each for each in family if each.sign_in and self._holder_of(each) == holder]

    async def _remove(self, ident: str, ended: list[Token]) -> None:
        """If the disk fails, revoking `ident` once more tries it again."""
        for token in ended:
            self._forget(token)
        self._open.cut_off_ended()
        ids = self._unsaved_ends[ident] = [token.id for token in ended]
        for listener in self._listeners:
            listener(ids)
        await self._rows.delete(ids)
        del self._unsaved_ends[ident]

    def _remember(self, token: Token) -> None:
        self._by_id[token.id] = self._by_access[token.access_hash] = token

    def _forget(self, token: Token) -> None:
        del self._by_id[token.id], self._by_access[token.access_hash]
        self._last_used.pop(token.id, None)

    async def _save_uses(self) -> None:
        uses, self._unsaved_uses = self._unsaved_uses, {}
        if uses:
            with contextlib.suppress(StorageError):  # The times are a convenience, and no more.
                await self._rows.note_uses(uses)


def _with_secrets(token: Token, access_expires: int, access: str, refresh: str | None) -> Issued:
    token = replace(token, access_hash=hash_of(access), access_expires=access_expires)
    if refresh:
        family_hash = hash_of(tokens.family_of(refresh))
        token = replace(token, refresh_hash=hash_of(refresh), family_hash=family_hash)
    return Issued(token, access, refresh)
