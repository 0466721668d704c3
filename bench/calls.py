"""One tools/call to the same stdio child, beside mcp-proxy and FastMCP: scripts/bench calls

Each peer is installed into a venv of its own, in a scratch folder.
"""

import argparse
import asyncio
import contextlib
import json
import re
import statistics
import subprocess
import sys
import time

from bench.rig import AGENT, Rig, free_port, table

PEERS = {"mcp-proxy": "mcp-proxy==0.13.*", "FastMCP": "fastmcp==4.2.*"}
FASTMCP = """
import asyncio, sys
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

async def main(port, command, *arguments):
    async with Client(StdioTransport(command, list(arguments))) as client:
        await create_proxy(client).run_http_async(
            port=int(port), stateless_http=True, json_response=True, log_level="warning"
        )

asyncio.run(main(*sys.argv[1:]))
"""
PARAMS = {"name": "echo", "arguments": {"text": "marker"}}
BODY = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS})
REQUEST = (
    "POST {} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\nContent-Type: application/json\r\n"
    "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-11-25\r\n"
    f"Content-Length: {len(BODY)}\r\n\r\n"
)


async def client(port: int, path: str, seconds: float) -> list[float]:
    """The time of each call, one after the other on one connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times, end = [], time.perf_counter() + seconds
    with contextlib.closing(writer):
        while (began := time.perf_counter()) < end:
            writer.write((REQUEST.format(path, port) + BODY).encode())
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
            )
            if b'"structuredContent":{"text":"marker"}' not in body:
                raise RuntimeError(body)
            times.append(time.perf_counter() - began)
    return times


async def measure(port: int, path: str, seconds: float) -> tuple[float, float]:
    median = statistics.median(await client(port, path, seconds)) * 1000
    began = time.perf_counter()
    crowd = await asyncio.gather(*(client(port, path, seconds) for _ in range(32)))
    return median, sum(map(len, crowd)) / (time.perf_counter() - began)


def install(rig: Rig, name: str) -> str:
    subprocess.run([sys.executable, "-m", "venv", rig.folder / name], check=True)
    programs = rig.folder / name / "bin"
    subprocess.run([programs / "pip", "install", "--quiet", PEERS[name]], check=True)
    return str(programs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    ours, proxy, fast = (free_port() for _ in range(3))
    with Rig() as rig:
        rig.enter_context(rig.supervisor(ours, AGENT))
        command = [
            f"{install(rig, 'mcp-proxy')}/mcp-proxy",
            "--log-level",
            "WARNING",
            "--stateless",
        ]
        command += ["--host", "127.0.0.1", "--port", str(proxy), "--", *AGENT]
        rig.enter_context(rig.server(command, proxy))
        command = [f"{install(rig, 'FastMCP')}/python", "-c", FASTMCP, str(fast), *AGENT]
        rig.enter_context(rig.server(command, fast, {"FASTMCP_CHECK_FOR_UPDATES": "off"}))

        bridges = {
            "supervisor": (ours, "/_supervisor/mcp"),
            "mcp-proxy": (proxy, "/mcp"),
            "FastMCP": (fast, "/mcp"),
        }
        rounds = [
            {name: asyncio.run(measure(*at, options.seconds)) for name, at in bridges.items()}
            for _ in range(options.rounds)
        ]

    def cell(name: str, which: int, digits: int) -> str:
        ratio = statistics.median(each[name][which] / each["mcp-proxy"][which] for each in rounds)
        return (
            f"{statistics.median(each[name][which] for each in rounds):,.{digits}f} ({ratio:.2f})"
        )

    rows = [[name, cell(name, 0, 2), cell(name, 1, 0)] for name in bridges]
    table(["median (ratio to mcp-proxy)", "ms for one call", "calls/s, 32 clients"], rows)


if __name__ == "__main__":
    main()
