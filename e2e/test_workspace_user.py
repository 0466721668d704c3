"""The workspace does nothing that the agent's own user could not. It needs root."""

import pwd
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.workspace.project import SHELL_AGENT, interact, state_of

NOBODY = pwd.getpwnam("nobody")
SECRET = "only root may read this"
ENV = {"SUPERVISOR_TOKEN": "workspace-token-0123"}


@pytest.fixture
def home():
    """Unlike pytest's own folders, one that other users can enter. `vault` is root's alone."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "vault").mkdir(0o700)
        (folder / "vault/open").mkdir(0o755)
        (folder / "vault/open/file").write_text(SECRET)
        (folder / "vault/file").write_text(SECRET)
        (folder / "vault/file").chmod(0o600)
        (folder / "work").mkdir()
        shutil.chown(folder / "work", NOBODY.pw_uid, NOBODY.pw_gid)
        yield folder
        assert state_of(folder / "vault") == {
            "open": (0o40755, None),
            "open/file": (0o100644, SECRET.encode()),
            "file": (0o100600, SECRET.encode()),
        }


@pytest.fixture
def supervisor(home, launch):
    settings = SHELL_AGENT + 'user = "nobody"\ncwd = "work"\n[workspace]'
    return launch(settings, folder=home, env=ENV).ready()


@pytest.fixture
def http(supervisor):
    def send(method, path, **options):
        url = "/_supervisor/files/" + quote(path, safe="").replace(".", "%2E")
        return supervisor.http.request(method, url, headers=supervisor.operator, **options)

    return send


def test_all_that_is_made_and_run_is_the_agents(supervisor, http, home):
    http("PUT", "new/a", content="a")
    ran = supervisor.call("workspace_exec", command=["sh", "-c", "id -u; id -G"])
    assert ran["stdout"].split() == [str(NOBODY.pw_uid), str(NOBODY.pw_gid)]
    supervisor.call("service_start", name="s", command=["sh", "-c", "touch s; sleep 99"], cwd="new")
    supervisor.call("workspace_undo", interactionId=interact(supervisor, "rm -r new"))
    assert set(state_of(home / "work")) == {"new", "new/a", "new/s"}
    made = [*(home / "work").rglob("*"), *(home / ".supervisor-agent").rglob("*")]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in made} == {NOBODY[2:4]}


def test_no_link_or_path_reaches_what_the_agent_could_not(supervisor, http, home):
    work = home / "work"
    interact(supervisor, "ln -s ../vault/file symlink; ln -s ../vault folder; mkfifo fifo")
    (work / "hard").hardlink_to(home / "vault/file")
    (work / "roots").mkdir(0o700)
    (work / "roots/file").write_text(SECRET)
    for path in ("symlink", "folder/file", "../vault/file", f"{home}/vault/file", "roots/file"):
        for method in ("GET", "PUT") if path == "symlink" else ("GET", "PUT", "DELETE"):
            assert http(method, path).status_code == 403, (method, path)
    assert [http(method, "fifo").status_code for method in ("GET", "PUT")] == [409, 409]
    assert http("GET", "hard").status_code == 403
    assert "denied" in supervisor.refusal("file_read", path="hard")
    assert SECRET not in supervisor.call("workspace_diff")["patch"]
    # The agent could put another file under that name too. The fixture checks root's own.
    assert http("PUT", "hard", content="replaced").status_code == 200


def test_no_race_reaches_it_either(supervisor, http, home):
    swap = "while :; do mkdir d; echo mine > d/file; rm -r d; ln -s ../vault d; rm d; done 2>&-"
    supervisor.call("service_start", name="swap", command=["sh", "-c", swap])
    answers = set()
    for _ in range(200):
        read = http("GET", "d/file")
        assert SECRET not in read.text
        answers.add(read.status_code)
        http("PUT", "d/file", content="written")
        http("DELETE", "d/file")
    assert {200, 403} <= answers  # Both sides of the race were met.
    supervisor.call("service_stop", name="swap")


def test_a_service_cannot_be_led_into_a_folder_that_the_agent_cannot_enter(supervisor, home):
    interact(supervisor, "mkdir site")
    command = ["sh", "-c", "cat file; sleep 99"]
    supervisor.call("service_start", name="s", command=command, cwd="site")
    interact(supervisor, "rmdir site; ln -s ../vault/open site")
    assert "cd" in supervisor.refusal("service_start", name="s")
    assert SECRET not in supervisor.log


def test_an_undo_follows_no_link_that_was_planted_since(supervisor, home):
    interact(supervisor, "mkdir d; echo 1 > d/gone")
    ident = interact(supervisor, "rm d/gone")
    interact(supervisor, "rmdir d; ln -s ../vault/open d")
    assert "'d/gone'" in supervisor.refusal("workspace_undo", interactionId=ident)


def test_a_preset_gives_the_agent_a_workspace_apart_from_its_home(home, launch):
    settings = '[agent]\npreset = "claude"\nuser = "nobody"\nautoload = false'
    supervisor = launch(settings, folder=home, env=ENV).listening()
    ran = supervisor.call("workspace_exec", command=["sh", "-c", "touch a; pwd; echo $HOME"])
    assert ran["stdout"].split() == [f"{home}/.supervisor-workspace", f"{home}/.supervisor-agent"]
    assert [entry["name"] for entry in supervisor.get("/files")["entries"]] == ["a"]
