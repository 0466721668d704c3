"""What MCP needs of a transport, on stdio or over HTTP."""

from collections.abc import Callable
from typing import Protocol

from supervisor.protocol.jsonrpc import METHOD_NOT_FOUND, Outcome
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.types import Json

Notify = Callable[[str, Json], None]
OnSend = Callable[[], None]  # It is called just before the first byte of a request leaves.


class Peer(Protocol):
    """The client that a request is made for."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, method: str, params: Json) -> Json:
        """Put a server's request to the client. Raises `RpcError`."""


class Channel(Protocol):
    """JSON-RPC to one server. `request` raises `RpcError` or `CallFailed`.

    The content of a large result is a `Bulk`.
    """

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, on_send: OnSend | None = None
    ) -> Json: ...

    def notify(self, method: str, params: Json) -> None: ...

    async def ended(self) -> Failure:
        """Wait until the server is gone, and return why."""


def answer_without_client(method: str) -> Outcome:
    """Our answer to a server's request that cannot be put to any client."""
    if method == "ping":
        return {}
    message = f"{method} is not available: the request cannot be tied to one client."
    return RpcError(METHOD_NOT_FOUND, message)
