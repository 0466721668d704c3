"""The store of links, when the disk is slow or failing and when its caller leaves."""

import asyncio
import contextlib
import errno
import sqlite3
import time
from pathlib import Path

import pytest

from supervisor.door.access.link_store import LinkStore
from supervisor.door.access.principal import LinkEnded
from supervisor.runtime import database
from supervisor.runtime.errors import StorageError, SupervisorError
from tests.support.cancelling import cancellation_points

pytestmark = pytest.mark.anyio


@pytest.fixture
def reopen(tmp_path, closing):
    """Opens the store, as a supervisor does when it starts."""
    return lambda: closing(LinkStore(tmp_path, "", time.time))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.01)


@contextlib.contextmanager
def locked(folder):
    with contextlib.closing(sqlite3.connect(folder / "links.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def stored_ids(folder):
    with contextlib.closing(sqlite3.connect(folder / "links.sqlite3")) as other:
        return {ident for (ident,) in other.execute("SELECT id FROM links")}


async def test_while_the_file_is_locked_only_the_call_that_writes_waits(reopen, tmp_path):
    store = reopen()
    old = await store.issue(3000, 60)
    with locked(tmp_path):
        issuing = asyncio.create_task(store.issue(3000, 60))
        await asyncio.sleep(0.05)
        await store.visit(old, lambda: asyncio.sleep(0))
        assert not issuing.done()
    assert (await issuing).id in store


async def test_a_link_ends_before_its_revocation_is_stored(reopen, tmp_path):
    store = reopen()
    link = await store.issue(3000, 60)
    with locked(tmp_path):
        revoking = asyncio.create_task(store.revoke(link.id))
        await asyncio.sleep(0)
        assert link.id not in store
    await revoking


async def test_a_revocation_that_the_file_does_not_take_still_holds(impatient, reopen, tmp_path):
    store = reopen()
    link, kept = await store.issue(3000, 60), await store.issue(3000, 60)
    with locked(tmp_path):
        await store.revoke(link.id)
    restarted = reopen()
    assert (link.id in restarted, kept.id in restarted) == (False, True)

    new = await restarted.issue(3000, 60)
    assert stored_ids(tmp_path) == {kept.id, new.id}
    assert not list(tmp_path.glob("*.revoked-link"))


async def test_a_revocation_that_cannot_be_stored_at_all_says_so_and_can_be_repeated(
    impatient, reopen, tmp_path, monkeypatch
):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = reopen()
    link = await store.issue(3000, 60)
    monkeypatch.setattr(Path, "touch", no_room)
    with locked(tmp_path), pytest.raises(StorageError, match="will work again after a restart"):
        await store.revoke(link.id)
    assert link.id not in store
    await store.revoke(link.id)
    assert link.id not in reopen()


async def test_memory_and_disk_agree_wherever_issuing_is_cancelled(reopen, tmp_path):
    store = reopen()
    async for point in cancellation_points():
        await point.run(store.issue(3000, 60))
        assert all(ident in store for ident in stored_ids(tmp_path))


@pytest.mark.parametrize("obstacle", [contextlib.nullcontext, locked])
async def test_a_link_stays_dead_wherever_revoking_is_cancelled(
    impatient, reopen, tmp_path, obstacle
):
    store = reopen()
    async for point in cancellation_points():
        link = await store.issue(3000, 60)
        with obstacle(tmp_path):
            await point.run(store.revoke(link.id))
        assert (link.id in store, link.id in reopen()) == (False, False)


async def test_a_visit_ends_when_the_wall_clock_jumps_past_its_link(tmp_path, closing):
    now = [1000.0]
    store = closing(LinkStore(tmp_path, "", lambda: now[0]))
    link = await store.issue(3000, 3600)

    async def sleep_for_a_day():
        now[0] += 24 * 3600
        await asyncio.Event().wait()

    with pytest.raises(LinkEnded):
        await store.visit(link, sleep_for_a_day)


async def test_the_number_of_live_links_is_limited(reopen, monkeypatch):
    monkeypatch.setattr("supervisor.door.access.link_store._MAX_LINKS", 2)
    store = reopen()
    first, _ = await store.issue(3000, 60), await store.issue(3000, 60)
    with pytest.raises(SupervisorError, match="2 live links"):
        await store.issue(3000, 60)
    await store.revoke(first.id)
    assert (await store.issue(3000, 60)).id in store
