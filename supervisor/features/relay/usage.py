"""How many tokens each provider has used, as it is stored, and whether its budget has room."""

import asyncio
import contextlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from supervisor.feature import Base
from supervisor.journal.actions import Action, Recorded
from supervisor.journal.events import Origin
from supervisor.runtime.database import Database
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import Signal
from supervisor.runtime.types import Json, timestamp

FILE_NAME = "usage.sqlite3"
_KEPT_DAYS = 400
_MAX_MODELS = 100  # This many are told apart for one provider on one day.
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
    """,
    # Start-up has copied each interaction's part to the journal.
    """
    CREATE TABLE totals (
        day TEXT, provider TEXT, model TEXT,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER,
        calls INTEGER, estimated_calls INTEGER,
        PRIMARY KEY (day, provider, model)
    ) WITHOUT ROWID;
    INSERT INTO totals SELECT day, provider, model, sum(input), sum(output), sum(cache_read),
        sum(cache_write), sum(calls), sum(estimated_calls) FROM days GROUP BY day, provider, model;
    DROP TABLE days;
    DROP TABLE shares
    """,
]
_OF_DAY = "SELECT * FROM totals WHERE day = ?"
_OTHER = "other"
K = TypeVar("K")
T = TypeVar("T")


class OverBudget(SupervisorError):
    """A provider has used its `tokens_per_day`."""


class Tokens(NamedTuple):
    """No token is in two of the figures."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    calls: int = 0
    estimated_calls: int = 0

    @classmethod
    def sum(cls, amounts: Iterable["Tokens"]) -> "Tokens":
        return cls(*map(sum, zip(*amounts, strict=True)))

    @classmethod
    def in_action(cls, action: Json) -> "Tokens":
        return cls(*(action[name] for name in cls._fields))

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def as_json(self) -> Json:
        return {
            "inputTokens": self.input,
            "outputTokens": self.output,
            "cacheReadTokens": self.cache_read,
            "cacheWriteTokens": self.cache_write,
            "totalTokens": self.total,
            "calls": self.calls,
            "estimatedCalls": self.estimated_calls,
            "estimated": self.estimated_calls > 0,
        }


_INCREASE = ", ".join(f"{name} = {name} + excluded.{name}" for name in Tokens._fields)


class Row(NamedTuple):
    provider: str
    model: str
    tokens: Tokens


def _add(database: sqlite3.Connection, day: str, row: Row) -> None:
    query = "SELECT model FROM totals WHERE day = ? AND provider = ?"
    known = {each for (each,) in database.execute(query, (day, row.provider))}
    model = row.model if row.model in known or len(known) < _MAX_MODELS else _OTHER
    database.execute(
        f"INSERT INTO totals VALUES (?{', ?' * 8}) ON CONFLICT DO UPDATE SET {_INCREASE}",
        (day, row.provider, model, *row.tokens),
    )
    database.execute(f"DELETE FROM totals WHERE day <= date(?, '-{_KEPT_DAYS} days')", [day])


def _rows(found: list[tuple[str, str, str, int, int, int, int, int, int]]) -> list[Row]:
    return [Row(provider, model, Tokens(*tokens)) for _, provider, model, *tokens in found]


def _row_of(action: Json) -> Row:
    return Row(
        action.get("provider", _OTHER), action.get("model", _OTHER), Tokens.in_action(action)
    )


def on_receipt(actions: Recorded) -> Json:
    """Release 0.1.0 could not tell whose a call was if several ran. Such calls are `shared`."""
    found = _grouped(actions.counted(Action.USAGE), lambda action: "shared" in action)
    own, shared = (list(map(_row_of, found[is_shared])) for is_shared in (False, True))
    return {**_by_provider(own), "shared": _by_provider(shared)}


class Usage:
    """Each day's totals are in a file of its own. Each interaction's part is in its actions."""

    def __init__(self, base: Base, budgets: Mapping[str, int | None]) -> None:
        """`budgets` has each relayed provider's `tokens_per_day`. Raises `StorageError`."""
        self.budgets = budgets
        self.since_start = dict.fromkeys(budgets, Tokens())
        self.refusals = dict.fromkeys(budgets, 0)
        self._wall_clock = base.journal.log.wall_clock
        self._actions = base.journal.actions
        self._warn = base.warnings.set
        self._database = Database(base.settings.state_dir / FILE_NAME, _MIGRATIONS)
        self.close = self._database.close
        self._day = self._today()
        self._spent: Counter[str] = Counter()
        for row in _rows(self._database.read_now(_OF_DAY, self._day)):
            self._spent[row.provider] += row.tokens.total
        self._reserved: Counter[str] = Counter()
        self._released = Signal()

    def spent_today(self, provider: str) -> int:
        return self._spent[provider] if self._day == self._today() else 0

    def warnings(self) -> list[str]:
        return [
            f"{self._used_up(provider)} Its tokens_per_day is {budget}."
            for provider, budget in self.budgets.items()
            if budget is not None and self.spent_today(provider) >= budget
        ]

    @contextlib.asynccontextmanager
    async def reserve(self, provider: str, tokens: int) -> AsyncIterator[None]:
        """Hold a part of the budget for one call, or raise `OverBudget` if the budget is used up.

        A call waits while those that are open may use up the rest. Many calls at once therefore
        cannot all slip in under the budget, and none is refused because of a guess.
        """
        while (budget := self.budgets[provider]) is not None:
            left = budget - self.spent_today(provider)
            if left <= 0:
                raise self._refusal(provider)
            if self._reserved[provider] < left:
                break
            await self._released.next()
        self._reserved[provider] += tokens
        try:
            yield
        finally:
            self._reserved[provider] -= tokens
            self._released.fire()

    async def settled(self) -> None:
        """Wait until no call is open, and so until every call has been counted."""
        while self._reserved.total():
            await self._released.next()

    def add(self, provider: str, model: str, origin: Origin, tokens: Tokens) -> None:
        """Count a call. The agent may have chosen the model's name, so that is bounded."""
        if self._day != (today := self._today()):
            self._spent, self._day = Counter(), today
        self._spent[provider] += tokens.total
        self.since_start[provider] = Tokens.sum([self.since_start[provider], tokens])
        row = Row(provider, model[:100].encode(errors="replace").decode(), tokens)
        name, data = f"{today} {provider} {row.model}", {"provider": provider, "model": row.model}
        self._actions.note(origin, Action.USAGE, name, data, **tokens._asdict())
        stored = self._database.write(lambda database: _add(database, today, row), durable=False)
        asyncio.ensure_future(stored).add_done_callback(self._note_failure)

    async def today(self) -> Json:
        """Each provider's usage on this UTC day, in all, by model and by interaction."""
        day = self._today()
        actions = await self._actions.usage_of_day(day)
        rows = _grouped(_rows(await self._database.read(_OF_DAY, day)), lambda row: row.provider)
        names = dict.fromkeys([*self.budgets, *rows])
        return {"day": day, "providers": [self._report(n, rows[n], actions) for n in names]}

    def _report(self, provider: str, rows: list[Row], actions: list[tuple[int, Json]]) -> Json:
        own: defaultdict[int, list[Row]] = defaultdict(list)
        for number, action in actions:
            if action["provider"] == provider and "shared" not in action:
                own[number].append(_row_of(action))
        total = Tokens.sum(row.tokens for row in rows)
        owned = Tokens.sum(row.tokens for each in own.values() for row in each)
        return {
            "name": provider,
            **_by_model(rows),
            "tokensPerDay": self.budgets.get(provider),
            "interactions": [{"interactionId": str(n), **_sum(own[n])} for n in sorted(own)],
            "shared": Tokens(*(max(a - b, 0) for a, b in zip(total, owned, strict=True))).as_json(),
        }

    def _refusal(self, provider: str) -> OverBudget:
        self.refusals[provider] += 1
        cure = "The operator can raise tokens_per_day in the supervisor's settings."
        return OverBudget(f"{self._used_up(provider)} {cure}")

    def _used_up(self, provider: str) -> str:
        return f"The provider {provider} has used its budget of tokens for {self._day} (UTC)."

    def _note_failure(self, stored: asyncio.Future[None]) -> None:
        if not stored.cancelled() and (error := stored.exception()):
            self._warn("usage", f"Some usage was not stored, and counts until a restart. {error}")

    def _today(self) -> str:
        return timestamp(self._wall_clock()).partition("T")[0]


def _by_provider(rows: list[Row]) -> Json:
    providers = _grouped(rows, lambda row: row.provider).items()
    return {**_sum(rows), "providers": [{"name": n, **_by_model(its)} for n, its in providers]}


def _by_model(rows: list[Row]) -> Json:
    models = _grouped(rows, lambda row: row.model).items()
    return {**_sum(rows), "models": [{"name": name, **_sum(its)} for name, its in models]}


def _sum(rows: Iterable[Row]) -> Json:
    return Tokens.sum(row.tokens for row in rows).as_json()


def _grouped(rows: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
