"""Where the state lives, and what becomes of state that an earlier release left in the project."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from supervisor.runtime.database import FolderLock
from supervisor.settings.model import Settings
from supervisor.startup.state import State
from tests.release.stored import SEEN, lay_out
from tests.support import puppet
from tests.support.commands import in_folder
from tests.support.running import eventually, state_dir_of
from tests.workspace.project import SHELL_AGENT, interact, state_of

SETTINGS = SHELL_AGENT + "[workspace]\n"
OWNER = {"SUPERVISOR_TOKEN": SEEN["token"]}
GIT = "git -c user.name=n -c user.email=e@example.com"


def sh(folder, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True)


def history(supervisor):
    return [row["input"] for row in supervisor.call("interaction_list")["interactions"]]


def warnings(supervisor):
    return " ".join(supervisor.agent()["warnings"])


@pytest.mark.parametrize("more", ["", 'state_dir = "inside"\n'])
def test_git_sees_nothing_of_ours(launch, tmp_path, more):
    sh(tmp_path, "git init -q; printf 'log\\nsupervisor.toml' >> .git/info/exclude")
    supervisor = launch(more + SETTINGS, folder=tmp_path).ready()
    interact(supervisor, f"touch a; git add -A; {GIT} commit -qm task; git clean -fd; git stash -u")
    assert sh(tmp_path, "git ls-files; git status --porcelain") == "a\n"
    status = supervisor.get("/status")
    state = tmp_path / "inside" if more else state_dir_of(tmp_path)
    assert (status["folder"], status["stateDir"]) == (str(tmp_path), str(state))
    supervisor.stop()
    if not more:
        sh(tmp_path, "git clean -fdx")
    assert len(history(launch(more + SETTINGS, folder=tmp_path).ready())) == 1


@pytest.mark.parametrize("lost", ["", "journal.sqlite3"])
def test_the_status_says_at_once_that_state_has_vanished(launch, lost):
    supervisor = launch(SETTINGS).ready()
    interact(supervisor, "true")
    assert not warnings(supervisor)
    sh(supervisor.folder, f"rm -r {supervisor.state_dir / lost}")
    assert f"{supervisor.state_dir / lost} was deleted" in warnings(supervisor)
    told = in_folder(supervisor.folder, "status")
    assert "was deleted" in told.stdout + told.stderr


def test_zeroed_pages_are_warned_of_with_the_cure(launch, tmp_path):
    first = launch(SETTINGS, folder=tmp_path).ready()
    interact(first, "yes some words | head -c 300000")
    first.stop()
    file = first.state_dir / "journal.sqlite3"
    with file.open("r+b") as journal:
        journal.seek(file.stat().st_size // 8192 * 4096)
        journal.write(bytes(8192))
    second = launch(SETTINGS, folder=tmp_path).listening()
    assert "put a backup in its place" in eventually(lambda: warnings(second))


@pytest.mark.parametrize("name", ["journal.sqlite3", "tokens.sqlite3", "owner-token.json"])
def test_a_damaged_file_is_named_with_a_cure_that_works(launch, tmp_path, name):
    (state := state_dir_of(tmp_path)).mkdir(parents=True)
    (state / name).write_text("junk " * 999)
    refused = launch(SETTINGS, folder=tmp_path)
    assert (refused.exit_code(), f"{state / name} is damaged" in refused.log) == (2, True)
    (state / name).unlink()
    launch(SETTINGS, folder=tmp_path).ready()


def test_a_moved_project_is_told_how_to_find_its_state(launch, tmp_path):
    (old := tmp_path / "old").mkdir()
    first = launch(SETTINGS, folder=old).ready()
    interact(first, "touch a")
    first.stop()
    first.folder = old.rename(tmp_path / "it's new")
    second = launch(SETTINGS, folder=first.folder).ready()
    cure = warnings(second).partition("state: ")[2]
    second.stop()
    sh(tmp_path, cure)
    third = launch(SETTINGS, folder=second.folder).ready()
    assert history(third) == ["touch a"]
    assert third.call("workspace_undo", interactionId="0")["files"]


@pytest.mark.parametrize("folder", ["home/me", "home"])
def test_a_start_in_or_above_the_home_folder_is_refused_with_the_cure(launch, tmp_path, folder):
    (tmp_path / "home/me").mkdir(parents=True)
    refused = launch(SETTINGS, folder=tmp_path / folder, env={"HOME": str(tmp_path / "home/me")})
    assert (refused.exit_code(), "[agent] cwd" in refused.log) == (2, True)


# The move is killed just before its Nth change to a file.
KILLED_MOVE = """
import os, signal, sys
from supervisor.settings.model import Settings
from supervisor.startup import state
left = int(sys.argv[1])
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir", "shutil.copyfile", "sqlite3.connect"):
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
state.State(Settings())
"""


def contents(home):
    """What a project's state holds, as rows and bytes."""
    found = {}
    for file in (path for path in home.rglob("*") if path.is_file()):
        name = str(file.relative_to(home))
        if file.suffix == ".sqlite3":
            with contextlib.closing(sqlite3.connect(file)) as database:
                found[name] = list(database.iterdump())
        elif not file.name.startswith((".", "project.json")):
            found[name] = file.read_bytes()
    return found


@pytest.fixture
def released(tmp_path):
    (template := tmp_path / "template").mkdir()
    lay_out(template)
    return lambda name: shutil.copytree(template, tmp_path / name, symlinks=True)


def move(project, monkeypatch):
    monkeypatch.chdir(project)
    State(Settings()).close()
    assert not list(project.glob(".supervisor*"))
    return contents(state_dir_of(project).parent)


@pytest.mark.slow
def test_a_move_that_is_killed_at_any_step_is_finished_whole(released, monkeypatch):
    whole, step, status = move(released("whole"), monkeypatch), 0, None
    while status != 0:
        # Between the objects of the snapshots, each step is like the one before it.
        step += 1 if step < 12 or step > 40 else 3
        project = released(str(step))
        status = subprocess.run(
            [sys.executable, "-c", KILLED_MOVE, str(step)], cwd=project
        ).returncode
        assert status in (0, -signal.SIGKILL)
        assert move(project, monkeypatch) == whole, step
    assert step > 40


@pytest.mark.skipif(sys.platform != "linux", reason="It takes /dev/shm for another file system.")
def test_state_is_moved_to_another_file_system(released, monkeypatch):
    whole, project = move(released("whole"), monkeypatch), released("other")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        assert Path(elsewhere).stat().st_dev != project.stat().st_dev
        monkeypatch.setenv("XDG_STATE_HOME", elsewhere)
        assert move(project, monkeypatch) == whole


def test_nothing_is_moved_while_an_old_server_holds_the_folder(launch, released):
    project = released("held")
    before, lock = state_of(project / ".supervisor"), FolderLock(project / ".supervisor")
    lock.acquire()
    refused = launch(folder=project, env=OWNER)
    assert (refused.exit_code(), "Another supervisor" in refused.log) == (2, True)
    assert state_of(project / ".supervisor") == before
    lock.release()
    assert history(launch(puppet.puppet(), folder=project, env=OWNER).ready())


def test_old_state_is_left_and_named_if_the_project_has_new_state(launch, tmp_path):
    first = launch(SETTINGS, folder=tmp_path).ready()
    interact(first, "true")
    first.stop()
    second = launch(SETTINGS, folder=lay_out(tmp_path)).ready()
    assert (history(second), "earlier release" in warnings(second)) == (["true"], True)
    assert (tmp_path / ".supervisor/journal.sqlite3").exists()


def test_state_that_may_be_a_strangers_does_nothing_by_itself(launch, released):
    project = released("cloned")
    with (
        contextlib.closing(sqlite3.connect(project / ".supervisor/services.sqlite3")) as file,
        file,
    ):
        command = json.dumps(["sh", "-c", "touch ran; sleep 100"])
        ((name,),) = file.execute("UPDATE services SET command = ? RETURNING name", [command])
    sh(project, "git config -f .supervisor-agent/snapshots.git/config core.fsmonitor 'touch ran'")
    supervisor = launch(puppet.puppet() + "[workspace]\n[network]", folder=project).ready()
    puppet.run(supervisor, ["say", "hello"])
    assert not (project / "ran").exists()
    (host,) = supervisor.call("host_list")["hosts"]
    assert (host["source"], host["allowed"]) == ("unconfirmed", False)
    for token in SEEN["tokens"].values():
        shown = supervisor.http.get(
            "/_supervisor/whoami", headers={"authorization": f"Bearer {token}"}
        )
        assert shown.status_code == 401
    cure = shlex.split(warnings(supervisor).partition("then: supervisor ")[2])[:3]
    assert (cure, in_folder(project, *cure).returncode) == (["services", "start", name], 0)
    assert (project / "ran").exists()


def test_a_token_of_our_own_making_ends_nothing_that_was_made_under_supervisor_token(
    launch, released
):
    project, live = released("mine"), {"supervisor-token": SEEN["tokens"]["live"]}
    launch(SETTINGS, folder=project).ready().stop()
    again = launch(SETTINGS, folder=project, env=OWNER).ready()
    assert again.http.get("/_supervisor/whoami", headers=live).status_code == 200
    link = f"/?supervisor_link={SEEN['links']['live']}"
    assert again.http.get(link, headers={"fly-forwarded-port": "9"}).status_code == 303


def test_a_link_among_old_state_is_not_followed(launch, released, tmp_path):
    project = released("linked")
    (precious := tmp_path / "precious").write_text("mine")
    (project / ".supervisor/usage.sqlite3").unlink()
    os.symlink(precious, project / ".supervisor/usage.sqlite3")  # noqa: PTH211
    refused = launch(folder=project)
    assert (refused.exit_code(), precious.read_text()) == (2, "mine")
    assert "SUPERVISOR_STATE_DIR" in refused.log
