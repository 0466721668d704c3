"""HTTP to a supervisor's control surface, with every failure turned into a `ClientError`.

No message holds the token, or anything that could drive a terminal.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import httpx

from supervisor.names import CONTROL_PREFIX, DEFAULT_PORT, FLOW_HEADER
from supervisor.project.servers import StillStarting, server_at
from supervisor.protocol import sse
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Json

DEFAULT_URL = f"http://localhost:{DEFAULT_PORT}"
_CONNECT_SECONDS = 10.0
_EVENT_BYTES = 1024 * 1024 * 1024


class ClientError(Exception):
    """The base of all that a client raises."""


class Unreachable(ClientError):
    """The supervisor could not be reached, or the connection to it broke."""


class NotASupervisor(Unreachable):
    """Something else answered: another program, or an edge with nothing behind it."""


class Refused(ClientError):
    """The supervisor answered with an HTTP error. `code` is one from its table of errors."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"{detail} ({code})")
        self.status = status
        self.code = code
        self.detail = detail


class ToolError(ClientError):
    """A tool reported an error, as it does for a rejected interaction or an unknown id."""


class Connection:
    """It may be shared between threads. A path is what follows `/_supervisor`."""

    def __init__(
        self, url: str = DEFAULT_URL, token: str | None = None, *, machine: str | None = None
    ) -> None:
        """`machine` picks one Machine on Fly.io. Raises `ValueError` for a malformed argument.

        With no `token`, a server of the user's own on this machine is sent the one that it made.
        """
        self.origin = origin_of(url)
        headers = {"authorization": token and f"Bearer {token}", "fly-force-instance-id": machine}
        if not all(re.fullmatch("[ -~]*", value or "") for value in headers.values()):
            raise ValueError("The token and the Machine's id must be one line of ASCII.")
        secure = self.origin.startswith("https:")
        self._http = httpx.Client(
            headers={name: value for name, value in headers.items() if value},
            base_url=self.origin + CONTROL_PREFIX,
            verify=secure,  # Loading the certificates is slow, so plain HTTP goes without them.
            trust_env=secure,  # An outbound proxy could not reach this machine's loopback.
            event_hooks={"request": [] if secure else [_address_own_server]},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> Json:
        """The JSON object at a route, such as `/status`."""
        with self.stream("GET", path) as response:
            return self._json(response)

    @contextlib.contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        content: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[httpx.Response]:
        """Send a request, and give its response with the body unread.

        `content` is sent as it is produced. `timeout` is the longest silence to put up with.
        """
        limits = httpx.Timeout(timeout, connect=_CONNECT_SECONDS)
        try:
            with self._http.stream(
                method, path, content=content, headers=headers, timeout=limits
            ) as response:
                if FLOW_HEADER.decode() not in response.headers:
                    raise self._not_a_supervisor(response)
                if response.is_error and "detail" in (problem := self._json(response)):
                    raise Refused(response.status_code, problem["code"], problem["detail"])
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"Cannot reach {self.origin}: {error}.") from error
        except httpx.HTTPError as error:
            raise Unreachable(f"The connection to {self.origin} broke: {error}") from error

    def _json(self, response: httpx.Response) -> Json:
        response.read()
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(body := response.json(), dict) and body:
                return body
        raise self._not_a_supervisor(response)

    def _server_events(self, response: httpx.Response) -> Iterator[bytes]:
        """The data of each event in a stream."""
        parser = sse.EventParser(_EVENT_BYTES)
        try:
            for chunk in response.iter_bytes():
                yield from (event.data for event in parser.feed(chunk))
        except sse.EventTooLarge:
            raise self._not_a_supervisor(response) from None

    def _not_a_supervisor(self, response: httpx.Response) -> NotASupervisor:
        return NotASupervisor(
            f"{self.origin} answered {response.status_code}, but not as a supervisor does."
        )


def _address_own_server(request: httpx.Request) -> None:
    """If one of the user's own servers has the address, dial just that one, with its token.

    It is looked up for each request, since another program may take the port once it has ended.
    """
    host, port = request.url.host, request.url.port or 80
    try:
        if (server := server_at(host, port)) is None:
            return
    except StillStarting as error:
        raise Unreachable(str(error)) from None
    if host == "localhost":
        request.url = request.url.copy_with(host=server.addresses[0][0])
    try:
        if "authorization" not in request.headers and (token := server.token()):
            request.headers["authorization"] = f"Bearer {token}"
    except StorageError as error:
        raise ClientError(str(error)) from None


def origin_of(url: str) -> str:
    """The scheme, host and port of `url`, whose scheme may be left out. Raises `ValueError`."""
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
        raise ValueError("The URL must look like http://host:port.")
    return f"{parsed.scheme}://{parsed.netloc.decode()}"
