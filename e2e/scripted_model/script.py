"""Decides what the model does next, from the steps in the newest prompt that has any.

A step stands in double square brackets, and steps run in order:

    [[write PATH]]            writes PAGE to the file, with the agent's own tool for that
    [[rm PATH]]               removes the file, with the shell
    [[run COMMAND]]           runs a shell command
    [[try COMMAND]]           runs it without asking to leave Codex's sandbox
    [[serve PORT]]            serves the working folder on loopback, in the background
    [[search WORDS]]          calls the gateway's `capability_search`
    [[call ID JSON]]          calls the gateway's `capability_call`
    [[publish]]               calls the supervisor's `repo_publish`
    [[ask]]                   asks the user QUESTION, with the agent's tool for that
    [[tool NAME JSON]]        calls any tool by its exact name
    [[later STEP]]            takes the step only once Claude says that a background job has ended
    [[say TEXT]]              says the text
    [[recall]]                says "Earlier: ", and the text of each `say` in earlier prompts
    [[tools]]                 says which tools it was offered
    [[hang]]                  does not answer until the agent hangs up
    [[truncate]]              stops at the limit on output tokens
    [[fail]]                  answers HTTP 400 with REFUSAL

The last message is "Done.", and then a line for each step with what it said or what its tool
returned. A step goes on after a denied one. The model keeps no state: it finds its place by
counting the tool results since the prompt.
"""

import json
import re
import shlex
import sys
from dataclasses import dataclass, field

PAGE = "<h1>hello</h1>\n"
QUESTION = "Which colour should the page be?"
REFUSAL = "The scripted model was told to refuse this request."

STEP = re.compile(
    r"\[\[(write|rm|run|try|serve|search|call|publish|ask|tool|later|say|recall|tools|hang"
    r"|truncate|fail)(?: (.*?))?\]\]",
    re.DOTALL,
)


@dataclass
class Transcript:
    """What one request shows of the conversation, in the same form for every API."""

    tools: list = field(default_factory=list)
    scripts: list = field(default_factory=list)  # The steps of each prompt that has any.
    results: list = field(default_factory=list)  # The tool results since the last of those.
    may_escalate: bool = True  # Codex tells its model when nobody would be asked.

    def add_prompt(self, text):
        steps = STEP.findall(text)
        if not steps and self.scripts and "<task-notification>" in text:
            steps = [rest.partition(" ")[::2] for verb, rest in self.scripts[-1] if verb == "later"]
        if steps:
            self.scripts.append(steps)
            self.results = []


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict | str  # A string is the input of a tool that takes free text.


@dataclass(frozen=True)
class Reply:
    text: str = ""
    call: ToolCall | None = None
    fault: str | None = None  # "hang", "truncate" or "fail".


def next_reply(transcript):
    # Agents also ask for titles and summaries. Those requests quote the prompt but offer no tools.
    if not transcript.scripts or not transcript.tools:
        return Reply("Nothing to do.")
    results = iter(transcript.results)
    report = ["Done."]
    for verb, rest in transcript.scripts[-1]:
        if verb == "later":
            continue
        if verb in ("hang", "truncate", "fail"):
            return Reply("This sentence is cut", fault=verb)
        if verb in ("say", "recall", "tools"):
            report.append(_words(verb, rest, transcript))
        elif (call := _tool_call(verb, rest, transcript)) is None:
            report.append(f"{verb}: no tool for this was offered")
        elif (result := next(results, None)) is None:
            return Reply(f"Next I will {verb}.", call)
        else:
            report.append(f"{verb}: {result}")
    return Reply("\n".join(report))


def _words(verb, rest, transcript):
    if verb == "tools":
        return "Tools: " + " ".join(transcript.tools)
    if verb == "recall":
        earlier = [step for script in transcript.scripts[:-1] for step in script]
        return "Earlier: " + ", ".join(text for word, text in earlier if word == "say")
    return rest


def _tool_call(verb, rest, transcript):
    """Picks, of each agent's way to take a step, the one whose tool is on offer."""
    first, _, arguments = rest.partition(" ")
    offered = transcript.tools
    match verb:
        case "write":
            ways = _write(rest)
        case "rm":
            ways = _shell(f"rm {shlex.quote(rest)}")
        case "run":
            ways = _shell(rest)
        case "try":
            ways = _shell(rest) | {"exec_command": {"cmd": rest}}
        case "serve":
            ways = _background(f"{sys.executable} -m http.server {int(rest)} --bind 127.0.0.1")
        case "search":
            ways = _gateway("capability_search", {"query": rest})
        case "call":
            ways = _gateway(
                "capability_call", {"id": first, "arguments": json.loads(arguments or "{}")}
            )
        case "publish":
            ways = _gateway("repo_publish", {})
        case "ask":
            ways = _question()
        case _:
            return ToolCall(first, json.loads(arguments or "{}"))
    if not transcript.may_escalate:
        for key in ("sandbox_permissions", "justification"):
            ways.get("exec_command", {}).pop(key, None)
    for name in ways:
        if name in offered:
            return ToolCall(name, ways[name])
    return _codex_program(ways) if "exec" in offered and verb != "ask" else None


def _codex_program(ways):
    """Codex gives its newer models one tool, which runs JavaScript that calls the others."""
    name = next(name for name in ways if name.startswith(("exec_command", "mcp__supervisor.")))
    # Without the first line, Codex comes back to the model while a question is still open.
    return ToolCall(
        "exec",
        '// @exec: {"yield_time_ms": 3600000}\n'
        f"text(await tools.{name.replace('.', '__')}({json.dumps(ways[name])}));",
    )


# Each table below has a row for Claude, Codex, Gemini and opencode, in that order.


def _write(path):
    # Codex runs a patch that is given to its shell as an edit, and shows the diff.
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{PAGE}*** End Patch"
    return {
        "Write": {"file_path": path, "content": PAGE},
        "exec_command": {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"},
        "write_file": {"file_path": path, "content": PAGE},
        "write": {"filePath": path, "content": PAGE},
        "apply_patch": {"patchText": patch},  # With OpenAI's models, opencode has this instead.
    }


def _shell(command):
    return {
        "Bash": {"command": command},
        # A real model asks to leave Codex's read-only sandbox when a command needs that.
        "exec_command": {
            "cmd": command,
            "sandbox_permissions": "require_escalated",
            "justification": "The task needs it.",
        },
        "run_shell_command": {"command": command},
        "bash": {"command": command, "description": "Run a command"},
    }


def _background(command):
    ways = _shell(command)
    ways["Bash"]["run_in_background"] = True
    ways["exec_command"]["yield_time_ms"] = 1000
    ways["run_shell_command"]["is_background"] = True
    ways["bash"]["command"] = f"{command} >/dev/null 2>&1 &"
    return ways


def _gateway(tool, arguments):
    prefixes = ("mcp__supervisor__", "mcp__supervisor.", "mcp_supervisor_", "supervisor_")
    return {prefix + tool: arguments for prefix in prefixes}


def _question():
    options = [{"label": name, "description": f"A {name} page"} for name in ("red", "blue")]
    question = {"question": QUESTION, "header": "Colour", "options": options}
    return {
        "AskUserQuestion": {"questions": [question | {"multiSelect": False}]},
        "request_user_input": {"questions": [question | {"id": "colour"}]},
        "ask_user": {"questions": [question | {"type": "choice"}]},
        "question": {"questions": [question]},
    }
