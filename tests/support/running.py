"""A supervisor in a process of its own.

It is forked from a server that has done the imports, which saves each test a second.
"""

import contextlib
import multiprocessing
import os
import re
import socket
import sys
import time
from pathlib import Path

import httpx
import psutil
import uvicorn

from supervisor import cli
from supervisor.project.places import project_home
from supervisor.project.servers import server_at

SCRIPTED = str(Path(__file__).with_name("scripted_agent.py"))
SERVERS = ("serve", "uvicorn")
PATIENCE = 20
DEFAULTS = {}  # Variables for every supervisor that a test starts.

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_PORTS = iter(range(12000 + 1000 * _WORKER + os.getpid() % 500, 32000))
_FEATURE_MODULES = (
    *("discovery.api", "discovery.card", "discovery.directory", "network.api", "oauth.api"),
    *(
        "relay.api",
        "relay.relay",
        "repo.api",
        "tools.api",
        "workspace.api",
        "notifications.webhooks",
    ),
)
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "supervisor.cli.doctor",
        "supervisor.cli.serve",
        "supervisor.startup.late",
        "supervisor.door.server.run",
        "uvicorn.lifespan.on",
        "uvicorn.loops.auto",
        "uvicorn.loops.uvloop",
        "uvicorn.protocols.http.auto",
        "uvicorn.protocols.websockets.auto",
        *(f"supervisor.features.{name}" for name in _FEATURE_MODULES),
        "pytest",
        __name__,
    ]
)


def eventually(check, patience=PATIENCE):
    """Wait until `check` returns something true, and return that."""
    deadline, pause = time.monotonic() + patience, 0.01
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {patience} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.08)
    return result


def closed_port():
    """Below those that the kernel hands out, and from a block that no other worker uses."""
    for port in _PORTS:
        with socket.socket() as sock, contextlib.suppress(OSError):
            sock.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is left")


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def scripted(*flags):
    """Settings that make the scripted agent the agent."""
    return f"[agent]\ncommand = {[sys.executable, '-S', SCRIPTED, *flags]!r}\n"


def scripted_acp(*flags):
    """Settings that make the scripted ACP agent the agent."""
    command = [sys.executable, "-S", str(Path(SCRIPTED).with_name("scripted_acp.py")), *flags]
    return f'[agent]\nkind = "acp"\ncommand = {command!r}\n'


def state_dir_of(folder):
    """Where a supervisor that is started in `folder` keeps its state, unless it is told."""
    return project_home(folder.resolve()) / "state"


def clean_environment():
    ours = ("SUPERVISOR_", "FLY_", "PORT", "MCP_PORT")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return kept | DEFAULTS


def _main(server, arguments, folder, env):
    """`server` is `uvicorn`, or one of our commands."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if server == "uvicorn":
        uvicorn.main(["supervisor.app:app", *arguments])
    else:
        cli.main([server, *arguments])


class Supervisor:
    held_run = None

    def __init__(self, folder, settings="", *, server="serve", env=None, arguments=("--port", "0")):
        self.folder = folder
        self.server = server
        if settings is not None:
            (folder / "supervisor.toml").write_text(settings)
        (folder / "log").write_text("")
        env = {**clean_environment(), **(env or {})}
        self.token = env.get("SUPERVISOR_TOKEN", "").strip()
        self.process = _FORKS.Process(target=_main, args=(server, arguments, folder, env))
        self.process.start()
        self.http = None

    def listening(self):
        def announced():
            assert self.process.is_alive(), self.log
            return re.search(r"listening on (http://\S+:(\d+))", self.log)

        found = eventually(announced)
        self.url, self.port = found[1], int(found[2])
        made = not self.token and (own := server_at("localhost", self.port)) and own.token()
        self.token = made or self.token
        self.operator = {"authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, verify=False, trust_env=False)
        self.made_token = self.operator if made else {}  # A command would send it unasked.
        self.http.headers.update(self.made_token)
        return self

    def ready(self):
        self.listening()
        eventually(lambda: self.http.get("/_supervisor/readyz").status_code == 200)
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def state_dir(self):
        return state_dir_of(self.folder)

    @property
    def inspect(self):
        return psutil.Process(self.process.pid)

    def get(self, path, **options):
        """A control route's JSON."""
        response = self.http.get(f"/_supervisor{path}", headers=self.operator, **options)
        return response.raise_for_status().json()

    def agent(self):
        return self.get("/status")["agent"]

    def rpc(self, method, params=None, headers=None):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        headers = {**self.operator, **(headers or {})}
        return self.http.post("/_supervisor/mcp", json=message, headers=headers).json()

    def result(self, tool, /, **arguments):
        answer = self.rpc("tools/call", {"name": tool, "arguments": arguments})
        assert "result" in answer, answer
        return answer["result"]

    def call(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert not result.get("isError"), result
        return result["structuredContent"]

    def refusal(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert result.get("isError"), result
        return result["content"][0]["text"]

    def as_agent(self, tool, /, **arguments):
        """A tool's result on the agent's own MCP."""
        params = {"name": tool, "arguments": arguments}
        return self.rpc("tools/call", params, self.agents_headers)["result"]

    @property
    def agents_headers(self):
        """With its secret, if that is needed."""
        secret = self.agents_environment()["SUPERVISOR_MCP_SECRET"] if self.token else ""
        return {"dc-agent-mcp": secret}

    def agents_environment(self):
        """A shell has its secrets only while it runs, so one run is kept going until `stop`."""
        if self.agent()["kind"] != "command":
            return psutil.Process(eventually(lambda: self.agent()["pid"])).environ()
        if self.held_run is None:
            self.held_run = self.call("interaction_start", input="exec sleep 3601")

        def environment():
            for process in self.inspect.children():
                with contextlib.suppress(psutil.Error):
                    if process.cmdline() == ["sleep", "3601"]:
                        return process.environ()
            return None

        return eventually(environment)

    def end_held_run(self):
        held, self.held_run = self.held_run, None
        if held:
            self.rpc("tools/call", {"name": "interaction_cancel", "arguments": held})

    def search(self, query, **more):
        return self.as_agent("capability_search", query=query, **more)["structuredContent"]

    def use(self, ident, arguments=None, **more):
        """A tool's structured result, or the gateway's refusal."""
        result = self.as_agent("capability_call", id=ident, arguments=arguments or {}, **more)
        return result["structuredContent"]

    def exit_code(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def stop(self):
        with contextlib.suppress(httpx.TransportError):
            self.end_held_run()
        if self.http:
            self.http.close()
        self.process.terminate()
        if self.exit_code() is None:
            self.process.kill()
            raise AssertionError(f"it did not stop:\n{self.log}")
        ours = re.sub(r"INFO service \w+: .*", "", self.log)
        assert "Traceback" not in ours, ours.partition("Traceback")[2][-3000:]
