"""Running a request through the SDK's server, which knows each era's messages and results."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, Protocol

import anyio
from mcp.server.caching import CacheHint
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import HandlerEntry, Server
from mcp.server.runner import serve_one
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RequestParams
from mcp_types.methods import CACHEABLE_METHODS, SPEC_CLIENT_METHODS
from pydantic import ValidationError

from supervisor.api.mcp.message import Call
from supervisor.api.mcp.tools import explain
from supervisor.names import VERSION
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.types import Json

Handler = Callable[[Call], Awaitable[Json]]

_GREETINGS = ("initialize", "server/discover")
_TRANSPORT = TransportContext(kind="streamable-http", can_send_request=False)


class Service(Protocol):
    """What an MCP server offers, in plain JSON and for any era."""

    name: str

    def handlers(self) -> Mapping[str, Handler]:
        """By method. The one under `*` gets the methods that MCP does not define."""

    async def greet(self, call: Call, greeting: Json) -> Json:
        """Complete the SDK's answer to `initialize` or `server/discover`."""

    def input_schema(self, tool: str) -> Json | None: ...


class Malformed(RpcError):
    """A request that the protocol does not allow, and that reached no handler."""


class _Server(Server[Any]):
    def get_request_handler(self, method: str) -> HandlerEntry[Any] | None:
        known = super().get_request_handler(method)
        return known or (
            None if method in SPEC_CLIENT_METHODS else super().get_request_handler("*")
        )


class Kernel:
    def __init__(self, service: Service) -> None:
        self._service = service
        hints: dict[Any, CacheHint] = {method: CacheHint() for method in CACHEABLE_METHODS}
        self._server = _Server(service.name, version=VERSION, cache_hints=hints)
        self._server.middleware.clear()  # tracing, which nobody here collects
        for method, handler in service.handlers().items():
            self._server.add_request_handler(method, RequestParams, _adapt(handler))

    async def answer(self, call: Call) -> Json:
        """Return the result, or raise `RpcError`."""
        connection = Connection.from_envelope(call.version, call.client_info, call.capabilities)
        try:
            result = await serve_one(
                self._server,
                _Context(call),
                call.method,
                call.params,
                connection=connection,
                lifespan_state={},
            )
        except ValidationError as error:
            raise Malformed(INVALID_PARAMS, f"Wrong {call.method}: {explain(error)}") from None
        except MCPError as error:
            raise RpcError(error.error.code, _reword(call, error), error.error.data) from None
        except RpcError:
            raise
        except SupervisorError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        return await self._service.greet(call, result) if call.method in _GREETINGS else result


def _reword(call: Call, error: MCPError) -> str:
    if error.error.code == METHOD_NOT_FOUND:
        return f"Method not found: {call.method[:100]}"
    if isinstance(cause := error.__context__, ValidationError):
        return f"The result of {call.method} is not valid MCP {call.version}: {explain(cause)}"
    return error.error.message


def _adapt(handler: Handler) -> Callable[[ServerRequestContext[Any], Any], Awaitable[Json]]:
    async def handle(context: ServerRequestContext[Any], params: Any) -> Json:
        call = context.request
        assert isinstance(call, Call)
        result = await handler(call)
        return {"resultType": "complete", **result} if call.modern else result

    return handle


class _Context:
    """The SDK's view of one stateless exchange. Handlers use the `Call` in it, and no more."""

    transport = _TRANSPORT
    can_send_request = False
    progress_token = None

    def __init__(self, call: Call) -> None:
        self.request_id = call.id
        self.message_metadata = ServerMessageMetadata(request_context=call)
        self.cancel_requested = anyio.Event()

    async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> NoReturn:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Any, opts: Any = None) -> NoReturn:
        raise NoBackChannelError(method)

    async def progress(self, progress: float, total: Any = None, message: Any = None) -> NoReturn:
        raise NoBackChannelError("notifications/progress")
