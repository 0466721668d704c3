"""One port that supervises an AI agent, speaks MCP for it and proxies its web views."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from supervisor.classify import classify
from supervisor.contract import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from supervisor.app import create_app
    from supervisor.settings.model import Settings

__all__ = ["Settings", "__version__", "classify", "create_app"]

# Imported on first use: the MCP SDK alone takes a second, which no client command should pay.
_HOMES = {
    "Settings": "supervisor.settings.model",
    "create_app": "supervisor.app",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
