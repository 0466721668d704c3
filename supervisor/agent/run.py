"""An interaction that is open: what its worker is given, and where that puts what it sees."""

import asyncio
import contextlib
from abc import ABC, abstractmethod

from supervisor.agent.prompts import Prompt
from supervisor.journal.actions import Action
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.history import Ending
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json

CANNOT_STEER = "This agent cannot be steered"
NOT_RUNNING = "The agent is not at work on that task"


class Output:
    """Keeps the last `limit` characters."""

    def __init__(self, limit: int) -> None:
        self.length = 0  # It counts all that was ever added.
        self._limit = limit
        self._parts: list[str] = []
        self._kept = 0
        self._news: asyncio.Future[None] | None = None

    @property
    def truncated(self) -> bool:
        return self.length > self._limit

    def add(self, text: str) -> None:
        self._parts.append(text)
        self.length += len(text)
        self._kept += len(text)
        if self._kept > 2 * self._limit:
            self.since(0)
        if self._news is not None:
            self._news.set_result(None)
            self._news = None

    def since(self, position: int) -> str:
        """What is still kept of the text after `position`."""
        text = "".join(self._parts)[-self._limit :]
        self._parts, self._kept = [text], len(text)
        return text[max(position - (self.length - len(text)), 0) :]

    def news(self) -> asyncio.Future[None]:
        """Resolves at the next `add`. It is shared, so wait for it with `asyncio.wait`."""
        self._news = self._news or asyncio.get_running_loop().create_future()
        return self._news


class Rejected(SupervisorError):
    """The work has failed. The message is what an await is told."""


class Watcher:
    """Hears when an ACP agent's tool calls can act. This one does nothing with that."""

    def take_news(self) -> str:
        """What the agent must be told before the prompt."""
        return ""

    def hear(self, call: Json) -> None:
        """`call` is all that the agent has said of it so far."""

    def waiting(self, call: Json | None) -> contextlib.AbstractContextManager[None]:
        """Within the block, the agent waits for an answer, which may be about `call`."""
        return contextlib.nullcontext()

    async def catch_up(self) -> None:
        """A question, and then its answer, is held back until this returns."""

    def allow(self, call: Json) -> None:
        """The agent is about to be told that `call` may run."""


class Run:
    work: asyncio.Task[None]
    stored: asyncio.Task[None]  # Done once its end is in the history.

    def __init__(self, origin: Origin, prompt: Prompt, journal: Journal, output_limit: int) -> None:
        assert origin.interaction is not None
        self.origin = origin
        self.number = origin.interaction
        self.prompt = prompt
        self.output = Output(output_limit)  # It becomes the value.
        self.begun = False  # False while it is queued.
        self.queued_because: str | None = None  # If its turn has come, why it still waits.
        self.is_over = False  # True while its last snapshot is taken, and from then on.
        self.stop_reason: str | None = None  # The limit that cut the work short, if one did.
        self.verdict: Ending | None = None  # How it ends, if it was stopped from outside.
        self.watcher = Watcher()
        self._log = journal.log
        self._actions = journal.actions
        self._allowance = journal.limit

    def record(self, kind: Kind, data: Json) -> None:
        """Log an update or some output. One interaction may fill the history, and no more."""
        if self._allowance > 0:
            self._allowance -= self._log.add(self.origin, kind, data)
            if self._allowance <= 0:
                text = "It has filled [agent] history_mb, so no more of its steps are recorded."
                self._log.add(self.origin, Kind.NOTICE, notice("too_much", text))

    def wait_because(self, reason: str) -> None:
        if reason != self.queued_because:
            self.queued_because = reason
            self._log.add(self.origin, Kind.NOTICE, notice("queued", reason))

    def note_tool_call(self, call: Json) -> None:
        """Put an ACP tool call on the receipt, as the agent has described it so far."""
        told: Json = {
            key: str(call[key])[:500] for key in ("title", "kind", "status") if key in call
        }
        name = ascii(call.get("toolCallId"))[:200]
        self._actions.note(self.origin, Action.TOOL_CALL, name, told)

    def tell_of_unseen_images(self) -> None:
        text = "This agent takes no images, so it was told where the files are."
        self._log.add(self.origin, Kind.NOTICE, notice("no_images", text))

    def note_steer(self, prompt: Prompt) -> None:
        self._log.add(self.origin, Kind.STEER, {"text": prompt.text, **prompt.about()})

    def note_report(self, reported: Json) -> None:
        self._actions.note(self.origin, Action.REPORT, "report", reported)

    def stop(self, verdict: Ending) -> bool:
        """End the work early. Returns False if it is over, or is being stopped already."""
        if self.verdict is not None or self.is_over or self.work.done():
            return False  # Cancelling it twice would interrupt its clean-up.
        self.verdict = verdict
        return self.work.cancel()

    def result(self) -> Json:
        cut = {"truncated": True} if self.output.truncated or self.stop_reason else {}
        reason = {"stopReason": self.stop_reason} if self.stop_reason else {}
        return {"value": self.output.since(0), **cut, **reason}


class Worker(ABC):
    def room_for(self, run: Run) -> contextlib.AbstractAsyncContextManager[object]:
        """`run` is queued until this has been entered."""
        return contextlib.nullcontext()

    async def steer(self, run: Run, prompt: Prompt) -> str | None:
        """Put `prompt` into the work that is running, or return why that cannot be done."""
        return CANNOT_STEER

    @abstractmethod
    async def work(self, run: Run) -> None:
        """Do what `run` asks, or raise `Rejected`. If this is cancelled, stop the work first."""
