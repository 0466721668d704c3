"""Carrying one call between a client and a server, in rounds and across protocol eras.

In the 2025 era a server asks its client for input in the middle of a call. In the 2026 era it ends
the call with `input_required`, and the client calls again with the answers.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from supervisor.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND
from supervisor.protocol.mcp.channel import OnSend, Peer
from supervisor.protocol.mcp.constants import (
    CLIENT_CAPABILITIES_META_KEY,
    LOG_LEVEL_META_KEY,
    LOGGING_LEVELS,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
)
from supervisor.protocol.mcp.kernel import ClientRequest
from supervisor.protocol.mcp.session import Session
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError
from supervisor.runtime.tasks import unobserved
from supervisor.runtime.types import Json

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
Send = Callable[[Json, Peer], Awaitable[Json]]
_NEEDS = {"sampling/createMessage": "sampling", "elicitation/create": "elicitation"}
_ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")
_MAX_ROUNDS = 20
_PARKED_SECONDS = 600.0
_MAX_PARKED = 100
_WIND_DOWN_SECONDS = 30.0
_PARKED_PREFIX = "supervisor:"


async def call_to_the_end(session: Session, params: Json, on_send: OnSend) -> Json:
    """Call a tool, and come back with the server's `requestState` for as long as it asks.

    The caller bounds the time. Raises `RpcError` or `CallFailed`.
    """
    result = await session.request("tools/call", params, on_send=on_send)
    pause = _FIRST_PAUSE_SECONDS
    while _is_unfinished(result):
        if result.get("inputRequests"):
            raise CallFailed("The tool stopped to ask for input, which the gateway cannot give.")
        if not isinstance(state := result.get("requestState"), str):
            raise CallFailed("The tool stopped, and did not say how to go on.")
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        # The call is on record as sent already, and `on_send` keeps a large result unparsed.
        continued = {**params, "requestState": state}
        result = await session.request("tools/call", continued, on_send=lambda: None)
    return result


def _is_unfinished(result: Json) -> bool:
    if "resultType" in result:
        return bool(result["resultType"] == "input_required")
    return "requestState" in result and not result.keys() & {"content", "structuredContent"}


async def old_client_new_agent(call: ClientRequest, send: Send) -> Json:
    """Put the agent's input requests to the client, and call again with its answers."""
    # Being stateless, we know neither the level nor the capabilities that the client once gave.
    meta = {**(call.params.get("_meta") or {}), LOG_LEVEL_META_KEY: "info"}
    answers: Json = {}
    for _ in range(_MAX_ROUNDS):
        try:
            result = await send({**call.params, **answers, "_meta": meta}, call.client)
        except RpcError as error:
            missing = error.code == MISSING_REQUIRED_CLIENT_CAPABILITY
            if (
                not missing
                or CLIENT_CAPABILITIES_META_KEY in meta
                or not isinstance(error.data, dict)
            ):
                raise
            # The agent did not start on it. A client that lacks this will refuse when it is asked.
            meta[CLIENT_CAPABILITIES_META_KEY] = error.data.get("requiredCapabilities", {})
            continue
        if result.get("resultType") != "input_required":
            return result
        answers = {"requestState": result["requestState"]} if "requestState" in result else {}
        answers["inputResponses"] = {
            key: await call.client.ask(request["method"], request.get("params") or {})
            for key, request in (result.get("inputRequests") or {}).items()
        }
    raise RpcError(INTERNAL_ERROR, f"The agent asked for input more than {_MAX_ROUNDS} times.")


class NewClientOldAgent:
    """While a client fetches the input that the agent asked for, the call is parked here."""

    def __init__(self) -> None:
        self._parked: dict[str, _OldCall] = {}

    async def carry(self, call: ClientRequest, send: Send) -> Json:
        state = call.params.get("requestState")
        if state is None:
            old = _OldCall(call, send)
        elif parked := self._parked.pop(state, None):
            old = parked
            old.resume(call)
        else:
            raise RpcError(INVALID_PARAMS, "That requestState is unknown, used or expired.")

        if (question := await old.next_question()) is None:
            return old.answer.result()
        if len(self._parked) >= _MAX_PARKED:
            self._abandon(next(iter(self._parked)))
        self._parked[state := _PARKED_PREFIX + secrets.token_urlsafe(16)] = old
        asyncio.get_running_loop().call_later(_PARKED_SECONDS, self._abandon, state)
        return {
            "resultType": "input_required",
            "inputRequests": {"input": question},
            "requestState": state,
        }

    def _abandon(self, state: str) -> None:
        if old := self._parked.pop(state, None):
            old.abandon()


class _OldCall:
    """The peer that a 2025-era agent sees, across all of a 2026-era client's rounds."""

    def __init__(self, call: ClientRequest, send: Send) -> None:
        self._call = call
        self._questions: asyncio.Queue[tuple[Json, asyncio.Future[Json]] | None] = asyncio.Queue()
        self._waiting: asyncio.Future[Json] | None = None
        self._abandoned = False
        self.answer = unobserved(asyncio.ensure_future(send(call.params, self)))
        self.answer.add_done_callback(lambda _: self._questions.put_nowait(None))

    def notify(self, method: str, params: Json) -> None:
        if method == "notifications/message":  # The 2026 era sends these only on request.
            wanted, level = self._call.params["_meta"].get(LOG_LEVEL_META_KEY), params.get("level")
            if (
                wanted not in LOGGING_LEVELS
                or level not in LOGGING_LEVELS[LOGGING_LEVELS.index(wanted) :]
            ):
                return
        self._call.client.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        if (
            _NEEDS.get(method) not in self._call.capabilities
            or self._call.method not in _ASKING_METHODS
        ):
            raise RpcError(METHOD_NOT_FOUND, f"The client does not support {method}.")
        if self._abandoned:
            raise RpcError(INTERNAL_ERROR, "The client has left.")
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._questions.put_nowait(({"method": method, "params": params}, reply))
        return await reply

    async def next_question(self) -> Json | None:
        """The agent's next request for input, or None once the call has its answer."""
        try:
            asked = await self._questions.get()
        except asyncio.CancelledError:
            self.answer.cancel()
            raise
        if asked is None:
            return None
        question, self._waiting = asked
        return question

    def abandon(self) -> None:
        """Refuse the agent's question, and give the call some time to end by itself.

        An agent need not answer a call that is cancelled. For a while it would then be unknown
        whose call the agent's next question belongs to.
        """
        self._abandoned = True
        if self._waiting and not self._waiting.done():
            self._waiting.set_exception(RpcError(INTERNAL_ERROR, "The client did not answer."))
        self.answer.get_loop().call_later(_WIND_DOWN_SECONDS, self.answer.cancel)

    def resume(self, call: ClientRequest) -> None:
        self._call = call
        response = (call.params.get("inputResponses") or {}).get("input")
        if self._waiting is None or self._waiting.done():
            return
        if response is None:
            self._waiting.set_exception(RpcError(INVALID_PARAMS, "The client sent no answer."))
        else:
            self._waiting.set_result(response)
