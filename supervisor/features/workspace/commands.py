"""Running a command in the workspace, as the agent's user and without the agent's keys."""

import asyncio
import codecs
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from supervisor.agent.launcher import Launcher
from supervisor.features.workspace.messages import WorkspaceError
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import OutputPipe, SpawnFailed, spawn
from supervisor.runtime.redaction import Redactor, StreamRedactor
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.types import Json

OnOutput = Callable[[str, int, str], None]  # It gets a stream's name, an offset in it, and text.

_KEPT_BYTES = 512 * 1024  # Of a long output, this much is kept from each end.
_TIMED_OUT = 124  # The `timeout` program exits so.
_CLOSING_SECONDS = 0.05  # If its output stays open for longer, something else holds it.
_LAST_OUTPUT_SECONDS = 1.0
# A child changes its folder before its user, so it could get where that user cannot.
_ENTER_AS_USER = ("/bin/sh", "-c", 'cd -- "$0" && exec "$@"')


def plan_command(
    base: Launch, name: str, command: Sequence[str], cwd: Path | None = None
) -> Launch:
    """`base` is from `Launcher.program`."""
    if cwd and base.user:
        command, cwd = (*_ENTER_AS_USER, str(cwd), *command), Path("/")
    return dataclasses.replace(base, name=name, command=tuple(command), cwd=cwd or base.cwd)


async def run_command(
    launcher: Launcher,
    conversation: str,
    command: Sequence[str],
    seconds: float,
    on_output: OnOutput,
) -> Json:
    """Whatever the command has left running ends with it."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            base, _ = await launcher.program(stack, conversation)
            launch = plan_command(base, "command", command)
            process = await stack.enter_async_context(spawn(launch, stdin=False))
        except SpawnFailed as error:
            raise WorkspaceError(
                f"The command did not start: {error}{shell_hint(command)}"
            ) from None
        stdout, stderr = (
            _Output(launch.redactor, partial(on_output, name)) for name in ("stdout", "stderr")
        )
        reading = asyncio.gather(stdout.read(process.stdout), stderr.read(process.stderr))
        done, _ = await asyncio.wait([process.exited], timeout=seconds)
        await asyncio.wait([reading], timeout=_CLOSING_SECONDS)
        if not (done and reading.done()):
            await in_thread(process.tree.end)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(reading, _LAST_OUTPUT_SECONDS)
    status = process.exited.result() if done else _TIMED_OUT
    return {
        "exitCode": status if status >= 0 else 128 - status,
        "stdout": await asyncio.to_thread(stdout.text),
        "stderr": await asyncio.to_thread(stderr.text),
        **({} if done else {"timedOut": True}),
        **({"truncated": True} if stdout.dropped or stderr.dropped else {}),
    }


def shell_hint(command: Sequence[str]) -> str:
    """Advice for one who has given a whole command line as the program's name."""
    if " " not in command[0]:
        return ""
    return " No shell reads it: give each word apart, or run it with `sh -c`."


class _Output:
    """The start and the end of what a command prints. The start is also told as it comes."""

    def __init__(self, redactor: Redactor, tell: Callable[[int, str], None]) -> None:
        self.dropped = 0
        self._redactor = redactor
        self._tell = tell
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._hidden = StreamRedactor(redactor)
        self._head: list[str] = []
        self._head_bytes = self._head_characters = 0
        self._tail = bytearray()

    async def read(self, pipe: OutputPipe) -> None:
        while data := await pipe.read():
            start = data[: _KEPT_BYTES - self._head_bytes]
            self._head_bytes += len(start)
            if text := self._hidden.feed(self._decoder.decode(start)) if start else "":
                self._tell(self._head_characters, text)
                self._head.append(text)
                self._head_characters += len(text)
            self._tail += data[len(start) :]
            if (excess := len(self._tail) - _KEPT_BYTES) > 0:
                del self._tail[:excess]
                self.dropped += excess

    def text(self) -> str:
        head = "".join(self._head)
        if not self.dropped:
            return head + self._hidden.feed(self._decoder.decode(self._tail, final=True))
        tail = self._redactor.tail(self._tail.decode(errors="replace"))
        return f"{head}\n[{self.dropped} bytes are left out]\n{tail}"
