"""A 2025-era MCP server on stdio that misbehaves on request."""

import collections
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

FLAGS = sys.argv[1:]
STATE = {
    "handshakes": 0,
    "views": [],
    "view_calls": 0,
    "cancelled": [],
    "waiting": [],
    "answered": [],
    "early": None,
}
RELEASED = threading.Event()
ANSWERS = collections.defaultdict(queue.Queue)
LOCK = threading.Lock()
TOOLS = {}
LISTINGS = {}


def write(data):
    with LOCK:
        sys.stdout.buffer.write(data + b"\n")
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def tool(function):
    TOOLS[function.__name__] = function
    return function


@tool
def echo(request, **arguments):
    return arguments


@tool
def state(request):
    return {**STATE, "env": dict(os.environ), "cwd": str(Path.cwd())}


@tool
def set_views(request, ports):
    STATE["views"] = [{"name": str(port), "port": port, "protocol": "http"} for port in ports]
    return {}


@tool
def interaction_views(request):
    STATE["view_calls"] += 1
    return {"views": STATE["views"]}


@tool
def wait(request):
    STATE["waiting"].append(request["id"])
    RELEASED.wait()
    return {"released": True}


@tool
def wait_for_gate(request):
    STATE["waiting"].append(request["id"])
    while not Path("gate").exists():
        time.sleep(0.01)
    return ask_supervisor(request, "ping")


@tool
def release(request):
    RELEASED.set()
    return {}


@tool
def progress(request, steps):
    token = request["params"]["_meta"]["progressToken"]
    for step in steps:
        params = {"progressToken": token, "progress": 1, "message": step}
        send(method="notifications/progress", params=params)
    return {}


@tool
def speak(request, message):
    """Send any message, and if it is a request, return its answer."""
    answers = ANSWERS[message.get("id")]
    send(**message)
    return {"answer": answers.get()} if "id" in message else {}


@tool
def ask_in_flood(request, message):
    """Send a request with 20 MB of progress on either side, and do not wait for its answer."""
    progress(request, ["x" * 65536] * 300)
    send(**message)
    progress(request, ["x" * 65536] * 300)
    Path("flooded").touch()
    return {}


@tool
def spawn(request, detached=False):
    """Start a grandchild that holds our stdout and ignores SIGTERM."""
    command = ["sh", "-c", "trap '' TERM; sleep 600" if "--stubborn" in FLAGS else "sleep 600"]
    return {"pid": subprocess.Popen(command, start_new_session=detached).pid}


@tool
def shell(request, line):
    done = subprocess.run(line, shell=True, capture_output=True, text=True, errors="replace")
    return {"output": done.stdout + done.stderr}


@tool
def listen(request):
    import http.server  # slow, and most launches never need it

    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {"port": server.server_port}


@tool
def die(request, status=7):
    print("last words", file=sys.stderr, flush=True)
    os._exit(status)


@tool
def go_deaf(request):
    os.dup2(os.pipe()[0], 0)
    return {}


@tool
def noise(request):
    sys.stderr.write(("e" * 99 + "\n") * 1500 + "E" * 150_000 + "\n\x1b[2Jforged\n")
    sys.stderr.flush()
    for line in (b"Server v1 ready!", b"{}", b"\xff\xfe", b"[1]", b"", b'{"id":999,"result":{}}'):
        write(line)
    return {"survived": True}


@tool
def half(request):
    return {"text": "cut \ud83d"}


@tool
def big(request, size):
    return {"text": "x" * size}


@tool
def rows(request, count, then_exit=False):
    """About 42 bytes a row, so that 500,000 make a result of 21 MB."""
    content = {"rows": [{"id": n, "name": "row", "ok": True} for n in range(count)]}
    if then_exit:
        send(id=request["id"], result={"content": [], "structuredContent": content})
        os._exit(0)
    return content


@tool
def add_tool(request, name, **listing):
    TOOLS[name], LISTINGS[name] = echo, listing
    send(method="notifications/tools/list_changed")
    return {}


@tool
def ask_supervisor(request, method, params=None):
    import urllib.request

    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    headers = {"dc-agent-mcp": os.environ["SUPERVISOR_MCP_SECRET"]}
    post = urllib.request.Request(
        os.environ["SUPERVISOR_MCP_URL"], json.dumps(message).encode(), headers
    )
    with urllib.request.urlopen(post) as response:
        return {"flow": response.headers["supervisor-flow"], **json.load(response)}


def initialize(request):
    STATE["handshakes"] += 1
    if "--call-early" in FLAGS:
        STATE["early"] = ask_supervisor(request, "tools/list")
    while "--gated" in FLAGS and not Path("gate").exists():
        time.sleep(0.01)
    info = {"name": "scripted", "version": "1"}
    return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}


def list_tools(request):
    """Two to a page."""
    at = int(request["params"].get("cursor", 0))
    page = [{"name": name, "inputSchema": {"type": "object"}} for name in list(TOOLS)[at : at + 2]]
    page = [entry | LISTINGS.get(entry["name"], {}) for entry in page]
    return {"tools": page, **({"nextCursor": str(at + 2)} if at + 2 < len(TOOLS) else {})}


def call_tool(request):
    params = request["params"]
    content = TOOLS[params["name"]](request, **params.get("arguments", {}))
    return content.get("raw") or {"content": [], "structuredContent": content}


def answer(request):
    methods = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}
    if request["method"] in methods:
        send(id=request["id"], result=methods[request["method"]](request))
    elif "--dies-of-probe" in FLAGS:
        os._exit(1)
    else:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})


def main():
    if "--crash" in FLAGS and not Path("gate").exists():
        sys.exit("cannot find my config")
    if "--stubborn" in FLAGS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "notifications/cancelled":
            STATE["cancelled"].append(message["params"]["requestId"])
        elif "method" not in message:
            STATE["answered"].append(message)
            ANSWERS[message["id"]].put(message)
        elif "id" in message:
            threading.Thread(target=answer, args=(message,), daemon=True).start()
    if "--stubborn" in FLAGS:
        time.sleep(600)


main()
