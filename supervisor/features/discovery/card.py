"""Our own card, and the catalog that points to it."""

from urllib.parse import urlsplit

from supervisor.names import CARD_TYPE, CONTROL_PREFIX, NAME, VERSION
from supervisor.protocol.cards import CardError, read_card_file
from supervisor.protocol.mcp.constants import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from supervisor.runtime.errors import SettingsError
from supervisor.runtime.types import Json
from supervisor.settings.model import Settings

_SCHEMA = "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json"
_REQUIRED = ("$schema", "name", "version", "description")
_MCP_PATH = f"{CONTROL_PREFIX}/mcp"
_TOKEN = {
    "name": "Authorization",
    "description": "Bearer, then the supervisor's token.",
    "isRequired": True,
    "isSecret": True,
}


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self.warnings: list[str] = []
        self._settings = settings
        self._file: Json | None = None
        if path := settings.discovery.card:
            try:
                self._file = read_card_file(str(path), settings.limits)
            except CardError as error:
                raise SettingsError(
                    f"{settings.file or 'settings'}: discovery.card: {error}"
                ) from None
            if missing := [key for key in _REQUIRED if key not in self._file]:
                self.warnings.append(f"The card {path} lacks {', '.join(missing)} (SEP-2127).")

    def card(self, origin: str) -> Json:
        if self._file is not None:
            return self._file
        remote: Json = {
            "type": "streamable-http",
            "url": origin + _MCP_PATH,
            "supportedProtocolVersions": [*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS],
        }
        if self._settings.token:
            remote["headers"] = [_TOKEN]
        return {
            "$schema": _SCHEMA,
            "name": f"{NAME}/{self._settings.fly_app or 'agent'}",
            "version": VERSION,
            "description": "An AI agent behind fly-supervisor.",
            "remotes": [remote],
        }

    def catalog(self, origin: str) -> Json:
        entry = {
            "identifier": f"urn:air:{urlsplit(origin).hostname}:mcp:{NAME}",
            "displayName": self._settings.fly_app or NAME,
            "type": CARD_TYPE,
            "url": f"{origin}{_MCP_PATH}/server-card",
        }
        return {"specVersion": "1.0", "entries": [entry]}
