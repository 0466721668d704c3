"""What the agent of `--preset demo` does with any prompt: it asks, writes a page and serves it."""

import asyncio
import html
import re
import secrets
import shlex
import sys
from pathlib import Path
from typing import Protocol

from supervisor.runtime.types import Json

_FOLDER = "demo-page"
_STEPS = ("Ask which colour you like", f"Write {_FOLDER}/index.html", "Serve the page")
_COLOURS = ("teal", "tomato", "purple")
_WORD_SECONDS = 0.008
_MAX_BYTES = 1024 * 1024
_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]
_PAGE = """\
<!doctype html>
<meta charset="utf-8">
<title>Hello</title>
<h1 style="color: {colour}">Hello!</h1>
<p>You asked: {prompt}</p>
"""


class Conversation(Protocol):
    cwd: Path
    mode: str
    prompts: list[str]

    def update(self, kind: str, /, **fields: object) -> None: ...

    async def ask(self, method: str, **params: object) -> Json: ...


class PageServer:
    """The one child process that serves the page's folder, for all conversations."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._starting = asyncio.Lock()
        self._port: int | None = None

    @property
    def port(self) -> int | None:
        return self._port if self._process and self._process.returncode is None else None

    async def start(self, command: list[str], cwd: Path) -> int:
        """Return the port, which the server names in its first line. Raises `OSError`."""
        async with self._starting:
            if self.port:
                return self.port
            await self.stop()  # A start that was cancelled may have left one.
            nowhere, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *command, cwd=cwd, stdin=nowhere, stdout=pipe, stderr=nowhere
            )
            assert self._process.stdout is not None
            if not (found := re.search(rb"port (\d+)", await self._process.stdout.readline())):
                raise OSError("The server did not start.")
            self._port = int(found[1])
            return self._port

    async def stop(self) -> None:
        self._port = None
        if self._process and self._process.returncode is None:
            self._process.terminate()
            await self._process.wait()


class Script:
    """One turn. Cancelling its task stops it between any two steps."""

    def __init__(self, conversation: Conversation, server: PageServer, prompt: str) -> None:
        self._conversation = conversation
        self._server = server
        self._prompt = " ".join(prompt.split())[:200]
        self._last_prompt = conversation.prompts[-1] if conversation.prompts else None
        self._page = conversation.cwd / _FOLDER / "index.html"
        self._call_id = ""

    async def play(self) -> None:
        await self._think("Whatever the prompt says, I know one job: a page that says hello.")
        if self._last_prompt is not None:
            await self._say(f'Still a script. Last time you asked: "{self._last_prompt}"')
        else:
            await self._say("I am a script, not a model. I show you how a real agent's work looks.")
        self._plan(done=0)
        if self._conversation.mode == "plan":
            await self._say("This conversation is in the mode plan, so I stop here.")
            return
        colour = await self._ask_colour()
        try:
            outcome = await self._write_and_serve(colour)
        except OSError as error:
            self._end_call("failed", str(error))
            outcome = f"I could not go on: {error}"
        await self._say(outcome)

    async def _write_and_serve(self, colour: str) -> str:
        if not await self._write(_PAGE.format(colour=colour, prompt=html.escape(self._prompt))):
            return "That was not allowed, so I wrote nothing."
        self._plan(done=2)
        if not (port := self._server.port or await self._serve()):
            return f"The page is in {_FOLDER}/index.html. I was not allowed to serve it."
        self._plan(done=3)
        return f"The page is served on port {port}. To see it, run `supervisor console`."

    async def _ask_colour(self) -> str:
        field = {"type": "string", "title": "Colour", "enum": _COLOURS}
        schema = {"type": "object", "properties": {"colour": field}, "required": ["colour"]}
        message = "Which colour should the heading be?"
        match await self._conversation.ask(
            "elicitation/create", mode="form", message=message, requestedSchema=schema
        ):
            case {"action": "accept", "content": {"colour": str(colour)}} if colour in _COLOURS:
                return colour
        await self._say(f"You chose none, so I take {_COLOURS[0]}.")
        return _COLOURS[0]

    async def _write(self, text: str) -> bool:
        """If the file changes while the user decides, they are asked again with a new diff."""
        title = f"Write {_FOLDER}/index.html"
        while True:
            self._begin_call(title, kind="edit", rawInput={})
            if (old := self._read()) == text:
                self._end_call("completed", "The page already says just that.")
                return True
            diff = {"type": "diff", "path": str(self._page), "oldText": old, "newText": text}
            if not await self._is_allowed(content=[diff]):
                return False
            if self._read() == old:
                self._page.parent.mkdir(exist_ok=True)
                self._page.write_bytes(text.encode())
                self._end_call("completed")
                return True
            self._end_call("failed", "The file changed while you decided.")

    def _read(self) -> str | None:
        """Raises `OSError` for a file whose replacement a diff could not truly show."""
        if self._page.is_symlink() or self._page.parent.is_symlink():
            raise OSError(f"{self._page} lies behind a link, so I leave it alone.")
        if not self._page.exists():
            return None
        if not self._page.is_file() or self._page.stat().st_size > _MAX_BYTES:
            raise OSError(f"{self._page} is not a small file, so I leave it alone.")
        try:
            return self._page.read_bytes().decode()
        except UnicodeDecodeError:
            raise OSError(f"{self._page} is not text, so I leave it alone.") from None

    async def _serve(self) -> int | None:
        command = [sys.executable, "-I", "-u", "-m", "http.server", "0"]
        command += ["--bind", "127.0.0.1", "--directory", _FOLDER]
        self._begin_call("Start a web server", kind="execute", rawInput={})
        if not await self._is_allowed(rawInput={"command": shlex.join(command)}):
            return None
        port = await self._server.start(command, self._conversation.cwd)
        self._end_call("completed", f"Serving HTTP on 127.0.0.1 port {port}")
        return port

    def _begin_call(self, title: str, **fields: object) -> None:
        self._call_id = secrets.token_hex(4)
        self._conversation.update(
            "tool_call", toolCallId=self._call_id, title=title, status="pending", **fields
        )

    async def _is_allowed(self, **details: object) -> bool:
        call = {"toolCallId": self._call_id, **details}
        self._conversation.update("tool_call_update", **call)
        answer = await self._conversation.ask(
            "session/request_permission", toolCall=call, options=_OPTIONS
        )
        match answer:
            case {"outcome": {"outcome": "selected", "optionId": "allow"}}:
                return True
        self._end_call("failed")
        return False

    def _end_call(self, status: str, output: str = "") -> None:
        content = {"content": [{"type": "content", "content": _text(output)}]} if output else {}
        self._conversation.update(
            "tool_call_update", toolCallId=self._call_id, status=status, **content
        )

    def _plan(self, done: int) -> None:
        statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(_STEPS)
        entries = [
            {"content": step, "priority": "medium", "status": status}
            for step, status in zip(_STEPS, statuses, strict=False)
        ]
        self._conversation.update("plan", entries=entries)

    async def _think(self, text: str) -> None:
        await self._say(text, "agent_thought_chunk")

    async def _say(self, text: str, kind: str = "agent_message_chunk") -> None:
        """The words come one by one, as a model's do."""
        message = secrets.token_hex(4)
        for word in re.findall(r"\S+\s*", text):
            self._conversation.update(kind, messageId=message, content=_text(word))
            await asyncio.sleep(_WORD_SECONDS)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
