"""The gateway's search: scripts/bench search FOLDER [--embeddings]

FOLDER holds tools.json ({name: description}) and queries.csv (query,tool): a sample of MetaTool,
by Yue Huang and others, published under the MIT licence at github.com/HowieHwong/MetaTool.
"""

import argparse
import csv
import json
import sqlite3
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from bench.rig import AGENT, ROOT, Rig, call_tool, connect, free_port, table
from supervisor.gateway.keywords import words
from supervisor.gateway.policy import capability_id

Search = Callable[[str], list[str]]


@contextmanager
def gateway(rig: Rig, tools: dict[str, str], embeddings: int | None = None) -> Iterator[Search]:
    """The search as an agent gets it: over HTTP, and recorded."""
    port = free_port()
    listing = [{"name": n, "description": d, "inputSchema": {}} for n, d in tools.items()]
    server = [*AGENT, "--tools", rig.write(f"{port}.json", json.dumps(listing))]
    more = f'[[servers]]\nname = "s"\nread = ["*"]\ncommand = {json.dumps(server)}\n'
    if embeddings:
        more += f'[[providers]]\nname = "p"\nkind = "openai"\nurl = "127.0.0.1:{embeddings}"\n'
        more += '[discovery]\nembeddings = { provider = "p", model = "all-MiniLM-L6-v2" }\n'
    with rig.supervisor(port, AGENT, settings=more), closing(connect(port)) as connection:

        def search(query: str) -> list[str]:
            found = call_tool(connection, "capability_search", {"query": query}, as_agent=True)
            if embeddings and found["ranking"] != "embeddings":
                raise RuntimeError(found["problems"])
            return [candidate["id"] for candidate in found["candidates"]]

        search("warm up")
        yield search


@contextmanager
def plain_fts5(tools: dict[str, str]) -> Iterator[Search]:
    """The peer: SQLite's FTS5 with the Porter stemmer and nothing else, in this process."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE t USING fts5(name, text, tokenize='porter')")
        database.executemany("INSERT INTO t VALUES (?, ?)", tools.items())

        def search(query: str) -> list[str]:
            match = " OR ".join(f'"{word}"' for word in words(query))
            rows = database.execute("SELECT name FROM t(?) ORDER BY rank LIMIT 5", [match])
            return [capability_id("s", name) for (name,) in rows]

        yield search


def recall(search: Search, queries: list[list[str]]) -> str:
    return f"{statistics.mean(capability_id('s', tool) in search(q) for q, tool in queries):.3f}"


def milliseconds(search: Search, queries: list[list[str]]) -> list[str]:
    times = []
    for query, _ in queries[:500]:
        began = time.perf_counter()
        search(query)
        times.append((time.perf_counter() - began) * 1000)
    return [f"{statistics.median(times):.1f}", f"{statistics.quantiles(times, n=100)[98]:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embeddings", action="store_true", help="downloads a 90 MB model")
    options = parser.parse_args()
    tools = json.loads((options.folder / "tools.json").read_text())
    with (options.folder / "queries.csv").open(newline="") as file:
        queries = list(csv.reader(file))[1:]
    copies = [
        (f"{name}_{n}", text) for n in range(5000 // len(tools) + 1) for name, text in tools.items()
    ][:5000]

    rows = []
    with Rig() as rig:
        for name, start in {"plain FTS5": plain_fts5, "keywords": partial(gateway, rig)}.items():
            with start(tools) as few, start(dict(copies)) as many:
                rows.append([name, recall(few, queries), *milliseconds(many, queries)])
        if options.embeddings:
            port = free_port()
            model = [sys.executable, str(ROOT / "bench" / "embeddings.py"), str(port)]
            with rig.server(model, port, measured=False), gateway(rig, tools, port) as search:
                rows.append(["embeddings", recall(search, queries), "", ""])
    table(["", "recall at 5", "median ms, 5,000 tools", "p99 ms"], rows)


if __name__ == "__main__":
    main()
