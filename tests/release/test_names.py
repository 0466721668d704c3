"""Every public name of a release is still there, and takes what it took."""

import inspect
import json
from pathlib import Path

import pytest

import supervisor as package
from supervisor.cli import main
from supervisor.runtime.errors import KINDS
from supervisor.settings.load import VARIABLES
from tests.support.settings import defaults

RELEASED = json.loads((Path(__file__).with_name("0.1.0") / "names.json").read_text())


@pytest.fixture(scope="module", params=["", '[agent]\nkind = "command"\ncommand = "cat"'])
def supervisor(request, launch_shared):
    return launch_shared(request.param).ready()


def test_settings_keep_their_defaults():
    assert RELEASED["settings"].items() <= defaults(package.Settings).items()
    assert set(RELEASED["variables"]) <= VARIABLES.keys()


def test_errors_keep_their_status():
    assert RELEASED["errors"].items() <= {code: k.status for code, k in KINDS.items()}.items()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_commands_keep_their_options(name):
    options = {flag for parameter in main.commands[name].params for flag in parameter.opts}
    assert set(RELEASED["commands"][name]) <= options


@pytest.mark.parametrize("name", RELEASED["python"])
def test_python_names_keep_their_parameters_and_need_no_new_one(name):
    value, released = getattr(package, name), RELEASED["python"][name]
    if released:
        parameters = inspect.signature(value).parameters.values()
        now = [(p.name, [p.kind.name, p.default is not p.empty]) for p in parameters]
        assert now[: len(released)] == list(released.items())
        assert all(has_default for _, (_, has_default) in now[len(released) :])


def test_routes_still_answer(supervisor):
    for route in set(RELEASED["routes"]) - {"/mcp"}:
        assert supervisor.http.get(f"/_supervisor{route}").status_code == 200, route


@pytest.mark.parametrize(("side", "headers"), [("operator", {}), ("agent", {"dc-agent-mcp": ""})])
def test_tools_keep_their_arguments_and_need_no_new_one(supervisor, side, headers):
    listed = supervisor.rpc("tools/list", headers=headers)["result"]["tools"]
    schemas = {tool["name"]: tool["inputSchema"] for tool in listed}
    for name, released in RELEASED["tools"][side].items():
        assert set(released["arguments"]) <= schemas[name]["properties"].keys(), name
        assert set(schemas[name].get("required", ())) <= set(released["required"]), name


def test_resources_are_still_listed(supervisor):
    listed = supervisor.rpc("resources/list")["result"]["resources"]
    assert set(RELEASED["resources"]) <= {resource["uri"] for resource in listed}
