"""The proxy beside Caddy and nginx: scripts/bench proxy [PART ...] [--rounds N] [--seconds N]"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable

from bench import loads, vite_app
from bench.browser import chromium
from bench.proxies import NAMES, Proxy, nginx, proxies_to
from bench.rig import ROOT, Rig, allow_many_files, free_port, require, resident_mb, table

Figures = dict[str, dict[str, list[float]]]  # Each measure and proxy has a figure per round.
Measure = Callable[[Proxy], dict[str, float]]

# As from a dev server, each file has an ETag of its own.
SMALL_FILE = f"""add_header ETag '"$uri"'; return 200 "{"x" * loads.SMALL_BYTES}";"""


def alternate(proxies: dict[str, Proxy], rounds: int, figures: Figures, measure: Measure) -> None:
    """A machine's speed drifts by the second, so the proxies take short turns, in any order."""
    for number in range(rounds):
        for name, proxy in random.Random(number).sample(list(proxies.items()), len(proxies)):
            for title, value in measure(proxy).items():
                figures[title][name].append(value)


def throughput(title: str, load: Callable[[Proxy], loads.Run]) -> Measure:
    """Count requests by the clock, and by the proxy's CPU time, which other work disturbs less."""

    def measure(proxy: Proxy) -> dict[str, float]:
        before = proxy.cpu_seconds()
        run = load(proxy)
        per_cpu_second = run.requests / (proxy.cpu_seconds() - before)
        return {f"{title} a second": run.per_second, f"{title} a CPU second": per_cpu_second}

    return measure


def visitor(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    def visits(method: str) -> Measure:
        return throughput(
            f"a visitor's {method}s",
            lambda proxy: loads.visits(proxy.port, seconds, proxy.cookie, method),
        )

    def latency(proxy: Proxy) -> dict[str, float]:
        run = loads.visits(proxy.port, seconds, proxy.cookie, "GET", connections=1)
        return {"a visitor's GET, median µs": run.median, "a visitor's GET, p99 µs": run.p99}

    view = free_port()
    origin = rig.server(nginx(rig, view, view, SMALL_FILE), view, measured=False)
    with origin, proxies_to(rig, view, shared=True) as proxies:
        alternate(proxies, rounds, figures, visits("GET"))
        alternate(proxies, _third(rounds), figures, latency)
        alternate(proxies, rounds, figures, visits("POST"))
        for name, proxy in proxies.items():
            figures["MB after that"][name].append(resident_mb(proxy.process))


def vite(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    def measure(proxy: Proxy) -> dict[str, float]:
        before = proxy.cpu_seconds()
        waited = vite_app.cold_load(browser, proxy.port, proxy.cookie)
        spent = (proxy.cpu_seconds() - before) * 1000
        return {"a cold load of the Vite app, ms": waited, "… of the proxy's CPU, ms": spent}

    require("chromium", "node")
    view = free_port()
    origin = rig.server(vite_app.write_app(rig, view), view, measured=False)
    with origin, proxies_to(rig, view, shared=True) as proxies, chromium() as browser:
        measure(proxies["nginx"])  # Vite transforms each module when it is first asked for it.
        alternate(proxies, _third(rounds), figures, measure)


def bare(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    measure = throughput("bare GETs", lambda proxy: loads.bare_requests(proxy.port, seconds))
    view = free_port()
    origin = rig.server(nginx(rig, view, view, SMALL_FILE), view, measured=False)
    with origin, proxies_to(rig, view, shared=False) as proxies:
        alternate(proxies, rounds, figures, measure)


def streams(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    def measure(proxy: Proxy) -> dict[str, float]:
        return {
            "download MB/s": loads.download(proxy.port),
            "upload MB/s": loads.upload(proxy.port),
            "WebSocket echoes/s": loads.echoes_per_second(proxy.port, seconds),
        }

    view = free_port()
    command = [sys.executable, str(ROOT / "bench" / "view.py"), str(view)]
    with rig.server(command, view, measured=False), proxies_to(rig, view, shared=False) as proxies:
        for name, proxy in proxies.items():
            with loads.open_streams(proxy.port, 1000):
                figures["MB with 1,000 streams"][name].append(resident_mb(proxy.process))
        alternate(proxies, _third(rounds), figures, measure)


PARTS = {part.__name__: part for part in (visitor, vite, bare, streams)}


def report(figures: Figures) -> None:
    def cell(values: list[float], caddy: list[float]) -> str:
        ratio = statistics.median(a / b for a, b in zip(values, caddy, strict=True))
        return f"{statistics.median(values):,.0f} ({ratio:.2f})"

    rows = [
        [title, *(cell(by_proxy[name], by_proxy["Caddy"]) for name in NAMES)]
        for title, by_proxy in figures.items()
    ]
    table(["median (ratio to Caddy)", *NAMES], rows)


def _third(rounds: int) -> int:
    return max(rounds // 3, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=9, help="a third as many for slow loads")
    parser.add_argument("--seconds", type=int, default=1, help="of each load, in each round")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
    require("caddy", "nginx", "wrk", "taskset")
    allow_many_files()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with Rig() as rig:
        for part in options.parts or PARTS:
            PARTS[part](rig, options.rounds, options.seconds, figures)
    report(figures)


if __name__ == "__main__":
    main()
