"""The stress run at the door: pages, WebSockets, runs of a command and calls to tools."""

import contextlib
import http.client
import json
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect as connect_websocket

from bench.rig import AGENT, ROOT, Rig, ToolFailed, call_tool, connect
from bench.stress_run import HANG_SECONDS, Fault, Run

TOOLS = [{"name": name, "inputSchema": {"properties": {"word": {}}}} for name in ("get", "put")]
# What a client may be told while things die around it. Being told is no fault.
HONEST_FAILURES = (ToolFailed, ConnectionError, http.client.HTTPException, WebSocketException)
VIEW = f"{sys.executable} {ROOT / 'bench' / 'stress_view.py'} >/dev/null 2>&1 &"
VICTIMS = ["supervisor-agent", "stress_view.py", "--tools", "bundled.checker"]

_PRINT_SECRET = "sleep 30 >/dev/null & printf %s $SUPERVISOR_MCP_SECRET"


class Door:
    def __init__(self, run: Run) -> None:
        self.finished: dict[str, str] = {}  # It holds each result that a client has seen.
        self._started: set[str] = set()
        self._run = run
        self.refused = 0
        self._secret = "not yet known"
        self._port = run.port
        self._threads = threading.local()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[http.client.HTTPConnection]:
        """Each thread keeps one connection, so that a response could cross on it."""
        if not hasattr(self._threads, "connection"):
            self._threads.connection = connect(self._port)
        try:
            yield self._threads.connection
        except BaseException:
            self._threads.connection.close()
            raise

    def web(self, word: str) -> None:
        times, body = random.choice([1, 1, 5, 100]), random.choice([None, word.encode() * 5000])
        with self._connection() as connection:
            connection.request("POST" if body else "GET", f"/{word}/{times}", body)
            response = connection.getresponse()
            data = response.read()
        if response.status in (502, 503):
            raise ToolFailed(json.loads(data)["code"])
        if data != word.encode() * 100 * times + (body or b""):
            raise Fault(f"a crossed or cut response: {response.status} {data[:80]!r}")

    def websocket(self, word: str) -> None:
        with connect_websocket(
            f"ws://127.0.0.1:{self._port}/", proxy=None, open_timeout=HANG_SECONDS
        ) as socket:
            for number in range(30):
                socket.send(sent := f"{word} {number} " * random.choice([1, 1000]))
                if socket.recv(HANG_SECONDS) != sent:
                    raise Fault("a crossed message")

    def interaction(self, word: str) -> None:
        try:
            started = self._call("interaction_start", {"input": f"printf {word}"})
        except ToolFailed as error:
            self.refused += "disk is full" in str(error)
            raise
        if (ident := started["interactionId"]) in self._started:
            raise Fault(f"the id {ident} came twice")
        self._started.add(ident)
        if self._call("interaction_await", started) != {"value": word}:
            raise Fault("a crossed result")
        self.finished[ident] = word

    def gateway(self, word: str) -> None:
        self._as_agent("capability_search", {"query": "get"})
        asked = {"id": random.choice(["s__get", "s__put"]), "arguments": {"word": word}}
        if self._as_agent("capability_call", asked) != {"word": word}:
            raise Fault("a crossed result")

    def keep_view(self, word: str) -> None:
        if not self._run.processes("stress_view.py"):
            started = self._call("interaction_start", {"input": VIEW})
            self._call("interaction_await", started)

    def lost_results(self) -> int:
        """Also shows that everything works again at the end."""
        for load in (self.web, self.websocket, self.gateway, self.interaction):
            self._run.persist(lambda load=load: (self.keep_view(""), load("last")))
        return sum(
            self._call("interaction_await", {"interactionId": ident}) != {"value": word}
            for ident, word in self.finished.items()
        )

    def _as_agent(self, tool: str, arguments: Any) -> Any:
        """Each run has another secret, which lasts while anything of that run does."""
        for _ in range(5):
            with contextlib.suppress(KeyError):
                return self._call(tool, arguments, self._secret)
            started = self._call("interaction_start", {"input": _PRINT_SECRET})
            self._secret = self._call("interaction_await", started)["value"]
        raise Fault("the agent's secret is refused")

    def _call(self, tool: str, arguments: Any, as_agent: str | None = None) -> Any:
        with self._connection() as connection:
            return call_tool(connection, tool, arguments, as_agent)


def main(seconds: float) -> list[str]:
    """Return the faults."""
    with Rig() as rig:
        run = Run(rig, seconds, HONEST_FAILURES)
        server = json.dumps([*AGENT, "--tools", rig.write("tools.json", json.dumps(TOOLS))])
        settings = f'[[servers]]\nname = "s"\ncommand = {server}\nread = ["get"]\nwrite = ["put"]'
        agent = 'kind = "command"\nconcurrency = 4'
        with run.supervising(["sh"], settings=settings, agent_settings=agent):
            door = Door(run)
            loads = [(door.web, 0.0)] * 8 + [(door.websocket, 0.02)] * 2
            loads += [(door.gateway, 0.02)] * 3 + [(door.interaction, 0.05)] * 3
            run.go([*loads, (door.keep_view, 0.5)], VICTIMS)
            lost = door.lost_results()
        checks = {
            f"{lost} of {len(door.finished):,} finished results lost": not lost,
            f"{door.refused} tasks refused on the full disk": door.refused > 0,
        }
        return run.report(checks | run.leak_checks())
