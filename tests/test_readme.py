"""The README's `console` blocks, run as written against the installed commands."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.running import clean_environment, closed_port, eventually

README = (Path(__file__).parent.parent / "README.md").read_text()
BIN = os.environ.get("README_BIN") or sysconfig.get_path("scripts")
VIEW_PORT = "41000"  # stands for whichever port the demo gets
STEP = re.compile(r"^\$ (.*(?:\n    .*)*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# This test may ask for nothing but Python. scripts/check-install runs it with the real curl.
CURL = """
import http.client, sys
given = iter(sys.argv[1:])
headers, body = {}, None
for word in given:
    if word == "-H":
        headers.update([next(given).split(": ")])
    elif word == "-d":
        body = next(given)
    elif word != "-s":
        host, _, path = word.partition("/")
connection = http.client.HTTPConnection(host)
connection.request("POST" if body else "GET", "/" + path, body, headers)
sys.stdout.buffer.write(connection.getresponse().read())
"""


def steps():
    blocks = "".join(re.findall(r"```console\n(.*?)```", README, re.DOTALL))
    return [step for step in STEP.findall(blocks) if not step[0].startswith("#")]


@pytest.mark.parametrize("serve", ["supervisor serve", "uvicorn supervisor.app:app"])
def test_the_readme_does_what_it_shows(tmp_path, serve):
    port, view = str(closed_port()), VIEW_PORT
    env = clean_environment() | {"SUPERVISOR_URL": f"localhost:{port}", "no_proxy": "localhost"}
    env["PATH"] = os.pathsep.join([BIN, sysconfig.get_path("scripts"), env["PATH"]])
    curl = (
        ["curl"]
        if "README_BIN" in os.environ or shutil.which("curl")
        else [sys.executable, "-c", CURL]
    )
    (servers,) = re.findall(r"```toml\n(\[\[servers.*?)```", README, re.DOTALL)
    (tmp_path / "supervisor.toml").write_text(servers)
    log = tmp_path / "log"
    with log.open("w") as output:
        command = [*serve.split(), "--port", port]
        server = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output)
    try:
        eventually(lambda: "listening on" in log.read_text())
        assert len(steps()) >= 12
        for line, shown in steps():
            words = shlex.split(line.replace(VIEW_PORT, view).replace(":8080", f":{port}"))
            words[:1] = curl if words[0] == "curl" else words[:1]
            printed = subprocess.check_output(words, cwd=tmp_path, env=env, text=True)
            pattern = re.escape(shown.strip()).replace("…", ".*").replace(VIEW_PORT, r"(\d+)")
            found = re.fullmatch(pattern, printed.strip())
            assert found, f"{line}\nprinted {printed}"
            view = found[1] if found.groups() else view
        eventually(lambda: f"proxying web request for port {view}" in log.read_text())
    finally:
        server.terminate()
        assert server.wait() == 0
