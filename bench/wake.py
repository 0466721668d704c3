"""Waking up: the time from exec to the first answer, the first page and the first MCP call.

It needs root, and a /usr/bin/python3 that anyone may run. With `--release FOLDER`, the release that
is installed in FOLDER/.venv takes its turns too.
"""

import argparse
import compileall
import contextlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from bench.rig import ROOT, Rig, free_port, resident_mb, table

TOKEN = "wake-benchmark-token"
PYTHON = ["/usr/bin/python3", "-S"]
PAGE = "the page"
EMPTY_APP = "from starlette.applications import Starlette\n\napp = Starlette()\n"
VIEW = f"""
import socket, sys

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    while True:
        with server.accept()[0] as client:
            client.recv(65536)
            client.send(b"HTTP/1.1 200 OK\\r\\nconnection: close\\r\\n\\r\\n{PAGE}")
"""
PEER = "empty Starlette app"
ACCEPTS, ANSWER, FIRST_PAGE, FIRST_CALL = "connection", "answer", "proxied page", "MCP call"
BEFORE_CALL, AFTER_CALL = "before the first MCP call", "after it"
RETRY_SECONDS = 0.002
PATIENCE_SECONDS = 30
IDLE_SECONDS = 2


class Contender(NamedTuple):
    name: str
    command: list[str]  # Its port is added.
    env: dict[str, str]
    visitor: dict[str, str]  # These headers let a request through to the view.


class Run:
    """One life of a server, which is spoken to from the moment of its exec."""

    def __init__(self, process: subprocess.Popen[bytes], port: int, began: float) -> None:
        self.process = process
        self.port = port
        self.accepted: float | None = None
        self._began = began

    def age(self) -> float:
        return time.monotonic() - self._began

    def send(self, path: str, headers: dict[str, str], body: str | None = None) -> HTTPResponse:
        """Dial until the port is open, as an edge does, and then send one request."""
        while True:
            connection = HTTPConnection("localhost", self.port, timeout=PATIENCE_SECONDS)
            try:
                connection.connect()
            except ConnectionRefusedError:
                self._pause()
                continue
            self.accepted = self.accepted or self.age()
            method = "POST" if body else "GET"
            connection.request(method, path, body, {**headers, "connection": "close"})
            return connection.getresponse()

    def health(self) -> None:
        with self.send("/_supervisor/healthz", {}) as response:
            assert response.status in (200, 404), response.status  # The peer has no routes.

    def page(self, headers: dict[str, str]) -> None:
        while self.send("/", headers).read().decode() != PAGE:
            self._pause()

    def mcp(self, method: str, params: object) -> dict[str, dict[str, str]]:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        with self.send("/_supervisor/mcp", {"authorization": f"Bearer {TOKEN}"}, body) as response:
            result = json.load(response)["result"]
        assert not result.get("isError"), result
        return result

    def call(self) -> None:
        self.mcp("tools/call", {"name": "interaction_views"})

    def _pause(self) -> None:
        if self.process.poll() is not None or self.age() > PATIENCE_SECONDS:
            raise TimeoutError
        time.sleep(RETRY_SECONDS)


@contextlib.contextmanager
def running(rig: Rig, contender: Contender) -> Iterator[Run]:
    port, log = free_port(), rig.folder / "log"
    with log.open("w") as output:
        command = rig.pinned([*contender.command, "--port", str(port)])
        env = {"PATH": os.environ["PATH"], **contender.env}
        began = time.monotonic()
        process = subprocess.Popen(command, cwd=rig.folder, env=env, stdout=output, stderr=output)
    try:
        yield Run(process, port, began)
    except TimeoutError:
        sys.exit(f"{contender.name} did not wake:\n{log.read_text()}")
    finally:
        process.terminate()
        process.wait()


def as_in_the_image(rig: Rig, serve: list[str]) -> Contender:
    """Token mode, an ACP agent with a user of its own, a service as the view, and a link to it."""
    view_port = free_port()
    agent = [*PYTHON, shutil.copy(ROOT / "bench" / "acp_agent.py", rig.folder)]
    view = [*PYTHON, str(rig.folder / "view.py"), str(view_port)]
    settings = (
        f'state_dir = "image/state"\n[agent]\nkind = "acp"\ncommand = {agent}\nuser = "nobody"\n'
        f'[[services]]\nname = "view"\ncommand = {view}\n'
    )
    env = {"SUPERVISOR_CONFIG": rig.write("image.toml", settings), "SUPERVISOR_TOKEN": TOKEN}
    contender = Contender("as in the image", serve, env, {})
    with running(rig, contender) as run:  # This leaves the state that each later run finds.
        run.page({"supervisor-token": TOKEN})
        run.mcp("tools/call", {"name": "interaction_start", "arguments": {"input": "1000 0"}})
        run.mcp("tools/call", {"name": "interaction_await", "arguments": {"interactionId": "0"}})
        link = run.mcp("tools/call", {"name": "view_link"})["structuredContent"]["url"]
        with run.send(f"/?{urlsplit(link).query}", {}) as response:
            contender.visitor["cookie"] = response.headers["set-cookie"].partition(";")[0]
    return contender


def contenders(rig: Rig, release: Path | None) -> list[Contender]:
    """In local mode, an MCP agent names a view that is already running."""
    view_port, programs = free_port(), Path(sys.executable).parent
    rig.write("empty.py", EMPTY_APP)
    view = [*PYTHON, rig.write("view.py", VIEW), str(view_port)]
    rig.enter_context(rig.server(view, view_port, measured=False))
    agent = [*PYTHON, str(ROOT / "bench" / "agent.py"), str(view_port)]

    def local(name: str, *command: object) -> Contender:
        settings = f'state_dir = "{name}"\n[agent]\ncommand = {agent}\n'
        env = {"SUPERVISOR_CONFIG": rig.write(f"{name}.toml", settings)}
        return Contender(name, list(map(str, command)), env, {})

    found = [
        Contender(PEER, [str(programs / "uvicorn"), "empty:app"], {}, {}),
        local("supervisor serve", programs / "supervisor", "serve"),
        local("plain uvicorn", programs / "uvicorn", "supervisor.app:app"),
        as_in_the_image(rig, [str(programs / "supervisor"), "serve"]),
    ]
    if release:
        found.append(local("the release", release.absolute() / ".venv/bin/supervisor", "serve"))
    return found


def time_waking(rig: Rig, contender: Contender) -> dict[str, float]:
    """Each request is the first of a run of its own, but for the page, which follows the answer."""
    with running(rig, contender) as run:
        run.health()
        times = {ACCEPTS: run.accepted or 0, ANSWER: run.age()}
        if contender.name == PEER:
            return dict.fromkeys([FIRST_PAGE, FIRST_CALL], run.age()) | times
        run.page(contender.visitor)
        times[FIRST_PAGE] = run.age()
    with running(rig, contender) as run:
        run.call()
        return times | {FIRST_CALL: run.age()}


def idle_memory(rig: Rig, contender: Contender) -> dict[str, float]:
    """The console's page is fetched and its stream is held open, as by a browser."""
    operator = {"authorization": f"Bearer {TOKEN}", "fly-forwarded-port": "442"}

    def after(step: Callable[[], object]) -> float:
        step()
        time.sleep(IDLE_SECONDS)
        return resident_mb(psutil.Process(run.process.pid))

    with running(rig, contender) as run:
        if contender.name == PEER:
            return dict.fromkeys([BEFORE_CALL, AFTER_CALL], after(run.health))
        run.page(contender.visitor)
        for path in ("console", "status"):
            with run.send(f"/_supervisor/{path}", operator) as response:
                assert response.status == 200, (path, response.status)
                response.read()
        with run.send("/_supervisor/events", {**operator, "accept": "text/event-stream"}):
            before = after(run.health)
            run.mcp("tools/list", {})
            return {BEFORE_CALL: before, AFTER_CALL: after(run.call)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--release", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("This benchmark needs root, to give the agent a user of its own.")
    compileall.compile_dir(ROOT / "supervisor", quiet=1)  # As pip does on installing it.

    with Rig() as rig:
        everyone = contenders(rig, options.release)
        memory = {each.name: idle_memory(rig, each) for each in everyone}  # This warms up, too.
        rounds: dict[str, list[dict[str, float]]] = defaultdict(list)
        for _ in range(options.rounds):
            for each in random.sample(everyone, len(everyone)):
                rounds[each.name].append(time_waking(rig, each))

    def cell(name: str, first: str) -> str:
        ours, peers = ([times[first] for times in rounds[whose]] for whose in (name, PEER))
        ratio = statistics.median(our / peer for our, peer in zip(ours, peers, strict=True))
        return f"{statistics.median(ours) * 1000:,.0f} ({ratio:.2f})"

    rows = [
        [f"ms to the first {first}", *(cell(name, first) for name in memory)]
        for first in (ACCEPTS, ANSWER, FIRST_PAGE, FIRST_CALL)
    ]
    rows += (
        [f"idle MB {when}", *(f"{sizes[when]:.0f}" for sizes in memory.values())]
        for when in (BEFORE_CALL, AFTER_CALL)
    )
    table(["median (ratio to the empty app)", *memory], rows)


if __name__ == "__main__":
    main()
