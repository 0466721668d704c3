"""The agent's views, cached briefly because every web request needs them."""

import asyncio
from collections.abc import Awaitable, Callable

from supervisor.runtime.errors import Problem
from supervisor.runtime.types import Clock, Json

_PROMPT_SECONDS = 0.5
_KEEP_SECONDS = 1.0
_REFRESH_SECONDS = 0.5  # under steady traffic the next answer arrives before this one expires


def parse_views(content: Json) -> list[Json]:
    """The entries of an `interaction_views` result that name a real port."""
    listed = content.get("views")
    return [
        view
        for view in (listed if isinstance(listed, list) else ())
        if isinstance(view, dict) and type(view.get("port")) is int and 0 < view["port"] < 65536
    ]


class Views:
    def __init__(self, fetch: Callable[[], Awaitable[list[Json]]], clock: Clock) -> None:
        self._fetch = fetch
        self._clock = clock
        self._views: list[Json] | None = None
        self._asked_at = 0.0
        self._drops = 0
        self._refresh: asyncio.Task[tuple[int, list[Json]]] | None = None

    def cached(self) -> list[Json] | None:
        """The views, if they are known without waiting."""
        age = self._clock() - self._asked_at
        if age < _REFRESH_SECONDS or self._views is None:
            return self._views
        if age >= _KEEP_SECONDS:
            return None
        self._start_refresh()
        return self._views

    async def current(self) -> list[Json]:
        """The views, from a question put to the agent no earlier than the last `drop`."""
        if (views := self.cached()) is not None:
            return views
        drops = self._drops
        while True:
            drops_when_asked, views = await asyncio.shield(self._start_refresh())
            if drops_when_asked >= drops:
                return views

    async def promptly(self) -> list[Json]:
        """Like `current`, for a caller that must not be held up by a busy agent."""
        try:
            async with asyncio.timeout(_PROMPT_SECONDS):
                return await self.current()
        except TimeoutError:
            raise Problem("agent_unresponsive", "The agent is slow to list its views.") from None

    def drop(self) -> None:
        self._views = None
        self._drops += 1

    def _start_refresh(self) -> asyncio.Task[tuple[int, list[Json]]]:
        if self._refresh is None or self._refresh.done():
            self._refresh = asyncio.create_task(self._ask())
            # A refresh ahead of time has nobody to hear of its failure.
            self._refresh.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._refresh

    async def _ask(self) -> tuple[int, list[Json]]:
        drops, asked_at = self._drops, self._clock()
        views = await self._fetch()
        if drops == self._drops:
            self._views, self._asked_at = views, asked_at
        return drops, views
