"""The one path of every request: classify, admit, serve, log."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from supervisor.door.access.principal import point_to_oauth
from supervisor.door.access.rules import Grant, Rules, admit
from supervisor.door.access.token_store import TokenStore
from supervisor.door.addresses import console_url
from supervisor.door.caller import read_caller
from supervisor.door.classify import Flow, Route, classify
from supervisor.door.exchange import Exchange
from supervisor.door.metrics import FlowTally
from supervisor.door.problems import Visitor, describe
from supervisor.door.proxy.admissions import AdmissionCache
from supervisor.names import FLOW_HEADER, MACHINE_HEADER, ROUTE
from supervisor.runtime.errors import ClientGone, Problem, StorageError
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.logs import RequestLog
from supervisor.runtime.tasks import TokenBucket
from supervisor.runtime.types import Clock
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

Surface = Callable[[Exchange, Grant], Awaitable[None]]

_CLIENT_GONE = 499  # The log shows this status for a client that left first, as nginx's does.
_OVERLOAD_WARNING_SECONDS = 10
_NO_GRANT = Grant()


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        rules: Rules,
        surfaces: Mapping[Flow, Surface],
        lifetime: Lifetime,
        requests: RequestLog | None,
        tallies: Mapping[Flow, FlowTally] | None,
        clock: Clock,
        tokens: TokenStore | None = None,
    ) -> None:
        self._settings = settings
        self._mcp_port = settings.mcp_port
        self._plain_hosts = settings.web.allowed_hosts
        self._head_limit = settings.limits.request_head
        self._rules = rules
        self._admissions = AdmissionCache(rules, self._head_limit)
        self._tokens = tokens
        self._surfaces = surfaces
        self._lifetime = lifetime
        self._requests = requests
        self._tallies = tallies
        self._clock = clock
        self._overload_warnings = TokenBucket(1 / _OVERLOAD_WARNING_SECONDS, 1, clock)
        machine = [(MACHINE_HEADER, settings.machine.encode())] if settings.machine else []
        self._stamps = {flow: [(FLOW_HEADER, flow.encode()), *machine] for flow in Flow}

    async def dispatch(self, exchange: Exchange) -> None:
        began = self._clock()
        scope = exchange.scope
        admission = self._admissions.recall(exchange)
        route = admission.route if admission else self._classify(exchange)
        exchange.route = scope[ROUTE] = route
        flow, exchange.port = route
        exchange.stamp = self._stamps[flow]
        lifetime, is_use, grant = self._lifetime, False, _NO_GRANT
        try:
            if exchange.refusal is not None:
                raise exchange.refusal
            grant = admission.grant if admission else self._admit(exchange)
            is_use = not grant.passive
            lifetime.open_requests += is_use
            try:
                if (token_id := grant.principal.token_id) and self._tokens:
                    await self._tokens.use(token_id, partial(self._surfaces[flow], exchange, grant))
                else:
                    await self._surfaces[flow](exchange, grant)
            finally:
                lifetime.open_requests -= is_use
        except Problem as problem:
            is_use &= exchange.status != 0  # A waiting page that reloads keeps nothing awake.
            if problem.code == "overloaded":
                self._note_overload(problem)
            await self._refuse(exchange, grant, problem)
        except StorageError as error:
            await self._refuse(exchange, grant, Problem("storage_failed", str(error)))
        except ClientGone:
            pass
        except asyncio.CancelledError:
            if not lifetime.draining:
                raise
            gone = Problem("draining", "The supervisor has shut down.")
            await self._refuse(exchange, grant, gone)
        except Exception:
            log.exception("a request failed")
            fault = Problem("internal_error", "The supervisor's log has the cause.")
            await self._refuse(exchange, grant, fault)
        finally:
            ended = self._clock()
            if is_use:
                lifetime.active_at = ended
            status = exchange.status or _CLIENT_GONE
            if self._tallies is not None:
                self._tallies[flow].add(status, ended - began)
            if self._requests is not None:
                self._requests.add(
                    flow,
                    exchange.port,
                    scope.get("method", "GET"),
                    scope["path"],
                    status,
                    ended - began,
                )

    def _classify(self, exchange: Exchange) -> Route:
        try:
            return classify(
                exchange.scope["headers"],
                exchange.scope["path"],
                mcp_port=self._mcp_port,
                domains=self._rules.domains,
                plain_hosts=self._plain_hosts,
            )
        except Problem as contradiction:
            exchange.refusal = contradiction
            return Route(Flow.WEB)

    def _admit(self, exchange: Exchange) -> Grant:
        exchange.caller = read_caller(exchange.scope, self._head_limit)
        grant = admit(exchange.route, exchange.caller, self._rules)
        self._admissions.remember(exchange, grant)
        return grant

    def _note_overload(self, problem: Problem) -> None:
        problem.headers["connection"] = "close"  # That frees a descriptor for somebody else.
        if self._overload_warnings.take():
            log.warning("requests are being refused with 503: %s", problem)

    async def _refuse(self, exchange: Exchange, grant: Grant, problem: Problem) -> None:
        if exchange.status:
            # An unfinished response breaks the connection, which is all that a client can be told.
            log.info("a response was cut off: %s", problem)
            return
        visitor = None
        if self._rules.token:
            caller = getattr(exchange, "caller", None)  # A malformed request has none.
            control = exchange.route.flow is Flow.SUPERVISOR_MCP
            if control and caller:
                point_to_oauth(problem, caller, exchange.stamp)
            on_the_web = exchange.route.flow is Flow.WEB and not (
                grant.any_port or grant.views_only
            )
            if on_the_web or (control and problem.code == "unauthorized"):
                visitor = Visitor(caller and console_url(self._settings, caller))
        with contextlib.suppress(ClientGone):
            await exchange.respond(describe(problem, exchange, visitor))
