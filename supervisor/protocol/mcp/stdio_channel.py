"""JSON-RPC over a child's stdio, shared by many callers who never see each other's answers."""

import asyncio
import contextlib
import itertools
import json
import logging
import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types import INTERNAL_ERROR, METHOD_NOT_FOUND
from pydantic_core import from_json, to_json

from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.lines import EDGE, Overlong
from supervisor.runtime.process import Process
from supervisor.runtime.textfile import whole_characters
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

Notify = Callable[[str, Json], None]

# The id of an answer that cannot be parsed stands before its result, or at its very end.
_LEADING_ID = re.compile(
    rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"m)'
)
_TRAILING_ID = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')
_CANCELLED_SECONDS = 30.0


class CallFailed(SupervisorError):
    """A request got no usable answer: the child died, or what it sent cannot be read."""


class Peer(Protocol):
    """The client that a request is made for."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, method: str, params: Json) -> Json:
        """Raises `RpcError`."""


class _Call(NamedTuple):
    answer: asyncio.Future[Json]
    peer: Peer | None
    progress_token: Any
    questions: list[asyncio.Task[None]]


class StdioChannel:
    """Gives each request an id of our own, since callers reuse theirs.

    A child's log lines and requests name no call. They go to a client only if no other client's
    call can be their cause.
    """

    def __init__(
        self, launch: Launch, result_limit: int, on_notification: Notify, history: deque[str]
    ) -> None:
        self.process = Process(launch, result_limit, self._on_line, history)
        self.failure: str | None = None
        self._launch = launch
        self._result_limit = result_limit
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._causes: set[int] = set()  # the clients' calls that the child may be working on

    async def request(self, method: str, params: Json, peer: Peer | None = None) -> Json:
        """Return the result, or raise `RpcError` or `CallFailed`."""
        await self.process.writable()
        if self.failure:
            raise CallFailed(self.failure)
        ident, loop = next(self._ids), asyncio.get_running_loop()
        token = params.get("_meta", {}).get("progressToken")
        if token is not None:
            params = {**params, "_meta": {**params["_meta"], "progressToken": ident}}
        self._calls[ident] = call = _Call(loop.create_future(), peer, token, [])
        if peer and method != "subscriptions/listen":
            self._causes.add(ident)
        try:
            self._send({"id": ident, "method": method, "params": params})
            return await call.answer
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self.notify("notifications/cancelled", {"requestId": ident})
            # The child need not confirm that, and may go on for a while.
            loop.call_later(_CANCELLED_SECONDS, self._causes.discard, ident)
            raise
        finally:
            for question in self._calls.pop(ident).questions:
                question.cancel()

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
            message = _parse(line)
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
        self._causes.discard(ident)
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
        meta = params.get("_meta")
        if "id" in message:
            self._pass_question(message["id"], method, params)
        elif method == "notifications/progress":
            call = self._call_with(params.get("progressToken"))
            if call and call.peer and call.progress_token is not None:
                call.peer.notify(method, {**params, "progressToken": call.progress_token})
        elif method == "notifications/message":
            if (call := self._sole_cause()) and call.peer:
                call.peer.notify(method, params)
        elif (
            isinstance(meta, dict)
            and (call := self._call_with(meta.get(SUBSCRIPTION_ID_META_KEY)))
            and call.peer
        ):
            call.peer.notify(method, params)
        else:
            self._on_notification(method, params)

    def _pass_question(self, ident: Any, method: str, params: Json) -> None:
        async def ask(peer: Peer) -> None:
            answer: Json = {"error": {"code": INTERNAL_ERROR, "message": "The call has ended."}}
            try:
                answer = {"result": await peer.ask(method, params)}
            except RpcError as error:
                answer = {"error": {"code": error.code, "message": str(error)}}
            finally:
                self._send({"id": ident, **answer})

        if method != "ping" and (call := self._sole_cause()) and call.peer:
            call.questions.append(asyncio.create_task(ask(call.peer)))
        else:
            self._send({"id": ident, **unanswerable(method)})

    def _call_with(self, ident: Any) -> _Call | None:
        return self._calls.get(ident) if type(ident) is int else None

    def _sole_cause(self) -> _Call | None:
        return self._calls.get(min(self._causes)) if len(self._causes) == 1 else None


def _parse(line: bytes) -> Any:
    try:
        return from_json(line)
    except ValueError:
        with contextlib.suppress(ValueError, RecursionError):
            return from_json(
                whole_characters(json.dumps(json.loads(line.decode()), ensure_ascii=False))
            )
        raise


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
