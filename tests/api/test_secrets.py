"""No secret that we know reaches a token that may only read."""

import json

import pytest

from tests.support.holders import holder_of
from tests.workspace.project import SHELL_AGENT, interact

KEY = "made-up-key-0123456789"


@pytest.fixture(scope="module")
def owner(launch_shared):
    settings = SHELL_AGENT + 'pass_env = ["API_KEY"]\n[workspace]'
    return launch_shared(settings, env={"API_KEY": KEY}).ready()


@pytest.fixture(scope="module")
def reader(owner):
    return holder_of(owner, "read")


def all_that_is_shown(holder, ident):
    about = {"interactionId": ident}
    tools = ("interaction_await", "interaction_receipt", "workspace_diff", "event_list")
    shown = [holder.result(name, **about) for name in tools]
    shown += map(holder.result, ("interaction_list", "conversation_list", "workspace_diff"))
    shown += map(holder.get, ("/overview", "/status", "/trace"))
    assert not any(each.get("isError") for each in shown)
    return json.dumps(shown)


def test_a_key_that_the_agent_writes_down_is_hidden(owner, reader):
    ident = interact(owner, 'echo "$API_KEY" | tee file; touch "$API_KEY"; echo "$API_KEY" >&2')
    assert KEY not in all_that_is_shown(reader, ident)
    assert f"+{KEY}" in owner.call("workspace_diff", interactionId=ident)["patch"]


def test_a_binary_file_is_named_and_its_data_is_left_out(owner, reader):
    ident = interact(owner, r'printf "\0$API_KEY" > packed; echo words > text')
    whole, shown = (each.call("workspace_diff", interactionId=ident) for each in (owner, reader))
    assert ("literal " in whole["patch"], "literal " in shown["patch"]) == (True, False)
    assert ("b/packed" in shown["patch"], "+words" in shown["patch"]) == (True, True)


@pytest.mark.parametrize("padding", [0, 180])
@pytest.mark.parametrize("whose", ["the owner's", "a named one"])
def test_a_token_that_you_paste_is_hidden(owner, reader, whose, padding):
    token = owner.token if whose == "the owner's" else holder_of(owner, "admin").token
    owner.call("conversation_new", title=f"use {token}")
    ident = interact(owner, f"{' ' * padding}echo {token} | tee pasted")
    assert token[:15] not in all_that_is_shown(reader, ident)


def test_a_key_that_comes_in_pieces_is_hidden_in_the_progress(owner, reader):
    script = 'printf %.12s "$API_KEY"; sleep 0.3; echo "${API_KEY#????????????}"'
    call = {"name": "interaction_await", "_meta": {"progressToken": 1}}
    call["arguments"] = owner.call("interaction_start", input=script)
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = {**reader.operator, "accept": "text/event-stream"}
    said = reader.http.post("/_supervisor/mcp", json=body, headers=headers).text
    assert "notifications/progress" in said
    assert not [piece for piece in (KEY[:12], KEY[12:]) if piece in said]


def test_a_secret_is_not_shown_cut_short_in_the_heading_of_a_hunk(owner, reader):
    (owner.folder / "conf.sh").write_text(f"SUPERVISOR_TOKEN={owner.token}\n" + "\n" * 10)
    shown = reader.call("workspace_diff", interactionId=interact(owner, "echo more >> conf.sh"))
    assert ("+more" in shown["patch"], owner.token[:15] in shown["patch"]) == (True, False)
