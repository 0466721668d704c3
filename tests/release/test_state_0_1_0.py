"""State that a release wrote opens whole.

The folder of a release has its files as SQL text, and in `seen.json` what it answered about them.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from tests.support.running import scripted_acp
from tests.support.toolbox import NO_AGENT, Toolbox, tool, verdict

RELEASE = Path(__file__).with_name("0.1.0")
SEEN = json.loads((RELEASE / "seen.json").read_text())
FOLDERS = {"links": ".supervisor", "gateway": ".supervisor", "interactions": ".supervisor-agent"}
LISTS = {"read": ["look"], "write": ["save"], "approve": ["wipe"]}
PINNED = tool("save", "Save a note."), tool("wipe", "Wipe the notes.")


@pytest.fixture
def folder(tmp_path):
    for name, place in FOLDERS.items():
        (tmp_path / place).mkdir(exist_ok=True)
        with contextlib.closing(sqlite3.connect(tmp_path / place / f"{name}.sqlite3")) as database:
            database.executescript((RELEASE / f"{name}.sql").read_text())
    return tmp_path


@pytest.fixture
def gateway(launch, folder):
    box = Toolbox(folder, "box", tool("look", "Look at a note, and more."), *PINNED)
    return launch(NO_AGENT + box.entry(**LISTS), folder=folder).listening()


def test_a_link_and_its_cookie_still_work_and_a_revoked_one_does_not(launch, folder):
    links = SEEN["links"]
    supervisor = launch(folder=folder, env={"SUPERVISOR_TOKEN": links["token"]}).ready()
    route = {"fly-forwarded-port": str(links["port"])}

    def statuses(link):
        cookie = {"cookie": f"supervisor_link_{links['port']}={link}"}
        by_cookie = supervisor.http.get("/", headers=route | cookie)
        by_url = supervisor.http.get(f"/?supervisor_link={link}", headers=route)
        return by_url.status_code, by_cookie.status_code

    assert statuses(links["revoked"]) == (401, 401)
    assert statuses(links["live"]) == (303, 502)  # The visitor is let in, and nothing listens.


def test_the_trace_is_whole(gateway):
    assert gateway.get("/trace")["events"] == SEEN["trace"]


def test_pins_hold_a_changed_tool_and_no_other(gateway):
    (change,) = gateway.call("gateway_diff")["changes"]
    assert (change["id"], change["old"]["description"]) == ("box__look", "Look at a note.")
    assert gateway.use("box__save")["called"] == "save"


def test_a_waiting_approval_can_be_granted(gateway):
    (waiting,) = gateway.call("question_list")["questions"]
    (then,) = SEEN["approvals"]
    assert (waiting["id"], waiting["expiresAt"]) == (then["id"], then["expiresAt"])
    assert waiting["detail"].startswith(json.dumps(then["arguments"], indent=2))
    gateway.call("question_answer", option="allow", id=waiting["id"])
    assert gateway.use("box__wipe", then["arguments"])["called"] == "wipe"


def test_a_grant_and_a_denial_still_hold(gateway):
    assert gateway.use("box__wipe", {"text": "granted"})["called"] == "wipe"
    assert verdict(gateway.use("box__wipe", {"text": "denied"})) == ("authorization", "denied")


@pytest.mark.parametrize("agent", ['[agent]\nkind = "command"\ncommand = "sh"', scripted_acp()])
def test_interactions_keep_their_ids_times_and_results(launch, folder, agent):
    supervisor = launch(agent, folder=folder).ready()
    cut_off, *listed = supervisor.call("interaction_list")["interactions"]
    assert (cut_off["interactionId"], cut_off["state"]) == ("4", "rejected")
    assert len(listed) == len(SEEN["interactions"])
    for now, then in zip(listed, SEEN["interactions"], strict=True):
        assert then.items() <= now.items()
    for ident, result in SEEN["results"].items():
        assert supervisor.result("interaction_await", interactionId=ident) == result
    assert supervisor.call("interaction_start", input="true") == {"interactionId": "5"}


def test_the_conversation_is_taken_up_again(launch, folder):
    supervisor = launch(scripted_acp("--resumes"), folder=folder).ready()
    started = supervisor.call("interaction_start", input="hi")
    before = SEEN["results"]["3"]["structuredContent"]["value"]
    assert supervisor.call("interaction_await", **started)["value"].split()[0] == before.split()[0]
