"""The agent of kind `command`: one run of a program for each interaction, with no shell."""

import asyncio
import codecs
import dataclasses
import errno
import logging
import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from supervisor.agent.actors import Actor
from supervisor.agent.driver import Driver
from supervisor.agent.interactions import Interactions
from supervisor.agent.launcher import Launcher
from supervisor.agent.plans import plain_agent, unmet_needs
from supervisor.agent.run import Output, Rejected, Run, Worker
from supervisor.journal.events import Kind
from supervisor.journal.log import EventLog
from supervisor.names import INPUT_ARGUMENT
from supervisor.runtime.errors import Failure
from supervisor.runtime.launch import Launch
from supervisor.runtime.process import OutputPipe, Process, SpawnFailed, spawn, suspended
from supervisor.runtime.process_tree import ProcessTree, describe_exit
from supervisor.runtime.redaction import StreamRedactor
from supervisor.runtime.tasks import first_of, stop, uninterrupted

log = logging.getLogger(__name__)

_STDOUT_CHARACTERS = 1000
_STDERR_CHARACTERS = 2000
_LAST_WORDS_SECONDS = 0.02
_LAST_WORDS_WAITS = 10
_LEFTOVER_POLL_SECONDS = 5.0
_DISCARD_PAUSE_SECONDS = 0.002
# Between runs there is no program, so a shell that waits stands for the agent. It is the `pid` in
# /status, and ending it restarts the agent, which ends every run and all that they left behind.
_PLACEHOLDER = ("/bin/sh", "-c", "read _", "supervisor-agent")


class CommandAgent(Driver, Worker):
    _placeholder: Process

    def __init__(self, interactions: Interactions, launcher: Launcher, events: EventLog) -> None:
        self._pid: int | None = None
        self._interactions = interactions
        self._launcher = launcher
        self._plan = launcher.main
        self._events = events
        self._needs: list[str] = []
        self._process_trees: dict[ProcessTree, Actor] = {}
        self._leftovers: dict[asyncio.Task[None], str | None] = {}  # Each with its conversation.

    @property
    def pid(self) -> int | None:
        return self._pid

    async def start(self, stack: AsyncExitStack, _: deque[str]) -> "CommandAgent":
        launch = self._plan.launch
        self._needs = await unmet_needs(self._plan.settings, launch)
        if not await asyncio.to_thread(_can_run, launch):
            program = launch.command[0]
            raise SpawnFailed(f"cannot run {program!r}: no such program. Check `command` and PATH.")
        waiting = dataclasses.replace(launch, command=_PLACEHOLDER, env={})
        self._placeholder = await stack.enter_async_context(spawn(waiting))
        self._pid = self._placeholder.pid
        stack.callback(setattr, self, "_pid", None)
        stack.push_async_callback(self.end_leftovers)
        await stack.enter_async_context(self._interactions.served_by(self))
        log.info("agent is ready, with pid %d", self.pid)
        return self

    async def ended(self) -> Failure:
        status = await first_of(self._placeholder.wait(), suspended(self._placeholder.pid))
        return Failure(f"The agent {'was stopped' if status is None else describe_exit(status)}.")

    async def work(self, run: Run) -> None:
        async with AsyncExitStack() as stack:
            process = await self._spawn(stack, run)
            stderr = Output(_STDERR_CHARACTERS)
            readers = [
                asyncio.create_task(self._record(run, process, "stdout", run.output)),
                asyncio.create_task(self._record(run, process, "stderr", stderr)),
            ]
            try:
                status = await process.wait()
                # What it left running may hold the pipes open for good. Several short waits give
                # the readers their turns even if the loop has been busy for the whole of one.
                for _ in range(_LAST_WORDS_WAITS):
                    await asyncio.wait(readers, timeout=_LAST_WORDS_SECONDS)
            finally:
                await asyncio.gather(*map(stop, readers))
            leftover = asyncio.create_task(_keep_while_alive(process, stack.pop_all()))
            self._leftovers[leftover] = run.origin.conversation
            leftover.add_done_callback(self._leftovers.pop)
            await asyncio.sleep(0)  # A task that is cancelled before it begins cleans nothing up.
        if status:
            raise Rejected(self._explain(status, run.output, stderr))

    async def end_leftovers(self, conversation: str | None = None) -> None:
        """End what one conversation's runs, or all, have left in the background."""
        tasks = [task for task, own in self._leftovers.items() if conversation in (None, own)]
        await uninterrupted(asyncio.gather(*map(stop, tasks)))

    def needs(self) -> list[str]:
        return self._needs

    def warnings(self) -> list[str]:
        if (preset := plain_agent(self._plan.settings)) is None:
            return []
        return [
            f"The agent may act without asking: as a plain command, {preset.title} does all that "
            f'its arguments and settings allow. With preset = "{preset.name}" it asks you.'
        ]

    def process_trees(self) -> Mapping[ProcessTree, Actor]:
        return self._process_trees

    async def was_working(self) -> bool:
        return self._interactions.had_work()

    async def is_working(self) -> bool:
        return self._interactions.any_open

    async def _spawn(self, stack: AsyncExitStack, run: Run) -> Process:
        try:
            launch, actor = await self._launcher.agent(stack, self._plan, run.origin)
        except SpawnFailed as error:
            raise Rejected(f"The agent did not start: {error}") from None
        if run.prompt.has_images:
            run.tell_of_unseen_images()
        text, (program, *arguments) = run.prompt.as_text(), launch.command
        as_argument = INPUT_ARGUMENT in arguments
        command = (program, *(text if word == INPUT_ARGUMENT else word for word in arguments))
        launch = dataclasses.replace(launch, command=command)
        try:
            process = await stack.enter_async_context(spawn(launch, stdin=not as_argument))
        except SpawnFailed as error:
            if error.errno == errno.E2BIG and as_argument:
                raise Rejected(
                    f"The input is too long for an argument: it has {len(text.encode()):,} bytes, "
                    f"and Linux allows 131,071. Take {INPUT_ARGUMENT} out of `command`, and the "
                    "input goes to stdin, which has no such limit."
                ) from None
            raise Rejected(f"The agent {error}") from None
        self._process_trees[process.tree] = actor
        stack.callback(self._process_trees.pop, process.tree)
        if not as_argument:
            process.stdin.write(text.encode())
            process.stdin.close()
        return process

    async def _record(self, run: Run, process: Process, stream: str, output: Output) -> None:
        pipe = process.stdout if stream == "stdout" else process.stderr
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        redactor = StreamRedactor(self._events.redactor)

        def keep(text: str) -> None:
            if text:
                output.add(text)
                run.record(Kind.OUTPUT, {"stream": stream, "text": redactor.feed(text)})

        try:
            while data := await pipe.read():
                keep(decoder.decode(data))
                if self._events.is_behind:  # Once it has exited, its last words cannot wait.
                    await first_of(self._events.room(), process.wait())
        finally:
            keep(decoder.decode(b"", final=True))

    def _explain(self, status: int, stdout: Output, stderr: Output) -> str:
        redactor = self._events.redactor
        tails = {"stdout": stdout.since(0)[-_STDOUT_CHARACTERS:], "stderr": stderr.since(0)}
        told = "".join(
            f"\nThe end of its {name}:\n{redactor.tail(tail).strip()}"
            for name, tail in tails.items()
            if tail.strip()
        )
        return f"{self._plan.launch.command[0]} {describe_exit(status)}.{told}"


def _can_run(launch: Launch) -> bool:
    program = launch.command[0]
    where = str((launch.cwd or Path()).absolute() / program) if "/" in program else program
    return shutil.which(where, path=launch.env["PATH"]) is not None


async def _keep_while_alive(process: Process, stack: AsyncExitStack) -> None:
    """What a finished run has left in the background stays up, and never meets a full pipe."""
    async with stack:
        for pipe in (process.stdout, process.stderr):
            stack.push_async_callback(stop, asyncio.create_task(_discard(pipe)))
        while await asyncio.to_thread(process.tree.members):  # noqa: ASYNC110
            await asyncio.sleep(_LEFTOVER_POLL_SECONDS)


async def _discard(pipe: OutputPipe) -> None:
    while await pipe.read():  # noqa: ASYNC110
        await asyncio.sleep(_DISCARD_PAUSE_SECONDS)
