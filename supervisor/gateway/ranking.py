"""Ordering the visible tools for a query: by keywords, and by meaning if there are embeddings."""

import asyncio
import heapq
from collections.abc import Sequence

from supervisor.gateway.keywords import KeywordIndex, QueriesByNumber
from supervisor.gateway.learning import PastQueries
from supervisor.gateway.screening import Capability
from supervisor.gateway.store import Store
from supervisor.gateway.vectors import Embedder as Embedder
from supervisor.gateway.vectors import VectorIndex
from supervisor.runtime.errors import SupervisorError

_TIMEOUT_SECONDS = 10.0
_KEYWORD_POOL = 100
_KEYWORD_WEIGHT = 0.1  # The best keyword match adds this to a cosine, which is at most 1.


class Ranker:
    """The search index of one set of tools. Building it takes long enough to need a thread."""

    def __init__(
        self, tools: Sequence[Capability], embedder: Embedder | None, store: Store
    ) -> None:
        self._tools = tools
        self._numbers = {(tool.id, tool.fingerprint): n for n, tool in enumerate(tools)}
        self._keywords = KeywordIndex([(tool.name, _searchable(tool)) for tool in tools])
        self._vectors = VectorIndex(tools, embedder, store) if embedder and tools else None
        self._learned: PastQueries | None = None
        self._past: QueriesByNumber = {}

    def learn(self, learned: PastQueries) -> None:
        """Count these past queries from now on. Those of other tools are ignored."""
        if learned is not self._learned:
            numbers, self._learned = self._numbers, learned
            self._past = {numbers[key]: texts for key, texts in learned.items() if key in numbers}

    async def rank(self, query: str, limit: int) -> tuple[list[Capability], str | None]:
        """The best tools, and why embeddings were not used, if they were asked for."""
        scores = await asyncio.to_thread(self._keywords.search, query, _KEYWORD_POOL, self._past)
        problem = None
        if self._vectors:
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    cosines = await self._vectors.cosines(query, self._past)
            except TimeoutError:
                problem = f"no vectors in {_TIMEOUT_SECONDS:g} s"
            except SupervisorError as error:
                problem = str(error)
            else:
                weight = _KEYWORD_WEIGHT / (max(scores.values(), default=0) or 1)
                scores = {n: each + weight * scores.get(n, 0) for n, each in enumerate(cosines)}
        best = heapq.nlargest(limit, scores, key=scores.__getitem__)
        return [self._tools[number] for number in best], problem

    def close(self) -> None:
        if self._vectors:
            self._vectors.close()


def _searchable(tool: Capability) -> str:
    properties = tool.input_schema.get("properties")
    return " ".join(
        [tool.description, tool.server, *(properties if isinstance(properties, dict) else ())]
    )
