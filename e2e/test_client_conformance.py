"""The conformance suite's client scenarios, with the gateway as the client.

The suite starts every scenario's server at once, and a command for each. That command only notes
the server's URL and waits, while one supervisor is led through the servers one after another.
"""

import contextlib
import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from e2e.conftest import INSTALLED, PATH
from e2e.logging_in import log_in_by_tools
from e2e.namespaces import Namespace
from tests.support.running import eventually
from tests.support.toolbox import NO_AGENT

MANUAL = (Path(__file__).parent.parent / "docs" / "benchmarks.md").read_text()
REQUIREMENTS = INSTALLED / "node_modules/@modelcontextprotocol/conformance/requirements"
COMMAND = """#!/bin/sh
name=$(echo "$MCP_CONFORMANCE_SCENARIO" | tr / _)
printf '%s\\n%s' "$1" "${MCP_CONFORMANCE_CONTEXT:-null}" > "$name.new"
mv "$name.new" "$name.server"
exec flock --shared lock true
"""
CLIENT_DOCUMENT = "https://conformance-test.local/client-metadata.json"  # Nobody fetches it.
EXAMPLES = {"string": "a", "integer": 1, "number": 1, "boolean": True}


class Scenario:
    def __init__(self, name, number, folder):
        self.name, self.server = name, f"s{number}"
        self._note = folder / f"{name.replace('/', '_')}.server"

    def read_note(self):
        eventually(self._note.exists, 120)
        self.url, _, context = self._note.read_text().partition("\n")
        self.context = json.loads(context) or {}

    def settings(self):
        lines = [f'name = "{self.server}"', f'url = "{self.url}"', 'read = ["*"]', 'expose = ["*"]']
        if self.name == "auth/pre-registration":
            lines += [f'oauth.{key} = "{self.context[key]}"' for key in ("client_id", "issuer")]
            lines.append('oauth.client_secret_env = "CLIENT_SECRET"')
        elif self.name == "auth/basic-cimd":
            lines.append(f'oauth.client_id = "{CLIENT_DOCUMENT}"')
        elif self.name.startswith("auth/"):
            lines.append("oauth = true")
        return "\n".join(["[[servers]]", *lines, "call_timeout = 30\n"])

    def play(self, gateway):
        """Call its tools, and log in when told to, twice at most."""
        for logins_left in (2, 1, 0):
            results = [
                gateway.as_agent("capability_call", id=f"{self.server}__{name}", arguments=given)
                for name, given in self._calls(gateway)
            ]
            if "supervisor login" not in str(results) or not logins_left:
                return
            if log_in_by_tools(gateway, self.server).get("isError"):
                return

    def _calls(self, gateway):
        if given := self.context.get("toolCalls"):
            return [(call["name"], call["arguments"]) for call in given]
        calls = []
        for tool in gateway.rpc("tools/list", headers={"dc-agent-mcp": ""})["result"]["tools"]:
            server, _, name = tool["name"].partition("__")
            if server == self.server:
                schema = tool["inputSchema"]
                kinds = {
                    key: schema["properties"][key]["type"] for key in schema.get("required", ())
                }
                calls.append((name, {key: EXAMPLES[kind] for key, kind in kinds.items()}))
        return calls or [("any", {})]  # The refusal says why there are none.


def faults(folder, scenario):
    """The checks that failed or gave a warning."""
    (file,) = folder.glob(f"results/{scenario.name}-[0-9][0-9][0-9][0-9]-*/checks.json")
    checks = json.loads(file.read_text())
    assert any(check["status"] in ("SUCCESS", "FAILURE") for check in checks), scenario.name
    return [check for check in checks if check["status"] in ("FAILURE", "WARNING")]


@pytest.mark.parametrize(
    ("version", "missed"),
    [
        ("2025-11-25", {"elicitation-sep1034-client-defaults"}),
        ("2026-07-28", {"sep-2322-client-request-state", "http-custom-headers"}),
    ],
)
def test_the_gateways_score(tmp_path, version, missed):
    listed = re.search(
        r"^client:\n((?:  - .*\n)+)", (REQUIREMENTS / f"{version}.yaml").read_text(), re.M
    )
    scenarios = [Scenario(name, n, tmp_path) for n, name in enumerate(listed[1].split()[1::2])]
    (tmp_path / "command").write_text(COMMAND)
    words = ["conformance", "client", "--command", "sh command", "--requirements", version]
    words += ["--timeout", "800000", "--output-dir", "results"]
    env = {**os.environ, "PATH": PATH, "HOME": str(tmp_path)}
    with contextlib.ExitStack() as stack:
        host = stack.enter_context(contextlib.closing(Namespace()))
        stack.enter_context(host.entered())
        lock, report = (stack.enter_context((tmp_path / n).open("w")) for n in ("lock", "report"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        suite = subprocess.Popen(words, cwd=tmp_path, env=env, stdout=report, stderr=report)
        stack.enter_context(suite)
        stack.callback(suite.kill)
        for scenario in scenarios:
            scenario.read_note()
        secret = next(s.context["client_secret"] for s in scenarios if "pre-reg" in s.name)
        settings = NO_AGENT + "".join(scenario.settings() for scenario in scenarios)
        gateway = host.supervisor(tmp_path, settings, env={"CLIENT_SECRET": secret}).listening()
        for scenario in scenarios:
            scenario.play(gateway)
        gateway.stop()
        lock.close()
        suite.wait(120)

    failed = {each.name: found for each in scenarios if (found := faults(tmp_path, each))}
    assert failed.keys() == missed, json.dumps(failed, indent=1)
    assert f"| {version} | {len(scenarios) - len(missed)} of {len(scenarios)} |" in MANUAL
