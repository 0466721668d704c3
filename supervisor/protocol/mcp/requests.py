"""Reading what a client has posted as one MCP request, in either protocol era."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from supervisor.protocol import jsonrpc
from supervisor.protocol.jsonrpc import Notification, Request, Response
from supervisor.protocol.mcp import constants, http_rules
from supervisor.protocol.mcp.channel import Peer
from supervisor.runtime.types import Json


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
