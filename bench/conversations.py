"""What idle conversations of the real Claude Code cost, and how fast one wakes.

It needs the agents that scripts/e2e installs. The model is scripted.
"""

import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path

import psutil

from bench.rig import ROOT, Rig, call_tool, connect, free_port, require, table
from e2e.scripted_model import ScriptedModel
from supervisor.agent.presets import PRESETS

IDLE, ROUNDS, SLEEP_AFTER = 20, 7, 4


def task(connection: HTTPConnection, conversation: dict[str, str]) -> float:
    began = time.perf_counter()
    started = call_tool(connection, "interaction_start", {"input": "[[say hi]]", **conversation})
    call_tool(connection, "interaction_await", started)
    return time.perf_counter() - began


def await_sleep(connection: HTTPConnection) -> None:
    for _ in range(600):
        rows = call_tool(connection, "conversation_list", {})["conversations"]
        if not any(row["awake"] for row in rows):
            return time.sleep(1)
        time.sleep(0.1)
    raise SystemExit(f"Not all have gone to sleep: {rows}")


def megabytes(server: psutil.Process) -> float:
    return sum(each.memory_full_info().pss for each in (server, *server.children(True))) / 1e6


@contextlib.contextmanager
def adapter(env: dict[str, str], folder: Path) -> Iterator[Callable[..., dict[str, str]]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen("claude-agent-acp", env=env, cwd=folder, text=True, **pipes) as process:

        def request(method: str, **params: object) -> dict[str, str]:
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            return next(m for m in map(json.loads, process.stdout) if "id" in m)["result"]

        request("initialize", protocolVersion=1, clientCapabilities={})
        yield request


def by_itself(env: dict[str, str], folder: Path, session: str | None) -> tuple[str, float]:
    """The adapter starts, takes up a session and answers a prompt, with no supervisor."""
    began, place = time.perf_counter(), {"cwd": str(folder), "mcpServers": []}
    with adapter(env, folder) as request:
        if session:
            request("session/resume", sessionId=session, **place)
        session = session or request("session/new", **place)["sessionId"]
        prompt = [{"type": "text", "text": "[[say hi]]"}]
        request("session/prompt", sessionId=session, prompt=prompt)
        return session, time.perf_counter() - began


def main() -> None:
    os.environ["PATH"] = f"{ROOT}/.e2e/agents/node_modules/.bin:{os.environ['PATH']}"
    require("claude-agent-acp")
    cores = os.sched_getaffinity(0)
    with Rig() as rig, ScriptedModel() as model:
        os.sched_setaffinity(0, cores)
        home, work = rig.folder / "home", rig.folder / "work"
        for folder in (home, work):
            folder.mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "ANTHROPIC_API_KEY": "made-up-key-1"}
        env |= {"ANTHROPIC_BASE_URL": model.url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        agent = f'preset = "claude"\ncwd = "{work}"\nsleep_after = {SLEEP_AFTER}\n'
        agent += 'pass_env = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]'
        port, own_env = free_port(), env | PRESETS["claude"].environment(env)
        with rig.supervisor(port, [], env, agent_settings=agent, measured=False) as server:
            connection = connect(port)
            task(connection, {})
            one = megabytes(server)
            for _ in range(IDLE - 1):
                task(connection, call_tool(connection, "conversation_new", {}))
            await_sleep(connection)
            rows = [["one, awake", f"{one:.0f}", "1.00"]]
            many = megabytes(server)
            rows.append([f"{IDLE}, asleep", f"{many:.0f}", f"{many / one:.2f}"])
            table(["Idle conversations", "MB in all", "Ratio"], rows)

            session, _ = by_itself(own_env, work, None)
            ours, theirs = [], []
            for _ in range(ROUNDS):
                theirs.append(by_itself(own_env, work, session)[1])
                ours.append(task(connection, {}))
                await_sleep(connection)
            peer = statistics.median(theirs)
            times = {"the adapter alone": peer, "through the supervisor": statistics.median(ours)}
            rows = [[name, f"{t * 1000:.0f}", f"{t / peer:.2f}"] for name, t in times.items()]
            table(["A start, a load and an answer", "ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
