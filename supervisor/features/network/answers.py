"""Questions about unknown hosts, and the answers that still hold."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from supervisor.journal.events import Origin
from supervisor.journal.questions import ALLOW, DENY, Answer, Question, Questions
from supervisor.runtime.database import Database, amend
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Clock, Json, timestamp
from supervisor.settings.network import Host, parse_host

_MIGRATIONS = [
    """
    CREATE TABLE always (host TEXT PRIMARY KEY, by TEXT, time REAL);
    CREATE TABLE connections (
        interaction INTEGER, allowed INTEGER, host TEXT, port INTEGER, shared INTEGER,
        count INTEGER, UNIQUE (interaction, allowed, host, port, shared)
    );
    CREATE TABLE pruned (through INTEGER);
    INSERT INTO pruned VALUES (-1)
    """,
    "ALTER TABLE always ADD COLUMN held INTEGER NOT NULL DEFAULT 0",
    "DROP TABLE connections; DROP TABLE pruned",  # Start-up has copied them to the journal.
]

ALWAYS = "always"
MAX_QUESTIONS = 20

_OPTIONS = {ALLOW: "Allow for an hour", DENY: "Deny", ALWAYS: "Always allow"}
# An answer outlasts the connections that waited for it, since their client may have given up, and
# since clients try again by themselves.
_SECONDS = {ALLOW: 3600.0, DENY: 300.0, ALWAYS: math.inf}
_MAX_ALWAYS = 10_000


def open_network_file(state_dir: Path) -> Database:
    return Database(state_dir / "network.sqlite3", _MIGRATIONS)


def hold_hosts(state_dir: Path) -> None:
    """For state that may be a stranger's. Each host is asked about again before it is reached."""
    amend(open_network_file(state_dir), "UPDATE always SET held = 1")


class Held(NamedTuple):
    option: str
    by: str
    time: float

    @property
    def expires(self) -> float:
        return self.time + _SECONDS[self.option]


class Answers:
    """Only `always` is stored. The other answers end with the supervisor."""

    def __init__(
        self,
        file: Database,
        questions: Questions,
        ttl: float,
        wall_clock: Clock,
        check: Callable[[Host], Awaitable[None]],
    ) -> None:
        """`check` raises a `SupervisorError` for a host that no answer can open."""
        self._check = check
        self._file = file
        self._questions = questions
        self._ttl = ttl
        self._wall_clock = wall_clock
        self._held: dict[Host, Held] = {}
        self.unconfirmed: dict[Host, Held] = {}  # These came with state that was in the project.
        for host, by, time, is_held in file.read_now("SELECT * FROM always ORDER BY time"):
            (self.unconfirmed if is_held else self._held)[parse_host(host)] = Held(ALWAYS, by, time)
        self._asking: dict[Host, asyncio.Task[Answer]] = {}
        self._changing = asyncio.Lock()

    def option_for(self, subject: Host) -> str | None:
        held = self._held.get(subject)
        return held.option if held and self._wall_clock() < held.expires else None

    def ask(self, subject: Host, origin: Origin) -> asyncio.Future[Answer] | None:
        """The answer to the one question about `subject`, or None if too many are open.

        The question stays open if whoever waits for it leaves.
        """
        if subject not in self._asking:
            if len(self._asking) >= MAX_QUESTIONS:
                return None
            question = self._question(subject, origin)
            self._asking[subject] = asyncio.create_task(self._ask(question, subject))
        return asyncio.shield(self._asking[subject])

    def report(self) -> list[Json]:
        self._drop_expired()
        return [
            {
                "host": str(host),
                "source": held.option if host in self._held else "unconfirmed",
                "allowed": host in self._held and held.option != DENY,
                **{"by": held.by, "answeredAt": timestamp(held.time)},
                "expiresAt": None if held.option == ALWAYS else timestamp(held.expires),
            }
            for host, held in (self.unconfirmed | self._held).items()
        ]

    async def revoke(self, subject: Host) -> bool:
        """Return whether an answer held. Raises `StorageError`, and then it still holds."""
        async with self._changing:
            option = ALWAYS if subject in self.unconfirmed else self.option_for(subject)
            if option == ALWAYS:
                await self._write("DELETE FROM always WHERE host = ?", str(subject))
            self._held.pop(subject, None)
            self.unconfirmed.pop(subject, None)
            return option is not None

    def close(self) -> None:
        for task in self._asking.values():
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
        """If storing fails, the question stays open for another answer."""
        if answer.state == "allowed":  # Not before, as a look-up tells the name's owner something.
            try:
                await self._check(subject)
            except SupervisorError as error:
                self._questions.settle(question.id, Answer("closed", reason=str(error)))
                raise
        held = Held(str(answer.option), str(answer.by), self._wall_clock())
        async with self._changing:
            if question not in self._questions.pending():
                raise SupervisorError(f"The question {question.id} has just been settled.")
            self._drop_expired()
            if held.option == ALWAYS:
                if len(self._held) >= _MAX_ALWAYS:
                    raise SupervisorError(f"{_MAX_ALWAYS} hosts are remembered. Revoke some.")
                query = "INSERT OR REPLACE INTO always VALUES (?, ?, ?, 0)"
                await self._write(query, str(subject), held.by, held.time)
                self.unconfirmed.pop(subject, None)
            self._held[subject] = held
            self._questions.settle(question.id, answer)

    async def _write(self, query: str, *values: object) -> None:
        await self._file.write(lambda file: file.execute(query, values).rowcount, durable=True)

    def _drop_expired(self) -> None:
        now = self._wall_clock()
        self._held = {host: held for host, held in self._held.items() if now < held.expires}
