"""Prometheus metrics.

A request only adds to plain lists, which a scrape reads out. prometheus-client's own counters would
take a lock for each change.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from supervisor.door.classify import Flow
from supervisor.runtime.keepalive import State
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json

BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


class FlowTally:
    __slots__ = ("by_seconds", "by_status", "seconds")

    def __init__(self) -> None:
        self.by_status = [0] * 6  # The index is the status's first digit.
        self.by_seconds = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0

    def add(self, status: int, seconds: float) -> None:
        self.by_status[status // 100] += 1
        self.by_seconds[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds


class Metrics(Collector):
    """Every label takes its values from a fixed list of ours, and none from a request."""

    def __init__(self, lifetime: Lifetime, agent_status: Callable[[], Json]) -> None:
        self.flows = {flow: FlowTally() for flow in Flow}
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._lifetime = lifetime
        self._agent_status = agent_status
        self.verdicts: Counter[tuple[str, str]] = Counter()

    def count_verdict(self, stage: str, outcome: str) -> None:
        self.verdicts[stage, outcome] += 1

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "supervisor_requests", "Finished requests.", labels=["flow", "status"]
        )
        latency = HistogramMetricFamily(
            "supervisor_request_duration_seconds",
            "From a request's head to its response's end.",
            labels=["flow"],
        )
        for flow, tally in self.flows.items():
            for digit in range(1, 6):
                requests.add_metric([flow, f"{digit}xx"], tally.by_status[digit])
            buckets = zip([*map(str, BOUNDS), "+Inf"], accumulate(tally.by_seconds), strict=True)
            latency.add_metric([flow], list(buckets), tally.seconds)

        agent = self._agent_status()
        states = GaugeMetricFamily(
            "supervisor_agent_state", "1 for the agent's state.", labels=["state"]
        )
        for state in State:
            states.add_metric([state], agent["state"] == state)
        verdicts = CounterMetricFamily(
            "supervisor_gateway_verdicts",
            "How searches and calls ended.",
            labels=["stage", "outcome"],
        )
        for labels, count in list(self.verdicts.items()):
            verdicts.add_metric(labels, count)

        yield from (requests, latency, states, verdicts)
        yield GaugeMetricFamily(
            "supervisor_open_streams", "Open requests and WebSockets.", self._lifetime.open_requests
        )
        yield CounterMetricFamily("supervisor_agent_restarts", "Relaunches.", agent["restarts"])
