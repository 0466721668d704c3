"""All the servers together: starting them when first needed, and finding tools among them."""

import asyncio
import contextlib
import operator
from collections.abc import Iterable

from supervisor.features.tools.learning import Learning
from supervisor.features.tools.ranking import Embedder, Ranker
from supervisor.features.tools.remote import Network
from supervisor.features.tools.screening import Capability, clean
from supervisor.features.tools.store import Store
from supervisor.features.tools.trace import Trace, TraceDraft
from supervisor.features.tools.upstream import Pins, Upstream
from supervisor.features.tools.validation import Validator
from supervisor.runtime.errors import StorageError, SupervisorError
from supervisor.runtime.types import Clock, Json
from supervisor.settings.model import Settings

_MAX_WARNINGS = 10


class Catalog:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        trace: Trace,
        *,
        network: Network,
        validator: Validator,
        embedder: Embedder | None,
        learning: Learning,
        clock: Clock,
    ) -> None:
        self.needed = asyncio.Event()  # The first search or call sets it, and the servers start.
        self.upstreams = {
            server.name: Upstream(
                server, settings, Pins(server.name, store, trace), network, clock, validator
            )
            for server in settings.servers
        }
        self._store = store
        self._trace = trace
        self._embedder = embedder
        self._learning = learning
        self._ranker = Ranker([], None, store)
        self._ranked: list[dict[str, Capability]] = []
        self._indexing = asyncio.Lock()

    async def search(self, query: str, limit: int, *, by_agent: bool) -> Json:
        """Rank the tools that are on offer, and record the search in the trace.

        Only the agent's searches are learned from.
        """
        await self._refresh(self.upstreams.values())
        found, fallback = await (await self._current_ranker()).rank(query, limit)
        problems = [
            {"server": name, "reason": reason}
            for name, upstream in self.upstreams.items()
            for reason in upstream.problems(for_operator=False)
        ]
        if fallback:
            reason = f"Ranked by keywords alone: {clean(fallback, 300)}."
            problems.append({"server": "[discovery] embeddings", "reason": reason})
        ranking = "embeddings" if self._embedder and not fallback else "keywords"
        draft = TraceDraft()
        draft.add(
            "discovery",
            "found" if found else "nothing",
            query=clean(query, 500),
            candidates=[tool.id for tool in found],
            ranking=ranking,
            problems=list(dict.fromkeys(problem["server"] for problem in problems)) or None,
        )
        await self._trace.record(draft)
        if by_agent:
            self._learning.note_search(draft.id, query, [tool.id for tool in found])
        candidates = [
            {
                "id": tool.id,
                "server": tool.server,
                **tool.listing,
                "effect": tool.access and tool.access.effect,
            }
            for tool in found
        ]
        return {
            "traceId": draft.id,
            "candidates": candidates,
            "problems": problems,
            "ranking": ranking,
        }

    async def upstream_of(self, ident: str) -> Upstream | None:
        if upstream := self.upstreams.get(ident.partition("__")[0]):
            self.needed.set()
            await upstream.refresh(to_call=True)
        return upstream

    async def exposed(self) -> list[Capability]:
        exposing = [each for each in self.upstreams.values() if each.settings.expose]
        await self._refresh(exposing)
        return [
            t for each in exposing if each.available for t in each.offered.values() if t.exposed
        ]

    async def servers(self) -> list[Json]:
        await self._refresh(self.upstreams.values())
        return [
            {
                "name": name,
                "available": upstream.available,
                "tools": list(upstream.offered) if upstream.available else [],
                "problems": upstream.problems(for_operator=True),
                "warnings": _warnings(upstream.offered.values()),
            }
            for name, upstream in self.upstreams.items()
        ]

    async def changes(self) -> list[Json]:
        await self._refresh(self.upstreams.values())
        listed = [each for each in self.upstreams.values() if each.available]
        return [change for each in listed for change in await each.pins.changes(each.tools)]

    async def accept(self, ident: str, fingerprint: str | None) -> Json:
        """Pin a changed tool. With `fingerprint`, do so only if it has not changed again."""
        upstream = await self.upstream_of(ident)
        if upstream and not upstream.available:
            raise SupervisorError(upstream.problems(for_operator=True)[0])
        tools = upstream.tools if upstream else {}
        changes = await upstream.pins.changes(tools) if upstream else []
        change = next((change for change in changes if change["id"] == ident), None)
        if upstream is None or change is None:
            raise SupervisorError(
                "No change waits under that id. See `supervisor capabilities diff`."
            )
        if fingerprint not in (None, change["fingerprint"]):
            raise SupervisorError("The tool has changed again. Review it once more.")
        await self._learning.forget(ident)
        await upstream.pins.accept(ident, tools.get(ident))
        upstream.update_offer()
        return change

    async def _refresh(self, upstreams: Iterable[Upstream]) -> None:
        if waits := [upstream.refresh() for upstream in upstreams]:
            self.needed.set()
            await asyncio.gather(*waits)

    async def _current_ranker(self) -> Ranker:
        async with self._indexing:
            offers = [each.offered for each in self.upstreams.values() if each.available]
            if len(offers) != len(self._ranked) or not all(map(operator.is_, offers, self._ranked)):
                with contextlib.suppress(StorageError):
                    for upstream in self.upstreams.values():
                        await self._learning.forget_changed(upstream.tools)
                tools = [tool for offer in offers for tool in offer.values()]
                ranker = await asyncio.to_thread(Ranker, tools, self._embedder, self._store)
                self._ranker.close()
                self._ranker, self._ranked = ranker, offers
            self._ranker.learn(await self._learning.queries())
            return self._ranker


def _warnings(tools: Iterable[Capability]) -> list[str]:
    loose = [tool for tool in tools if tool.unchecked]
    warnings = [
        f"{tool.id} has rules that cannot be read, and that only its server checks: "
        f"{tool.unchecked}."
        for tool in loose[:_MAX_WARNINGS]
    ]
    if len(loose) > _MAX_WARNINGS:
        warnings.append(f"So do {len(loose) - _MAX_WARNINGS} more tools.")
    return warnings
