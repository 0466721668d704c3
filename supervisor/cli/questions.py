"""Commands for the inbox."""

import json
import sys

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.options import conversation_option, suggested
from supervisor.cli.output import emit
from supervisor.cli.question_text import show_how_to_answer, show_question
from supervisor.cli.screen import DIM, GREEN, RED, Screen, mark
from supervisor.cli.typed_answers import text_field, value_meant
from supervisor.client import Question
from supervisor.journal import forms
from supervisor.runtime.types import Json


@click.command()
@conversation_option
@with_client
def questions(client: Client, conversation: str | None) -> None:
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
@with_client
def answer(client: Client, ident: str, reply: str) -> None:
    """Answer a question with one of its options, such as allow or deny.

    If the agent asks for input, OPTION may also be your own words, or the form as JSON.
    """
    question = next((each for each in client.questions() if each["id"] == ident), None)
    content = _content_meant(reply, question) if question else None
    result = client.answer(ident, reply if content is None else None, content=content)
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


COMMANDS = (questions, answer)
