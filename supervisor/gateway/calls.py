"""The one way from the agent to a tool: select, validate, authorize, invoke."""

import logging
import math
import sqlite3

from mcp_types import CallToolResult
from pydantic import ValidationError

from supervisor.gateway.approvals import Approvals
from supervisor.gateway.catalog import Catalog
from supervisor.gateway.policy import Access, undeclared
from supervisor.gateway.refusal import Refusal
from supervisor.gateway.screening import Capability, clean
from supervisor.gateway.store import Store
from supervisor.gateway.trace import Trace, Trail
from supervisor.gateway.upstream import NotSent, Upstream
from supervisor.gateway.validation import Validator
from supervisor.protocol.stdio import CallFailed
from supervisor.runtime.errors import RpcError, StorageError
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)


class Calls:
    def __init__(
        self,
        catalog: Catalog,
        validator: Validator,
        approvals: Approvals,
        store: Store,
        trace: Trace,
    ) -> None:
        self._catalog = catalog
        self._validator = validator
        self._approvals = approvals
        self._store = store
        self._trace = trace

    async def call(self, trail: Trail, ident: str, arguments: Json, reason: str | None) -> Json:
        """Return the tool's own result, or raise a `Refusal`. Either way it is recorded."""
        trail.capability, reason = clean(ident, 100), reason and clean(reason, 500)
        try:
            upstream, tool = await self._select(ident)
            trail.add("selection", "ok", reason=reason)
            await self._validate(tool, arguments)
            trail.add("validation", "ok")
            recorded = await self._authorize(upstream, tool, arguments, trail, reason)
        except Refusal as refusal:
            stated = None if trail.events else reason
            detail = {"note": refusal.note, "approvalId": refusal.approval, "reason": stated}
            trail.add(refusal.stage, refusal.code, **detail)
            await self._trace.record(trail)
            raise

        outcome = "cancelled"
        try:
            result = await self._invoke(upstream, tool, arguments)
        except Refusal as refusal:
            outcome = refusal.code
            raise
        else:
            outcome = "tool_error" if result.get("isError") else "ok"
            return result
        finally:
            if recorded is None:
                trail.add("invocation", outcome)
            await (self._trace.settle(recorded, outcome) if recorded else self._trace.record(trail))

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
        fault = await self._validator.fault(tool.input_schema, arguments)
        if why := fault.get("unusable"):
            message = f"The tool's schema cannot be used: {why}."
            raise Refusal("validation", "schema_unusable", message, note=why)
        if fault:
            message, note = clean(fault["message"], 800), clean(fault["note"], 200)
            raise Refusal("validation", "invalid_arguments", message, note=note)

    async def _authorize(
        self,
        upstream: Upstream,
        tool: Capability,
        arguments: Json,
        trail: Trail,
        reason: str | None,
    ) -> int | None:
        """For a write, return the number of its event, which is on disk by then."""
        if delay := upstream.budget.spend():  # first, so that calls side by side cannot overdraw
            message = f"{tool.server} has used its calls_per_minute. Wait {math.ceil(delay)} s."
            raise Refusal("authorization", "over_budget", message)
        if tool.access is Access.READ:
            trail.add("authorization", "ok", effect="read")
            return None

        def record(database: sqlite3.Connection) -> int | Refusal:
            approval = None
            if tool.access is Access.APPROVE:
                approval = self._approvals.claim(database, tool, arguments, trail, reason)
                if isinstance(approval, Refusal):
                    return approval
            sent = Trail(trail.capability, trail.id, [*trail.events])
            sent.add("authorization", "ok", effect="write", approvalId=approval)
            sent.add("invocation", "sent")
            return self._trace.insert(database, sent, lasting=True)

        try:
            verdict = await self._store.write(record, durable=True)
        except StorageError as error:
            log.warning("a write was refused: %s", error)
            message = (
                "The write cannot be recorded, so it was not sent. The operator's log says why."
            )
            verdict = Refusal("authorization", "not_recorded", message)
        if isinstance(verdict, Refusal):
            upstream.budget.refund()
            raise verdict
        return verdict

    async def _invoke(self, upstream: Upstream, tool: Capability, arguments: Json) -> Json:
        """Once. Only the agent knows whether a call that failed may be made again."""
        doubt = (
            "" if tool.access is Access.READ else " Check whether it took effect before you retry."
        )
        try:
            result = await upstream.invoke(tool, arguments)
        except TimeoutError:
            message = f"The tool did not answer within its server's call_timeout.{doubt}"
            raise Refusal("invocation", "timeout", message) from None
        except NotSent as error:
            raise Refusal("invocation", "not_sent", str(error)) from None
        except (CallFailed, RpcError) as error:
            message = clean(upstream.redact(str(error)), 2000) + doubt
            raise Refusal("invocation", "server_failed", message) from None

        if why := await self._result_fault(tool, result):
            message = f"The tool ran, but its result is withheld: {clean(why, 800)}.{doubt}"
            raise Refusal("invocation", "invalid_result", message)
        return {key: value for key, value in result.items() if key != "resultType"}

    async def _result_fault(self, tool: Capability, result: Json) -> str | None:
        try:
            CallToolResult.model_validate(result, by_name=False)
        except ValidationError:
            return "it is not a complete tool result"
        if tool.output_schema is None or result.get("isError"):
            return None
        if "structuredContent" not in result:
            return "it lacks the structured content that its schema promises"
        fault = await self._validator.fault(tool.output_schema, result["structuredContent"])
        return (
            fault.get("unusable") or (fault and f"it breaks its schema's {fault['note']}") or None
        )
