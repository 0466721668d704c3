"""Running a command in the workspace, as the agent's user and without the agent's keys."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from supervisor.agent.workspace.messages import WorkspaceError
from supervisor.runtime.launch import Launch, is_credential
from supervisor.runtime.process import OutputPipe, SpawnFailed, spawn
from supervisor.runtime.redaction import Redactor
from supervisor.runtime.tasks import in_thread
from supervisor.runtime.types import Json

_KEPT_BYTES = 512 * 1024  # Of a long output, this much is kept from each end.
_TIMED_OUT = 124  # The `timeout` program exits so.
_CLOSING_SECONDS = 0.05  # If its output stays open for longer, something else holds it.
_LAST_OUTPUT_SECONDS = 1.0
# A child changes its folder before its user, so it could get where that user cannot.
_ENTER_AS_USER = ("/bin/sh", "-c", 'cd -- "$0" && exec "$@"')


class Commands:
    """`agent` gives the agent's launch. `keys` names variables that hold a model's key."""

    def __init__(self, agent: Callable[[], Launch], keys: Collection[str]) -> None:
        self._agent = agent
        self._keys = keys

    def plan(self, name: str, command: Sequence[str], cwd: Path | None = None) -> Launch:
        """A launch like the agent's own, but for the credentials in its environment."""
        agent = self._agent()
        env = {
            variable: value
            for variable, value in agent.env.items()
            if variable not in self._keys and not is_credential(variable, value)
        }
        secrets = (*agent.secrets, *agent.credentials)
        launch = Launch(name, tuple(command), cwd or agent.cwd, agent.user, env, secrets)
        if cwd and agent.user:
            entering = (*_ENTER_AS_USER, str(cwd), *command)
            return dataclasses.replace(launch, command=entering, cwd=Path("/"))
        return launch

    async def run(self, command: Sequence[str], seconds: float) -> Json:
        """Whatever the command has left running ends with it."""
        launch = self.plan("command", command)
        stdout, stderr = _Output(), _Output()
        try:
            async with spawn(launch, stdin=False) as process:
                reading = asyncio.gather(stdout.read(process.stdout), stderr.read(process.stderr))
                done, _ = await asyncio.wait([process.exited], timeout=seconds)
                await asyncio.wait([reading], timeout=_CLOSING_SECONDS)
                if not (done and reading.done()):
                    await in_thread(process.family.end)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(reading, _LAST_OUTPUT_SECONDS)
        except SpawnFailed as error:
            raise WorkspaceError(
                f"The command did not start: {error}{shell_hint(command)}"
            ) from None
        status = process.exited.result() if done else _TIMED_OUT
        return {
            "exitCode": status if status >= 0 else 128 - status,
            "stdout": await asyncio.to_thread(stdout.text, launch.redactor),
            "stderr": await asyncio.to_thread(stderr.text, launch.redactor),
            **({} if done else {"timedOut": True}),
            **({"truncated": True} if stdout.dropped or stderr.dropped else {}),
        }


def shell_hint(command: Sequence[str]) -> str:
    """Advice for one who has given a whole command line as the program's name."""
    if " " not in command[0]:
        return ""
    return " No shell reads it: give each word apart, or run it with `sh -c`."


class _Output:
    """The start and the end of what a command prints."""

    def __init__(self) -> None:
        self.dropped = 0
        self._kept = bytearray()

    async def read(self, pipe: OutputPipe) -> None:
        while data := await pipe.read():
            self._kept += data
            if (excess := len(self._kept) - 2 * _KEPT_BYTES) > 0:
                del self._kept[_KEPT_BYTES : _KEPT_BYTES + excess]
                self.dropped += excess

    def text(self, redactor: Redactor) -> str:
        if not self.dropped:
            return redactor.text(self._kept.decode(errors="replace"))
        head = redactor.head(self._kept[:_KEPT_BYTES].decode(errors="replace"))
        tail = redactor.tail(self._kept[_KEPT_BYTES:].decode(errors="replace"))
        return f"{head}\n[{self.dropped} bytes are left out]\n{tail}"
