"""The commands that log the supervisor in to a tool server, and out of it.

The browser brings it to a port on this machine. If it runs on another, the user pastes it.
"""

import contextlib
import os
import queue
import socketserver
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

import click

from supervisor.cli.browser import open_in_browser
from supervisor.cli.client import CommandClient, with_client
from supervisor.cli.output import FAILED, USAGE, Failure, emit, say

_LINE_BYTES = 16_384
_RECEIVED = b"The supervisor has your answer. Close this page, and go back to the terminal.\n"
_UNKNOWN = b"This is not the login that the terminal is waiting for.\n"
_USUAL_PORT = 8976  # A client that is registered by hand needs a redirect URI that stays the same.
_WAIT_MINUTES = 15


class Callback(socketserver.ThreadingTCPServer):
    """Making one raises `OSError` if the port is taken."""

    allow_reuse_address = True
    daemon_threads = True
    block_on_close = False

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Page)
        self.port: int = self.socket.getsockname()[1]
        self.state: str | None = None
        self.addresses: queue.Queue[str] = queue.Queue()

    def wait(self, state: str, seconds: float, on_wrong_paste: Callable[[], None]) -> str | None:
        """Return the first address that has this `state`, or None if none comes in time."""
        self.state, deadline = state, time.monotonic() + seconds
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        threading.Thread(target=self._read_pasted, daemon=True).start()
        try:
            while True:
                address = self.addresses.get(timeout=max(deadline - time.monotonic(), 0))
                if self.is_expected(address):
                    return address
                on_wrong_paste()
        except queue.Empty:
            return None
        finally:
            self.shutdown()

    def is_expected(self, address: str) -> bool:
        """The address that begins the login has the same state, but no outcome."""
        query = parse_qs(address.partition("?")[2])
        return self.state in query.get("state", ()) and bool(query.keys() & {"code", "error"})

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser may drop a connection at any time, which is nothing to report."""

    def _read_pasted(self) -> None:
        # Python aborts at its exit if a thread is still reading the buffered `sys.stdin`.
        with contextlib.suppress(OSError), os.fdopen(0, "rb", 0, closefd=False) as lines:
            while line := lines.readline(_LINE_BYTES):
                if text := line.decode(errors="replace").strip().strip("\"'<>"):
                    address = text.partition("#")[0]
                    self.addresses.put(address if "://" in address[:8] else f"http://{address}")


class _Page(BaseHTTPRequestHandler):
    server: Callback
    timeout = 10

    def do_GET(self) -> None:
        is_expected = self.server.is_expected(self.path)
        try:
            self.send_response(200 if is_expected else 404)
            self.send_header("content-type", "text/plain")
            self.send_header("cache-control", "no-store")
            self.end_headers()
            self.wfile.write(_RECEIVED if is_expected else _UNKNOWN)
        finally:
            if is_expected:
                self.server.addresses.put(f"http://127.0.0.1:{self.server.port}{self.path}")

    def log_message(self, format: str, *args: Any) -> None:
        """The request's address has the authorization code, so it is not printed."""


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help=f"Where the browser comes back to. Default: {_USUAL_PORT}, or any port if that is taken.",
)
@with_client
def login(client: CommandClient, server: str, no_browser: bool, port: int | None) -> None:
    """Log the supervisor in to a tool server that has `oauth = true`.

    Run it wherever you like: the supervisor gets the tokens, and this command never sees them.
    """
    with _listen(port) as callback:
        arguments = {"server": server, "redirectPort": callback.port}
        begun = client.call("gateway_login", arguments)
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
    emit(client.call("gateway_login_finish", {"server": server, "callbackUrl": address}))


@click.command()
@click.argument("server")
@with_client
def logout(client: CommandClient, server: str) -> None:
    """Delete the supervisor's tokens for a tool server, and have them revoked."""
    emit(client.call("gateway_logout", {"server": server}))


def _listen(port: int | None) -> Callback:
    if port is None:
        with contextlib.suppress(OSError):
            return Callback(_USUAL_PORT)
    try:
        return Callback(port or 0)
    except OSError as error:
        raise Failure(USAGE, f"Cannot listen on port {port}: {error.strerror}.") from None
