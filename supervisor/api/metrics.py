"""The metrics in Prometheus's format, at `/metrics` and on a port of their own."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
    start_http_server,
)
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from supervisor.api.routes import Route
from supervisor.door.access.principal import Scope
from supervisor.door.classify import Flow
from supervisor.door.metrics import BOUNDS, FlowTally
from supervisor.names import METRICS_PATH
from supervisor.runtime.keepalive import State
from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Json

log = logging.getLogger(__name__)


class Exporter:
    def __init__(self, *collectors: Collector) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        for collector in collectors:
            self._registry.register(collector)

    def route(self) -> Route:
        async def scrape(request: Request) -> Response:
            text = await asyncio.to_thread(generate_latest, self._registry)  # It reads /proc.
            return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

        return Route(METRICS_PATH, scrape, needs=Scope.READ)

    @contextlib.contextmanager
    def scrape_port(self, host: str, port: int | None) -> Iterator[None]:
        """Serve the metrics with no token, on a port that the edge does not carry."""
        with contextlib.ExitStack() as stack:
            if port:
                try:
                    server, _ = start_http_server(port, host, self._registry)
                except OSError as error:
                    log.warning("no metrics on port %d: %s", port, error.strerror)
                else:
                    stack.callback(server.server_close)
                    stack.callback(server.shutdown)
            yield


class SupervisorMetrics(Collector):
    """Every label takes its values from a fixed list of ours, and none from a request."""

    def __init__(
        self,
        tallies: Mapping[Flow, FlowTally],
        lifetime: Lifetime,
        agent_status: Callable[[], Json],
    ) -> None:
        self._tallies = tallies
        self._lifetime = lifetime
        self._agent_status = agent_status

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "supervisor_requests", "Finished requests.", labels=["flow", "status"]
        )
        latency = HistogramMetricFamily(
            "supervisor_request_duration_seconds",
            "From a request's head to its response's end.",
            labels=["flow"],
        )
        for flow, tally in self._tallies.items():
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

        yield from (requests, latency, states)
        yield GaugeMetricFamily(
            "supervisor_open_streams", "Open requests and WebSockets.", self._lifetime.open_requests
        )
        yield CounterMetricFamily("supervisor_agent_restarts", "Relaunches.", agent["restarts"])
