"""Driving the puppet ACP agent through a supervisor."""

import json
import sys
from pathlib import Path

from tests.support.running import eventually

PUPPET = str(Path(__file__).with_name("puppet_acp.py"))
REMOVE = {"toolCallId": "1", "title": "Tidy up", "rawInput": {"command": "rm -r build"}}


def puppet(*flags, **keys):
    """An [agent] table. It asks, unless `permissions` says otherwise; None leaves a key out."""
    keys = {"command": [sys.executable, "-S", PUPPET, *flags], "permissions": "ask", **keys}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return '[agent]\nkind = "acp"\n' + "".join(lines)


def start(supervisor, *steps, **more):
    return supervisor.call("interaction_start", input=json.dumps(steps), **more)


def value(supervisor, started):
    return supervisor.call("interaction_await", **started)["value"]


def run(supervisor, *steps, **more):
    return value(supervisor, start(supervisor, *steps, **more))


def questions(supervisor):
    return supervisor.call("question_list")["questions"]


def question(supervisor):
    (only,) = eventually(lambda: questions(supervisor))
    return only


def events(supervisor, kind=None, **filters):
    """Every event that matches, over all pages."""
    found, page = [], {"next": filters.pop("after", 0)}
    while (page := supervisor.call("event_list", after=page["next"], **filters))["events"]:
        found += page["events"]
    return [event for event in found if kind in (None, event["kind"])]


def data(supervisor, kind, **filters):
    return [event["data"] for event in events(supervisor, kind, **filters)]
