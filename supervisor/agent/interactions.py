"""The interactions of a `command` or `acp` agent: queued, run, recorded and awaited."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from supervisor.agent.actors import Actors
from supervisor.agent.prompts import Prompt
from supervisor.agent.run import NOT_RUNNING, Rejected, Run, Worker
from supervisor.journal.history import CUT_OFF, Ending
from supervisor.journal.service import Journal
from supervisor.protocol.interactions import START
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

Hook = Callable[[Run], AbstractAsyncContextManager[object]]
OnOutput = Callable[[int, str], None]  # Gets the output's length so far, and what is new in it.

_STREAM_PAUSE_SECONDS = 0.05
_LARGEST_PROMPTS_OPEN = 8


class _Lane:
    """Runs that take turns, in the order in which they came."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.turns = asyncio.Semaphore(width)
        self.open = 0


class Interactions:
    """Everything that takes an id raises a `SupervisorError` for an unknown one."""

    def __init__(
        self, settings: Settings, journal: Journal, actors: Actors, hooks: Sequence[Hook]
    ) -> None:
        """Each interaction's work happens within each `hook(run)`."""
        self.opened = asyncio.Event()  # Set once a release's interactions have been imported.
        self._settings = settings.agent
        self._journal = journal
        self._actors = actors
        self._hooks = hooks
        self._max_prompt = settings.limits.prompt
        self._held_bytes = 0  # Of the prompts of all that are open.
        self._history = journal.history
        self._worker: Worker | None = None
        self._open: dict[int, Run] = {}
        self._lanes: dict[str | None, _Lane] = {}
        self._had_work = False

    @contextlib.asynccontextmanager
    async def served_by(self, worker: Worker) -> AsyncIterator[None]:
        """Give new interactions to `worker`. Leaving the block cuts off those that are open."""
        self._worker = worker
        try:
            yield
        finally:
            self._worker = None
            await uninterrupted(self.stop_all(Ending("rejected", CUT_OFF)))

    async def start(self, prompt: Prompt, conversation: str) -> str:
        if (worker := self._worker) is None:
            raise SupervisorError("The agent is restarting. Try again in a moment.")
        # An ACP conversation takes one prompt at a time. Commands share one lane.
        name = conversation if self._settings.kind == "acp" else None
        lane = self._lanes.get(name) or _Lane(self._settings.concurrency)
        queued = sum(max(each.open - each.width, 0) for each in self._lanes.values())
        lacking_room = sum(bool(r.queued_because) and not r.begun for r in self._open.values())
        queued += lacking_room
        if (lane.open >= lane.width or lacking_room) and queued >= self._settings.queue:
            raise SupervisorError(f"The queue is full: {queued} are waiting ([agent] queue).")
        size = self._size_if_it_fits(prompt.text)
        self._held_bytes += size
        self._lanes[name] = lane
        lane.open += 1
        return await uninterrupted(self._begin(worker, prompt, conversation, name, size))

    async def steer(self, ident: str, prompt: Prompt) -> str | None:
        """Put `prompt` into a running interaction, or return why that cannot be done."""
        self._size_if_it_fits(prompt.text)
        run = self._open.get(await self._number(ident))
        if not (run and self._worker):
            return NOT_RUNNING
        if (why_not := await self._worker.steer(run, prompt)) is None:
            run.note_steer(prompt)
        return why_not

    async def conversation_of(self, ident: str) -> str:
        return await self._history.conversation_of(await self._number(ident))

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
        query: str | None = None,
    ) -> list[Json]:
        await self.opened.wait()
        rows = await self._history.newest(limit, before, state, conversation, query)
        asking = {question.origin.interaction for question in self._journal.questions.pending()}
        for row in (row for row in rows if row["state"] == "pending"):
            run = self._open.get(number := int(row["interactionId"]))
            begun = "waiting" if number in asking else "running"
            row["phase"] = "queued" if run and not run.begun else begun
            if run and not run.begun and run.queued_because:
                row["reason"] = run.queued_because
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
        self, worker: Worker, prompt: Prompt, conversation: str, lane: str | None, size: int
    ) -> str:
        async with AsyncExitStack() as stack:
            stack.callback(self._leave, lane, size)
            origin = await self._history.begin(conversation, prompt.text, **prompt.about())
            held = stack.pop_all()  # Its place in the lane is held until its end is stored.
        assert origin.interaction is not None
        run = Run(origin, prompt, self._journal, self._settings.output_limit)
        run.work = asyncio.create_task(self._work(worker, run, self._lanes[lane], held))
        run.stored = asyncio.create_task(self._store(run, held))
        self._open[origin.interaction] = run
        held.callback(self._open.pop, origin.interaction)
        if worker is not self._worker:  # The agent died while this was being recorded.
            run.stop(Ending("rejected", CUT_OFF))
        return str(origin.interaction)

    def _size_if_it_fits(self, text: str) -> int:
        size, most = len(text.encode(errors="replace")), self._max_prompt
        if size > most:
            raise SupervisorError(
                f"The prompt has over {most:,} bytes ([limits] prompt). Put the text in a file of "
                "the workspace, and name that."
            )
        if self._held_bytes + size > _LARGEST_PROMPTS_OPEN * most:
            raise SupervisorError(
                f"The queue is full: its prompts may have {_LARGEST_PROMPTS_OPEN} times "
                "[limits] prompt in all. Wait for one to end."
            )
        return size

    def _leave(self, name: str | None, size: int) -> None:
        self._held_bytes -= size
        self._had_work = True
        self._lanes[name].open -= 1
        if not self._lanes[name].open:
            del self._lanes[name]

    async def _work(self, worker: Worker, run: Run, lane: _Lane, held: AsyncExitStack) -> None:
        await held.enter_async_context(lane.turns)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(worker.room_for(run))
            run.begun = True
            stack.enter_context(self._actors.during(run.origin))
            for hook in self._hooks:
                await stack.enter_async_context(hook(run))
            timeouts = {
                "[agent] timeout": self._settings.timeout,
                "its timeout": run.prompt.timeout,
            }
            for name, seconds in timeouts.items():
                if seconds:
                    verdict = Ending("rejected", f"It was stopped after {seconds:g} s ({name}).")
                    timer = asyncio.get_running_loop().call_later(seconds, run.stop, verdict)
                    stack.callback(timer.cancel)
            try:
                await worker.work(run)
            finally:
                run.is_over = True

    async def _store(self, run: Run, held: AsyncExitStack) -> None:
        async with held:
            await asyncio.wait([run.work])
            await self._history.finish(run.origin, _ending_of(run))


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
