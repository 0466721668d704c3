"""Cutting off the requests that a link or a token let in, once it has ended."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from supervisor.runtime.errors import Problem

Serve = Callable[[], Awaitable[None]]

_SWEEP_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class _Request:
    ident: str
    serve: Serve
    task: asyncio.Task[Any]
    cut_off: bool = False


class OpenRequests:
    """`works` says whether the credential with some id is still good. `ended` is the refusal."""

    def __init__(self, works: Callable[[str], bool], ended: Callable[[], Problem]) -> None:
        self._works = works
        self._ended = ended
        self._open: set[_Request] = set()
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def run(self, ident: str, serve: Serve) -> None:
        """Run `serve`, and cut it short when the credential ends, so that no stream outlives it.

        This cancels the task as `asyncio.timeout` would, at a third of the cost to each request.
        """
        if not self._works(ident):
            raise self._ended()
        if self._sweep_timer is None:
            self._sweep_later()
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        self._open.add(request := _Request(ident, serve, task))
        try:
            await serve()
        except asyncio.CancelledError:
            if request.cut_off and task.cancelling() <= cancellations + 1:  # Only we cancelled it.
                raise self._ended() from None
            raise
        finally:
            self._open.discard(request)
            if request.cut_off:
                task.uncancel()

    def spare(self, serve: Serve) -> None:
        """Let the request that `serve` answers run to its end, even if its credential ends."""
        self._open = {request for request in self._open if request.serve is not serve}

    def cut_off_ended(self) -> None:
        for request in self._open:
            if not self._works(request.ident):
                # The request may be the one that is running now, and may end before it next waits.
                request.task.get_loop().call_soon(self._cut_off, request)

    def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()

    def _cut_off(self, request: _Request) -> None:
        if request in self._open:
            self._open.remove(request)
            request.cut_off = True
            request.task.cancel()

    def _sweep_later(self) -> None:
        """One timer serves all. A timer for each expiry would stand still during a suspension."""
        self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        self.cut_off_ended()
        if self._open:
            self._sweep_later()
