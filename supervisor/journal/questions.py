"""The one inbox for all that waits for a person's answer."""

import asyncio
import contextlib
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from supervisor.journal import forms
from supervisor.journal.events import NOWHERE, Kind, Origin, insert_event
from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.tasks import Signal, uninterrupted, unobserved
from supervisor.runtime.types import Json, timestamp

ALLOW, DENY = "allow", "deny"
ALLOW_OR_DENY = {ALLOW: "Allow", DENY: "Deny"}

_MAX_OPEN = 200  # Those that outlive their asker have a limit of their own.
_MAX_REMEMBERED = 1000
_CLOCK_CHECK_SECONDS = 5.0
_AUTOMATIC_CHARACTERS = 2000  # The tool call's update has all of it.


@dataclass(frozen=True)
class Question:
    kind: str  # `permission`, `input`, `tool_call`, `host` or `publish`.
    title: str
    detail: str  # Exactly what will happen: the command, the diff or the arguments.
    expires: float  # In seconds since 1970.
    options: dict[str, str] = field(default_factory=ALLOW_OR_DENY.copy)  # Labels, by id.
    origin: Origin = NOWHERE
    schema: Json | None = None  # The form that an `input` asks to have filled in.
    private: bool = False  # If so, the detail is shown while it is open, and is in no event.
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
    reason: str | None = None  # Why it was closed, or the words that came with a denial.

    @classmethod
    def choosing(cls, option: str, by: str) -> "Answer":
        """The answer to a question of any kind but `input`."""
        allows = option.startswith((ALLOW, "always"))
        return cls("allowed" if allows else "denied", option, by=by)


# Makes an answer take effect where its question is kept, and then calls `Questions.settle`.
Decide = Callable[[Answer], Awaitable[object]]

_Write = Callable[[sqlite3.Connection], None]
# Deletes a question where its owner keeps it, and returns False if it has been answered there.
_Forget = Callable[[sqlite3.Connection], bool]


class _Open(NamedTuple):
    question: Question
    answer: asyncio.Future[Answer]
    decide: Decide | None
    forget: _Forget | None


class Questions:
    def __init__(self, log: EventLog) -> None:
        self.changed = Signal()
        # It hears of a denial's reason before whoever asked hears of the denial.
        self.on_reason: Callable[[Question, str], None] = lambda question, reason: None
        self._log = log
        self._open: dict[str, _Open] = {}
        self._deciding: set[str] = set()  # Their first answers are on the way to a disk.
        self._timer: asyncio.TimerHandle | None = None
        self._ended: dict[str, Answer] = {}
        self._storing: asyncio.Future[None] | None = None  # The newest question's write.
        # These have ended, and are still open on disk.
        self._abandoned = {
            ident: (Origin(*origin), "The supervisor stopped while it was open.")
            for ident, _, *origin in log.database.read_now("SELECT * FROM open_questions")
        }

    def pending(self) -> list[Question]:
        """The open questions, oldest first."""
        self._expire()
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
        if sum(entry.decide is None for entry in self._open.values()) >= _MAX_OPEN:
            return Answer("closed", reason=f"{_MAX_OPEN} questions are open already.")
        try:
            return await asyncio.shield(await self.put(question))
        except asyncio.CancelledError as cancellation:
            reason = str(cancellation) or "Whoever asked has gone."
            self.settle(question.id, Answer("closed", reason=reason))
            raise

    async def put(self, question: Question, decide: Decide | None = None) -> asyncio.Future[Answer]:
        """Open a question, and return the future of its answer, which is shared."""
        answer = self._open_it(question, decide, None)
        record_event = self.event_for(question)

        def record(database: sqlite3.Connection) -> None:
            row = (question.id, question.kind, *question.origin)
            database.execute("INSERT OR REPLACE INTO open_questions VALUES (?, ?, ?, ?)", row)
            record_event(database)

        # On a full disk the question can still be listed and answered.
        with contextlib.suppress(StorageError):
            self._storing = unobserved(self._log.commit(record))
            await asyncio.shield(self._storing)
        self.changed.fire()
        return answer

    def show_kept(self, question: Question, decide: Decide, forget: _Forget) -> None:
        """Open a question that its owner has stored, with the event from `event_for`.

        The owner stores an answer together with the event from `event_for_answer`.
        """
        self._open_it(question, decide, forget)
        self.changed.fire()

    def event_for(self, question: Question) -> _Write:
        now, hidden = self._log.wall_clock(), {"detail": ""} if question.private else {}
        data = self._log.encode(question.as_json() | hidden)
        return lambda database: insert_event(database, now, question.origin, Kind.QUESTION, data)

    def event_for_answer(self, ident: str, origin: Origin, answer: Answer) -> _Write:
        now, data = self._log.wall_clock(), self._log.encode(_answer_data(ident, answer))
        return lambda database: insert_event(database, now, origin, Kind.ANSWER, data)

    def _open_it(
        self, question: Question, decide: Decide | None, forget: _Forget | None
    ) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._open[question.id] = _Open(question, answer, decide, forget)
        self._set_timer()
        return answer

    async def answer_to(self, ident: str) -> Answer | None:
        """Wait for the answer to a question that was put. None if no such question is known."""
        entry = self._open.get(ident)
        return await asyncio.shield(entry.answer) if entry else self._ended.get(ident)

    def record(self, question: Question, answer: Answer) -> None:
        """Log a question that a setting has answered, and that nobody was asked."""
        start = self._log.redactor.head(question.detail[:_AUTOMATIC_CHARACTERS])
        data = {**question.as_json(), "detail": start, "automatic": True}
        self._log.add(question.origin, Kind.QUESTION, data)
        self._log.add(question.origin, Kind.ANSWER, _answer_data(question.id, answer))

    async def answer(
        self,
        ident: str,
        option: str | None,
        content: Json | None,
        by: str,
        reason: str | None = None,
    ) -> Answer:
        """The first answer wins. Raises `SupervisorError` for any other, and for a wrong one."""
        self._expire()
        if (entry := self._open.get(ident)) is None:
            raise SupervisorError(self._why_not_open(ident))
        answer = _checked(entry.question, option, content, by)._replace(reason=reason)
        if reason and answer.state != "denied":
            raise SupervisorError(
                "A reason goes with a denial. To allow it and say more, answer without one, and "
                "steer the task."
            )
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
            if answer.state == "denied" and answer.reason:
                self.on_reason(entry.question, answer.reason)
            entry.answer.set_result(answer)
            asked = None if entry.forget else self.event_for(entry.question)
            self._record_answer(ident, entry.question.origin, answer, asked, entry.forget)

    async def close_abandoned(self) -> None:
        """Raises `StorageError`."""
        for ident, (origin, reason) in list(self._abandoned.items()):
            del self._abandoned[ident]
            await self._record_answer(ident, origin, Answer("closed", reason=reason))

    def _expire(self) -> None:
        """This goes by the wall clock, since timers stand still while a laptop sleeps."""
        now = self._log.wall_clock()
        for ident in [ident for ident, each in self._open.items() if each.question.expires <= now]:
            self.settle(ident, Answer("expired"))

    def _set_timer(self) -> None:
        def ring() -> None:
            self._expire()
            self._set_timer()

        if self._timer:
            self._timer.cancel()
        if self._open:
            first = min(each.question.expires for each in self._open.values())
            seconds = min(first - self._log.wall_clock(), _CLOCK_CHECK_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, ring)

    def _record_answer(
        self,
        ident: str,
        origin: Origin,
        answer: Answer,
        asked: _Write | None = None,
        forget: _Forget | None = None,
    ) -> asyncio.Future[None]:
        answered = self.event_for_answer(ident, origin, answer)

        def record(database: sqlite3.Connection) -> None:
            stored = database.execute("DELETE FROM open_questions WHERE id = ?", [ident]).rowcount
            if asked and not stored:  # It could not be stored when it was asked.
                asked(database)
            if forget is None or forget(database):
                answered(database)

        def note_failure(stored: asyncio.Future[None]) -> None:
            if not stored.cancelled() and stored.exception() and len(self._abandoned) < _MAX_OPEN:
                lost = f"It was {answer.state}, and that could not be stored."
                self._abandoned[ident] = origin, answer.reason or lost

        stored = unobserved(self._log.commit(record))
        if forget is None:  # A kept one is still there to be closed later.
            stored.add_done_callback(note_failure)
        self._ended.setdefault(ident, answer._replace(content=None))
        if len(self._ended) > _MAX_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        self.changed.fire()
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
