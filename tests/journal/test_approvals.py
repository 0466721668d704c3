"""A change to an approval stands, even if its arguments cannot be erased from the disk at once."""

import contextlib
import time

import pytest

from supervisor.journal.approvals import Approval
from supervisor.journal.service import Journal
from supervisor.runtime.errors import StorageError
from supervisor.settings.model import Settings

pytestmark = pytest.mark.anyio

WANTED = Approval("key", "box__wipe", "trace", "main", 0)
SECRET = "a secret among the arguments"
CHANGES = {
    "allow": lambda journal, ident: journal.questions.answer(ident, "allow", None, "owner"),
    "deny": lambda journal, ident: journal.questions.answer(ident, "deny", None, "owner"),
    "withdraw": lambda journal, ident: journal.approvals.withdraw(WANTED.origin),
}


async def full_disk():
    raise StorageError("The disk is full.")


@pytest.fixture(params=CHANGES)
async def changed_on_a_full_disk(request, tmp_path, monkeypatch):
    with contextlib.closing(Journal(Settings(state_dir=tmp_path))) as journal:
        asked = await journal.approvals.claim(WANTED, SECRET)
        with monkeypatch.context() as patch:
            patch.setattr(journal.database, "scrub", full_disk)
            await CHANGES[request.param](journal, asked.id)
        await journal.flush()
        yield journal


async def test_the_change_succeeds(changed_on_a_full_disk):
    assert changed_on_a_full_disk.questions.pending() == []


async def test_the_arguments_are_erased_later(changed_on_a_full_disk, tmp_path):
    def is_on_disk():
        return any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())

    assert is_on_disk()
    await changed_on_a_full_disk.approvals.forget_expired()
    assert not is_on_disk()


@pytest.mark.parametrize("change", [*CHANGES, "expire", "expire and ask again"])
async def test_whenever_we_are_killed_an_approval_is_open_or_has_its_one_answer(tmp_path, change):
    now, seen = [time.time()], []
    with contextlib.closing(Journal(Settings(state_dir=tmp_path), lambda: now[0])) as journal:
        asked = await journal.approvals.claim(WANTED, SECRET)
        write_now = journal.database.write_now

        def write_and_look(work, *, durable):
            result = write_now(work, durable=durable)
            is_open = "SELECT count(*) FROM approvals WHERE id = ? AND state = 'open'"
            answers = "SELECT count(*) FROM events WHERE kind = 'answer'"
            seen.extend(journal.database.read_now(f"SELECT ({is_open}), ({answers})", asked.id))
            return result

        journal.database.write_now = write_and_look
        if change in CHANGES:
            await CHANGES[change](journal, asked.id)
        else:
            now[0] += 10_000
            if change == "expire and ask again":
                await journal.approvals.claim(WANTED, SECRET)
            journal.questions.pending()
            await journal.approvals.forget_expired()
        await journal.flush()
    assert set(seen) == {(0, 1)}
