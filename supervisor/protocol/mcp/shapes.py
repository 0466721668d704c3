"""Holding requests and results to the shape that their version of MCP prescribes.

The shapes are the SDK's published models, and no other module imports those.
"""

import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from mcp_types import CallToolResult, RequestParams, methods
from pydantic import ValidationError

from supervisor.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from supervisor.protocol.mcp.constants import MODERN_PROTOCOL_VERSIONS
from supervisor.protocol.mcp.session import unmet_need
from supervisor.runtime import bulk, jsontext
from supervisor.runtime.bulk import Bulk
from supervisor.runtime.errors import RpcError
from supervisor.runtime.tasks import TimeSlice
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

_DO_NOT_CACHE = {"ttlMs": 0, "cacheScope": "private"}
_SLICE_ITEMS = 200


class Malformed(RpcError):
    """A request that the protocol does not allow, and that reached no handler."""


def is_standard(method: str) -> bool:
    """Whether some version of MCP defines `method`."""
    return method in methods.SPEC_CLIENT_METHODS


def unknown_method(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}", method)


def check_request(method: str, version: str, params: Json) -> None:
    """Raises `Malformed`, or `RpcError` for a method that only other versions have."""
    try:
        if is_standard(method):
            methods.validate_client_request(method, version, params)
        RequestParams.model_validate(params, by_name=False)
    except KeyError:
        raise unknown_method(method) from None
    except ValidationError as error:
        raise Malformed(INVALID_PARAMS, f"Wrong {method}: {explain(error)}") from None


async def shape_result(method: str, version: str, result: Json) -> Json:
    """Return `result` with the fields that `version` requires, and none that it does not know.

    Raises `RpcError` if it is not valid.
    """
    modern = version in MODERN_PROTOCOL_VERSIONS
    if modern and result.get("resultType") is None:
        result = {**result, "resultType": "complete"}
    kind = result.get("resultType")
    if method in methods.CACHEABLE_METHODS and kind != "input_required":
        result = {**_DO_NOT_CACHE, **result}
    from_extension = modern and isinstance(kind, str) and kind not in ("complete", "input_required")
    if from_extension or not is_standard(method):
        return result
    try:
        return await _in_slices(result, partial(methods.serialize_server_result, method, version))
    except ValidationError as error:
        message = f"The result of {method} is not valid MCP {version}: {explain(error)}"
        log.warning("%s", message)
        raise RpcError(INTERNAL_ERROR, message) from None


async def is_tool_result(result: Json) -> bool:
    try:
        CallToolResult.model_validate(shell := _shell(result), by_name=False)
        if _is_long(content := result.get("content")):
            async for blocks in _slices(content):
                CallToolResult.model_validate({**shell, "content": blocks}, by_name=False)
    except ValidationError:
        return False
    return True


async def usable_tools(tools: list[Any], version: str) -> list[Any]:
    """Leave out the tools that cannot be called, or that would cost a client the whole list."""
    usable, time_slice = [], TimeSlice()
    for tool in tools:
        await time_slice.maybe_yield()
        if why := _fault_of_tool(tool, version):
            name = tool.get("name") if isinstance(tool, dict) else None
            log.warning("the tool %.100r is left out of the list: %s", name, why)
        else:
            usable.append(tool)
    return usable


def explain(error: ValidationError) -> str:
    """The first few faults, without their values."""
    faults = (
        f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg'].lower()}"
        for fault in error.errors()[:3]
    )
    return "; ".join(faults) + "."


async def _in_slices(result: Json, shape: Callable[[Json], Json]) -> Json:
    """Apply `shape` to the result without its long fields, and then to each slice of those."""
    shaped = shape(shell := _shell(result))
    for name in shaped.keys() & result.keys():
        if not _is_long(value := result[name]):
            continue
        if name == "structuredContent":  # MCP says nothing of what is inside it.
            shaped[name] = value
        elif shell[name] == {}:
            shaped[name] = shape({**shell, name: await bulk.expanded(value)})[name]
        else:
            pieces = [
                jsontext.encode(shape({**shell, name: s})[name]) async for s in _slices(value)
            ]
            shaped[name] = Bulk(pieces, is_object=False)
    return shaped


def _shell(result: Json) -> Json:
    """The result with an empty value of the same kind in place of each long one."""
    long = {name: value for name, value in result.items() if _is_long(value)}
    return result | {n: v.empty() if isinstance(v, Bulk) else [] for n, v in long.items()}


def _is_long(value: Any) -> bool:
    return isinstance(value, Bulk) or (isinstance(value, list) and len(value) > _SLICE_ITEMS)


async def _slices(items: Any) -> AsyncIterator[list[Any]]:
    """A long list in short ones, each of them parsed in full. Other tasks run in between."""
    if isinstance(items, Bulk):
        async for piece in items.parsed_pieces():
            yield await bulk.expanded(piece)
        return
    time_slice = TimeSlice()
    for start in range(0, len(items), _SLICE_ITEMS):
        await time_slice.maybe_yield()
        yield items[start : start + _SLICE_ITEMS]


def _fault_of_tool(tool: Any, version: str) -> str | None:
    page = {"tools": [tool], "resultType": "complete", **_DO_NOT_CACHE}
    try:
        methods.validate_server_result("tools/list", version, page)
    except ValidationError as error:
        return explain(error)
    return unmet_need(tool)
