"""Mistakes are named before Fly is asked, and the fleet's code loads only when it is used."""

import subprocess
import sys

import pytest

from supervisor.cli import main
from tests.support.commands import run

TABLE = '[fleet]\nprefix = "team"\n'
CREATE = ("fleet", "create", "ann", "--image", "v1")


@pytest.mark.parametrize(
    ("settings", "arguments", "env", "named"),
    [
        ("", CREATE, {}, "no [fleet] table"),
        ("", ("status", "--agent", "ann"), {}, "no [fleet] table"),
        ("[fleet]", CREATE, {}, "fleet.prefix: is missing"),
        (TABLE + 'cpu = "fast"', CREATE, {}, "shared-cpu-4x"),
        (TABLE + 'cpu = "shared-cpu-1x"', CREATE, {}, "from 256 to 2048"),
        (TABLE + "memory_mb = 1000", CREATE, {}, "multiple of 256"),
        (TABLE + 'secrets = ["SUPERVISOR_TOKEN"]', CREATE, {}, "never goes to a Machine"),
        (TABLE + 'secrets = ["FLY_API_TOKEN"]', CREATE, {}, "never goes to a Machine"),
        (TABLE + 'secrets = ["sk-hunter2"]', CREATE, {}, "not its value"),
        (TABLE, CREATE[:3], {}, "--image"),
        (TABLE, (*CREATE, "../other"), {}, "lower-case letters"),
        (TABLE, (*CREATE, "a" * 60), {}, "over 62 characters"),
        (TABLE, CREATE, {"FLY_API_TOKEN": ""}, "FLY_API_TOKEN is not set"),
        (TABLE, CREATE, {"FLY_API_TOKEN": "a\nhunter2"}, "one line"),
        (TABLE, CREATE, {"SUPERVISOR_TOKEN": ""}, "SUPERVISOR_TOKEN is not set"),
        (TABLE, ("status", "--agent", "ann", "--url", "127.0.0.1:1"), {}, "not both"),
    ],
)
def test_a_mistake_is_a_usage_error(tmp_path, monkeypatch, settings, arguments, env, named):
    # Loading the certificates is slow, and no request is sent.
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)
    (file := tmp_path / "supervisor.toml").write_text(settings)
    usual = {
        "SUPERVISOR_CONFIG": str(file),
        "SUPERVISOR_TOKEN": "the-owners-made-up-token",
        "FLY_API_TOKEN": "made-up-api-token",
        "FLY_FLAPS_BASE_URL": "http://127.0.0.1:1",
    }
    result = run(*arguments, env=usual | env)
    assert (result.exit_code, result.stdout) == (2, "")
    assert named in result.stderr
    assert "hunter2" not in result.stderr


def test_every_command_that_takes_a_url_takes_an_agent():
    commands = list(main.commands.values())
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert ("--url" in flags) == ("--agent" in flags), command.name


def test_other_commands_do_not_load_the_fleet():
    code = (
        "import sys, supervisor.cli.interactions; print([m for m in sys.modules if 'fleet' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"
