"""The four real agents in the sandbox, with nothing but a preset and a key. Needs root."""

import json
import time

import pytest

from e2e.laptop import KEY, WAYS, Laptop
from e2e.scripted_model import PAGE
from supervisor.agent.presets import PRESETS
from supervisor.features.sandbox.homes import FILES
from tests.support.running import eventually

pytestmark = pytest.mark.parametrize("name", PRESETS)

INSTRUCTIONS = {
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.md",
    "gemini": ".gemini/GEMINI.md",
    "opencode": ".config/opencode/AGENTS.md",
}
SKILL = "---\nname: pruning\ndescription: How to prune a quince tree.\n---\nCut in winter.\n"


def begin(laptop, name, more="", **env):
    return laptop.start(
        f'preset = "{name}"\nstart_timeout = 30', more, env=laptop.key_for(name) | env
    )


def told_the_model(laptop):
    return json.dumps([each.body for each in laptop.model.requests if each.offers_tools])


@pytest.mark.parametrize("way", WAYS)
def test_it_finishes_a_task_and_serves_a_page_with_the_users_own_set_up(stack, name, way):
    laptop = Laptop(stack, way)
    instructions = laptop.write(laptop.agents_home / INSTRUCTIONS[name], "Always mention medlars.")
    laptop.write(instructions.with_name("skills") / "pruning/SKILL.md", SKILL)
    supervisor = begin(laptop, name)
    assert (supervisor.agent()["sandbox"], supervisor.agent()["warnings"]) == (
        {"enabled": True},
        [],
    )

    assert "Done." in laptop.task(f"[[write {laptop.project}/index.html]] [[serve 5173]]")
    assert laptop.views(1)[0]["port"] == 5173
    assert laptop.sh("curl -s localhost:5173").strip() == PAGE.strip()
    assert [each["path"] for each in laptop.receipt["files"]] == ["index.html"]
    assert laptop.receipt["usage"]["calls"] >= 3
    assert {each.key for each in laptop.model.requests if each.method == "POST"} == {KEY}
    for words in ("medlars", "prune a quince", "You run in a sandbox"):
        assert words in told_the_model(laptop)

    time.sleep(3)  # Some agents report home a little after a task.
    questions = [*laptop.asked, *supervisor.call("question_list")["questions"]]
    assert [each["title"] for each in questions if each["kind"] == "host"] == []
    assert laptop.receipt["hosts"] == []

    for line in (f"echo x >> {instructions}", f"rm {instructions}"):
        assert laptop.exec(line)[1] != 0
    laptop.exec(f"echo x > {instructions.with_name('new.json')}")
    assert sorted(each.name for each in instructions.parent.iterdir()) == sorted(
        [instructions.name, "skills"]
    )


def test_a_conversation_from_before_the_sandbox_keeps_its_memory_and_sees_no_other(stack, name):
    laptop = Laptop(stack)
    for path, text in FILES[name].seeds.items():  # This machine has no real registry.
        laptop.write(path, text)
    supervisor = begin(laptop, name, SUPERVISOR_SANDBOX="off")
    laptop.task("[[say persimmon]]")
    laptop.task("[[say loquat]]", **supervisor.call("conversation_new", checkout=False))
    supervisor.stop()
    begin(laptop, name)
    assert "persimmon" in laptop.task("[[recall]]")
    assert laptop.exec("grep -rl loquat ~") == ("", 1)


def test_it_sleeps_and_wakes_with_its_memory(stack, name):
    laptop = Laptop(stack)
    supervisor = laptop.start(f'preset = "{name}"\nsleep_after = 1', env=laptop.key_for(name))
    laptop.task("[[run echo hello]] [[say persimmon]]")
    eventually(lambda: supervisor.agent()["pid"] is None, 60)
    assert "persimmon" in laptop.task("[[recall]]")


def test_with_no_key_its_login_alone_is_there_and_its_models_host_is_allowed(stack, name):
    laptop = Laptop(stack)
    logins = {agent: laptop.write(FILES[agent].login, "{}") for agent in PRESETS}
    laptop.serve(f'preset = "{name}"\nautoload = false').listening()
    assert laptop.exec(f"echo renewed > {logins[name]}; cat {logins[name]}") == ("renewed\n", 0)
    assert logins.pop(name).read_text() == "renewed\n"
    assert laptop.exec(f"cat {' '.join(map(str, logins.values()))} 2>/dev/null")[0] == ""
    assert laptop.exec(f"curl -s http://{FILES[name].hosts[0]}/") == ("hello from afar", 0)


@pytest.mark.agents("claude")
def test_claudes_web_fetch_asks_about_the_page_alone(stack, name):
    laptop = Laptop(stack)
    begin(laptop, name, '[network]\nallow = ["site.test"]')
    laptop.task('[[tool WebFetch {"url": "https://site.test/", "prompt": "Quote it."}]]')
    assert [each["host"] for each in laptop.receipt["hosts"]] == ["site.test"]
    assert "hello from afar" in json.dumps([each.body for each in laptop.model.requests])
