"""What an ACP agent sends unasked: session updates, and requests for its client."""

import asyncio
import re
from collections.abc import Mapping

from supervisor.agent.acp import requests
from supervisor.agent.acp.session import Session
from supervisor.agent.permissions import Permissions
from supervisor.journal.events import NOWHERE, Kind, notice
from supervisor.journal.service import Journal
from supervisor.protocol.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Notification,
    Outcome,
    Request,
    Response,
)
from supervisor.protocol.stdio import StdioConnection, Unreadable
from supervisor.runtime.errors import RpcError
from supervisor.runtime.rates import TokenBucket
from supervisor.runtime.types import Json

_REQUEST_ID = re.compile(
    rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(?:(\d{1,18})|"([\w-]+)")'
)
_SESSION_ID = re.compile(rb'"sessionId"\s*:\s*"([ !#-\[\]-~]*)"')
_MOST_OPEN_REQUESTS = 100  # For each session.
# Agents send these when a session opens, and they are no sign of work.
_HOUSEKEEPING = ("available_commands_update", "config_option_update", "current_mode_update")


class Inbound:
    """The handler of one launch's connection."""

    connection: StdioConnection

    def __init__(self, journal: Journal, permissions: Permissions) -> None:
        self.sessions: Mapping[str, Session] = {}
        self.active = False  # Set by each sign of work, and cleared by whoever asks.
        self._events = journal.log
        self._questions = journal.questions
        self._permissions = permissions
        self._answered = False
        self._complaints = TokenBucket(per_second=0.1, burst=20)

    def attach(self, connection: StdioConnection) -> None:
        self.connection = connection
        connection.keep_halves = True
        connection.limit_name = "acp_message"
        connection.on_answer = lambda ident: setattr(self, "_answered", True)

    async def receive(self, message: Request | Notification | Unreadable) -> None:
        if self._answered:
            # Whoever waited for that answer goes first, as it may open a session or end a turn.
            self._answered = False
            await asyncio.sleep(0)
        match message:
            case Notification("session/update", params):
                self._receive_update(params)
            case Notification("$/cancel_request", {"requestId": int() | str() as ident}):
                for session in self.sessions.values():
                    if task := session.requests.get(ident):
                        task.cancel("The agent took it back.")
            case Request():
                self._receive_request(message)
            case Unreadable(head, why):
                self._refuse(head, why)
        await self._events.room()

    def _receive_update(self, params: Json) -> None:
        session, update = self._session_of(params), params.get("update")
        if not (isinstance(update, dict) and isinstance(update.get("sessionUpdate"), str)):
            self._complain(session, "is an update without a `sessionUpdate`")
        elif session is not None:
            self.active |= not (session.replaying or update["sessionUpdate"] in _HOUSEKEEPING)
            session.receive(update)

    def _receive_request(self, request: Request) -> None:
        session = self._session_of(request.params)
        if request.method not in requests.CANCELLED:
            refusal: Outcome = RpcError(
                METHOD_NOT_FOUND, f"Method not found: {request.method[:99]}"
            )
        elif session is None:
            refusal = RpcError(INVALID_PARAMS, "The request names no open session.")
        elif request.id in session.requests or len(session.requests) >= _MOST_OPEN_REQUESTS:
            refusal = RpcError(INVALID_REQUEST, "Its id is in use, or too many requests are open.")
        elif session.cancelling:
            refusal = requests.CANCELLED[request.method]
        else:
            self._answer_later(session, request)
            return
        self.connection.send(Response(request.id, refusal))

    def _answer_later(self, session: Session, request: Request) -> None:
        params, origin = request.params, session.origin
        if request.method == requests.PERMISSION:
            named = params.get("toolCall")
            call = session.tool_calls.asked_about(named if isinstance(named, dict) else {})
            work = requests.answer_permission(
                call, params.get("options"), session, origin, self._permissions
            )
        else:
            expires = self._permissions.deadline()
            work = requests.answer_elicitation(params, origin, self._questions, expires)

        def respond(task: asyncio.Task[Json]) -> None:
            del session.requests[request.id]
            outcome: Outcome = requests.CANCELLED[request.method]
            try:
                if not task.cancelled():
                    outcome = task.result()
            except RpcError as error:
                outcome = error
            finally:
                self.connection.send(Response(request.id, outcome))

        session.requests[request.id] = task = asyncio.create_task(work)
        task.add_done_callback(respond)

    def _refuse(self, head: bytes, why: str) -> None:
        named = _SESSION_ID.search(head)
        self._complain(named and self.sessions.get(named[1].decode()), why)
        if found := _REQUEST_ID.match(head):
            ident = int(found[1]) if found[1] else found[2].decode()
            self.connection.send(Response(ident, RpcError(INVALID_REQUEST, f"The request {why}.")))

    def _complain(self, session: Session | None, why: str) -> None:
        if self._complaints.take():
            data = notice("unreadable", f"A message from the agent was skipped, as it {why}.")
            self._events.add(session.origin if session else NOWHERE, Kind.NOTICE, data)

    def _session_of(self, params: Json) -> Session | None:
        ident = params.get("sessionId")
        return self.sessions.get(ident) if isinstance(ident, str) else None
