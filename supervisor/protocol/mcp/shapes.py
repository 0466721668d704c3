"""Checking that results have the shape that MCP prescribes, by the SDK's models."""

from mcp_types import CallToolResult
from pydantic import ValidationError

from supervisor.runtime.types import Json


def is_tool_result(result: Json) -> bool:
    try:
        CallToolResult.model_validate(result, by_name=False)
    except ValidationError:
        return False
    return True
