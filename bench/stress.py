"""Mixed load while the agent, its view and a server are killed at random, and the disk fills once.

scripts/bench stress [--seconds 600]. It mounts a small tmpfs for the state, so it needs root.
It first runs `stalls`, and exits 1 on any fault.
"""

import argparse
import contextlib
import errno
import http.client
import json
import random
import secrets
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect as connect_websocket

from bench import stalls
from bench.rig import AGENT, ROOT, Rig, ToolFailed, call_tool, free_port, resident_mb, table

HANG_SECONDS = 45
TOOLS = [{"name": name, "inputSchema": {"properties": {"word": {}}}} for name in ("get", "put")]
# What a client may be told while things die around it. Being told is no fault.
HONEST_FAILURES = (ToolFailed, ConnectionError, http.client.HTTPException, WebSocketException)
VIEW = f"{sys.executable} {ROOT / 'bench' / 'stress_view.py'} >/dev/null 2>&1 &"


class Fault(Exception):
    pass


class Stress:
    def __init__(self, port: int, supervisor: psutil.Process, folder: Path) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.faults: list[str] = []
        self.finished: dict[str, str] = {}  # each result that a client has seen
        self.started: set[str] = set()
        self.over = threading.Event()
        self._port = port
        self._supervisor = supervisor
        self._folder = folder

    def repeat(self, load: Callable[[http.client.HTTPConnection, str], None], pause: float) -> None:
        with contextlib.closing(self.connect()) as connection:
            while not self.over.wait(pause):
                outcome = "ok"
                try:
                    load(connection, secrets.token_hex(8))
                except HONEST_FAILURES:
                    outcome = "told"
                    connection.close()
                    self.over.wait(0.05)
                except Exception as error:  # a hang is a TimeoutError
                    outcome = "fault"
                    self.faults.append(f"{load.__name__}: {error!r}"[:300])
                    connection.close()
                self.counts[load.__name__, outcome] += 1

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self._port, timeout=HANG_SECONDS)

    def web(self, connection: http.client.HTTPConnection, word: str) -> None:
        times, body = random.choice([1, 1, 5, 100]), random.choice([None, word.encode() * 5000])
        connection.request("POST" if body else "GET", f"/{word}/{times}", body)
        response = connection.getresponse()
        data = response.read()
        if response.status in (502, 503):
            raise ToolFailed(json.loads(data)["code"])
        if data != word.encode() * 100 * times + (body or b""):
            raise Fault(f"a crossed or cut response: {response.status} {data[:80]!r}")

    def websocket(self, connection: http.client.HTTPConnection, word: str) -> None:
        with connect_websocket(
            f"ws://127.0.0.1:{self._port}/", proxy=None, open_timeout=HANG_SECONDS
        ) as socket:
            for number in range(30):
                socket.send(sent := f"{word} {number} " * random.choice([1, 1000]))
                if socket.recv(HANG_SECONDS) != sent:
                    raise Fault("a crossed message")

    def interaction(self, connection: http.client.HTTPConnection, word: str) -> None:
        started = self._call(connection, "interaction_start", {"input": f"printf {word}"})
        if (ident := started["interactionId"]) in self.started:
            raise Fault(f"the id {ident} came twice")
        self.started.add(ident)
        if self._call(connection, "interaction_await", started) != {"value": word}:
            raise Fault("a crossed result")
        self.finished[ident] = word

    def gateway(self, connection: http.client.HTTPConnection, word: str) -> None:
        self._call(connection, "capability_search", {"query": "get"}, as_agent=True)
        asked = {"id": random.choice(["s__get", "s__put"]), "arguments": {"word": word}}
        if self._call(connection, "capability_call", asked, as_agent=True) != {"word": word}:
            raise Fault("a crossed result")

    def keep_view(self, connection: http.client.HTTPConnection, word: str) -> None:
        if not self._processes("stress_view.py"):
            started = self._call(connection, "interaction_start", {"input": VIEW})
            self._call(connection, "interaction_await", started)

    def kill(self, connection: http.client.HTTPConnection, word: str) -> None:
        self.over.wait(random.uniform(0, 6))
        victim = random.choice(["supervisor-agent", "stress_view.py", "--tools", "bundled.checker"])
        for process in self._processes(victim):
            with contextlib.suppress(psutil.Error):
                process.kill()
                self.counts["kill", victim] += 1

    def fill_disk(self, seconds: float) -> None:
        filler = self._folder / "filler"
        try:
            with filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        self.over.wait(seconds)
        filler.unlink()

    def lost_results(self) -> int:
        """Also shows that everything works again at the end."""
        with contextlib.closing(self.connect()) as connection:
            for load in (self.web, self.websocket, self.gateway, self.interaction):
                for attempt in reversed(range(100)):
                    try:
                        self.keep_view(connection, "")
                        load(connection, "last")
                        break
                    except HONEST_FAILURES:
                        if not attempt:
                            raise
                        connection.close()
                        time.sleep(0.3)
            return sum(
                call_tool(connection, "interaction_await", {"interactionId": ident})
                != {"value": word}
                for ident, word in self.finished.items()
            )

    def _call(
        self, connection: http.client.HTTPConnection, *call: Any, as_agent: bool = False
    ) -> Any:
        # Heartbeats keep a hung call's socket busy, so its time-out would never see this.
        watch = threading.Timer(HANG_SECONDS, self.faults.append, [f"a hang in {call[0]}"])
        watch.start()
        try:
            return call_tool(connection, *call, as_agent=as_agent)
        finally:
            watch.cancel()

    def _processes(self, word: str) -> list[psutil.Process]:
        """The supervisor's, including those that a finished run left behind."""
        return [
            p
            for p in in_folder(self._folder.parent)
            if p != self._supervisor and word in " ".join(p.info["cmdline"])
        ]


def in_folder(folder: Path) -> list[psutil.Process]:
    """Everything that this run started works in its scratch folder, and nothing else does."""
    return [
        p
        for p in psutil.process_iter(["cwd", "cmdline"])
        if p.info["cwd"] == str(folder) and p.info["cmdline"]
    ]


def run(stress: Stress, supervisor: psutil.Process, seconds: float) -> list[tuple[float, int]]:
    """Return the supervisor's memory and descriptors, second by second."""
    loads = [(stress.web, 0.0)] * 8 + [(stress.websocket, 0.02)] * 2 + [(stress.gateway, 0.02)] * 3
    loads += [(stress.interaction, 0.05)] * 3 + [(stress.keep_view, 0.5), (stress.kill, 1)]
    threads = [threading.Thread(target=stress.repeat, args=load, daemon=True) for load in loads]
    threads.append(threading.Timer(seconds / 2, stress.fill_disk, [min(20, seconds / 10)]))
    for thread in threads:
        thread.start()
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        samples.append((resident_mb(supervisor), supervisor.num_fds()))
        time.sleep(1)
    stress.over.set()
    for thread in threads:
        thread.join(2 * HANG_SECONDS)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds, port = parser.parse_args().seconds, free_port()
    stalls.main()
    with Rig() as rig:
        (disk := rig.folder / str(port)).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", disk], check=True)
        rig.callback(subprocess.run, ["umount", "--lazy", disk])
        server = json.dumps([*AGENT, "--tools", rig.write("tools.json", json.dumps(TOOLS))])
        settings = f'[[servers]]\nname = "s"\ncommand = {server}\nread = ["get"]\nwrite = ["put"]'
        agent = 'kind = "command"\nconcurrency = 4'
        with rig.supervisor(
            port, ["sh"], settings=settings, agent_settings=agent, measured=False
        ) as process:
            stress = Stress(port, process, disk)
            samples = run(stress, process, seconds)
            lost = stress.lost_results()
        left, log = in_folder(rig.folder), (rig.folder / f"{port}.log").read_text()

    fifth = len(samples) // 5
    early, late = (
        [statistics.median(c) for c in zip(*part, strict=True)]
        for part in (samples[fifth : 2 * fifth], samples[-fifth:])
    )
    checks = {
        f"{lost} of {len(stress.finished):,} finished results lost": not lost,
        f"{len(left)} processes left": not left,
        f"{log.count('Traceback')} tracebacks": "Traceback" not in log,
        f"{log.count('a write was refused')} writes refused on the full disk": "a write was refused"
        in log,
        f"memory {early[0]:.0f} MB, then {late[0]:.0f}": late[0] < early[0] * 1.1,
        f"descriptors {early[1]:.0f}, then {late[1]:.0f}": late[1] < early[1] + 20,
    }
    loads = ("web", "websocket", "interaction", "gateway")
    rows = [
        [load, *(f"{stress.counts[load, o]:,}" for o in ("ok", "told", "fault"))] for load in loads
    ]
    table(["load", "right", "failed visibly", "crossed, cut or hung"], rows)
    print(
        "kills:",
        {
            what: count
            for (load, what), count in stress.counts.items()
            if load == "kill" and what != "ok"
        },
    )
    print(*checks, sep="\n")
    if faults := stress.faults + [check for check, passed in checks.items() if not passed]:
        sys.exit("\n".join(["FAULTS:", *faults[:20], log.partition("Traceback")[2][:2000]]))


if __name__ == "__main__":
    main()
