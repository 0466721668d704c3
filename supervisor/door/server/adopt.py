"""Taking charge of the uvicorn that runs the app, so that it behaves alike however it was started.

Left alone, uvicorn waits for open streams without limit, dies of the signal that stopped it, resets
clients when it has no descriptors, and logs query strings, which hold secrets.
"""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType

from supervisor.door.server.acceptor import Acceptor
from supervisor.door.server.protocol import Dispatch
from supervisor.door.server.uvicorn_internals import RunningServer, is_about_a_request
from supervisor.runtime.lifetime import Lifetime
from supervisor.settings.model import Settings

log = logging.getLogger(__name__)

_LEAST_DRAIN_SECONDS = 0.05
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def adopt(
    server: RunningServer | None,
    settings: Settings,
    lifetime: Lifetime,
    dispatch: Dispatch,
    before_closing: Callable[[], None],
) -> Iterator[None]:
    """Tie `server` and `lifetime` together: when either ends, so does the other.

    `before_closing` is called while the port is still ours.
    """
    logging.getLogger("uvicorn.access").handlers.clear()
    logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
    if server is None:
        lifetime.on_drain(lambda: log.warning("this server is not ours to stop; stop it yourself"))
        yield
        return

    limits = settings.limits
    server.limit_websocket_messages(limits.websocket_message)
    loop = asyncio.get_running_loop()
    acceptor = partial(Acceptor, dispatch=dispatch, limits=limits, connections=server.connections)
    replacing = loop.create_task(server.replace_listeners(acceptor))
    exiting = loop.create_task(_exit_when_drained(server, lifetime, settings.drain_timeout))

    exiting.add_done_callback(lambda _: before_closing())

    def stop(signal_name: str) -> None:
        if lifetime.draining and signal_name == "SIGINT":  # A second Ctrl-C does not wait.
            exiting.cancel()
            server.cancel_requests()
        lifetime.drain(signal_name)

    def on_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stop, signal.Signals(number).name)

    handlers = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        yield
    finally:
        replacing.cancel()
        exiting.cancel()
        for number, handler in handlers.items():
            signal.signal(number, handler)


async def _exit_when_drained(server: RunningServer, lifetime: Lifetime, seconds: float) -> None:
    """Keep listening while work is under way, since the agent may need its own MCP to finish."""
    await lifetime.drain_begins()
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(lifetime.work_finished(), seconds)
    finally:
        server.exit(drain_seconds=max(deadline - loop.time(), _LEAST_DRAIN_SECONDS))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not is_about_a_request(str(record.msg))
