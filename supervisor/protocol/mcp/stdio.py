"""MCP over a child's stdio, shared by many callers who never see each other's messages."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from supervisor.protocol.jsonrpc import INTERNAL_ERROR, Id, Notification, Outcome, Request, Response
from supervisor.protocol.mcp import payloads
from supervisor.protocol.mcp.channel import Notify, OnSend, Peer, answer_without_client
from supervisor.protocol.mcp.constants import SUBSCRIPTION_ID_META_KEY
from supervisor.protocol.mcp.session import Session, open_session
from supervisor.protocol.stdio import CallFailed, StdioConnection, Unreadable, connect
from supervisor.runtime.errors import Failure, RpcError
from supervisor.runtime.launch import Launch
from supervisor.runtime.tasks import stop
from supervisor.runtime.types import Json

_CANCELLED_SECONDS = 30.0
log = logging.getLogger(__name__)


class _Call(NamedTuple):
    peer: Peer | None
    progress_token: Any
    questions: dict[Id, asyncio.Task[None]]  # These are the child's open requests, by id.


class StdioChannel:
    """Gives each request an id of our own, since callers reuse theirs.

    A child's log lines and requests name no call. They go to a client only if no other client's
    call can be their cause. A call that waits for its client's answer is taken to ask no more.
    """

    _connection: StdioConnection

    def __init__(self, on_notification: Notify) -> None:
        self._on_notification = on_notification
        self._calls: dict[int, _Call] = {}
        self._causes: set[int] = set()  # The child may be working on these clients' calls.

    def attach(self, connection: StdioConnection) -> None:
        """Use `connection`, whose handler is `receive`."""
        self._connection = connection
        connection.unpack = payloads.unpack
        connection.on_answer = self._causes.discard

    async def request(
        self, method: str, params: Json, peer: Peer | None = None, on_send: OnSend | None = None
    ) -> Json:
        """Return the result, or raise `RpcError` or `CallFailed`."""
        await self._connection.process.stdin.drain()
        with self._connection.expecting() as (ident, answer):
            token = params.get("_meta", {}).get("progressToken")
            if token is not None:
                params = {**params, "_meta": {**params["_meta"], "progressToken": ident}}
            self._calls[ident] = _Call(peer, token, {})
            if peer and method != "subscriptions/listen":
                self._causes.add(ident)
            try:
                if on_send:
                    on_send()
                self._connection.send(Request(ident, method, params))
                return await answer
            except RpcError as error:
                if peer is None:  # We asked for ourselves, so it may reach the log or /status.
                    error.args = (self._connection.process.launch.redactor.text(str(error)),)
                raise
            except asyncio.CancelledError:
                if method not in ("initialize", "server/discover"):
                    self.notify("notifications/cancelled", {"requestId": ident})
                # The child need not confirm that, and may go on for a while.
                answer.get_loop().call_later(_CANCELLED_SECONDS, self._causes.discard, ident)
                raise
            finally:
                for question in list(self._calls.pop(ident).questions.values()):
                    question.cancel()

    def notify(self, method: str, params: Json) -> None:
        self._connection.send(Notification(method, params))

    async def ended(self) -> Failure:
        return await self._connection.ended()

    async def receive(self, message: Request | Notification | Unreadable) -> None:
        if isinstance(message, Request):
            self._pass_question(message)
        elif isinstance(message, Notification):
            self._pass_notification(*message)

    def _pass_notification(self, method: str, params: Json) -> None:
        meta = params.get("_meta")
        if method == "notifications/progress":
            call = self._call_with(params.get("progressToken"))
            if call and call.peer and call.progress_token is not None:
                call.peer.notify(method, {**params, "progressToken": call.progress_token})
        elif method == "notifications/cancelled":
            self._withdraw_question(params.get("requestId"))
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

    def _pass_question(self, request: Request) -> None:
        call = self._asker() if request.method != "ping" else None
        if call is None or call.peer is None:
            self._connection.send(Response(request.id, answer_without_client(request.method)))
            return

        async def ask(peer: Peer) -> None:
            outcome: Outcome = RpcError(INTERNAL_ERROR, "The call has ended.")
            try:
                outcome = await peer.ask(request.method, request.params)
            except RpcError as error:
                outcome = error
            finally:
                if call.questions.pop(request.id, None):
                    self._connection.send(Response(request.id, outcome))

        call.questions[request.id] = asyncio.create_task(ask(call.peer))

    def _withdraw_question(self, ident: Any) -> None:
        for call in self._calls.values() if isinstance(ident, int | str) else ():
            if question := call.questions.pop(ident, None):
                question.cancel()

    def _asker(self) -> _Call | None:
        """The one call that a request of the child's can stem from, if there is just one."""
        calls = [self._calls.get(ident) for ident in self._causes]
        working = [call for call in calls if call is None or not call.questions]
        return working[0] if len(working) == 1 else self._sole_cause()

    def _call_with(self, ident: Any) -> _Call | None:
        return self._calls.get(ident) if type(ident) is int else None

    def _sole_cause(self) -> _Call | None:
        return self._calls.get(min(self._causes)) if len(self._causes) == 1 else None


class StdioStarter:
    """`prepare` runs before each session is handed out.

    With `probe`, a server is first greeted in the 2026 era. `offers` are the client capabilities
    that a 2025-era server is told of.
    """

    def __init__(
        self,
        prepare: Callable[[Session], Awaitable[None]] | None = None,
        on_notification: Notify = lambda method, params: None,
        *,
        start_timeout: float,
        result_limit: int,
        probe: bool = True,
        offers: Json | None = None,
    ) -> None:
        self.pid: int | None = None  # It is set even before the process has been greeted.
        self._prepare = prepare
        self._on_notification = on_notification
        self._start_timeout = start_timeout
        self._result_limit = result_limit
        self._probe = self._may_probe = probe
        self._offers = offers

    async def start(self, stack: AsyncExitStack, launch: Launch, history: deque[str]) -> Session:
        """Raises `SpawnFailed` or `Failure`."""
        channel = StdioChannel(self._on_notification)
        connection = await stack.enter_async_context(
            connect(launch, channel.receive, line_limit=self._result_limit, history=history)
        )
        channel.attach(connection)
        self.pid = connection.process.pid
        stack.callback(setattr, self, "pid", None)
        try:
            async with asyncio.timeout(self._start_timeout):
                session = await self._greet(channel)
        except (CallFailed, RpcError, TimeoutError) as error:
            raise await self._explain(connection, error) from None
        if connection.failure:  # It died while it was being prepared.
            raise await connection.exit()
        stack.callback(session.closed.set)
        stack.push_async_callback(stop, asyncio.create_task(session.listen()))
        log.info("%s is ready, with pid %d", launch.name, self.pid)
        return session

    async def _greet(self, channel: StdioChannel) -> Session:
        probe = self._probe
        self._probe = self._may_probe and not probe  # If this greeting fails, the other is tried.
        session = await open_session(channel, probe=probe, offers=self._offers)
        self._probe = probe
        if self._prepare:
            await self._prepare(session)
        return session

    async def _explain(self, connection: StdioConnection, error: Exception) -> Failure:
        launch = connection.process.launch
        if connection.failure:
            return await connection.exit()
        if isinstance(error, TimeoutError):
            return connection.explained(
                f"The {launch.name} did not answer in {self._start_timeout:g} s (`start_timeout`). "
                f"Is {launch.command[0]!r} an MCP server on stdio?"
            )
        return connection.explained(f"The {launch.name} refused the MCP handshake.", str(error))
