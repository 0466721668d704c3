"""Calls that need the operator's approval: asking for it, and waiting for the answer."""

import asyncio
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from supervisor.features.tools.policy import Refusal
from supervisor.features.tools.screening import Capability
from supervisor.features.tools.trace import Trace, TraceDraft
from supervisor.journal.approvals import Approval, TooManyApprovals
from supervisor.journal.events import Origin
from supervisor.journal.service import Journal
from supervisor.runtime import bulk
from supervisor.runtime.errors import StorageError
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)

# Tells a conversation something, as a new prompt.
FollowUp = Callable[[Origin, str], Awaitable[None]]

_MAX_CHARACTERS = 1024 * 1024


class CallApprovals:
    """A call waits `wait` seconds for its answer. If that comes later, the agent is told."""

    def __init__(self, journal: Journal, trace: Trace, wait: float, follow_up: FollowUp) -> None:
        self._approvals = journal.approvals
        self._questions = journal.questions
        self._trace = trace
        self._wait_seconds = wait
        self._follow_up = follow_up
        self._waiters: Counter[str] = Counter()
        self._approvals.listeners.append(self._hear)

    async def call(self, attempt: Callable[[], Awaitable[Json]]) -> Json:
        """Make a call. If it needs an approval that comes in time, make it again."""
        try:
            return await attempt()
        except Refusal as refusal:
            if not (refusal.approval and await self._is_answered_in_time(refusal.approval)):
                raise
        return await attempt()

    async def claim(
        self, tool: Capability, arguments: Json, trace: str, reason: str | None, origin: Origin
    ) -> Approval:
        """Use up this call's approval. Raises a `Refusal` if it has none, or `StorageError`."""
        compact = bulk.encode(arguments)
        text = len(compact) <= _MAX_CHARACTERS and json.dumps(json.loads(compact), sort_keys=True)
        if not text or len(text) > _MAX_CHARACTERS:
            message = f"Arguments over {_MAX_CHARACTERS} characters cannot be put up for review."
            raise Refusal("authorization", "too_large_to_review", message)
        key = hashlib.sha256(f"{tool.id}\n{tool.fingerprint}\n{text}".encode()).hexdigest()
        detail = await asyncio.to_thread(for_review, text, reason)
        try:
            found = await self._approvals.claim(Approval(key, tool.id, trace, *origin), detail)
        except TooManyApprovals as error:
            raise Refusal("authorization", "too_many_approvals", str(error)) from None
        if found.state == "denied":
            raise Refusal("authorization", "denied", "The operator has denied this call.")
        if found.state == "open":
            message = (
                f"This call waits for the operator to run `supervisor answer {found.id} allow`. "
                "Then make it again, with the same arguments."
            )
            raise Refusal("authorization", "approval_required", message, approval=found.id)
        return found

    async def give_back(self, approval: Approval) -> None:
        try:
            await self._approvals.give_back(approval)
        except StorageError as error:
            log.warning("a call that was never sent has used up its approval: %s", error)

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

    async def _hear(self, approval: Approval) -> None:
        is_allowed, is_late = approval.state == "allowed", not self._waiters[approval.id]
        outcome = "approved" if is_allowed else "denied"
        draft = TraceDraft(approval.subject, approval.trace)
        draft.add("authorization", outcome, approvalId=approval.id)
        await self._trace.keep(draft)
        if self._wait_seconds and is_late:
            advice = "Make it again now, with the same arguments, and go on with the task."
            await self._follow_up(
                approval.origin,
                f"The operator has {outcome} your call {approval.id} of {approval.subject}. "
                + (advice if is_allowed else "Do not make it again."),
            )


def for_review(arguments: str, reason: str | None) -> str:
    stated = f"\n\nThe agent's reason: {reason}" if reason else ""
    return json.dumps(json.loads(arguments), indent=2, ensure_ascii=False) + stated
