"""Giving a command the fleet, and turning the fleet's errors into exit statuses."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from supervisor.cli.output import FAILED, INTERRUPTED, UNREACHABLE, Failure, settings_errors
from supervisor.fleet.credentials import owners_token
from supervisor.fleet.errors import ApiError, ApiUnavailable, FleetError, OutcomeUnknown
from supervisor.fleet.fleet import Fleet, connect
from supervisor.settings.load import load_settings

T = TypeVar("T")


def with_fleet(config: Path | None, action: Callable[[Fleet], Awaitable[T]]) -> T:
    async def run() -> T:
        async with connect(load_settings(config)) as fleet:
            return await action(fleet)

    with settings_errors():
        try:
            return asyncio.run(run())
        except (ApiError, ApiUnavailable, OutcomeUnknown) as error:
            raise Failure(UNREACHABLE, str(error)) from None
        except FleetError as error:
            raise Failure(FAILED, str(error)) from None
        except KeyboardInterrupt:
            raise Failure(INTERRUPTED, "Interrupted. To finish, run this again.") from None


def address_and_token(name: str) -> tuple[str, str]:
    """Ask Fly whether the agent's app is ours, since anyone may hold an app of that name."""

    async def look_up(fleet: Fleet) -> tuple[str, str]:
        owners = owners_token()
        agent = await fleet.require(name)
        return agent.url, agent.token(owners)

    return with_fleet(None, look_up)
