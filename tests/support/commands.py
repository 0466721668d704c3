import json
import subprocess
import sys

from click.testing import CliRunner

from supervisor.cli import main
from tests.support.running import clean_environment


def run(*arguments, against=None, env=None):
    """Run a client command, and return click's result."""
    env = {"SUPERVISOR_TOKEN": against and against.token, **(env or {})}
    url = ["--url", against.url] if against else []
    return CliRunner().invoke(main, [*arguments, *url], env=env, catch_exceptions=False)


def output(*arguments, **options):
    result = run(*arguments, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def in_folder(folder, *arguments, **env):
    """Run a command as a user would in that folder: with no --url, no token and no terminal."""
    command = [sys.executable, "-m", "supervisor", *arguments]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, cwd=folder, env=clean_environment() | env, **options)
