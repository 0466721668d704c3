"""The command line's ls, get, put, exec, diff, undo and services."""

import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from supervisor.cli import main
from tests.support.terminal import Terminal
from tests.workspace.project import SHELL_AGENT, interact, state_of


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(SHELL_AGENT + "[workspace]").ready()


@pytest.fixture
def run(supervisor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, url=supervisor.url, **options):
        env = {"SUPERVISOR_URL": url}
        result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return run


def test_a_folder_goes_there_and_comes_back_the_same(run, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "empty/deep").mkdir(parents=True)
    for name in ("a b", "new\nline", "%2F?#", "ü", "...", "run.sh"):
        (site / name).write_bytes(os.urandom(100))
    (site / "run.sh").chmod(0o755)
    assert json.loads(run("put", "site").stdout) == {"files": 6, "bytes": 600}
    run("get", "site", "back")
    assert state_of(tmp_path / "back") == state_of(site)


def test_get_replaces_no_edit_of_yours_without_force(run, supervisor, tmp_path):
    for name in ("edited", "same", "deleted"):
        (tmp_path / name).write_text("theirs")
    run("put", ".", "both/")
    (tmp_path / "edited").write_text("mine!!")
    (tmp_path / "deleted").unlink()
    same = [tmp_path / "same", supervisor.folder / "both/same"]
    inodes = [path.stat().st_ino for path in same]  # A running program may have one open.
    run("put", "same", "both/")
    said = run("get", "both/.", ".", status=1).stderr
    assert [path.stat().st_ino for path in same] == inodes
    assert ("'edited'" in said, "--force" in said, "same" in said) == (True, True, False)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "edited": "mine!!",
        "same": "theirs",
        "deleted": "theirs",
    }
    run("get", "--force", "both/.", ".")
    assert (tmp_path / "edited").read_text() == "theirs"


def test_on_a_terminal_an_undo_shows_its_files_and_asks(run, supervisor, closing):
    run("run", "touch asked-a asked-b")
    for answer, status in (("", 1), ("y", 0)):
        assert (supervisor.folder / "asked-a").exists()
        terminal = closing(Terminal("undo", "last", "--except", "asked-b", against=supervisor))
        terminal.expect("? added     asked-a").expect("Undo?").type(f"{answer}\n")
        assert (terminal.exit_code(), "asked-b" in terminal.text) == (status, False)
    assert [path.name for path in supervisor.folder.glob("asked-*")] == ["asked-b"]


def test_a_target_is_read_as_cp_reads_it(run, supervisor, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    run("put", "a", "cp/renamed")
    run("put", "a", "b", "cp")
    run("put", "b", "cp/new/")
    run("put", ".", "cp/all")
    run("put", "-", "cp/piped", input="piped")
    assert set(state_of(supervisor.folder / "cp")) == {
        *("renamed", "a", "b", "new", "new/b", "all", "all/a", "all/b", "piped")
    }
    assert run("get", "cp/piped", "-").stdout == "piped"
    assert json.loads(run("ls", "cp/new").stdout) == json.loads(run("ls", "cp/new/b").stdout)


def test_what_cannot_be_copied_is_named_and_the_rest_is_copied(run, supervisor, tmp_path):
    (tmp_path / "link").symlink_to("/")
    for name in ("supervisor.toml", "the-rest"):
        (tmp_path / name).write_text("mine")
    said = run("put", ".", status=1).stderr
    assert "Skipped 'link'" in said
    assert "supervisor.toml' is the supervisor's own" in said
    assert (supervisor.folder / "the-rest").exists()


def test_get_leaves_the_local_repository_alone(run, supervisor, tmp_path):
    for root in (tmp_path, supervisor.folder):
        (root / "repo/.git").mkdir(parents=True)
        (root / "repo/.git/config").write_text(str(root))
    assert "Skipped 'repo/.git'" in run("get", "repo").stderr
    assert (tmp_path / "repo/.git/config").read_text() == str(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("get", "nothing"), 1, "No such file"),
        (("get", "../status"), 1, "out of the workspace"),
        (("get", ".", "-"), 1, "is a folder"),
        (("ls", "/etc"), 1, "out of the workspace"),
        (("put", "nothing"), 1, "No such file"),
        (("put", "-"), 2, "Name the file"),
        (("put", ".", ".", "unknown"), 2, "end it with /"),
        (("exec", "ls -l"), 1, "sh -c"),
        (("diff", "wrong"), 1, "no snapshots of 'wrong'"),
        (("undo", "undo-0"), 1, "no snapshots of 'undo-0'"),
        (("services", "stop"), 2, "takes a NAME"),
        (("services", "logs", "unknown"), 1, "no service unknown"),
    ],
)
def test_a_mistake_is_explained(run, tmp_path, arguments, status, cause):
    assert cause in run(*arguments, status=status).stderr
    assert not state_of(tmp_path)


def test_exec_passes_on_the_output_and_the_status(run):
    result = run("exec", "--", "sh", "-c", "echo out; echo err >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


def test_a_diff_goes_into_git_apply_and_an_undo_is_taken_back_by_its_id(run, supervisor, tmp_path):
    ident = interact(supervisor, r"printf 'one\r\n\033[1m' > made")
    subprocess.run(["git", "apply"], input=run("diff", ident).stdout_bytes, check=True)
    assert (tmp_path / "made").read_bytes() == b"one\r\n\x1b[1m"
    undone = json.loads(run("undo", "last").stdout)
    assert not (supervisor.folder / "made").exists()
    run("undo", undone["undoId"])
    assert (supervisor.folder / "made").exists()


def test_a_service_is_started_read_and_stopped(run):
    run("services", "start", "web", "sh", "-c", "echo up; exec sleep 1000")
    assert [each["name"] for each in json.loads(run("services").stdout)["services"]] == ["web"]
    assert json.loads(run("services", "logs", "web").stdout) == {"lines": ["up"]}
    run("services", "stop", "web")
    assert json.loads(run("services").stdout)["services"][0]["state"] == "stopped"
    run("services", "remove", "web")
    assert json.loads(run("services").stdout) == {"services": []}


@pytest.mark.parametrize("settings", ["", SHELL_AGENT], ids=["demo", "command"])
def test_each_command_says_how_to_turn_the_workspace_on(run, launch, settings):
    url = launch(settings).ready().url
    for arguments in (["ls"], ["put", "."], ["exec", "true"], ["diff"], ["services"]):
        assert "[workspace]" in run(*arguments, status=1, url=url).stderr


def test_put_does_not_take_the_second_of_two_files_for_the_target(run, supervisor, tmp_path):
    for name in ("one.md", "two.md"):
        (tmp_path / name).write_text(name)
    (supervisor.folder / "two.md").write_text("the agent's")
    assert "add a folder" in run("put", "one.md", "two.md", status=2).stderr
    assert (supervisor.folder / "two.md").read_text() == "the agent's"
    run("put", "two.md", "two.md")
    assert (supervisor.folder / "two.md").read_text() == "two.md"


def test_put_leaves_the_workspaces_repository_alone(run, supervisor, tmp_path):
    (tmp_path / "clone/.git").mkdir(parents=True)
    (tmp_path / "clone/.git/HEAD").write_text("mine")
    run("put", "clone")
    head = supervisor.folder / "clone/.git/HEAD"
    assert head.read_text() == "mine"
    head.write_text("the agent's")
    assert "Skipped 'clone/.git'" in run("put", "clone").stderr
    assert head.read_text() == "the agent's"


def test_get_writes_through_no_symlink_in_the_local_folder(run, supervisor, tmp_path):
    (supervisor.folder / "app/data").mkdir(parents=True)
    (supervisor.folder / "app/data/rows").write_text("the agent's")
    for name in ("app", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "app/data").symlink_to("../elsewhere")
    assert "is a symlink" in run("get", "app", status=1).stderr
    assert not state_of(tmp_path / "elsewhere")
