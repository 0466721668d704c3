"""Reading and answering one MCP request of either era, with no session."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from supervisor.names import VERSION
from supervisor.protocol import jsonrpc
from supervisor.protocol.jsonrpc import INTERNAL_ERROR, Notification, Request, Response
from supervisor.protocol.mcp import constants, http_rules, shapes
from supervisor.protocol.mcp.channel import Peer
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.types import Json

# A server has a capability if it handles the method beside it.
_CAPABILITIES = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resources": "resources/list",
    "logging": "logging/setLevel",
    "completions": "completion/complete",
}


@dataclass
class ClientRequest:
    id: jsonrpc.Id
    method: str
    params: Json
    version: str
    client: Peer  # Through this, the client can be told or asked something ahead of the answer.
    capabilities: Json  # Only a client of the 2026 era states these with each request.

    @property
    def modern(self) -> bool:
        return self.version not in constants.HANDSHAKE_PROTOCOL_VERSIONS


async def read_message(
    value: Any,
    headers: Mapping[str, str],
    client: Peer,
    input_schema: Callable[[str], Json | None],
) -> ClientRequest | Notification | Response:
    """Check a parsed body against its headers. Raises `RpcError`."""
    message = jsonrpc.from_client(value)
    version = headers.get(
        constants.MCP_PROTOCOL_VERSION_HEADER, constants.DEFAULT_NEGOTIATED_VERSION
    )
    modern = version not in constants.HANDSHAKE_PROTOCOL_VERSIONS
    if not isinstance(message, Request):
        if modern and isinstance(message, Notification):
            http_rules.check_version(version)
        return message
    capabilities = http_rules.check_envelope(value, headers) if modern else {}
    if modern and message.method == "tools/call":
        name, arguments = message.params.get("name"), message.params.get("arguments") or {}
        if isinstance(name, str) and isinstance(arguments, dict) and (schema := input_schema(name)):
            await http_rules.check_argument_headers(schema, arguments, headers)
    return ClientRequest(*message, version, client, capabilities)


R = TypeVar("R", bound=ClientRequest)
R_contra = TypeVar("R_contra", bound=ClientRequest, contravariant=True)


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
