"""State that the release 9e04757 wrote opens whole."""

import json
import shutil
from urllib.parse import urlsplit

import pytest

from supervisor.bundled.demo_acp import DemoAgent
from tests.release.stored import RELEASE, SEEN, lay_out
from tests.support import puppet
from tests.support.relaying import Provider
from tests.support.running import eventually
from tests.support.toolbox import NO_AGENT, Toolbox, entry, tool
from tests.support.wire import Recorder

TOOLS = (
    tool("look", "Look at a note."),
    tool("save", "Save a note."),
    tool("wipe", "Wipe the notes."),
)
ENV = {"SUPERVISOR_TOKEN": SEEN["token"], "REAL_KEY": "made-up-key-0123456789"}


@pytest.fixture(scope="module")
def supervisor(launch_shared, tmp_path_factory):
    box = Toolbox(tmp_path_factory.mktemp("tools"), "box", *TOOLS)
    provider = Provider()
    settings = puppet.puppet() + "[workspace]\n[network]\n" + provider.table("anthropic")
    settings += box.entry(read=["look"], write=["save"], approve=["wipe"])
    folder = lay_out(tmp_path_factory.mktemp("project"))
    yield launch_shared(settings, folder=folder, env=ENV).ready()
    provider.close()


def holds(now, then):
    """Whether all that the release said is still said. Later releases may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_history_is_whole(supervisor):
    assert holds(supervisor.call("interaction_list")["interactions"], SEEN["interactions"])
    stored = ("conversationId", "title", "createdAt", "lastInteraction", "model")
    conversations = [{key: each[key] for key in stored} for each in SEEN["conversations"]]
    assert holds(supervisor.call("conversation_list")["conversations"], conversations)
    assert puppet.events(supervisor)[: len(SEEN["events"])] == SEEN["events"]
    assert supervisor.get("/trace")["events"] == SEEN["trace"]


@pytest.mark.parametrize("ident", SEEN["results"])
def test_results_and_receipts_are_whole(supervisor, ident):
    assert supervisor.call("interaction_await", interactionId=ident) == SEEN["results"][ident]
    then = {key: value for key, value in SEEN["receipts"][ident].items() if key != "notes"}
    assert holds(supervisor.call("interaction_receipt", interactionId=ident), then)


def test_diffs_are_whole_and_can_be_undone(supervisor):
    for ident, diff in SEEN["diffs"].items():
        assert holds(supervisor.call("workspace_diff", interactionId=ident), diff)
    supervisor.call("workspace_undo", interactionId="0")
    supervisor.call("workspace_undo", undoId=SEEN["undoId"])
    folder = supervisor.folder
    names = ("notes.md", "draft.txt", "b.txt")
    assert [(folder / name).read_text() for name in names] == ["mine\n", "a draft\n", "two\n"]
    assert (folder / "draft.txt").stat().st_mode & 0o777 == 0o600
    assert not {"a.txt", "link", "empty"} & {each.name for each in folder.iterdir()}


def test_services_and_hosts_are_listed(supervisor):
    assert holds(supervisor.call("service_list")["services"], SEEN["services"])
    (host,), (then,) = supervisor.call("host_list")["hosts"], SEEN["hosts"]
    assert holds(host, {key: then[key] for key in ("host", "by", "answeredAt")})


def test_pins_and_a_waiting_approval_hold(supervisor):
    assert supervisor.call("gateway_diff")["changes"] == []
    assert holds(puppet.question(supervisor), SEEN["approval"])


@pytest.mark.parametrize(("name", "status"), [("live", 200), ("revoked", 401), ("tombstone", 401)])
def test_tokens(supervisor, name, status):
    headers = {"supervisor-token": SEEN["tokens"][name]}
    assert supervisor.http.get("/_supervisor/whoami", headers=headers).status_code == status


@pytest.mark.parametrize(
    ("name", "status"), [("live", 303), ("two ports", 303), ("revoked", 401), ("tombstone", 401)]
)
def test_links(supervisor, name, status):
    path, route = f"/?supervisor_link={SEEN['links'][name]}", {"fly-forwarded-port": "9"}
    supervisor.http.cookies.clear()
    assert supervisor.http.get(path, headers=route).status_code == status


def test_an_oauth_client_can_call_and_refresh(supervisor):
    grant = SEEN["oauth"]
    headers = {"host": grant["host"], "authorization": f"Bearer {grant['access_token']}"}
    assert "result" in supervisor.rpc("tools/list", headers=headers)
    form = {name: grant[name] for name in ("client_id", "refresh_token")}
    refreshed = supervisor.http.post(
        "/_supervisor/oauth/token",
        data={"grant_type": "refresh_token", **form},
        headers={"host": grant["host"]},
    )
    assert "access_token" in refreshed.json()


def test_a_conversation_is_taken_up_again_and_ids_go_on(launch, tmp_path):
    supervisor = launch(puppet.puppet(), folder=lay_out(tmp_path), env=ENV).ready()
    started = puppet.start(supervisor, ["tell"])
    assert started == {"interactionId": str(len(SEEN["results"]))}
    assert puppet.value(supervisor, started).split()[0] == SEEN["session"]


def test_a_tool_server_is_sent_the_stored_login(launch, tmp_path, closing):
    url = SEEN["login"]["url"]
    server = closing(Recorder(port=urlsplit(url).port))
    settings = NO_AGENT + entry("notes", url=url, oauth=True, write=["*"])
    launch(settings, folder=lay_out(tmp_path), env=ENV).listening().get("/capabilities")
    first = eventually(lambda: server.requests)[0]
    assert first.get("authorization").decode() == f"Bearer {SEEN['login']['access']}"


def test_the_demo_preset_remembers_its_prompts(tmp_path):
    shutil.copy(RELEASE / "demo-conversation.json", tmp_path / "15a3abafce812050.json")
    prompts = json.loads((RELEASE / "demo-conversation.json").read_text())["prompts"]
    assert DemoAgent(tmp_path)._saved_prompts("15a3abafce812050") == prompts
