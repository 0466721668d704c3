"""Ending the supervisor when nothing has happened for a while, and nothing is under way."""

import asyncio
from collections.abc import Awaitable, Callable

from supervisor.runtime.lifetime import Lifetime
from supervisor.runtime.types import Clock

_LONGEST_PAUSE_SECONDS = 15.0


async def exit_when_idle(
    seconds: float, lifetime: Lifetime, was_working: Callable[[], Awaitable[bool]], clock: Clock
) -> None:
    lifetime.active_at = clock()
    while lifetime.open_requests or clock() - lifetime.active_at < seconds:
        await asyncio.sleep(min(seconds / 5, _LONGEST_PAUSE_SECONDS))
        if await was_working():
            lifetime.active_at = clock()
    lifetime.drain(f"idle for {seconds:g} s")
