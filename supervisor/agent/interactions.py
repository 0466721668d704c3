"""The interactions of a `command` or `acp` agent: queued, run, recorded and awaited."""

import asyncio
import contextlib
import logging
import math
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass

from supervisor.agent.run import Rejected, Run, Worker
from supervisor.journal.events import NOWHERE, Origin
from supervisor.journal.history import CUT_OFF, Ending
from supervisor.journal.service import Journal
from supervisor.protocol.interactions import START
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.model import AgentSettings

log = logging.getLogger(__name__)

Hook = Callable[[str], AbstractAsyncContextManager[object]]
OnOutput = Callable[[int, str], None]  # Gets the output's length so far, and what is new in it.

_STREAM_PAUSE_SECONDS = 0.05
_MOST_SPANS = 1000
_TICK_SECONDS = 0.01  # The kernel rounds a process's start down to this.


@dataclass
class _Span:
    """When an interaction's work began and ended."""

    interaction: int
    began: float
    ended: float = math.inf


class _Lane:
    """Runs that take turns, in the order in which they came."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.turns = asyncio.Semaphore(width)
        self.open = 0


class Interactions:
    """Everything that takes an id raises a `SupervisorError` for an unknown one."""

    def __init__(self, settings: AgentSettings, journal: Journal) -> None:
        self.opened = asyncio.Event()  # Set once a release's interactions have been imported.
        self._settings = settings
        self._journal = journal
        self._history = journal.history
        self._worker: Worker | None = None
        self._cancel_listeners: list[Callable[[Origin], Awaitable[None]]] = []
        self._hooks: list[Hook] = []
        self._open: dict[int, Run] = {}
        self._lanes: dict[str | None, _Lane] = {}
        self._had_work = False
        self._spans: deque[_Span] = deque(maxlen=_MOST_SPANS)

    def around(self, hook: Hook) -> None:
        """Have each interaction's work happen within `hook(interaction_id)`."""
        self._hooks.append(hook)

    def on_cancel(self, listener: Callable[[Origin], Awaitable[None]]) -> None:
        """Have `listener` hear of each cancelled interaction, before its end is stored."""
        self._cancel_listeners.append(listener)

    @contextlib.asynccontextmanager
    async def served_by(self, worker: Worker) -> AsyncIterator[None]:
        """Give new interactions to `worker`. Leaving the block cuts off those that are open."""
        self._worker = worker
        try:
            yield
        finally:
            self._worker = None
            await uninterrupted(self.stop_all(Ending("rejected", CUT_OFF)))

    async def start(self, text: str, conversation: str, *, must_ask: bool = False) -> str:
        if (worker := self._worker) is None:
            raise SupervisorError("The agent is restarting. Try again in a moment.")
        # An ACP conversation takes one prompt at a time. Commands share one lane.
        name = conversation if self._settings.kind == "acp" else None
        lane = self._lanes.get(name) or _Lane(self._settings.concurrency)
        queued = sum(max(each.open - each.width, 0) for each in self._lanes.values())
        if lane.open >= lane.width and queued >= self._settings.queue:
            raise SupervisorError(f"The queue is full: {queued} are waiting ([agent] queue).")
        self._lanes[name] = lane
        lane.open += 1
        return await uninterrupted(self._begin(worker, text, conversation, name, must_ask))

    async def wait(self, ident: str, on_output: OnOutput) -> Json:
        """Return the result, or raise why there is none. Giving up leaves the work going."""
        number = await self._number(ident)
        if run := self._open.get(number):
            await _stream(run, on_output)
        ending = await self._history.ending_of(number)
        assert ending is not None
        if ending.state == "completed":
            return dict(ending.outcome)
        raise SupervisorError(
            f"Interaction {ident} was {ending.state}. {ending.outcome or ''}".strip()
        )

    async def cancel(self, ident: str) -> Json:
        number, active = await self._number(ident), False
        if run := self._open.get(number):
            active = run.stop(Ending("cancelled"))
            await asyncio.wait([run.stored])
        return {"cancelled": await self.state_of(ident) == "cancelled", "wasActive": active}

    async def state_of(self, ident: str) -> str:
        return str(await self._history.state_of(await self._number(ident)))

    async def newest(
        self,
        limit: int,
        before: str | None = None,
        state: str | None = None,
        conversation: str | None = None,
    ) -> list[Json]:
        await self.opened.wait()
        rows = await self._history.newest(limit, before, state, conversation)
        asking = {question.origin.interaction for question in self._journal.questions.pending()}
        for row in (row for row in rows if row["state"] == "pending"):
            run = self._open.get(number := int(row["interactionId"]))
            begun = "waiting" if number in asking else "running"
            row["phase"] = "queued" if run and not run.begun else begun
        return rows

    async def stop_all(self, verdict: Ending, conversation: str | None = None) -> None:
        """End those that are open, or those of one conversation, and wait for that."""
        runs = [r for r in self._open.values() if conversation in (None, r.origin.conversation)]
        for run in runs:
            run.stop(verdict)
        if runs:
            await asyncio.wait([run.stored for run in runs])

    def reject_queued(self) -> None:
        verdict = Ending("rejected", "The supervisor shut down before its turn came.")
        for run in self._open.values():
            if not run.begun:
                run.stop(verdict)

    def running(self) -> list[Origin]:
        """Those whose work has begun and has not ended."""
        return [run.origin for run in self._open.values() if run.begun and not run.work.done()]

    def running_ago(self, seconds: float) -> list[int]:
        """The interactions whose work was under way so long ago, as far as is remembered."""
        then = time.monotonic() - seconds
        return [s.interaction for s in self._spans if s.began - _TICK_SECONDS <= then <= s.ended]

    def origin_of_work(self, conversation: str | None = None) -> Origin:
        """The interaction behind something that the agent does, as far as that can be told.

        `conversation` is the agent's own claim, which counts only among several that are running.
        """
        running = self.running()
        claimed = [origin for origin in running if origin.conversation == conversation]
        for candidates in (running, claimed):
            if len(candidates) == 1:
                return candidates[0]
        return Origin(conversation) if conversation else NOWHERE

    @property
    def any_open(self) -> bool:
        return bool(self._lanes)

    def had_work(self) -> bool:
        """Whether one has been open since this was last asked."""
        had, self._had_work = self._had_work or self.any_open, False
        return had

    async def _number(self, ident: str) -> int:
        await self.opened.wait()
        if re.fullmatch(r"0|[1-9][0-9]{0,17}", ident):
            number = int(ident)
            if number in self._open or await self._history.state_of(number):
                return number
        raise SupervisorError(f"Unknown interaction {ident[:100]!r}. Ids come from {START}.")

    async def _begin(
        self, worker: Worker, text: str, conversation: str, lane: str | None, must_ask: bool
    ) -> str:
        async with AsyncExitStack() as stack:
            stack.callback(self._leave, lane)
            origin = await self._history.begin(conversation, text)
            held = stack.pop_all()  # Its place in the lane is held until its end is stored.
        assert origin.interaction is not None
        run = Run(origin, text, self._journal, self._settings.output_limit)
        run.must_ask = must_ask
        run.work = asyncio.create_task(self._work(worker, run, self._lanes[lane], held))
        run.stored = asyncio.create_task(self._store(run, held))
        self._open[origin.interaction] = run
        held.callback(self._open.pop, origin.interaction)
        if worker is not self._worker:  # The agent died while this was being recorded.
            run.stop(Ending("rejected", CUT_OFF))
        return str(origin.interaction)

    def _leave(self, name: str | None) -> None:
        self._had_work = True
        self._lanes[name].open -= 1
        if not self._lanes[name].open:
            del self._lanes[name]

    async def _work(self, worker: Worker, run: Run, lane: _Lane, held: AsyncExitStack) -> None:
        await held.enter_async_context(lane.turns)
        run.begun = True
        async with AsyncExitStack() as stack:
            for hook in self._hooks:
                await stack.enter_async_context(hook(str(run.origin.interaction)))
            self._spans.append(span := _Span(run.origin.interaction or 0, time.monotonic()))
            stack.callback(lambda: setattr(span, "ended", time.monotonic()))
            if seconds := self._settings.timeout:
                why = f"It was stopped after {seconds:g} s ([agent] timeout)."
                loop = asyncio.get_running_loop()
                stack.callback(loop.call_later(seconds, run.stop, Ending("rejected", why)).cancel)
            await worker.work(run)

    async def _store(self, run: Run, held: AsyncExitStack) -> None:
        async with held:
            await asyncio.wait([run.work])
            ending = _ending_of(run)
            for listener in self._cancel_listeners if ending.state == "cancelled" else ():
                await listener(run.origin)
            await self._history.finish(run.origin, ending)


def _ending_of(run: Run) -> Ending:
    if run.work.cancelled():
        return run.verdict or Ending("rejected", CUT_OFF)
    error = run.work.exception()
    if error is None:
        return Ending("completed", run.result())
    if not isinstance(error, Rejected):
        log.error("interaction %s failed", run.origin.interaction, exc_info=error)
        return Ending("rejected", "The supervisor failed. Its log has the cause.")
    return run.verdict or Ending("rejected", str(error))


async def _stream(run: Run, on_output: OnOutput) -> None:
    output, position = run.output, 0
    while position < output.length or not run.stored.done():
        if position < output.length:
            on_output(output.length, output.since(position))
            position = output.length
            await asyncio.wait([run.stored], timeout=_STREAM_PAUSE_SECONDS)
        else:
            await asyncio.wait([run.stored, output.news()], return_when=asyncio.FIRST_COMPLETED)
