"""workspace_exec, and who may use the workspace at all."""

import psutil
import pytest

from tests.support.running import scripted

ENV = {
    "SUPERVISOR_TOKEN": "workspace-token-0123",
    "MODEL_API_KEY": "model-key-0123",
    "LLM": "k" * 9,
}
SETTINGS = """
pass_env = ["MODEL_API_KEY", "LLM"]
env = {COLOUR = "blue"}
[workspace]
[[providers]]
name = "local"
kind = "openai"
url = "http://127.0.0.1:9"
key_env = "LLM"
"""


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(scripted() + SETTINGS, env=ENV).ready()


@pytest.fixture
def sh(supervisor):
    return lambda line, **more: supervisor.call(
        "workspace_exec", command=["sh", "-c", line], **more
    )


def test_it_gives_the_status_and_both_outputs(supervisor, sh):
    result = sh("pwd; cat; printf '\\377' >&2; exit 3")
    assert result == {"exitCode": 3, "stdout": f"{supervisor.folder}\n", "stderr": "\ufffd"}
    assert sh("kill -9 $$")["exitCode"] == 137


def test_it_has_the_agents_variables_but_no_key(sh):
    names = {line.split("=")[0] for line in sh("env")["stdout"].splitlines()}
    assert "COLOUR" in names
    assert not names & {*ENV, "SUPERVISOR_MCP_SECRET"}


def test_a_command_that_takes_too_long_is_ended_and_its_output_kept(sh):
    result = sh("echo begun; exec sleep 100", timeoutSeconds=1)
    assert result == {"exitCode": 124, "stdout": "begun\n", "stderr": "", "timedOut": True}


def test_what_it_leaves_running_is_ended(sh):
    pid = int(sh("sleep 100 & echo $!")["stdout"])
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_long_output_keeps_its_start_and_its_end(sh):
    result = sh("seq 1000000")
    text = result["stdout"]
    assert (result["truncated"], text[:4], text[-8:]) == (True, "1\n2\n", "1000000\n")
    assert len(text) < 2**20 + 100


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such"], "No such file"),
        (["ls -l"], "sh -c"),
        ("ls", "list"),
        ([], "at least 1"),
        ([""], "cannot run"),
    ],
)
def test_a_wrong_command_is_explained(supervisor, command, cause):
    assert cause in supervisor.refusal("workspace_exec", command=command)


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE"])
def test_files_need_the_token(supervisor, method):
    assert supervisor.http.request(method, "/_supervisor/files/ping").status_code == 401


def test_an_agent_that_runs_its_own_interactions_has_no_snapshots(supervisor):
    assert "kind mcp" in supervisor.refusal("workspace_diff")


def test_all_is_off_by_default(launch):
    plain = launch(scripted()).ready()
    names = [tool["name"] for tool in plain.rpc("tools/list")["result"]["tools"]]
    assert not [name for name in names if name.startswith(("file_", "workspace_", "service_"))]
    assert plain.http.get("/_supervisor/files/").status_code == 404
