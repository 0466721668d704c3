"""Running [repo] setup in a new checkout, as the start of its first task."""

import asyncio
import codecs
import contextlib
import dataclasses

from supervisor.agent.launcher import Launcher
from supervisor.agent.run import Output, Rejected, Run
from supervisor.journal.events import Kind, notice
from supervisor.journal.log import EventLog
from supervisor.runtime.process import OutputPipe, SpawnFailed, spawn
from supervisor.runtime.process_tree import describe_exit
from supervisor.runtime.redaction import StreamRedactor
from supervisor.runtime.tasks import stop
from supervisor.settings.repo import RepoSettings

_LAST_CHARACTERS = 2000
_LAST_WORDS_SECONDS = 0.5
_CURE = "The task did not start. Mend the cause, or [repo] setup. The next task runs it again."


async def set_up(run: Run, launcher: Launcher, settings: RepoSettings, events: EventLog) -> None:
    """Raises `Rejected`. Whatever it leaves running ends with it."""
    said = Output(_LAST_CHARACTERS)

    async def record(pipe: OutputPipe) -> None:
        decoder, hidden = (
            codecs.getincrementaldecoder("utf-8")("replace"),
            StreamRedactor(events.redactor),
        )
        while data := await pipe.read():
            said.add(text := decoder.decode(data))
            run.record(Kind.OUTPUT, {"stream": "setup", "text": hidden.feed(text)})
            await events.room()

    run.record(Kind.NOTICE, notice("setup", "Setting the project up, by [repo] setup."))
    try:
        async with contextlib.AsyncExitStack() as stack:
            base, _ = await launcher.program(stack, str(run.origin.conversation))
            launch = dataclasses.replace(base, name="set-up", command=settings.setup)
            process = await stack.enter_async_context(spawn(launch, stdin=False))
            readers = [asyncio.create_task(record(p)) for p in (process.stdout, process.stderr)]
            for reader in readers:
                stack.push_async_callback(stop, reader)
            status = await asyncio.wait_for(process.wait(), settings.setup_timeout)
            await asyncio.wait(readers, timeout=_LAST_WORDS_SECONDS)
    except SpawnFailed as error:
        raise Rejected(f"The set-up did not start: {error} {_CURE}") from None
    except TimeoutError:
        raise Rejected(
            f"The set-up took over {settings.setup_timeout:g} s ([repo] setup_timeout). {_CURE}"
        ) from None
    if status:
        end = events.redactor.tail(said.since(0)).strip()
        raise Rejected(
            f"The set-up {describe_exit(status)}. {_CURE}" + (end and f"\nIts last lines:\n{end}")
        )
