"""From an ACP agent's update to a client of /events, and reading a long history.

scripts/bench events. The peer is the same agent, read straight from its pipe with nothing stored.
"""

import contextlib
import json
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from http.client import HTTPConnection

from bench.rig import ROOT, Rig, call_tool, connect, free_port, made_token, resident_mb, table

AGENT = [sys.executable, "-S", str(ROOT / "bench" / "acp_agent.py")]
LOADS = {"100 a second": (1000, 100), "5,000 a second": (150_000, 5000), "flat out": (100_000, 0)}
SMALL, LARGE = 10_000, 1_000_000


def from_the_pipe(count: int, rate: int) -> Iterator[str]:
    prompt = {"sessionId": "s", "prompt": [{"text": f"{count} {rate}"}]}
    with subprocess.Popen(AGENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:
        print(
            json.dumps({"method": "session/prompt", "params": prompt}), file=agent.stdin, flush=True
        )
        for _ in range(count):
            yield json.loads(agent.stdout.readline())["params"]["update"]["content"]["text"]


def from_the_stream(port: int, count: int, rate: int) -> Iterator[str]:
    with contextlib.closing(connect(port)) as stream, contextlib.closing(connect(port)) as control:
        stream.request("GET", "/_supervisor/events?after=latest")
        response = stream.getresponse()
        call_tool(control, "interaction_start", {"input": f"{count} {rate}"})
        for event in (json.loads(line[5:]) for line in response if line.startswith(b"data:")):
            if event["kind"] == "update":
                yield event["data"]["content"]["text"]
            elif event["kind"] == "end":
                return


def measure(sent_times: Iterable[str], count: int) -> tuple[float, float, float]:
    """The median and 99th percentile of the delay in milliseconds, and updates a second."""
    times = [(float(sent), time.monotonic()) for sent in sent_times]
    if len(times) != count or times != sorted(times):
        sys.exit(f"{len(times)} of {count} updates arrived, or not in order.")
    delays = sorted(1000 * (arrived - sent) for sent, arrived in times)
    return delays[count // 2], delays[count * 99 // 100], count / (times[-1][1] - times[0][0])


def grow_to(connection: HTTPConnection, size: int) -> None:
    """Add interactions of 1,000 updates, in turn to `main` and to one other conversation."""
    listed = call_tool(connection, "conversation_list", {})["conversations"]
    while call_tool(connection, "event_list", {"after": "latest"})["next"] < size:
        for conversation in listed:
            arguments = {"input": "1000 0", "conversationId": conversation["conversationId"]}
            call_tool(
                connection,
                "interaction_await",
                call_tool(connection, "interaction_start", arguments),
            )


def page_times(logs: dict[int, HTTPConnection]) -> dict[str, list[float]]:
    """Milliseconds for a page of 200 events, from places all over each log. The logs take turns."""
    places = random.Random(0)
    filters = {
        "ms for a page": lambda size: {"after": places.randrange(size - 2000)},
        "… of one conversation": lambda size: {
            "after": places.randrange(size - 3000),
            "conversationId": "main",
        },
        "… of one interaction": lambda size: {"interactionId": str(places.randrange(size // 1100))},
    }
    medians = {}
    for name, make in filters.items():
        times: dict[int, list[float]] = {size: [] for size in logs}
        for size, connection in [*logs.items()] * 300:
            arguments, began = make(size), time.perf_counter()
            if len(call_tool(connection, "event_list", arguments)["events"]) != 200:
                sys.exit(f"The page for {arguments} is not full.")
            times[size].append(1000 * (time.perf_counter() - began))
        medians[name] = [statistics.median(each) for each in times.values()]
    return medians


def main() -> None:
    options = {"agent_settings": 'kind = "acp"\nhistory_mb = 1000'}
    with Rig() as rig, rig.supervisor(port := free_port(), AGENT, **options) as process:
        rows = []
        for name, (count, rate) in LOADS.items():
            ours = measure(from_the_stream(port, count, rate), count)
            peer = measure(from_the_pipe(count, rate), count)
            cells = [
                f"{mine:,.2f} ({theirs:,.2f})" for mine, theirs in zip(ours[:2], peer, strict=False)
            ]
            rows.append(
                [name, *cells, f"{ours[2]:,.0f} ({peer[2]:,.0f})", f"{resident_mb(process):.0f}"]
            )
        table(["updates (from the pipe)", "median ms", "p99 ms", "a second", "MB"], rows)

    with Rig() as rig:
        logs, processes = {}, {}
        for size in (LARGE, SMALL):
            processes[size] = rig.enter_context(
                rig.supervisor(port := free_port(), AGENT, **options)
            )
            never_reads = rig.enter_context(socket.create_connection(("127.0.0.1", port)))
            head = "GET /_supervisor/events HTTP/1.1\r\nHost: localhost\r\nSupervisor-Token: "
            never_reads.sendall(f"{head}{made_token(port)}\r\n\r\n".encode())
            logs[size] = rig.enter_context(contextlib.closing(connect(port)))
            call_tool(logs[size], "conversation_new", {})
            grow_to(logs[size], size)
        figures = page_times(logs) | {"MB": [resident_mb(each) for each in processes.values()]}
        rows = [
            [name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"]
            for name, (large, small) in figures.items()
        ]
        table(["", f"{SMALL:,} events", f"{LARGE:,}", "ratio"], rows)


if __name__ == "__main__":
    main()
