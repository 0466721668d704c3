"""The commands that log the supervisor in to a tool server, and out of it."""

import contextlib
import threading

import click

from supervisor.cli.browser import open_in_browser
from supervisor.cli.callback import Callback
from supervisor.cli.client import Client, with_client
from supervisor.cli.output import FAILED, USAGE, Failure, emit, say
from supervisor.protocol.interactions import OWN_TOOL

_USUAL_PORT = 8976  # A client that is registered by hand needs a redirect URI that stays the same.
_WAIT_MINUTES = 15


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"Where the browser comes back to. Default: {_USUAL_PORT}, or any port if that is taken.",
)
@with_client
def login(client: Client, server: str, no_browser: bool, port: int | None) -> None:
    """Log the supervisor in to a tool server that has `oauth = true`.

    Run it wherever you like: the supervisor gets the tokens, and this command never sees them.
    """
    with _listen(port) as callback:
        arguments = {"server": server, "redirectPort": callback.port}
        begun = client.call(f"{OWN_TOOL}gateway_login", arguments)
        say(f"To log in to {server}, open this address:\n\n{begun['url']}\n")
        say("If your browser is on another machine, it ends on a page that does not load.")
        say("Paste the address of that page here, and press Enter.")
        if not no_browser and begun["url"].startswith(("https://", "http://")):
            # A command in BROWSER may not return until the login is over.
            threading.Thread(target=open_in_browser, args=[begun["url"]], daemon=True).start()
        hint = f"That is not this login's address. It begins with http://127.0.0.1:{callback.port}/"
        address = callback.wait(begun["state"], 60 * _WAIT_MINUTES, lambda: say(hint))
    if address is None:
        raise Failure(FAILED, f"No answer came in {_WAIT_MINUTES} minutes. Run this again.")
    emit(client.call(f"{OWN_TOOL}gateway_login_finish", {"server": server, "callbackUrl": address}))


@click.command()
@click.argument("server")
@with_client
def logout(client: Client, server: str) -> None:
    """Delete the supervisor's tokens for a tool server, and have them revoked."""
    emit(client.call(f"{OWN_TOOL}gateway_logout", {"server": server}))


def _listen(port: int | None) -> Callback:
    if port is None:
        with contextlib.suppress(OSError):
            return Callback(_USUAL_PORT)
    try:
        return Callback(port or 0)
    except OSError as error:
        raise Failure(USAGE, f"Cannot listen on port {port}: {error.strerror}.") from None


COMMANDS = (login, logout)
