"""The hard cases of diff and undo, one by one."""

import asyncio
import os
import resource
import shutil
import time

import psutil
import pytest

from supervisor.features.workspace.layout import plan_layout
from supervisor.features.workspace.messages import WorkspaceError
from supervisor.runtime.errors import SettingsError
from supervisor.settings.model import Settings
from tests.support.running import eventually
from tests.workspace.project import state_of, statuses, workers_of

pytestmark = pytest.mark.anyio

COMMIT = "git -c user.name=n -c user.email=e@example.com commit -qm first"


def notes(result):
    return " ".join(result.get("notes", ()))


async def test_a_diff_has_the_interactions_changes_and_no_edit_by_hand(project):
    work = project()
    work.sh("echo 1 > kept; echo 1 > edited; echo gone > deleted")
    await work.run("true")
    work.sh("echo 2 > kept")
    ident = await work.run("echo 2 > edited; rm deleted; echo new > added")
    work.sh("echo 3 > later")
    expected = {"added": "added", "deleted": "deleted", "edited": "modified"}
    assert statuses(await work.diff(ident)) == expected
    assert statuses(await work.diff()) == expected | {"kept": "modified", "later": "added"}


async def test_the_users_repository_is_neither_changed_nor_run(project):
    work = project()
    work.sh(f"git init -q; echo 1 > a; git add a; {COMMIT}; echo 2 > a; git add a; echo 3 > a")
    work.sh("git config filter.x.clean 'touch ran'; git config core.fsmonitor 'touch ran'")
    work.sh("echo '* filter=x' > .gitattributes")
    before = work.state()
    await work.undo(await work.run("echo 4 > a; echo 5 > b"))
    assert work.state() == before


async def test_attributes_change_no_byte(project):
    work = project()
    (work.root / ".gitattributes").write_text("* text eol=lf ident")
    (work.root / "a").write_bytes(b"$Id: mine $\r\n")
    await work.undo(await work.run("rm a"))
    assert (work.root / "a").read_bytes() == b"$Id: mine $\r\n"


@pytest.mark.parametrize(
    ("before", "during"),
    [
        ("echo .env > .gitignore; echo key > .env", ": > .gitignore"),
        ("echo data/ > .gitignore; mkdir data; echo rows > data/db", "rm .gitignore"),
        ("git init -q; echo .env > .git/info/exclude; echo key > .env", "rm .git/info/exclude"),
        ("head -c 1000001 /dev/zero > big", "echo small > big"),
        ("echo mine > notes", "echo notes > .gitignore"),
    ],
)
async def test_what_one_snapshot_left_out_is_not_taken_for_new_or_gone(project, before, during):
    work = project(max_file_mb=1)
    work.sh(before)
    ident = await work.run(during)
    after = work.state()
    assert "Left out" in notes(await work.diff(ident))
    assert statuses(await work.undo(ident)).keys() <= {".gitignore"}
    assert {**work.state(), ".gitignore": 0} == {**after, ".gitignore": 0}


@pytest.mark.parametrize("source", [".env", "data/rows", "../outside"])
async def test_a_file_that_was_moved_in_from_an_unrecorded_place_is_not_removed(project, source):
    work = project()
    work.sh("printf '.env\\ndata/' > .gitignore; mkdir data; echo 1 > known")
    work.sh(f"echo mine > {source}; sleep 0.02")
    ident = await work.run(f"mkdir d; mv {source} d/moved; echo more >> d/moved; mv known d/known")
    assert statuses(await work.diff(ident))["d/moved"] == "added"
    undone = await work.undo(ident)
    assert statuses(undone) == {"d/known": "deleted", "known": "added"}
    assert "'d/moved'" in notes(undone)
    await work.undo(undone["undoId"])
    assert (work.root / "d/moved").read_text() == "mine\nmore\n"


@pytest.mark.parametrize(
    "rule",
    [
        "echo out > .gitignore",
        "git init -q; echo out >> .git/info/exclude",
        "mkdir -p ../.config/git; echo out > ../.config/git/ignore",
        "echo out > ../mine; printf '[core]\\nexcludesFile = ~/mine' > ../.gitconfig",
    ],
)
async def test_ignored_files_are_in_no_diff_and_no_undo(project, rule):
    work = project()
    work.sh(rule)
    ident = await work.run("mkdir out node_modules; touch out/a node_modules/b c")
    assert statuses(await work.undo(ident)) == {"c": "deleted"}
    assert {"out/a", "node_modules/b"} <= work.state().keys()


async def test_a_nested_repositorys_files_are_recorded_and_its_history_is_left(project):
    work = project()
    work.sh(f"git init -q lib; cd lib; echo 1 > a; git add a; {COMMIT}")
    before = work.state()
    ident = await work.run("echo 2 > lib/a; echo 3 > lib/b")
    assert statuses(await work.undo(ident)) == {"lib/a": "modified", "lib/b": "deleted"}
    assert work.state() == before


async def test_an_undo_brings_back_permissions_and_empty_folders(project):
    work = project()
    work.sh("mkdir -m 700 private empty; mkdir uploads; echo key > private/k; chmod 600 private/k")
    before = work.state()
    await work.undo(await work.run("rm -r private empty; touch uploads/a; mkdir -p new/er"))
    assert work.state() == before


@pytest.mark.parametrize(
    "later",
    ["echo 3 > d/a", "rm d/a", "chmod +x d/a", "mv d e; ln -s e d", "rm d/a; mkfifo d/a"],
)
async def test_a_later_change_stops_the_whole_undo_and_is_named(project, later):
    work = project()
    work.sh("mkdir d; echo 1 > d/a")
    ident = await work.run("echo 2 > d/a; echo 2 > b")
    work.sh(later)
    before = work.state()
    with pytest.raises(WorkspaceError, match=r"later changes to 'd/a'\."):
        await work.undo(ident)
    assert work.state() == before


async def test_a_second_undo_names_the_one_that_takes_back_the_first(project):
    work = project()
    ident = await work.run("touch a")
    undo = (await work.undo(ident))["undoId"]
    with pytest.raises(WorkspaceError, match=f"undone already.*{undo}"):
        await work.undo(ident)
    await work.undo(undo)
    assert statuses(await work.undo(ident)) == {"a": "deleted"}


async def test_a_diff_names_the_undo_only_while_that_is_in_force(project):
    work = project()
    ident = await work.run("touch a")
    undo = (await work.undo(ident))["undoId"]
    assert (await work.diff(ident))["undoId"] == undo
    await work.undo(undo)
    assert "undoId" not in await work.diff(ident)


async def test_an_id_that_is_used_again_starts_afresh(project):
    work = project()
    for name in "ab":
        async with work.interaction(number=0):
            work.sh(f"touch {name}")
        assert statuses(await work.undo("0")) == {name: "deleted"}


async def test_changes_are_seen_in_folders_that_have_long_been_still(project):
    work = project(max_file_mb=1)
    work.sh("for d in a b c d e f g; do mkdir $d; echo 1 > $d/x; done; echo y > f/.gitignore")
    work.sh("head -c 1000001 /dev/zero > e/big; echo .gitignore >> f/.gitignore")
    await work.run("true")
    await asyncio.sleep(1.05 - time.time() % 1)
    await work.run("true")
    ident = await work.run(
        "cp -p a/x ../t; echo 2 > a/x; touch -r ../t a/x; chmod +x b/x; touch c/y; rm d/x;"
        "echo more >> e/big; echo x >> f/.gitignore; chmod 600 g/x"
    )
    diff = await work.diff(ident)
    assert statuses(diff) == {
        "a/x": "modified",
        "b/x": "modified",
        "c/y": "added",
        "d/x": "deleted",
    }
    assert "'e/big'" in notes(diff)
    assert "'f/x'" in notes(diff)
    await work.undo(await work.run("rm g/x"))
    assert (work.root / "g/x").stat().st_mode & 0o777 == 0o600


async def test_a_change_that_keeps_size_and_time_is_seen(project):
    work = project()
    work.sh("echo 1 > a; touch -t 202001010000 a")
    for text in "234":
        ident = await work.run(f"echo {text} > a; touch -t 202001010000 a")
        assert f"+{text}" in (await work.diff(ident))["patch"]


async def test_a_running_interaction_has_a_diff_so_far_and_no_undo(project):
    work = project()
    async with work.interaction() as ident:
        work.sh("touch a")
        assert statuses(await work.diff(ident)) == {"a": "added"}
        with pytest.raises(WorkspaceError, match="still running"):
            await work.undo(ident)


@pytest.mark.parametrize(
    ("settings", "script", "cause"),
    [
        ({"max_files": 3}, "touch a b c", "max_files"),
        ({"max_folder_mb": 1}, "head -c 1000001 /dev/zero > big", "max_folder_mb.*'big'"),
        ({}, "mkfifo .gitignore", "FIFO"),
        ({"env": {"PATH": "/nowhere"}}, "true", "git is not installed"),
        ({"snapshot_timeout": 0.001}, "true", "snapshot_timeout"),
    ],
)
async def test_a_failed_snapshot_warns_and_the_diff_says_why(project, settings, script, cause):
    work = project(**settings)
    ident = await work.run(script)
    assert "A snapshot failed" in work.warnings["snapshots"]
    with pytest.raises(WorkspaceError, match=cause):
        await work.diff(ident)


async def test_the_warning_ends_with_the_next_good_snapshot(project):
    work = project(max_files=1)
    await work.run("touch a b")
    work.sh("rm a b")
    await work.run("true")
    assert work.warnings == {"snapshots": None}


@pytest.mark.parametrize("damage", ["rm -r {}", "echo junk > {}/index", "touch {}/index.lock"])
async def test_snapshots_go_on_after_damage_to_the_repository(project, damage):
    work = project()
    await work.run("echo 1 > a")
    work.sh(damage.format(work.layout.repository))
    assert statuses(await work.undo(await work.run("echo 2 > a"))) == {"a": "modified"}
    assert (work.root / "a").read_text() == "1\n"


async def test_nothing_is_removed_that_the_repository_could_not_give_back(project):
    work = project()
    ident = await work.run("echo precious > a")
    work.sh(f"rm -f {work.layout.repository}/objects/$(git hash-object a | sed 's,..,&/,')")
    with pytest.raises(WorkspaceError, match=r"Nothing was undone.*damaged"):
        await work.undo(ident)
    assert (work.root / "a").exists()


async def test_an_undo_that_finds_no_room_changes_nothing(project):
    work = project()
    work.sh("echo 1 > a; head -c 100000 /dev/urandom > z")
    ident = await work.run("echo 2 > a; touch b; rm z")
    after = work.state()
    (worker,) = workers_of(psutil.Process())
    worker.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    with pytest.raises(WorkspaceError, match=r"Nothing was undone.*'z'"):
        await work.undo(ident)
    assert work.state() == after
    worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert len((await work.undo(ident))["files"]) == 3


async def test_a_patch_that_would_be_too_long_names_what_it_lacks(project):
    work = project()
    diff = await work.diff(await work.run("yes | head -c 6000000 > long; echo 1 > short"))
    assert (diff["truncated"], list(statuses(diff))) == (True, ["long", "short"])
    assert "lacks 'long'" in notes(diff)
    assert diff["patch"].startswith("diff --git a/short")


async def test_old_snapshots_are_dropped_and_their_space_is_freed(project):
    work = project(keep=2)
    tidying = asyncio.create_task(work.snapshots.run())
    idents = [await work.run("head -c 100000 /dev/urandom > a") for _ in range(12)]
    with pytest.raises(WorkspaceError, match=r"older than the 2 .*keep"):
        await work.diff(idents[-3])
    assert statuses(await work.diff()) == {"a": "added"}
    assert statuses(await work.undo(idents[-1])) == {"a": "modified"}
    tidying.cancel()
    stored = state_of(work.layout.repository / "objects").values()
    assert sum(len(content or b"") > 90_000 for _, content in stored) <= 5


async def test_another_folder_has_another_history(project, tmp_path):
    first = project()
    ident = await first.run("touch a")
    shutil.copytree(first.root, tmp_path / "other")
    with pytest.raises(WorkspaceError, match="no snapshots of"):
        await project(name="other").undo(ident)


async def test_an_undo_is_finished_if_its_worker_is_killed(project):
    work = project()
    work.sh("for n in $(seq 300); do echo $n > $n; done")
    before = work.state()
    ident = await work.run("for n in $(seq 300); do echo changed > $n; done")
    (worker,) = workers_of(psutil.Process())

    def kill_at_work():
        eventually(lambda: len(os.listdir(work.root)) > 300)  # noqa: PTH208
        worker.kill()

    await asyncio.gather(asyncio.to_thread(kill_at_work), work.undo(ident))
    assert work.state() == before


async def test_reading_diffs_meanwhile_does_not_cost_a_moved_file_its_protection(project):
    work = project()
    work.sh("echo mine > ../outside; sleep 0.02")
    async with work.interaction() as ident:
        work.sh("mv ../outside moved")
        for _ in range(9):
            await work.diff()
    await work.undo(ident)
    assert (work.root / "moved").read_text() == "mine\n"


async def test_the_snapshots_that_diffs_take_do_not_pile_up(project):
    work = project()
    tidying = asyncio.create_task(work.snapshots.run())
    await work.run("true")
    for _ in range(12):
        work.sh("head -c 100000 /dev/urandom > a")
        await work.diff()
    tidying.cancel()
    stored = state_of(work.layout.repository / "objects").values()
    assert sum(len(content or b"") > 90_000 for _, content in stored) <= 5


async def test_a_recorded_file_that_has_become_the_settings_is_in_no_diff(project):
    first = project()
    ident = await first.run("echo secret > live.toml; touch a")
    later = project(file=first.root / "live.toml")
    for diff in (await later.diff(), await later.diff(ident)):
        assert statuses(diff) == {"a": "added"}
        assert "secret" not in diff["patch"]
    await later.run("true")
    assert statuses(await later.undo(ident)) == {"a": "deleted"}


def test_the_workspace_cannot_be_the_state_folder(tmp_path):
    (tmp_path / "link").symlink_to(".")
    for state in (tmp_path, tmp_path / "link"):
        with pytest.raises(SettingsError, match="state_dir"):
            plan_layout(Settings(state_dir=state, workspace={}, agent={"cwd": tmp_path}), None)


@pytest.mark.parametrize(
    "successor",
    ["head -c 1000001 /dev/zero > data", "mv ../outside data", "echo data > .gitignore; : > data"],
)
async def test_a_renamed_file_stays_if_it_cannot_have_its_old_name_back(project, successor):
    work = project(max_file_mb=1)
    work.sh("echo mine > data; echo other > ../outside; sleep 0.02")
    undone = await work.undo(await work.run(f"mv data data.old; {successor}"))
    assert (work.root / "data.old").read_text() == "mine\n"
    assert "'data.old'" in notes(undone)
    await work.undo(undone["undoId"])
