"""Ranking tools by their words, with SQLite's FTS5."""

import re
import sqlite3
import threading
from collections.abc import Mapping, Sequence

_MOST_TERMS = 64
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
        terms = list(dict.fromkeys(_without_stop_words(words(query)) or words(query)))[:_MOST_TERMS]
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
