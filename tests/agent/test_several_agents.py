"""Conversations with different presets. The puppet stands on PATH for each agent's program."""

import contextlib
import os
import sys

import pytest

from supervisor import Settings
from supervisor.agent.plans import plan_agents
from supervisor.agent.presets import PRESETS
from supervisor.feature import Base
from supervisor.features.relay.feature import ModelRelay
from supervisor.features.sandbox.ways_out import model_hosts
from supervisor.journal.service import Journal
from supervisor.runtime.logs import Warnings
from supervisor.runtime.ports import Ports
from supervisor.runtime.sandbox import Occupant
from tests.support.commands import output
from tests.support.puppet import PUPPET, data, run, start

KEYS = {"ANTHROPIC_API_KEY": "sk-made-up-for-claude", "GEMINI_API_KEY": "made-up-for-gemini"}
WHO = ["variable", "WHO"]


@pytest.fixture
def serve(launch, tmp_path):
    programs, project, home = (tmp_path / name for name in ("bin", "project", "home"))
    for folder in (programs, project, home):
        folder.mkdir()
    for name in ("claude", "gemini"):
        program = programs / PRESETS[name].program
        program.write_text(f"#!/bin/sh\nWHO={name} exec {sys.executable} -S {PUPPET}\n")
        program.chmod(0o755)
    env = {**KEYS, "HOME": str(home), "PATH": f"{programs}:{os.environ['PATH']}"}

    def serve(preset):
        return launch(folder=project, env={**env, "SUPERVISOR_PRESET": preset}).ready()

    return serve


def agents(supervisor):
    return [row["agent"] for row in supervisor.call("conversation_list")["conversations"]]


def test_a_conversation_has_the_agent_that_it_names_with_that_ones_key_alone(serve):
    supervisor = serve("claude")
    reviewer = supervisor.call("conversation_new", agent="gemini", checkout=False)
    assert agents(supervisor) == ["claude", "gemini"]
    assert (run(supervisor, WHO), run(supervisor, WHO, **reviewer)) == ("claude", "gemini")
    assert run(supervisor, ["variable", "GEMINI_API_KEY"]) == "unset"
    assert run(supervisor, ["variable", "ANTHROPIC_API_KEY"], **reviewer) == "unset"


def test_a_conversation_stays_with_its_agent_and_main_keeps_a_memory_with_each(serve):
    first = serve("claude")
    claudes = first.call("conversation_new", checkout=False)
    sessions = [run(first, ["tell"], **each) for each in ({}, claudes)]
    first.stop()

    second = serve("gemini")
    assert agents(second) == ["gemini", "claude"]
    assert run(second, WHO, ["tell"], **claudes) == f"claude{sessions[1]}"
    assert run(second, WHO) == "gemini"
    assert [each["code"] for each in data(second, "notice")] == ["other_agent"]
    second.stop()

    third = serve("claude")
    assert [run(third, ["tell"], **each) for each in ({}, claudes)] == sessions


def test_an_agent_that_cannot_start_fails_its_own_conversation_only(serve, tmp_path):
    supervisor = serve("claude")
    (tmp_path / "bin" / PRESETS["gemini"].program).write_text("#!/bin/sh\necho broken >&2; exit 9")
    started = start(
        supervisor, WHO, **supervisor.call("conversation_new", agent="gemini", checkout=False)
    )
    said = supervisor.refusal("interaction_await", **started)
    assert ("status 9" in said, "broken" in said) == (True, True)
    assert (supervisor.agent()["state"], run(supervisor, WHO)) == ("ready", "claude")


def test_an_unknown_agent_is_refused_with_those_that_there_are(serve):
    assert "'codex'" in serve("claude").refusal("conversation_new", agent="copilot")


def test_the_command_opens_one_with_another_preset(serve):
    supervisor = serve("claude")
    opened = output(
        "conversations", "new", "--preset", "gemini", "--no-checkout", against=supervisor
    )
    assert run(supervisor, WHO, **opened) == "gemini"
    output("conversations", "close", opened["conversationId"], against=supervisor)
    (closed,) = output("conversations", "closed", against=supervisor)["conversations"]
    assert closed["agent"] == "gemini"


@pytest.mark.parametrize("is_own", [False, True])
def test_a_provider_in_the_users_own_settings_is_never_replaced_by_the_relays(tmp_path, is_own):
    (tmp_path / ".claude").mkdir()
    own = '{"env": {"ANTHROPIC_BASE_URL": "https://model.company.test"}}' if is_own else "{}"
    (tmp_path / ".claude/settings.json").write_text(own)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**KEYS, "HOME": str(tmp_path)}.items():
            patch.setenv(name, value)
        settings = Settings(agent={"preset": "claude"}, sandbox={}, state_dir=tmp_path / "state")
        settings = ModelRelay.complete(settings)
        launch = plan_agents(settings)[0].launch
        with contextlib.closing(Journal(settings)) as journal:
            relay = ModelRelay(Base(settings, journal, Ports(), Warnings(), bool, None, None))
            relay.close()
    assert ("ANTHROPIC_API_KEY" in relay.withheld(launch.env)) is not is_own
    occupant = Occupant("main", "claude", None, launch, launch, None)
    assert ("model.company.test:443" in map(str, model_hosts(occupant))) is is_own
