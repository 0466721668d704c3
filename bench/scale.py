"""Ten times the usual size, beside the usual size: scripts/bench scale

It needs a limit of 20,000 open files, or more.
"""

import contextlib
import itertools
import json
import random
import sqlite3
import statistics
import string
import sys
import time
from collections.abc import Callable

from bench import loads
from bench.rig import (
    AGENT,
    ROOT,
    Rig,
    allow_many_files,
    call_tool,
    connect,
    free_port,
    resident_mb,
    table,
)

Figures = dict[str, float]

WORDS = [f"{a}{b}{c}ing" for a in "bcdfglmprst" for b in "aeiou" for c in "bcdfglmnprstvz"]
VOCABULARY = ["".join(random.Random(n).choices(string.ascii_lowercase, k=6)) for n in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def milliseconds(work: Callable[[int], object], times: int = 200) -> float:
    def once(number: int) -> float:
        began = time.perf_counter()
        work(number)
        return (time.perf_counter() - began) * 1000

    return statistics.median(map(once, range(times)))


def streams(rig: Rig, count: int) -> Figures:
    """Nine in ten are proxied, with two descriptors each. The rest are MCP calls that wait."""
    port, view = free_port(), free_port()
    origin = [sys.executable, str(ROOT / "bench" / "view.py"), str(view)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(rig.server(origin, view, measured=False))
        process = stack.enter_context(rig.supervisor(port, []))
        connection = stack.enter_context(contextlib.closing(connect(port)))
        asleep = call_tool(connection, "interaction_start", {"input": "sleep 9999"})
        params = {"name": "interaction_await", "arguments": asleep}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        began = time.perf_counter()
        with loads.open_streams(view, count - count // 10):
            direct = time.perf_counter() - began
        before, began = resident_mb(process), time.perf_counter()
        for _ in range(count // 10):
            waiting = loads.ask(port, "POST /_supervisor/mcp", f"Content-Length: {len(body)}\r\n")
            stack.enter_context(waiting).sendall(body.encode())
        for _ in range(count - count // 10):
            stream = loads.ask(port, "GET /events", f"Fly-Forwarded-Port: {view}\r\n")
            loads.expect(stack.enter_context(stream), loads.EVENT)
        opening = time.perf_counter() - began
        connection.request("GET", "/_supervisor/metrics")
        if f"supervisor_open_streams {count}.0" not in connection.getresponse().read().decode():
            raise RuntimeError("not every stream is open")
        return {
            "s to open them": opening,
            "s, straight to the view": direct,
            "MB more": resident_mb(process) - before,
            "MB in all": resident_mb(process),
            "ms for a call meanwhile": milliseconds(
                lambda _: call_tool(connection, "interaction_status", asleep)
            ),
        }


def prose(seed: int) -> str:
    """70 words, as unevenly used as those of a language."""
    return " ".join(random.Random(str(seed)).choices(VOCABULARY, cum_weights=ZIPF, k=70))


def interactions(rig: Rig, count: int) -> Figures:
    """They are imported from a file such as the first release wrote, before the timing begins."""
    port, kind = free_port(), 'kind = "command"'
    (folder := rig.folder / f"{port}/state-agent").mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / "interactions.sqlite3")) as database, database:
        database.execute("CREATE TABLE interactions (id, state, started, ended, input, outcome)")
        database.execute("CREATE TABLE notes (name, value)")
        ended = "completed", time.time(), time.time()
        rows = ((n, *ended, prose(n), json.dumps({"value": prose(~n)})) for n in range(count))
        database.executemany("INSERT INTO interactions VALUES (?, ?, ?, ?, ?, ?)", rows)
    with rig.supervisor(port, ["cat"], agent_settings=kind):
        pass

    began = time.perf_counter()
    with (
        rig.supervisor(port, ["cat"], agent_settings=kind) as process,
        contextlib.closing(connect(port)) as connection,
    ):
        ready = time.perf_counter() - began

        def run(number: int) -> None:
            call_tool(
                connection,
                "interaction_await",
                call_tool(connection, "interaction_start", {"input": "x"}),
            )

        def fetch(number: int) -> None:
            call_tool(
                connection, "interaction_await", {"interactionId": str(number * 7919 % count)}
            )

        def search(*ranks: int, letters: int | None = None) -> float:
            query = " ".join(VOCABULARY[rank][:letters] for rank in ranks)

            def once(_: int) -> None:
                assert call_tool(connection, "interaction_list", {"query": query})["interactions"]

            return milliseconds(once)

        return {
            "s to start": ready,
            "ms to run one": milliseconds(run),
            "ms to fetch one": milliseconds(fetch),
            "ms to list 50": milliseconds(lambda _: call_tool(connection, "interaction_list", {})),
            "ms to search, the commonest word": search(0),
            "ms to search, three words": search(0, 30, 3000),
            "ms to search, two words' starts": search(0, 1, letters=3),
            "MB": resident_mb(process),
        }


def tools(rig: Rig, count: int) -> Figures:
    def text(seed: int, length: int) -> str:
        return " ".join(random.Random(seed).choices(WORDS, k=length))

    schema = {"type": "object", "properties": {"text": {"type": "string", "description": "What."}}}
    listing = [
        {"name": f"t{n}", "description": text(n, 25), "inputSchema": schema} for n in range(count)
    ]
    server = json.dumps([*AGENT, "--tools", rig.write("tools.json", json.dumps(listing))])
    settings, port = f'[[servers]]\nname = "s"\nread = ["*"]\ncommand = {server}', free_port()
    with (
        rig.supervisor(port, [], settings=settings) as process,
        contextlib.closing(connect(port)) as connection,
    ):

        def search(number: int) -> None:
            if not call_tool(
                connection, "capability_search", {"query": text(-number, 6)}, as_agent="local"
            )["candidates"]:
                raise RuntimeError("nothing was found")

        def use(number: int) -> None:
            call_tool(connection, "capability_call", {"id": f"s__t{number}"}, as_agent="local")

        before = resident_mb(process)
        return {
            "s for the first search": milliseconds(search, 1) / 1000,
            "ms for a search": milliseconds(search),
            "ms for a call": milliseconds(use),
            "MB more": resident_mb(process) - before,
        }


def main() -> None:
    allow_many_files()
    rows = []
    with Rig() as rig:
        for measure, usual in ((streams, 1000), (interactions, 10_000), (tools, 1000)):
            small, large = measure(rig, usual), measure(rig, 10 * usual)
            title = f"{usual:,} and {10 * usual:,} {measure.__name__}"
            for name in small:
                rows.append(
                    [
                        title,
                        name,
                        f"{small[name]:.2f}",
                        f"{large[name]:.2f}",
                        f"{large[name] / small[name]:.1f}",
                    ]
                )
                title = ""
    table(["", "", "usual", "ten times", "ratio"], rows)


if __name__ == "__main__":
    main()
