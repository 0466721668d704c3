"""The reference says what the code does, no more and no less, and every link leads somewhere."""

import re
from importlib import import_module
from pathlib import Path

import pytest

from supervisor.cli import main
from supervisor.runtime.errors import KINDS
from supervisor.settings.load import VARIABLES
from supervisor.settings.model import Settings
from tests.support.running import scripted_acp
from tests.support.settings import defaults

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def documented(heading):
    """The rows of every table with this first heading, by their first cell."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", REFERENCE, re.MULTILINE)
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in "".join(tables).splitlines()
    ]
    return {first.strip("`"): rest for first, *rest in rows}


@pytest.fixture(scope="module")
def supervisor(launch_shared):
    return launch_shared(scripted_acp() + "[workspace]").ready()


def test_every_setting_with_its_default():
    assert {key: row[0] for key, row in documented("Key").items()} == defaults(Settings)
    assert documented("Variable").keys() == VARIABLES.keys()


def test_every_route(supervisor):
    detail = supervisor.http.get("/_supervisor/nothing").json()["detail"]
    routes = set(detail.partition("It has: ")[2][:-1].split(", "))
    assert set(documented("Route")) == {route for route in routes if "oauth" not in route}


def test_every_tool_with_its_arguments_and_every_resource(supervisor):
    tools = {}
    for headers in ({}, supervisor.agents_headers):
        for tool in supervisor.rpc("tools/list", headers=headers)["result"]["tools"]:
            implied = {"agentId"} if tool["name"].startswith("interaction_") else set()
            tools[tool["name"]] = tool["inputSchema"]["properties"].keys() - implied
    assert {
        name: set(re.findall(r"\w+", row[0])) for name, row in documented("Tool").items()
    } == tools
    resources = supervisor.rpc("resources/list")["result"]["resources"]
    assert set(documented("Resource")) == {resource["uri"] for resource in resources}


def test_every_command_with_its_options():
    rows = {
        usage.split()[0]: set(re.findall(r"--\w[\w-]*", row[0]))
        for usage, row in documented("Command").items()
    }
    assert rows == {
        name: {flag for p in command.params for flag in p.opts if flag[0] == "-"}
        - {"--url", "--machine", "--agent"}
        for name, command in main.commands.items()
    }


def test_every_error_with_its_status():
    assert {code: int(row[0]) for code, row in documented("Code").items()} == {
        code: kind.status for code, kind in KINDS.items()
    }


def test_every_database_with_its_version():
    versions = {}
    for file in ROOT.glob("supervisor/**/*.py"):
        if "\n_MIGRATIONS = " in (source := file.read_text()):
            module = import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
            versions[re.search(r'"(\w+\.sqlite3)"', source)[1]] = str(len(module._MIGRATIONS))
    assert dict(re.findall(r"`(\w+\.sqlite3)` in `state_dir` \| (\d+)", REFERENCE)) == versions


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub("[^\\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
