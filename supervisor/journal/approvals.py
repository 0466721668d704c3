"""Questions that outlast their asker and a restart. A yes lets one exact action through, once."""

import asyncio
import contextlib
import logging
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from supervisor.journal.events import Origin
from supervisor.journal.log import EventLog
from supervisor.journal.questions import Answer, Question, Questions
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.settings.model import GatewaySettings

log = logging.getLogger(__name__)

KIND = "tool_call"

_FORGET_SECONDS = 30.0


class TooManyApprovals(SupervisorError):
    pass


class Approval(NamedTuple):
    key: str  # The same for the same action, and for no other.
    subject: str  # The tool.
    trace: str
    conversation: str | None
    interaction: int | None
    id: str = ""
    state: str = "open"  # Or `allowed`, or `denied`.
    expires: float = 0.0

    @property
    def origin(self) -> Origin:
        return Origin(self.conversation, self.interaction)


_COLUMNS = ", ".join(Approval._fields)
_INSERT = f"INSERT INTO approvals ({_COLUMNS}, detail) VALUES (?{', ?' * len(Approval._fields)})"


class Approvals:
    """A change goes on if its caller leaves. Everything here raises `StorageError`."""

    def __init__(self, events: EventLog, questions: Questions, settings: GatewaySettings) -> None:
        # These hear of each answer, once it is stored.
        self.listeners: list[Callable[[Approval], Awaitable[None]]] = []
        self._log = events
        self._questions = questions
        self._settings = settings
        self._changing = asyncio.Lock()
        self._is_scrub_due = False

    async def restore(self) -> None:
        """Put those that were open at the last exit back in the inbox."""
        query = f"SELECT {_COLUMNS}, detail FROM approvals WHERE state = 'open' ORDER BY expires"
        for *fields, detail in await self._log.database.read(query):
            self._show(Approval(*fields), detail)

    async def run(self) -> None:
        """Erase what has expired, until this is cancelled."""
        while True:
            await asyncio.sleep(min(self._settings.approval_ttl, _FORGET_SECONDS))
            with contextlib.suppress(StorageError):
                await self.forget_expired()

    async def claim(self, wanted: Approval, detail: str) -> Approval:
        """Use up this action's approval, or else return its denial or its question.

        If there is neither, the question is put, or `TooManyApprovals` is raised.
        """
        now = self._log.wall_clock()
        self._questions.pending()  # This closes one that has just expired, before it is replaced.
        new = wanted._replace(id=secrets.token_hex(6), expires=now + self._settings.approval_ttl)
        record_question = self._questions.event_for(_question(new, detail))

        def claim(database: sqlite3.Connection) -> Approval | None:
            query = f"SELECT {_COLUMNS} FROM approvals WHERE key = ? AND expires > ?"
            if row := database.execute(query, [new.key, now]).fetchone():
                database.execute(
                    "DELETE FROM approvals WHERE key = ? AND state = 'allowed'", row[:1]
                )
                return Approval(*row)
            query = "SELECT count(*) FROM approvals WHERE state = 'open' AND expires > ?"
            if database.execute(query, [now]).fetchone()[0] >= self._settings.pending_approvals:
                return None
            database.execute("DELETE FROM approvals WHERE key = ?", [new.key])
            database.execute(_INSERT, (*new, detail))
            record_question(database)
            return new

        async def claim_and_show() -> Approval | None:
            async with self._changing:
                if (found := await self._log.commit(claim)) is new:
                    self._show(new, detail)
                return found

        if (found := await uninterrupted(claim_and_show())) is None:
            raise TooManyApprovals(
                f"{self._settings.pending_approvals} calls wait for the operator already "
                "([gateway] pending_approvals)."
            )
        return found

    async def give_back(self, used: Approval) -> None:
        """For an action that never happened. It serves the same one if that has asked meanwhile."""
        statement = (
            f"{_INSERT} ON CONFLICT (key) DO UPDATE SET state = 'allowed', detail = NULL, "
            "expires = excluded.expires WHERE state = 'open' RETURNING id"
        )
        answer = Answer("allowed", "allow", by="an earlier approval")
        await uninterrupted(self._change(statement, (*used, None), answer))

    async def take_back(self, ident: str, by: str) -> bool:
        """Deny what was allowed and is not yet used. Returns False if there is no such approval."""
        return await uninterrupted(self._decide(ident, "allowed", Answer("denied", "deny", by=by)))

    async def withdraw(self, origin: Origin) -> None:
        """Close an interaction's questions. Unlike after a denial, the same may be asked again."""
        statement = (
            "DELETE FROM approvals WHERE state = 'open' AND conversation = ? AND interaction = ? "
            "RETURNING id"
        )
        closed = Answer("closed", reason="Its interaction was stopped.")
        await uninterrupted(self._change(statement, origin, closed))

    async def forget_expired(self) -> None:
        now, database = self._log.wall_clock(), self._log.database
        if await database.read("SELECT 1 FROM approvals WHERE expires <= ? LIMIT 1", now):
            statement = "DELETE FROM approvals WHERE expires <= ? RETURNING id"
            await self._change(statement, (now,), Answer("expired"))
        elif self._is_scrub_due:
            await self._scrub()

    def _show(self, approval: Approval, detail: str) -> None:
        def forget(database: sqlite3.Connection) -> bool:
            statement = "DELETE FROM approvals WHERE id = ? AND state = 'open'"
            was_open = bool(database.execute(statement, [approval.id]).rowcount)
            self._is_scrub_due |= was_open
            return was_open

        decide = partial(self._answer, approval.id)
        self._questions.show_kept(_question(approval, detail), decide, forget)

    async def _answer(self, ident: str, answer: Answer) -> None:
        if not await self._decide(ident, "open", answer):
            raise SupervisorError(f"The question {ident} waits no longer.")

    async def _decide(self, ident: str, state: str, answer: Answer) -> bool:
        now = self._log.wall_clock()
        statement = (
            "UPDATE approvals SET state = ?, expires = ?, detail = NULL "
            f"WHERE id = ? AND state = ? AND expires > ? RETURNING id, {_COLUMNS}"
        )
        values = answer.state, now + self._settings.approval_ttl, ident, state, now
        rows = await self._store(statement, values, answer)
        for _, *fields in rows:  # They hear of it before whoever waits for the answer goes on.
            for listener in self.listeners:
                await listener(Approval(*fields))
        await self._scrub()
        return bool(rows)

    async def _change(self, statement: str, values: tuple[object, ...], answer: Answer) -> None:
        await self._store(statement, values, answer)
        await self._scrub()

    async def _store(self, statement: str, values: tuple[object, ...], answer: Answer) -> list[Any]:
        """Run a statement that returns ids, and end those questions with `answer`."""

        def change(database: sqlite3.Connection) -> list[Any]:
            query = "SELECT id, conversation, interaction FROM approvals WHERE state = 'open'"
            origins = {ident: Origin(*origin) for ident, *origin in database.execute(query)}
            changed = database.execute(statement, values).fetchall()
            for ident in (row[0] for row in changed if row[0] in origins):
                self._questions.event_for_answer(ident, origins[ident], answer)(database)
            return changed

        async with self._changing:
            rows = await self._log.commit(change)
            for ident, *_ in rows:
                self._questions.settle(ident, answer)
        return rows

    async def _scrub(self) -> None:
        """The change has taken effect, so a failure here is left for `forget_expired` to mend."""
        try:
            await self._log.database.scrub()
            self._is_scrub_due = False
        except StorageError as error:
            log.warning("a call's arguments are not yet erased from the disk: %s", error)
            self._is_scrub_due = True


def _question(approval: Approval, detail: str) -> Question:
    title, origin = f"Call {approval.subject}", approval.origin
    return Question(
        KIND, title, detail, approval.expires, origin=origin, private=True, id=approval.id
    )
