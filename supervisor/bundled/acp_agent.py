"""The agent of kind `acp`: an Agent Client Protocol agent, with one prompt for each interaction."""

import asyncio
import contextlib
import sys
from pathlib import Path
from subprocess import PIPE
from typing import Any, cast

import acp
from acp import schema

from supervisor.bundled import lasting
from supervisor.bundled.output import Output
from supervisor.bundled.stdio import ToolError
from supervisor.bundled.store import InteractionStore
from supervisor.names import AGENT_HEADER, NAME, VERSION
from supervisor.runtime import environment
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.family import describe_exit
from supervisor.runtime.types import Json

_LINE_BYTES = 64 * 1024 * 1024
_CANCEL_SECONDS = 5.0
_POLL_SECONDS = 0.1
_CHOICES = {"allow": ("allow_once", "allow_always"), "deny": ("reject_once", "reject_always")}


class Conversation:
    """To the SDK this is the client. It refuses whatever has no method here: files, terminals."""

    def __init__(self, process: asyncio.subprocess.Process, permissions: str) -> None:
        self._process = process
        self._permissions = permissions
        self._agent = acp.connect_to_agent(cast(acp.Client, self), process.stdin, process.stdout)
        self._output: Output | None = None
        self.death = asyncio.create_task(self._mourn())

    async def open(self, store: InteractionStore) -> None:
        """Take up the last conversation if the agent can, and else begin one."""
        us = schema.Implementation(name=NAME, version=VERSION)
        greeting = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=us)
        able = greeting.agent_capabilities or schema.AgentCapabilities()
        servers = _gateway(over_http=bool(able.mcp_capabilities and able.mcp_capabilities.http))
        place: Json = {"cwd": str(Path.cwd()), "mcp_servers": servers}
        if able.load_session and (last := store.recall("acp session")):
            with contextlib.suppress(acp.RequestError):
                await self._agent.load_session(session_id=last, **place)
                self._session = last
                return
        self._session = (await self._agent.new_session(**place)).session_id
        store.remember("acp session", self._session)

    async def prompt(self, text: str, output: Output) -> None:
        self._output = output
        blocks: list[Any] = [schema.TextContentBlock(text=text)]
        turn = asyncio.create_task(self._agent.prompt(session_id=self._session, prompt=blocks))
        turn.add_done_callback(lambda _: turn.cancelled() or turn.exception())  # we may have left
        try:
            await asyncio.wait([turn, self.death], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._output = None
            await self._cancel(turn)
            raise
        self._output = None
        if not turn.done() or isinstance(turn.exception(), ConnectionError):
            self._end()
            raise ToolError(await asyncio.shield(self.death))
        if error := turn.exception():
            raise ToolError(f"The agent failed: {_explain(error)}")
        if (reason := turn.result().stop_reason) in ("refusal", "cancelled"):
            raise ToolError(f"The agent stopped with {reason!r}. {output.since(0)[-2000:]}".strip())

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if self._output is None or session_id != self._session:
            return
        if isinstance(update, schema.AgentMessageChunk):
            self._output.add(getattr(update.content, "text", ""))
        elif isinstance(update, schema.ToolCallStart):
            _log(f"tool call: {update.title}")

    async def request_permission(
        self, options: list[schema.PermissionOption], tool_call: schema.ToolCallUpdate, **_: Any
    ) -> schema.RequestPermissionResponse:
        kinds = _CHOICES[self._permissions] if self._output else ()
        chosen = next((option for kind in kinds for option in options if option.kind == kind), None)
        _log(f"permission for {tool_call.title or 'a tool'}: {chosen.kind if chosen else 'none'}")
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(option_id=chosen.option_id)
            if chosen
            else schema.DeniedOutcome()
        )

    async def _cancel(self, turn: asyncio.Task[Any]) -> None:
        with contextlib.suppress(TimeoutError, ConnectionError, acp.RequestError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._agent.cancel(session_id=self._session)
                await asyncio.shield(turn)
        if not turn.done():  # its words would run into the next interaction's
            _log("the agent ignored a cancel, and is ended")
            self._end()
            await asyncio.wait([self.death])

    def _end(self) -> None:
        # Not at once: one that closed its stdout is exiting, and its own status says more.
        def kill() -> None:
            if self._process.returncode is None:
                self._process.kill()

        asyncio.get_running_loop().call_later(5 * _POLL_SECONDS, kill)

    async def _mourn(self) -> str:
        # `wait` would also wait for the pipes, which a grandchild may hold.
        while self._process.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return f"The ACP agent {describe_exit(self._process.returncode)}."


def _gateway(*, over_http: bool) -> list[Any]:
    """The supervisor's agent MCP. Every ACP agent takes a server on stdio, and some one on HTTP."""
    given = environment.variables(["SUPERVISOR_MCP_URL", "SUPERVISOR_MCP_SECRET"])
    if "SUPERVISOR_MCP_URL" not in given:
        return []
    if over_http:
        url, secret = given.values()
        header = schema.HttpHeader(name=AGENT_HEADER.decode(), value=secret)
        return [schema.HttpMcpServer(name="supervisor", url=url, headers=[header])]
    env = [schema.EnvVariable(name=name, value=value) for name, value in given.items()]
    arguments = ["-E", "-P", "-m", "supervisor.bundled.gateway_client"]
    return [
        schema.McpServerStdio(name="supervisor", command=sys.executable, args=arguments, env=env)
    ]


def _explain(error: BaseException) -> str:
    return f"{error} {getattr(error, 'data', None) or ''}"[:2000].strip()


def _log(text: str) -> None:
    print(text[:500], file=sys.stderr, flush=True)


async def main(options: Json, store: InteractionStore) -> None:
    command = options["command"]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, limit=_LINE_BYTES
    )
    conversation = Conversation(process, options["permissions"])
    opening = asyncio.create_task(conversation.open(store))
    await asyncio.wait([opening, conversation.death], return_when=asyncio.FIRST_COMPLETED)
    if opening.done() and (error := opening.exception()):
        raise SupervisorError(f"{command[0]} opened no ACP session: {_explain(error)}")
    serving = asyncio.create_task(lasting.serve("acp", conversation.prompt, options, store))
    await asyncio.wait([serving, conversation.death], return_when=asyncio.FIRST_COMPLETED)
    if conversation.death.done():
        await asyncio.sleep(_POLL_SECONDS)  # for the open interaction to be stored and answered
        raise SupervisorError(conversation.death.result())


if __name__ == "__main__":
    lasting.run(main)
