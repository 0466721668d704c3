"""JSON-RPC over a child's stdio, shared by many callers who never see each other's answers."""

import asyncio
import itertools
import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from mcp_types import INTERNAL_ERROR, METHOD_NOT_FOUND
from pydantic_core import from_json, to_json

from supervisor.child.launch import Launch
from supervisor.child.lines import EDGE, Overlong
from supervisor.child.process import Process
from supervisor.contract import Json
from supervisor.errors import RpcError, SupervisorError

log = logging.getLogger(__name__)

Notify = Callable[[str, Json], None]

# The id of an answer that cannot be parsed stands before its result, or at its very end.
_LEADING_ID = re.compile(
    rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"m)'
)
_TRAILING_ID = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


class CallFailed(SupervisorError):
    """A request got no usable answer: the child died, or what it sent cannot be read."""


class _Call(NamedTuple):
    answer: asyncio.Future[Json]
    notify: Notify | None
    progress_token: Any


class StdioChannel:
    """Gives each request an id of our own, since callers reuse theirs."""

    def __init__(self, launch: Launch, result_limit: int, on_notification: Notify) -> None:
        self.process = Process(launch, result_limit, self._on_line)
        self._launch = launch
        self._result_limit = result_limit
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self.failure: str | None = None

    async def request(self, method: str, params: Json, notify: Notify | None = None) -> Json:
        """Return the result, or raise `RpcError` or `CallFailed`. `notify` hears of progress."""
        await self.process.writable()
        if self.failure:
            raise CallFailed(self.failure)
        ident = next(self._ids)
        token = params.get("_meta", {}).get("progressToken")
        if token is not None:
            params = {**params, "_meta": {**params["_meta"], "progressToken": ident}}
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._calls[ident] = _Call(answer, notify, token)
        try:
            self._send({"id": ident, "method": method, "params": params})
            return await answer
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self.notify("notifications/cancelled", {"requestId": ident})
            raise
        finally:
            del self._calls[ident]

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def fail(self, reason: str) -> None:
        """Fail every open request, and every later one."""
        self.failure = self.failure or reason
        for ident in self._calls:
            self._settle(ident, CallFailed(self.failure))

    def _send(self, message: Json) -> None:
        self.process.write(to_json({"jsonrpc": "2.0", **message}) + b"\n")

    def _on_line(self, line: bytes | Overlong) -> None:
        if isinstance(line, Overlong):
            self._discard(*line, f"is over {self._result_limit} bytes ([limits] mcp_result)")
            return
        if not line.strip():
            return
        try:
            message = from_json(line)
        except ValueError as error:
            self._discard(line[:EDGE], line[-EDGE:], f"is not JSON ({error})")
            return
        if isinstance(message, dict) and isinstance(message.get("method"), str):
            self._on_request(message)
        elif isinstance(message, dict) and type(message.get("id")) is int:
            self._settle(message["id"], outcome_of(message, self._launch.name))
        else:
            self._discard(line[:EDGE], b"", "is not JSON-RPC")

    def _settle(self, ident: int, outcome: Json | Exception) -> None:
        call = self._calls.get(ident)
        if call is None or call.answer.done():
            return
        if isinstance(outcome, Exception):
            call.answer.set_exception(outcome)
        else:
            call.answer.set_result(outcome)

    def _discard(self, head: bytes, tail: bytes, why: str) -> None:
        name = self._launch.name
        start = self._launch.redact(head.decode(errors="replace"))[:120]
        log.warning("%s: skipped a line on stdout that %s: %s", name, why, start)
        if b'"method"' not in head[:40] and (
            found := _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
        ):
            self._settle(int(found[1]), CallFailed(f"The answer of the {name} {why}."))

    def _on_request(self, message: Json) -> None:
        method, params = message["method"], message.get("params")
        if not isinstance(params, dict):
            params = {}
        if "id" in message:
            self._send({"id": message["id"], **unanswerable(method)})
        elif method == "notifications/progress":
            token = params.get("progressToken")
            call = self._calls.get(token) if type(token) is int else None
            if call and call.notify and call.progress_token is not None:
                call.notify(method, {**params, "progressToken": call.progress_token})
        else:
            self._on_notification(method, params)


def outcome_of(message: Json, sender: str) -> Json | RpcError:
    match message:
        case {"result": dict(result)}:
            return result
        case {"error": {"code": int(code), "message": str(text), **rest}}:
            return RpcError(code, text, rest.get("data"))
    return RpcError(INTERNAL_ERROR, f"The {sender} sent a malformed answer.")


def unanswerable(method: str) -> Json:
    """Our answer to a server's own request."""
    if method == "ping":
        return {"result": {}}
    message = f"{method} is not available: the request cannot be tied to one client."
    return {"error": {"code": METHOD_NOT_FOUND, "message": message}}
