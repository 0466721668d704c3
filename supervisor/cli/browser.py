"""Opening a page in the user's browser."""

import contextlib
import os
import secrets
import socket
import sys
import threading
import webbrowser

from supervisor.runtime.environment import variable
from supervisor.runtime.sockets import owner_of_client

_SIGNS_OF_A_DESKTOP = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
_START_SECONDS = 30


def open_in_browser(url: str) -> bool:
    """Without a desktop it opens none, as Python would start a text browser in the terminal."""
    if not (any(map(variable, _SIGNS_OF_A_DESKTOP)) or sys.platform == "darwin"):
        return False
    for name in ("SUPERVISOR_TOKEN", "FLY_API_TOKEN"):  # The browser would inherit them.
        os.environ.pop(name, None)
    return webbrowser.open(url)


def open_privately(url: str) -> bool:
    """Open a URL that holds a secret.

    On Linux it would be the browser's argument, which every user can read. So the browser is given
    an address on loopback, which leads on only a socket of this user's.
    """
    if sys.platform != "linux":
        return open_in_browser(url)
    path, arrived = f"/{secrets.token_hex(8)}", threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_lead_on, args=(listener, path, url, arrived), daemon=True).start()
        detour = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        return open_in_browser(detour) and arrived.wait(_START_SECONDS)


def _lead_on(listener: socket.socket, path: str, url: str, arrived: threading.Event) -> None:
    answer = f"HTTP/1.1 303 See Other\r\nlocation: {url}\r\ncontent-length: 0\r\n\r\n".encode()
    with contextlib.suppress(OSError):
        while not arrived.is_set():
            connection, (_, port) = listener.accept()
            with connection, contextlib.suppress(OSError):
                connection.settimeout(1)  # A browser opens some that it does not use.
                is_wanted = connection.recv(65536).startswith(f"GET {path} ".encode())
                # Root's is how WSL passes on a browser in Windows.
                owner = owner_of_client(port, connection.getsockname()[1])
                if is_wanted and owner in (0, os.getuid()):
                    connection.sendall(answer)
                    arrived.set()
