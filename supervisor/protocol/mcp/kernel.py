"""Answering one MCP request of either era, with no session: check, handle, and shape the result."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, Protocol, TypeVar

from supervisor.names import VERSION
from supervisor.protocol.jsonrpc import INTERNAL_ERROR
from supervisor.protocol.mcp import constants, shapes
from supervisor.protocol.mcp.requests import ClientRequest
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.types import Json

R = TypeVar("R", bound=ClientRequest)
R_contra = TypeVar("R_contra", bound=ClientRequest, contravariant=True)

# A server has a capability if it handles the method beside it.
_CAPABILITIES = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "logging": "logging/setLevel",
    "completions": "completion/complete",
}


class Service(Protocol[R_contra]):
    """What an MCP server offers, in plain JSON and for any era."""

    name: str

    def handlers(self) -> Mapping[str, Callable[[R_contra], Awaitable[Json]]]:
        """The handler of each method. The one under `*` gets those that MCP does not define."""

    async def greet(self, call: R_contra, greeting: Json) -> Json:
        """Complete the kernel's answer to `initialize` or `server/discover`."""

    def input_schema(self, tool: str) -> Json | None: ...


class Kernel(Generic[R]):
    def __init__(self, service: Service[R]) -> None:
        self._service = service
        self._identity = {"name": service.name, "version": VERSION}
        self._handlers: dict[str, Callable[[R], Awaitable[Json]]] = {
            "initialize": self._initialize,
            "server/discover": self._discover,
            "ping": _pong,
            **service.handlers(),
        }

    async def answer(self, call: R) -> Json:
        """Return the result, or raise `RpcError`."""
        method = call.method
        shapes.check_request(method, call.version, call.params)
        handler = self._handlers.get(method if shapes.is_standard(method) else "*")
        if handler is None:
            raise shapes.unknown_method(method)
        try:
            result = await shapes.shape_result(method, call.version, await handler(call))
        except RpcError:
            raise
        except SupervisorError as error:
            raise RpcError(INTERNAL_ERROR, str(error)) from None
        if call.modern and isinstance(meta := result.get("_meta") or {}, dict):
            result = {**result, "_meta": {**meta, constants.SERVER_INFO_META_KEY: self._identity}}
        if method in ("initialize", "server/discover"):
            return await self._service.greet(call, result)
        return result

    async def _initialize(self, call: R) -> Json:
        version = call.params["protocolVersion"]
        if version not in constants.HANDSHAKE_PROTOCOL_VERSIONS:
            version = constants.LATEST_HANDSHAKE_VERSION
        capabilities = self._capabilities(notifies=False)
        return {
            "protocolVersion": version,
            "capabilities": capabilities,
            "serverInfo": self._identity,
        }

    async def _discover(self, call: R) -> Json:
        return {
            "supportedVersions": list(constants.MODERN_PROTOCOL_VERSIONS),
            "capabilities": self._capabilities(notifies="subscriptions/listen" in self._handlers),
        }

    def _capabilities(self, *, notifies: bool) -> Json:
        details = {
            "tools": {"listChanged": notifies},
            "prompts": {"listChanged": notifies},
            "resources": {"listChanged": notifies, "subscribe": notifies},
        }
        served = (name for name, method in _CAPABILITIES.items() if method in self._handlers)
        return {name: details.get(name, {}) for name in served}


async def _pong(call: ClientRequest) -> Json:
    return {}
