"""The proxy beside Caddy and nginx: scripts/bench proxy [--rounds N] [--seconds N] [--small]"""

import argparse
import contextlib
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from bench import loads
from bench.rig import AGENT, ROOT, Rig, allow_many_files, free_port, require, resident_mb, table

Proxies = dict[str, tuple[int, psutil.Process]]
Figures = dict[str, dict[str, list[float]]]  # Each measure and proxy has a figure per round.

NGINX = """
daemon off; master_process off; pid {port}.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream view {{ server 127.0.0.1:{view}; keepalive 128; keepalive_requests 100000000; }}
    map $http_upgrade $hop {{ default upgrade; '' ''; }}
    server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}
}}
"""
NGINX_PROXY = """
    proxy_pass http://view; proxy_http_version 1.1; client_max_body_size 0;
    proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 64k;
    proxy_buffers 4 64k; client_body_buffer_size 64k;
    proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $hop;
"""
CADDY = """
{{
    admin off
    auto_https off
}}
:{port} {{
    bind 127.0.0.1
    reverse_proxy 127.0.0.1:{view} {{
        transport http {{
            keepalive_idle_conns_per_host 128
        }}
    }}
}}
"""
SUPERVISORS: dict[str, Any] = {
    "supervisor serve": {},
    "… with the log": {"env": {"SUPERVISOR_LOG": "info"}},
    "… without metrics": {"settings": "metrics = false"},
    "plain uvicorn": {"plain": True},
}


def nginx(rig: Rig, port: int, view: int, location: str) -> list[str]:
    config = rig.write(f"{port}.conf", NGINX.format(port=port, view=view, location=location))
    return ["nginx", "-p", str(rig.folder), "-e", "stderr", "-c", config]


@contextlib.contextmanager
def proxies_to(rig: Rig, view: int) -> Iterator[Proxies]:
    with contextlib.ExitStack() as stack:
        proxies = {}
        for name, options in SUPERVISORS.items():
            port = free_port()
            running = rig.supervisor(port, [*AGENT, str(view)], **options)
            proxies[name] = port, stack.enter_context(running)
        port = free_port()
        config = rig.write(f"{port}.caddy", CADDY.format(port=port, view=view))
        command = ["caddy", "run", "--adapter", "caddyfile", "--config", config]
        home = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(rig.folder))
        proxies["Caddy"] = port, stack.enter_context(rig.server(command, port, home))
        port = free_port()
        command = nginx(rig, port, view, NGINX_PROXY)
        proxies["nginx"] = port, stack.enter_context(rig.server(command, port))
        yield proxies


def alternate(
    proxies: Proxies, rounds: int, figures: Figures, measure: Callable[[int], dict[str, float]]
) -> None:
    """A machine's speed drifts by the second, so the proxies take short turns, in any order."""
    for number in range(rounds):
        for name, (port, _) in random.Random(number).sample(list(proxies.items()), len(proxies)):
            for title, value in measure(port).items():
                figures[title][name].append(value)


def small_requests(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    def measure(port: int) -> dict[str, float]:
        rate = loads.requests_per_second(port, seconds)
        median, p99 = loads.latency(port, 1)
        return {"requests/s": rate, "median µs": median, "p99 µs": p99}

    view = free_port()
    origin = nginx(rig, view, view, f'return 200 "{"x" * 1024}";')
    with rig.server(origin, view, measured=False), proxies_to(rig, view) as proxies:
        alternate(proxies, rounds, figures, measure)
        for name, (_, process) in proxies.items():
            figures["MB after that"][name].append(resident_mb(process))


def streams(rig: Rig, rounds: int, seconds: int, figures: Figures) -> None:
    def measure(port: int) -> dict[str, float]:
        return {
            "download MB/s": loads.download(port),
            "upload MB/s": loads.upload(port),
            "WebSocket echoes/s": loads.echoes_per_second(port, seconds),
        }

    view = free_port()
    origin = [sys.executable, str(ROOT / "bench" / "view.py"), str(view)]
    with rig.server(origin, view, measured=False), proxies_to(rig, view) as proxies:
        for name, (port, process) in proxies.items():
            with loads.open_streams(port, 1000):
                figures["MB with 1,000 streams"][name].append(resident_mb(process))
        alternate(proxies, rounds, figures, measure)


def report(figures: Figures) -> None:
    def cell(values: list[float], caddy: list[float]) -> str:
        ratio = statistics.median(a / b for a, b in zip(values, caddy, strict=True))
        return f"{statistics.median(values):,.0f} ({ratio:.2f})"

    names = [*SUPERVISORS, "Caddy", "nginx"]
    rows = [
        [title, *(cell(by_proxy[name], by_proxy["Caddy"]) for name in names)]
        for title, by_proxy in figures.items()
    ]
    table(["median (ratio to Caddy)", *names], rows)
    rates = figures["requests/s"]
    for cost, name, base in (("the log", 1, 0), ("metrics", 0, 2)):
        pairs = zip(rates[names[name]], rates[names[base]], strict=True)
        print(
            f"requests/s with {cost}, to without: {statistics.median(a / b for a, b in pairs):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="a third as many for streams")
    parser.add_argument("--seconds", type=int, default=1, help="of each load, in each round")
    parser.add_argument("--small", action="store_true", help="measure small requests only")
    options = parser.parse_args()
    require("caddy", "nginx", "wrk", "taskset")
    allow_many_files()
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with Rig() as rig:
        small_requests(rig, options.rounds, options.seconds, figures)
        if not options.small:
            streams(rig, max(options.rounds // 3, 1), options.seconds, figures)
    report(figures)


if __name__ == "__main__":
    main()
