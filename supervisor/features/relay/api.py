"""The relay's own path, and what it has used, as `/usage` and as metrics."""

from collections.abc import Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from supervisor.api.routes import json_route
from supervisor.door.access.principal import Scope
from supervisor.door.exchange import Exchange
from supervisor.feature import Api, Core
from supervisor.features.relay.feature import ModelRelay
from supervisor.features.relay.upstream import Call
from supervisor.features.relay.usage import Usage, on_receipt
from supervisor.journal.actions import Recorded
from supervisor.names import RELAY_PREFIX
from supervisor.runtime.errors import Problem, SupervisorError

_TOKEN_TYPES = ("input", "output", "cache_read", "cache_write")


def declare(feature: ModelRelay, core: Core) -> Api:
    async def serve(exchange: Exchange) -> None:
        caller = exchange.caller
        name, _, path = caller.path.removeprefix(RELAY_PREFIX).partition("/")
        if (relay := feature.relays.get(name)) is None:
            raise Problem("not_found", f"No provider named {name[:64]!r} has relay = true.")
        if caller.websocket:
            raise Problem("bad_request", "The relay takes no WebSocket. Use plain HTTP.")
        call = Call(caller.method, path, caller.query, exchange.scope["headers"])
        await relay.serve(call, exchange)

    async def usage(number: int, actions: Recorded) -> tuple[Any, list[str]]:
        if not actions.was_recording("usage"):
            raise SupervisorError(
                "This interaction did not run with the model relay on."
                if feature.relays
                else "Tokens are counted only for a provider with `relay = true`."
            )
        return on_receipt(actions), []

    return Api(
        prefixes={RELAY_PREFIX: serve},
        routes=[json_route("/usage", lambda request: feature.usage.today(), needs=Scope.READ)],
        receipt={"usage": usage},
        metrics=[UsageMetrics(feature.usage)],
    )


class UsageMetrics(Collector):
    """A model's name may be the agent's choice, so no label holds one."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage

    def collect(self) -> Iterator[Metric]:
        usage = self._usage
        tokens = CounterMetricFamily(
            "supervisor_model_tokens", "Tokens through the relay.", labels=["provider", "type"]
        )
        calls = CounterMetricFamily(
            "supervisor_model_calls", "Calls to a model.", labels=["provider", "outcome"]
        )
        today = GaugeMetricFamily(
            "supervisor_model_tokens_today", "Tokens on this UTC day.", labels=["provider"]
        )
        budgets = GaugeMetricFamily(
            "supervisor_model_tokens_per_day", "The budget.", labels=["provider"]
        )
        for name, budget in usage.budgets.items():
            used = usage.since_start[name]
            for kind in _TOKEN_TYPES:
                tokens.add_metric([name, kind], getattr(used, kind))
            calls.add_metric([name, "reported"], used.calls - used.estimated_calls)
            calls.add_metric([name, "estimated"], used.estimated_calls)
            calls.add_metric([name, "over_budget"], usage.refusals[name])
            today.add_metric([name], usage.spent_today(name))
            if budget is not None:
                budgets.add_metric([name], budget)
        yield from (each for each in (tokens, calls, today, budgets) if each.samples)
