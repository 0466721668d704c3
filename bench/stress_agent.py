"""An ACP agent whose prompt is a word, and whose every step shows that word.

It counts aloud, calls the model, and asks to write a file. It writes it only if it is allowed to,
and notes that in the folder that is its argument. Then it calls a tool that needs an approval.
"""

import contextlib
import itertools
import json
import os
import queue
import sys
import threading
import urllib.request
import uuid
from pathlib import Path
from typing import Any

STEPS = 10
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]

ids = itertools.count()
answers: dict[int, queue.Queue[Any]] = {}
gateway: dict[str, Any] = {}
writing = threading.Lock()


def content_of(word: str) -> bytes:
    return f"{word}\n".encode() * 200


def send(**message: object) -> None:
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def post(url: str, body: object, headers: dict[str, str]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def work(session: str, word: str) -> None:
    def say(text: str) -> None:
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        send(method="session/update", params={"sessionId": session, "update": update})

    for step in range(STEPS):
        say(f"{word}-{step} ")
    key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    say(post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"word": word}, key)["word"] + " ")

    answers[ident := next(ids)] = answer = queue.Queue()
    call = {"toolCallId": word, "title": "Write", "rawInput": {"command": f"write {word}"}}
    params = {"sessionId": session, "toolCall": call, "options": OPTIONS}
    send(id=ident, method="session/request_permission", params=params)
    if answer.get().get("result", {}).get("outcome", {}).get("optionId") == "allow_once":
        Path(sys.argv[1], f"{word}.begun").touch()
        Path(word).write_bytes(content_of(word))
        Path(sys.argv[1], f"{word}.written").touch()
        say("written ")

    params = {"name": "capability_call", "arguments": {"id": "s__put", "arguments": {"word": word}}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {each["name"]: each["value"] for each in gateway["headers"]}
    result = post(gateway["url"], body, headers)["result"]
    say("refused" if result.get("isError") else result["structuredContent"]["word"])


def serve(request: dict[str, Any]) -> None:
    params = request["params"]
    if params.get("mcpServers"):
        gateway.update(params["mcpServers"][0])
    if request["method"] == "session/prompt" and (text := params["prompt"][-1]["text"]).isalnum():
        try:
            work(params["sessionId"], text)
        except (OSError, KeyError) as error:
            return send(id=request["id"], error={"code": -32603, "message": repr(error)})
    result = {
        "protocolVersion": 1,
        "agentCapabilities": {"loadSession": True, "mcpCapabilities": {"http": True}},
        "sessionId": params.get("sessionId") or uuid.uuid4().hex,
        "stopReason": "end_turn",
    }
    return send(id=request["id"], result=result)


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "method" not in message:
            with contextlib.suppress(KeyError):
                answers.pop(message["id"]).put(message)
        elif "id" in message:
            threading.Thread(target=serve, args=(message,), daemon=True).start()
    os._exit(0)
