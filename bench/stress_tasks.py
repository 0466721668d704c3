"""The stress run of an agent's work: conversations, questions, undo, the relay and tokens.

Here the supervisor is killed too. Each client notes what it was told, and at the end all of that is
held against the event log, the workspace and what the agent and its tool server really did.
"""

import contextlib
import json
import random
import re
import shlex
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bench.rig import AGENT, ROOT, Rig
from bench.stress_agent import STEPS, content_of
from bench.stress_run import HANG_SECONDS, SUPERVISOR, Fault, Run
from supervisor.client import Client, ClientError, Event, Refused, ToolError

TOKEN, MODEL_KEY = "the-stress-run's-own-token", "the-real-key-which-is-made-up"
TOOLS = [{"name": "put", "inputSchema": {"properties": {"word": {}}}}]
VICTIMS = ["stress_agent.py", "--tools", "bundled.checker", "workspace.worker", SUPERVISOR]
SETTINGS = """
[workspace]
[gateway]
approval_wait = 20
[[servers]]
name = "s"
command = {server}
approve = ["put"]
[[providers]]
name = "p"
kind = "anthropic"
url = "http://127.0.0.1:{model}"
key_env = "STRESS_KEY"
relay = true
"""
_THINKING_SECONDS = 4
_WORD = re.compile(r"\b[0-9a-f]{16}\b")


class Model(BaseHTTPRequestHandler):
    """It says the word back, to the real key alone."""

    def handle(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # The caller was killed.
            super().handle()

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({**asked, "usage": {"input_tokens": 3, "output_tokens": 2}}).encode()
        self.send_response(200 if self.headers["x-api-key"] == MODEL_KEY else 401)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass


def is_allowed(kind: str, word: str) -> bool:
    """The word decides the answer, so that any action can be judged afterwards."""
    return word[0 if kind == "permission" else 1] < "a"


class Clients:
    """The loads, and what their clients were told."""

    met_a_full_disk = False

    def __init__(self, run: Run) -> None:
        self._run, self._url = run, f"http://127.0.0.1:{run.port}"
        self.owner = Client(self._url, TOKEN)
        self._driver, self._answerer = (self._client_with("read", s) for s in ("run", "answer"))
        self.started: dict[str, tuple[str, str]] = {}  # The conversation and the word, by id.
        self.results: dict[str, str] = {}
        self.answers: dict[str, str] = {}
        self.uploads: list[str] = []
        self.tokens: dict[str, bool] = {}  # Whether each must still work.
        self.seen: list[Event] = []
        self._first_seen: dict[str, float] = {}

    def conversation(self, word: str) -> None:
        opened = self._driver.call("conversation_new", {"title": word})
        try:
            for number in range(3):
                self._task(opened["conversationId"], f"{word[number:]}{word[:number]}")
        finally:
            self._run.persist(lambda: self._driver.call("conversation_close", opened))

    def answer(self, word: str) -> None:
        """Two of these race for each question, and the driver tries too."""
        for question in self._answerer.questions():
            with contextlib.suppress(Refused):
                self._driver.answer(question["id"], "allow")
                raise Fault("a token without the scope answered")
            word = _WORD.findall(question["detail"])[0]
            first_seen = self._first_seen.setdefault(question["id"], time.monotonic())
            if word[2] == "0" and time.monotonic() < first_seen + _THINKING_SECONDS:
                continue  # So some questions are open at each kill, and as the disk fills.
            allowed = is_allowed(question["kind"], word)
            with contextlib.suppress(ToolError):
                state = self._answerer.answer(question["id"], "allow" if allowed else "deny")
                if self.answers.setdefault(question["id"], told := state["state"]) is not told:
                    raise Fault("a question was answered twice")

    def undo(self, word: str) -> None:
        """Take a recent task back, and then the undo, whatever became of the first call."""
        task = {"interactionId": random.choice(list(self.results)[-5:] or ["0"])}
        try:
            self.owner.call("workspace_undo", task)
        finally:
            self._run.persist(lambda: self._redo(task))

    def upload(self, word: str) -> None:
        with self.owner.stream("PUT", f"/files/{word}", content=content_of(word)):
            self.uploads.append(word)

    def token(self, word: str) -> None:
        made = self.owner.call("token_create", {"name": word, "scopes": ["read"]})
        if not self.works(made["token"]):
            raise Fault("a new token does not work")
        if word[0] == "0":
            self.tokens[made["token"]] = True
            return
        self.owner.call("token_revoke", {"id": made["id"]})
        self.tokens[made["token"]] = False
        if self.works(made["token"]):
            raise Fault("a revoked token works")

    def follow(self) -> None:
        """Read the stream for the whole run, across every break."""
        with contextlib.suppress(ClientError):
            for event in self._driver.events(reconnect_seconds=HANG_SECONDS):
                self.seen.append(event)

    def works(self, token: str) -> bool:
        with Client(self._url, token) as client:
            try:
                return bool(client.get("/whoami"))
            except Refused as refusal:
                if refusal.status != 401:
                    raise
                return False

    def _task(self, conversation: str, word: str) -> None:
        with self._noting_a_full_disk():
            ident = self._driver.start(word, conversation=conversation)
        if self.started.setdefault(ident, (conversation, word)) != (conversation, word):
            raise Fault(f"the id {ident} came twice")
        value = self._driver.wait(ident)["value"]
        steps = [*(f"{word}-{step}" for step in range(STEPS)), word]
        steps += ["written"] * is_allowed("permission", word)
        endings = ["refused", *[word] * is_allowed("tool_call", word)]
        if value not in (" ".join([*steps, ending]) for ending in endings):
            raise Fault(f"a wrong result for {word}: {value[-80:]}")
        self.results[ident] = value

    @contextlib.contextmanager
    def _noting_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            self.met_a_full_disk |= "disk is full" in str(error)
            raise

    def _redo(self, task: dict[str, str]) -> None:
        try:
            undo = self.owner.call("workspace_diff", task).get("undoId")
        except ToolError as error:
            if "snapshot" in str(error):  # It has none, and so was not undone.
                return
            raise
        if undo:
            self.owner.call("workspace_undo", {"undoId": undo})

    def _client_with(self, *scopes: str) -> Client:
        made = self.owner.call("token_create", {"name": scopes[-1], "scopes": scopes})
        return Client(self._url, made["token"])


def check_log(clients: Clients, stored: list[Event]) -> dict[str, bool]:
    by_task, answers, asked = defaultdict(list), defaultdict(list), Counter[str]()
    for event in stored:
        by_task[event["interactionId"]].append(event)
        if event["kind"] == "answer":
            answers[event["data"]["id"]].append(event["data"]["state"])
        elif event["kind"] == "question":
            asked[event["data"]["id"]] += 1

    def is_whole(ident: str) -> bool:
        """On a full disk, updates may give way to a notice that says so."""
        events = by_task[ident]
        kinds = Counter(event["kind"] for event in events)
        said = "".join(e["data"]["content"]["text"] for e in events if e["kind"] == "update")
        owned_up = any(event["data"].get("code") == "not_stored" for event in events)
        return (
            (kinds["prompt"], kinds["end"]) == (1, 1)
            and {event["conversationId"] for event in events} == {clients.started[ident][0]}
            and (owned_up or said == clients.results.get(ident, said))
        )

    broken = [ident for ident in clients.started if not is_whole(ident)]
    lost = [ident for ident, state in clients.answers.items() if answers[ident] != [state]]
    unpaired = [i for i in asked.keys() | answers.keys() if (asked[i], len(answers[i])) != (1, 1)]
    return {
        f"the follower saw {len(clients.seen):,} of {len(stored):,} events": clients.seen == stored,
        f"{len(broken)} of {len(clients.started):,} tasks lost an event": not broken,
        f"{len(lost)} of {len(clients.answers):,} answers lost": not lost,
        f"{len(unpaired)} of {len(asked):,} questions lack their one answer": not unpaired,
        "the model's key is in no event": MODEL_KEY not in json.dumps(stored),
    }


def check_actions(clients: Clients, folder: Path) -> dict[str, bool]:
    begun, written = ([p.stem for p in folder.glob(f"acts/*.{s}")] for s in ("begun", "written"))
    called = re.findall(r'"word": ?"(\w+)"', (folder / "calls").read_text())
    denied = [word for word in begun if not is_allowed("permission", word)]
    denied += [word for word in called if not is_allowed("tool_call", word)]
    files = {word: folder / "work" / word for word in [*written, *clients.uploads]}
    lost = [
        w for w, file in files.items() if not file.exists() or file.read_bytes() != content_of(w)
    ]
    return {
        f"{len(denied)} of {len(begun) + len(called):,} actions that ran were denied": not denied,
        f"{len(called) - len(set(called))} calls sent twice": len(called) == len(set(called)),
        f"{len(lost)} of {len(files):,} files lost": not lost,
    }


def check_state(clients: Clients) -> dict[str, bool]:
    lost = [i for i, value in clients.results.items() if clients.owner.wait(i)["value"] != value]
    counted = clients.owner.get("/usage")["providers"][0]["calls"]
    return {
        f"{len(lost)} of {len(clients.results):,} finished results lost": not lost,
        f"{counted:,} model calls counted": counted >= len(clients.results),
    }


def settled_log(clients: Clients) -> list[Event]:
    """The whole log, once nothing is left to answer and the follower has had time to read it."""
    for _ in range(HANG_SECONDS):
        clients.answer("")
        stored = list(clients.owner.events(follow=False))
        time.sleep(1)
        if len(clients.seen) == len(stored) and not any(clients.owner.get("/work").values()):
            break
    return stored


@contextlib.contextmanager
def supervising(rig: Rig, run: Run, agent_settings: str = "") -> Iterator[None]:
    """The agent works in `work`, and has its model and its tool server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        rig.callback(model.shutdown)
        for name in ("work", "acts"):
            (rig.folder / name).mkdir(exist_ok=True)
        tools = shlex.join([*AGENT, "--tools", rig.write("tools.json", json.dumps(TOOLS))])
        server = json.dumps(["sh", "-c", f"tee -a {rig.folder}/calls | {tools}"])
        with run.supervising(
            [sys.executable, "-S", str(ROOT / "bench/stress_agent.py"), str(rig.folder / "acts")],
            env={"SUPERVISOR_TOKEN": TOKEN, "STRESS_KEY": MODEL_KEY},
            settings=SETTINGS.format(server=server, model=model.server_port),
            agent_settings=f'kind = "acp"\npermissions = "ask"\ncwd = "work"\n{agent_settings}',
        ):
            yield


def report(run: Run, clients: Clients, checks: dict[str, bool]) -> list[str]:
    secret = [word for word in (TOKEN, MODEL_KEY, *clients.tokens) if word in run.log]
    checks[f"{len(secret)} secrets in the log"] = not secret
    checks["the disk was full"] = clients.met_a_full_disk
    return run.report(checks)


def main(seconds: float) -> list[str]:
    """Return the faults."""
    with Rig() as rig:
        run = Run(rig, seconds, (ClientError,))
        with supervising(rig, run):
            clients = Clients(run)
            threading.Thread(target=clients.follow, daemon=True).start()
            loads = [(clients.conversation, 0.05)] * 4
            loads += [(clients.undo, 0.5), (clients.upload, 0.5), (clients.token, 0.3)]
            run.go(loads, VICTIMS, attendants=[(clients.answer, 0.1)] * 2)
            checks = check_log(clients, settled_log(clients)) | check_state(clients)
            checks |= check_actions(clients, rig.folder)
            wrong = [
                token for token, live in clients.tokens.items() if clients.works(token) != live
            ]
            checks[f"{len(wrong)} of {len(clients.tokens):,} tokens lost or revived"] = not wrong
        return report(run, clients, checks)
