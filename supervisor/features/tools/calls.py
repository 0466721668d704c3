"""The one way from the agent to a tool: select, validate, authorize, invoke."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from supervisor.features.tools.approvals import CallApprovals
from supervisor.features.tools.catalog import Catalog
from supervisor.features.tools.learning import Learning
from supervisor.features.tools.policy import Access, Refusal, undeclared
from supervisor.features.tools.screening import Capability, clean
from supervisor.features.tools.store import Store
from supervisor.features.tools.trace import Trace, TraceDraft
from supervisor.features.tools.upstream import Upstream
from supervisor.features.tools.validation import Validator
from supervisor.journal.approvals import Approval
from supervisor.journal.events import NOWHERE, Origin
from supervisor.protocol.mcp.shapes import is_tool_result
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError, StorageError
from supervisor.runtime.tasks import uninterrupted
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    """A valid call to a tool that is on offer, and how far it has come."""

    upstream: Upstream
    tool: Capability
    arguments: Json
    draft: TraceDraft
    reason: str | None
    on_write: Callable[[], None] | None
    origin: Origin
    approval: Approval | None = None  # The one that it has used up.
    event: int | None = None  # For a write, the number of its `sent` event in the trace.
    sent: bool = False  # Whether the server may have seen it.

    def mark_sent(self) -> None:
        self.sent = True
        if self.on_write and self.tool.access is not Access.READ:
            self.on_write()


class Calls:
    def __init__(
        self,
        catalog: Catalog,
        validator: Validator,
        approvals: CallApprovals,
        store: Store,
        trace: Trace,
        learning: Learning,
    ) -> None:
        self._catalog = catalog
        self._validator = validator
        self._approvals = approvals
        self._store = store
        self._trace = trace
        self._learning = learning

    async def call(
        self,
        draft: TraceDraft,
        ident: str,
        arguments: Json,
        reason: str | None,
        on_write: Callable[[], None] | None = None,
        origin: Origin = NOWHERE,
    ) -> Json:
        """Return the tool's own result, or raise a `Refusal`. Either way it is recorded.

        `on_write` is called when a call to a tool that writes is sent.
        """
        draft.capability, reason = clean(ident, 100), reason and clean(reason, 500)
        try:
            upstream, tool = await self._select(ident)
            draft.add("selection", "ok", reason=reason)
            await self._validate(tool, arguments)
            draft.add("validation", "ok")
            attempt = _Attempt(upstream, tool, arguments, draft, reason, on_write, origin)
            await self._authorize(attempt)
        except Refusal as refusal:
            await self._record_refusal(draft, refusal, reason)
            raise

        outcome = "cancelled"
        try:
            result = await self._invoke(attempt)
        except Refusal as refusal:
            outcome = refusal.code
            raise
        else:
            outcome = "tool_error" if result.get("isError") else "ok"
        finally:
            await uninterrupted(self._conclude(attempt, outcome))
        if outcome == "ok":
            await self._learning.note_success(draft.id, tool)
        return result

    async def _select(self, ident: str) -> tuple[Upstream, Capability]:
        upstream = await self._catalog.upstream_of(ident)
        if upstream and not upstream.available:
            raise Refusal(
                "selection", "server_unavailable", upstream.problems(for_operator=False)[0]
            )
        tool = upstream.tools.get(ident) if upstream else None
        if upstream is None or tool is None or tool.access is None:
            # The agent cannot tell a hidden tool from one that does not exist. The operator can.
            message = "No such capability is on offer. Find one with capability_search."
            note = "it is on none of the lists" if tool else "it does not exist"
            raise Refusal("selection", "not_offered", message, note=note)
        if tool.refusal:
            message = f"{ident} cannot be used: {tool.refusal}."
            if tool.has_unusable_schema:
                raise Refusal("validation", "schema_unusable", message, note=tool.refusal)
            raise Refusal("selection", "tool_refused", message, note=tool.refusal)
        if ident not in upstream.offered:
            message = (
                f"{ident} is held until the operator runs: supervisor capabilities accept {ident}"
            )
            raise Refusal("selection", "held", message, note=tool.flag)
        return upstream, tool

    async def _validate(self, tool: Capability, arguments: Json) -> None:
        if tool.access is not Access.READ and (extra := undeclared(tool.input_schema, arguments)):
            message = f"A write takes only the arguments in its schema, and not {extra[0][:100]!r}."
            raise Refusal("validation", "undeclared_argument", message)
        fault = await self._validator.fault(tool.server, tool.input_schema, arguments)
        if why := fault.get("unusable"):
            message = f"The tool's schema cannot be used: {why}."
            raise Refusal("validation", "schema_unusable", message, note=why)
        if fault:
            message, note = clean(fault["message"], 800), clean(fault["note"], 200)
            raise Refusal("validation", "invalid_arguments", message, note=note)

    async def _authorize(self, attempt: _Attempt) -> None:
        """Once this has returned, a write is on disk, and `_conclude` must follow."""
        # The budget comes first, so that calls side by side cannot overdraw it.
        if delay := attempt.upstream.budget.spend():
            server = attempt.tool.server
            message = f"{server} has used its calls_per_minute. Wait {math.ceil(delay)} s."
            raise Refusal("authorization", "over_budget", message)
        if attempt.tool.access is Access.READ:
            attempt.draft.add("authorization", "ok", effect="read")
            return
        # This goes on if the caller leaves, so we stay to learn what it did.
        recording = asyncio.create_task(self._record_write(attempt))
        try:
            refusal = await uninterrupted(recording)
        except asyncio.CancelledError:
            if refusal := recording.result():
                await self._record_refusal(attempt.draft, refusal, attempt.reason)
            else:
                await uninterrupted(self._conclude(attempt, "cancelled"))
            raise
        if refusal:
            raise refusal

    async def _record_write(self, attempt: _Attempt) -> Refusal | None:
        """Use up the approval if one is needed, and store the call as sent."""
        tool, draft = attempt.tool, attempt.draft
        try:
            if tool.access is Access.APPROVE:
                attempt.approval = await self._approvals.claim(
                    tool, attempt.arguments, draft.id, attempt.reason, attempt.origin
                )
            sent = TraceDraft(draft.capability, draft.id, [*draft.events])
            approval = attempt.approval and attempt.approval.id
            sent.add("authorization", "ok", effect="write", approvalId=approval)
            sent.add("invocation", "sent")
            attempt.event = await self._store.write(
                lambda database: self._trace.insert(database, sent, persistent=True), durable=True
            )
        except StorageError as error:
            log.warning("a write was refused: %s", error)
            await self._refund(attempt)
            message = (
                "The write cannot be recorded, so it was not sent. The operator's log says why."
            )
            return Refusal("authorization", "not_recorded", message)
        except Refusal as refusal:
            await self._refund(attempt)
            return refusal
        return None

    async def _refund(self, attempt: _Attempt) -> None:
        attempt.upstream.budget.refund()
        if attempt.approval:
            await self._approvals.give_back(attempt.approval)

    async def _record_refusal(
        self, draft: TraceDraft, refusal: Refusal, reason: str | None
    ) -> None:
        stated = None if draft.events else reason
        detail = {"note": refusal.note, "approvalId": refusal.approval, "reason": stated}
        draft.add(refusal.stage, refusal.code, **detail)
        await self._trace.record(draft)

    async def _conclude(self, attempt: _Attempt, outcome: str) -> None:
        """Record how an authorized call ended. One that was never sent costs nothing."""
        if not attempt.sent:
            outcome = "not_sent"
            await self._refund(attempt)
        if attempt.event is None:
            attempt.draft.add("invocation", outcome)
            await self._trace.record(attempt.draft)
        else:
            await self._trace.settle(attempt.event, outcome)

    async def _invoke(self, attempt: _Attempt) -> Json:
        """Send the call once. Only the agent knows whether one that failed may be made again."""
        upstream, tool = attempt.upstream, attempt.tool
        caution = (
            "" if tool.access is Access.READ else " Check whether it took effect before you retry."
        )
        try:
            result = await upstream.invoke(tool, attempt.arguments, attempt.mark_sent)
        except (TimeoutError, CallFailed, RpcError) as error:
            code, message = "server_failed", clean(upstream.redact(str(error)), 2000)
            if isinstance(error, TimeoutError):
                code = "timeout"
                message = "The tool did not answer within its server's call_timeout."
            if not attempt.sent:
                raise Refusal("invocation", "not_sent", f"{message} Nothing was sent.") from None
            raise Refusal("invocation", code, message + caution) from None

        if why := await self._result_fault(tool, result):
            message = f"The tool ran, but its result is withheld: {clean(why, 800)}.{caution}"
            raise Refusal("invocation", "invalid_result", message)
        return {key: value for key, value in result.items() if key != "resultType"}

    async def _result_fault(self, tool: Capability, result: Json) -> str | None:
        if not await is_tool_result(result):
            return "it is not a complete tool result"
        if tool.output_schema is None or result.get("isError"):
            return None
        if "structuredContent" not in result:
            return "it lacks the structured content that its schema promises"
        content = result["structuredContent"]
        fault = await self._validator.fault(tool.server, tool.output_schema, content)
        return (
            fault.get("unusable") or (fault and f"it breaks its schema's {fault['note']}") or None
        )
