"""Taking hold of the uvicorn that runs the app, so that any way of starting it ends alike.

Left alone, uvicorn waits for open streams without limit, dies of the signal that stopped it, and
logs query strings, which hold secrets.
"""

import asyncio
import contextlib
import logging
import signal
import threading
from collections.abc import Iterator
from types import FrameType

import uvicorn

from supervisor.runtime.lifetime import Lifetime
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_LEAST_SECONDS = 0.05
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def running_server() -> uvicorn.Server | None:
    """The uvicorn that owns this process. ASGI does not tell, but its signal handler does."""
    if threading.current_thread() is not threading.main_thread():
        return None
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return server if isinstance(server, uvicorn.Server) else None


@contextlib.contextmanager
def adopt(server: uvicorn.Server | None, settings: Settings, lifetime: Lifetime) -> Iterator[None]:
    """Tie `server` and `lifetime` together: when either ends, so does the other."""
    logging.getLogger("uvicorn.access").handlers.clear()
    logging.getLogger("uvicorn.error").addFilter(_is_not_about_a_request)
    if server is None:
        lifetime.on_drain(lambda: log.warning("this server is not ours to stop; stop it yourself"))
        yield
        return

    config = server.config
    config.ws_max_size = settings.limits.websocket_message
    loop = asyncio.get_running_loop()

    async def close_when_work_ends() -> None:
        await lifetime.drain_begins()
        deadline = loop.time() + settings.drain_timeout
        try:
            # Until then the agent may need its own MCP. Everyone else is told that we are draining.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(lifetime.work_finished(), settings.drain_timeout)
        finally:
            config.timeout_graceful_shutdown = max(deadline - loop.time(), _LEAST_SECONDS)  # type: ignore[assignment]
            server.should_exit = True

    closing = loop.create_task(close_when_work_ends())

    def stop(name: str) -> None:
        if lifetime.draining and name == "SIGINT":  # A second Ctrl-C does not wait.
            for task in (closing, *server.server_state.tasks):
                task.cancel()
        lifetime.drain(name)

    def on_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stop, signal.Signals(number).name)

    handlers = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        yield
    finally:
        closing.cancel()
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _is_not_about_a_request(record: logging.LogRecord) -> bool:
    message = str(record.msg)
    return '"WebSocket %s"' not in message and not message.startswith(
        ("connection open", "connection closed", "connection rejected", "ASGI callable returned")
    )
