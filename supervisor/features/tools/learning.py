"""Past queries: those that led to a successful call, and so count toward its tool.

They only reorder the tools that are on offer. No tool or route shows them, so that a query cannot
carry a secret or an instruction to anyone.
"""

import asyncio
import logging
import re
import sqlite3
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass, field

from supervisor.features.tools.screening import Capability, clean
from supervisor.features.tools.store import Store
from supervisor.runtime.errors import StorageError
from supervisor.runtime.redaction import MASK, Redactor

MAX_CHARACTERS = 300
_LONGEST_WORD = 20
_PUNCTUATION = "\"'`()[]{}<>.,;:!?*\u2018\u2019\u201c\u201d\u3001\u3002\uff01\uff0c\uff1f"
_LABELLED_SECRET = re.compile(
    r"""(?ix) ( pass(?:word|wd|phrase) | bearer | (?:secret|token|key|pin) (?=["']?\s*[:=]|\sis\s) )
    ["']? (?:\s*[:=]\s* | \s+(?:is\s+)?) (?:"[^"]*" | '[^']*' | \S+)"""
)
# A word has letters, with at most two joints, as in `create_pull_request`. `s3` and `k8s` count.
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-_'\u2019][^\W\d_]+){0,2}|(?=.{2,4}$)[A-Za-z]+\d[a-z]*")
_CASE_CHANGE = re.compile("[a-z][A-Z]")
log = logging.getLogger(__name__)
MAX_PER_TOOL = 10
_MAX_IN_ALL = 10_000
_OPEN_SEARCHES = 200  # A call can name one of this many by its trace's id.
_LATEST_SEARCHES = 5  # A call that names none is matched with one of this many.
_QUERY_CHARACTERS = 2000
PastQueries = Mapping[tuple[str, str], tuple[str, ...]]  # The key is an id and a fingerprint.
_NONE: PastQueries = {}


def plain_words(query: str) -> str:
    """`query` in lower case, without numbers, addresses, paths, keys and labelled passwords."""
    parts = _LABELLED_SECRET.sub(r"\1", query.replace(MASK, " ")).split()
    words = (part.strip(_PUNCTUATION) for part in parts)
    return " ".join(filter(_is_plain, words)).lower()[:MAX_CHARACTERS]


def _is_plain(word: str) -> bool:
    if not word.isascii():  # Some scripts put no space between words, and marks within them.
        return not re.search(r"[\d@/\\=:]", word)
    return (
        len(word) <= _LONGEST_WORD
        and _PLAIN_WORD.fullmatch(word) is not None
        and len(_CASE_CHANGE.findall(word)) <= 2
    )


@dataclass
class _Search:
    query: str
    offered: Collection[str]
    credited: set[str] = field(default_factory=set)

    def led_to(self, ident: str) -> bool:
        """Agents reuse a trace's id, so a tool that was not offered must be the first one used."""
        return ident not in self.credited and (ident in self.offered or not self.credited)


class Learning:
    def __init__(self, store: Store, redactor: Redactor, *, enabled: bool) -> None:
        self._store = store
        self._redactor = redactor
        self._enabled = enabled
        self._searches: dict[str, _Search] = {}  # They are by the trace's id, oldest first.
        self._reading: Awaitable[PastQueries] | None = None

    def note_search(self, trace: str, query: str, offered: Collection[str]) -> None:
        if self._enabled:
            self._searches[trace] = _Search(query, offered)
        if len(self._searches) > _OPEN_SEARCHES:
            del self._searches[next(iter(self._searches))]

    async def note_success(self, trace: str, tool: Capability) -> None:
        """Store the query that led to this call, if one did. A failure is only logged."""
        search = self._searches.get(trace) or self._latest_that_offered(tool.id)
        if search is None or not search.led_to(tool.id):
            return
        search.credited.add(tool.id)
        words = plain_words(self._redactor.text(clean(search.query, _QUERY_CHARACTERS)))
        if not words:
            return
        self._reading = None
        try:
            await self._store.write(lambda db: _insert(db, tool, words), durable=False)
        except StorageError as error:
            log.warning("a search was not learned from: %s", error)

    async def queries(self) -> PastQueries:
        """Each tool's past queries. It is the same object for as long as they are the same."""
        if not self._enabled:
            return _NONE
        self._reading = self._reading or self._store.inspect(_read_all, _NONE)
        try:
            return await asyncio.shield(self._reading)
        except StorageError:
            self._reading = None
            return _NONE

    async def forget_changed(self, listed: Mapping[str, Capability]) -> None:
        """Forget what was learned about an earlier version of any of these tools."""
        for ident, fingerprint in await self.queries():
            if ident in listed and listed[ident].fingerprint != fingerprint:
                await self.forget(ident)

    async def forget(self, ident: str | None) -> int:
        """Erase one tool's past queries, or with None every tool's, and return their number."""

        def delete(database: sqlite3.Connection) -> int:
            query = "DELETE FROM past_queries WHERE capability = coalesce(?, capability)"
            return database.execute(query, [ident]).rowcount

        if ident is None:
            self._searches.clear()
        self._reading = None
        if count := await self._store.write(delete, durable=True):
            await self._store.scrub()
        return count

    def _latest_that_offered(self, ident: str) -> _Search | None:
        latest = list(self._searches.values())[-_LATEST_SEARCHES:]
        return next((search for search in reversed(latest) if ident in search.offered), None)


def _insert(database: sqlite3.Connection, tool: Capability, words: str) -> None:
    """Add a query as the newest, and drop the oldest that are over a limit."""
    database.execute(
        "INSERT INTO past_queries (capability, fingerprint, words) VALUES (?, ?, ?) "
        "ON CONFLICT (capability, fingerprint, words) "
        "DO UPDATE SET number = (SELECT max(number) + 1 FROM past_queries)",
        (tool.id, tool.fingerprint, words),
    )
    database.execute(
        "DELETE FROM past_queries WHERE number IN "
        "(SELECT number FROM past_queries WHERE capability = ? ORDER BY 1 DESC LIMIT -1 OFFSET ?)",
        (tool.id, MAX_PER_TOOL),
    )
    database.execute(
        "DELETE FROM past_queries WHERE number IN "
        "(SELECT number FROM past_queries ORDER BY 1 DESC LIMIT -1 OFFSET ?)",
        [_MAX_IN_ALL],
    )


def _read_all(database: sqlite3.Connection) -> PastQueries:
    found: dict[tuple[str, str], tuple[str, ...]] = {}
    query = "SELECT capability, fingerprint, words FROM past_queries"
    for ident, fingerprint, words in database.execute(query):
        found[ident, fingerprint] = (*found.get((ident, fingerprint), ()), words)
    return found
