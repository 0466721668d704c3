"""The names and numbers of MCP, and the result of a tool call, for code that does without the SDK.

A test holds each public one to the SDK's constant of the same name.
"""

import contextlib
import json

from supervisor.runtime.types import Json

HANDSHAKE_PROTOCOL_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_PROTOCOL_VERSIONS = ("2026-07-28",)
LATEST_HANDSHAKE_VERSION = HANDSHAKE_PROTOCOL_VERSIONS[-1]
LATEST_MODERN_VERSION = MODERN_PROTOCOL_VERSIONS[-1]
DEFAULT_NEGOTIATED_VERSION = "2025-03-26"  # A request that names no version is taken for this one.
PROTOCOL_VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO_META_KEY = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES_META_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_META_KEY = "io.modelcontextprotocol/logLevel"
SERVER_INFO_META_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID_META_KEY = "io.modelcontextprotocol/subscriptionId"
MCP_PROTOCOL_VERSION_HEADER = "mcp-protocol-version"
MCP_METHOD_HEADER = "mcp-method"
MCP_NAME_HEADER = "mcp-name"
HEADER_MISMATCH = -32020
MISSING_REQUIRED_CLIENT_CAPABILITY = -32021
UNSUPPORTED_PROTOCOL_VERSION = -32022
LOGGING_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


def structured(result: Json) -> Json:
    """The structured result, which older servers send as JSON in their only text block."""
    match result:
        case {"structuredContent": dict(content)}:
            return content
        case {"content": [{"text": str(text)}]}:
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(content := json.loads(text), dict):
                    return content
    return {}


def text_of(result: Json) -> str:
    blocks = result.get("content")
    return "\n".join(
        block["text"]
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict) and isinstance(block.get("text"), str)
    )
