"""What might stall the event loop. Each case is a function that keeps one such thing going.

A case gets a `Scene`, and raises if the thing that it is about did not happen.
"""

import contextlib
import errno
import itertools
import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import httpx
import psutil

TOKEN = "a-token-for-the-benchmark"
ROWS = 700_000  # So many small rows are 21 MB.
SECONDS = 3
_SOURCE_PORTS = itertools.count(2000)


@dataclass
class Scene:
    port: int
    view: int
    process: psutil.Process
    state: Path  # It is on a disk of 7 MB.
    command: list[str]
    env: dict[str, str]
    http: httpx.Client

    def post(self, body: str | bytes) -> httpx.Response:
        return self.http.post("/_supervisor/mcp", content=body)

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """The tool's whole result."""
        return self.post(message(tool, arguments)).json()["result"]

    def run(self, script: str) -> Any:
        started = self.call("interaction_start", input=script)["structuredContent"]
        return self.call("interaction_await", **started)

    def agent(self) -> Any:
        return self.http.get("/_supervisor/status").json()["agent"]


@dataclass
class Case:
    name: str
    kind: str  # That of the agent.
    run: Callable[[Scene], None]


CASES: list[Case] = []


def case(name: str, kind: str = "mcp") -> Callable[[Callable[[Scene], None]], None]:
    return lambda run: CASES.append(Case(name, kind, run))


def status_of(port: int, method: str, path: str) -> int:
    """Ask on a new connection, as a health check does. It takes no ephemeral port."""
    source = (f"127.1.{os.getpid() // 256 % 256}.{os.getpid() % 256}", next(_SOURCE_PORTS))
    with contextlib.closing(HTTPConnection("127.0.0.1", port, 30, source)) as connection:
        body = "x" if method == "POST" else None
        connection.request(method, path, body, {"authorization": f"Bearer {TOKEN}"})
        (response := connection.getresponse()).read()
        return response.status


def message(tool: str, arguments: Any, **params: Any) -> str:
    params |= {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


def expect(happened: object, what: str) -> None:
    if not happened:
        raise RuntimeError(f"the case did not bring about {what}")


def for_a_while() -> Iterator[None]:
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        yield


@contextlib.contextmanager
def full_disk(scene: Scene) -> Iterator[None]:
    filler = scene.state.parent / "filler"
    try:
        with filler.open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
    except OSError as error:
        expect(error.errno == errno.ENOSPC, "a full disk")
    yield
    filler.unlink()


@case("The agent runs `yes` to stdout")
def _(scene: Scene) -> None:
    scene.call("shell", line=f"timeout {SECONDS} yes >/proc/$PPID/fd/1")


@case("The agent runs `yes` to stderr")
def _(scene: Scene) -> None:
    scene.call("shell", line=f"timeout {SECONDS} yes >/proc/$PPID/fd/2")


@case("The agent prints a PEM key without end")
def _(scene: Scene) -> None:
    scene.call("shell", line=f'timeout {SECONDS} yes -- "$SIGNING_KEY" >/proc/$PPID/fd/2')


@case("A command runs `yes`", "command")
def _(scene: Scene) -> None:
    scene.run(f"timeout {SECONDS} yes")


@case("Nobody reads the supervisor's stderr")
def _(scene: Scene) -> None:
    for _ in range(4000):  # In every case that pipe is unread, and this one also fills our buffer.
        scene.http.get("/_supervisor/" + "x" * 500)


@case("An MCP result of 21 MB")
def _(scene: Scene) -> None:
    expect(len(scene.post(message("rows", {"count": ROWS})).content) > 20e6, "a large result")


@case("An MCP request of 21 MB, echoed")
def _(scene: Scene) -> None:
    rows = ",".join(f'{{"id":{number},"name":"a row"}}' for number in range(ROWS + 50_000))
    body = message("echo", {"rows": ["ROWS"]}).replace('"ROWS"', rows)
    expect(len(scene.post(body).content) > 20e6, "a large echo")


@case("An MCP request of 1,600,000 arguments", "command")
def _(scene: Scene) -> None:
    fields = ",".join(f'"k{number}":1' for number in range(1_600_000))
    body = message("interaction_start", {"ALL": 1}).replace('"ALL": 1', fields)
    expect("fields" in scene.post(body).text, "a refusal")


@case("`links.sqlite3` is locked while a link is made")
def _(scene: Scene) -> None:
    scene.call("view_link")
    with contextlib.closing(sqlite3.connect(scene.state / "links.sqlite3")) as other:
        other.execute("BEGIN EXCLUSIVE")
        expect(scene.call("view_link").get("isError"), "a locked file")


@case("A link is revoked on a full disk")
def _(scene: Scene) -> None:
    links = [scene.call("view_link")["structuredContent"]["id"] for _ in range(20)]
    with full_disk(scene):
        for link in links:
            scene.call("view_link_revoke", id=link)


@case("Commands print 1 MB each, on a 7 MB disk", "command")
def _(scene: Scene) -> None:
    for _ in range(10):
        started = scene.call("interaction_start", input="yes | head -c 1000000")
        if started.get("isError"):
            break
        scene.call("interaction_await", **started["structuredContent"])
    expect("disk is full" in str(started), "a full disk")


@case("The agent dies with a run open, on a full disk", "command")
def _(scene: Scene) -> None:
    started = scene.call("interaction_start", input="sleep 600")["structuredContent"]
    with full_disk(scene):
        os.kill(scene.agent()["pid"], signal.SIGKILL)
        expect(scene.call("interaction_await", **started)["isError"], "a run that was cut off")
        time.sleep(SECONDS)


@case("128 descriptors, and 120 connections")
def _(scene: Scene) -> None:
    scene.process.rlimit(resource.RLIMIT_NOFILE, (128, 128))
    with contextlib.ExitStack() as crowd:
        for _ in range(120):
            client = crowd.enter_context(socket.create_connection(("127.0.0.1", scene.port)))
            client.sendall(b"GET / HTTP/1.1\r\n")
        time.sleep(SECONDS)


@case("No ephemeral port is free")
def _(scene: Scene) -> None:
    ports = Path("/proc/sys/net/ipv4/ip_local_port_range")  # That of our own network namespace.
    usual = ports.read_text()
    with contextlib.ExitStack() as stack:
        stack.callback(ports.write_text, usual)
        ports.write_text("61000 61001")
        with contextlib.suppress(OSError):
            for _ in range(2):
                stack.enter_context(socket.create_connection(("127.0.0.1", scene.view)))
        statuses = {status_of(scene.port, "POST", "/") for _ in for_a_while()}
    expect(503 in statuses, "a lack of ports")


@case("The agent gets SIGSTOP")
def _(scene: Scene) -> None:
    os.kill(scene.agent()["pid"], signal.SIGSTOP)
    time.sleep(2 * SECONDS)
    expect(scene.agent()["restarts"], "a restart")


@case("SIGTERM during a run that nobody awaits", "command")
def _(scene: Scene) -> None:
    scene.call("interaction_start", input=f"sleep {SECONDS + 2}")
    scene.process.terminate()
    time.sleep(SECONDS)
    expect(scene.agent()["state"] == "draining", "a drain")


@case("Runs leave servers behind, without their environment", "command")
def _(scene: Scene) -> None:
    for _ in range(10):
        scene.run(f"setsid env -i {sys.executable} -m http.server -b 127.0.0.1 0 &")
    time.sleep(SECONDS)


@case("An `{input}` of 131,072 bytes", "command")
def _(scene: Scene) -> None:
    expect(all("stdin" in str(scene.run("#" * 131_072)) for _ in range(3)), "a refusal")


@case("A second supervisor on the same state")
def _(scene: Scene) -> None:
    scene.call("view_link")
    second = subprocess.run([*scene.command[:-1], "0"], env=scene.env, capture_output=True)
    expect(second.returncode == 2, "a refusal")


@case("A client reads none of 20 MB of progress")
def _(scene: Scene) -> None:
    body = message("progress", {"steps": ["x" * 1000] * 20_000}, _meta={"progressToken": 1})
    headers = {"accept": "text/event-stream"}
    with scene.http.stream("POST", "/_supervisor/mcp", content=body, headers=headers):
        time.sleep(SECONDS)


@case("A client never answers the agent's question")
def _(scene: Scene) -> None:
    question = {"id": 1, "method": "elicitation/create", "params": {}}
    body, headers = message("speak", {"message": question}), {"accept": "text/event-stream"}
    with scene.http.stream("POST", "/_supervisor/mcp", content=body, headers=headers):
        time.sleep(SECONDS)


@case("Callers send `1e999`, and leave in mid-call")
def _(scene: Scene) -> None:
    for _ in for_a_while():
        scene.post(message("echo", {"n": "N"}).replace('"N"', "1e999"))
        with contextlib.suppress(httpx.ReadTimeout):
            scene.http.post("/_supervisor/mcp", content=message("wait", {}), timeout=0.02)
