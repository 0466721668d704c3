"""A conversation's session at the ACP agent, and each of its turns."""

import asyncio
import contextlib
import time
from typing import Any, NamedTuple

from supervisor.agent.acp.jobs import Jobs
from supervisor.agent.acp.modes import Choice, is_meant_as_command
from supervisor.agent.acp.reports import commands_in, with_usage
from supervisor.agent.acp.tool_calls import ToolCalls
from supervisor.agent.prompts import Prompt
from supervisor.agent.run import CANNOT_STEER, NOT_RUNNING, Output, Rejected, Run, Watcher
from supervisor.journal.events import Kind, Origin, notice
from supervisor.journal.log import EventLog
from supervisor.protocol.acp import text_of_block
from supervisor.protocol.jsonrpc import Notification, Request
from supervisor.protocol.stdio import CallFailed, StdioConnection
from supervisor.runtime.errors import RpcError
from supervisor.runtime.redaction import Redactor, StreamRedactor
from supervisor.runtime.tasks import in_thread, uninterrupted
from supervisor.runtime.types import Json

_MESSAGE = "agent_message_chunk"
_CHUNKS = (_MESSAGE, "agent_thought_chunk", "user_message_chunk")
_LATE_SECONDS = 0.1  # The end of a message may come this long after the end of its turn.
_MAX_LATE_WAITS = 20
_LATEST_SECONDS = 5.0  # After this, the same id means an agent that uses its ids again.
_WORK = (*_CHUNKS, "tool_call", "tool_call_update")
_THINKING_SECONDS = 60.0  # An agent that works may be silent for this long.
_MAX_OPEN_CALLS = 100
_LIMITS = ("max_tokens", "max_turn_requests")
_REFUSALS = ("refusal", "cancelled")


class Turn:
    """Follows the updates of one turn, or of the time between two."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactors = {kind: StreamRedactor(redactor) for kind in _CHUNKS}
        self._message_id: Any = None
        self._interrupted = False  # A tool call has come since the last words.
        self._ending = ""  # The last two characters of the value.

    def read(self, update: Json) -> tuple[Json, str]:
        """Return the update as it may be logged, and what it adds to the value."""
        kind, content = update["sessionUpdate"], update.get("content")
        self._interrupted |= kind == "tool_call"
        if kind not in _CHUNKS or not isinstance(content, dict):
            return update, ""
        if isinstance(text := content.get("text"), str):
            if (logged := self._redactors[kind].feed(text)) != text:
                update = {**update, "content": {**content, "text": logged}}
        else:
            text = text_of_block(content)
        return update, self._set_apart(text, update.get("messageId")) if kind == _MESSAGE else ""

    @property
    def may_go_on(self) -> bool:
        """Whether a later chunk could be known as part of its last message."""
        return self._message_id is not None

    def goes_on_with(self, update: Json) -> bool:
        is_chunk = self.may_go_on and update["sessionUpdate"] == _MESSAGE
        return is_chunk and update.get("messageId") == self._message_id

    def _set_apart(self, text: str, message_id: Any) -> str:
        """Begin each message but the first with an empty line."""
        if not text:
            return ""
        is_new = self._interrupted or (message_id is not None and message_id != self._message_id)
        if is_new and self._ending:
            text = "\n" * (2 - len(self._ending) + len(self._ending.rstrip("\n"))) + text
        self._message_id = self._message_id if message_id is None else message_id
        self._interrupted, self._ending = False, (self._ending + text[-2:])[-2:]
        return text


class Abilities(NamedTuple):
    """What the agent's greeting offers."""

    images: bool = False
    steering: bool = False


class Session:
    def __init__(
        self,
        ident: str,
        conversation: str,
        connection: StdioConnection,
        events: EventLog,
        cancel_timeout: float,
        abilities: Abilities,
    ) -> None:
        self.id = ident
        self.conversation = conversation
        self.mode, self.model = Choice("mode"), Choice("model")
        self.commands: list[Json] = []
        self.tool_calls = ToolCalls()
        self.jobs = Jobs(connection.process.tree)
        self.requests: dict[int | str, asyncio.Task[Json]] = {}  # Those that we have to answer.
        self.replaying = False  # While it is loaded, the agent repeats what we have logged.
        self.has_had_a_prompt = False
        self.was_denied = False  # Whether a request for permission was, in this turn.
        self._connection = connection
        self._events = events
        self._cancel_timeout = cancel_timeout
        self._abilities = abilities
        self._run: Run | None = None
        self._newest: Run | None = None  # It may have ended.
        self._interjection: asyncio.Future[None] = asyncio.Future()
        self._interjected: list[str] = []
        # An agent reads a steer when its next tool call has ended, and a cancel drops it unread.
        self._unread_steers: list[Json] = []
        self._report: Json = {}
        self._turn = Turn(events.redactor)
        self._last: tuple[Run, Turn] | None = None  # The turn before.
        self._last_ends = 0.0
        self._callers: dict[str, Run] = {}  # By the id of each call that is open.
        self._worked_until = 0.0

    @property
    def origin(self) -> Origin:
        return self._run.origin if self._run else Origin(self.conversation)

    @property
    def works_between_turns(self) -> bool:
        return time.monotonic() < self._worked_until

    @property
    def cancelling(self) -> bool:
        return self._run is not None and bool(self._run.verdict or self._interjected)

    @property
    def watcher(self) -> Watcher:
        return self._run.watcher if self._run else Watcher()

    def learn(self, message: Json) -> None:
        self.mode.learn(message)
        self.model.learn(message)

    async def choose(self, choice: Choice, value: str) -> None:
        """Raises `RpcError` or `CallFailed`."""
        if choice.current != value or choice.is_in_doubt:
            method, params = choice.request(value)
            answer = await self._connection.request(method, {"sessionId": self.id, **params})
            choice.current, choice.is_in_doubt = value, False
            self.learn(answer)

    def doubt_mode(self, likely: str | None) -> None:
        """A lasting answer may have changed the mode, so it is set again before the next prompt."""
        self.mode.is_in_doubt = True
        if likely in self.mode.offered:
            self.receive({"sessionUpdate": "current_mode_update", "currentModeId": likely})

    def receive(self, update: Json) -> None:
        kind = update["sessionUpdate"]
        if kind == "available_commands_update":
            self.commands[:] = commands_in(update)
        if self.replaying:
            return
        if kind == "usage_update":
            self._report = with_usage(self._report, update)
            if self._newest and self._report:
                self._newest.note_report(self._report)
        elif kind in ("tool_call", "tool_call_update"):
            call = self.tool_calls.merge(update)
            if self._reads_steers_after(update.get("status")):
                self._unread_steers.clear()
            self.jobs.hear(call)
            self.watcher.hear(call)
            if (caller := self._caller_of(update)) and update.keys() & {"title", "kind", "status"}:
                caller.note_tool_call(call)
        elif kind in ("current_mode_update", "current_model_update", "config_option_update"):
            self.learn(update)
            if not self.has_had_a_prompt:  # It only repeats how we have set it up.
                return
        is_late = self._last and time.monotonic() < self._last_ends
        is_late = is_late and self._last and self._last[1].goes_on_with(update)
        run, turn = self._last if self._last and is_late else (self._run, self._turn)
        logged, words = turn.read(update)
        if run is None:
            if kind in _WORK:
                self._worked_until = time.monotonic() + _THINKING_SECONDS
            self._events.add(self.origin, Kind.UPDATE, logged)
            return
        run.record(Kind.UPDATE, logged)
        if words:
            run.output.add(words)

    async def prompt(self, run: Run) -> None:
        """Raises `Rejected`, `RpcError` or `CallFailed`."""
        # Agents take a slash command only at the very start of a prompt.
        news = "" if is_meant_as_command(run.prompt.text) else run.watcher.take_news()
        blocks = [*_as_blocks(news), *await self._blocks_of(run.prompt, run)]
        turn = Turn(self._events.redactor)
        reason = await self._take_turn(run, turn, blocks)
        while self._interjected or (self._has_given_up(reason) and self._unread_steers):
            blocks = [*self._unread_steers, *_as_blocks("\n\n".join(self._interjected))]
            reason = await self._take_turn(run, turn, blocks)
        if turn.may_go_on:
            await _until_quiet(run.output)
        if self._has_given_up(reason):
            text = "The agent ended its turn, as a request of its was denied."
            self._events.add(run.origin, Kind.NOTICE, notice("gave_up", text))
        elif reason in _REFUSALS:
            said = self._events.redactor.tail(run.output.since(0)[-2000:])
            raise Rejected(f"The agent stopped with {reason!r}. {said}".strip())
        run.stop_reason = reason if reason in _LIMITS else None

    def interject(self, origin: Origin, text: str) -> bool:
        """End the running turn, and go on with `text` as a part of the same interaction.

        No answer in ACP carries words, and an agent that was merely denied would try another way
        before a steer could reach it. Returns False if that interaction has no turn now.
        """
        if self._run is None or self._run.origin != origin:
            return False
        self._interjected.append(text)
        if not self._interjection.done():
            self._interjection.set_result(None)
        return True

    async def steer(self, run: Run, prompt: Prompt) -> str | None:
        """Return why `prompt` could not be put into the running turn, if so."""
        if not self._abilities.steering:
            return CANNOT_STEER
        if is_meant_as_command(prompt.text):
            return "The agent takes a command only between tasks"
        blocks = await self._blocks_of(prompt, run)
        if self._run is not run or self.cancelling:
            return NOT_RUNNING
        # Without this, a steer that comes late would start a turn that no interaction owns.
        meta = {"steering": {"idleBehavior": "promptRequired"}}
        params = {"sessionId": self.id, "prompt": blocks, "_meta": meta}
        try:
            async with asyncio.timeout(self._cancel_timeout):
                answer = await self._connection.request("_session/steering", params)
        except TimeoutError:
            return None  # The agent has it, and must not get it twice.
        except (RpcError, CallFailed):
            answer = {}
        if answer.get("outcome") in ("injected", "startedNewTurn"):
            self._unread_steers += blocks
            return None
        return NOT_RUNNING if answer.get("outcome") == "promptRequired" else "The agent refused it"

    def withdraw_requests(self, reason: str) -> None:
        """Close the agent's open questions. It is told that they were cancelled."""
        for task in self.requests.values():
            task.cancel(reason)

    def _has_given_up(self, stop_reason: Any) -> bool:
        return stop_reason == "cancelled" and self.was_denied  # That is how Codex takes a denial.

    def _reads_steers_after(self, status: Any) -> bool:
        """A denied call fails too, and one call may end while the agent asks about another."""
        has_run = status == "completed" or (status == "failed" and not self.was_denied)
        return has_run and self._run is not None and not (self.requests or self.cancelling)

    async def _blocks_of(self, prompt: Prompt, run: Run) -> list[Json]:
        if prompt.has_images and self._abilities.images:
            return await in_thread(lambda: prompt.as_blocks(with_images=True))
        if prompt.has_images:
            run.tell_of_unseen_images()
        return prompt.as_blocks(with_images=False)

    async def _take_turn(self, run: Run, turn: Turn, blocks: list[Json]) -> Any:
        """Return why the agent stopped."""
        params = {"sessionId": self.id, "prompt": blocks}
        with self._connection.expecting() as (ident, answer):
            self._run, self._newest, self._turn, self.was_denied = run, run, turn, False
            self._interjection, self._interjected, self._unread_steers = asyncio.Future(), [], []
            self.has_had_a_prompt = True
            self.jobs.begin_turn()
            # Of what follows the answer, only the rest of its last message is part of this turn.
            answer.add_done_callback(lambda _: self._end_turn(run))
            self._connection.send(Request(ident, "session/prompt", params))
            try:
                either: list[asyncio.Future[Any]] = [answer, self._interjection]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not answer.done():
                    await uninterrupted(self._cancel(answer))
                    return None
                return answer.result().get("stopReason")
            except asyncio.CancelledError:
                await uninterrupted(self._cancel(answer))
                raise
            except RpcError as error:
                if not _is_out_of_tokens(error):
                    raise
                return "max_tokens"
            finally:
                self._end_turn(run)

    def _caller_of(self, update: Json) -> Run | None:
        """The run that began a tool call, which may have ended before the call does."""
        ident = str(update.get("toolCallId"))
        caller = self._callers.pop(ident, self._run)
        caller = self._run if update["sessionUpdate"] == "tool_call" else caller
        if caller and update.get("status") not in ("completed", "failed"):
            self._callers[ident] = caller
        if len(self._callers) > _MAX_OPEN_CALLS:
            del self._callers[next(iter(self._callers))]
        return caller

    def _end_turn(self, run: Run) -> None:
        if self._run is run:
            self.jobs.end_turn()
            if self._turn.may_go_on:
                self._last, self._last_ends = (run, self._turn), time.monotonic() + _LATEST_SECONDS
            self._run, self._turn = None, Turn(self._events.redactor)

    async def _cancel(self, answer: asyncio.Future[Json]) -> None:
        unfinished = self.jobs.unfinished()
        self._connection.send(Notification("session/cancel", {"sessionId": self.id}))
        self.withdraw_requests("Its interaction was stopped.")
        try:
            with contextlib.suppress(RpcError, CallFailed):
                await asyncio.wait_for(asyncio.shield(answer), self._cancel_timeout)
        except TimeoutError:  # Its words would run into the next interaction's.
            self._connection.kill("ignored a cancel")
        if unfinished:
            await in_thread(lambda: self.jobs.end(unfinished))


def _as_blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


async def _until_quiet(output: Output) -> None:
    for _ in range(_MAX_LATE_WAITS):
        heard, _ = await asyncio.wait([output.news()], timeout=_LATE_SECONDS)
        if not heard:
            return


def _is_out_of_tokens(error: RpcError) -> bool:
    """Claude reports that as an error, and not as a stop reason."""
    return isinstance(error.data, dict) and error.data.get("errorKind") == "max_output_tokens"
