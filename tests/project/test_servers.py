"""The token that a supervisor makes, and commands that find their server."""

import json
import socket
import sys

import httpx
import pytest

from supervisor import Client
from supervisor.cli import client as client_commands
from supervisor.cli import serve
from supervisor.client import NotASupervisor
from supervisor.project import servers
from tests.project.test_state import SETTINGS, history
from tests.support import puppet
from tests.support.commands import in_folder, run
from tests.support.running import closed_port, eventually, scripted
from tests.support.wire import Recorder
from tests.workspace.project import interact

HALT = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "halt"}}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def curl(supervisor, path="/_supervisor/mcp", message=LIST, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.post(supervisor.url + path, json=message, headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    return launch_shared(SETTINGS, server=server).ready()


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ("", 200),
        (scripted(), 200),
        ("[workspace]", 401),
        ('[[services]]\nname = "s"\ncommand = "sleep 100"', 401),
        ('[agent]\nkind = "command"\ncommand = "cat"', 401),
        (puppet.puppet(), 401),
    ],
    ids=["the mock", "mcp", "workspace", "services", "command", "acp"],
)
def test_only_what_can_run_commands_needs_a_token(launch, settings, status):
    assert curl(launch(settings).listening()).status_code == status


@pytest.mark.parametrize("page", [{"origin": "URL"}, {"sec_fetch_site": "same-origin"}])
def test_no_page_of_a_view_controls_even_the_mock(launch, page):
    mock = launch().listening()
    page = {name: value.replace("URL", mock.url) for name, value in page.items()}
    assert curl(mock, message=HALT, **page).status_code == 403
    assert curl(mock, "/mcp", HALT, fly_forwarded_port="442", **page).status_code == 403
    assert curl(mock, "/mcp", dc_agent_mcp="", **page).status_code == 403


def test_views_are_open_to_this_machine_and_not_through_a_tunnel(launch, closing):
    supervisor, view = launch(scripted() + "[workspace]").ready(), closing(Recorder())
    supervisor.call("set_views", ports=[view.port])
    assert curl(supervisor, "/").status_code == 200
    assert curl(supervisor, "/", x_forwarded_for="203.0.113.9").status_code == 401
    link = supervisor.call("view_link")["url"].partition("?")[2]
    with httpx.Client(headers={"x-forwarded-for": "203.0.113.9"}, trust_env=False) as visitor:
        assert visitor.get(f"{supervisor.url}/?{link}", follow_redirects=True).status_code == 200


def test_commands_in_the_projects_folder_or_below_find_its_server_and_token(supervisor, launch):
    other = launch(SETTINGS).ready()
    (below := other.folder / "a/b").mkdir(parents=True)
    assert json.loads(in_folder(below, "run", "pwd").stdout)["value"] == f"{other.folder}\n"
    assert in_folder(below, "token", "show").stdout == f"{other.token}\n"
    other.stop()
    assert in_folder(other.folder, "token", "show").stdout == f"{other.token}\n"
    assert other.token not in other.log
    assert (other.state_dir / "owner-token.json").stat().st_mode & 0o077 == 0


def test_elsewhere_a_command_starts_no_work_and_names_the_projects(
    supervisor, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client_commands, "DEFAULT_PORT", supervisor.port)
    monkeypatch.setattr(client_commands, "DEFAULT_URL", supervisor.url)
    refused = run("run", "touch wrong")
    assert (refused.exit_code, str(supervisor.folder) in refused.stderr) == (3, True)
    assert "touch wrong" not in history(supervisor)


def test_the_agents_own_commands_find_no_token(supervisor):
    command = f"{sys.executable} -m supervisor"
    script = f"{command} questions 2>&1 || echo $?; {command} token show 2>&1 || echo $?"
    printed = supervisor.call("interaction_await", interactionId=interact(supervisor, script))
    assert [line for line in printed["value"].split("\n") if line.isdigit()] == ["3", "1"]
    assert supervisor.token not in printed["value"]


def test_the_token_goes_to_no_program_that_takes_the_port_later(launch, closing):
    first = launch(SETTINGS, arguments=("--port", str(port := closed_port()))).ready()
    with Client(f"localhost:{port}") as client:
        assert client.get("/status")["folder"] == str(first.folder)
        first.process.kill()
        first.exit_code()
        eventually(lambda: not servers.server_at("localhost", port))
        squatter = closing(Recorder(port=port))
        with pytest.raises(NotASupervisor):
            client.get("/status")
    assert [each.get("authorization") for each in squatter.requests] == [None]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="This machine has one loopback address.")
def test_both_loopback_addresses_are_ours(supervisor, launch):
    eventually(lambda: servers.server_at("::1", supervisor.port))
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("::1", supervisor.port), family=socket.AF_INET6)
    with socket.create_server(("::1", port := closed_port()), family=socket.AF_INET6):
        refused = launch(arguments=("--port", str(port)))
        assert (refused.exit_code(), "::1" in refused.log) == (2, True)


def test_serve_takes_the_next_port_only_from_a_server_of_ours(launch, monkeypatch):
    ours = launch(arguments=("--port", str(closed_port()))).listening()
    monkeypatch.setattr(serve, "DEFAULT_PORT", ours.port)
    listeners = serve._listen(None, None)
    assert ours.port < listeners[0].getsockname()[1] < ours.port + 100
    monkeypatch.setattr(serve, "DEFAULT_PORT", listeners[0].getsockname()[1])
    with pytest.raises(serve.PortInUse):
        serve._listen(None, None)
    for listener in listeners:
        listener.close()


def test_a_command_says_so_if_its_server_never_finishes_starting(tmp_path, monkeypatch, closing):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(servers, "_START_SECONDS", 0.1)
    closing(servers.Registration()).publish(servers.Server(str(tmp_path), [("127.0.0.1", 1)]))
    for arguments in ((), ("--url", "localhost:1")):
        refused = run("status", *arguments)
        assert (refused.exit_code, "still starting" in refused.stderr) == (3, True)
