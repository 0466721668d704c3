"""Ordering the visible tools for a query: by keywords, and by meaning if there are embeddings."""

from __future__ import annotations

import asyncio
import hashlib
import heapq
import math
import operator
from array import array
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from supervisor.gateway.keywords import KeywordIndex, words
from supervisor.gateway.screening import Capability
from supervisor.gateway.store import Store
from supervisor.runtime.errors import SupervisorError

_BATCH = 64
_TEXT_CHARACTERS = 1000  # Small models refuse a much longer text.
_TIMEOUT_SECONDS = 10.0
_KEYWORD_POOL = 100
_KEYWORD_WEIGHT = 0.1  # The best keyword match adds this to a cosine, which is at most 1.


class Embedder(NamedTuple):
    """Both functions raise a `SupervisorError` that names the cause."""

    model: str  # Vectors are cached under this name.
    probe: Callable[[], Awaitable[object]]
    embed: Callable[[list[str]], Awaitable[list[list[float]]]]


class Ranker:
    """The search index of one set of tools. Building it takes long enough to need a thread."""

    def __init__(
        self, tools: Sequence[Capability], embedder: Embedder | None, store: Store
    ) -> None:
        self._tools = tools
        self._keywords = KeywordIndex([(tool.name, _searchable(tool)) for tool in tools])
        self._embedder = embedder
        self._store = store
        self._vectors: asyncio.Task[list[array[float]]] | None = None

    async def rank(self, query: str, limit: int) -> tuple[list[Capability], str | None]:
        """The best tools, and why embeddings were not used, if they were asked for."""
        scores = await asyncio.to_thread(self._keywords.search, query, _KEYWORD_POOL)
        problem = None
        if self._embedder and self._tools:
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    scores = await self._score_by_embeddings(self._embedder, query, scores)
            except TimeoutError:
                problem = f"no vectors in {_TIMEOUT_SECONDS:g} s"
            except SupervisorError as error:
                problem, self._vectors = str(error), None
        best = heapq.nlargest(limit, scores, key=scores.__getitem__)
        return [self._tools[number] for number in best], problem

    def close(self) -> None:
        if self._vectors:
            self._vectors.cancel()

    async def _score_by_embeddings(
        self, embedder: Embedder, query: str, keywords: dict[int, float]
    ) -> dict[int, float]:
        if self._vectors is None:
            self._vectors = asyncio.create_task(self._embed_tools(embedder))
        await asyncio.wait([making := self._vectors])  # It goes on even if we stop waiting.
        if making.cancelled():
            raise SupervisorError("the tools have just changed")
        vectors = making.result()
        (asked,) = map(_unit, await embedder.embed([query]))
        if any(len(vector) != len(asked) for vector in vectors):
            await self._store.keep_vectors([])
            raise SupervisorError("the model's vectors changed their size, and are made anew")
        weight = _KEYWORD_WEIGHT / (max(keywords.values(), default=0) or 1)

        def score() -> dict[int, float]:
            factors = list(asked)
            return {
                number: sum(map(operator.mul, factors, vector)) + weight * keywords.get(number, 0)
                for number, vector in enumerate(vectors)
            }

        return await asyncio.to_thread(score)

    async def _embed_tools(self, embedder: Embedder) -> list[array[float]]:
        await embedder.probe()
        texts, keys = await asyncio.to_thread(_texts_and_keys, self._tools, embedder.model)
        known = await self._store.keep_vectors(keys)
        missing = [(key, text) for key, text in zip(keys, texts, strict=True) if key not in known]
        for start in range(0, len(missing), _BATCH):
            batch = dict(missing[start : start + _BATCH])
            vectors = await embedder.embed(list(batch.values()))
            made = {
                key: _unit(vector).tobytes() for key, vector in zip(batch, vectors, strict=True)
            }
            await self._store.add_vectors(made)
            known |= made
        return await asyncio.to_thread(lambda: [array("f", known[key]) for key in keys])


def _texts_and_keys(tools: Sequence[Capability], model: str) -> tuple[list[str], list[bytes]]:
    """The text that is embedded for each tool, and the key under which its vector is cached."""
    texts = [f"{' '.join(words(t.name))}: {t.description}"[:_TEXT_CHARACTERS] for t in tools]
    return texts, [hashlib.sha256(f"{model}\n{text}".encode()).digest() for text in texts]


def _searchable(tool: Capability) -> str:
    properties = tool.input_schema.get("properties")
    return " ".join(
        [tool.description, tool.server, *(properties if isinstance(properties, dict) else ())]
    )


def _unit(vector: list[float]) -> array[float]:
    length = math.hypot(*vector) or 1
    return array("f", (value / length for value in vector))
