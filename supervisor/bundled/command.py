"""The agent of kind `command`: one run of a program for each interaction, with no shell."""

import asyncio
import codecs
import secrets
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import cast

from supervisor.bundled import lasting
from supervisor.bundled.output import Output
from supervisor.bundled.stdio import ToolError
from supervisor.bundled.store import InteractionStore
from supervisor.names import INPUT_ARGUMENT
from supervisor.runtime import environment, family
from supervisor.runtime.family import describe_exit
from supervisor.runtime.types import Json

_STDOUT_CHARACTERS = 1000
_STDERR_CHARACTERS = 2000
_LAST_WORDS_SECONDS = 0.2


class _Run(asyncio.SubprocessProtocol):
    """Reads on after the program's exit, so that what it left running never meets a full pipe."""

    def __init__(self, output: Output) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()
        self.stderr = Output(_STDERR_CHARACTERS)
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {1: (output, decoder("replace")), 2: (self.stderr, decoder("replace"))}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd in self._streams:
            output, decoder = self._streams[fd]
            output.add(decoder.decode(data))

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        self._transport.close()

    def stop_keeping(self) -> None:
        for output, decoder in self._streams.values():
            output.add(decoder.decode(b"", final=True))
        self._streams = {}


async def run_command(command: list[str], text: str, output: Output) -> None:
    as_argument, marker = INPUT_ARGUMENT in command[1:], secrets.token_hex(8)
    arguments = [text if word == INPUT_ARGUMENT else word for word in command[1:]]
    run, leader = _Run(output), None
    try:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: run,
            command[0],
            *arguments,
            stdin=DEVNULL if as_argument else PIPE,
            env={**environment.everything(), "SUPERVISOR_RUN": marker},
            start_new_session=True,
        )
        leader = transport.get_pid()
        if stdin := cast(asyncio.WriteTransport | None, transport.get_pipe_transport(0)):
            stdin.write(text.encode())
            stdin.close()
        await asyncio.wait([run.exited])
        await asyncio.wait([run.closed], timeout=_LAST_WORDS_SECONDS)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else "an argument cannot hold a NUL"
        raise ToolError(f"Cannot run {command[0]!r}: {why}.") from None
    except asyncio.CancelledError:
        await asyncio.to_thread(family.Family(marker, leader).end)
        raise
    finally:
        run.stop_keeping()
    if status := transport.get_returncode():
        tails = {"stdout": output.since(0)[-_STDOUT_CHARACTERS:], "stderr": run.stderr.since(0)}
        told = "".join(
            f"\nThe end of its {name}:\n{tail.strip()}"
            for name, tail in tails.items()
            if tail.strip()
        )
        raise ToolError(f"{command[0]} {describe_exit(status)}.{told}")


async def main(options: Json, store: InteractionStore) -> None:
    await lasting.serve("command", partial(run_command, options["command"]), options, store)


if __name__ == "__main__":
    lasting.run(main)
