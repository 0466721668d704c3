"""The command that opens the console, signed in."""

import io
from urllib.parse import urlsplit

import click

from supervisor.cli.browser import open_in_browser
from supervisor.cli.client import Client, with_client
from supervisor.cli.output import FAILED, Failure, say
from supervisor.cli.tokens import scope_option
from supervisor.client.calls import given
from supervisor.protocol.interactions import OWN_TOOL
from supervisor.runtime.urls import is_this_machine


@click.command()
@click.option("--qr", is_flag=True, help="Show a QR code for a phone, and open no browser.")
@click.option("--print", "only_print", is_flag=True, help="Only print the URL.")
@scope_option("all that you have")
@with_client
def console(client: Client, qr: bool, only_print: bool, scopes: list[str] | None) -> None:
    """Open the console in your browser, signed in, and print its URL."""
    made = client.call(f"{OWN_TOOL}console_code", given(scopes=scopes))
    url: str = made["url"]
    if not (url.startswith(("http://", "https://")) and url.isprintable()):
        raise Failure(FAILED, "The supervisor's answer is not the address of a web page.")
    click.echo(url)
    if qr:
        _show_as_qr_code(url)
    # A browser would use up the code that was meant for the phone.
    opened = not (qr or only_print) and open_in_browser(url)
    if opened:
        say("It is opening in your browser.")
    if made["code"]:
        say("The URL signs one browser in, within a minute.")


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
