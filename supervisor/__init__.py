"""One port that supervises an AI agent, speaks MCP for it and proxies its web views."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from supervisor.door.classify import classify
from supervisor.names import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from supervisor.app import create_app
    from supervisor.client import Client, ClientError
    from supervisor.discovery.cards.cache import CardCache, fetch_card, invalidate_card
    from supervisor.discovery.cards.read import CardError
    from supervisor.discovery.providers.models import discover_models
    from supervisor.discovery.providers.probing import ProviderUnreachable, probe
    from supervisor.discovery.providers.provider import Provider
    from supervisor.settings.model import Settings

__all__ = [
    "CardCache",
    "CardError",
    "Client",
    "ClientError",
    "Provider",
    "ProviderUnreachable",
    "Settings",
    "__version__",
    "classify",
    "create_app",
    "discover_models",
    "fetch_card",
    "invalidate_card",
    "probe",
]

# Imported on first use: the MCP SDK alone takes a second, which no client command should pay.
_HOMES = {
    "CardCache": "supervisor.discovery.cards.cache",
    "CardError": "supervisor.discovery.cards.read",
    "Client": "supervisor.client",
    "ClientError": "supervisor.client",
    "Provider": "supervisor.discovery.providers.provider",
    "ProviderUnreachable": "supervisor.discovery.providers.probing",
    "Settings": "supervisor.settings.model",
    "create_app": "supervisor.app",
    "discover_models": "supervisor.discovery.providers.models",
    "fetch_card": "supervisor.discovery.cards.cache",
    "invalidate_card": "supervisor.discovery.cards.cache",
    "probe": "supervisor.discovery.providers.probing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
