"""A task's diff and undo hold its own changes, and nobody else's."""

import asyncio
import contextlib
import itertools
import random
import sqlite3

import pytest

from supervisor.features.workspace.authors import NEVER, Author, FileChange, Window, author_of
from supervisor.features.workspace.files import Files
from supervisor.features.workspace.messages import WorkspaceError
from tests.workspace.project import statuses
from tests.workspace.test_undo_property import SEEDS

pytestmark = pytest.mark.anyio

CALLS = itertools.count()
TICK = 0.012  # Files that are changed closer together than this can have the same time.
LINES = "".join(f"line {number}\n" for number in range(20))


def others(diff):
    return {file["path"]: file["status"] for file in diff["others"]}


def marked(diff, mark):
    return {file["path"] for file in diff["files"] if file.get(mark)}


def announce(run, *named):
    """A call that edits the `named` files, or with none a command."""
    call = {"sessionUpdate": "tool_call", "toolCallId": str(next(CALLS)), "status": "pending"}
    call |= {"kind": "edit" if named else "execute"}
    call |= {"locations": [{"path": str(name)} for name in named]}
    run.watcher.hear(call)
    return call


def complete(run, call):
    run.watcher.hear(call | {"sessionUpdate": "tool_call_update", "status": "completed"})


@contextlib.asynccontextmanager
async def question(run, *named, allowed=True):
    call = announce(run, *named)
    with run.watcher.waiting(call):
        await run.watcher.catch_up()
        yield call
        await run.watcher.catch_up()
    if allowed:
        run.watcher.allow(call)


@contextlib.asynccontextmanager
async def tool(run, *named):
    """A call that has been asked about, and allowed."""
    async with question(run, *named) as call:
        pass
    yield
    complete(run, call)
    await run.watcher.catch_up()


async def upload(work, path, text):
    async def content():
        yield text.encode()

    async with contextlib.aclosing(Uploads(work.layout, work.snapshots.by_operator)) as files:
        await files.write(path, content())


class Uploads(Files):
    aclose = Files.close


@pytest.mark.parametrize("allowed", [True, False])
async def test_what_you_do_while_a_question_waits_stays(project, allowed):
    work = project()
    work.sh("echo 1 > notes.md; echo 1 > old")
    async with work.task() as run:
        async with tool(run):
            work.sh("echo 1 > own")
        run.watcher.allow(announce(run))  # A server, whose call Codex never completes.
        announce(run)  # The agent's next call waits behind the question.
        async with question(run, allowed=allowed) as call:
            await asyncio.sleep(TICK)
            work.sh("echo mine > notes.md; rm old; mkdir empty")
            await upload(work, "docs/sent", "sent")
        complete(run, call)
    diff = await work.diff(run.ident)
    assert statuses(diff) == {"own": "added"}
    assert others(diff) == {"docs/sent": "added", "notes.md": "modified", "old": "deleted"}
    kept = {path: entry for path, entry in work.state().items() if path != "own"}
    await work.undo(run.ident)
    assert work.state() == kept


async def test_what_you_do_while_the_agent_thinks_stays_though_no_call_asks(project):
    work = project()
    async with work.task() as run:
        work.sh("echo mine > early; sleep 0.3")
        call = announce(run)
        work.sh("echo 1 > own")  # No snapshot has come in between.
        complete(run, call)
        work.sh(f"sleep {TICK}; echo mine > late")
    diff = await work.diff(run.ident)
    assert (statuses(diff).keys(), others(diff).keys()) == ({"own"}, {"early", "late"})


async def test_a_call_that_only_reads_claims_nothing(project):
    work = project()
    async with work.task() as run:
        run.watcher.hear({"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "read"})
        work.sh("touch mine")
    assert statuses(await work.diff(run.ident)) == {}


async def test_an_edit_claims_only_what_it_names_and_a_command_is_unsure(project):
    work = project()
    work.sh("mkdir real; ln -s real link")
    async with work.task() as run:
        async with tool(run, work.root / "link/new/a", "b"):
            work.sh("mkdir real/new; touch real/new/a b mine")
        async with tool(run):
            work.sh("touch c")
    diff = await work.diff(run.ident)
    assert statuses(diff).keys() == {"real/new/a", "b", "c"}
    assert (marked(diff, "unsure"), others(diff)) == ({"c"}, {"mine": "added"})
    await work.undo(run.ident)
    assert work.state().keys() == {"real", "link", "mine"}


@pytest.mark.parametrize("order", ["you agent", "agent you", "agent you agent", "you agent you"])
async def test_your_edit_survives_in_a_file_that_the_agent_edits_too(project, order):
    work = project()
    (file := work.root / "a").write_text(expected := LINES)
    async with work.task() as run:
        for number, who in enumerate(order.split()):
            line, changed = f"line {number * 6}\n", f"{who}\n"
            async with tool(run, "a") if who == "agent" else question(run, allowed=False):
                file.write_text(file.read_text().replace(line, changed))
            expected = expected.replace(line, changed) if who == "you" else expected
    diff, done = await work.diff(run.ident), file.read_text()
    assert "+agent" in diff["patch"]
    assert "+you" not in diff["patch"]
    undone = await work.undo(run.ident)
    assert file.read_text() == expected
    await work.undo(undone["undoId"])
    assert file.read_text() == done


async def test_where_you_both_changed_one_line_an_undo_goes_back_to_yours(project):
    work = project()
    work.sh("echo first | tee a > b")
    async with work.task() as run:
        async with tool(run, "a", "b"):
            work.sh("echo agent | tee a > b")
        work.sh("echo you | tee a > b")
        async with tool(run, "a"):
            work.sh("echo again > a")
    with pytest.raises(WorkspaceError, match=r"later changes to 'b'.*except"):
        await work.undo(run.ident)
    assert "in 'a'" in (await work.undo(run.ident, "b"))["notes"][0]
    assert {(work.root / name).read_text() for name in "ab"} == {"you\n"}


async def test_two_conversations_that_write_at_once_each_undo_their_own(project):
    work = project()
    async with work.task() as one, work.task("other") as two:
        async with tool(one, "new/a"), tool(two, "new/b"):
            work.sh("mkdir new; touch new/a new/b")
        async with tool(one, "c"), tool(two):
            work.sh("touch c d")
    assert statuses(await work.undo(one.ident)).keys() == {"new/a", "c"}
    assert work.state().keys() == {"new", "new/b", "d"}
    assert statuses(await work.undo(two.ident)).keys() == {"new/b", "d"}


async def test_a_file_that_either_of_two_may_have_changed_stops_the_undo(project):
    work = project()
    async with work.interaction() as outer:
        work.sh("touch alone")
        inner = await work.run("touch either")
    for ident in (outer, inner):
        assert marked(await work.diff(ident), "shared") == {"either"}
        with pytest.raises(WorkspaceError, match="may have changed 'either'"):
            await work.undo(ident)
    assert statuses(await work.undo(outer, "either")) == {"alone": "deleted"}


async def test_uploads_commands_and_undos_during_a_command_are_not_its_work(project):
    work = project()
    earlier = await work.run("touch undone")
    async with work.interaction() as ident:
        work.sh("touch own")
        await upload(work, "sent", "")
        async with work.snapshots.by_operator(None):
            work.sh("touch ran")
        await work.undo(earlier)
    assert statuses(await work.undo(ident)) == {"own": "deleted"}
    assert work.state().keys() == {"sent", "ran"}


@pytest.mark.parametrize("opened", ["before the task", "after the task"])
async def test_a_running_programs_database_loses_no_row(project, opened):
    work = project()

    def connect():
        database = sqlite3.connect(work.root / "app.db", isolation_level=None)
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (a)")
        return database

    database = connect()
    async with work.interaction() as ident:
        database.execute("INSERT INTO t VALUES (1)")
        work.sh("touch own")
        if opened == "after the task":
            database.close()
    database = connect() if opened == "after the task" else database
    undone = await work.undo(ident)
    assert statuses(undone) == {"own": "deleted"}
    assert "'app.db" in " ".join(undone["notes"])
    database.close()
    with contextlib.closing(connect()) as again:
        assert again.execute("SELECT count(*) FROM t").fetchone() == (1,)


async def test_except_leaves_files_and_folders_and_refuses_a_wrong_name(project):
    work = project()
    ident = await work.run("mkdir d; touch a b d/c")
    with pytest.raises(WorkspaceError, match="did not change 'typo'"):
        await work.undo(ident, "a", "typo")
    with pytest.raises(WorkspaceError, match="nothing to undo"):
        await work.undo(ident, "a", "b", "d")
    undone = await work.undo(ident, "./a", "d/")
    assert work.state().keys() == {"a", "d", "d/c"}
    assert marked(await work.diff(ident), "undone") == {"b"}
    work.sh("echo later > a")
    assert statuses(await work.undo(undone["undoId"])) == {"b": "added"}


async def test_the_agent_is_told_of_an_undo_once_and_in_its_own_conversation(project):
    work = project()
    await work.undo(await work.run("touch a"))
    told = []
    for conversation, takes in (("other", True), ("main", False), ("main", True), ("main", True)):
        async with work.task(conversation) as run:
            told.append(takes and "'a'" in run.watcher.take_news())
    assert told == [False, False, True, False]


async def test_a_question_that_outlasts_its_task_leaves_no_claim(project):
    work = project()
    with contextlib.ExitStack() as later:
        async with work.task() as run:
            announce(run)
            later.enter_context(run.watcher.waiting(None))
    assert statuses(await work.undo(await work.run("touch a"))) == {"a": "deleted"}


SECOND = 10**9


@pytest.mark.parametrize(
    ("windows", "author"),
    [
        ([], Author.OTHER),
        ([Window("t", 0)], Author.UNSURE),
        ([Window("t", 0, 4 * SECOND)], Author.OTHER),
        ([Window("t", 6 * SECOND, slack=SECOND)], Author.UNSURE),
        ([Window("t", 6 * SECOND, slack=SECOND), Window("u", 0)], Author.OTHER),
        ([Window("t", 0, names=["d"]), Window("u", 0)], Author.OWN),
        ([Window("t", 0, names=["d/a-", "d/ab", "da"])], Author.OTHER),
        ([Window("t", 0), Window("u", 0, names=["d/a"])], Author.OTHER),
        ([Window("t", 0), Window("u", 0, SECOND, ["d/a"])], Author.SHARED),
        ([Window("t", 0, NEVER, ["d/a"]), Window(None, 0, NEVER, ["d/a"])], Author.SHARED),
        ([Window("t", 0), Window(None, 4 * SECOND, 6 * SECOND)], Author.OTHER),
        ([Window("t", 0), Window(None, 0, 6 * SECOND)], Author.SHARED),
    ],
)
def test_whose_a_change_is(windows, author):
    assert author_of(FileChange("d/a", 5 * SECOND, 5 * SECOND), "t", windows) is author


class Everybody:
    """Two tasks, a person, uploads and a service, who take random turns.

    Each writes lines that no other write has, into files that any of them may have written.
    """

    def __init__(self, work, seed):
        self.work, self.random = work, random.Random(seed)
        self.written = {}  # Each line's author, and its file.
        self.service = (work.root / "service.log").open("a", buffering=1)
        self.running = {}  # The open call of each task, with the file that it names.
        for name in "ab":
            (work.root / name).write_text(LINES * 3)

    def pick(self):
        return self.random.choice(["a", "b", "c", "d/e", "d/f/g", f"new{len(self.written)}"])

    def changed(self, author, path):
        file, line = self.work.root / path, f"{author} {len(self.written)}\n"
        lines = file.read_text().splitlines(keepends=True) if file.exists() else []
        lines.insert(self.random.randint(0, len(lines)), line)
        self.written[line] = author, path
        return "".join(lines)

    def write(self, author, path):
        (self.work.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.work.root / path).write_text(self.changed(author, path))

    async def step(self, runs):
        run, path = self.random.choice(runs), self.pick()
        match self.random.choice(["task"] * 4 + ["hand", "upload", "service"]):
            case "task" if run.ident in self.running:
                call, named = self.running.pop(run.ident)
                if named or not self.is_named(path):
                    self.write(run.ident, named or path)
                complete(run, call)
                await run.watcher.catch_up()
            case "task":
                named = self.random.choice([path, path, None])
                async with question(run, *filter(None, [named])) as call:
                    self.by_hand(self.pick())
                self.running[run.ident] = call, named
            case "hand":
                self.by_hand(path)
            case "upload":
                await upload(self.work, path, self.changed("upload", path))
            case "service":
                self.written[line := f"service {len(self.written)}\n"] = "service", "service.log"
                self.service.write(line)
        await asyncio.sleep(TICK)

    def is_named(self, path):
        return any(named == path for _, named in self.running.values())

    def by_hand(self, path):
        """A save cannot be told from the work of a running command, or of an edit to that file."""
        is_hidden = self.is_named(path) or self.is_named(None)
        self.write("hidden" if is_hidden else "hand", path)

    def lines(self):
        files = (self.work.root / path for _, path in self.written.values())
        return {line for f in files if f.exists() for line in f.read_text().splitlines(True)}


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_undo_takes_back_a_change_that_is_known_to_be_anothers(project, seed):
    work = project()
    everybody = Everybody(work, seed)
    with everybody.service:
        async with work.task() as one, work.task("other") as two:
            for _ in range(25):
                await everybody.step([one, two])
        undone = 0
        for ident in (one.ident, two.ident):
            before, diff, excepted = everybody.lines(), await work.diff(ident), []
            for path in statuses(diff):  # Leave out only what it refuses.
                rest = [other for other in statuses(diff) if other != path]
                try:
                    await work.undo((await work.undo(ident, *rest))["undoId"])
                except WorkspaceError:
                    excepted.append(path)
            assert everybody.lines() == before
            if len(excepted) < len(diff["files"]):
                await work.undo(ident, *excepted)
            after = everybody.lines()
            assert {everybody.written[line][0] for line in before - after} <= {ident, "hidden"}
            undone += len(before - after)
            only_its = [
                path
                for path in {path for _, path in everybody.written.values()}
                if {who for who, where in everybody.written.values() if where == path} == {ident}
            ]
            left = {everybody.written[line][1] for line in after if line.startswith(f"{ident} ")}
            assert left.intersection(only_its) <= marked(diff, "shared")
    assert undone
    assert not any(work.warnings.values())


async def test_your_work_before_an_edit_that_asks_nothing_stays(project):
    work = project()
    async with work.task() as run:
        work.sh("echo mine > a")
        await asyncio.sleep(1.5)
        call = announce(run, "a")
        work.sh("echo agent >> a")
        complete(run, call)
    await work.undo(run.ident)
    assert (work.root / "a").read_text() == "mine\n"


@pytest.mark.parametrize("ending", ["both are denied", "the edit fails"])
async def test_a_call_that_never_ran_claims_nothing(project, ending):
    work = project()
    async with work.task() as run:
        first = announce(run) if ending == "both are denied" else announce(run, "notes")
        await asyncio.sleep(0.15)
        work.sh("echo mine > notes")
        await asyncio.sleep(0.3)
        second = announce(run, "other")
        await asyncio.sleep(0.1)
        for call in (first, second):
            if ending == "both are denied":
                with run.watcher.waiting(call):
                    await run.watcher.catch_up()
            run.watcher.hear(call | {"sessionUpdate": "tool_call_update", "status": "failed"})
    diff = await work.diff(run.ident)
    assert (statuses(diff), others(diff)) == ({}, {"notes": "added"})


async def test_a_moved_file_stays_if_its_going_counts_as_anothers(project):
    work = project()
    work.sh(f"echo only > a; sleep {TICK}")
    async with work.task() as one, work.task("other") as two, tool(two, "a"), tool(one):
        work.sh("mv a b")
    assert "'b'" in (await work.undo(one.ident))["notes"][0]
    assert (work.root / "b").read_text() == "only\n"


async def test_a_file_that_goes_during_a_command_of_yours_can_be_brought_back(project):
    work = project()
    work.sh("touch draft")
    async with work.interaction() as ident, work.snapshots.by_operator(None):
        work.sh("rm draft")
    assert statuses(await work.undo(ident)) == {"draft": "added"}
