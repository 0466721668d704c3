"""Commands that drive the agent."""

import json

import click

from supervisor.cli import conversations, history, questions
from supervisor.cli.client import Client, with_client
from supervisor.cli.following import follow
from supervisor.cli.options import conversation_option
from supervisor.cli.output import emit
from supervisor.client.calls import given
from supervisor.protocol.interactions import START, STATUS


@click.command()
@click.argument("text")
@conversation_option
@with_client
def start(client: Client, text: str, conversation: str | None) -> None:
    """Start an interaction, and print its id."""
    emit(client.call(START, given(input=text, conversationId=conversation)))


@click.command("await")
@click.argument("ident", metavar="ID")
@with_client
def wait(client: Client, ident: str) -> None:
    """Follow an interaction to its end, and print its value."""
    follow(client, ident, is_new=False)


@click.command()
@click.argument("text")
@conversation_option
@with_client
def run(client: Client, text: str, conversation: str | None) -> None:
    """Give the agent a task, see each step, and answer what it asks."""
    follow(client, client.start(text, conversation=conversation), is_new=True)


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def cancel(client: Client, ident: str) -> None:
    """Cancel an interaction."""
    emit(client.cancel(ident))


@click.command()
@click.argument("ident", metavar="[ID]", required=False)
@with_client
def status(client: Client, ident: str | None) -> None:
    """Print an interaction's state, or without ID the agent's."""
    emit(client.get("/status") if ident is None else client.call(STATUS, {"interactionId": ident}))


@click.command()
@with_client
def views(client: Client) -> None:
    """List the agent's web views. The first is the default."""
    emit({"views": client.get("/status")["views"]})


@click.command()
@click.argument("port", type=click.IntRange(1, 65535), nargs=-1)
@click.option("--ttl", type=click.IntRange(1), metavar="SECONDS", help="Default: one day.")
@click.option("--list", "listing", is_flag=True, help="List the links that still work instead.")
@click.option("--revoke", metavar="ID", help="End the link with this id instead.")
@with_client
def link(
    client: Client, port: tuple[int, ...], ttl: int | None, listing: bool, revoke: str | None
) -> None:
    """Make a share link to the view on PORT, or to the default view.

    For an app on several ports, name them all. The link opens at the first.
    """
    if sum([bool(port or ttl), listing, revoke is not None]) > 1:
        raise click.UsageError("--list and --revoke each take no PORT and no other option.")
    if listing:
        emit(client.call("view_link_list", {}))
    elif revoke is not None:
        emit(client.call("view_link_revoke", {"id": revoke}))
    else:
        arguments = {"port": port and port[0], "ports": port[1:], "ttlSeconds": ttl}
        emit(client.call("view_link", {key: value for key, value in arguments.items() if value}))


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@with_client
def call(client: Client, tool: str, arguments: str) -> None:
    """Call any tool, with a JSON object as its arguments.

    For example: supervisor call interaction_start '{"input": "hello"}'
    """
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}", param_hint="JSON") from None
    if not isinstance(parsed, dict):
        raise click.BadParameter('it must be an object, like {"input": "hi"}', param_hint="JSON")
    emit(client.call(tool, parsed))


COMMANDS = (
    *(start, wait, run, cancel, status, views, link, call),
    *conversations.COMMANDS,
    *history.COMMANDS,
    *questions.COMMANDS,
)
