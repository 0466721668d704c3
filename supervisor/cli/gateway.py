"""Commands that oversee the gateway."""

from urllib.parse import urlencode

import click

from supervisor.cli.client import Client, with_client
from supervisor.cli.output import emit
from supervisor.names import STAGES

_USAGE = "[search TEXT | diff | accept CAPABILITY | forget [CAPABILITY]]"


@click.command()
@click.argument("words", nargs=-1, metavar=_USAGE)
@click.option("--fingerprint", help="With accept: only if the tool is still as diff showed it.")
@with_client
def capabilities(client: Client, words: tuple[str, ...], fingerprint: str | None) -> None:
    """Show the models, tools, views and servers, or review the servers' tools.

    \b
    search TEXT          what the agent would be offered for TEXT
    diff                 tools that are held or gone, with their old and new text
    accept CAPABILITY    take one of those as it is now
    forget [CAPABILITY]  erase what search has learned, about one tool or all
    """
    match words:
        case ():
            emit(client.get("/capabilities"))
        case ("search", _, *_):
            emit(client.call("gateway_search", {"query": " ".join(words[1:])}))
        case ("diff",):
            emit(client.call("gateway_diff"))
        case ("accept", ident):
            emit(client.call("gateway_accept", {"id": ident, "fingerprint": fingerprint}))
        case ("forget",):
            emit(client.call("gateway_forget"))
        case ("forget", ident):
            emit(client.call("gateway_forget", {"id": ident}))
        case _:
            raise click.UsageError(f"capabilities takes {_USAGE}.")


@click.command()
@with_client
def approvals(client: Client) -> None:
    """List the agent's calls that wait for you, with their arguments."""
    emit(client.call("approval_list"))


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def approve(client: Client, ident: str) -> None:
    """Let a waiting call through, once."""
    emit(client.call("approval_grant", {"id": ident}))


@click.command()
@click.argument("ident", metavar="ID")
@with_client
def deny(client: Client, ident: str) -> None:
    """Refuse a waiting call."""
    emit(client.call("approval_deny", {"id": ident}))


@click.command()
@click.option("--id", "traceId", metavar="TRACE_ID", help="Only this search and its calls.")
@click.option("--capability", metavar="ID", help="Only its calls, and searches that offered it.")
@click.option("--stage", type=click.Choice(STAGES))
@click.option("--limit", type=click.IntRange(1, 10_000), help="Default: 200.")
@with_client
def trace(client: Client, /, **filters: object) -> None:
    """Show what the agent searched for and called, and each verdict. Newest last."""
    emit(client.get("/trace?" + urlencode({k: v for k, v in filters.items() if v})))


COMMANDS = (capabilities, approvals, approve, deny, trace)
