"""Calling the supervisor's agent MCP. Run as a program, this is that server on stdio."""

import http.client
import json
import sys
import threading
from urllib.parse import urlsplit

from supervisor.bundled.stdio import ToolError
from supervisor.names import AGENT_HEADER
from supervisor.protocol import wire
from supervisor.protocol.jsonrpc import INTERNAL_ERROR, Outcome, Request, Response
from supervisor.protocol.mcp.constants import structured, text_of
from supervisor.runtime.environment import variable
from supervisor.runtime.errors import RpcError
from supervisor.runtime.types import Json


def post(request: Request) -> Outcome:
    """Blocks until the answer comes. Any failure is a JSON-RPC error."""
    url = urlsplit(variable("SUPERVISOR_MCP_URL") or "")
    headers = {AGENT_HEADER.decode(): variable("SUPERVISOR_MCP_SECRET") or ""}
    connection = http.client.HTTPConnection(url.netloc)
    try:
        connection.request("POST", url.path, wire.encode(request), headers)
        response = connection.getresponse()
        if response.headers.get_content_type() == "application/problem+json":
            return RpcError(INTERNAL_ERROR, json.load(response)["detail"])
        answer = wire.decode(response.read())
    except (OSError, http.client.HTTPException, ValueError, RpcError) as error:
        return RpcError(INTERNAL_ERROR, f"Cannot reach SUPERVISOR_MCP_URL: {error}")
    finally:
        connection.close()
    assert isinstance(answer, Response)
    return answer.outcome


def call_supervisor(tool: str, arguments: Json) -> Json:
    """Blocks, and returns the tool's whole result. Raises `ToolError` for `isError`."""
    result = post(Request(1, "tools/call", {"name": tool, "arguments": arguments}))
    if isinstance(result, RpcError):
        raise ToolError(str(result))
    if result.get("isError"):
        raise ToolError(structured(result).get("message") or text_of(result))
    return result


def relay() -> None:
    """With no version header this is the 2025 era, which every client falls back to."""
    writing = threading.Lock()

    def answer(request: Request) -> None:
        line = wire.encode(Response(request.id, post(request)))
        with writing:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    for line in filter(bytes.strip, sys.stdin.buffer):
        if isinstance(message := wire.decode(line), Request):
            threading.Thread(target=answer, args=(message,)).start()


if __name__ == "__main__":
    relay()
