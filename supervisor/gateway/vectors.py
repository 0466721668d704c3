"""Ranking tools by meaning: one vector for each, made of its own text and its past queries."""

from __future__ import annotations

import asyncio
import hashlib
import math
import operator
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from supervisor.gateway.keywords import QueriesByNumber, differing, words
from supervisor.gateway.screening import Capability
from supervisor.gateway.store import Store
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import DownloadFailed
from supervisor.runtime.tasks import unobserved

_BATCH = 64
_TEXT_CHARACTERS = 1000  # Small models refuse a much longer text.
# Providers refuse a large batch with any of several statuses, or answer only a part of it.
_REFUSALS = frozenset(
    {"http_400", "http_413", "http_422", "http_424", "server_error", "not_embeddings", "timeout"}
)


class Embedder(NamedTuple):
    """Both functions raise a `SupervisorError` that names the cause."""

    model: str  # Vectors are cached under this name.
    probe: Callable[[], Awaitable[object]]
    embed: Callable[[list[str]], Awaitable[list[list[float]]]]


class _Vectors(NamedTuple):
    of_text: list[array[float]]
    blended: list[array[float]]
    past: QueriesByNumber  # These are the queries that are blended in.


class VectorIndex:
    """Vectors are made at the first search that needs them, and cached in the store."""

    def __init__(self, tools: Sequence[Capability], embedder: Embedder, store: Store) -> None:
        self._tools = tools
        self._embedder = embedder
        self._store = store
        self._batch = _BATCH
        self._making: asyncio.Future[_Vectors] | None = None

    async def cosines(self, query: str, past: QueriesByNumber) -> list[float]:
        """How near each tool is to `query`. Raises `SupervisorError`."""
        try:
            vectors = await self._current(past)
            asked = list(_unit(*await self._embedder.embed([query])))
            if any(len(vector) != len(asked) for vector in vectors):
                await self._store.keep_vectors([])
                raise SupervisorError("the model's vectors changed their size, and are made anew")
        except SupervisorError:
            self._making = None
            raise
        return await asyncio.to_thread(
            lambda: [sum(map(operator.mul, asked, vector)) for vector in vectors]
        )

    def close(self) -> None:
        if self._making:
            self._making.cancel()

    async def _current(self, past: QueriesByNumber) -> list[array[float]]:
        making = self._making
        if making is None:
            making = unobserved(asyncio.create_task(self._make(past)))
        elif making.done() and not making.cancelled() and making.result().past is not past:
            making = unobserved(asyncio.create_task(self._blend_in(past, making.result())))
        self._making = making
        await asyncio.wait([making])  # It goes on even if we stop waiting.
        if making.cancelled():
            raise SupervisorError("the tools have just changed")
        return making.result().blended

    async def _make(self, past: QueriesByNumber) -> _Vectors:
        await self._embedder.probe()
        texts, keys = await asyncio.to_thread(_texts_and_keys, self._tools, self._embedder.model)
        known = await self._store.keep_vectors(keys)
        missing = {text: key for key, text in zip(keys, texts, strict=True) if key not in known}
        async for batch in self._embed(list(missing)):
            made = {missing[text]: vector for text, vector in batch.items()}
            await self._store.add_vectors(made)
            known |= made
        of_text = await asyncio.to_thread(lambda: [array("f", known[key]) for key in keys])
        return await self._blend_in(past, _Vectors(of_text, of_text, {}))

    async def _blend_in(self, past: QueriesByNumber, before: _Vectors) -> _Vectors:
        changed, model = differing(before.past, past), self._embedder.model
        texts = {text for number in changed for text in past.get(number, ())}
        size = len(before.of_text[0].tobytes())
        known = await self._store.query_vectors(texts, model, size)
        try:
            async for made in self._embed(sorted(texts - known.keys())):
                await self._store.add_query_vectors(made, model)
                known |= made
        except DownloadFailed as error:
            # A refused query counts in keywords alone. After an outage, the next search asks again.
            if error.reason not in _REFUSALS:
                raise

        def blend() -> _Vectors:
            blended = list(before.blended)
            for number in changed:
                queries = [array("f", known[t]) for t in past.get(number, ()) if t in known]
                blended[number] = _blend(before.of_text[number], queries)
            return _Vectors(before.of_text, blended, past)

        return await asyncio.to_thread(blend)

    async def _embed(self, texts: list[str]) -> AsyncIterator[Mapping[str, bytes]]:
        """Yield the texts' vectors in batches, which are halved until the provider takes them."""
        while batch := texts[: self._batch]:
            try:
                vectors = await self._embedder.embed(batch)
            except DownloadFailed as error:
                if len(batch) == 1 or error.reason not in _REFUSALS:
                    self._batch = _BATCH  # The size was not the trouble.
                    raise
                self._batch = len(batch) // 2
            else:
                texts = texts[len(batch) :]
                yield {text: _unit(v).tobytes() for text, v in zip(batch, vectors, strict=True)}


def _texts_and_keys(tools: Sequence[Capability], model: str) -> tuple[list[str], list[bytes]]:
    """The text that is embedded for each tool, and the key under which its vector is cached."""
    texts = [f"{' '.join(words(t.name))}: {t.description}"[:_TEXT_CHARACTERS] for t in tools]
    return texts, [hashlib.sha256(f"{model}\n{text}".encode()).digest() for text in texts]


def _blend(of_text: array[float], queries: list[array[float]]) -> array[float]:
    """Each query weighs half as much as the tool's own text."""
    return _unit(own + sum(rest) / 2 for own, *rest in zip(of_text, *queries, strict=False))


def _unit(values: Iterable[float]) -> array[float]:
    vector = list(values)
    length = math.hypot(*vector) or 1
    return array("f", (value / length for value in vector))
