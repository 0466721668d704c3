"""Reading a POST's body as one MCP message, in either protocol era."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcp.shared import inbound
from mcp_types import (
    DEFAULT_NEGOTIATED_VERSION,
    HEADER_MISMATCH,
    INVALID_REQUEST,
    PARSE_ERROR,
)
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers

from supervisor.door.access.principal import Principal
from supervisor.door.caller import Caller
from supervisor.protocol.jsonrpc import id_of
from supervisor.protocol.mcp.channel import Peer
from supervisor.runtime import jsontext
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

_EXAMPLE = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'


@dataclass
class Call:
    """A client's request."""

    id: int | str
    method: str
    params: Json
    version: str
    caller: Caller
    principal: Principal
    client: Peer  # reaches it ahead of the answer
    client_info: Any = None
    capabilities: Json = field(default_factory=dict)

    @property
    def modern(self) -> bool:
        return self.version not in HANDSHAKE_PROTOCOL_VERSIONS


def parse(body: bytes, depth: int) -> Json:
    """Return a JSON-RPC message, or raise `RpcError`."""
    try:
        message = jsontext.parse(body, depth)
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"Cannot read the body as JSON: {error}.") from None
    if not isinstance(message, dict):
        raise RpcError(INVALID_REQUEST, f"Send one JSON-RPC object per POST, like {_EXAMPLE}.")
    return message


def read_call(
    message: Json,
    headers: Headers,
    caller: Caller,
    principal: Principal,
    client: Peer,
    input_schema: Callable[[str], Json | None],
) -> Call | None:
    """Return the request in `message`, or None if it wants no answer. Raises `RpcError`."""
    method, params, ident = message.get("method"), message.get("params"), id_of(message)
    if message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, f'The message lacks "jsonrpc": "2.0". Try {_EXAMPLE}.')
    if method is None and ("result" in message or "error" in message):
        return None
    if not isinstance(method, str):
        raise RpcError(INVALID_REQUEST, f'The message names no "method". Try {_EXAMPLE}.')
    if not isinstance(params, dict | None):
        raise RpcError(INVALID_REQUEST, 'The "params" must be an object.')

    version = headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, DEFAULT_NEGOTIATED_VERSION)
    modern = version not in HANDSHAKE_PROTOCOL_VERSIONS
    if "id" not in message:
        _raise(inbound.unsupported_protocol_version_rejection(version) if modern else None)
        return None
    if ident is None:
        raise RpcError(INVALID_REQUEST, 'The "id" must be a string or an integer.')
    call = Call(ident, method, params or {}, version, caller, principal, client)
    if modern:
        _check_envelope(call, message, headers)
        if method == "tools/call":
            _check_argument_headers(call, headers, input_schema)
    return call


def _check_envelope(call: Call, message: Json, headers: Headers) -> None:
    if twice := inbound.find_duplicated_routing_header(headers.items()):
        raise RpcError(HEADER_MISMATCH, f"The header {twice} was sent more than once.")
    verdict = inbound.classify_inbound_request(message, headers=headers)
    if isinstance(verdict, inbound.InboundLadderRejection):
        _raise(verdict)
    else:
        call.client_info, call.capabilities = verdict.client_info, verdict.client_capabilities


def _check_argument_headers(
    call: Call, headers: Headers, input_schema: Callable[[str], Json | None]
) -> None:
    name, arguments = call.params.get("name"), call.params.get("arguments") or {}
    if isinstance(name, str) and isinstance(arguments, dict) and (schema := input_schema(name)):
        _raise(inbound.validate_mcp_param_headers(schema, arguments, headers))


def _raise(rejection: inbound.InboundLadderRejection | None) -> None:
    if rejection is not None:
        raise RpcError(rejection.code, rejection.message, rejection.data)
