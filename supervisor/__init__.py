"""One port that supervises an AI agent, speaks MCP for it and proxies its web views."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from supervisor.door.classify import classify
from supervisor.names import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from supervisor.app import create_app
    from supervisor.client import Client, ClientError
    from supervisor.protocol.cards import CardCache, CardError, fetch_card, invalidate_card
    from supervisor.protocol.providers import Provider, ProviderUnreachable, discover_models, probe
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
    "CardCache": "supervisor.protocol.cards",
    "CardError": "supervisor.protocol.cards",
    "Client": "supervisor.client",
    "ClientError": "supervisor.client",
    "Provider": "supervisor.protocol.providers",
    "ProviderUnreachable": "supervisor.protocol.providers",
    "Settings": "supervisor.settings.model",
    "create_app": "supervisor.app",
    "discover_models": "supervisor.protocol.providers",
    "fetch_card": "supervisor.protocol.cards",
    "invalidate_card": "supervisor.protocol.cards",
    "probe": "supervisor.protocol.providers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
