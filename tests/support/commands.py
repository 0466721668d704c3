import json

from click.testing import CliRunner

from supervisor.cli import main


def run(*arguments, against=None, env=None):
    """Run a client command, and return click's result."""
    env = {"SUPERVISOR_TOKEN": against and against.token, **(env or {})}
    url = ["--url", against.url] if against else []
    return CliRunner().invoke(main, [*arguments, *url], env=env, catch_exceptions=False)


def output(*arguments, **options):
    result = run(*arguments, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
