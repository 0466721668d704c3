"""The agent of `--preset demo`: a script that speaks ACP, for a first run with no model or key.

This module is the protocol and the sessions. What it does with a prompt is in `demo_script`.
"""

import asyncio
import contextlib
import itertools
import json
import re
import secrets
import sys
from pathlib import Path

from supervisor.bundled.demo_script import PageServer, Script
from supervisor.names import VERSION
from supervisor.protocol import jsonrpc, wire
from supervisor.protocol.acp import text_of_block
from supervisor.protocol.jsonrpc import Notification, Request, Response
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json

_NOT_FOUND = -32002
_FORMAT = 1
_MAX_KEPT = 100  # So many sessions are saved, with so many prompts each.
_MODES = {"default": "Ask before each step", "plan": "Only make a plan"}


class Session:
    """One conversation. Its file holds the prompts so far, which is all that it remembers."""

    def __init__(self, agent: "DemoAgent", ident: str, cwd: str, prompts: list[str]) -> None:
        self.id = ident
        self.cwd = Path(cwd)
        self.prompts = prompts
        self.mode = "default"
        self.turn: asyncio.Task[None] | None = None
        self._agent = agent

    def update(self, kind: str, /, **fields: object) -> None:
        update = {"sessionUpdate": kind, **fields}
        _send(Notification("session/update", {"sessionId": self.id, "update": update}))

    async def ask(self, method: str, **params: object) -> Json:
        return await self._agent.request(method, {"sessionId": self.id, **params})


class DemoAgent:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._server = PageServer()
        self._sessions: dict[str, Session] = {}
        self._ids = itertools.count()
        self._asked: dict[jsonrpc.Id | None, asyncio.Future[jsonrpc.Outcome]] = {}

    async def serve(self) -> None:
        """Answer requests until stdin ends."""
        answering: set[asyncio.Task[None]] = set()
        try:
            while line := await asyncio.to_thread(sys.stdin.buffer.readline):
                match _read(line):
                    case Request() as request:
                        answering.add(task := asyncio.create_task(self._answer(request)))
                        task.add_done_callback(answering.discard)
                        await asyncio.sleep(0)  # Its turn must exist before a cancel is read.
                    case Response(ident, outcome) if ident in self._asked:
                        if not (waiter := self._asked[ident]).done():
                            waiter.set_result(outcome)
                    case Notification("session/cancel", {"sessionId": str(ident)}):
                        if (session := self._sessions.get(ident)) and session.turn:
                            session.turn.cancel()
        finally:
            await self._server.stop()

    async def request(self, method: str, params: Json) -> Json:
        """The client's answer, which is empty if the client reports an error."""
        ident = next(self._ids)
        self._asked[ident] = asyncio.get_running_loop().create_future()
        _send(Request(ident, method, params))
        try:
            outcome = await self._asked[ident]
        finally:
            del self._asked[ident]
        return {} if isinstance(outcome, RpcError) else outcome

    async def _answer(self, request: Request) -> None:
        outcome: jsonrpc.Outcome
        try:
            outcome = await self._dispatch(request.method, request.params)
        except RpcError as error:
            outcome = error
        except Exception as error:  # A request without an answer would leave its client waiting.
            outcome = RpcError(jsonrpc.INTERNAL_ERROR, repr(error))
        _send(Response(request.id, outcome))

    async def _dispatch(self, method: str, params: Json) -> Json:
        match method, params:
            case "initialize", _:
                return {
                    "protocolVersion": 1,
                    "agentCapabilities": {"loadSession": True},
                    "agentInfo": {"name": "demo", "title": "Demo script", "version": VERSION},
                }
            case "session/new", {"cwd": str(cwd)}:
                return self._open(Session(self, secrets.token_hex(8), cwd, []))
            case "session/load", {"sessionId": str(ident), "cwd": str(cwd)}:
                session = Session(self, ident, cwd, self._saved_prompts(ident))
                for text in session.prompts:
                    session.update("user_message_chunk", content={"type": "text", "text": text})
                return self._open(session)
            case "session/set_mode", {"modeId": str(mode)} if mode in _MODES:
                self._session(params).mode = mode
                return {}
            case "session/prompt", {"prompt": list(blocks)}:
                return await self._prompt(
                    self._session(params), "".join(map(text_of_block, blocks))
                )
            case ("session/new" | "session/load" | "session/set_mode" | "session/prompt", _):
                raise RpcError(jsonrpc.INVALID_PARAMS, f"Wrong parameters for {method}.")
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Method not found: {method[:99]}")

    async def _prompt(self, session: Session, text: str) -> Json:
        session.turn = asyncio.create_task(Script(session, self._server, text).play())
        session.prompts = [*session.prompts, text[:200]][-_MAX_KEPT:]
        with contextlib.suppress(OSError):  # Without a home folder, it forgets at a restart.
            self._save(session)
        await asyncio.wait([session.turn])
        if session.turn.cancelled():
            return {"stopReason": "cancelled"}
        session.turn.result()
        return {"stopReason": "end_turn"}

    def _open(self, session: Session) -> Json:
        self._sessions[session.id] = session
        modes = [{"id": ident, "name": name} for ident, name in _MODES.items()]
        return {
            "sessionId": session.id,
            "modes": {"currentModeId": session.mode, "availableModes": modes},
        }

    def _session(self, params: Json) -> Session:
        if (session := self._sessions.get(str(params.get("sessionId")))) is None:
            raise RpcError(_NOT_FOUND, "No such session is open.")
        return session

    def _save(self, session: Session) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{session.id}.draft"
        draft.write_text(json.dumps({"version": _FORMAT, "prompts": session.prompts}))
        draft.replace(draft.with_suffix(".json"))
        saved = sorted(self._folder.glob("*.json"), key=lambda file: file.stat().st_mtime)
        for old in saved[:-_MAX_KEPT]:
            old.unlink()

    def _saved_prompts(self, ident: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            if re.fullmatch("[0-9a-f]{16}", ident):
                match json.loads((self._folder / f"{ident}.json").read_text()):
                    case {"version": version, "prompts": list(prompts)} if version == _FORMAT:
                        return list(map(str, prompts))
        raise RpcError(_NOT_FOUND, "No such session is saved.")


def _read(line: bytes) -> jsonrpc.Message | None:
    try:
        return wire.decode(line)
    except RpcError as error:
        _send(Response(None, RpcError(error.code, f"The message {error}.")))
        return None


def _send(message: jsonrpc.Message) -> None:
    sys.stdout.buffer.write(wire.encode(message))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    asyncio.run(DemoAgent(Path.home() / ".cache" / "supervisor-demo").serve())
