"""Approvals as questions: shown in the one inbox, and waited for by the call that needs them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from supervisor.gateway.approvals import Approvals
from supervisor.gateway.refusal import Refusal
from supervisor.journal.events import NOWHERE, Origin
from supervisor.journal.questions import ALLOW, DENY, Answer, Question, Questions
from supervisor.runtime.errors import StorageError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json

# Tells a conversation something, as a new prompt.
FollowUp = Callable[[Origin, str], Awaitable[None]]

_KIND = "tool_call"


class ApprovalInbox:
    """The gateway's own file decides what is approved. A question only stands for a row of it."""

    def __init__(
        self, approvals: Approvals, questions: Questions, wait: float, follow_up: FollowUp
    ) -> None:
        self._approvals = approvals
        self._questions = questions
        self._wait_seconds = wait
        self._follow_up = follow_up
        self._waiters: Counter[str] = Counter()
        self._attempts = 0  # The calls that are under way.
        self._unclaimed = False  # One has left, perhaps with an approval that is not in the inbox.
        self._changing = asyncio.Lock()

    async def restore(self) -> None:
        """Put the approvals that have outlasted a restart back in the inbox."""
        await self._put_new(self._questions.origin_before_restart)
        self._questions.close_left_open(_KIND)

    async def call(self, attempt: Callable[[], Awaitable[Json]], origin: Origin) -> Json:
        """Make a call. If it needs an approval that comes in time, make it again."""
        try:
            return await self._attempt(attempt, origin)
        except Refusal as refusal:
            if not (refusal.approval and await self._is_answered_in_time(refusal.approval)):
                raise
        return await self._attempt(attempt, origin)

    async def decide(self, ident: str, answer: Answer) -> Json:
        """Approve or deny a call. Raises a `SupervisorError` if none waits under that id."""
        return await uninterrupted(self._decide(ident, answer))

    async def withdraw(self, origin: Origin) -> None:
        """Close the questions of a cancelled interaction, if calls wait for their answers."""
        for question in self._questions.pending() if self._wait_seconds else ():
            if (question.kind, question.origin) == (_KIND, origin):
                with contextlib.suppress(StorageError):
                    async with self._changing:
                        await self._approvals.withdraw(question.id)
                        closed = Answer("closed", reason="Its interaction was stopped.")
                        self._questions.settle(question.id, closed)

    async def _attempt(self, attempt: Callable[[], Awaitable[Json]], origin: Origin) -> Json:
        self._attempts += 1
        try:
            return await attempt()
        except Refusal as refusal:
            if ours := refusal.approval:
                await uninterrupted(self._put_new(lambda ident: origin if ident == ours else None))
            raise
        except asyncio.CancelledError:
            self._unclaimed = True
            raise
        finally:
            self._attempts -= 1
            if self._unclaimed and not self._attempts:  # No other call can be its owner now.
                self._unclaimed = False
                await uninterrupted(self._put_new(lambda ident: NOWHERE))

    async def _put_new(self, origin_of: Callable[[str], Origin | None]) -> None:
        """Put the waiting calls that the inbox lacks, but for those that have no origin."""
        async with self._changing:
            with contextlib.suppress(StorageError):
                shown = {each.id for each in self._questions.pending() if each.kind == _KIND}
                waiting, new = await self._approvals.for_review(known=shown)
                for ident in shown - waiting:
                    self._questions.settle(ident, Answer("closed", reason="It waits no longer."))
                for ident, title, detail, expires in new:
                    if (origin := origin_of(ident)) is None:
                        continue
                    question = Question(
                        _KIND, title, detail, expires, origin=origin, private=True, id=ident
                    )
                    await self._questions.put(question, partial(self.decide, ident))

    async def _is_answered_in_time(self, ident: str) -> bool:
        if not self._wait_seconds:
            return False
        self._waiters[ident] += 1
        try:
            answer = await asyncio.wait_for(self._questions.answer_to(ident), self._wait_seconds)
        except TimeoutError:
            return False
        finally:
            self._waiters -= Counter([ident])
        if answer and answer.state in ("expired", "closed"):
            raise Refusal("authorization", "denied", "Nobody approved this call in time.")
        return True

    async def _decide(self, ident: str, answer: Answer) -> Json:
        async with self._changing:
            asked = next((each for each in self._questions.pending() if each.id == ident), None)
            state = {ALLOW: "approved", DENY: "denied"}[str(answer.option)]
            decided = await self._approvals.decide(ident, state)
            is_late = asked and self._wait_seconds and not self._waiters[ident]
            self._questions.settle(ident, answer)
        if asked and is_late:
            advice = "Make it again now, with the same arguments, and go on with the task."
            await self._follow_up(
                asked.origin,
                f"The operator has {state} your call {ident} of {decided['capability']}. "
                + (advice if answer.option == ALLOW else "Do not make it again."),
            )
        return decided
