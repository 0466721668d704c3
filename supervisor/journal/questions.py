"""The one inbox for all that waits for a person's answer."""

import asyncio
import contextlib
import secrets
import sqlite3
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from supervisor.journal import forms
from supervisor.journal.events import NOWHERE, Kind, Origin, insert_event
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.tasks import Signal, uninterrupted, unobserved
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Json

ALLOW, DENY = "allow", "deny"
ALLOW_OR_DENY = {ALLOW: "Allow", DENY: "Deny"}

_MOST_OPEN = 200  # Those that outlive their asker have a limit of their own.
_MOST_REMEMBERED = 1000
_AUTOMATIC_CHARACTERS = 2000  # The tool call's update has all of it.


@dataclass(frozen=True)
class Question:
    kind: str  # `permission`, `input`, `tool_call` or `host`.
    title: str
    detail: str  # Exactly what will happen: the command, the diff or the arguments.
    expires: float  # In seconds since 1970.
    options: dict[str, str] = field(default_factory=ALLOW_OR_DENY.copy)  # Labels, by id.
    origin: Origin = NOWHERE
    schema: Json | None = None  # The form that an `input` asks to have filled in.
    private: bool = False  # If so, the detail is shown while it is open, and is never stored here.
    id: str = field(default_factory=lambda: secrets.token_hex(6))

    def as_json(self) -> Json:
        return {
            **{"id": self.id, "kind": self.kind, "title": self.title, "detail": self.detail},
            "options": [{"id": ident, "label": label} for ident, label in self.options.items()],
            **({} if self.schema is None else {"schema": self.schema}),
            **self.origin.as_json(),
            "expiresAt": timestamp(self.expires),
        }


class Answer(NamedTuple):
    state: str  # `allowed`, `denied`, `answered`, `expired` or `closed`.
    option: str | None = None
    content: Json | None = None
    by: str | None = None
    reason: str | None = None  # Why it was closed.

    @classmethod
    def choosing(cls, option: str, by: str) -> "Answer":
        """The answer to a question of any kind but `input`."""
        allows = option == ALLOW or option.startswith("always")
        return cls("allowed" if allows else "denied", option, by=by)


# Makes an answer take effect where its question is kept, and then calls `Questions.settle`.
Decide = Callable[[Answer], Awaitable[object]]

_Write = Callable[[sqlite3.Connection], None]


class _Open(NamedTuple):
    question: Question
    answer: asyncio.Future[Answer]
    timer: asyncio.TimerHandle
    decide: Decide | None


class Questions:
    def __init__(self, log: EventLog) -> None:
        self.changed = Signal()
        # These hear of a question when it is opened, and whenever something else waits for it.
        self.listeners: list[Callable[[Question, asyncio.Future[Answer]], None]] = []
        self._log = log
        self._open: dict[str, _Open] = {}
        self._deciding: set[str] = set()  # Their first answers are on the way to a disk.
        self._ended: dict[str, Answer] = {}
        self._storing: asyncio.Future[None] | None = None  # The newest question's write.
        self._unstored: deque[_Write] = deque(maxlen=_MOST_OPEN)  # The disk had no room for these.
        rows = log.database.read_now("SELECT * FROM open_questions")
        self._left_open = {ident: (kind, Origin(*origin)) for ident, kind, *origin in rows}

    def pending(self) -> list[Question]:
        """The open questions, oldest first."""
        return [entry.question for entry in self._open.values()]

    async def listed(self) -> list[Json]:
        """The open questions for a client, once they are stored, so that a crash forgets none."""
        pending = self.pending()
        if self._storing and not self._storing.done():
            await asyncio.wait([self._storing])
        return [self.shown(question) for question in pending if question.id in self._open]

    def shown(self, question: Question) -> Json:
        """A question as clients get it, without the secrets that its event hides."""
        without_secrets: Json = self._log.redactor.json(question.as_json())
        return without_secrets

    async def ask(self, question: Question) -> Answer:
        """Wait for the answer. If this is cancelled, the question is closed with that message."""
        if sum(entry.decide is None for entry in self._open.values()) >= _MOST_OPEN:
            return Answer("closed", reason=f"{_MOST_OPEN} questions are open already.")
        try:
            return await asyncio.shield(await self.put(question))
        except asyncio.CancelledError as cancellation:
            reason = str(cancellation) or "Whoever asked has gone."
            self.settle(question.id, Answer("closed", reason=reason))
            raise

    async def put(self, question: Question, decide: Decide | None = None) -> asyncio.Future[Answer]:
        """Open a question unless it is open, and return the future of its answer, which is shared.

        With `decide`, the question is kept elsewhere, and may be put again after a restart.
        """
        if entry := self._open.get(question.id):
            return entry.answer
        loop = asyncio.get_running_loop()
        seconds = question.expires - self._log.wall_clock()
        timer = loop.call_later(seconds, self.settle, question.id, Answer("expired"))
        self._open[question.id] = entry = _Open(question, loop.create_future(), timer, decide)
        self.note_waiting(question.id)
        # On a full disk the question can still be listed and answered.
        with contextlib.suppress(StorageError):
            if self._left_open.pop(question.id, None) is None:
                self._storing = unobserved(self._record_question(question))
                await asyncio.shield(self._storing)
        self.changed.fire()
        return entry.answer

    def note_waiting(self, ident: str) -> None:
        if entry := self._open.get(ident):
            for listener in self.listeners:
                listener(entry.question, entry.answer)

    async def answer_to(self, ident: str) -> Answer | None:
        """Wait for the answer to a question that was put. None if no such question is known."""
        self.note_waiting(ident)
        entry = self._open.get(ident)
        return await asyncio.shield(entry.answer) if entry else self._ended.get(ident)

    def record(self, question: Question, answer: Answer) -> None:
        """Log a question that a setting has answered, and that nobody was asked."""
        start = self._log.redactor.head(question.detail[:_AUTOMATIC_CHARACTERS])
        data = {**question.as_json(), "detail": start, "automatic": True}
        self._log.add(question.origin, Kind.QUESTION, data)
        self._log.add(question.origin, Kind.ANSWER, _answer_data(question.id, answer))

    async def answer(self, ident: str, option: str | None, content: Json | None, by: str) -> Answer:
        """The first answer wins. Raises `SupervisorError` for any other, and for a wrong one."""
        if (entry := self._open.get(ident)) is None:
            raise SupervisorError(self._why_not_open(ident))
        answer = _checked(entry.question, option, content, by)
        if ident in self._deciding:
            raise SupervisorError(f"The question {ident} was already answered, a moment ago.")
        if entry.decide:
            self._deciding.add(ident)
            try:
                await uninterrupted(entry.decide(answer))
            finally:
                self._deciding.discard(ident)
        else:
            self.settle(ident, answer)
        with contextlib.suppress(StorageError):  # Changes are stored in order, the answer first.
            await self._log.commit(lambda database: None)
        return answer

    def settle(self, ident: str, answer: Answer) -> None:
        """End a question, unless it has ended already."""
        if entry := self._open.pop(ident, None):
            entry.timer.cancel()
            entry.answer.set_result(answer)
            self._record_answer(ident, entry.question.origin, answer, entry.question)

    def origin_before_restart(self, ident: str) -> Origin:
        return self._left_open.get(ident, ("", NOWHERE))[1]

    def close_left_open(self, *kinds: str) -> None:
        """Close those of these kinds that were open at the last exit, and were not put again."""
        for ident, (kind, origin) in list(self._left_open.items()):
            if kind in kinds:
                del self._left_open[ident]
                reason = "The supervisor stopped while it was open."
                self._record_answer(ident, origin, Answer("closed", reason=reason))

    async def catch_up(self) -> None:
        """Store the answers that are only in memory, as far as the disk now allows."""
        writes = [self._keep_trying(self._unstored.popleft()) for _ in range(len(self._unstored))]
        if writes:
            await asyncio.wait(writes)

    def _event_data(self, question: Question) -> bytes:
        return self._log.encode(question.as_json() | ({"detail": ""} if question.private else {}))

    def _record_question(self, question: Question) -> asyncio.Future[None]:
        now, data = self._log.wall_clock(), self._event_data(question)

        def record(database: sqlite3.Connection) -> None:
            row = (question.id, question.kind, *question.origin)
            database.execute("INSERT OR REPLACE INTO open_questions VALUES (?, ?, ?, ?)", row)
            insert_event(database, now, question.origin, Kind.QUESTION, data)

        return self._log.commit(record)

    def _record_answer(
        self, ident: str, origin: Origin, answer: Answer, question: Question | None = None
    ) -> None:
        now, data = self._log.wall_clock(), self._log.encode(_answer_data(ident, answer))

        def record(database: sqlite3.Connection) -> None:
            stored = database.execute("DELETE FROM open_questions WHERE id = ?", [ident]).rowcount
            if question and not stored:  # The disk was full when it was asked.
                insert_event(database, now, origin, Kind.QUESTION, self._event_data(question))
            insert_event(database, now, origin, Kind.ANSWER, data)

        self._keep_trying(record)
        self._ended[ident] = answer._replace(content=None)
        if len(self._ended) > _MOST_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        self.changed.fire()

    def _keep_trying(self, write: _Write) -> asyncio.Future[None]:
        def keep_if_refused(stored: asyncio.Future[None]) -> None:
            if not stored.cancelled() and isinstance(stored.exception(), StorageError):
                self._unstored.append(write)

        stored = self._log.commit(write)
        stored.add_done_callback(keep_if_refused)
        return stored

    def _why_not_open(self, ident: str) -> str:
        match self._ended.get(ident):
            case None:
                return f"No open question has the id {ident[:100]!r}. See `supervisor questions`."
            case Answer(state="expired"):
                return f"The question {ident} has expired, which counts as a denial."
            case Answer(state="closed", reason=reason):
                return f"The question {ident} was closed. {reason}"
            case answer:
                return f"The question {ident} was already {answer.state}, by {answer.by}."


def _checked(question: Question, option: str | None, content: Json | None, by: str) -> Answer:
    options = ", ".join(question.options)
    if content is not None and question.schema is None:
        raise SupervisorError(f"This question takes no content, but an option: {options}.")
    if (option is None) == (content is None):
        raise SupervisorError(f"Give either an option ({options}) or, for an input, content.")
    if option is not None and option not in question.options:
        raise SupervisorError(f"Unknown option {option[:100]!r}. The options are: {options}.")
    if question.schema is None:
        return Answer.choosing(str(option), by)
    if option == forms.DECLINE:
        return Answer("denied", option, by=by)
    filled = forms.choose(question.schema, option) if option is not None else content or {}
    forms.check(question.schema, filled)
    return Answer("answered", option, filled, by)


def _answer_data(ident: str, answer: Answer) -> Json:
    return {"id": ident} | {k: v for k, v in answer._asdict().items() if v is not None}
