"""Cutting off the requests that a link or a token let in, once it has ended."""

import asyncio
from collections.abc import Awaitable, Callable

from supervisor.runtime.errors import Problem

Serve = Callable[[], Awaitable[None]]

_SWEEP_SECONDS = 0.25


class OpenRequests:
    """`works` says whether the credential with some id is still good. `ended` is the refusal."""

    def __init__(self, works: Callable[[str], bool], ended: Callable[[], Problem]) -> None:
        self._works = works
        self._ended = ended
        self._open: dict[asyncio.Timeout, tuple[str, Serve]] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def run(self, ident: str, serve: Serve) -> None:
        """Run `serve`, and cut it short when the credential ends, so that no stream outlives it."""
        if not self._works(ident):
            raise self._ended()
        if self._sweep_timer is None:
            self._sweep_later()
        cut_off = asyncio.timeout(None)
        try:
            async with cut_off:
                self._open[cut_off] = ident, serve
                await serve()
        except TimeoutError:
            if not cut_off.expired():
                raise
            raise self._ended() from None
        finally:
            self._open.pop(cut_off, None)

    def spare(self, serve: Serve) -> None:
        """Let the request that `serve` answers run to its end, even if its credential ends."""
        self._open = {key: entry for key, entry in self._open.items() if entry[1] is not serve}

    def cut_off_ended(self) -> None:
        for cut_off, (ident, _) in self._open.items():
            if not self._works(ident) and not cut_off.expired():
                cut_off.reschedule(0)

    def close(self) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()

    def _sweep_later(self) -> None:
        """One timer serves all. A timer for each expiry would stand still during a suspension."""
        self._sweep_timer = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        self.cut_off_ended()
        if self._open:
            self._sweep_later()
