"""A WebSocket view that echoes, and obeys a few words."""

import contextlib
import logging
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

_QUIET = logging.Logger("quiet", logging.CRITICAL)


class WebSocketView:
    def __init__(self):
        self.requests = []
        self.closes = []
        self._server = serve(
            self._echo,
            "127.0.0.1",
            0,
            process_request=self._admit,
            process_response=lambda _, __, response: response.headers.update({"Set-Cookie": "w=1"}),
            select_subprotocol=lambda _, offered: "b" if "b" in offered else None,
            max_size=None,
            compression=None,
            logger=_QUIET,
        )
        self.port = self._server.socket.getsockname()[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()

    def connect(self, supervisor, path="/", headers=None, **options):
        headers = {"Fly-Forwarded-Port": str(self.port), **(headers or {})}
        url = f"ws://127.0.0.1:{supervisor.port}{path}"
        return connect(url, additional_headers=headers, max_size=None, proxy=None, **options)

    def _admit(self, connection, request):
        self.requests.append(request)
        return connection.respond(401, "Log in first.") if request.path == "/private" else None

    def _echo(self, connection):
        with contextlib.suppress(ConnectionClosed):
            if connection.request.path == "/greet":
                connection.send("welcome")
            for message in connection:
                if message == "close":
                    connection.close(4001, "as asked")
                elif message == "crash":
                    connection.close_socket()
                elif message == "double":
                    connection.send([connection.recv()] * 2)
                else:
                    connection.send(message)
        self.closes.append((connection.close_code, connection.close_reason))
