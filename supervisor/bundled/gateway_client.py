"""Calling the supervisor's agent MCP. Run as a program, this is that server on stdio."""

import http.client
import json
import sys
import threading
from urllib.parse import urlsplit

from supervisor.bundled.stdio import ToolError
from supervisor.names import AGENT_HEADER
from supervisor.protocol.mcp.results import structured, text_of
from supervisor.runtime.environment import variable
from supervisor.runtime.types import Json

_INTERNAL_ERROR = -32603


def post(message: Json) -> Json:
    """Blocks until the answer comes. Any failure is a JSON-RPC error."""
    url = urlsplit(variable("SUPERVISOR_MCP_URL") or "")
    headers = {AGENT_HEADER.decode(): variable("SUPERVISOR_MCP_SECRET") or ""}
    connection = http.client.HTTPConnection(url.netloc)
    try:
        connection.request("POST", url.path, json.dumps(message).encode(), headers)
        answer: Json = json.load(connection.getresponse())
    except (OSError, http.client.HTTPException, ValueError) as error:
        answer = {"detail": f"Cannot reach SUPERVISOR_MCP_URL: {error}"}
    finally:
        connection.close()
    if "detail" not in answer:
        return answer
    failure = {"code": _INTERNAL_ERROR, "message": answer["detail"]}
    return {"jsonrpc": "2.0", "id": message["id"], "error": failure}


def call_supervisor(tool: str, arguments: Json) -> Json:
    """Blocks, and returns the tool's whole result. Raises `ToolError` for `isError`."""
    params = {"name": tool, "arguments": arguments}
    answer = post({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    if "error" in answer:
        raise ToolError(answer["error"]["message"])
    result: Json = answer["result"]
    if result.get("isError"):
        raise ToolError(structured(result).get("message") or text_of(result))
    return result


def relay() -> None:
    """With no version header this is the 2025 era, which every client falls back to."""
    writing = threading.Lock()

    def answer(message: Json) -> None:
        line = json.dumps(post(message))
        with writing:
            print(line, flush=True)

    for line in filter(bytes.strip, sys.stdin.buffer):
        if {"id", "method"} <= (message := json.loads(line)).keys():
            threading.Thread(target=answer, args=(message,)).start()


if __name__ == "__main__":
    relay()
