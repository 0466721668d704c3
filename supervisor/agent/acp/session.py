"""One conversation, as a session of the ACP agent that is running."""

import asyncio
import contextlib
from collections.abc import Callable

from supervisor.agent.acp.choices import Choice
from supervisor.agent.acp.messages import Turn
from supervisor.agent.acp.tool_calls import ToolCalls
from supervisor.agent.run import Rejected, Run
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.log import EventLog
from supervisor.protocol.jsonrpc import Notification, Request
from supervisor.protocol.stdio import CallFailed, StdioConnection
from supervisor.runtime.errors import RpcError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json

_CANCEL_SECONDS = 5.0
_LIMITS = ("max_tokens", "max_turn_requests")
_REFUSALS = ("refusal", "cancelled")


class Session:
    def __init__(
        self,
        ident: str,
        conversation: str,
        connection: StdioConnection,
        events: EventLog,
        on_stuck: Callable[[], None],
    ) -> None:
        self.id = ident
        self.conversation = conversation
        self.mode, self.model = Choice("mode"), Choice("model")
        self.tool_calls = ToolCalls()
        self.requests: dict[int | str, asyncio.Task[Json]] = {}  # Those that we have to answer.
        self.replaying = False  # While it is loaded, the agent repeats what we have logged.
        self.was_denied = False  # Whether a request for permission was, in this turn.
        self._connection = connection
        self._events = events
        self._on_stuck = on_stuck
        self._run: Run | None = None
        self._turn = Turn(events.redactor)

    @property
    def origin(self) -> Origin:
        return self._run.origin if self._run else Origin(self.conversation)

    @property
    def cancelling(self) -> bool:
        return self._run is not None and self._run.verdict is not None

    def learn(self, message: Json) -> None:
        self.mode.learn(message)
        self.model.learn(message)

    async def choose(self, choice: Choice, value: str) -> None:
        """Raises `RpcError` or `CallFailed`."""
        if choice.current != value:
            method, params = choice.request(value)
            answer = await self._connection.request(method, {"sessionId": self.id, **params})
            choice.current = value
            self.learn(answer)

    def receive(self, update: Json) -> None:
        if self.replaying:
            return
        kind = update["sessionUpdate"]
        if kind in ("tool_call", "tool_call_update"):
            call = self.tool_calls.merge(update)
            if self._run and update.keys() & {"title", "kind", "status"}:
                self._run.note_tool_call(call)
        elif kind in ("current_mode_update", "current_model_update", "config_option_update"):
            self.learn(update)
        logged, words = self._turn.read(update)
        if self._run is None:
            self._events.add(self.origin, Kind.UPDATE, logged)
            return
        self._run.record(Kind.UPDATE, logged)
        if words:
            self._run.output.add(words)

    async def prompt(self, run: Run) -> None:
        """Raises `Rejected`, `RpcError` or `CallFailed`."""
        params = {"sessionId": self.id, "prompt": [{"type": "text", "text": run.text}]}
        with self._connection.expecting() as (ident, answer):
            self._run, self._turn, self.was_denied = run, Turn(self._events.redactor), False
            # What follows the answer, however closely, is no part of this turn.
            answer.add_done_callback(lambda _: self._end_turn(run))
            self._connection.send(Request(ident, "session/prompt", params))
            try:
                reason = (await asyncio.shield(answer)).get("stopReason")
            except asyncio.CancelledError:
                await uninterrupted(self._cancel(answer))
                raise
            except RpcError as error:
                if not _is_out_of_tokens(error):
                    raise
                reason = "max_tokens"
            finally:
                self._end_turn(run)
        if reason == "cancelled" and self.was_denied:  # That is how Codex takes a denial.
            text = "The agent ended its turn, as a request of its was denied."
            self._events.add(run.origin, Kind.NOTICE, notice("gave_up", text))
        elif reason in _REFUSALS:
            said = self._events.redactor.tail(run.output.since(0)[-2000:])
            raise Rejected(f"The agent stopped with {reason!r}. {said}".strip())
        run.stop_reason = reason if reason in _LIMITS else None

    def withdraw_requests(self, reason: str) -> None:
        """Close the agent's open questions. It is told that they were cancelled."""
        for task in self.requests.values():
            task.cancel(reason)

    def _end_turn(self, run: Run) -> None:
        if self._run is run:
            run.output.add(self._turn.finish())
            self._run, self._turn = None, Turn(self._events.redactor)

    async def _cancel(self, answer: asyncio.Future[Json]) -> None:
        self._connection.send(Notification("session/cancel", {"sessionId": self.id}))
        self.withdraw_requests("Its interaction was stopped.")
        try:
            with contextlib.suppress(RpcError, CallFailed):
                await asyncio.wait_for(asyncio.shield(answer), _CANCEL_SECONDS)
        except TimeoutError:  # Its words would run into the next interaction's.
            self._on_stuck()


def _is_out_of_tokens(error: RpcError) -> bool:
    """Claude reports that as an error, and not as a stop reason."""
    return isinstance(error.data, dict) and error.data.get("errorKind") == "max_output_tokens"
