"""Ordering the visible tools for a query: by keywords, with SQLite's FTS5, and by meaning."""

from __future__ import annotations

import asyncio
import hashlib
import heapq
import math
import operator
import re
import sqlite3
import threading
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from supervisor.features.tools.learning import PastQueries
from supervisor.features.tools.screening import Capability
from supervisor.features.tools.store import Store
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.fetch import DownloadFailed
from supervisor.runtime.tasks import unobserved

_MAX_TERMS = 64
_STEM = 5
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")
# These are English's function words, and the polite phrases that surround a request.
_STOP_WORDS = frozenset(
    _WORD.findall(
        """a about above after again all also am an and any are as at be because been before being
        below between both but by can could d did do does doing down during each few for from
        further had has have having he her here hers him his how i if in into is it its just ll m me
        might more most must my myself no nor not now of off on once only or other our ours out over
        own re s same shall she should so some such t than that the their theirs them then there
        these they this those through to too under until up us ve very was we were what when where
        which while who whom why will with would you your yours
        able hello help hey hi kindly like looking need needs please possible really sure thank
        thanks try trying want wants way"""
    )
)
_INSERT = "INSERT INTO tools (rowid, name, text, starts, past, past_starts) VALUES (?,?,?,?,?,?)"
# An index that keeps no content is told what to take out.
_DELETE = (
    "INSERT INTO tools (tools, rowid, name, text, starts, past, past_starts) "
    "VALUES ('delete', ?,?,?,?,?,?)"
)
QueriesByNumber = Mapping[int, tuple[str, ...]]  # The past queries of the documents that have any.
_BATCH = 64
_TEXT_CHARACTERS = 1000  # Small models refuse a much longer text.
# Providers refuse a large batch with any of several statuses, or answer only a part of it.
_REFUSALS = frozenset(
    {"http_400", "http_413", "http_422", "http_424", "server_error", "not_embeddings", "timeout"}
)
_TIMEOUT_SECONDS = 10.0
_KEYWORD_POOL = 100
_KEYWORD_WEIGHT = 0.1  # The best keyword match adds this to a cosine, which is at most 1.


def differing(old: QueriesByNumber, new: QueriesByNumber) -> list[int]:
    """The numbers of the documents whose past queries have changed."""
    return [number for number in {*old, *new} if old.get(number) != new.get(number)]


def words(text: str) -> list[str]:
    """The words of `text` in lower case, with camelCase and snake_case taken apart."""
    return _WORD.findall(_WORD_BREAK.sub(" ", text).lower())


class KeywordIndex:
    """Porter stems carry the ranking. A word's first letters add what stemming misses, such as
    `analysis` for `analyze`, and `weather` inside the name `getweatherdata`."""

    def __init__(self, documents: Sequence[tuple[str, str]]) -> None:
        """Each document is a name and a text."""
        self._documents = documents
        self._past: QueriesByNumber = {}
        self._lock = threading.Lock()  # Searches come from several threads.
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            "CREATE VIRTUAL TABLE tools USING fts5(name, text, starts, past, past_starts, "
            "content='', tokenize='porter unicode61 remove_diacritics 2')"
        )
        self._database.executemany(_INSERT, (self._row(n, {}) for n in range(len(documents))))

    def __del__(self) -> None:
        self._database.close()

    def search(
        self, query: str, limit: int, past: QueriesByNumber | None = None
    ) -> dict[int, float]:
        """The best documents' numbers with their scores, best first.

        A word of a document's `past` queries counts half as much as one of its text.
        """
        terms = list(dict.fromkeys(_without_stop_words(words(query)) or words(query)))[:_MAX_TERMS]
        if not terms:
            return {}
        match = " OR ".join(f'"{term}"' for term in [*terms, *dict.fromkeys(map(_prefix, terms))])
        query = (
            "SELECT rowid, -bm25(tools, 2, 1, 0.5, 0.5, 0.25) AS score FROM tools "
            "WHERE tools MATCH ? ORDER BY score DESC, rowid LIMIT ?"
        )
        with self._lock:
            self._index(past or {})
            return dict(self._database.execute(query, (match, limit)))

    def _index(self, past: QueriesByNumber) -> None:
        if past is not self._past:
            for number in differing(self._past, past):
                self._database.execute(_DELETE, self._row(number, self._past))
                self._database.execute(_INSERT, self._row(number, past))
            self._past = past

    def _row(self, number: int, past: QueriesByNumber) -> tuple[int | str, ...]:
        asked = _without_stop_words(words(" ".join(past.get(number, ()))))
        own = _columns(*self._documents[number])
        return number, *own, " ".join(asked), " ".join(map(_prefix, asked))


def _columns(name: str, text: str) -> tuple[str, str, str]:
    of_name, of_text = words(name), _without_stop_words(words(text))
    inside = (word[at:] for word in of_name for at in range(1, len(word) - _STEM + 1))
    prefixes = map(_prefix, (*of_name, *of_text, *inside))
    return " ".join(of_name), " ".join(of_text), " ".join(prefixes)


def _without_stop_words(found: list[str]) -> list[str]:
    return [word for word in found if word not in _STOP_WORDS]


def _prefix(word: str) -> str:
    return word[:_STEM] + "0"  # With the digit, it is not stemmed, and matches no whole word.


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
