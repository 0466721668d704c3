"""Running uvicorn with our own protocol, as `supervisor serve` does."""

import contextlib
import ctypes
import gc
import resource
import socket
from functools import partial

import uvicorn
from starlette.types import ASGIApp

from supervisor.door.server.protocol import Dispatch, HttpProtocol
from supervisor.door.server.uvicorn_internals import as_http_option
from supervisor.settings.model import Settings

_MAX_FILES = 65536

_M_ARENA_MAX = -8


def run(
    app: ASGIApp, dispatch: Dispatch, listeners: list[socket.socket], settings: Settings
) -> None:
    """Serve until the app's lifetime ends. Requests skip ASGI, and go straight to `dispatch`."""
    _allow_many_files()
    _share_one_heap()
    # The garbage collector can run seldom and skip what start-up made, since those objects live
    # for good and a request leaves almost no reference cycles behind.
    gc.freeze()
    gc.set_threshold(10_000)
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=as_http_option(partial(HttpProtocol, dispatch, settings.limits)),
        ws="none",
        lifespan="on",
        backlog=4096,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
    )
    uvicorn.Server(config).run(listeners)


def _allow_many_files() -> None:
    # A stream takes two descriptors, and the usual soft limit is 1,024 or 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_FILES)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _share_one_heap() -> None:
    """glibc gives threads heaps of their own, whose free space adds up as threads come and go."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
