"""How many tokens each provider has used today, and whether its budget allows another call."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from supervisor.gateway.relay.apis import OverBudget
from supervisor.gateway.relay.ledger import Ledger, Row
from supervisor.gateway.relay.tokens import Tokens
from supervisor.runtime.tasks import Signal
from supervisor.runtime.times import timestamp
from supervisor.runtime.types import Clock, Json

K = TypeVar("K")

Warn = Callable[[str, str | None], None]  # It takes a source, and a text or None to clear it.


class Usage:
    def __init__(
        self, state_dir: Path, budgets: Mapping[str, int | None], wall_clock: Clock, warn: Warn
    ) -> None:
        """`budgets` has each relayed provider's `tokens_per_day`. Raises `StorageError`."""
        self.budgets = budgets
        self.since_start = dict.fromkeys(budgets, Tokens())
        self.refusals = dict.fromkeys(budgets, 0)
        self._wall_clock = wall_clock
        self._warn = warn
        self._ledger = Ledger(state_dir)
        self.close = self._ledger.close
        self._day = self._today()
        self._spent: Counter[str] = Counter()
        for row in self._ledger.of_day_now(self._day):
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

    def add(self, provider: str, model: str, running: Sequence[int], tokens: Tokens) -> None:
        """Count a call that began while the interactions `running` did."""
        if self._day != (today := self._today()):
            self._spent, self._day = Counter(), today
        self._spent[provider] += tokens.total
        self.since_start[provider] = Tokens.sum([self.since_start[provider], tokens])
        stored = self._ledger.add(today, provider, model, running, tokens)
        asyncio.ensure_future(stored).add_done_callback(self._note_failure)

    async def today(self) -> Json:
        """Each provider's usage on this UTC day, in all, by model and by interaction."""
        day = self._today()
        rows = _grouped(await self._ledger.of_day(day), lambda row: row.provider)
        names = dict.fromkeys([*self.budgets, *rows])
        return {"day": day, "providers": [self._report(name, rows[name]) for name in names]}

    async def of_interaction(self, number: int) -> Json:
        """What was used while this interaction ran alone.

        `shared` is what was used while others ran too. Each of them shows the whole of that.
        """
        own = await self._ledger.of_interaction(number, shared=False)
        shared = await self._ledger.of_interaction(number, shared=True)
        return {**_by_provider(own), "shared": _by_provider(shared)}

    def _report(self, provider: str, rows: list[Row]) -> Json:
        interactions = _grouped(rows, lambda row: row.interaction)
        shared = interactions.pop(None, [])
        return {
            "name": provider,
            **_by_model(rows),
            "tokensPerDay": self.budgets.get(provider),
            "interactions": [
                {"interactionId": str(number), **_sum(interactions[number])}
                for number in sorted(interactions, key=lambda number: number or 0)
            ],
            "shared": _sum(shared),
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


def _grouped(rows: Iterable[Row], key: Callable[[Row], K]) -> defaultdict[K, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
