"""An interaction that is open: what its worker is given, and where that puts what it sees."""

import asyncio
from typing import Protocol

from supervisor.agent.output import Output
from supervisor.journal.actions import Action
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.history import Ending
from supervisor.journal.service import Journal
from supervisor.runtime.errors import SupervisorError
from supervisor.runtime.types import Json


class Rejected(SupervisorError):
    """The work has failed. The message is what an await is told."""


class Run:
    work: asyncio.Task[None]
    stored: asyncio.Task[None]  # Done once its end is in the history.

    def __init__(self, origin: Origin, text: str, journal: Journal, output_limit: int) -> None:
        self.origin = origin
        self.text = text
        self.output = Output(output_limit)  # It becomes the value.
        self.must_ask = False  # Its caller may not have it run in a mode that asks nothing.
        self.begun = False  # False while it is queued.
        self.stop_reason: str | None = None  # The limit that cut the work short, if one did.
        self.verdict: Ending | None = None  # How it ends, if it was stopped from outside.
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

    def note_tool_call(self, call: Json) -> None:
        """Put an ACP tool call on the receipt, as the agent has described it so far."""
        assert self.origin.interaction is not None
        told: Json = {
            key: str(call[key])[:500] for key in ("title", "kind", "status") if key in call
        }
        name = ascii(call.get("toolCallId"))[:200]
        self._actions.note([self.origin.interaction], Action.TOOL_CALL, name, told)

    def stop(self, verdict: Ending) -> bool:
        """End the work early. Returns False if it is over, or is being stopped already."""
        if self.verdict is not None or self.work.done():
            return False  # Cancelling it twice would interrupt its clean-up.
        self.verdict = verdict
        return self.work.cancel()

    def result(self) -> Json:
        cut = {"truncated": True} if self.output.truncated or self.stop_reason else {}
        reason = {"stopReason": self.stop_reason} if self.stop_reason else {}
        return {"value": self.output.since(0), **cut, **reason}


class Worker(Protocol):
    async def work(self, run: Run) -> None:
        """Do what `run` asks, or raise `Rejected`. If this is cancelled, stop the work first."""
