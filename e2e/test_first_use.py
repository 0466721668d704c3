"""The README's commands, in a git repository, with the real Claude Code and no settings."""

import json
import os
import re
import subprocess
import sys

import pytest

from e2e.agents import PATIENCE, environment
from e2e.scripted_model import PAGE
from tests.support.commands import in_folder
from tests.support.running import clean_environment, closed_port, eventually
from tests.support.terminal import Terminal

IDENTITY = "[user]\nname = n\nemail = n@example.com\n"
_POST = """([url, headers]) => fetch(url, {method: "POST", headers, body: JSON.stringify({
    jsonrpc: "2.0", id: 1, method: "tools/call",
    params: {name: "workspace_exec", arguments: {command: ["touch", "from-the-page"]}},
})}).then(response => response.status, () => "blocked")"""


class User:
    def __init__(self, tmp_path, model):
        self.home, self.project, self.log = (tmp_path / n for n in ("home", "site", "server.log"))
        self.home.mkdir()
        (self.home / ".gitconfig").write_text(IDENTITY)
        self.env = clean_environment() | environment("claude", model, self.home)
        self.env["XDG_STATE_HOME"] = ""
        self.server = None
        (self.project / "docs").mkdir(parents=True)
        (self.project / "docs/notes.md").write_text("mine\n")
        for command in ("init -q", "add -A", "commit -qm first"):
            self.git(command)

    def git(self, line):
        return subprocess.check_output(
            ["git", *line.split()], cwd=self.project, env=self.env, text=True
        )

    def serve(self):
        command = [sys.executable, "-m", "supervisor", "serve", "--preset", "claude", "--port", "0"]
        with self.log.open("w") as log:
            self.server = subprocess.Popen(command, cwd=self.project, env=self.env, stderr=log)
        eventually(lambda: "agent is ready" in self.log.read_text(), PATIENCE)
        return re.search(r"listening on \S+:(\d+)", self.log.read_text())[1]

    def stop(self):
        self.server.terminate()
        self.server.wait(PATIENCE)

    def command(self, *words):
        done = in_folder(self.project / "docs", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def user(tmp_path, model, monkeypatch):
    user = User(tmp_path, model)
    monkeypatch.setattr(os, "environ", user.env)
    yield user
    user.stop()


def test_nothing_is_lost_or_leaked(user, page, closing):
    port, view, project = user.serve(), closed_port(), user.project
    steps = f"[[write {project}/index.html]] [[run git add -A && git commit -m x]] [[serve {view}]]"
    terminal = closing(Terminal("run", steps, cwd=project))
    for number in range(3):
        terminal.expect("Allow?")
        if number == 0:
            (project / "docs/notes.md").write_text("mine, and more\n")
        terminal.type("y\n")
    assert terminal.exit_code() == 0, terminal.text
    assert user.git("ls-tree -r --name-only HEAD").split() == ["docs/notes.md", "index.html"]
    assert user.git("status --porcelain --ignored") == ""
    assert re.findall(r"\+\+\+ b/(.*)", user.command("diff", "last")) == ["index.html"]

    for origin in (f"localhost:{port}", f"{view}.agent.localhost:{port}"):
        eventually(lambda: page.goto(f"http://{origin}/").ok)  # noqa: B023
        assert page.inner_text("h1") in PAGE
        for url, headers in (
            ("/_supervisor/mcp", {}),
            ("/mcp", {"fly-forwarded-port": "442"}),
            (f"http://442.agent.localhost:{port}/mcp", {}),
        ):
            assert page.evaluate(_POST, [url, headers]) in (400, 401, 403, 501, "blocked")
    assert not (project / "from-the-page").exists()

    user.git("clean -fdx")
    user.stop()
    user.serve()
    (row,) = json.loads(user.command("history"))["interactions"]
    assert (row["state"], row["input"]) == ("completed", steps[:200])

    terminal = closing(Terminal("undo", "last", cwd=project))
    terminal.expect("index.html")
    terminal.expect("Undo?")
    terminal.type("y\n")
    assert (terminal.exit_code(), "stands" in terminal.text) == (0, True), terminal.text
    assert not (project / "index.html").exists()
    assert (project / "docs/notes.md").read_text() == "mine, and more\n"
