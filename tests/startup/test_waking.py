"""What a supervisor that has just been started answers, and what it has loaded by then.

These run a new interpreter, since a forked one has everything loaded. bench/wake.py has the times.
"""

import contextlib
import http.client
import os
import subprocess
import sys
from typing import NamedTuple

import httpx
import pytest

from tests.support.running import (
    PATIENCE,
    SCRIPTED,
    clean_environment,
    closed_port,
    eventually,
    scripted,
)

pytestmark = pytest.mark.slow

TOKEN = "waking-token-0123"
OPERATOR = {"supervisor-token": TOKEN}
META = "io.modelcontextprotocol/"
# Each library here is paid for by every visitor who wakes a Machine. Before you add one, have its
# importer load with the API (startup/late.py), or on first use.
AT_FIRST = {
    *("annotated_types", "pydantic", "pydantic_core", "typing_extensions", "typing_inspection"),
    *("anyio", "python_multipart", "sniffio", "starlette"),
    *("click", "httptools", "platformdirs", "psutil", "uvicorn", "uvloop", "websockets"),
}
# Each of these takes memory in every supervisor, and delays the first MCP call.
WHEN_IDLE = AT_FIRST | {"h11", "httpx", "idna", "mcp_types", "prometheus_client"}
OURS_ON_FIRST_USE = {
    "supervisor.features.oauth.server",
    "supervisor.cli.interactions",
    "supervisor.client",
    "supervisor.fleet",
}

# Nothing here ends by a clock: the API loads only when it is wanted, and a request is held for as
# long as it takes. For each line of input, this prints our modules and the libraries that it has.
OBSERVED = """
import site, sys, threading

before = set(sys.modules)

def report():
    for _ in sys.stdin:
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__file__", None) or ""
            if name.startswith("supervisor."):
                print(name, end=" ")
            elif name not in before and file.startswith(tuple(site.getsitepackages())):
                print(name.partition(".")[0], end=" ")
        print(flush=True)

threading.Thread(target=report, daemon=True).start()
import supervisor.app
from supervisor.cli import main
from supervisor.startup import loading

loading.HEAD_START_SECONDS = loading.WAKING_SECONDS = 600
main(["serve", "--port", sys.argv[1]])
"""
DIALS_BEFORE_PYDANTIC = """
import os, socket, sys

def dial(event, arguments):
    if event == "import" and arguments[0] in ("pydantic", "uvicorn"):
        os._exit(socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))))

sys.addaudithook(dial)
from supervisor.cli import main

main(["serve", *sys.argv[2:]])
"""


def once_there_is(file, *command):
    wait = f'until [ -e {file} ]; do sleep 0.02; done; exec "$@"'
    return ["sh", "-c", wait, "sh", sys.executable, "-S", *command]


def fetched(port, path):
    with contextlib.suppress(httpx.ConnectError):
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.get(url, timeout=PATIENCE, trust_env=False, verify=False).text


class Woken(NamedTuple):
    health: int
    first_page: int
    at_first: set[str]
    when_idle: set[str]


@pytest.fixture(scope="module")
def woken(tmp_path_factory):
    """One start in token mode, with an ACP agent that is slow to load and a service as the view."""
    folder, port = tmp_path_factory.mktemp("waking"), closed_port()
    agent = once_there_is("agent-may-start", SCRIPTED.replace("_agent.py", "_acp.py"))
    view = once_there_is("view-may-start", "-m", "http.server", "-b", "127.0.0.1", "0")
    (folder / "supervisor.toml").write_text(
        f'[agent]\nkind = "acp"\ncommand = {agent}\ncwd = "."\n'
        f'[[services]]\nname = "view"\ncommand = {view}\n'
    )
    process = subprocess.Popen(
        [sys.executable, "-c", OBSERVED, str(port)],
        cwd=folder,
        env=clean_environment() | {"SUPERVISOR_TOKEN": TOKEN},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    base = f"http://127.0.0.1:{port}/_supervisor"
    client = httpx.Client(base_url=base, headers=OPERATOR, timeout=PATIENCE, trust_env=False)
    visitor = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)

    def loaded():
        print(file=process.stdin, flush=True)
        return set(process.stdout.readline().split())

    def health():
        try:
            return client.get("/healthz").status_code
        except httpx.ConnectError:
            return None

    with process, client:
        try:
            eventually(health)
            visitor.request("GET", "/", headers=OPERATOR)
            while_held = health()
            (folder / "view-may-start").touch()
            first_page, at_first = visitor.getresponse().status, loaded()
            (folder / "agent-may-start").touch()
            use_like_a_console(client)
            return Woken(while_held, first_page, at_first, loaded())
        finally:
            visitor.close()
            process.terminate()


def use_like_a_console(client):
    eventually(lambda: client.get("/readyz").is_success)
    for path in ("/console", "/status", "/metrics"):
        client.get(path, headers={"fly-forwarded-port": "442"}).raise_for_status()
    meta = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}
    modern = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/list"}
    for params, headers in (({}, {}), ({"_meta": meta}, modern)):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params}
        assert client.post("/mcp", json=message, headers=headers).json()["result"]["tools"]


def libraries(loaded):
    return {name for name in loaded if not name.startswith("supervisor.")}


def test_a_health_check_does_not_wait_for_the_api(woken):
    assert (woken.health, "supervisor.api" in woken.at_first) == (200, False)


def test_the_first_visitor_waits_for_a_services_page_and_not_for_the_agent(woken):
    assert woken.first_page == 200


def test_the_ports_of_an_agent_that_is_still_loading_are_no_views(launch):
    ports = [closed_port(), closed_port()]
    agent, view = ([sys.executable, "-m", "http.server", "-b127.0.0.1", str(p)] for p in ports)
    supervisor = launch(
        f'[agent]\nkind = "acp"\ncommand = {agent}\n[[services]]\nname = "v"\ncommand = {view}'
    ).listening()
    eventually(lambda: all(fetched(port, "/") for port in ports))
    supervisor.call("service_start", name="v")  # This has the views looked for anew.
    views = eventually(lambda: supervisor.get("/status")["views"])
    assert [view["port"] for view in views] == ports[1:]


def test_the_first_answer_and_page_need_only_these_libraries(woken):
    assert "starlette" in woken.at_first
    assert libraries(woken.at_first) - AT_FIRST == set()


def test_an_idle_supervisor_has_only_these_libraries(woken):
    assert "mcp_types" in woken.when_idle
    assert libraries(woken.when_idle) - WHEN_IDLE == set()


def test_an_idle_supervisor_has_not_loaded_what_waits_for_its_first_use(woken):
    assert "supervisor.startup.late" in woken.when_idle
    assert woken.when_idle & OURS_ON_FIRST_USE == set()


@pytest.mark.parametrize("named_by", ["option", "variable", "file"])
def test_the_port_is_open_before_the_slow_imports(tmp_path, named_by):
    port = str(closed_port())
    (tmp_path / "supervisor.toml").write_text(f"port = {port if named_by == 'file' else 1}")
    env = clean_environment() | ({"PORT": port} if named_by == "variable" else {})
    options = ["--port", port] if named_by == "option" else []
    command = [sys.executable, "-c", DIALS_BEFORE_PYDANTIC, port, *options]
    assert subprocess.run(command, cwd=tmp_path, env=env, timeout=PATIENCE).returncode == 0


@pytest.mark.parametrize("name", ["gateway", "logins"])
def test_a_file_that_only_the_api_uses_still_stops_start_up(launch, tmp_path, name):
    (tmp_path / ".supervisor").mkdir()
    (tmp_path / f".supervisor/{name}.sqlite3").write_text("This is no database." * 10)
    supervisor = launch(folder=tmp_path)
    assert (supervisor.exit_code(), f"{name}.sqlite3" in supervisor.log) == (2, True)


def test_settings_in_a_pipe_are_read_once(launch, tmp_path):
    port = closed_port()
    os.mkfifo(pipe := tmp_path / "settings")
    supervisor = launch(arguments=("--config", str(pipe)))
    pipe.write_text(f"port = {port}\n[agent]\nautoload = false")
    assert supervisor.listening().port == port


def test_the_api_loads_even_if_no_request_asks_for_it(launch):
    port = closed_port()
    launch(f"metrics_port = {port}\n" + scripted()).listening()
    assert "supervisor_agent_state" in eventually(lambda: fetched(port, "/metrics"))


def test_a_client_command_loads_nothing_of_the_servers():
    script = "import sys, supervisor.cli as c; c.main.commands['run']; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "httpx" in loaded
    assert not {"asyncio", "pydantic_core", "rich.console", "starlette"}.intersection(loaded)
