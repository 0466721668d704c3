"""The Dockerfile, built with buildah on a Debian base from debootstrap. Needs root."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from e2e.agents import KEY, Operator
from e2e.scripted_model import PAGE, ScriptedModel
from tests.support.running import closed_port

ROOT = Path(__file__).parent.parent
TOKEN = "t" * 16
CLONE_NEWNET = 0x40000000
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


# The supervisor runs until the test closes this script's input.
SERVE = """
"$@" &
read _ || true
kill -TERM $!
wait $!
"""
# This makes the folder $0 the root, with all of root's rights and a new volume, as a Machine has.
BOOT = """
mount --bind "$0" "$0"
cd "$0"
for folder in proc sys dev; do mount --rbind /$folder $folder; done
mkdir -p data old
mount -t tmpfs -o mode=755 volume data
pivot_root . old
cd /app
exec /usr/bin/env -i "$@"
"""


class Buildah:
    """With a storage of its own in `folder`."""

    def __init__(self, folder):
        self.command = ["buildah", "--root", folder / "storage", "--runroot", folder / "run"]
        self.env = {**os.environ, "STORAGE_DRIVER": "vfs", "BUILDAH_ISOLATION": "chroot"}

    def __call__(self, *arguments):
        command = [*self.command, *arguments]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def build(self, *options):
        """Returns a container of the new image, and the command that the image starts."""
        self("build", "--pull-never", "--build-arg=BASE=localhost/base", *options, "-t=image", ".")
        config = json.loads(self("inspect", "--type", "image", "image"))["OCIv1"]["config"]
        # The container shares this machine's network, so it must not listen on every address.
        command = [*config["Entrypoint"], *config["Cmd"], "--host", "127.0.0.1"]
        return self("from", "--pull-never", "localhost/image"), command


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """It has a bare Debian as the image `base`."""
    folder = tmp_path_factory.mktemp("image")
    buildah, base = Buildah(folder), folder / "base"
    try:
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", base], check=True)
        shutil.rmtree(base / "var/cache/apt/archives")
        # The build must trust what this machine trusts, in case packages come through a cache.
        shutil.copy(ssl.get_default_verify_paths().cafile, base / "etc/host-ca.crt")
        trust = ("PIP_CERT", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
        env = [f"--env={name}=/etc/host-ca.crt" for name in trust]
        scratch = buildah("from", "scratch")
        buildah("add", scratch, base, "/")
        buildah("config", *env, "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", scratch)
        buildah("commit", "--rm", scratch, "base")
        yield buildah
    finally:
        subprocess.run([*buildah.command, "umount", "--all"], env=buildah.env, check=False)
        for name in ("storage", "base"):
            shutil.rmtree(folder / name, ignore_errors=True)


@pytest.fixture(scope="module")
def without_preset(buildah):
    return buildah.build()


def test_the_image_has_bytecode_for_every_module(buildah, without_preset):
    container, _ = without_preset
    # It names each file that it has to compile. With -B, its own imports leave no bytecode.
    check = "/opt/supervisor/bin/python -B -m compileall /usr/lib/python3.* /opt/supervisor/lib"
    lines = buildah("run", container, "sh", "-c", check).splitlines()
    assert any("site-packages/supervisor" in line for line in lines)
    assert [line for line in lines if not line.startswith("Listing")] == []


def test_the_walkthrough_works_inside_the_image(buildah, without_preset):
    container, command = without_preset
    port = closed_port()
    env = [f"PORT={port}", f"SUPERVISOR_URL=localhost:{port}", f"SUPERVISOR_TOKEN={TOKEN}"]
    options = [f"--env={pair}" for pair in [*env, "FLY_APP_NAME=app"]]
    lines = buildah(
        "run", *options, container, "sh", "-c", WALKTHROUGH, "sh", *command
    ).splitlines()

    started, awaited, nothing, _, view, *owners = map(json.loads, lines[:8])
    assert (started, awaited) == ({"interactionId": "0"}, {"value": "hello world"})
    assert (nothing["code"], view["input"]) == ("no_view", "serve demo")
    assert owners == ["agent", "root", "agent"]
    assert f"proxying web request for port {view['view']['port']}" in "\n".join(lines)
    print(buildah("images"))


def in_a_network_of_its_own(work):
    """Runs `work` in a thread whose new network namespace its children and threads inherit."""

    def enter_and_work():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        assert Path("/proc/thread-self/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_work).result()


@pytest.fixture(scope="module")
def with_claude(buildah):
    """`buildah run` for an image with Claude, and the image's command.

    The image sets firewall rules, so it may run only in a network namespace of the test's own.
    """
    container, command = buildah.build("--build-arg=PRESET=claude")
    env = [f"ANTHROPIC_API_KEY={KEY}", f"SUPERVISOR_TOKEN={TOKEN}"]
    return [
        "run",
        "--cap-add=CAP_NET_ADMIN",
        *(f"--env={pair}" for pair in env),
        container,
    ], command


def test_with_a_preset_doctor_passes_and_leaves_the_volume_empty(buildah, with_claude):
    run, _ = with_claude
    script = "node --version; supervisor doctor >&2; find /data -mindepth 1"

    def work():
        with ScriptedModel() as model:
            return buildah(*run, "env", f"ANTHROPIC_BASE_URL={model.url}", "sh", "-ec", script)

    assert re.fullmatch(r"v22\.[\d.]+", in_a_network_of_its_own(work))


@pytest.mark.parametrize("where", ["in a container", "as a machine's root"])
def test_with_a_preset_claude_works_behind_the_relay_and_the_guard(buildah, with_claude, where):
    run, command = with_claude
    enter = [*buildah.command, *run]
    if is_a_machine := where == "as a machine's root":
        env = json.loads(buildah("inspect", run[-1]))["OCIv1"]["config"]["Env"]
        env += [word.removeprefix("--env=") for word in run if word.startswith("--env=")]
        enter = ["unshare", "--mount", "sh", "-ec", BOOT, buildah("mount", run[-1]), *env]
    steps = (
        "[[write /data/supervisor-workspace/index.html]] "
        "[[run touch made; stat -c by-%U made; git --version; env]]"
    )

    def work():
        with ScriptedModel() as model:
            start = ["env", f"ANTHROPIC_BASE_URL={model.url}", "sh", "-c", SERVE, "sh", *command]
            serve = [*enter, *start]
            with (
                subprocess.Popen(serve, env=buildah.env, stdin=subprocess.PIPE),
                contextlib.closing(Operator("localhost:8080", TOKEN)) as operator,
            ):
                causes = [each.partition(" (")[0] for each in operator.ready().warnings()]
                refusal = "The agent has no sandbox. This container forbids it"
                assert causes == ([] if is_a_machine else [refusal])
                assert operator.settled()["sandbox"]["enabled"] is is_a_machine
                has_rules = "fly_supervisor_10001" in subprocess.getoutput("nft list tables")
                assert has_rules is not is_a_machine
                outcome = operator.task(steps, "allow")
                return outcome, operator.client.call("workspace_diff"), model.requests

    outcome, diff, requests = in_a_network_of_its_own(work)
    assert [question["kind"] for question in outcome.questions] == ["permission"] * 2
    assert f"+{PAGE}" in diff["patch"]
    assert ("by-agent" in outcome.value, "git version" in outcome.value) == (True, True)
    assert {request.key for request in requests if request.offers_tools} == {KEY}
    # The model is sent the output of `env` as it was, with nothing hidden.
    bodies = str([request.body for request in requests])
    assert ("ANTHROPIC_BASE_URL=" in bodies, KEY in bodies) == (True, False)
