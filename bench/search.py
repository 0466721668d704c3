"""The gateway's search: scripts/bench search FOLDER [--embeddings]

FOLDER holds tools.json ({name: description}) and queries.csv (query,tool): a sample of MetaTool,
by Yue Huang and others, published under the MIT licence at github.com/HowieHwong/MetaTool.

Search learns from each tool's first ten queries, through searches and calls as an agent makes them.
The main figure is the recall on all queries not yet learned from, in which each counts once. The
queries after a tool's tenth are held out: the weights of learning were chosen without them.
"""

import argparse
import csv
import json
import sqlite3
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench.rig import AGENT, ROOT, Rig, call_tool, connect, free_port, table
from supervisor.features.tools.policy import capability_id
from supervisor.features.tools.ranking import words

Search = Callable[[str], list[str]]

PAST_SEARCHES = (0, 1, 3, 10)
TESTED = ("all unlearned", "all unlearned, by tool", "held out")


class Agent:
    """Uses the gateway as an agent does: over HTTP, and recorded."""

    def __init__(self, connection: HTTPConnection, ranking: str) -> None:
        self._connection = connection
        self._ranking = ranking

    def warm_up(self) -> None:
        """On a slow machine, the tools' vectors take longer than one search waits."""
        for _ in range(10):
            with suppress(RuntimeError):
                self._search("warm up")
                return

    def search(self, query: str) -> list[str]:
        return [candidate["id"] for candidate in self._search(query)["candidates"]]

    def search_and_call(self, query: str, tool: str) -> None:
        call = {"id": capability_id("s", tool), "traceId": self._search(query)["traceId"]}
        call_tool(self._connection, "capability_call", call, as_agent="local")

    def _search(self, query: str) -> Any:
        found = call_tool(self._connection, "capability_search", {"query": query}, as_agent="local")
        if found["ranking"] != self._ranking or found["problems"]:
            raise RuntimeError(found["problems"])
        return found


@contextmanager
def gateway(rig: Rig, tools: dict[str, str], embeddings: int | None = None) -> Iterator[Agent]:
    port = free_port()
    listing = [{"name": n, "description": d, "inputSchema": {}} for n, d in tools.items()]
    server = [*AGENT, "--tools", rig.write(f"{port}.json", json.dumps(listing))]
    more = f'[[servers]]\nname = "s"\nread = ["*"]\ncommand = {json.dumps(server)}\n'
    if embeddings:
        more += f'[[providers]]\nname = "p"\nkind = "openai"\nurl = "127.0.0.1:{embeddings}"\n'
        more += '[discovery]\nembeddings = { provider = "p", model = "all-MiniLM-L6-v2" }\n'
    with rig.supervisor(port, AGENT, settings=more), closing(connect(port)) as connection:
        agent = Agent(connection, "embeddings" if embeddings else "keywords")
        agent.warm_up()
        yield agent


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


def recall_by_tool(search: Search, queries: list[list[str]]) -> str:
    """The mean of the tools' recalls, in which a much-wanted tool counts like any other."""
    hits = defaultdict(list)
    for query, tool in queries:
        hits[tool].append(capability_id("s", tool) in search(query))
    return f"{statistics.mean(map(statistics.mean, hits.values())):.3f}"


def milliseconds(search: Search, queries: list[list[str]]) -> list[str]:
    times = []
    for query, _ in queries[:500]:
        began = time.perf_counter()
        search(query)
        times.append((time.perf_counter() - began) * 1000)
    return [f"{statistics.median(times):.1f}", f"{statistics.quantiles(times, n=100)[98]:.1f}"]


def recall_while_learning(agent: Agent, queries: list[list[str]]) -> list[list[str]]:
    """For each number of past searches, the recall on each set of queries in `TESTED`."""
    seen: Counter[str] = Counter()
    places = []  # Each query's place among those of its tool.
    for _, tool in queries:
        places.append(seen[tool])
        seen[tool] += 1

    def between(first: int, end: int = len(queries)) -> list[list[str]]:
        return [each for each, place in zip(queries, places, strict=True) if first <= place < end]

    rows, learned = [], 0
    for count in PAST_SEARCHES:
        for query, tool in between(learned, count):
            agent.search_and_call(query, tool)
        learned, search = count, cache(agent.search)
        held_out, unlearned = between(PAST_SEARCHES[-1]), between(count)
        recalls = [recall(search, unlearned), recall_by_tool(search, unlearned)]
        rows.append([*recalls, recall(search, held_out)])
    return rows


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

    with Rig() as rig:
        with plain_fts5(tools) as few, plain_fts5(dict(copies)) as many:
            rows = [["plain FTS5", recall(few, queries), *milliseconds(many, queries)]]
        with gateway(rig, tools) as agent:
            learning = {"keywords": recall_while_learning(agent, queries)}
        with gateway(rig, dict(copies)) as agent:
            rows.append(["keywords", learning["keywords"][0][0]])
            rows[-1] += milliseconds(agent.search, queries)
        if options.embeddings:
            port = free_port()
            model = [sys.executable, str(ROOT / "bench" / "embeddings.py"), str(port)]
            with rig.server(model, port, measured=False), gateway(rig, tools, port) as agent:
                learning["embeddings"] = recall_while_learning(agent, queries)
            rows.append(["embeddings", learning["embeddings"][0][0], "", ""])
    table(["", "recall at 5", "median ms, 5,000 tools", "p99 ms"], rows)
    table(
        ["past searches a tool", *map(str, PAST_SEARCHES)],
        [
            [f"{ranking}, {tested}", *(row[column] for row in recalls)]
            for ranking, recalls in learning.items()
            for column, tested in enumerate(TESTED)
        ],
    )


if __name__ == "__main__":
    main()
