"""Commands that get a supervisor ready to run, and accept its settings."""

import json
import sys
from pathlib import Path

import click

from supervisor.cli.output import (
    FAILED,
    USAGE,
    Failure,
    config_option,
    emit,
    say,
    settings_errors,
    spinner,
)
from supervisor.cli.screen import discard_typed, is_interactive
from supervisor.cli.serve import preset_option
from supervisor.names import LAUNCH_MARKER
from supervisor.project.trust import Untrusted, accept
from supervisor.runtime import textfile
from supervisor.runtime.environment import variable
from supervisor.runtime.textfile import printable
from supervisor.settings.file import parse_settings, read_settings_file, settings_file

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


@click.command()
@config_option
def trust(config: Path | None) -> None:
    """Accept the settings file as it is now. Needs no server.

    The file can run any command. So one that git tracks, or that a task has made or changed, is
    obeyed only after this. On a terminal, this shows it and asks first.
    """
    if variable(LAUNCH_MARKER):
        raise Failure(FAILED, "Only the owner can accept settings, and no program that we run.")
    file = settings_file(config)
    with settings_errors():
        content = read_settings_file(file)
        parse_settings(content, file)
        if is_interactive() and not _is_accepted(f"{file} can run any command as you.", content):
            raise Failure(FAILED, "It was not accepted.")
        accept(file, content)
    say(f"Accepted {file} as it is now.")


def ask_to_trust(refusal: Untrusted) -> None:
    """Return once the owner has accepted the file. With nobody to ask, raise the refusal."""
    if not is_interactive() or variable(LAUNCH_MARKER):
        raise refusal
    if not _is_accepted(refusal.why, refusal.content):
        raise Failure(USAGE, f"{refusal.file} was not accepted, so nothing was started.")
    accept(refusal.file, refusal.content)


def _is_accepted(why: str, content: bytes) -> bool:
    for line in textfile.decode(content).replace("\r\n", "\n").removesuffix("\n").split("\n"):
        say(f"┃ {line}")
    say(why)
    discard_typed()
    return click.confirm("Obey it?", default=False, err=True)
