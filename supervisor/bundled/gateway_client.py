"""Calling the supervisor's agent MCP from a bundled agent."""

import http.client
import json
from urllib.parse import urlsplit

from supervisor.bundled.stdio import ToolError
from supervisor.contract import AGENT_HEADER, Json
from supervisor.results import structured, text_of
from supervisor.settings.environment import variable


def call_supervisor(tool: str, arguments: Json) -> Json:
    """Blocks, and returns the tool's whole result. Raises `ToolError` for `isError`."""
    url = urlsplit(variable("SUPERVISOR_MCP_URL") or "")
    params = {"name": tool, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {AGENT_HEADER.decode(): variable("SUPERVISOR_MCP_SECRET") or ""}
    connection = http.client.HTTPConnection(url.netloc)
    try:
        connection.request("POST", url.path, body, headers)
        answer = json.load(connection.getresponse())
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise ToolError(f"Cannot reach SUPERVISOR_MCP_URL: {error}") from None
    finally:
        connection.close()
    if "result" not in answer:
        raise ToolError(answer.get("detail") or answer["error"]["message"])
    result: Json = answer["result"]
    if result.get("isError"):
        raise ToolError(structured(result).get("message") or text_of(result))
    return result
