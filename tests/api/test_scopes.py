"""Every route, tool and MCP method against every scope, and the ways from one scope to another."""

import io
import json
import re
import sys
import webbrowser

import httpx
import pytest
import segno
from websockets.exceptions import ConnectionClosed

from supervisor.agent.acp.modes import as_plain_text, is_meant_as_command
from supervisor.api.tokens import warnings_for
from supervisor.door.access.principal import Scope
from supervisor.door.access.tokens import new_access_secret, new_refresh_secret
from supervisor.runtime.redaction import MASK
from tests.support import puppet
from tests.support.commands import output, run
from tests.support.holders import holder_of, holding, is_shut_out, post, try_tool
from tests.support.running import PATIENCE, eventually
from tests.support.websocket_view import WebSocketView

SCOPES = ("read", "run", "answer", "workspace", "admin")
TOOLS = {
    "read": """
        interaction_await interaction_status interaction_list interaction_views interaction_receipt
        conversation_list event_list question_list gateway_search gateway_diff
        workspace_diff host_list console_code command_list
        push_key push_subscribe push_list push_test push_unsubscribe""",
    "run": """
        interaction_start interaction_cancel conversation_new conversation_set
        conversation_close interaction_steer""",
    "answer": "question_answer gateway_accept gateway_forget host_revoke",
    "workspace": """
        file_list file_read file_write workspace_exec workspace_undo service_start service_stop
        service_list service_logs view_link view_link_list view_link_revoke
        conversation_keep conversation_publish file_search""",
    "admin": """
        load halt token_create token_list token_revoke
        gateway_login gateway_login_finish gateway_logout""",
}
# The first pattern that matches says what a route needs. None stands for no token at all.
ROUTES = {
    "/oauth/consent.*": "admin",
    "/(ping|healthz|readyz|sign-in|mcp/server-card)": None,
    r"/(console|oauth|\.well-known).*": None,
    "/(mcp|whoami|sign-out)": "any",
    "/(files|attachments)/.*": "workspace",
    "/(status|events|models|providers|capabilities|trace|usage|metrics|work|overview)": "read",
}
METHODS = [
    ("resources/read", {"uri": "supervisor://capabilities"}, "read"),
    ("prompts/get", {"name": "x"}, "run"),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "x"}, "argument": {"name": "a", "value": ""}},
        "run",
    ),
    ("example/list", {}, "run"),
]


@pytest.fixture(scope="module")
def owner(launch_shared):
    env = {"SUPERVISOR_TOKEN": "t" * 32}
    return launch_shared(puppet.puppet() + "[workspace]", env=env).ready()


@pytest.fixture(scope="module")
def only(owner):
    return {scope: holder_of(owner, scope, name=f"only {scope}") for scope in SCOPES}


@pytest.fixture(scope="module")
def all_but(owner):
    return {scope: holder_of(owner, *set(SCOPES) - {scope}) for scope in SCOPES}


def listed(holder):
    return {tool["name"] for tool in holder.rpc("tools/list")["result"]["tools"]}


def scope_of(tool):
    return next(scope for scope, names in TOOLS.items() if tool in names.split())


def sign_in(supervisor, code):
    return supervisor.http.post("/_supervisor/sign-in", json={"code": code})


def browser_of(maker, **arguments):
    code = maker.call("console_code", **arguments)["code"]
    return holding(maker, sign_in(maker, code).json()["token"])


def test_a_caller_is_listed_the_tools_of_its_scope(owner, only):
    for scope, holder in only.items():
        assert listed(holder) == set(TOOLS[scope].split())
    assert listed(owner) == set(" ".join(TOOLS.values()).split())


def test_every_tool_takes_its_scope_and_no_other(owner, only, all_but):
    for tool in listed(owner):
        scope = scope_of(tool)  # The wrong argument keeps a call that gets in from doing anything.
        assert "Wrong arguments" in only[scope].refusal(tool, wrong=1)
        assert try_tool(all_but[scope], tool, wrong=1).status_code == 403, tool


def test_every_route_takes_its_scope_and_no_other(owner, only):
    paths = owner.http.get("/_supervisor/nothing", headers=owner.operator)
    for path in paths.json()["detail"].partition("It has: ")[2][:-1].split(", "):
        needs = [need for pattern, need in ROUTES.items() if re.fullmatch(pattern, path)]
        assert needs, f"ROUTES does not say what {path} needs."
        need = needs[0]
        refusals = {}
        for scope, holder in (*only.items(), ("stranger", holding(owner, "wrong"))):
            headers = {**holder.operator, "fly-forwarded-port": "442"}
            with owner.http.stream("GET", re.sub("[{}]", "", path), headers=headers) as answer:
                if answer.status_code in (401, 403):
                    refusals[scope] = answer.status_code
        others = {scope: 403 for scope in SCOPES if need not in (scope, "any")}
        assert refusals == ({"stranger": 401, **others} if need else {}), path


@pytest.mark.parametrize(("method", "params", "scope"), METHODS)
def test_every_other_method_takes_its_scope(only, all_but, method, params, scope):
    assert post(only[scope], method, params).status_code == 200
    assert post(all_but[scope], method, params).status_code == 403


def test_a_refusal_tells_an_oauth_client_what_to_ask_for(owner, only):
    metadata = (
        f'resource_metadata="{owner.url}/.well-known/oauth-protected-resource/_supervisor/mcp"'
    )
    assert owner.http.post("/_supervisor/mcp").headers["www-authenticate"] == (
        f'Bearer realm="supervisor", scope="read run", {metadata}'
    )
    assert try_tool(only["read"], "halt").headers["www-authenticate"] == (
        f'Bearer realm="supervisor", error="insufficient_scope", scope="read admin", {metadata}'
    )


def test_no_token_mints_a_scope_that_it_lacks(only, all_but):
    for scope in SCOPES:
        assert try_tool(all_but[scope], "token_create", name="n", scopes=[scope]).status_code == 403
        assert try_tool(all_but[scope], "console_code", scopes=[scope]).status_code == 403
    assert browser_of(only["read"]).get("/whoami")["scopes"] == ["read"]


def test_run_cannot_choose_a_mode_that_does_not_ask(all_but):
    for tool in ("conversation_new", "conversation_set"):
        assert try_tool(all_but["answer"], tool, mode="auto").status_code == 403
        assert all_but["answer"].call(tool, mode="default")


def test_run_cannot_use_a_conversation_that_the_owner_let_off_asking(owner, all_but):
    free = owner.call("conversation_new", mode="auto")
    for _ in ("before its session is open", "and after"):
        assert "does not ask" in all_but["answer"].refusal("interaction_start", input="[]", **free)
        puppet.run(owner, **free)


def test_a_task_of_runs_does_not_wait_its_way_into_a_mode_that_does_not_ask(owner, all_but):
    runner, where = all_but["answer"], owner.call("conversation_new")
    puppet.start(runner, ["gate", "mode changed"], **where)
    queued = puppet.start(runner, ["act", puppet.REMOVE], **where)
    owner.call("conversation_set", mode="auto", **where)
    (owner.folder / "mode changed").touch()
    assert "does not ask" in runner.refusal("interaction_await", **queued)


def test_run_is_not_warned_of_for_a_conversation_that_it_cannot_use(owner):
    puppet.run(owner, **owner.call("conversation_new", mode="auto"))
    assert holder_of(owner, "read", "run").made["warnings"] == []


def test_run_cannot_send_the_agent_a_command(all_but):
    assert "as a command" in all_but["answer"].refusal("interaction_start", input="/yolo")


def test_a_prompt_of_runs_that_begins_with_a_path_reaches_the_agent_as_text(owner, all_but):
    for caller, heard in (all_but["answer"], "Task: /a/b fails"), (owner, "/a/b fails"):
        assert puppet.value(caller, caller.call("interaction_start", input="/a/b fails")) == heard


@pytest.mark.parametrize("lead", ["", " ", "\n\t", "\ufeff", "\u00a0\u2028", "\x1c"])
def test_no_command_gets_through_behind_any_white_space(lead):
    for text in ("/mode", "$mode", "/ mode", "/a/b c"):
        assert as_plain_text(lead + text).startswith("Task: ")
    assert as_plain_text(prose := lead + "Read /etc/hosts for $5.") == prose


def test_only_what_is_plainly_a_command_is_refused():
    assert all(map(is_meant_as_command, ["/init", " /mcp:git-log now", "/review\nthis"]))
    prose = ["/etc/hosts is wrong", "/index.html is blank", "// why?", "/* a */", "$ ls", "$5 each"]
    assert not any(map(is_meant_as_command, prose))


@pytest.mark.parametrize(
    ("scopes", "contained", "asks", "amounts_to"),
    [
        ("read run", True, True, None),
        ("read run", False, True, None),
        ("read run", True, False, "workspace"),
        ("read run", False, False, "admin"),
        ("run answer", True, True, "workspace"),
        ("run answer workspace", True, False, None),
        ("workspace", False, True, "admin"),
        ("read answer admin", False, False, None),
        (" ".join(SCOPES), False, False, None),
    ],
)
def test_a_scope_that_reaches_further_is_warned_of(scopes, contained, asks, amounts_to):
    warnings = warnings_for(set(map(Scope, scopes.split())), contained=contained, asks=asks)
    assert re.findall(r"amounts to (\w+)", " ".join(warnings)) == [amounts_to] * bool(amounts_to)


def test_a_code_signs_in_once(owner):
    code = owner.call("console_code")["code"]
    assert [sign_in(owner, code).status_code for _ in range(2)] == [200, 401]


@pytest.mark.parametrize("body", [b"", b"[]", b'"code"', b'{"code": 1}', b"\xff", b"[" * 9000])
def test_a_malformed_sign_in_is_told_what_to_send(owner, body):
    assert owner.http.post("/_supervisor/sign-in", content=body).json()["code"] == "bad_request"


def test_a_revoke_ends_a_tokens_codes_and_sign_ins(owner):
    reader = holder_of(owner, "read")
    browser, code = browser_of(reader), reader.call("console_code")["code"]
    owner.call("token_revoke", id=reader.made["id"])
    assert (is_shut_out(reader), is_shut_out(browser)) == (True, True)
    assert sign_in(owner, code).status_code == 401


def test_a_revoke_ends_the_websockets_of_a_token_and_of_its_links(owner, closing):
    view, holder = closing(WebSocketView()), holder_of(owner, "workspace")
    cookie = holder.call("view_link", port=view.port)["url"].partition("?")[2]
    with (
        view.connect(owner, headers=holder.operator) as by_token,
        view.connect(owner, headers={"cookie": cookie}) as by_link,
    ):
        owner.call("token_revoke", id=holder.made["id"])
        for socket in (by_token, by_link):
            with pytest.raises(ConnectionClosed):
                socket.recv(PATIENCE)
    heads = [str(list(each.headers.raw_items())) for each in view.requests]
    assert [holder.token in head for head in heads] == [False, False]


def test_a_token_that_ends_itself_is_answered(owner):
    admin, browser = holder_of(owner, "admin"), browser_of(owner, scopes=["read"])
    assert admin.call("token_revoke", id=admin.made["id"]) == {"revoked": True}
    assert owner.http.post("/_supervisor/sign-out", headers=browser.operator).status_code == 200
    assert (is_shut_out(admin), is_shut_out(browser)) == (True, True)


def test_a_token_that_revokes_its_own_maker_is_answered(owner):
    maker = holder_of(owner, "admin")
    made = holder_of(maker, "admin")
    answer = made.call("token_revoke", id=maker.made["id"])
    assert answer["alsoRevoked"] == [{"id": made.made["id"], "name": "test"}]


def test_an_exec_is_recorded_with_who_ran_it_and_no_secret(owner, only):
    holder = only["workspace"]
    holder.call("workspace_exec", command=["true", holder.token])
    (record,) = eventually(lambda: [n for n in puppet.data(owner, "notice") if n["code"] == "exec"])
    assert record["by"] == f"only workspace ({holder.made['id']})"
    assert "fsup_" not in owner.log + json.dumps(puppet.events(owner))


@pytest.mark.parametrize("make", [new_access_secret, new_refresh_secret])
def test_a_token_in_a_task_or_in_the_agents_words_is_in_no_event(owner, make):
    started = puppet.start(owner, ["say", f"TOKEN={make()};"])
    puppet.value(owner, started)
    assert re.findall("TOKEN=(.*?);", json.dumps(puppet.events(owner, **started))) == [MASK] * 2


def test_the_commands_make_list_and_revoke_a_token(owner):
    made = output("token", "create", "ci", "--scope", "read,workspace", against=owner)
    assert "amounts to admin" in made["warnings"][0]
    assert output("status", against=holding(owner, made["token"]))
    row = output("token", "list", against=owner)["tokens"][-1]
    assert (row["name"], row["scopes"], bool(row["lastUsedAt"])) == ("ci", made["scopes"], True)
    assert output("token", "revoke", "ci", against=owner) == {"revoked": True}
    assert run("status", against=holding(owner, made["token"])).exit_code == 3


def test_a_leaked_token_is_revoked_by_its_secret(owner):
    leaked = holder_of(owner, "read")
    owner.call("token_revoke", id=leaked.token)
    assert is_shut_out(leaked)


def test_the_console_command_opens_the_url_that_it_prints(owner, monkeypatch):
    opened = []

    def browse(url):
        assert "code" not in url or sys.platform != "linux"  # There, any user could read it.
        opened.append(url if "code" in url else httpx.get(url, trust_env=False).headers["location"])
        return True

    monkeypatch.setattr(webbrowser, "open", browse)
    printed = run("console", against=owner, env={"DISPLAY": ":0"}).stdout.strip()
    page, _, code = printed.partition("#code=")
    assert (opened, page) == ([printed], f"http://442.agent.localhost:{owner.port}/console")
    assert sign_in(owner, code).json()["scopes"] == list(SCOPES)


def test_no_browser_uses_up_a_code_that_is_shown_for_a_phone(owner, monkeypatch):
    monkeypatch.setattr(webbrowser, "open", (opened := []).append)
    shown = run("console", "--qr", against=owner, env={"DISPLAY": ":0"})
    segno.make_qr(shown.stdout.strip()).terminal(drawing := io.StringIO(), compact=True, border=3)
    assert (opened, drawing.getvalue() in shown.stderr) == ([], True)


def test_the_page_that_refuses_a_visitor_leads_the_owner_to_that_view(owner):
    headers = {"accept": "text/html", "host": "3000.agent.localhost"}
    page = owner.http.get('/a"b?x=1&supervisor_link=ended', headers=headers).text
    assert 'href="http://442.agent.localhost/console#/open/3000?path=%2Fa%2522b%3Fx%3D1"' in page


def test_a_code_can_be_typed_carelessly(owner):
    code = owner.call("console_code")["code"]
    assert re.fullmatch(r"\w{4}-\w{4}-\w{4}", code)
    typed = code.lower().replace("-", " ").replace("0", "o").replace("1", "l")
    assert [sign_in(owner, typed).status_code for _ in range(2)] == [200, 401]


def test_a_browser_that_signs_in_again_keeps_one_row_and_what_it_made(owner):
    def again(browser, **arguments):
        body = {"code": owner.call("console_code", **arguments)["code"], "device": "A phone"}
        answer = owner.http.post("/_supervisor/sign-in", json=body | {"replaces": browser.token})
        return holding(owner, answer.json()["token"])

    def rows():
        return [t["id"] for t in owner.call("token_list")["tokens"] if t.get("device") == "A phone"]

    first = again(holding(owner, "none"))
    made, (row,) = first.call("token_create", name="script"), rows()
    second = again(first)
    assert (rows(), is_shut_out(first), is_shut_out(second)) == ([row], True, False)
    ending = [
        [t["id"] for t in each.call("token_list", endingWith=row)["tokens"]]
        for each in (owner, second)
    ]
    assert ending == [[row, made["id"]], [row]]
    third = again(second, scopes=["read"])
    assert (len(rows()), is_shut_out(second), third.get("/whoami")["scopes"]) == (1, True, ["read"])
    assert not is_shut_out(holding(owner, made["token"]))
