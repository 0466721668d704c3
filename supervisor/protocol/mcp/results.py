"""Reading the result of an MCP tool call."""

import contextlib
import json

from supervisor.runtime.types import Json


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
