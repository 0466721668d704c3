"""Commands that follow and cancel tasks, answer their questions, and reach their views."""

import json
import sys

import click

from supervisor.cli.client import CommandClient, interaction_named, with_client
from supervisor.cli.following import follow
from supervisor.cli.output import conversation_option, emit, suggested
from supervisor.cli.questions import show_how_to_answer, show_question, text_field, value_meant
from supervisor.cli.screen import DIM, GREEN, RED, Screen, mark
from supervisor.client import Question
from supervisor.journal import forms
from supervisor.protocol.interactions import STATUS
from supervisor.runtime.types import Json


@click.command("await")
@click.argument("ident", metavar="ID")
@with_client
def wait(client: CommandClient, ident: str) -> None:
    """Follow an interaction to its end, and print its value."""
    follow(client, interaction_named(client, ident)["interactionId"], is_new=False)


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def cancel(client: CommandClient, ident: str) -> None:
    """Cancel an interaction. An ID of `last` is the newest."""
    emit(client.cancel(interaction_named(client, ident)["interactionId"]))


@click.command()
@click.argument("ident", metavar="[ID]", required=False)
@with_client
def status(client: CommandClient, ident: str | None) -> None:
    """Print an interaction's state, or without ID the agent's."""
    emit(
        client.get("/status")
        if ident is None
        else client.call(STATUS, interaction_named(client, ident))
    )


@click.command()
@with_client
def views(client: CommandClient) -> None:
    """List the agent's web views. The first is the default."""
    emit({"views": client.get("/status")["views"]})


@click.command()
@click.argument("port", type=click.IntRange(1, 65535), nargs=-1)
@click.option("--ttl", type=click.IntRange(1), metavar="SECONDS", help="Default: one day.")
@click.option("--name", help="Whom or what it is for, as --list shows it.")
@click.option("--list", "listing", is_flag=True, help="List the links that still work instead.")
@click.option("--revoke", metavar="ID", help="End the link with this id instead.")
@with_client
def link(
    client: CommandClient,
    port: tuple[int, ...],
    *,
    ttl: int | None,
    name: str | None,
    listing: bool,
    revoke: str | None,
) -> None:
    """Make a share link to the view on PORT, or to the default view.

    For an app on several ports, name them all. The link opens at the first.
    """
    if sum([bool(port or ttl or name), listing, revoke is not None]) > 1:
        raise click.UsageError("--list and --revoke each take no PORT and no other option.")
    if listing:
        emit(client.call("view_link_list", {}))
    elif revoke is not None:
        emit(client.call("view_link_revoke", {"id": revoke}))
    else:
        arguments = {"port": port and port[0], "ports": port[1:], "ttlSeconds": ttl, "name": name}
        emit(client.call("view_link", {key: value for key, value in arguments.items() if value}))


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@with_client
def call(client: CommandClient, tool: str, arguments: str) -> None:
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


@click.command()
@conversation_option
@with_client
def questions(client: CommandClient, conversation: str | None) -> None:
    """List all that waits for your answer, oldest first."""
    if conversation is not None:  # This refuses one that does not exist.
        client.call("event_list", {"conversationId": conversation, "after": "latest"})
    waiting = [q for q in client.questions() if conversation in (None, q["conversationId"])]
    if not sys.stdout.isatty():
        emit({"questions": waiting})
        return
    screen = Screen(sys.stdout)
    if not waiting:
        screen.line("Nothing waits for an answer.", DIM)
    for question in waiting:
        screen.gap()
        if (ident := question["interactionId"]) is not None:
            screen.line(f"Interaction {ident} in {question['conversationId']}", DIM, mark("─"))
        show_question(screen, question)
        show_how_to_answer(screen, question)


@click.command()
@click.argument("ident", metavar="ID")
@click.argument("reply", metavar="OPTION")
@click.option("--reason", help="With a denial: why, or what the agent should do instead.")
@with_client
def answer(client: CommandClient, ident: str, reply: str, reason: str | None) -> None:
    """Answer a question with one of its options, such as allow or deny.

    If the agent asks for input, OPTION may also be your own words, or the form as JSON.
    """
    question = next((each for each in client.questions() if each["id"] == ident), None)
    content = _content_meant(reply, question) if question else None
    result = client.answer(
        ident, reply if content is None else None, content=content, reason=reason
    )
    if not (question and sys.stdout.isatty()):
        emit(result)
        return
    screen = Screen(sys.stdout)
    sign, style = ("✗", RED) if result["state"] == "denied" else ("✓", GREEN)
    screen.line(f"{result['state'].capitalize()}: {question['title']}", style, mark(sign, style))
    if question["interactionId"] is not None:
        screen.line(f"To follow the work: {suggested('await')} {question['interactionId']}", DIM)


def _content_meant(reply: str, question: Question) -> Json | None:
    """None if `reply` is to be sent as an option, for the supervisor to judge."""
    schema = question.get("schema")
    if schema is None or any(option["id"] == reply for option in question["options"]):
        return None
    try:
        if reply.lstrip().startswith("{"):
            form: Json = json.loads(reply)
            return form
        name = text_field(schema)
        return {name: value_meant(reply, forms.fields(schema)[name])} if name else None
    except (json.JSONDecodeError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}", param_hint="OPTION") from None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="OPTION") from None
