"""The commands that make, list and revoke tokens."""

from collections.abc import Callable

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.output import emit, say
from supervisor.client.calls import given
from supervisor.protocol.interactions import OWN_TOOL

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
    """Make, list and revoke tokens that may do less than SUPERVISOR_TOKEN."""


@token.command()
@click.argument("name")
@scope_option("read,run")
@click.option("--ttl", type=click.IntRange(1), metavar="SECONDS", help="Default: 90 days.")
@with_client
def create(client: Client, name: str, scopes: list[str] | None, ttl: int | None) -> None:
    """Make a token for NAME, and print it this once.

    \b
    read       see status, history, events, questions, diffs and usage
    run        start and cancel tasks, and call the agent's own tools
    answer     answer questions, and choose a mode that asks less
    workspace  use files, commands, services, views and links
    admin      manage tokens, and halt the supervisor
    """
    made = client.call(f"{OWN_TOOL}token_create", given(name=name, scopes=scopes, ttlSeconds=ttl))
    emit(made)
    for warning in made["warnings"]:
        say(f"supervisor: warning: {warning}")


@token.command("list")
@with_client
def list_tokens(client: Client) -> None:
    """List the tokens that work, with the console's and OAuth clients'."""
    emit(client.call(f"{OWN_TOOL}token_list"))


@token.command()
@click.argument("which", metavar="TOKEN")
@with_client
def revoke(client: Client, which: str) -> None:
    """End a token, with its streams and its links.

    The tokens that it made end too. Give its id, its name, or the token itself.
    """
    tokens = client.call(f"{OWN_TOOL}token_list")["tokens"]
    # A client chooses its own name, so no name may stand in the way of an id.
    found = [each["id"] for each in tokens if each["id"] == which]
    found = found or [each["id"] for each in tokens if each["name"] == which]
    if len(found) > 1:
        raise click.UsageError(f"Several tokens have that name. Give one id: {', '.join(found)}.")
    emit(client.call(f"{OWN_TOOL}token_revoke", {"id": found[0] if found else which}))
