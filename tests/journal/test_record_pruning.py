"""The limits on questions, answers and the audit trail."""

import time
from types import SimpleNamespace

import pytest

from supervisor import Settings
from supervisor.api.receipts import receipt_tool
from supervisor.door.access.principal import OWNER
from supervisor.features.workspace.api import AuditTrail
from supervisor.journal import file
from supervisor.journal.events import NOWHERE, weight
from supervisor.journal.log import EventLog
from supervisor.journal.questions import Answer, Question, Questions
from supervisor.journal.reading import read_page
from supervisor.journal.service import Journal

pytestmark = pytest.mark.anyio
LIMIT = 10_000  # This is a tenth of the history.


@pytest.fixture
def reopen(tmp_path, closing):
    return lambda: closing(Journal(Settings(state_dir=tmp_path, agent={"history_mb": 0.1})))


@pytest.fixture
def journal(reopen):
    return reopen()


def ask(journal, count, origin=NOWHERE):
    for number in range(count):
        question = Question("permission", f"Step {number}", "rm -r build", 0, origin=origin)
        journal.questions.record(question, Answer.choosing("allow" if number % 2 else "deny", "me"))


def run_commands(journal, count):
    for number in range(count):
        AuditTrail(journal.log).ran(OWNER, [f"program-{number}"])


async def pruned(journal):
    """The events that are left."""
    await journal.log.flush()
    await journal.pruning.prune()
    return (await read_page(journal.log, 0)).events


def data(events, kind):
    return [event.as_json()["data"] for event in events if event.kind == kind]


@pytest.mark.parametrize(("flood", "newest"), [(ask, b"Step 399"), (run_commands, b"program-399")])
async def test_a_flood_leaves_the_newest_within_the_limit_and_a_notice(journal, flood, newest):
    flood(journal, 400)
    *kept, notice = await pruned(journal)
    assert LIMIT * 0.8 < sum(weight(len(event.data)) for event in kept) <= LIMIT
    assert any(newest in event.data for event in kept)
    assert notice.as_json()["data"]["code"] == "pruned"


async def test_a_question_goes_together_with_its_answer(journal):
    ask(journal, 100)
    events = await pruned(journal)
    asked, answered = ([each["id"] for each in data(events, k)] for k in ("question", "answer"))
    assert (asked, len(asked) < 100) == (answered, True)


async def test_an_open_question_stays(journal):
    await journal.questions.put(old := Question("host", "Old", "", 2**34))
    ask(journal, 100)
    assert data(await pruned(journal), "question")[0]["id"] == old.id
    journal.questions.settle(old.id, Answer("closed"))
    await journal.log.flush()


async def test_no_flood_of_questions_pushes_out_the_audit_trail(journal):
    run_commands(journal, 1)
    ask(journal, 400)
    assert [each["code"] for each in data(await pruned(journal), "notice")] == ["exec", "pruned"]


async def test_a_receipt_is_the_same_after_its_questions_are_pruned(journal):
    async def state_of(ident):
        return "pending"

    async def receipt():
        tool = receipt_tool(SimpleNamespace(state_of=state_of), journal, {})
        call = SimpleNamespace(principal=OWNER, params={"arguments": {"interactionId": "0"}})
        return (await tool.call(call))["structuredContent"]

    ask(journal, 3, await journal.history.begin("main", "Tidy up.", "owner"))
    await journal.log.flush()
    before = await receipt()
    ask(journal, 100)
    assert [event.kind for event in await pruned(journal) if event.interaction == 0] == ["prompt"]
    assert (await receipt(), len(before["questions"])) == (before, 3)


async def test_a_file_of_the_format_before_the_limits_is_pruned_too(
    tmp_path, closing, reopen, monkeypatch
):
    with monkeypatch.context() as patched:
        patched.setattr(file, "_MIGRATIONS", file._MIGRATIONS[:2])
        old = closing(file.open_journal(tmp_path))
    log = EventLog(old, tmp_path, time.time)
    ask(SimpleNamespace(questions=Questions(log)), 100)
    await log.flush()
    old.close()
    assert 0 < len(data(await pruned(reopen()), "question")) < 100
