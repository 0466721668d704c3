"""An ACP agent that does what its prompt names. Its flags: --http, --resumes, --no-login."""

import itertools
import json
import os
import subprocess
import sys
import urllib.request

IDS = itertools.count()
STATE = {"prompts": 0}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(text, kind="agent_message_chunk"):
    update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": STATE["session"], "update": update})


def ask(method, **params):
    send(id=next(IDS), method=method, params={"sessionId": STATE["session"], **params})
    return json.loads(sys.stdin.readline())


def gateway_tools(server):
    if "url" in server:
        headers = {header["name"]: header["value"] for header in server["headers"]}
        post = urllib.request.Request(server["url"], json.dumps(LIST).encode(), headers)
        return "http " + urllib.request.urlopen(post).read().decode()
    env = {variable["name"]: variable["value"] for variable in server["env"]}
    command = [server["command"], *server["args"]]
    return "stdio " + subprocess.check_output(command, input=json.dumps(LIST), env=env, text=True)


def prompt(text):
    STATE["prompts"] += 1
    if text == "permission":
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        answer = ask("session/request_permission", toolCall={"toolCallId": "1"}, options=options)
        say(answer["result"]["outcome"]["optionId"])
    elif text == "file":
        say(str(ask("fs/read_text_file", path="/etc/hostname")["error"]["code"]))
    elif text == "gateway":
        say(gateway_tools(STATE["servers"][0]))
    elif text in ("wait", "ignore"):
        open("waiting", "w").close()  # noqa: PTH123
        while json.loads(sys.stdin.readline())["method"] != "session/cancel" or text == "ignore":
            pass
        say("too late")
        return "cancelled"
    elif text == "die":
        os._exit(5)
    elif text == "halves":
        for part in ("\ud83d", "\ude00 \ud83d."):
            say(part)
    elif text == "refuse":
        return "refusal"
    else:
        say("hmm", "agent_thought_chunk")
        for part in (STATE["session"], " ", str(STATE["prompts"])):
            say(part)
    return "end_turn"


print("a banner that is not JSON", flush=True)
while line := sys.stdin.readline():
    request = json.loads(line)
    method, params = request.get("method"), request.get("params")
    if method == "initialize":
        able = {
            "mcpCapabilities": {"http": "--http" in sys.argv},
            "loadSession": "--resumes" in sys.argv,
        }
        send(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": able})
    elif method and "--no-login" in sys.argv:
        send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
    elif method in ("session/new", "session/load"):
        STATE |= {
            "session": params.get("sessionId", str(os.getpid())),
            "servers": params["mcpServers"],
        }
        say("from an earlier turn")
        send(id=request["id"], result={"sessionId": STATE["session"]})
    elif method == "session/prompt":
        send(id=request["id"], result={"stopReason": prompt(params["prompt"][0]["text"])})
