"""The real coding agents behind a supervisor, each with a new home folder and a made-up key."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from supervisor import Client
from supervisor.agent.presets import PRESETS
from supervisor.client import Unreachable
from supervisor.settings.providers import USUAL_VARIABLES
from tests.support.running import eventually

PROGRAMS = Path(__file__).parents[2] / ".e2e/agents/node_modules/.bin"
KEY = "made-up-key-for-the-scripted-model"
PATIENCE = 120

# The supervisor must find no key or model address but those that a test gives it.
_NOTHING_INHERITED = {
    name: ""
    for preset in PRESETS.values()
    for name in (
        *preset.key_variables,
        preset.base_url_variable,
        *preset.other_variables,
        *preset.settings_variables,
    )
    if name in os.environ
}


def kind_of(preset):
    """The API that its first key and its base URL are for."""
    return next(
        k for k, usual in USUAL_VARIABLES.items() if usual.base_url == preset.base_url_variable
    )


def base_url(preset, model):
    return model.url + USUAL_VARIABLES[kind_of(preset)].version_in_url


def environment(name, model, home, *, key=KEY):
    """What a user of this agent would have exported."""
    preset = PRESETS[name]
    return {
        **_NOTHING_INHERITED,
        "PATH": os.pathsep.join([str(PROGRAMS), os.environ["PATH"]]),
        "HOME": str(home),
        preset.base_url_variable: base_url(preset, model),
        **({preset.key_variables[0]: key} if key else {}),
    }


def offline(model):
    """Variables that send all but loopback traffic to a proxy that refuses it."""
    return {"HTTPS_PROXY": model.url, "HTTP_PROXY": model.url, "NO_PROXY": "127.0.0.1,localhost"}


def agent_table(model, env=None, **keys):
    """An [agent] table that keeps the agent offline."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    variables = offline(model) | (env or {})
    lines += (f"env.{name} = {json.dumps(value)}" for name, value in variables.items())
    return "\n".join(["[agent]", *lines, ""])


@dataclass
class Outcome:
    value: str
    questions: list


class Operator:
    """Gives a supervisor's agent its tasks, and answers what it asks."""

    def __init__(self, url, token=None):
        self.client = Client(url, token)

    @classmethod
    def of(cls, supervisor):
        """For a supervisor that the test has launched, whose log and folder it can then see."""
        operator = cls(supervisor.listening().url)
        operator.supervisor, operator.folder = supervisor, supervisor.folder
        return operator

    def close(self):
        self.client.close()

    def settled(self, patience=PATIENCE):
        """The agent's status, once it is no longer loading."""

        def status():
            with contextlib.suppress(Unreachable):
                agent = self.client.get("/status")["agent"]
                return agent["state"] != "loading" and agent

        return eventually(status, patience)

    def ready(self, patience=PATIENCE):
        status = self.settled(patience)
        assert status["state"] == "ready", status
        return self

    def warnings(self):
        """Those in /status, but for the one that says only that this machine is busy."""
        listed = self.client.get("/status")["agent"]["warnings"]
        return [each for each in listed if "slow to list its views" not in each]

    def task(self, text, answer=None, conversation=None):
        """Runs a task to its end. With no `answer`, a question fails the test."""
        return self.finish(self.client.start(text, conversation=conversation), answer)

    def finish(self, interaction, answer=None):
        asked = []

        def has_ended():
            for question in self.client.questions():
                asked.append(question)
                self.client.answer(question["id"], answer or question["options"][-1]["id"])
            return self.state(interaction) != "pending"

        eventually(has_ended, PATIENCE)
        assert answer or not asked, asked
        return Outcome(self.client.wait(interaction)["value"], asked)

    def state(self, interaction):
        return self.client.call("interaction_status", {"interactionId": interaction})["state"]

    def next_question(self):
        return eventually(self.client.questions, PATIENCE)[0]

    def conversation(self, ident):
        listed = self.client.call("conversation_list")["conversations"]
        return next(each for each in listed if each["conversationId"] == ident)

    def view_ports(self):
        return [view["port"] for view in self.client.call("interaction_views")["views"]]
