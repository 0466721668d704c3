"""Searching prompts and results."""

import contextlib
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Settings
from supervisor.journal import file
from supervisor.journal.history import Ending
from supervisor.journal.service import Journal
from supervisor.runtime.database import Database

pytestmark = pytest.mark.anyio
SECRET = "sk-wonderful-0123456789"


@pytest.fixture
async def journal(tmp_path):
    with contextlib.closing(Journal(Settings(state_dir=tmp_path))) as journal:
        journal.log.hide([SECRET])
        yield journal


async def add(journal, prompt, result=None, conversation="main"):
    origin = await journal.history.begin(conversation, prompt, "owner")
    if result is not None:
        await journal.history.finish(origin, Ending("completed", {"value": result}))
    return origin.interaction


async def found(journal, query, limit=50, before=None, state=None, conversation=None):
    rows = await journal.history.newest(limit, before, state, conversation, query)
    return [int(row["interactionId"]) for row in rows]


@pytest.mark.parametrize("result", [None, "Done."], ids=["pending", "ended"])
async def test_words_are_found_as_people_type_them(journal, result):
    await add(journal, "Fix the Café's login_form in src/app.py, 修复登录错误", result)
    for query in (
        "LOGIN fix",
        "cafe",
        "logi",
        "login_form",
        "src/app.py",
        "登录",
        '"fix"',
        "fix -",
    ):
        assert await found(journal, query) == [0], query
    for query in ("fix logout", "ogin", "录登", "fix OR zebra", "NOT", "*", "text:fix", "\0"):
        assert await found(journal, query) == [], query


async def test_results_filters_and_excerpts(journal):
    await add(journal, "first", "x " * 100 + "the Needle is\nhere " + "y " * 100)
    await add(journal, "a needle", "", "other")
    await add(journal, "needle again")
    assert await found(journal, "needle") == [2, 1, 0]
    assert await found(journal, "needle first") == [0]
    assert await found(journal, "needle", limit=2) == [2, 1]
    assert await found(journal, "needle", before="2", conversation="main") == [0]
    assert await found(journal, "needle", state="pending") == [2]
    (row,) = await journal.history.newest(1, "1", None, None, "needle")
    assert row["excerpt"].startswith("…x x")
    assert "the Needle is here y" in row["excerpt"]


async def test_no_search_tells_of_a_secret(journal):
    await add(journal, f"use {SECRET}", f"I used {SECRET} and half a character: \ud83d")
    assert await found(journal, "wond") == []
    assert "wond" not in str(await journal.history.newest(1, None, None, None, "used"))


@given(st.text('ab "*^:()-_é登\0', max_size=8))
async def test_no_query_is_taken_for_syntax_and_an_end_changes_no_match(journal, query):
    if not await found(journal, "ab"):
        for result in (None, ""):
            await add(journal, "ab aab b é 登a_b", result)
    assert await found(journal, query) in ([], [1, 0])


async def test_the_history_of_an_earlier_release_is_found(tmp_path):
    def fill(database: sqlite3.Connection):
        for n in range(450):
            database.execute(
                "INSERT INTO interactions VALUES (?, 'main', 'rejected', 1, 2, 0, '')", [n]
            )
            database.execute(
                "INSERT INTO interaction_texts VALUES (?, '\"broke\"', ?)", (n, f"n{n}x")
            )

    with contextlib.closing(Database(tmp_path / file.FILE_NAME, file._MIGRATIONS[:3])) as old:
        old.write_now(fill, durable=False)
    with contextlib.closing(Journal(Settings(state_dir=tmp_path))) as journal:
        assert await found(journal, "n7x broke") == [7]
        assert await journal.database.read("SELECT * FROM unindexed") == []
