"""What the sandbox costs, beside the same supervisor with it off. It needs bwrap, nginx and wrk."""

import contextlib
import json
import socket
import statistics
import sys
import threading
import time
from http.client import HTTPConnection

import psutil

from bench import loads
from bench.proxies import nginx
from bench.rig import ROOT, Rig, call_tool, connect, free_port, require, resident_mb, table

ROUNDS, DOWNLOAD_MB = 15, 2000
AGENT = [sys.executable, "-S", str(ROOT / "bench/acp_agent.py")]
SETTINGS = """
[workspace]
snapshots = false
[network]
allow = ["127.0.0.1"]
[sandbox]
enabled = {enabled}
write = ["{folder}"]
"""


def open_one(connection: HTTPConnection, server: psutil.Process) -> tuple[float, float]:
    """The milliseconds and the resident megabytes of a new conversation with one task."""
    before, began = set(server.children(True)), time.perf_counter()
    conversation = call_tool(connection, "conversation_new", {})
    started = call_tool(connection, "interaction_start", {"input": "1 0", **conversation})
    call_tool(connection, "interaction_await", started)
    took = time.perf_counter() - began
    size = sum(map(resident_mb, set(server.children(True)) - before))
    call_tool(connection, "conversation_close", conversation)
    return took * 1000, size


def share_a_view(rig: Rig, connection: HTTPConnection, port: int) -> str:
    """Start nginx as a service, and return the cookie of a link to it."""
    view = free_port()
    command = ["taskset", "-c", "0", *nginx(rig, view, view, f'return 200 "{"x" * 1024}";')]
    call_tool(connection, "service_start", {"name": "view", "command": command})
    link = call_tool(connection, "view_link", {"port": view})["url"]
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as visitor:
        visitor.request("GET", "/?" + link.partition("?")[2])
        return visitor.getresponse().headers["set-cookie"].partition(";")[0]


def download(connection: HTTPConnection, server: psutil.Process) -> list[str]:
    def send(listener: socket.socket) -> None:
        with listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (DOWNLOAD_MB * 10**6))
            for _ in range(DOWNLOAD_MB):
                client.sendall(bytes(10**6))
                sizes.append(resident_mb(server))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sizes, began = [resident_mb(server)], time.perf_counter()
        threading.Thread(target=send, args=(listener,), daemon=True).start()
        line = f"curl -s -p --noproxy '' 127.0.0.1:{listener.getsockname()[1]} | wc -c"
        ran = call_tool(connection, "workspace_exec", {"command": ["sh", "-c", line]})
    assert int(ran["stdout"]) == DOWNLOAD_MB * 10**6, ran
    return [f"{DOWNLOAD_MB / (time.perf_counter() - began):.0f}", f"{max(sizes) - sizes[0]:.1f}"]


def main() -> None:
    require("bwrap", "nginx", "wrk", "curl")
    with Rig() as rig:
        (work := rig.folder / "work").mkdir()
        sides = {}
        for enabled in ("false", "true"):
            port, settings = free_port(), SETTINGS.format(enabled=enabled, folder=rig.folder)
            agent = f'kind = "acp"\ncwd = {json.dumps(str(work))}'
            running = rig.supervisor(port, AGENT, settings=settings, agent_settings=agent)
            sides[port] = (rig.enter_context(running), connect(port))
        opened: dict[int, list[tuple[float, float]]] = {port: [] for port in sides}
        rates: dict[int, list[float]] = {port: [] for port in sides}
        for _ in range(ROUNDS):
            for port, (server, connection) in sides.items():
                opened[port].append(open_one(connection, server))
        cookies = {port: share_a_view(rig, side[1], port) for port, side in sides.items()}
        for _ in range(ROUNDS):
            for port in sides:
                rates[port].append(loads.visits(port, 1, cookies[port], "GET").per_second)
        off, on = sides
        rows = []
        for at, title in enumerate(("A new conversation's first task, ms", "Its processes, MB")):
            without, within = (statistics.median(each[at] for each in opened[p]) for p in sides)
            rows.append([title, f"{without:.0f}", f"{within:.0f} ({within - without:+.0f})"])
        ratio = statistics.median(a / b for a, b in zip(rates[on], rates[off], strict=True))
        without, within = (statistics.median(rates[port]) for port in sides)
        rows.append(
            ["A visitor's GETs a second", f"{without:,.0f}", f"{within:,.0f} ({ratio:.2f})"]
        )
        titles = ("A download through the guard, MB/s", "Our growth meanwhile, MB")
        fetched = [download(connection, server) for server, connection in sides.values()]
        rows += map(list, zip(titles, *fetched, strict=True))
        table(["median", "no sandbox", "sandbox"], rows)


if __name__ == "__main__":
    main()
