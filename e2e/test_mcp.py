"""Other people's MCP and ACP programs, on both sides of the supervisor."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.conftest import INSTALLED, PATH
from tests.support.commands import output
from tests.support.running import eventually, is_gone

TOKEN = "t" * 16
# In a 2026-era session these tools of the agent's cannot ask for input in the way that they do.
NEED_AN_OLD_AGENT = {
    "tools-call-sampling",
    "tools-call-elicitation",
    "elicitation-sep1034-defaults",
    "elicitation-sep1330-enums",
}


def node(*command, cwd, check=True):
    env = {**os.environ, "PATH": PATH, "HOME": str(cwd), "NO_COLOR": "1"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done.stdout


def example(pattern):
    (path,) = (INSTALLED / "sources").glob(pattern)
    return path


@pytest.mark.parametrize(
    ("version", "era", "total", "missed"),
    [
        ("2026-07-28", "auto", 37, set()),
        ("2025-11-25", "auto", 30, NEED_AN_OLD_AGENT),
        ("2025-11-25", "2025", 30, set()),
    ],
)
def test_conformance(launch, tmp_path, version, era, total, missed):
    everything = example("mcp-*/examples/servers/everything-server/*/server.py")
    command = [
        sys.executable,
        "-c",
        f"import runpy; runpy.run_path({str(everything)!r})['mcp'].run()",
    ]
    supervisor = launch(f"[agent]\ncommand = {json.dumps(command)}\nera = '{era}'").ready()
    url = f"http://localhost:{supervisor.port}/_supervisor/mcp"
    report = node(
        "conformance", "server", "--url", url, "--requirements", version, cwd=tmp_path, check=False
    )
    (tmp_path / "report").write_text(report)
    scored = report.partition("=== SUMMARY ===")[2].partition("Not scored")[0]
    failures = dict(re.findall(r"[✓✗] (\S+): \d+ passed, (\d+) failed", scored))
    unscored = set(re.findall(r"[✓✗] (\S+) \(", report.partition("Not scored")[2]))
    required = {name: int(count) for name, count in failures.items() if name not in unscored}
    assert ({name for name, count in required.items() if count}, len(required)) == (missed, total)


@pytest.mark.parametrize(("client", "version"), [("v1", "2025-11-25"), ("v2", "2026-07-28")])
def test_the_typescript_sdks_client(launch, tmp_path, server, client, version):
    supervisor = launch("heartbeat = 0.1", server=server, env={"SUPERVISOR_TOKEN": TOKEN}).ready()
    script = shutil.copy(Path(__file__).with_name("clients.mjs"), INSTALLED)
    seen = json.loads(
        node("node", script, client, f"{supervisor.url}/_supervisor/mcp", TOKEN, cwd=tmp_path)
    )
    assert (seen["version"], seen["value"], "halt" in seen["names"]) == (version, "sleep 0.5", True)


def test_the_inspector_through_to_a_server_behind_npx_that_dies_with_us(launch, tmp_path):
    command = ["npx", "--offline", "mcp-server-everything"]
    supervisor = launch(f"[agent]\ncommand = {command}\ncwd = '{INSTALLED}'").ready()
    url = f"{supervisor.url}/_supervisor/mcp"
    inspector = ("mcp-inspector", "--cli", url, "--transport", "http", "--method")
    assert "echo" in node(*inspector, "tools/list", cwd=tmp_path)
    call = ("tools/call", "--tool-name", "echo", "--tool-arg", "message=through")
    assert "Echo: through" in node(*inspector, *call, cwd=tmp_path)
    assert json.loads(node(*inspector, "prompts/list", cwd=tmp_path))["prompts"]

    family = supervisor.inspect.children(recursive=True)
    assert len(family) >= 3
    supervisor.process.kill()
    eventually(lambda: all(map(is_gone, family)))


def test_the_acp_sdks_echo_agent(launch):
    command = [sys.executable, str(example("agent_client_protocol-*/examples/echo_agent.py"))]
    supervisor = launch(f'[agent]\nkind = "acp"\ncommand = {command}').ready()
    for text in ("héllo", "x" * 200_000):
        assert output("run", text, against=supervisor) == {"value": text}
