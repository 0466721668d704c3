"""Greeting an ACP agent, signing in to it, and opening or loading a session."""

import asyncio
import re
from collections import Counter
from pathlib import Path
from typing import Any

from supervisor.agent.acp.inbound import Inbound
from supervisor.agent.acp.session import Abilities, Session
from supervisor.agent.conversations import Conversation, Conversations
from supervisor.agent.plans import Plan
from supervisor.agent.presets import Preset
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.log import EventLog
from supervisor.names import AGENT_HEADER, GATEWAY_SERVER, NAME, VERSION
from supervisor.protocol.acp import objects_in
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError
from supervisor.runtime.keepalive import CannotStart, backoff
from supervisor.runtime.launch import Launch, bundled_command
from supervisor.runtime.types import Json
from supervisor.settings.model import Limits

_AUTH_REQUIRED = -32000
_BY_KEY = re.compile("key|token|env", re.IGNORECASE)
# These would open a browser, or wait on a terminal that the agent does not have.
_INTERACTIVE = re.compile("oauth|log.?in|browser|terminal|chat.?gpt|device|sso", re.IGNORECASE)
_PROTOCOL_VERSION = 1
_LOAD_TRIES = 3
_LOADS = {"session/resume": ("sessionCapabilities", "resume"), "session/load": ("loadSession",)}


def is_needed(error: RpcError) -> bool:
    return error.code == _AUTH_REQUIRED


def methods_to_try(offered: Any, preset: Preset | None, named: str | None) -> list[str]:
    """The ids of the methods that need nobody at hand, those that use a key first."""
    if named:
        return [named]
    methods = _methods(offered)
    if preset:  # Some agents change the user's own settings when they are told to sign in.
        return [method["id"] for method in methods if method["id"] == preset.sign_in_method]
    unattended = [
        method["id"]
        for method in methods
        if not _INTERACTIVE.search(f"{method['id']} {method.get('type', '')}")
    ]
    return sorted(unattended, key=lambda ident: not _BY_KEY.search(ident))


def cure(offered: Any, preset: Preset | None) -> str:
    if preset:
        return preset.login_cure
    ways = "; ".join(
        f"{method['id']} ({method.get('description') or method.get('name') or 'no description'})"
        for method in _methods(offered)
    )
    return "Sign in with the agent's own program, or hand it a key by [agent] pass_env." + (
        ways and f" [agent] auth_method chooses among its methods: {ways[:1000]}."
    )


def _methods(offered: Any) -> list[Json]:
    return [each for each in objects_in(offered) if isinstance(each.get("id"), str)]


class Opener:
    """For one process of the agent. It raises `CannotStart`, and what a request can raise.

    `failed_loads` counts by conversation, across processes, since a load may kill the agent.
    """

    def __init__(
        self,
        inbound: Inbound,
        plan: Plan,
        limits: Limits,
        conversations: Conversations,
        events: EventLog,
        failed_loads: Counter[str],
        attachments: Path,
    ) -> None:
        self._attachments = attachments
        self._inbound = inbound
        self._connection = inbound.connection
        self._greeting: Json = {}
        self._preset = plan.preset
        self._settings = plan.settings
        self._limits = limits
        self._conversations = conversations
        self._events = events
        self._failed_loads = failed_loads

    @property
    def ways_to_load(self) -> list[str]:
        return [method for method, capability in _LOADS.items() if self._can(*capability)]

    async def greet(self) -> None:
        """The agent is offered no files and no terminals of ours."""
        takes_questions = self._settings.permissions == "ask" or self._settings.preset is not None
        params = {
            "protocolVersion": _PROTOCOL_VERSION,
            "clientCapabilities": {"elicitation": {"form": {}}} if takes_questions else {},
            "clientInfo": {"name": NAME, "version": VERSION},
        }
        self._greeting = await self._in_time("initialize", params)
        if (version := self._greeting.get("protocolVersion")) not in (None, _PROTOCOL_VERSION):
            tested = f" We have tested {self._preset.requirement}." if self._preset else ""
            raise CannotStart(
                f"The agent speaks version {version!r:.40} of ACP, and the supervisor speaks "
                f"version {_PROTOCOL_VERSION}. Install a release of the agent that does.{tested}"
            )

    async def open(self, conversation: Conversation) -> Session:
        if conversation.session and (session := await self._take_up(conversation)):
            return session
        opened = await self._request("session/new", self._place())
        if not isinstance(ident := opened.get("sessionId"), str):
            raise CallFailed("Its answer to session/new has no sessionId.")
        session = self._register(ident, conversation)
        session.learn(opened)
        return session

    async def _take_up(self, conversation: Conversation) -> Session | None:
        methods = self.ways_to_load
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
            params = {"sessionId": session.id, **self._place()}
            session.learn(await self._request(method, params))
        except BaseException:
            self._inbound.session = None
            raise
        session.replaying = False
        return session

    async def _give_up(self, conversation: Conversation, why: str) -> None:
        lost = conversation.session
        text = f"The agent does not remember this conversation, and begins anew: {why}"
        data = notice("conversation_lost", text.rstrip(".") + ".", sessionId=lost)
        self._events.add(Origin(conversation.id), Kind.NOTICE, data)
        await self._conversations.change(conversation, session=None, lost_session=lost)
        del self._failed_loads[conversation.id]

    async def _request(self, method: str, params: Json) -> Json:
        """Make a request, and sign in if the agent asks for that."""
        offered = self._greeting.get("authMethods")
        ways = methods_to_try(offered, self._preset, self._settings.auth_method)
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
                if not is_needed(error):
                    raise
                said = explain(error)
        public = f"The agent is not signed in. {cure(offered, self._preset)}"
        raise CannotStart(public, f"It said: {self._events.redactor.text(said)}")

    async def _in_time(self, method: str, params: Json) -> Json:
        async with asyncio.timeout(self._settings.start_timeout):
            return await self._connection.request(method, params)

    def _register(self, ident: str, conversation: Conversation) -> Session:
        patience = self._limits.cancel_timeout
        match self._greeting:
            case {"_meta": {"steering": {"supported": True}}}:
                steering = True
            case _:
                steering = False
        abilities = Abilities(self._can("promptCapabilities", "image"), steering)
        session = Session(
            ident, conversation.id, self._connection, self._events, patience, abilities
        )
        self._inbound.session = session
        return session

    def _can(self, *path: str) -> bool:
        """Some capabilities are true or false, and others are objects that may be empty."""
        value: Any = self._greeting.get("agentCapabilities")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value is True or isinstance(value, dict)

    def _place(self) -> Json:
        launch = self._connection.process.launch
        servers = _gateway(launch, over_http=self._can("mcpCapabilities", "http"))
        place: Json = {"cwd": str((launch.cwd or Path()).absolute()), "mcpServers": servers}
        if self._can("sessionCapabilities", "additionalDirectories"):
            place["additionalDirectories"] = [str(self._attachments)]
        if (preset := self._preset) and self._settings.force_ask_mode:
            if meta := preset.session_meta(deny=self._settings.permissions == "deny"):
                place["_meta"] = meta
            if preset.gateway_in_environment:
                place["mcpServers"] = []
        return place


def explain(error: RpcError) -> str:
    return f"{error} {error.data or ''}"[:2000].strip()


def _gateway(launch: Launch, *, over_http: bool) -> list[Json]:
    """The agent's MCP. Every ACP agent takes a server on stdio, and some take one on HTTP."""
    url, secret = launch.env.get("SUPERVISOR_MCP_URL"), launch.env["SUPERVISOR_MCP_SECRET"]
    if url is None:
        return []
    if over_http:
        headers = {AGENT_HEADER.decode(): secret}
        return [{"type": "http", "name": GATEWAY_SERVER, "url": url, "headers": _pairs(headers)}]
    program, *arguments = bundled_command("gateway_client")
    env = _pairs({"SUPERVISOR_MCP_URL": url, "SUPERVISOR_MCP_SECRET": secret})
    return [{"name": GATEWAY_SERVER, "command": program, "args": arguments, "env": env}]


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]
