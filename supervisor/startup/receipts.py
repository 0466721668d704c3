"""Who is asked for which part of a receipt."""

from typing import Any

from supervisor.api.receipts import Receipts, Witness
from supervisor.startup.early import Services


def make_receipts(services: Services) -> Receipts | None:
    """None for an agent that runs its interactions itself."""
    if services.agent.interactions is None:
        return None
    witnesses = {
        "files": _files(services),
        "hosts": _hosts(services),
        "usage": _usage(services),
    }
    return Receipts(services.agent.interactions, services.journal, witnesses)


def _files(services: Services) -> Witness:
    if (snapshots := services.workspace.snapshots) is None:
        return "Changes to files are recorded only with [workspace] snapshots."

    async def files(number: int) -> tuple[Any, list[str]]:
        return await snapshots.files_of(str(number))

    return files


def _hosts(services: Services) -> Witness:
    if (guard := services.network.guard) is None:
        return "Hosts are recorded only with a [network] table."
    advice = "Without [agent] user, a program may have reached hosts past the network guard."
    notes = [] if services.agent.launch.user else [advice]

    async def hosts(number: int) -> tuple[Any, list[str]]:
        return await guard.hosts_of_interaction(number), notes

    return hosts


def _usage(services: Services) -> Witness:
    if not services.relays.by_name:
        return "Tokens are counted only for a provider with `relay = true`."

    async def usage(number: int) -> tuple[Any, list[str]]:
        return await services.relays.usage.of_interaction(number), []

    return usage
