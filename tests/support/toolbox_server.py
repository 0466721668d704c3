"""A tool server whose list is the JSON file named by its argument, and that logs every call.

A tool obeys its arguments: `die`, `hang`, `result`, `error` and `print`, which writes its text to
stderr and stdout. Touching `<file>.changed` announces a change.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

LIST = Path(sys.argv[1])


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def announce():
    while True:
        if (mark := LIST.with_suffix(".changed")).exists():
            send(method="notifications/tools/list_changed")
            mark.unlink()
        time.sleep(0.01)


def list_tools(params):
    listed = json.loads(LIST.read_text())
    if "pages" not in listed:
        return listed
    if "first" in listed and "cursor" not in params:
        return listed["first"]
    return listed["pages"][params.get("cursor", "")]


def call_tool(params):
    with LIST.with_suffix(".calls").open("a") as log:
        print(json.dumps(params), file=log)
    arguments = params["arguments"]
    if "print" in arguments:
        for stream in (sys.stderr, sys.stdout):
            print(arguments["print"], file=stream, flush=True)
    if "error" in arguments:
        return {"error": {"code": 1, "message": arguments["error"]}}
    if arguments.get("die"):
        os._exit(1)
    if arguments.get("hang"):
        return None
    content = {"called": params["name"], "env": dict(os.environ), "uid": os.getuid()}
    return arguments.get("result") or {"content": [], "structuredContent": content}


def greet(params):
    info = {"name": "toolbox", "version": "1"}
    return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}


threading.Thread(target=announce, daemon=True).start()
for line in sys.stdin:
    request = json.loads(line)
    handlers = {"initialize": greet, "tools/list": list_tools, "tools/call": call_tool}
    if request["method"] not in handlers:
        if "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "no such method"})
    elif (result := handlers[request["method"]](request["params"])) is not None:
        send(id=request["id"], **(result if "error" in result else {"result": result}))
