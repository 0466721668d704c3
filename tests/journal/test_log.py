"""The event log's parts, in this process."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest

from supervisor import Settings
from supervisor.journal.events import Kind, Origin
from supervisor.journal.history import Ending
from supervisor.journal.questions import Question
from supervisor.journal.reading import read_page
from supervisor.journal.service import Journal
from supervisor.runtime import reserve
from supervisor.runtime.errors import StorageError
from tests.support.cancelling import cancellation_points, nothing_leaks

pytestmark = pytest.mark.anyio


@pytest.fixture
async def journal(tmp_path):
    with contextlib.closing(Journal(Settings(state_dir=tmp_path))) as journal:
        await journal.remember("the file", "is open")
        yield journal
        await journal.log.flush()


async def limit_pages(journal, more):
    """SQLite then says that the disk is full."""
    ((pages,),) = await journal.database.read("PRAGMA page_count")
    await journal.database.read(f"PRAGMA max_page_count = {pages + more}")


async def logged(journal):
    await journal.log.flush()
    return [event.as_json() for event in (await read_page(journal.log, 0)).events]


async def test_on_a_full_disk_a_run_ends_with_the_cause_and_its_gap_is_owned_up_to(journal):
    origin = await journal.history.begin("main", "print a lot", "owner")
    await limit_pages(journal, 2)
    journal.log.add(origin, Kind.OUTPUT, {"text": "x" * 100_000})
    await journal.history.finish(origin, Ending("completed", {"value": "x" * 100_000 + "end"}))
    state, why = await journal.history.ending_of(0)
    assert (state, "disk is full" in why, why[-3:]) == ("rejected", True, "end")
    assert "disk is full" in journal.warnings()[0]
    assert (await journal.history.newest(5, None, "rejected", None))[0]["interactionId"] == "0"
    with pytest.raises(StorageError):
        await journal.history.begin("main", "x" * 100_000, "owner")

    await limit_pages(journal, 1000)
    await journal.history.begin("main", "again", "owner")
    kinds = [event["kind"] for event in await logged(journal)]
    assert (kinds, journal.warnings()) == (["prompt", "notice", "end", "prompt"], [])


async def test_a_small_change_is_not_lost_with_large_output_beside_it(journal):
    await limit_pages(journal, 2)
    journal.log.add(Origin("main"), Kind.OUTPUT, {"text": "x" * 100_000})
    assert await journal.history.begin("main", "small", "owner") == Origin("main", 0)


async def test_a_cancelled_question_is_closed_exactly_once(journal):
    async def ask():
        question = Question("permission", "title", "detail", journal.log.wall_clock() + 0.02)
        return await journal.questions.ask(question)

    async for point in cancellation_points():
        async with nothing_leaks():
            await point.run(ask())
        kinds = [event["kind"] for event in await logged(journal)]
        assert (kinds, journal.questions.pending()) == (
            ["question", "answer"] * (len(kinds) // 2),
            [],
        )


async def test_a_question_is_listed_only_once_it_is_stored(journal):
    disk = threading.Event()
    busy = journal.database.inspect(lambda database: disk.wait(), None)
    question = Question("permission", "title", "detail", journal.log.wall_clock() + 600)
    asking = asyncio.create_task(journal.questions.ask(question))
    listing = asyncio.create_task(journal.questions.listed())
    listed_early, _ = await asyncio.wait([listing], timeout=0.05)
    disk.set()
    await busy
    assert not listed_early
    assert [each["id"] for each in await listing] == [question.id]
    assert journal.database.read_now("SELECT id FROM open_questions") == [(question.id,)]
    asking.cancel()
    await asyncio.wait([asking])


@pytest.fixture
async def full_disk(journal, monkeypatch):
    """Fills a disk on which only what the reserve frees is room."""
    spend = reserve.spend

    def spend_and_grow(folder):  # This runs in the database's thread.
        if freed := spend(folder):
            ((pages,),) = journal.database.read_now("PRAGMA max_page_count")
            journal.database.read_now(f"PRAGMA max_page_count = {pages + 64}")
        return freed

    monkeypatch.setattr(reserve, "spend", spend_and_grow)
    reserve.fill(journal.log.folder)
    return lambda: limit_pages(journal, 0)


@pytest.mark.parametrize("fills", ["before the question", "before the answer"])
async def test_an_answer_on_a_full_disk_is_stored_in_the_reserve(journal, full_disk, fills):
    form = {"properties": {"text": {"type": "string"}}}
    expires, large = journal.log.wall_clock() + 600, "x" * 50_000
    question = Question("input", "title", large, expires, schema=form)
    if fills == "before the question":
        await full_disk()
    await journal.questions.put(question)
    await full_disk()
    await journal.questions.answer(question.id, None, {"text": large}, "owner")
    asked, answered = await logged(journal)
    assert (asked["data"]["detail"], answered["data"]["content"]) == (large, {"text": large})
    assert await journal.database.read("SELECT * FROM open_questions") == []


async def test_while_the_reserve_is_spent_steps_are_dropped_and_a_result_is_kept(
    journal, full_disk
):
    origin = await journal.history.begin("main", "print a lot", "owner")
    await full_disk()
    await journal.remember("large", "x" * 100_000)
    journal.log.add(origin, Kind.OUTPUT, {"text": "a step"})
    await journal.history.finish(origin, Ending("completed", {"value": "x" * 100_000}))
    assert (await journal.history.ending_of(0)).state == "completed"
    assert [event["kind"] for event in await logged(journal)] == ["prompt", "notice", "end"]
    assert "No task starts" in journal.warnings()[0]
    await journal.mend()
    assert (journal.log.folder / reserve.FILE_NAME).stat().st_size == reserve.SIZE
    assert journal.warnings() == []


async def test_no_task_starts_until_the_reserve_can_be_whole(journal, monkeypatch):
    nearly_full = SimpleNamespace(f_blocks=1000, f_bavail=1000, f_frsize=4096)
    monkeypatch.setattr(reserve.os, "statvfs", lambda folder: nearly_full)
    with pytest.raises(StorageError, match="No task starts"):
        await journal.history.begin("main", "anything", "owner")
    assert await journal.history.state_of(0) is None


async def test_an_answer_that_even_the_reserve_cannot_hold_is_closed_with_what_it_was(journal):
    form = {"properties": {"text": {"type": "string"}}}
    question = Question("input", "title", "", journal.log.wall_clock() + 600, schema=form)
    await journal.questions.put(question)
    await limit_pages(journal, 0)
    await journal.questions.answer(question.id, None, {"text": "x" * 50_000}, "owner")
    await limit_pages(journal, 1000)
    await journal.mend()
    _, answered = await logged(journal)
    assert answered["data"]["reason"] == "It was answered, and that could not be stored."


async def test_open_questions_are_bounded(journal):
    expires = journal.log.wall_clock() + 600
    asking = [
        asyncio.create_task(journal.questions.ask(Question("permission", "t", "d", expires)))
        for _ in range(201)
    ]
    assert (await asking[-1]).state == "closed"
    assert len(journal.questions.pending()) == 200
    for task in asking:
        task.cancel()
    await asyncio.wait(asking)
