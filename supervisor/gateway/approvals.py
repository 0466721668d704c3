"""Calls that wait for the operator. An approval lets one exact call through, once."""

import hashlib
import json
import logging
import secrets
import sqlite3
from collections.abc import Container
from typing import NamedTuple

from supervisor.gateway.refusal import Refusal
from supervisor.gateway.screening import Capability
from supervisor.gateway.store import Store
from supervisor.gateway.trace import Trace, TraceDraft
from supervisor.runtime import bulk
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock, Json
from supervisor.settings.model import GatewaySettings

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 1024 * 1024


class Claim(NamedTuple):
    """An approval that a call has used up, with all that it takes to give it back."""

    id: str
    capability: str
    call: str  # The hash of the tool and its arguments.
    expires: float
    trace: str
    reason: str | None


class Review(NamedTuple):
    id: str
    title: str
    detail: str
    expires: float


class Approvals:
    def __init__(
        self, store: Store, trace: Trace, settings: GatewaySettings, wall_clock: Clock
    ) -> None:
        self._store = store
        self._trace = trace
        self._settings = settings
        self._wall_clock = wall_clock
        self._is_scrub_due = False

    def claim(
        self,
        database: sqlite3.Connection,
        tool: Capability,
        arguments: Json,
        draft: TraceDraft,
        reason: str | None,
    ) -> Claim | Refusal:
        """Within a transaction, use up this call's approval, or ask the operator for one."""
        compact = bulk.encode(arguments)
        if len(compact) > _MOST_CHARACTERS:
            return _too_large_to_review()
        text = json.dumps(json.loads(compact), sort_keys=True)
        call = hashlib.sha256(f"{tool.id}\n{tool.fingerprint}\n{text}".encode()).hexdigest()
        now = self._wall_clock()
        database.execute("DELETE FROM approvals WHERE expires <= ?", [now])
        found = database.execute("SELECT id, state FROM approvals WHERE call = ?", [call])
        ident, state = found.fetchone() or (secrets.token_hex(6), None)
        if state == "approved":
            query = f"SELECT {', '.join(Claim._fields)} FROM approvals WHERE id = ?"
            claim = Claim(*database.execute(query, [ident]).fetchone())
            database.execute("DELETE FROM approvals WHERE id = ?", [ident])
            return claim
        if state == "denied":
            return Refusal("authorization", "denied", "The operator has denied this call.")
        if state is None:
            if refusal := self._no_room(database, text):
                return refusal
            expires = now + self._settings.approval_ttl
            row = (ident, tool.id, call, expires, draft.id, reason, text)
            database.execute("INSERT INTO approvals VALUES (?, ?, ?, 'pending', ?, ?, ?, ?)", row)
        message = (
            f"This call waits for the operator to run `supervisor approve {ident}`. "
            "Then make it again, with the same arguments."
        )
        return Refusal("authorization", "approval_required", message, approval=ident)

    def restore(self, database: sqlite3.Connection, claim: Claim) -> None:
        """Within a transaction, give back the approval of a call that was never sent.

        If the same call has asked again meanwhile, its request is approved. A denial stands.
        """
        database.execute(
            "INSERT INTO approvals VALUES (?, ?, ?, 'approved', ?, ?, ?, NULL) "
            "ON CONFLICT (call) DO UPDATE SET state = 'approved', expires = excluded.expires, "
            "arguments = NULL WHERE state = 'pending'",
            claim,
        )

    async def pending(self) -> list[Json]:
        def read(database: sqlite3.Connection) -> list[Json]:
            rows = database.execute(
                "SELECT id, capability, trace, reason, arguments, expires FROM approvals "
                "WHERE state = 'pending' AND expires > ? ORDER BY expires",
                [self._wall_clock()],
            )
            keys = ("id", "capability", "traceId", "reason")
            return [
                dict(zip(keys, fields, strict=True))
                | {"arguments": json.loads(arguments), "expiresAt": timestamp(expires)}
                for *fields, arguments, expires in rows
            ]

        return await self._store.inspect(read, [])

    async def for_review(self, known: Container[str]) -> tuple[set[str], list[Review]]:
        """The ids of all calls that wait, and those calls that are not `known`, for a person."""

        def read(database: sqlite3.Connection) -> tuple[set[str], list[Review]]:
            query = (
                "SELECT id FROM approvals WHERE state = 'pending' AND expires > ? ORDER BY expires"
            )
            waiting = [ident for (ident,) in database.execute(query, [self._wall_clock()])]
            return set(waiting), [_review(database, each) for each in waiting if each not in known]

        return await self._store.inspect(read, (set(), []))

    async def decide(self, ident: str, state: str) -> Json:
        """`state` is `approved` or `denied`. A denial also takes back an unused approval."""

        def decide(database: sqlite3.Connection) -> Json:
            now = self._wall_clock()
            row = database.execute(
                "SELECT capability, trace FROM approvals WHERE id = ? AND expires > ? "
                "AND (state = 'pending' OR ? = 'denied')",
                (ident, now, state),
            ).fetchone()
            if row is None:
                raise SupervisorError("No call waits under that id. See `supervisor approvals`.")
            database.execute(
                "UPDATE approvals SET state = ?, expires = ?, arguments = NULL WHERE id = ?",
                (state, now + self._settings.approval_ttl, ident),
            )
            draft = TraceDraft(*row)
            draft.add("authorization", state, approvalId=ident)
            self._trace.insert(database, draft, persistent=True)
            return {"id": ident, "capability": row[0], "state": state}

        decided = await self._store.write(decide, durable=True)
        await self._scrub_now_or_later()
        return decided

    async def withdraw(self, ident: str) -> None:
        """Forget a call that waits. Unlike after a denial, the same call may ask again."""
        query = "DELETE FROM approvals WHERE id = ? AND state = 'pending'"
        await self._store.write(lambda db: db.execute(query, [ident]).rowcount, durable=True)
        await self._scrub_now_or_later()

    async def forget_expired(self) -> None:
        now = self._wall_clock()
        if await self._store.read("SELECT 1 FROM approvals WHERE expires <= ? LIMIT 1", now):
            query = "DELETE FROM approvals WHERE expires <= ?"
            await self._store.write(lambda db: db.execute(query, [now]).rowcount, durable=True)
            self._is_scrub_due = True
        if self._is_scrub_due:
            await self._store.scrub()
            self._is_scrub_due = False

    async def _scrub_now_or_later(self) -> None:
        """The change has taken effect, so a failure here is left for `forget_expired` to mend."""
        try:
            await self._store.scrub()
        except StorageError as error:
            log.warning("a call's arguments are not yet erased from the disk: %s", error)
            self._is_scrub_due = True

    def _no_room(self, database: sqlite3.Connection, arguments: str) -> Refusal | None:
        if len(arguments) > _MOST_CHARACTERS:
            return _too_large_to_review()
        (count,) = database.execute(
            "SELECT count(*) FROM approvals WHERE state = 'pending'"
        ).fetchone()
        if count >= self._settings.pending_approvals:
            message = f"{count} calls wait for the operator already ([gateway] pending_approvals)."
            return Refusal("authorization", "too_many_approvals", message)
        return None


def _review(database: sqlite3.Connection, ident: str) -> Review:
    query = "SELECT capability, reason, arguments, expires FROM approvals WHERE id = ?"
    capability, reason, arguments, expires = database.execute(query, [ident]).fetchone()
    detail = json.dumps(json.loads(arguments), indent=2, ensure_ascii=False)
    stated = f"\n\nThe agent's reason: {reason}" if reason else ""
    return Review(ident, f"Call {capability}", detail + stated, expires)


def _too_large_to_review() -> Refusal:
    message = f"Arguments over {_MOST_CHARACTERS} characters cannot be put up for review."
    return Refusal("authorization", "too_large_to_review", message)
