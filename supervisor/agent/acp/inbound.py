"""What an ACP agent sends unasked: updates, and requests for permission or for the user's input."""

import asyncio
import re
import time
from typing import Any

from supervisor.agent.acp.session import Session
from supervisor.agent.acp.tool_calls import describe
from supervisor.agent.permissions import Permissions
from supervisor.agent.presets import Preset, mcp_server_of
from supervisor.agent.run import Watcher
from supervisor.journal import forms
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.questions import ALLOW, ALLOW_OR_DENY, DENY, Question, Questions
from supervisor.journal.service import Journal
from supervisor.names import GATEWAY_SERVER
from supervisor.protocol.acp import CutCharacters, objects_in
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
from supervisor.runtime.tasks import TokenBucket
from supervisor.runtime.types import Json

PERMISSION = "session/request_permission"
ELICITATION = "elicitation/create"
# What the agent is told of a request whose turn was cancelled.
CANCELLED: dict[str, Json] = {
    PERMISSION: {"outcome": {"outcome": "cancelled"}},
    ELICITATION: {"action": "cancel"},
}
_TITLE_CHARACTERS = 300
_MAX_OPTIONS = 10
_REQUEST_ID = re.compile(
    rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(?:(\d{1,18})|"([\w-]+)")'
)
_MAX_OPEN_REQUESTS = 100
# Agents send these when a session opens, and they are no sign of work.
_HOUSEKEEPING = ("available_commands_update", "config_option_update", "current_mode_update")


async def answer_permission(
    tool_call: Json,
    offered: Any,
    session: Session,
    origin: Origin,
    permissions: Permissions,
    preset: Preset | None,
) -> Json:
    """`tool_call` is all that the agent has said of the call, in updates and in the request."""
    options = our_options(offered)
    if mcp_server_of(tool_call) == GATEWAY_SERVER and _kind(options.get(ALLOW)) == "allow_once":
        chosen = ALLOW  # The gateway judges its own tools.
    else:
        title = str(tool_call.get("title") or "Use a tool")[:_TITLE_CHARACTERS]
        is_a_plan = tool_call.get("kind") == "switch_mode"
        labels = ALLOW_OR_DENY | {ident: _label(ident, options, is_a_plan) for ident in options}
        watcher = session.watcher
        with watcher.waiting(tool_call):
            detail = await asyncio.to_thread(describe, tool_call)
            await watcher.catch_up()
            answer = await permissions.decide(title, detail, origin, labels, is_a_plan=is_a_plan)
            await watcher.catch_up()
        if answer.state == "allowed":
            watcher.allow(tool_call)
        chosen = answer.option or DENY
        session.was_denied |= answer.state != "allowed"
    if chosen not in options:
        return CANCELLED[PERMISSION]
    if preset and _kind(options[chosen]) == "allow_always":
        name = str(options[chosen].get("name"))
        implied = preset.mode_of_option.items() if tool_call.get("kind") == "edit" else ()
        session.doubt_mode(next((mode for start, mode in implied if name.startswith(start)), None))
    return {"outcome": {"outcome": "selected", "optionId": options[chosen]["optionId"]}}


async def answer_elicitation(
    params: Json, watcher: Watcher, origin: Origin, questions: Questions, expires: float
) -> Json:
    schema = params.get("requestedSchema")
    if params.get("mode", "form") != "form" or not isinstance(schema, dict):
        raise RpcError(INVALID_PARAMS, "Only an elicitation with a form can be put to the user.")
    message = str(params.get("message") or "The agent has a question.")
    title = message.partition("\n")[0][:_TITLE_CHARACTERS]
    detail = "\n".join([message, *forms.describe(schema)])
    with watcher.waiting(None):
        await watcher.catch_up()
        answer = await questions.ask(
            Question("input", title, detail, expires, forms.options(schema), origin, schema)
        )
        await watcher.catch_up()
    if answer.content is None:
        return {"action": "cancel" if answer.state == "closed" else "decline"}
    return {"action": "accept", "content": answer.content}


def our_options(offered: Any) -> dict[str, Json]:
    """The agent's options by our ids. `allow` and `deny` hold for this once, if they can."""
    named = [option for option in objects_in(offered) if isinstance(option.get("optionId"), str)]
    valid = named[:_MAX_OPTIONS]
    options: dict[str, Json] = {}
    for once, lasting, prefix in ((ALLOW, "always", "allow_"), (DENY, "never", "reject_")):
        single = [option for option in valid if _kind(option) == f"{prefix}once"]
        others = [option for option in valid if _kind(option) == f"{prefix}always"]
        if others and not single:
            single.append(others.pop(0))
        for name, group in ((once, single), (lasting, others)):
            options |= {f"{name}-{n}" if n > 1 else name: each for n, each in enumerate(group, 1)}
    return options


def _kind(option: Json | None) -> Any:
    return option and option.get("kind")


def _label(ident: str, options: dict[str, Json], is_a_plan: bool) -> str:
    """Only where there is no choice among them are our own words as good as the agent's."""
    option = options[ident]
    is_plain = ident in ALLOW_OR_DENY and f"{ident}-2" not in options and not is_a_plan
    if is_plain and _kind(option) in ("allow_once", "reject_once"):
        return ALLOW_OR_DENY[ident]
    return str(option.get("name") or ident)[:_TITLE_CHARACTERS]


class Inbound:
    """The handler of one process's connection."""

    connection: StdioConnection

    def __init__(
        self, conversation: str, journal: Journal, permissions: Permissions, preset: Preset | None
    ) -> None:
        self.session: Session | None = None
        self.active_at = time.monotonic()  # When it last gave a sign of work.
        self._conversation = conversation
        self._events = journal.log
        self._questions = journal.questions
        self._permissions = permissions
        self._preset = preset
        self._answered = False
        self._complaints = TokenBucket(per_second=0.1, burst=20)

    def attach(self, connection: StdioConnection) -> None:
        self.connection = connection
        connection.prepare = CutCharacters().join
        connection.limit_name = "acp_message"
        connection.on_answer = lambda ident: setattr(self, "_answered", True)

    def withdraw_requests(self) -> None:
        if self.session:
            self.session.withdraw_requests("The agent stopped while it was open.")

    async def receive(self, message: Request | Notification | Unreadable) -> None:
        if self._answered:
            # Whoever waited for that answer goes first, as it may open a session or end a turn.
            self._answered = False
            await asyncio.sleep(0)
        match message:
            case Notification("session/update", params):
                self._receive_update(params)
            case Notification("$/cancel_request", {"requestId": int() | str() as ident}):
                if self.session and (task := self.session.requests.get(ident)):
                    task.cancel("The agent took it back.")
            case Request():
                self._receive_request(message)
            case Unreadable(head, why):
                self._refuse(head, why)
        await self._events.room()

    def _receive_update(self, params: Json) -> None:
        session, update = self._session_of(params), params.get("update")
        if not (isinstance(update, dict) and isinstance(update.get("sessionUpdate"), str)):
            self._complain("is an update without a `sessionUpdate`")
        elif session is not None:
            if not (session.replaying or update["sessionUpdate"] in _HOUSEKEEPING):
                self.active_at = time.monotonic()
            session.receive(update)

    def _receive_request(self, request: Request) -> None:
        session = self._session_of(request.params)
        if request.method not in CANCELLED:
            refusal: Outcome = RpcError(
                METHOD_NOT_FOUND, f"Method not found: {request.method[:99]}"
            )
        elif session is None:
            refusal = RpcError(INVALID_PARAMS, "The request names no open session.")
        elif request.id in session.requests or len(session.requests) >= _MAX_OPEN_REQUESTS:
            refusal = RpcError(INVALID_REQUEST, "Its id is in use, or too many requests are open.")
        elif session.cancelling:
            refusal = CANCELLED[request.method]
        else:
            self._answer_later(session, request)
            return
        self.connection.send(Response(request.id, refusal))

    def _answer_later(self, session: Session, request: Request) -> None:
        params, origin = request.params, session.origin
        if request.method == PERMISSION:
            named = params.get("toolCall")
            call = session.tool_calls.asked_about(named if isinstance(named, dict) else {})
            work = answer_permission(
                call, params.get("options"), session, origin, self._permissions, self._preset
            )
        else:
            expires = self._permissions.deadline()
            work = answer_elicitation(params, session.watcher, origin, self._questions, expires)

        def respond(task: asyncio.Task[Json]) -> None:
            del session.requests[request.id]
            self.active_at = time.monotonic()
            outcome: Outcome = CANCELLED[request.method]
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
        self._complain(why)
        if found := _REQUEST_ID.match(head):
            ident = int(found[1]) if found[1] else found[2].decode()
            self.connection.send(Response(ident, RpcError(INVALID_REQUEST, f"The request {why}.")))

    def _complain(self, why: str) -> None:
        if self._complaints.take():
            data = notice("unreadable", f"A message from the agent was skipped, as it {why}.")
            origin = self.session.origin if self.session else Origin(self._conversation)
            self._events.add(origin, Kind.NOTICE, data)

    def _session_of(self, params: Json) -> Session | None:
        session = self.session
        return session if session and params.get("sessionId") == session.id else None
