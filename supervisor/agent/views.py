"""The agent's views, cached briefly because every web request needs them."""

import asyncio
from collections.abc import Awaitable, Callable

from supervisor.protocol.interactions import view_entry
from supervisor.runtime.errors import Problem
from supervisor.runtime.tasks import unobserved
from supervisor.runtime.types import Clock, Json
from supervisor.settings.web import WebSettings

_PROMPT_SECONDS = 0.5
_KEEP_SECONDS = 1.0
_REFRESH_SECONDS = 0.5  # Under steady traffic, the next answer arrives before this one expires.
# How long a request waits for a busy or stopped agent, before it goes by the views last known. It
# waits longer if there is a reason to think that they have changed.
_PATIENCE_SECONDS = 0.1
_PATIENCE_AFTER_DROP_SECONDS = 2.0


def parse_views(content: Json) -> list[Json]:
    """The entries of an `interaction_views` result that name a real port."""
    listed = content.get("views")
    return [
        view
        for view in (listed if isinstance(listed, list) else ())
        if isinstance(view, dict) and type(view.get("port")) is int and 0 < view["port"] < 65536
    ]


def arrange(listed: list[Json], found: list[Json], web: WebSettings) -> list[Json]:
    """An MCP agent's own list and then the views that we found, as `[web]` wants them."""
    known = {view["port"] for view in listed}
    views = [*listed, *(view for view in found if view["port"] not in known)]
    views = [view for view in views if view["port"] not in web.hidden]
    if web.default_port is None:
        return views
    # While its server is down, it is waited for. No other view takes its place.
    named = [view for view in views if view["port"] == web.default_port]
    others = [view for view in views if view["port"] != web.default_port]
    return [*(named or [view_entry("default", web.default_port)]), *others]


class Views:
    def __init__(
        self, fetch: Callable[[], Awaitable[list[Json]]], clock: Clock, *, pinned: bool = False
    ) -> None:
        """`pinned` says that a setting names the default view, so that no change can move it."""
        self._pinned = pinned
        self._fetch = fetch
        self._clock = clock
        self._views: list[Json] | None = None
        self.last_known: list[Json] = []  # Unlike `_views`, this outlasts a drop.
        self._asked_at = 0.0
        self._drops = 0
        self._refresh: asyncio.Future[tuple[int, list[Json]]] | None = None
        self._refresh_began = 0.0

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
        """The views to route a request by: fresh ones, unless the agent is slow to tell."""
        if not self.last_known or self.cached() is not None:
            return await self.fresh()
        self._start_refresh()
        may_have_moved = self._views is None and not self._pinned
        patience = _PATIENCE_AFTER_DROP_SECONDS if may_have_moved else _PATIENCE_SECONDS
        try:
            async with asyncio.timeout(self._refresh_began + patience - self._clock()):
                return await self.fresh()
        except TimeoutError:
            return self.last_known

    async def fresh(self) -> list[Json]:
        """The views, from a question put to the agent no earlier than the last `drop`."""
        if (views := self.cached()) is not None:
            return views
        drops = self._drops
        while True:
            drops_when_asked, views = await asyncio.shield(self._start_refresh())
            if drops_when_asked >= drops:
                return views

    async def promptly(self) -> list[Json]:
        """Like `fresh`, but it raises a `Problem` rather than wait for a busy agent."""
        try:
            async with asyncio.timeout(_PROMPT_SECONDS):
                return await self.fresh()
        except TimeoutError:
            raise Problem("agent_unresponsive", "The agent is slow to list its views.") from None

    def drop(self) -> None:
        """Note that the views may have changed."""
        self._views = None
        self._drops += 1

    def forget(self) -> None:
        """Note that the views are gone, with the launch that had them."""
        self.last_known = []
        self.drop()

    def _start_refresh(self) -> asyncio.Future[tuple[int, list[Json]]]:
        if self._refresh is None or self._refresh.done():
            self._refresh_began = self._clock()
            self._refresh = unobserved(asyncio.create_task(self._ask()))
        return self._refresh

    async def _ask(self) -> tuple[int, list[Json]]:
        drops, asked_at = self._drops, self._clock()
        self.last_known = views = await self._fetch()
        if drops == self._drops:
            self._views, self._asked_at = views, asked_at
        return drops, views
