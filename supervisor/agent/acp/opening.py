"""Opening a conversation's session at an ACP agent: signed in, and taken up again if it can be."""

import asyncio
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from supervisor.agent.acp import sign_in
from supervisor.agent.acp.session import Session
from supervisor.agent.conversations import Conversation, Conversations
from supervisor.agent.presets import Preset
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.log import EventLog
from supervisor.names import AGENT_HEADER, CONVERSATION_HEADER, GATEWAY_SERVER, NAME, VERSION
from supervisor.protocol.stdio import CallFailed, StdioConnection
from supervisor.runtime.errors import RpcError, SupervisorError
from supervisor.runtime.keepalive import CannotStart, backoff
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.types import Json
from supervisor.settings.model import AgentSettings

_PROTOCOL_VERSION = 1
_LOAD_TRIES = 3


async def initialize(connection: StdioConnection, *, takes_questions: bool) -> Json:
    """Greet the agent. It is offered no files and no terminals of ours."""
    params = {
        "protocolVersion": _PROTOCOL_VERSION,
        "clientCapabilities": {"elicitation": {"form": {}}} if takes_questions else {},
        "clientInfo": {"name": NAME, "version": VERSION},
    }
    return await connection.request("initialize", params)


class Opener:
    """For one launch of the agent. `sessions` holds the open ones, by the agent's id.

    `failed_loads` counts by conversation, across launches, since a load may kill the agent.
    """

    def __init__(
        self,
        connection: StdioConnection,
        greeting: Json,
        *,
        preset: Preset | None,
        settings: AgentSettings,
        conversations: Conversations,
        events: EventLog,
        failed_loads: Counter[str],
        on_stuck: Callable[[], None],
    ) -> None:
        self.sessions: dict[str, Session] = {}
        self._connection = connection
        self._greeting = greeting
        self._preset = preset
        self._settings = settings
        self._conversations = conversations
        self._events = events
        self._failed_loads = failed_loads
        self._on_stuck = on_stuck

    async def open(self, conversation: Conversation) -> Session:
        """Raises `CannotStart` if the agent is not signed in, and what a request can raise."""
        if conversation.session and (session := await self._take_up(conversation)):
            return session
        opened = await self._request("session/new", self._place(conversation))
        if not isinstance(ident := opened.get("sessionId"), str):
            raise CallFailed("Its answer to session/new has no sessionId.")
        if ident in self.sessions:
            raise SupervisorError("The agent has one session only, so use the conversation main.")
        session = self._register(ident, conversation)
        session.learn(opened)
        return session

    async def close(self, session: Session) -> None:
        del self.sessions[session.id]
        session.withdraw_requests("Its conversation was closed.")
        if self._can("sessionCapabilities", "close"):
            await self._connection.request("session/close", {"sessionId": session.id})

    async def _take_up(self, conversation: Conversation) -> Session | None:
        able = {
            "session/resume": ("sessionCapabilities", "resume"),
            "session/load": ("loadSession",),
        }
        methods = [method for method, capability in able.items() if self._can(*capability)]
        why = "it died of each attempt" if methods else "it cannot load sessions"
        while methods and (tries := self._failed_loads[conversation.id]) < _LOAD_TRIES:
            await asyncio.sleep(tries and backoff(tries + 1))
            try:
                session = await self._load(methods[tries % len(methods)], conversation)
            except (RpcError, TimeoutError) as error:
                why = f"it said: {explain(error)}" if isinstance(error, RpcError) else "it hangs"
                self._failed_loads[conversation.id] += 1
            except CallFailed:
                self._failed_loads[conversation.id] += 1
                raise
            else:
                del self._failed_loads[conversation.id]
                return session
        await self._give_up(conversation, why)
        return None

    async def _load(self, method: str, conversation: Conversation) -> Session:
        session = self._register(str(conversation.session), conversation)
        session.replaying = True
        try:
            params = {"sessionId": session.id, **self._place(conversation)}
            session.learn(await self._request(method, params))
        except BaseException:
            del self.sessions[session.id]
            raise
        session.replaying = False
        return session

    async def _give_up(self, conversation: Conversation, why: str) -> None:
        lost = conversation.session
        text = f"The agent does not remember this conversation, and begins anew: {why}"
        data = notice("conversation_lost", text.rstrip(".") + ".", sessionId=lost)
        self._events.add(Origin(conversation.id), Kind.NOTICE, data)
        await self._conversations.change(conversation.id, session=None, lost_session=lost)
        del self._failed_loads[conversation.id]

    async def _request(self, method: str, params: Json) -> Json:
        """Make a request, and sign in if the agent asks for that."""
        offered = self._greeting.get("authMethods")
        ways = sign_in.methods_to_try(offered, self._preset, self._settings.auth_method)
        for way in (None, *ways):
            try:
                if way is not None:
                    await self._in_time("authenticate", {"methodId": way})
            except RpcError as error:
                said = explain(error)
                continue
            try:
                return await self._in_time(method, params)
            except RpcError as error:
                if not sign_in.is_needed(error):
                    raise
                said = explain(error)
        public = f"The agent is not signed in. {sign_in.cure(offered, self._preset)}"
        raise CannotStart(public, f"It said: {self._events.redactor.text(said)}")

    async def _in_time(self, method: str, params: Json) -> Json:
        async with asyncio.timeout(self._settings.start_timeout):
            return await self._connection.request(method, params)

    def _register(self, ident: str, conversation: Conversation) -> Session:
        session = Session(ident, conversation.id, self._connection, self._events, self._on_stuck)
        self.sessions[ident] = session
        return session

    def _can(self, *path: str) -> bool:
        """Some capabilities are true or false, and others are objects that may be empty."""
        value: Any = self._greeting.get("agentCapabilities")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value is True or isinstance(value, dict)

    def _place(self, conversation: Conversation) -> Json:
        launch = self._connection.process.launch
        servers = _gateway(launch, conversation.id, over_http=self._can("mcpCapabilities", "http"))
        place: Json = {"cwd": str((launch.cwd or Path()).absolute()), "mcpServers": servers}
        if (preset := self._preset) and self._settings.must_ask:
            if meta := preset.session_meta(deny=self._settings.permissions == "deny"):
                place["_meta"] = meta
            if preset.gateway_in_environment:
                place["mcpServers"] = []
        return place


def explain(error: RpcError) -> str:
    return f"{error} {error.data or ''}"[:2000].strip()


def _gateway(launch: Launch, conversation: str, *, over_http: bool) -> list[Json]:
    """The agent's MCP. Every ACP agent takes a server on stdio, and some take one on HTTP."""
    url, secret = launch.env.get("SUPERVISOR_MCP_URL"), launch.env["SUPERVISOR_MCP_SECRET"]
    if url is None:
        return []
    if over_http:
        headers = {AGENT_HEADER.decode(): secret, CONVERSATION_HEADER.decode(): conversation}
        return [{"type": "http", "name": GATEWAY_SERVER, "url": url, "headers": _pairs(headers)}]
    program, *arguments = bundled_command("gateway_client", conversation)
    env = _pairs({"SUPERVISOR_MCP_URL": url, "SUPERVISOR_MCP_SECRET": secret})
    return [{"name": GATEWAY_SERVER, "command": program, "args": arguments, "env": env}]


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]
