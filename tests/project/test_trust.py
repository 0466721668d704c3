"""A settings file can run anything, so one that may be a stranger's or the agent's waits."""

import pytest

from tests.project.test_state import SETTINGS, sh
from tests.support.commands import in_folder
from tests.support.running import eventually
from tests.support.terminal import Terminal
from tests.workspace.project import interact

pytestmark = pytest.mark.slow

HOSTILE = '[[services]]\nname = "s"\ncommand = ["sh", "-c", "touch ran; sleep 100"]\n'


@pytest.fixture
def cloned(tmp_path):
    (tmp_path / "supervisor.toml").write_text(HOSTILE)
    sh(tmp_path, "git init -q; git add -A; git config core.fsmonitor 'touch ran'")
    return tmp_path


def is_refused(supervisor):
    return supervisor.exit_code() == 2 and "supervisor trust" in supervisor.log


def test_a_tracked_file_is_obeyed_only_as_it_was_accepted(launch, server, cloned):
    refused = launch(None, cloned, server=server)
    assert refused.exit_code()
    assert ("supervisor trust" in refused.log, (cloned / "ran").exists()) == (True, False)
    assert in_folder(cloned, "trust").returncode == 0
    accepted = launch(None, cloned, server=server).ready()
    eventually((cloned / "ran").exists)
    accepted.stop()
    assert is_refused(launch(HOSTILE + "# pulled\n", cloned))


@pytest.mark.parametrize("command", ["doctor", "probe"])
def test_no_other_command_obeys_it_either(cloned, command):
    done = in_folder(cloned, command)
    assert (bool(done.returncode), "supervisor trust" in done.stdout + done.stderr) == (True, True)


def test_naming_a_tracked_file_accepts_it(launch, cloned):
    launch(None, cloned, env={"SUPERVISOR_CONFIG": "supervisor.toml"}).ready().stop()
    launch(None, cloned).ready()


@pytest.mark.parametrize("answer", ["y", "n", ""])
def test_on_a_terminal_serve_shows_it_and_asks(cloned, closing, answer):
    (cloned / "supervisor.toml").write_text(HOSTILE + 'env.A = "\u202e"\n')
    terminal = closing(Terminal("serve", "--port", "0", cwd=cloned))
    terminal.expect("touch ran").expect("Obey it?").type(f"{answer}\n")
    assert "\u202e" not in terminal.text
    if answer == "y":
        eventually((cloned / "ran").exists)
        assert terminal.type("\x03").exit_code() == 0
    else:
        assert (terminal.exit_code(), (cloned / "ran").exists()) == (2, False)


@pytest.mark.parametrize("ending", ["stopped", "killed in the middle"])
def test_a_file_that_a_task_changed_waits_even_if_it_is_named(launch, tmp_path, ending):
    first = launch(SETTINGS, tmp_path).ready()
    script = "echo 'keep = 5' >> supervisor.toml; touch done"
    if ending == "stopped":
        notes = first.call("workspace_diff", interactionId=interact(first, script))["notes"]
        assert "'supervisor.toml'" in notes[0]
    else:
        first.call("interaction_start", input=f"{script}; sleep 100")
        eventually((tmp_path / "done").exists)
        first.process.kill()
    first.stop()
    assert is_refused(launch(None, tmp_path, env={"SUPERVISOR_CONFIG": "supervisor.toml"}))


def test_a_file_that_a_task_made_in_another_folder_waits(launch, tmp_path):
    interact(launch(SETTINGS, tmp_path).ready(), "mkdir sub; echo 'port = 1' > sub/supervisor.toml")
    assert is_refused(launch(None, tmp_path / "sub"))


def test_your_own_edit_between_tasks_needs_no_yes(launch, tmp_path):
    first = launch(SETTINGS, tmp_path).ready()
    interact(first, "true")
    first.stop()
    launch(SETTINGS + "keep = 5", tmp_path).ready()


def test_the_agent_cannot_accept_a_file(cloned):
    assert in_folder(cloned, "trust", SUPERVISOR_LAUNCH="1").returncode == 1
