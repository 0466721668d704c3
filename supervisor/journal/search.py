"""Finding interactions by the words of their prompts and results, with SQLite's FTS5.

The index holds no secret that we know, or a search would give one away a letter at a time. So it
is filled from here and not by SQL, once an interaction has ended. The others are read in full.
"""

import contextlib
import json
import re
import sqlite3
import unicodedata
from collections.abc import Mapping

from supervisor.journal.log import EventLog
from supervisor.runtime.errors import StorageError
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.textfile import replace_lone_surrogates

_CHARACTERS = 100_000  # So much of a prompt is searched, and so much of a result.
_AT_A_TIME, _CHARACTERS_AT_A_TIME = 200, 500_000  # Few enough that events are not held up.
_MAX_UNINDEXED = 1000
_SHORTEST_PREFIX = 3  # A shorter one stands for so many words that it would be slow.
_BEFORE, _EXCERPT = 40, 160
# These scripts have no spaces, so each character counts as a word, and a word as a phrase.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]")
_TEXTS = "SELECT id, input, outcome FROM interaction_texts"


class Search:
    def __init__(self, log: EventLog) -> None:
        self.is_behind = True
        self._log = log

    async def catch_up(self) -> None:
        """Index what has ended. On a full disk that is left for later."""
        database, redactor, self.is_behind = self._log.database, self._log.redactor, False
        with contextlib.suppress(StorageError):
            while await database.inspect(_next_to_index, None):
                await database.write(lambda file: _index_some(file, redactor), durable=False)

    async def find(self, query: str, filters: Mapping[str, object], limit: int) -> dict[int, str]:
        """The newest that have every word of `query`, each with an excerpt.

        `filters` are conditions on the table `interactions`, each with its value.
        """
        await self.catch_up()
        words, redactor = query.replace("\0", " ").split(), self._log.redactor
        where, values = "".join(f" AND {clause}" for clause in filters), list(filters.values())

        def find(database: sqlite3.Connection) -> dict[int, str]:
            indexed = database.execute(
                "SELECT id FROM words CROSS JOIN interactions ON id = words.rowid "
                f"WHERE words MATCH ?{where} ORDER BY words.rowid DESC LIMIT ?",
                [_expression(words), *values, limit],
            )
            found = [ident for (ident,) in indexed]
            others = database.execute(
                "SELECT id, input, outcome FROM unindexed CROSS JOIN interactions USING (id) "
                f"CROSS JOIN interaction_texts USING (id) WHERE 1{where} ORDER BY id DESC LIMIT ?",
                [*values, _MAX_UNINDEXED],
            )
            found += (row[0] for row in others if _has_all(_text(row, redactor), words))
            rows = database.execute(
                f"{_TEXTS} WHERE id IN (SELECT value FROM json_each(?))",
                [json.dumps(sorted(found)[-limit:])],
            )
            return {row[0]: _excerpt(_text(row, redactor), words) for row in rows}

        return await self._log.database.inspect(find, {}) if words else {}


def _next_to_index(database: sqlite3.Connection) -> list[int] | None:
    rows = database.execute(
        "SELECT id FROM unindexed CROSS JOIN interactions USING (id) WHERE state != 'pending' "
        f"ORDER BY id LIMIT {_AT_A_TIME}"
    )
    return [ident for (ident,) in rows]


def _index_some(database: sqlite3.Connection, redactor: Redactor) -> None:
    room = _CHARACTERS_AT_A_TIME
    for ident in _next_to_index(database) or ():
        for row in database.execute(f"{_TEXTS} WHERE id = ?", [ident]).fetchall():
            text = _spaced(_text(row, redactor))
            database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (ident, text))
            room -= len(text)
        database.execute("DELETE FROM unindexed WHERE id = ?", [ident])
        if room < 0:
            return


def _text(row: tuple[int, str, str], redactor: Redactor) -> str:
    outcome = json.loads(row[2])
    result = outcome.get("value") if isinstance(outcome, dict) else outcome
    parts = (redactor.without_tokens(str(part or ""))[:_CHARACTERS] for part in (row[1], result))
    return replace_lone_surrogates("\n".join(parts))


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def _expression(words: list[str]) -> str:
    """Each word is quoted, so that none is taken for FTS5's own syntax."""
    return " ".join(
        '"{}"{}'.format(_spaced(word).replace('"', " "), "*" * _is_prefix(word)) for word in words
    )


def _is_prefix(word: str) -> bool:
    return len(_tokens(word).rpartition(" ")[2]) >= _SHORTEST_PREFIX


def _tokens(text: str) -> str:
    """As the index sees it: in lower case, without accents, and with a space between words."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", _spaced(text).lower()))
    return " ".join(re.findall(r"[^\W_]+", plain))


def _has_all(text: str, words: list[str]) -> bool:
    known = f" {_tokens(text)} "
    wanted = [f" {_tokens(w)}{'' if _is_prefix(w) else ' '}" for w in words if _tokens(w)]
    return bool(wanted) and all(word in known for word in wanted)


def _excerpt(text: str, words: list[str]) -> str:
    found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(found.start() - _BEFORE, 0) if found else 0
    piece = " ".join(text[start : start + _EXCERPT].split())
    return f"{'…' if start else ''}{piece}{'…' if text[start + _EXCERPT :].strip() else ''}"
