"""Following one interaction to its end: its steps, its questions and its result."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import click

from supervisor.cli.client import CommandClient, Feed, Link
from supervisor.cli.dialog import Dialog
from supervisor.cli.output import GONE, INTERRUPTED, emit, say, suggested
from supervisor.cli.questions import show_how_to_answer
from supervisor.cli.screen import Screen, echoing, has_typed, is_interactive, shorten, typed_prompt
from supervisor.cli.transcript import Transcript
from supervisor.client import ClientError, Event, Question, Refused, ToolError, Unreachable
from supervisor.protocol.interactions import STATUS
from supervisor.runtime.types import Json

OnNext = Callable[[str], None]

_TICK_SECONDS = 0.1
_PHASES = {"waiting": "waits for an answer", "running": "is running", "queued": "is queued"}


def follow(
    client: CommandClient, ident: str, *, is_new: bool, on_next: OnNext | None = None
) -> None:
    """Show the steps on stderr and print the result, unless a terminal has just shown it.

    `is_new` says that this command started it, so that its prompt need not be repeated. With
    `on_next`, what is typed steers the task, or else becomes an interaction whose id that gets.
    """
    try:
        if prompt := _first_event(client, ident):
            client.spins = False
            result, is_shown = _Follower(client, ident, prompt, is_new, on_next).follow()
        else:
            result, is_shown = _await_with_progress(client, ident)
    except KeyboardInterrupt:
        say(f"Interaction {ident} goes on.")
        say(f"  To come back: {suggested('await')} {ident}")
        say(f"  To end it: {suggested('cancel')} {ident}")
        raise click.exceptions.Exit(INTERRUPTED) from None
    if not (is_shown and sys.stdout.isatty() and sys.stderr.isatty()):
        emit(result)


def still_open(client: CommandClient, event: Event) -> Question | None:
    """The question of an event as the inbox has it, which for a gateway call has the arguments."""
    if event["kind"] == "question" and not event["data"].get("automatic"):
        with contextlib.suppress(ClientError):
            return next((q for q in client.questions() if q["id"] == event["data"]["id"]), None)
    return None


def show_without_asking(transcript: Transcript, event: Event, question: Question | None) -> None:
    if question is None:
        transcript.show(event)
    else:
        transcript.show_question(question)
        show_how_to_answer(transcript.screen, question)


class _Follower:
    def __init__(
        self, client: CommandClient, ident: str, prompt: Event, is_new: bool, on_next: OnNext | None
    ) -> None:
        self._on_next = on_next
        self._client = client
        self._ident = ident
        self._prompt = prompt
        self._is_new = is_new
        self._may_answer = "answer" in client.get("/whoami")["scopes"]
        self._screen = Screen(sys.stderr)
        self._transcript = Transcript(self._screen)
        self._result: Future[Json] = Future()
        self._unanswered: set[str] = set()
        self._is_queued = self._is_cut_off = self._was_over = False

    def follow(self) -> tuple[Json, bool]:
        """Return the result, and whether the transcript holds all of it."""
        # The result is asked for now, as a supervisor that is shutting down takes no new calls.
        threading.Thread(target=self._await_result, daemon=True).start()
        try:
            with echoing(False):
                end = self._show_steps()
        finally:
            self._screen.end_line()
        if self._screen.is_terminal and not (end and end["state"] == "completed"):
            self._screen.gap()
        try:
            result = self._result.result()
        except (Unreachable, Refused):
            if end and end["state"] != "completed":
                why = f"Interaction {self._ident} was {end['state']}. {end.get('error', '')}"
                raise ToolError(why.strip()) from None
            result = self._client.wait(self._ident)
        return result, bool(end) and (self._transcript.has_shown_value or not result["value"])

    def _await_result(self) -> None:
        try:
            # Asking for progress gets a stream, whose heartbeats keep an edge from closing it.
            self._result.set_result(self._client.wait(self._ident, lambda text: None))
        except Exception as error:
            self._result.set_exception(error)

    def _show_steps(self) -> Json | None:
        """Return the data of its `end`, or None if the result came and the stream then broke."""
        if not self._is_new:
            state = self._client.call(STATUS, {"interactionId": self._ident})["state"]
            self._was_over = state != "pending"
            if self._screen.is_terminal:
                self._transcript.show(self._prompt)
        self._tell_of_queue()
        # Live work is followed unfiltered, for the questions and notices that name no interaction.
        only = self._ident if self._was_over else None
        began = time.monotonic()
        with contextlib.closing(
            Feed(self._client, self._prompt["seq"], only, self._is_end)
        ) as feed:
            while not (self._is_cut_off and self._has_result()):
                if self._on_next and has_typed():
                    self._steer(self._on_next)
                item = feed.take(_TICK_SECONDS)
                if item is None:
                    self._transcript.catch_up()
                    self._screen.status(f"{time.monotonic() - began:.0f} s  {self._activity()}")
                elif isinstance(item, Link):
                    self._is_cut_off = item is Link.LOST
                elif self._is_end(item):
                    if item["data"]["state"] == "completed":  # Any other end is our own error.
                        self._transcript.show(item)
                    return item["data"]
                elif self._concerns_us(item):
                    self._show(item)
                if item is Link.LOST and not self._has_result() and not self._screen.is_terminal:
                    self._transcript.notice(GONE)
        return None

    def _steer(self, on_next: OnNext) -> None:
        """The steps wait while a line is typed."""
        self._transcript.begin_block()
        try:
            text = typed_prompt()
        except EOFError:
            self._on_next, text = None, ""
        self._screen.line_was_typed()
        if text.strip() in ("/exit", "/quit"):
            raise KeyboardInterrupt
        try:
            result = self._client.steer(self._ident, text) if text.strip() else None
        except ClientError as error:
            self._transcript.notice(f"That was not sent. The up arrow brings it back. {error}")
            return
        if result and result["steered"]:
            self._transcript.steered_here.append(text)
        elif result:
            self._transcript.notice(" ".join(result["notes"]), is_calm=True)
            on_next(result["interactionId"])

    def _show(self, event: Event) -> None:
        self._is_queued &= event["interactionId"] is None
        if event["kind"] == "output" and self._was_over and not self._screen.is_terminal:
            return  # For a finished command, a program gets the value alone.
        if event["kind"] == "answer":
            self._unanswered.discard(event["data"]["id"])
        if question := still_open(self._client, event):
            self._unanswered.add(question["id"])
        if question and not self._may_answer:
            self._transcript.show_question(question)
            self._transcript.notice("Your token lacks the scope answer, so this waits for another.")
        elif question and is_interactive():
            Dialog(self._client, self._transcript, question, event["seq"]).hold()
        else:
            show_without_asking(self._transcript, event, question)

    def _tell_of_queue(self) -> None:
        arguments = {"state": "pending", "before": str(int(self._ident) + 1), "limit": 1000}
        rows: list[Any] = []
        with contextlib.suppress(ClientError):
            rows = self._client.call("interaction_list", arguments)["interactions"]
        if len(rows) < 2 or (rows[0]["interactionId"], rows[0]["phase"]) != (self._ident, "queued"):
            return
        ours, *older = rows
        if "reason" in ours:  # A notice tells of that.
            return
        ahead = [row for row in older if row["conversationId"] == ours["conversationId"]] or older
        first, more = ahead[-1], f", and {len(ahead) - 1} more" if len(ahead) > 1 else ""
        self._is_queued = True
        self._transcript.notice(
            f"Queued behind interaction {first['interactionId']}, which {_PHASES[first['phase']]} "
            f"({shorten(first['input'], 50)}){more}.\n"
            f"To see that one: {suggested('await')} {first['interactionId']}"
        )

    def _activity(self) -> str:
        if self._is_cut_off:
            return GONE
        if self._unanswered:
            return "Waiting for an answer"
        return "Queued" if self._is_queued else self._transcript.tool_calls.running or "Working"

    def _has_result(self) -> bool:
        return self._result.done() and isinstance(self._result.exception(), ToolError | None)

    def _is_end(self, event: Event) -> bool:
        return event["kind"] == "end" and event["interactionId"] == self._ident

    def _concerns_us(self, event: Event) -> bool:
        if event["interactionId"] is not None:
            return event["interactionId"] == self._ident
        is_near = event["conversationId"] in (None, self._prompt["conversationId"])
        return is_near and event["kind"] in ("question", "answer", "notice")


def _first_event(client: CommandClient, ident: str) -> Event | None:
    """None if the agent keeps no events, or the id is unknown."""
    with (
        contextlib.suppress(Refused),
        contextlib.closing(client.events(interaction=ident, follow=False)) as events,
    ):
        return next(events, None)
    return None


def _await_with_progress(client: CommandClient, ident: str) -> tuple[Json, bool]:
    shown: list[str] = []

    def show(text: str) -> None:
        shown.append(text)
        say(text.replace("\r\n", "\n"), end="")

    try:
        result = client.wait(ident, show)
    finally:
        if shown and not shown[-1].endswith("\n"):
            say("")
    return result, bool(shown) and result == {"value": "".join(shown)}
