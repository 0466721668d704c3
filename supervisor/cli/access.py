"""The commands that make, list and revoke tokens, and open the console signed in."""

import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import click

from supervisor.cli.browser import open_privately
from supervisor.cli.client import CommandClient, own_server, with_client
from supervisor.cli.output import FAILED, Failure, config_option, emit, say, settings_errors
from supervisor.client.calls import given
from supervisor.names import LAUNCH_MARKER
from supervisor.project.owner_token import read_owner_token
from supervisor.runtime.environment import variable
from supervisor.runtime.urls import is_this_machine

_SCOPES = ("read", "run", "answer", "workspace", "admin")


def _scope_names(context: object, option: object, values: tuple[str, ...]) -> list[str] | None:
    names = [name for value in values for name in value.lower().replace(",", " ").split()]
    if values and (not names or set(names) - set(_SCOPES)):
        raise click.BadParameter(f"choose among {', '.join(_SCOPES)}")
    return names or None


def scope_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--scope",
        "scopes",
        multiple=True,
        callback=_scope_names,
        metavar="SCOPE[,…]",
        help=f"Any of {', '.join(_SCOPES)}. Default: {default}.",
    )


@click.group()
def token() -> None:
    """Show the owner's token, or make, list and revoke tokens that may do less."""


@token.command()
@config_option
def show(config: Path | None) -> None:
    """Print the owner's token that this project's supervisor has made. Needs no server."""
    if variable(LAUNCH_MARKER):
        raise Failure(FAILED, "The owner's token is not for programs that the supervisor runs.")
    with settings_errors():
        if server := None if config else own_server():
            made = server.token()
        else:
            from supervisor.settings.load import load_settings

            made = read_owner_token(load_settings(config).state_dir)
    if made is None:
        raise Failure(
            FAILED,
            "This project's supervisor has made no token. It makes one when it starts with an "
            "agent that can run commands, unless SUPERVISOR_TOKEN is set.",
        )
    click.echo(made)


@token.command()
@click.argument("name")
@scope_option("read,run")
@click.option("--ttl", type=click.IntRange(1), metavar="SECONDS", help="Default: 90 days.")
@with_client
def create(client: CommandClient, name: str, scopes: list[str] | None, ttl: int | None) -> None:
    """Make a token for NAME, and print it this once.

    \b
    read       see status, history, events, questions, diffs and usage
    run        start and cancel tasks, and call the agent's own tools
    answer     answer questions, and choose a mode that asks less
    workspace  use files, commands, services, views and links
    admin      manage tokens, and halt the supervisor
    """
    made = client.call("token_create", given(name=name, scopes=scopes, ttlSeconds=ttl))
    emit(made)
    for warning in made["warnings"]:
        say(f"supervisor: warning: {warning}")


@token.command("list")
@with_client
def list_tokens(client: CommandClient) -> None:
    """List the tokens that work, with the console's and OAuth clients'."""
    emit(client.call("token_list"))


@token.command()
@click.argument("which", metavar="TOKEN")
@with_client
def revoke(client: CommandClient, which: str) -> None:
    """End a token, with its streams and its links.

    The tokens that it made end too. Give its id, its name, or the token itself.
    """
    tokens = client.call("token_list")["tokens"]
    # A client chooses its own name, so no name may stand in the way of an id.
    found = [each["id"] for each in tokens if each["id"] == which]
    found = found or [each["id"] for each in tokens if each["name"] == which]
    if len(found) > 1:
        raise click.UsageError(f"Several tokens have that name. Give one id: {', '.join(found)}.")
    emit(client.call("token_revoke", {"id": found[0] if found else which}))


@click.command()
@click.option("--qr", is_flag=True, help="Show a QR code for a phone, and open no browser.")
@click.option("--print", "only_print", is_flag=True, help="Only print the URL.")
@scope_option("all that you have")
@with_client
def console(client: CommandClient, qr: bool, only_print: bool, scopes: list[str] | None) -> None:
    """Open the console in your browser, signed in, and print its URL."""
    made = client.call("console_code", given(scopes=scopes))
    url: str = made["url"]
    if not (url.startswith(("http://", "https://")) and url.isprintable()):
        raise Failure(FAILED, "The supervisor's answer is not the address of a web page.")
    click.echo(url)
    if qr:
        _show_as_qr_code(url)
    # A browser would use up the code that was meant for the phone.
    opened = not (qr or only_print) and open_privately(url)
    if opened:
        say("It is opening in your browser.")
    if (
        sys.platform == "darwin"
        and (plain := re.sub(r"\d+\.agent\.localhost", "localhost.", url)) != url
    ):
        say(f"If Safari cannot find that address, open {plain}")
    if made["code"]:
        say(f"It signs one browser in, within two minutes. Or type the code {made['code']} there.")


def _show_as_qr_code(url: str) -> None:
    import segno

    drawing = io.StringIO()
    segno.make_qr(url).terminal(drawing, compact=True, border=3)
    for row in drawing.getvalue().splitlines():
        # The blocks are the code's light parts, whatever the terminal's own colours are.
        click.secho(row, fg="bright_white", bg="black", err=True)
    host = urlsplit(url).hostname or ""
    if is_this_machine(host) or host.endswith(".localhost"):
        say("A phone cannot reach this address. Name the public one with --url.")
