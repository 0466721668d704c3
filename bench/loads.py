"""Loads for a proxy. Each checks what came back, so that an error cannot pass for speed."""

import contextlib
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.view import BLOCK, EVENT, TO_CLIENT, TO_VIEW

BULK_BYTES = 1024 * len(BLOCK)
SMALL_BYTES = 1024
_VISITOR = Path(__file__).with_name("visitor.lua")
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
_BYTES = {"B": 1, "KB": 2**10, "MB": 2**20, "GB": 2**30}
_UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


class Run(NamedTuple):
    """What wrk saw. The latencies are in microseconds."""

    requests: int
    per_second: float
    median: float
    p99: float


def bare_requests(port: int, seconds: int) -> Run:
    """Send `GET /` with a Host header and no other."""
    return _wrk(port, 64, seconds)


def visits(port: int, seconds: int, cookie: str, method: str, connections: int = 64) -> Run:
    """Send what a link's visitor sends through Fly Proxy. No two requests are alike."""
    return _wrk(port, connections, seconds, "--script", str(_VISITOR), "--", cookie, method)


def _wrk(port: int, connections: int, seconds: int, *script: str) -> Run:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "--timeout", "10s"]
    command = ["wrk", *options, f"http://127.0.0.1:{port}/", *script]
    report = subprocess.check_output(command, text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    found = re.findall(r" (?:50|99)%\s+([\d.]+)(\w+)", report)
    median, p99 = (float(value) * _MICROSECONDS[unit] for value, unit in found)
    count, amount, unit = re.findall(r"(\d+) requests in \S+ ([\d.]+)(\w+) read", report)[0]
    requests = int(count)
    # To wrk, a redirect or an empty page is a success too.
    if not requests or float(amount) * _BYTES[unit] < requests * SMALL_BYTES:
        raise RuntimeError(f"the answers are missing, or too short to be the view's:\n{report}")
    return Run(requests, float(re.findall(r"Requests/sec:\s*(\S+)", report)[0]), median, p99)


def download(port: int) -> float:
    """In MB a second."""
    began, scratch = time.perf_counter(), bytearray(len(BLOCK))
    with ask(port, f"GET /download/{BULK_BYTES}") as sock:
        missing = BULK_BYTES - len(expect(sock, b" 200 ").partition(b"\r\n\r\n")[2])
        while missing:
            if not (count := sock.recv_into(scratch)):
                raise RuntimeError("the download was cut short")
            missing -= count
    return BULK_BYTES / 1e6 / (time.perf_counter() - began)


def upload(port: int) -> float:
    """In MB a second."""
    began = time.perf_counter()
    with ask(port, f"POST /upload/{BULK_BYTES}", f"Content-Length: {BULK_BYTES}\r\n") as sock:
        for _ in range(BULK_BYTES // len(BLOCK)):
            sock.sendall(BLOCK)
        expect(sock, b" 200 ")
    return BULK_BYTES / 1e6 / (time.perf_counter() - began)


def echoes_per_second(port: int, seconds: int) -> float:
    """Sixteen WebSockets, each with one small message in flight."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(16):
            sock = stack.enter_context(ask(port, "GET /echo", _UPGRADE))
            expect(sock, b" 101 ")
            sock.sendall(TO_VIEW)
            selector.register(sock, selectors.EVENT_READ, sock)
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            for key, _ in selector.select(1):
                if key.data.recv(4096) != TO_CLIENT:
                    raise RuntimeError("the echo differs")
                key.data.sendall(TO_VIEW)
                count += 1
    return count / seconds


@contextlib.contextmanager
def open_streams(port: int, count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            expect(stack.enter_context(ask(port, "GET /events")), EVENT)
        yield


def ask(port: int, line: str, headers: str = "") -> socket.socket:
    sock = socket.create_connection(("127.0.0.1", port), timeout=30)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
    return sock


def expect(sock: socket.socket, text: bytes) -> bytes:
    data = b""
    while text not in data or b"\r\n\r\n" not in data:
        if not (more := sock.recv(4096)):
            raise RuntimeError(f"expected {text!r} in {data!r}")
        data += more
    return data
