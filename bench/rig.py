"""What the benchmarks share: starting servers, and printing figures."""

import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from supervisor.project.servers import server_at

ROOT = Path(__file__).parent.parent
AGENT = [sys.executable, "-S", str(ROOT / "bench" / "agent.py")]


def require(*programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit(f"This benchmark needs {', '.join(missing)} on PATH.")


def allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_port() -> int:
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return int(sock.getsockname()[1])


def resident_mb(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


class Rig(contextlib.ExitStack):
    """A scratch folder and the processes in it. What is measured gets a core to itself."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.folder.chmod(0o755)
        os.environ["XDG_STATE_HOME"] = str(self.folder / "user-state")
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            sys.exit("This benchmark needs two cores.")
        self._measured = cores[-1]
        os.sched_setaffinity(0, cores[:-1])
        self.callback(os.sched_setaffinity, 0, cores)

    def pinned(self, command: Sequence[str]) -> list[str]:
        """`command`, to be run on the core that is kept for what is measured."""
        return ["taskset", "-c", str(self._measured), *command]

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    @contextlib.contextmanager
    def server(
        self,
        command: Sequence[str],
        port: int,
        env: Mapping[str, str] | None = None,
        measured: bool = True,
    ) -> Iterator[psutil.Process]:
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                self.pinned(command) if measured else command,
                cwd=self.folder,
                env={**os.environ, **(env or {})},
                stdout=output,
                stderr=output,
            )
        try:
            for _ in range(1200):
                with socket.socket() as sock:
                    if sock.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                        break
                time.sleep(0.05)
            if process.poll() is not None:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()

    @contextlib.contextmanager
    def supervisor(
        self,
        port: int,
        agent: Sequence[str],
        env: Mapping[str, str] | None = None,
        plain: bool = False,
        settings: str = "",
        agent_settings: str = "",
        measured: bool = True,
    ) -> Iterator[psutil.Process]:
        table = f"[agent]\ncommand = {json.dumps(list(agent))}\n{agent_settings}"
        config = self.write(f"{port}.toml", f'state_dir = "{port}/state"\n{settings}\n{table}')
        program = ["uvicorn", "supervisor.app:app"] if plain else ["supervisor", "serve"]
        command = [sys.executable, "-m", *program, "--port", str(port)]
        env = {"SUPERVISOR_CONFIG": config, "SUPERVISOR_LOG": "warning", **(env or {})}
        with self.server(command, port, env, measured) as process:
            try:
                await_ready(port, process)
            except ConnectionError:  # It listens before it has read its state.
                sys.exit(f"It did not start:\n{(self.folder / f'{port}.log').read_text()}")
            yield process


def made_token(port: int) -> str | None:
    """The token that the supervisor on `port` has made, if it has."""
    return server.token() if (server := server_at("127.0.0.1", port)) else None


class _OwnersConnection(HTTPConnection):
    """It sends the supervisor's own token, as a command would."""

    _token: str | None = None

    def request(self, method: str, url: str, body: Any = None, headers: Any = None) -> None:
        headers = dict(headers or {})
        if url.startswith("/_supervisor/") and "dc-agent-mcp" not in headers:
            self._token = (self.sock and self._token) or made_token(self.port)
            headers |= {"supervisor-token": self._token} if self._token else {}
        super().request(method, url, body, headers)


def connect(port: int) -> HTTPConnection:
    return _OwnersConnection("127.0.0.1", port, timeout=120)


def await_ready(port: int, process: psutil.Process | None = None) -> None:
    for _ in range(2400):
        try:
            with contextlib.closing(connect(port)) as connection:
                connection.request("GET", "/_supervisor/readyz")
                if connection.getresponse().status == 200:
                    return
        except ConnectionError:  # A killed server's socket may outlast it for a moment.
            if process is None or process.status() == psutil.STATUS_ZOMBIE:
                raise
        time.sleep(0.05)
    sys.exit("The supervisor's agent did not become ready.")


class ToolFailed(Exception):
    pass


def call_tool(
    connection: HTTPConnection, tool: str, arguments: Any, as_agent: str | None = None
) -> Any:
    """A tool's structured result. `as_agent` is the agent's secret, or in local mode anything."""
    params = {"name": tool, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    connection.request(
        "POST", "/_supervisor/mcp", body.encode(), {"dc-agent-mcp": as_agent} if as_agent else {}
    )
    result = json.load(connection.getresponse())["result"]
    if result.get("isError"):
        raise ToolFailed(result["content"][0]["text"])
    return result["structuredContent"]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
