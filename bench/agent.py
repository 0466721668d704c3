"""The least that an MCP server can be: `echo`, and views on the ports that are its arguments.

With `--tools FILE` it lists the tools in that file instead, and each is an echo.
"""

import json
import sys
from pathlib import Path

TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "interaction_views")
]
VIEWS = {"views": [{"name": "bench", "port": int(port)} for port in sys.argv[1:] if port.isdigit()]}
if "--tools" in sys.argv:
    TOOLS = json.loads(Path(sys.argv[-1]).read_text())


def answer(method: str, params: dict[str, object]) -> dict[str, object]:
    if method == "initialize":
        info = {"name": "bench", "version": "1"}
        greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        return {"result": {**greeting, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        content = VIEWS if params["name"] == "interaction_views" else params.get("arguments", {})
        text = {"type": "text", "text": json.dumps(content)}
        return {"result": {"content": [text], "structuredContent": content}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        outcome = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
