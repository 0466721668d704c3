"""What the relayed providers have used, as `/usage` and as metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from supervisor.api.routes import Route, json_route
from supervisor.door.access.principal import Scope
from supervisor.gateway.relay.usage import Usage

_TOKEN_TYPES = ("input", "output", "cache_read", "cache_write")


def usage_route(usage: Usage) -> Route:
    return json_route("/usage", lambda request: usage.today(), needs=Scope.READ)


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
