"""A streamed model call through the relay, beside a direct one: scripts/bench relay"""

import argparse
import asyncio
import contextlib
import json
import re
import statistics
import sys
import threading
import time
from http.client import HTTPConnection

from bench.rig import Rig, await_ready, call_tool, connect, free_port, table

MODEL_RATE = 1000  # In events a second. No hosted model sends them faster.
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
SETTINGS = """
log = "warning"
state_dir = "{port}/state"
[agent]
kind = "command"
command = ["sh", "-c", "sleep 3600 >/dev/null & echo $ANTHROPIC_API_KEY"] # The key lasts as long.
[[providers]]
name = "p"
kind = "anthropic"
url = "http://127.0.0.1:{provider}"
key_env = "BENCH_KEY"
relay = true
"""
# With this table, the relay parses and screens each request before it sends it on.
GUARDED = '[network]\notherwise = "deny"\n'


def chunk(**event: object) -> bytes:
    data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


OPENING = chunk(type="message_start", message={"model": "m", "usage": {"input_tokens": 9}})
TOKEN = chunk(type="content_block_delta", index=0, delta={"type": "text_delta", "text": "marker"})
ENDING = chunk(type="message_delta", usage={"output_tokens": 9}) + b"0\r\n\r\n"


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The provider. A request begins with how many events it wants, and at what rate."""
    with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            body = await reader.readexactly(int(length[1]))
            count, rate = map(int, re.findall(rb"\d+", body[:60])[:2])
            writer.write(HEAD + OPENING + TOKEN)
            began = time.perf_counter()
            for number in range(1, count):
                if rate:
                    await asyncio.sleep(began + number / rate - time.perf_counter())
                writer.write(TOKEN)
                await writer.drain()
            writer.write(ENDING)


async def provide(port: int) -> None:
    await (await asyncio.start_server(answer, "127.0.0.1", port, limit=2**20)).serve_forever()


def request(kilobytes: int, count: int = 1, rate: int = 0) -> bytes:
    """A conversation of about this size, in messages of one kilobyte."""
    message = {"role": "user", "content": [{"type": "text", "text": "A line of text.\n" * 55}]}
    return json.dumps({"count": count, "rate": rate, "messages": [message] * kilobytes}).encode()


class Route:
    def __init__(self, port: int, path: str, key: str) -> None:
        self.port, self.path, self.key = port, path, key
        self.connection: HTTPConnection = connect(port)

    def call(self, body: bytes) -> tuple[float, float]:
        """The seconds until the first token, and from there until the end."""
        began = time.perf_counter()
        self.connection.request("POST", self.path, body, {"x-api-key": self.key})
        response = self.connection.getresponse()
        if response.status != 200:
            sys.exit(response.read().decode())
        while b"marker" not in response.readline():
            pass
        first = time.perf_counter()
        response.read()
        return first - began, time.perf_counter() - first


def relayed(rig: Rig, provider: int, more: str) -> Route:
    port = free_port()
    config = rig.write(f"{port}.toml", SETTINGS.format(port=port, provider=provider) + more)
    command = [sys.executable, "-m", "supervisor", "serve", "--port", str(port), "--config", config]
    rig.enter_context(rig.server(command, port, {"BENCH_KEY": "sk-made-up-" + "0123456789" * 9}))
    await_ready(port)
    with contextlib.closing(connect(port)) as control:
        started = call_tool(control, "interaction_start", {"input": "key"})
        key = call_tool(control, "interaction_await", started)["value"].strip()
    return Route(port, "/_supervisor/relay/p/v1/messages", key)


def samples(routes: list[Route], body: bytes, rounds: int, which: int) -> list[list[float]]:
    """Each route's times, sorted. The routes take turns, so that a busy moment falls on all."""
    times = [[route.call(body)[which] for route in routes] for _ in range(rounds)]
    return [sorted(column) for column in zip(*times, strict=True)]


def longest_wait(route: Route, body: bytes) -> float:
    """The slowest answer to a ping while the relay takes this request."""
    calling, waits = threading.Thread(target=route.call, args=(body,)), []
    with contextlib.closing(connect(route.port)) as pings:
        calling.start()
        while calling.is_alive():
            began = time.perf_counter()
            pings.request("GET", "/_supervisor/ping")
            pings.getresponse().read()
            waits.append(time.perf_counter() - began)
            time.sleep(0.001)
    return max(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--provide", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.provide:
        asyncio.run(provide(options.provide))
        return
    with Rig() as rig:
        provider = free_port()
        command = [sys.executable, "-m", "bench.relay", "--provide", str(provider)]
        rig.enter_context(rig.server(command, provider, measured=False))
        relays = [relayed(rig, provider, more) for more in ("", GUARDED)]
        routes, rows = [Route(provider, "/v1/messages", "any"), *relays], []
        for kilobytes in (1, 100, 500):
            times = samples(routes, request(kilobytes), options.calls, 0)
            # On a busy machine, the median mostly shows how long the relay waits for a core.
            for name, share in (("", 0.5), (", 5th percentile", 0.05)):
                direct, *ours = (each[int(share * options.calls)] * 1000 for each in times)
                cells = [f"{direct:.2f}", *(f"{ms:.2f} (+{ms - direct:.2f})" for ms in ours)]
                rows.append([f"ms to the first token, {kilobytes} kB{name}", *cells])
        for name, count, rate in (("a fast model", 1000, MODEL_RATE), ("no pauses", 20_000, 0)):
            direct, *ours = map(statistics.median, samples(routes, request(1, count, rate), 3, 1))
            cells = [f"{(count - 1) / each:,.0f} ({direct / each:.2f})" for each in ours]
            rows.append([f"events a second, {name}", f"{(count - 1) / direct:,.0f}", *cells])
        large = request(30_000)
        waits = [statistics.median(longest_wait(r, large) for _ in range(5)) for r in relays]
        rows.append(["ms of the slowest ping, 30 MB", "", *(f"{w * 1000:.0f}" for w in waits)])
    table(["median", "direct", "relay", "relay with [network]"], rows)


if __name__ == "__main__":
    main()
