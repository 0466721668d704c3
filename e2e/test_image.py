"""The Dockerfile, built with buildah on a Debian base from debootstrap. Needs root."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.support.running import closed_port

ROOT = Path(__file__).parent.parent
WALKTHROUGH = """
set -eu
"$@" >/tmp/log 2>&1 &
init=$!
trap 'kill $init 2>/dev/null || true; cat /tmp/log' EXIT
for _ in $(seq 100); do supervisor status >/dev/null 2>&1 && break; sleep 0.2; done
get() {
    python3 -c 'import http.client as h, os
c = h.HTTPConnection("localhost", os.environ["PORT"])
c.request("GET", "/", headers={"Supervisor-Token": os.environ["SUPERVISOR_TOKEN"]})
print(c.getresponse().read().decode().strip())'
}
supervisor start 'hello world'
supervisor await 0
get
supervisor start 'serve demo'
get
pid=$(supervisor status | sed -E 's/.*"pid": ([0-9]+).*/\\1/')
stat -c '"%U"' /proc/$pid /data/supervisor /data/supervisor-agent
kill -TERM $init
wait $init
"""


@pytest.fixture
def buildah(tmp_path):
    storage = ["--root", tmp_path / "storage", "--runroot", tmp_path / "run"]
    env = {**os.environ, "STORAGE_DRIVER": "vfs", "BUILDAH_ISOLATION": "chroot"}

    def run(*arguments):
        command = ["buildah", *storage, *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    yield run
    for name in ("storage", "base"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)


def test_the_walkthrough_works_inside_the_image(buildah, tmp_path):
    base = tmp_path / "base"
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", base], check=True)
    shutil.rmtree(base / "var/cache/apt/archives")
    # The build must trust what this machine trusts, in case packages come through a cache.
    shutil.copy(ssl.get_default_verify_paths().cafile, base / "etc/host-ca.crt")
    scratch = buildah("from", "scratch")
    buildah("add", scratch, base, "/")
    path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
    buildah("config", "--env", "PIP_CERT=/etc/host-ca.crt", "--env", path, scratch)
    buildah("commit", "--rm", scratch, "base")
    buildah("build", "--pull-never", "--build-arg", "BASE=localhost/base", "--tag", "image", ".")

    config = json.loads(buildah("inspect", "--type", "image", "image"))["OCIv1"]["config"]
    # The container shares this machine's network, so it must not listen on every address.
    command = [*config["Entrypoint"], *config["Cmd"], "--host", "127.0.0.1"]
    port = closed_port()
    env = [f"PORT={port}", f"SUPERVISOR_URL=localhost:{port}", "SUPERVISOR_TOKEN=" + "t" * 16]
    options = [f"--env={pair}" for pair in [*env, "FLY_APP_NAME=app"]]
    container = buildah("from", "--pull-never", "localhost/image")
    lines = buildah(
        "run", *options, container, "sh", "-c", WALKTHROUGH, "sh", *command
    ).splitlines()

    started, awaited, nothing, _, view, *owners = map(json.loads, lines[:8])
    assert (started, awaited) == ({"interactionId": "0"}, {"value": "hello world"})
    assert (nothing["code"], view["input"]) == ("no_view", "serve demo")
    assert owners == ["agent", "root", "agent"]
    assert f"proxying web request for port {view['view']['port']}" in "\n".join(lines)
    print(buildah("images"))
