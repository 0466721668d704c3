"""The proxies that are compared, each started in front of the same view."""

import contextlib
import ctypes
import json
import time
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from bench.rig import AGENT, Rig, connect, free_port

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
    proxy_set_header Host localhost;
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
TOKEN = "a-token-for-the-benchmark-alone-0123456789"
SERVE, UVICORN = "supervisor serve", "plain uvicorn"
NAMES = (SERVE, UVICORN, "Caddy", "nginx")


class Proxy(NamedTuple):
    port: int
    process: psutil.Process
    cookie: str  # A visitor's browser sends this. The peers get one too, and pass it on unread.

    def cpu_seconds(self) -> float:
        """Return the time that all its threads have run for, in the kernel and outside it."""
        return time.clock_gettime(_cpu_clock(self.process.pid))


def nginx(rig: Rig, port: int, view: int, location: str) -> list[str]:
    config = rig.write(f"{port}.conf", NGINX.format(port=port, view=view, location=location))
    return ["nginx", "-p", str(rig.folder), "-e", "stderr", "-c", config]


@contextlib.contextmanager
def proxies_to(rig: Rig, view: int, *, shared: bool) -> Iterator[dict[str, Proxy]]:
    """Start each proxy. A `shared` supervisor is as on Fly.io: with a token, a link and its log."""
    env = {"SUPERVISOR_TOKEN": TOKEN, "SUPERVISOR_LOG": "info"} if shared else {}
    with contextlib.ExitStack() as stack:
        proxies, cookie = {}, ""
        for name in (SERVE, UVICORN):
            port = free_port()
            running = rig.supervisor(port, [*AGENT, str(view)], env, plain=name == UVICORN)
            process = stack.enter_context(running)
            cookie = _link_cookie(port) if shared else ""
            proxies[name] = Proxy(port, process, cookie)
        port = free_port()
        config = rig.write(f"{port}.caddy", CADDY.format(port=port, view=view))
        command = ["caddy", "run", "--adapter", "caddyfile", "--config", config]
        home = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(rig.folder))
        proxies["Caddy"] = Proxy(port, stack.enter_context(rig.server(command, port, home)), cookie)
        port = free_port()
        command = nginx(rig, port, view, NGINX_PROXY)
        proxies["nginx"] = Proxy(port, stack.enter_context(rig.server(command, port)), cookie)
        yield proxies


def _link_cookie(port: int) -> str:
    """Make a link to the default view, open it, and return the cookie that a browser would keep."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "view_link"}}
    with contextlib.closing(connect(port)) as connection:
        owner = {"Authorization": f"Bearer {TOKEN}"}
        connection.request("POST", "/_supervisor/mcp", json.dumps(call), owner)
        url = json.load(connection.getresponse())["result"]["structuredContent"]["url"]
        connection.request("GET", f"/?{urlsplit(url).query}")
        return connection.getresponse().headers["set-cookie"].partition(";")[0]


def _cpu_clock(pid: int) -> int:
    """Return the id of a process's CPU clock. /proc counts only in hundredths of a second."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, "cannot read a process's CPU clock")
    return clock.value
