"""Questions about unknown hosts, and the answers that still hold."""

import asyncio
import math
from functools import partial
from typing import NamedTuple

from supervisor.journal.events import Origin
from supervisor.journal.questions import ALLOW, DENY, Answer, Question, Questions
from supervisor.runtime.database import Database
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock, Json
from supervisor.settings.network import Host, parse_host

ALWAYS = "always"
MOST_QUESTIONS = 20

_OPTIONS = {ALLOW: "Allow for an hour", DENY: "Deny", ALWAYS: "Always allow"}
# An answer outlasts the connections that waited for it, since their client may have given up, and
# since clients try again by themselves.
_SECONDS = {ALLOW: 3600.0, DENY: 300.0, ALWAYS: math.inf}
_MOST_ALWAYS = 10_000


class Held(NamedTuple):
    option: str
    by: str
    time: float

    @property
    def expires(self) -> float:
        return self.time + _SECONDS[self.option]


class Answers:
    """Only `always` is stored. The other answers end with the supervisor."""

    def __init__(self, file: Database, questions: Questions, ttl: float, wall_clock: Clock) -> None:
        self._file = file
        self._questions = questions
        self._ttl = ttl
        self._wall_clock = wall_clock
        rows = file.read_now("SELECT host, by, time FROM always ORDER BY time")
        self._held = {parse_host(host): Held(ALWAYS, by, time) for host, by, time in rows}
        self._asking: dict[Host, tuple[Question, asyncio.Task[Answer]]] = {}
        self._changing = asyncio.Lock()

    def option_for(self, subject: Host) -> str | None:
        held = self._held.get(subject)
        return held.option if held and self._wall_clock() < held.expires else None

    def ask(self, subject: Host, origin: Origin) -> asyncio.Future[Answer] | None:
        """The answer to the one question about `subject`, or None if too many are open.

        The question stays open if whoever waits for it leaves.
        """
        if subject not in self._asking:
            if len(self._asking) >= MOST_QUESTIONS:
                return None
            question = self._question(subject, origin)
            self._asking[subject] = question, asyncio.create_task(self._ask(question, subject))
        question, answer = self._asking[subject]
        self._questions.note_waiting(question.id)
        return asyncio.shield(answer)

    def report(self) -> list[Json]:
        self._drop_expired()
        return [
            {
                **{"host": str(host), "source": held.option, "allowed": held.option != DENY},
                **{"by": held.by, "answeredAt": timestamp(held.time)},
                "expiresAt": None if held.option == ALWAYS else timestamp(held.expires),
            }
            for host, held in self._held.items()
        ]

    async def revoke(self, subject: Host) -> bool:
        """Return whether an answer held. Raises `StorageError`, and then it still holds."""
        async with self._changing:
            if (option := self.option_for(subject)) == ALWAYS:
                await self._write("DELETE FROM always WHERE host = ?", str(subject))
            self._held.pop(subject, None)
            return option is not None

    def close(self) -> None:
        for _, task in self._asking.values():
            task.cancel()

    def _question(self, subject: Host, origin: Origin) -> Question:
        ports = "ports 80 and 443" if subject.port is None else f"port {subject.port}"
        return Question(
            kind="host",
            title=f"Connect to {subject}",
            detail=f"The agent wants to connect to {subject.name}. Allowing that opens its "
            f"{ports}, and the agent can then send it anything that it can read.",
            expires=self._wall_clock() + self._ttl,
            options=_OPTIONS,
            origin=origin,
        )

    async def _ask(self, question: Question, subject: Host) -> Answer:
        try:
            decide = partial(self._decide, question, subject)
            return await asyncio.shield(await self._questions.put(question, decide))
        finally:
            del self._asking[subject]

    async def _decide(self, question: Question, subject: Host, answer: Answer) -> None:
        """If this raises, the question stays open for another answer."""
        held = Held(str(answer.option), str(answer.by), self._wall_clock())
        async with self._changing:
            if question not in self._questions.pending():
                raise SupervisorError(f"The question {question.id} has just been settled.")
            self._drop_expired()
            if held.option == ALWAYS:
                if len(self._held) >= _MOST_ALWAYS:
                    raise SupervisorError(f"{_MOST_ALWAYS} hosts are remembered. Revoke some.")
                query = "INSERT OR REPLACE INTO always VALUES (?, ?, ?)"
                await self._write(query, str(subject), held.by, held.time)
            self._held[subject] = held
            self._questions.settle(question.id, answer)

    async def _write(self, query: str, *values: object) -> None:
        await self._file.write(lambda file: file.execute(query, values).rowcount, durable=True)

    def _drop_expired(self) -> None:
        now = self._wall_clock()
        self._held = {host: held for host, held in self._held.items() if now < held.expires}
