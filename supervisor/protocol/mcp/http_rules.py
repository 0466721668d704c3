"""The 2026 era's rules for HTTP: the headers that repeat parts of a request, and error statuses.

They come from `mcp.shared.inbound`, which the SDK may change in any release. It is the only such
part that we use, and no other module imports it.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from supervisor.protocol.mcp import constants
from supervisor.runtime import bulk
from supervisor.runtime.errors import RpcError
from supervisor.runtime.imports import import_alone
from supervisor.runtime.types import Json

if TYPE_CHECKING:
    from mcp.shared import inbound
else:
    # The module needs only `mcp_types`, while its package would load the whole SDK.
    inbound = import_alone("mcp.shared.inbound")


def check_version(version: str) -> None:
    """Raise `RpcError` unless `version` is one of the 2026 era that we speak."""
    _raise(inbound.unsupported_protocol_version_rejection(version))


def check_envelope(message: Json, headers: Mapping[str, str]) -> Any:
    """Return the client's capabilities. Raises `RpcError` if `_meta` or a header is wrong."""
    if twice := inbound.find_duplicated_routing_header(headers.items()):
        raise RpcError(constants.HEADER_MISMATCH, f"The header {twice} was sent more than once.")
    verdict = inbound.classify_inbound_request(message, headers=headers)
    if isinstance(verdict, inbound.InboundLadderRejection):
        raise RpcError(verdict.code, verdict.message, verdict.data)
    return verdict.client_capabilities


async def check_argument_headers(schema: Json, arguments: Json, headers: Mapping[str, str]) -> None:
    """Raise `RpcError` unless the headers repeat the arguments that `schema` wants repeated."""
    if bulk.is_within(arguments):
        arguments = await _with_repeated_parsed(schema, arguments)
    _raise(inbound.validate_mcp_param_headers(schema, arguments, headers))


async def routing_headers(method: str, params: Json, input_schema: Callable[[str], Json]) -> Json:
    """The headers for a request of ours. One of the 2025 era needs none."""
    version = params.get("_meta", {}).get(constants.PROTOCOL_VERSION_META_KEY)
    if version is None:
        return {}
    headers = {constants.MCP_PROTOCOL_VERSION_HEADER: version, constants.MCP_METHOD_HEADER: method}
    if method == "tools/call":
        headers[constants.MCP_NAME_HEADER] = inbound.encode_header_value(params["name"])
        schema = input_schema(params["name"])
        arguments = await _with_repeated_parsed(schema, params["arguments"])
        headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
    return headers


def header_fault(schema: Json) -> str | None:
    """Why a tool's arguments cannot be repeated in the headers that its schema asks for."""
    why = inbound.find_invalid_x_mcp_header(schema)
    return why and f"its schema has an invalid x-mcp-header: {why}"


def status_of(error: RpcError) -> int:
    return inbound.ERROR_CODE_HTTP_STATUS.get(error.code, 200)


async def _with_repeated_parsed(schema: Json, arguments: Json) -> Json:
    """A header may repeat a value from inside a large argument, which must then be parsed."""
    names = {path[0] for path in inbound.x_mcp_header_map(schema)} & arguments.keys()
    return arguments | {name: await bulk.expanded(arguments[name]) for name in names}


def _raise(rejection: inbound.InboundLadderRejection | None) -> None:
    if rejection is not None:
        raise RpcError(rejection.code, rejection.message, rejection.data)
