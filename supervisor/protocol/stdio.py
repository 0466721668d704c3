"""JSON-RPC with a child, one message a line. MCP and ACP are both spoken through this."""

import asyncio
import contextlib
import itertools
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from supervisor.protocol import wire
from supervisor.protocol.jsonrpc import Message, Notification, Request, Response
from supervisor.runtime import bulk
from supervisor.runtime.bulk_reader import LARGE_BYTES
from supervisor.runtime.child_log import ChildLog
from supervisor.runtime.errors import Failure, RpcError, SupervisorError
from supervisor.runtime.launch import Launch
from supervisor.runtime.lines import EDGE, LineSplitter, Overlong
from supervisor.runtime.process import Process, spawn, suspended
from supervisor.runtime.process_tree import describe_exit
from supervisor.runtime.tasks import TimeSlice, first_of, stop, unobserved
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

# The id of an answer that cannot be parsed stands before its result, or at its very end.
_LEADING_ID = re.compile(
    rb'\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"m)'
)
_TRAILING_ID = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')
_ANSWER_START = re.compile(rb'\{(?:\s*"(?:jsonrpc|id)"\s*:[^,]{1,40},){0,2}\s*"result"')
_METHOD_FIRST = re.compile(rb'\s*\{[^{\[]*"method"\s*:')
_LAST_WORDS_SECONDS = 0.1
_LAST_LARGE_LINE_SECONDS = 30.0
_STDIN_CLOSED_SECONDS = 0.5
_MAX_UNREAD_BYTES = 128 * 1024 * 1024


class CallFailed(SupervisorError):
    """A request got no usable answer: the child died, or what it sent cannot be read."""


class Unreadable(NamedTuple):
    """A line that was meant as a request or a notification, and cannot be read."""

    head: bytes
    why: str


# The next line is not read until this has returned, so a slow handler slows the child.
Handler = Callable[[Request | Notification | Unreadable], Awaitable[None]]


class StdioConnection:
    """Numbers our requests, matches their answers, and hands all else to a `Handler`."""

    def __init__(self, process: Process, log: ChildLog, line_limit: int, handler: Handler) -> None:
        self.process = process
        self.failure: str | None = None  # Why no request can be made any more.
        self.prepare: Callable[[bytes], bytes] = bytes  # It is given each line before the parser.
        self.limit_name = "mcp_result"  # The setting behind `line_limit`.
        self.unpack: wire.Unpack = bulk.expanded
        self.on_answer: Callable[[int], None] = lambda ident: None  # It hears of late ones too.
        self._name = process.launch.name
        self._cause: str | None = None
        self._log = log
        self._line_limit = line_limit
        self._handler = handler
        self._ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Json]] = {}
        self._large_line: asyncio.Task[None] | None = None
        self._readers = [
            asyncio.create_task(self._read()),
            asyncio.create_task(log.follow(process.stderr)),
        ]
        self._end = asyncio.create_task(self._wait_for_exit())

    async def request(self, method: str, params: Json) -> Json:
        """Return the result, or raise `RpcError` or `CallFailed`."""
        await self.process.stdin.drain()
        with self.expecting() as (ident, answer):
            self.send(Request(ident, method, params))
            return await answer

    @contextlib.contextmanager
    def expecting(self) -> Iterator[tuple[int, asyncio.Future[Json]]]:
        """An id for a request, and the future of its answer. Raises `CallFailed`."""
        if self.failure:
            raise CallFailed(self.failure)
        ident = next(self._ids)
        self._answers[ident] = answer = unobserved(asyncio.get_running_loop().create_future())
        try:
            yield ident, answer
        finally:
            del self._answers[ident]

    def send(self, message: Message) -> None:
        # A child that asks and asks, and never reads, must not fill our memory with answers.
        if isinstance(message, Request) or self.process.stdin.unsent < _MAX_UNREAD_BYTES:
            self.process.stdin.write(wire.encode(message))

    async def ended(self) -> Failure:
        """Wait until the child can answer no more, and return why."""

        async def stopped() -> Failure:
            await suspended(self.process.pid)
            return self.give_up("was stopped by a signal, and answers nothing")

        return await first_of(self.exit(), stopped())

    async def exit(self) -> Failure:
        """Wait until the child has exited or closed a pipe."""
        return await asyncio.shield(self._end)

    def give_up(self, what: str) -> Failure:
        """Fail all requests, now and later, because the child did `what`."""
        self._cause = self._cause or what
        failure = self.explained(f"The {self._name} {self._cause}.")
        self._fail(f"{failure.public} It is being restarted.")
        return failure

    def kill(self, what: str) -> None:
        """End the child at once, because it did `what`."""
        self.give_up(what)
        self.process.kill()

    def explained(self, public: str, said: str = "") -> Failure:
        """A failure, with what the child `said` and what it last printed."""
        said = said and f"It said: {self.process.launch.redactor.text(said)[:2000]}"
        tail = self._log.tail() and f"The end of its stderr:\n{self._log.tail()}"
        return Failure(public, f"{said} {tail}".strip())

    async def _wait_for_exit(self) -> Failure:
        process = self.process
        await first_of(process.wait(), asyncio.wait(self._readers[:1]), process.stdin.closed.wait())
        ends: list[asyncio.Future[Any]] = [process.exited, *self._readers]
        await asyncio.wait(ends, timeout=_LAST_WORDS_SECONDS)
        with contextlib.suppress(TimeoutError):  # What it sent before its end still counts.
            async with asyncio.timeout(_LAST_LARGE_LINE_SECONDS):
                while self._large_line and not self._large_line.done():
                    await asyncio.wait([self._large_line])
                    await asyncio.wait(self._readers[:1], timeout=_LAST_WORDS_SECONDS)
        if process.exited.done():
            return self.give_up(describe_exit(process.exited.result()))
        return self.give_up("closed its stdin or stdout")

    async def _close(self) -> None:
        self._fail(f"The {self._name} was stopped.")
        try:
            self.process.stdin.abort()  # The end of stdin is how a server is asked to exit.
            await asyncio.wait([self.process.exited], timeout=_STDIN_CLOSED_SECONDS)
        finally:
            tasks = (self._end, *self._readers, self._large_line)
            await asyncio.gather(*(stop(task) for task in tasks if task))

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        for ident in self._answers:
            self._settle(ident, CallFailed(self.failure))

    async def _read(self) -> None:
        splitter, turns = LineSplitter(self._line_limit), TimeSlice()
        while data := await self.process.stdout.read():
            await self._receive_all(splitter.feed(data), turns)
        await self._receive_all(splitter.finish(), turns)

    async def _receive_all(self, lines: list[bytes | Overlong], time_slice: TimeSlice) -> None:
        for line in lines:
            if isinstance(line, Overlong):
                why = f"is over {self._line_limit} bytes ([limits] {self.limit_name})"
                await self._discard(*line, why)
            elif len(line) >= LARGE_BYTES:
                await self._receive_large(line)
            elif line and not line.isspace():
                await self._receive(line)
            await time_slice.maybe_yield()

    async def _receive_large(self, line: bytes) -> None:
        """Large lines are read one at a time. Only behind an answer do small ones go on."""
        if self._large_line:
            await self._large_line
        self._large_line = asyncio.create_task(self._receive(line))
        if not _ANSWER_START.match(line):
            await self._large_line

    async def _receive(self, line: bytes) -> None:
        try:
            message = await wire.decode_in_turns(self.prepare(line), unpack=self.unpack)
        except RpcError as error:
            await self._discard(line[:EDGE], line[-EDGE:], str(error))
            return
        if not isinstance(message, Response):
            try:
                await self._handler(message)
            except Exception:  # Nothing that a child says may end the supervisor.
                log.exception("%s: a message could not be handled", self._name)
        elif isinstance(message.id, int):
            self._settle(message.id, message.outcome)
        else:
            self._log.skipped(line, "answers no request of ours")

    async def _discard(self, head: bytes, tail: bytes, why: str) -> None:
        self._log.skipped(head, why)
        if not head.lstrip().startswith(b"{"):
            return  # It is some other output, which may well quote a message.
        if _METHOD_FIRST.match(head):
            await self._handler(Unreadable(head, why))
        elif found := _LEADING_ID.match(head) or _TRAILING_ID.search(tail):
            self._settle(int(found[1]), CallFailed(f"The answer of the {self._name} {why}."))

    def _settle(self, ident: int, outcome: Json | Exception) -> None:
        self.on_answer(ident)
        answer = self._answers.get(ident)
        if answer is None or answer.done():
            return
        if isinstance(outcome, Exception):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)


@contextlib.asynccontextmanager
async def connect(
    launch: Launch, handler: Handler, *, line_limit: int, history: deque[str]
) -> AsyncIterator[StdioConnection]:
    """Start a child and speak to it. Its stderr goes to the log and to `history`."""
    async with spawn(launch) as process:
        connection = StdioConnection(process, ChildLog(launch, history), line_limit, handler)
        try:
            yield connection
        finally:
            await connection._close()
