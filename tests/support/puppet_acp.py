"""An ACP agent with several sessions, whose prompt is a JSON list of steps: `[name, *arguments]`.

With --login it wants `authenticate` first, with --forgetful it cannot load sessions, and with
--version=N it speaks that version. A load fails once for each line in the file `bad-loads`.
With --able it takes images, and a steer, whose steps it runs at once.
Another prompt is said back, unless the file `scenes.json` has steps for it.
Every method that it is sent is added to the file `methods`, and with --able each prompt's blocks
to the file `prompts`.
"""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from pathlib import Path

FLAGS = sys.argv[1:]
IS_ABLE = "--able" in FLAGS
IDS = itertools.count()
ANSWERS = {}
SESSIONS = {}
LOCK = threading.Lock()
STATE = {"signed_in": "--login" not in FLAGS}
OPTIONS = [
    {"optionId": kind, "name": kind.replace("_", " ").capitalize(), "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_once")
]


class Refusal(Exception):
    pass


def write(line):
    with LOCK:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


class Session:
    def __init__(self, ident, servers):
        self.id, self.servers = ident, servers
        self.mode, self.model = "auto", "small"
        self.cancelled = threading.Event()
        SESSIONS[ident] = self

    def offer(self):
        modes = [{"id": name, "name": name.title()} for name in ("auto", "default")]
        models = [{"value": name, "name": name.title()} for name in ("small", "large")]
        model = {"id": "m", "category": "model", "currentValue": self.model, "options": models}
        return {
            "sessionId": self.id,
            "modes": {"currentModeId": self.mode, "availableModes": modes},
            "configOptions": [model],
        }

    def hear(self, blocks):
        if IS_ABLE:
            with Path("prompts").open("a") as prompts:
                print(json.dumps(blocks), file=prompts)
        *earlier, last = (block["text"] for block in blocks if block["type"] == "text")
        for text in earlier:
            self.say(text)
        return self.run(steps_for(last))

    def run(self, steps):
        for name, *arguments in steps:
            if stop := getattr(self, name)(*arguments):
                return stop
        return "end_turn"

    def request(self, method, **params):
        ANSWERS[ident := next(IDS)] = answer = queue.Queue()
        send(id=ident, method=method, params={"sessionId": self.id, **params})
        return answer.get()

    def update(self, update):
        send(method="session/update", params={"sessionId": self.id, "update": update})

    def say(self, text, message=None):
        content = {"type": "text", "text": text} if isinstance(text, str) else text
        named = {"messageId": message} if message else {}
        self.update({"sessionUpdate": "agent_message_chunk", "content": content, **named})

    def chatter(self, count, size=10, pause=0):
        for number in range(count):
            self.say(f"{number:<{size}}")
            if pause:
                time.sleep(pause)

    def line(self, text, padding=0):
        write(text.replace("SESSION", self.id).replace("PADDING", "x" * padding))

    def shell(self, line):
        call = {"toolCallId": uuid.uuid4().hex, "title": "Shell", "kind": "execute"}
        self.update({"sessionUpdate": "tool_call", "status": "in_progress", **call})
        subprocess.run(line, shell=True, check=True, stdin=subprocess.DEVNULL)
        self.update({"sessionUpdate": "tool_call_update", "status": "completed", **call})

    def tell(self):
        self.say(f"{self.id} {self.mode} {self.model}")

    def leak(self, name, step):
        for at in range(0, len(os.environ[name]), step):
            self.say(os.environ[name][at : at + step])

    def act(self, call, options=OPTIONS):
        """Ask for permission, unless the mode is one that does not."""
        if self.mode == "auto":
            return self.say("unasked")
        answer = self.request("session/request_permission", toolCall=call, options=options)
        outcome = answer.get("result", {}).get("outcome", {})
        self.say(outcome.get("optionId") or outcome.get("outcome") or answer["error"]["message"])
        return "cancelled" if self.cancelled.is_set() else None

    def act_large(self, size):
        return self.act({"toolCallId": "1", "rawInput": {"text": "x" * size}})

    def elicit(self, message, schema):
        answer = self.request("elicitation/create", message=message, requestedSchema=schema)
        self.say(json.dumps(answer["result"]))

    def gateway(self, ident, arguments):
        params = {"name": "capability_call", "arguments": {"id": ident, "arguments": arguments}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {each["name"]: each["value"] for each in self.servers[0]["headers"]}
        post = urllib.request.Request(self.servers[0]["url"], json.dumps(body).encode(), headers)
        with urllib.request.urlopen(post) as response:
            content = json.load(response)["result"]["structuredContent"]
        self.say(content.get("called") or content["code"])

    def gate(self, name):
        while not Path(name).exists():
            if self.cancelled.wait(0.01):
                return "cancelled"
        return None

    def pause(self, seconds):
        """It takes no notice of a cancel."""
        time.sleep(seconds)

    def abandon(self, line):
        """Start a command, and leave it running when the turn is cancelled."""
        call = {"toolCallId": uuid.uuid4().hex, "title": "Shell", "kind": "execute"}
        self.update({"sessionUpdate": "tool_call", "status": "in_progress", **call})
        subprocess.Popen(line, shell=True, stdin=subprocess.DEVNULL)
        return self.gate("never")

    def variable(self, name):
        self.say(os.environ.get(name, "unset"))

    def pid(self):
        self.say(str(os.getpid()))

    def later(self, *steps):
        threading.Thread(target=self.run, args=(steps,), daemon=True).start()

    def stop(self, reason):
        return reason

    def die(self):
        os._exit(5)


def load(params):
    failures = Path("bad-loads")
    if failures.exists() and (lines := failures.read_text().splitlines()):
        failures.write_text("\n".join(lines[1:]))
        time.sleep(600 if lines[0] == "hang" else 0)
        raise Refusal(-32603, lines[0])
    session = Session(params["sessionId"], params["mcpServers"])
    session.say("replayed")
    return session.offer()


def steps_for(text):
    if text[0] == "[":
        return json.loads(text)
    scenes = Path("scenes.json")
    return (json.loads(scenes.read_text()) if scenes.exists() else {}).get(text, [["say", text]])


def result_of(method, params):
    session = SESSIONS.get(params.get("sessionId"))
    if method == "initialize":
        version = next((int(flag[10:]) for flag in FLAGS if flag.startswith("--version=")), 1)
        able = {"loadSession": "--forgetful" not in FLAGS, "mcpCapabilities": {"http": True}}
        ways = [{"id": "oauth", "name": "Browser"}, {"id": "api-key", "description": "Set KEY."}]
        able["promptCapabilities"] = {"image": IS_ABLE}
        meta = {"_meta": {"steering": {"supported": IS_ABLE}}}
        return {"protocolVersion": version, "agentCapabilities": able, "authMethods": ways, **meta}
    if method == "authenticate":
        STATE["signed_in"] = params["methodId"] == "api-key" and "KEY" in os.environ
    if not STATE["signed_in"]:
        raise Refusal(-32000, "Authentication required")
    if method == "session/new":
        return Session(uuid.uuid4().hex, params["mcpServers"]).offer()
    if method == "session/load":
        return load(params)
    if method == "session/set_mode":
        session.mode = params["modeId"]
    elif method == "session/set_config_option":
        session.model = params["value"]
    elif method == "session/prompt":
        session.cancelled.clear()
        return {"stopReason": session.hear(params["prompt"])}
    elif method == "_session/steering":
        if params["prompt"][0]["text"] in ("promptRequired", "failed"):
            return {"outcome": params["prompt"][0]["text"]}
        session.hear(params["prompt"])
        return {"outcome": "injected"}
    return {}


def answer(request):
    try:
        send(id=request["id"], result=result_of(request["method"], request["params"]))
    except Refusal as refusal:
        send(id=request["id"], error=dict(zip(("code", "message"), refusal.args, strict=True)))


for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        ANSWERS.pop(message["id"]).put(message)
        continue
    with Path("methods").open("a") as methods:
        print(message["method"], message["params"].get("methodId", ""), file=methods)
    if "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
    else:
        SESSIONS[message["params"]["sessionId"]].cancelled.set()
os._exit(0)
