"""Commands that get a supervisor ready to run."""

import json
import sys
from pathlib import Path

import click

from supervisor.cli.options import config_option, settings_errors
from supervisor.cli.output import FAILED, USAGE, Failure, emit, say, spinner
from supervisor.cli.serve import preset_option
from supervisor.runtime.logs import printable

_MARKS = {
    "ok": click.style("ok  ", "green"),
    "warn": click.style("warn", "yellow", bold=True),
    "fail": click.style("FAIL", "red", bold=True),
}


@click.command()
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path),
    help="Import the servers in a file of VS Code, Cursor, Claude, Codex or another MCP client.",
)
@preset_option
@config_option
def init(source: Path | None, preset: str | None, config: Path | None) -> None:
    """Write a short, commented settings file. Needs no server.

    It never overwrites one. With --from, it adds the servers that an existing file lacks.
    """
    from supervisor.settings.file import settings_file
    from supervisor.settings.starter import write_starter

    file = settings_file(config)
    with settings_errors():
        imported, notes = write_starter(file, source, preset)
    for note in notes:
        say(note)
    if imported:
        say("Secrets are recognised by name and shape, so read the file before you share it.")
    say(f"Edit {file}, check it with `supervisor doctor`, and then run `supervisor serve`.")
    emit({"file": str(file), "servers": imported})


@click.command("doctor")
@preset_option
@config_option
def run_doctor(preset: str | None, config: Path | None) -> None:
    """Check the settings, the agent, each provider and each server. Needs no server.

    It starts the agent and the servers. It sends no prompt, and calls none of their tools.
    """
    from supervisor.cli.doctor import diagnose

    with spinner("checking"):
        checks = diagnose(config, preset)
    if sys.stdout.isatty():
        for check in checks:
            mark = _MARKS["fail" if not check.ok else "warn" if check.warning else "ok"]
            line = printable(f"{check.check}: {check.detail} {check.cure}".strip(), keep="\n")
            click.echo(f"{mark} " + line.replace("\n", "\n     "))
    else:
        lines = ",\n".join(json.dumps(check._asdict()) for check in checks)
        click.echo(f'{{"checks": [\n{lines}\n]}}')
    if failed := [check.check for check in checks if not check.ok]:
        raise Failure(USAGE if "settings" in failed else FAILED, f"Failed: {', '.join(failed)}.")


COMMANDS = (init, run_doctor)
