"""How long `/healthz` and a proxied request take while something might stall the event loop.

scripts/bench stalls [WORD], for the cases whose name has that word. It needs root, as it makes a
network namespace and mounts small disks. It exits 1 if any answer takes over 250 ms.
"""

import contextlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import httpx
import psutil

from bench.rig import ROOT, Rig, await_ready, free_port, table
from bench.stall_cases import CASES, TOKEN, Case, Scene, expect, status_of

LIMIT_MS = 250
PATHS = ("/_supervisor/healthz", "/word/1")
OPERATOR = {"authorization": f"Bearer {TOKEN}"}
IN_NAMESPACE = "BENCH_HAS_OWN_NETWORK"
PEM = "-----BEGIN PRIVATE KEY-----\n" + "".join(f"{n:064}\n" for n in range(25)) + "-----END"
AGENTS = {
    "mcp": [sys.executable, "-S", str(ROOT / "tests" / "support" / "scripted_agent.py")],
    "command": ["sh", "-c", "{input}"],
}

Samples = dict[str, list[float]]


def probe(port: int, pipe: Connection) -> None:
    """In a process of its own, time each path in turn. Each word on `pipe` asks for the times."""
    for _ in ("usual", "during the case"):
        samples: Samples = {path: [] for path in PATHS}
        while not pipe.poll(0.005):
            for path in PATHS:
                began = time.perf_counter()
                status = status_of(port, "GET", path)
                samples[path].append(1000 * (time.perf_counter() - began))
                expect(status in (200, 503), f"an answer, but a {status}")
        pipe.recv()
        pipe.send(samples)


@contextlib.contextmanager
def scene_for(rig: Rig, case: Case, view: int) -> Iterator[Scene]:
    with contextlib.ExitStack() as stack:
        (disk := rig.folder / str(port := free_port())).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=7m", "tmpfs", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk])
        settings = f'state_dir = "{disk}/state"\n[agent]\nkind = "{case.kind}"\n'
        settings += f'command = {json.dumps(AGENTS[case.kind])}\npass_env = ["SIGNING_KEY"]\n'
        settings += f"[web]\ndefault_port = {view}" if case.kind == "command" else ""
        env = {**os.environ, "SUPERVISOR_TOKEN": TOKEN, "SIGNING_KEY": PEM}
        env["SUPERVISOR_CONFIG"] = rig.write(f"{port}.toml", settings)
        command = [sys.executable, "-m", "supervisor", "serve", "--port", str(port)]
        server = psutil.Popen(rig.pinned(command), env=env, cwd=rig.folder, stderr=subprocess.PIPE)
        stack.enter_context(server)
        stack.callback(server.terminate)
        expect(b"listening" in (line := server.stderr.readline()), f"a start, but {line!r}")
        await_ready(port)
        url = f"http://127.0.0.1:{port}"
        client = httpx.Client(base_url=url, headers=OPERATOR, timeout=120, trust_env=False)
        scene = Scene(port, view, server, disk / "state", command, env, stack.enter_context(client))
        if case.kind == "mcp":
            scene.call("set_views", ports=[view])
        yield scene


def peak_mb(process: psutil.Process) -> float:
    with open(f"/proc/{process.pid}/status") as lines:  # noqa: PTH123
        return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def measure(scene: Scene, case: Case) -> tuple[Samples, Samples, float]:
    """The usual times, those during the case, and how far the peak of memory rose."""
    ours, theirs = multiprocessing.Pipe()
    prober = multiprocessing.Process(target=probe, args=(scene.port, theirs))
    prober.start()
    theirs.close()
    time.sleep(1)
    ours.send("usual")
    usual, before = ours.recv(), peak_mb(scene.process)
    case.run(scene)
    time.sleep(0.1)
    ours.send("during")
    return usual, ours.recv(), peak_mb(scene.process) - before


def main(word: str = "") -> None:
    if IN_NAMESPACE not in os.environ:
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        again = [sys.executable, "-m", "bench.stalls", word]
        env = {**os.environ, IN_NAMESPACE: "1"}
        if subprocess.run(["unshare", "--net", *inside, *again], env=env).returncode:
            sys.exit(1)
        return
    rows, worst = [], 0.0
    serve_view = [sys.executable, str(ROOT / "bench" / "stress_view.py"), str(view := free_port())]
    with Rig() as rig, rig.server(serve_view, view, measured=False):
        for case in (case for case in CASES if word in case.name):
            with scene_for(rig, case, view) as scene:
                usual, during, grown = measure(scene, case)
            cells = [f"{max(during[p]):.0f} ({statistics.median(usual[p]):.1f})" for p in PATHS]
            rows.append([case.name, *cells, f"{grown:.0f}"])
            worst = max(worst, *(max(times) for times in during.values()))
    table(["worst ms (usual ms)", "`/healthz`", "proxied", "MB more at the peak"], rows)
    if worst > LIMIT_MS:
        sys.exit(f"An answer took {worst:.0f} ms.")


if __name__ == "__main__":
    main(*sys.argv[1:])
