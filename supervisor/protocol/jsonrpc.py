"""JSON-RPC 2.0's messages, to and from parsed JSON. `wire` takes them to and from bytes."""

from typing import Any, NamedTuple

from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

_EXAMPLE = '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'

Id = int | str
Outcome = Json | RpcError


class Request(NamedTuple):
    id: Id
    method: str
    params: Json


class Notification(NamedTuple):
    method: str
    params: Json


class Response(NamedTuple):
    id: Id | None  # None if the request's own could not be read.
    outcome: Outcome


Message = Request | Notification | Response


def from_value(value: Any) -> Message:
    """Read parsed JSON as a message, and overlook what does no harm. Raises `RpcError`."""
    if isinstance(value, dict):
        ident, method, params = id_of(value), value.get("method"), value.get("params")
        if isinstance(method, str):
            params = params if isinstance(params, dict) else {}
            return Notification(method, params) if ident is None else Request(ident, method, params)
        if ident is not None or "error" in value:
            return Response(ident, _outcome(value))
    raise RpcError(INVALID_REQUEST, "is not JSON-RPC")


def from_client(value: Any) -> Message:
    """Read parsed JSON strictly. Raises `RpcError`, in words that help to mend the request."""
    if not isinstance(value, dict):
        raise RpcError(INVALID_REQUEST, f"Send one JSON-RPC object per POST, like {_EXAMPLE}.")
    if value.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, f'The message lacks "jsonrpc": "2.0". Try {_EXAMPLE}.')
    if value.get("method") is None and ("result" in value or "error" in value):
        return Response(id_of(value), _outcome(value))
    if not isinstance(value.get("method"), str):
        raise RpcError(INVALID_REQUEST, f'The message names no "method". Try {_EXAMPLE}.')
    if not isinstance(value.get("params"), dict | None):
        raise RpcError(INVALID_REQUEST, 'The "params" must be an object.')
    if "id" in value and id_of(value) is None:
        raise RpcError(INVALID_REQUEST, 'The "id" must be a string or an integer.')
    return from_value(value)


def id_of(value: Any) -> Id | None:
    ident = value.get("id") if isinstance(value, dict) else None
    return ident if type(ident) in (int, str) else None


def as_value(message: Message) -> Json:
    return {"jsonrpc": "2.0", **_fields(message)}


def _fields(message: Message) -> Json:
    if not isinstance(message, Response):
        return message._asdict()
    ident, outcome = message
    if not isinstance(outcome, RpcError):
        return {"id": ident, "result": outcome}
    data = {} if outcome.data is None else {"data": outcome.data}
    return {"id": ident, "error": {"code": outcome.code, "message": str(outcome), **data}}


def _outcome(value: Json) -> Outcome:
    match value:
        case {"result": dict(result)}:
            return result
        case {"error": {"code": int(code), "message": str(text), **rest}}:
            return RpcError(code, text, rest.get("data"))
        case {"result": None} if "error" not in value:  # Some ACP agents answer so, for nothing.
            return {}
    return RpcError(INTERNAL_ERROR, "The answer is malformed: it has no result and no error.")
