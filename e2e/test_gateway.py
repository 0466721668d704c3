"""The gateway before real servers."""

import re
import subprocess
from pathlib import Path

from e2e.conftest import PATH
from tests.support.commands import output, run
from tests.support.toolbox import NO_AGENT, entry, ids, verdict

GUIDE = (Path(__file__).parent.parent / "docs" / "tools.md").read_text()


def test_the_guides_policy_on_a_real_repository(launch, tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", tmp_path, *arguments], text=True)

    git("init", "--quiet")
    (tmp_path / "a.txt").write_text("a")
    policy = re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1]
    supervisor = launch(policy, folder=tmp_path).ready()
    repo = {"repo_path": str(tmp_path)}

    found = supervisor.search("record my changes in the repository", limit=20)
    assert found["problems"] == []
    assert "git__git_commit" in ids(found)
    assert verdict(supervisor.use("git__git_reset", repo)) == ("selection", "not_offered")
    supervisor.as_agent(
        "capability_call", id="git__git_add", arguments={**repo, "files": ["a.txt"]}
    )
    assert "A  a.txt" in git("status", "--short")

    commit = f'use git__git_commit {{"repo_path": "{tmp_path}", "message": "Add a"}}'
    waiting = run("run", commit, against=supervisor)
    assert (waiting.exit_code, git("log", "--all")) == (1, "")
    output("answer", re.search(r"answer (\w+)", waiting.stderr)[1], "allow", against=supervisor)
    output("run", commit, against=supervisor)
    assert "Add a" in git("log")


def test_the_filesystem_server_reads_and_writes_only_as_listed(launch, tmp_path):
    lists = {"read": ["read_*", "list_*"], "write": ["write_file"]}
    server = entry("files", command=["mcp-server-filesystem", str(tmp_path)], **lists)
    gateway = launch(NO_AGENT + server, env={"PATH": PATH}).listening()
    path = {"path": str(tmp_path / "note")}
    found = gateway.search("create a file with some content")
    assert ("files__write_file" in ids(found), found["problems"]) == (True, [])
    gateway.use("files__write_file", {**path, "content": "hello"})
    assert gateway.use("files__read_text_file", path) == {"content": "hello"}
    assert gateway.use("files__move_file", {"source": path["path"]})["code"] == "not_offered"
