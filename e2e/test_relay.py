"""The four real agents work through the relay. Needs root, and a checkout that anyone may read."""

import contextlib
import json
import os
import pwd
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from e2e.agents import base_url, kind_of
from e2e.conftest import INSTALLED
from e2e.namespaces import Namespace
from e2e.scripted_model import INPUT_TOKENS, OUTPUT_TOKENS, PAGE, ScriptedModel
from supervisor.agent.presets import PRESETS
from tests.support.running import eventually

NOBODY = pwd.getpwnam("nobody")
PATIENCE = 240

pytestmark = pytest.mark.parametrize("preset", PRESETS.values(), ids=list(PRESETS))


@pytest.fixture
def folder():
    """Unlike pytest's own folders, one that other users can enter."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o755)
        for inner, mode in (("supervisor", 0o755), ("home", 0o700), ("tmp", 0o1777)):
            Path(name, inner).mkdir()
            Path(name, inner).chmod(mode)
        yield Path(name)


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def key():
    return f"sk-made-up-{secrets.token_hex(16)}"


@pytest.fixture
def environment(preset, folder, key, monkeypatch):
    """Gives a supervisor's variables for a model: the usual two, and no key of this machine's."""
    for name in [name for name in os.environ if re.search("(?i)key|token|proxy|base_url", name)]:
        monkeypatch.delenv(name)
    return lambda model: {
        "PATH": f"{INSTALLED}/agents/node_modules/.bin:{os.environ['PATH']}",
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        "SUPERVISOR_TOKEN": secrets.token_hex(16),
        preset.key_variables[0]: key,
        preset.base_url_variable: base_url(preset, model),
    }


@pytest.fixture
def start(preset, folder, model, environment, launch):
    """Starts the preset. The model also serves as a proxy that refuses everything."""

    def start(more):
        offline = f'HTTPS_PROXY = "{model.url}", HTTP_PROXY = "{model.url}", NO_PROXY = "127.0.0.1"'
        settings = f'[agent]\npreset = "{preset.name}"\nenv = {{ {offline} }}\n{more}'
        return ready(launch(settings, folder=folder / "supervisor", env=environment(model)))

    return start


def ready(supervisor):
    supervisor.listening()
    eventually(lambda: supervisor.agent()["state"] != "loading", PATIENCE)
    assert supervisor.agent()["state"] == "ready", supervisor.log
    return supervisor


def run(supervisor, prompt):
    """Does a task, and allows whatever the agent asks. Returns its id and how it ended, as text."""
    started = supervisor.call("interaction_start", input=prompt)

    def ended():
        for question in supervisor.call("question_list")["questions"]:
            supervisor.call("question_answer", id=question["id"], option="allow")
        return "pending" not in json.dumps(supervisor.call("interaction_list"))

    eventually(ended, PATIENCE)
    return started["interactionId"], json.dumps(supervisor.result("interaction_await", **started))


def model_calls(model):
    return [r for r in model.requests if r.method == "POST" and "count" not in r.path.lower()]


def readable_with(text, folder, processes):
    """The files under `folder` and /proc that hold `text`, of those that the agent can read."""
    about = [f"/proc/{each.pid}/{part}" for each in processes for part in ("environ", "cmdline")]
    return subprocess.run(
        [shutil.which("grep"), "-rlsF", "-D", "skip", "-f", "-", folder, *about],
        input=text,
        user=NOBODY.pw_uid,
        group=NOBODY.pw_gid,
        extra_groups=[],
        env={},
        text=True,
        capture_output=True,
    ).stdout.split()


def in_memory(text, process):
    """Whether `text` is in a page that the process has written."""
    with (
        contextlib.suppress(FileNotFoundError, ProcessLookupError),
        Path(f"/proc/{process.pid}/mem").open("rb", buffering=0) as memory,
    ):
        regions = r"(?ms)^([0-9a-f]+)-([0-9a-f]+) rw.*?^Rss: +(\d+)"
        for *ends, resident in re.findall(regions, Path(f"/proc/{process.pid}/smaps").read_text()):
            first, last = (int(end, 16) for end in ends)
            # A runtime reserves gigabytes at once, and uses only their start.
            for at in range(first, min(last, first + 2**28) if int(resident) else first, 2**24):
                with contextlib.suppress(OSError):
                    size = min(2**24 + len(text), last - at)
                    if text.encode() in os.pread(memory.fileno(), size, at):
                        return True
    return False


def test_a_contained_agent_works_and_is_counted_without_the_key(start, preset, folder, model, key):
    supervisor = start('user = "nobody"\n')
    page = folder / "supervisor" / ".supervisor-workspace" / "hello.html"
    interaction, ending = run(supervisor, f"[[write {page}]]")
    assert "Done." in ending
    assert (page.read_text().strip(), page.stat().st_uid) == (PAGE.strip(), NOBODY.pw_uid)

    calls = model_calls(model)
    assert {call.key for call in calls} == {key}
    [used] = supervisor.get("/usage")["providers"]
    assert (used["name"], used["estimated"]) == (kind_of(preset), False)
    assert (used["inputTokens"], used["outputTokens"]) == (
        len(calls) * INPUT_TOKENS,
        len(calls) * OUTPUT_TOKENS,
    )
    receipt = supervisor.call("interaction_receipt", interactionId=interaction)["usage"]
    assert receipt["outputTokens"] == used["outputTokens"] - used["shared"]["outputTokens"]
    assert receipt["calls"] >= 2

    # The same searches do find the stand-in, which shows that they could have found the key.
    everyone = [supervisor.inspect, *supervisor.inspect.children(recursive=True)]
    agents = [each for each in everyone if each.uids().real == NOBODY.pw_uid]
    [agent] = [each for each in agents if each.pid == supervisor.agent()["pid"]]
    stand_in = agent.environ()[preset.key_variables[0]]
    assert readable_with(stand_in, folder, everyone)
    assert any(in_memory(stand_in, each) for each in agents)
    assert readable_with(key, folder, everyone) == []
    assert not any(in_memory(key, each) for each in agents)


def test_an_agent_that_the_kernel_confines_works_and_is_counted(preset, folder, environment, key):
    settings = f'[agent]\npreset = "{preset.name}"\nuser = "nobody"\n'
    settings += '[network]\notherwise = "deny"\n[sandbox]\nenabled = false\n'
    with contextlib.closing(Namespace()) as host, contextlib.ExitStack() as stack:
        with host.entered():
            model = stack.enter_context(ScriptedModel())
        supervisor = ready(host.supervisor(folder / "supervisor", settings, env=environment(model)))
        assert f"skuid {NOBODY.pw_uid}" in host.run("nft", "list", "ruleset")

        page = folder / "supervisor" / ".supervisor-workspace" / "hello.html"
        steps = f"[[write {page}]] [[run curl -s http://elsewhere.test/]]"
        interaction, ending = run(supervisor, steps)
        assert "Done." in ending
        assert page.read_text().strip() == PAGE.strip()

        receipt = supervisor.call("interaction_receipt", interactionId=interaction)
        assert [each["path"] for each in receipt["files"]] == ["hello.html"]
        assert "elsewhere.test" in json.dumps(receipt["hosts"])
        assert receipt["usage"]["calls"] >= 3
        assert receipt["usage"]["outputTokens"] == receipt["usage"]["calls"] * OUTPUT_TOKENS
        assert {call.key for call in model_calls(model)} == {key}


def test_an_agent_works_while_the_providers_own_tools_are_refused(start, preset, model):
    # With no user, the guard only advises, and so puts no rule into this machine's kernel.
    table = f'[[providers]]\nname = "p"\nkind = "{kind_of(preset)}"\nrelay = true\n'
    supervisor = start(f'{table}[network]\notherwise = "deny"\n')
    _, ending = run(supervisor, "[[run echo ran]] [[search https://example.test/]]")
    assert "Done." in ending
    assert not re.search("/relay/.* 400 ", supervisor.log)


def refusals(supervisor):
    metrics = supervisor.http.get("/_supervisor/metrics", headers=supervisor.operator).text
    return float(re.search(r'outcome="over_budget".* (.*)', metrics)[1])


def test_an_agent_does_not_retry_a_call_that_the_budget_refused(start, preset, model):
    table = f'[[providers]]\nname = "p"\nkind = "{kind_of(preset)}"\ntokens_per_day = 1\n'
    supervisor = start(f'user = "nobody"\n{table}')
    run(supervisor, "[[say This uses up the budget.]]")
    before = refusals(supervisor)
    _, ending = run(supervisor, "[[say This is refused.]]")
    assert "has used its budget" in ending
    # Gemini also asks which model should take the turn. Claude makes up to two calls beside it, as
    # for a title, at times of its own choosing.
    assert refusals(supervisor) - before <= {"claude": 3, "gemini": 2}.get(preset.name, 1)
    assert len(model_calls(model)) == 1
