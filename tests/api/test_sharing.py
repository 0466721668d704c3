"""Token mode and share links, from outside."""

import sqlite3
from contextlib import closing as closed_after

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.commands import output, run
from tests.support.running import PATIENCE, eventually, scripted
from tests.support.websocket_view import WebSocketView
from tests.support.wire import Recorder, Wire, request, response

TOKEN = "correct-horse-battery"
ENV = {"SUPERVISOR_TOKEN": TOKEN + "\n"}
REPLAY = "instance=home;timeout=30s;fallback=force_self"


@pytest.fixture(scope="module")
def supervisor(launch_shared, server):
    return launch_shared(scripted(), server=server, env=ENV).ready()


@pytest.fixture
def view(supervisor, closing):
    view = closing(Recorder())
    supervisor.call("set_views", ports=[view.port])
    return view


def ask(supervisor, port, *headers, target=b"/", method=b"GET", body=None):
    line = b"%b %b HTTP/1.1" % (method, target)
    with Wire.to(supervisor.port) as client:
        return client.ask(request(port, *headers, line=line, host=b"app.test", body=body))


def secret_of(link):
    return link["url"].partition("supervisor_link=")[2].encode()


def cookie_of(link):
    return b"Cookie: supervisor_link=" + secret_of(link)


def test_without_the_token_a_browser_is_told_how_to_get_in(supervisor, view):
    for port in (None, view.port, supervisor.port):
        page = ask(supervisor, port, b"Accept: text/html")
        assert (page.status, page.get("www-authenticate")[:6]) == (401, b"Bearer")
        assert b"supervisor link" in page.body
    assert ask(supervisor, 442, target=b"/status").status == 401
    assert run("status", against=supervisor, env={"SUPERVISOR_TOKEN": None}).exit_code == 3
    assert view.requests == []


def test_the_view_gets_its_own_authorization_and_never_ours(supervisor, view):
    ours, theirs = b"Authorization: Bearer " + TOKEN.encode(), b"Authorization: Bearer theirs"
    for headers in ([ours], [b"Supervisor-Token: " + TOKEN.encode(), ours, theirs]):
        assert ask(supervisor, None, *headers).status == 200
    assert [seen.all("authorization") for seen in view.requests] == [[], [b"Bearer theirs"]]
    assert TOKEN not in repr(view.requests)


def test_the_agent_needs_this_launchs_secret_and_never_gets_the_token(supervisor):
    env = supervisor.call("state")["env"]
    assert TOKEN not in repr(env)
    assert "result" in supervisor.call("ask_supervisor", method="ping")
    old = {"dc-agent-mcp": env["SUPERVISOR_MCP_SECRET"]}
    supervisor.refusal("die")
    assert "result" in supervisor.call("ask_supervisor", method="ping")
    assert supervisor.rpc("ping", headers=old)["status"] == 401


def test_a_first_visit_trades_the_link_for_a_cookie(supervisor, view):
    link = output("link", "--ttl", "60", against=supervisor)
    assert link["url"].startswith(f"{supervisor.url}/?supervisor_link=")
    target = b"//evil.test/a?x=%zz&supervisor_link=" + secret_of(link)
    traded = ask(supervisor, None, b"X-Forwarded-Proto: https", target=target)
    assert (traded.status, traded.get("location")) == (303, b"/.//evil.test/a?x=%zz")
    cookie, *attributes = traded.get("set-cookie").split(b"; ")
    assert {b"HttpOnly", b"Secure", b"SameSite=lax", b"Path=/"} <= set(attributes)

    jar = b"Cookie: a=1; %b; supervisor_link_9=other; b=2" % cookie
    for port in (None, view.port):
        assert ask(supervisor, port, jar, b"Referer: http://x" + target).status == 200
    assert ask(supervisor, None, method=b"POST", target=target, body=b"x").status == 200
    assert [seen.get("cookie") for seen in view.requests] == [b"a=1; b=2", b"a=1; b=2", None]
    assert "supervisor_link" not in repr(view.requests)
    eventually(lambda: "POST //evil.test/a" in supervisor.log)
    assert secret_of(link).decode()[-20:] not in supervisor.log


def test_a_link_opens_its_own_port_and_nothing_else(supervisor, view, closing):
    other = closing(Recorder())
    assert "own" in supervisor.refusal("view_link", port=supervisor.port)
    link = supervisor.call("view_link", port=other.port)
    assert link["url"].startswith(f"http://{other.port}.agent.localhost:{supervisor.port}/")
    statuses = [
        ask(supervisor, p, cookie_of(link)).status for p in (other.port, view.port, None, 442)
    ]
    assert statuses == [200, 401, 200, 401]
    assert view.requests == []


def test_a_view_cannot_set_our_cookies(supervisor, view):
    forged = [b"supervisor_link=x", b" supervisor_link_1 =x", b"=supervisor_link=x", b"own=1"]
    view.answer = response(b"", *(b"Set-Cookie: " + cookie for cookie in forged))
    link = supervisor.call("view_link")
    assert ask(supervisor, None, cookie_of(link)).all("set-cookie") == [b"own=1"]


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_an_ended_link_takes_its_open_websocket_with_it(supervisor, closing, end):
    view = closing(WebSocketView())
    link = supervisor.call("view_link", port=view.port, ttlSeconds=1 if end == "expired" else 99)
    path = "/?supervisor_link=" + secret_of(link).decode()
    with view.connect(supervisor, path) as socket:
        if end == "revoked":
            assert output("link", "--revoke", link["id"], against=supervisor) == {"revoked": True}
        with pytest.raises(ConnectionClosed):
            socket.recv(PATIENCE)
    assert view.requests[0].path == "/"
    eventually(lambda: ask(supervisor, view.port, target=path.encode()).status == 401)
    with pytest.raises(InvalidStatus, match="401"), view.connect(supervisor, path):
        pass
    assert link["id"] not in supervisor.log


def test_links_outlive_a_crash_and_not_a_new_token(launch, closing):
    port = closing(Recorder()).port
    first = launch(env=ENV).ready()
    kept, revoked = (first.call("view_link", port=port) for _ in range(2))
    first.call("view_link_revoke", id=revoked["id"])
    assert "No live link" in first.refusal("view_link_revoke", id=revoked["id"])
    first.process.kill()
    second = launch(folder=first.folder, env=ENV).ready()
    assert [ask(second, port, cookie_of(link)).status for link in (kept, revoked)] == [200, 401]
    second.stop()
    third = launch(folder=first.folder, env={"SUPERVISOR_TOKEN": "another-token-entirely"}).ready()
    assert ask(third, port, cookie_of(kept)).status == 401


def test_state_from_a_newer_release_is_left_alone(launch, tmp_path):
    (tmp_path / ".supervisor").mkdir()
    with closed_after(sqlite3.connect(tmp_path / ".supervisor" / "links.sqlite3")) as database:
        database.execute("PRAGMA user_version = 99")
    supervisor = launch(folder=tmp_path, env=ENV)
    assert supervisor.exit_code() == 2
    assert "newer release" in supervisor.log


def test_a_public_port_is_open_but_tells_nothing_of_the_agent(launch, closing):
    public, private = closing(Recorder()), closing(Recorder())
    settings = scripted("--crash") + f"[web]\npublic = [{public.port}]"
    supervisor = launch(settings, env=ENV).listening()
    eventually(lambda: supervisor.agent()["state"] == "failed")
    failed = ask(supervisor, public.port)
    assert (failed.code, b"config" in failed.body) == ("agent_failed", False)
    (supervisor.folder / "gate").touch()
    eventually(lambda: supervisor.agent()["state"] == "ready")
    for default, status in ((public, 200), (private, 401)):
        supervisor.call("set_views", ports=[default.port])
        statuses = [ask(supervisor, port).status for port in (None, public.port, private.port)]
        assert statuses == [status, 200, 401]


@pytest.mark.parametrize(
    ("settings", "env", "named"),
    [
        ("", {"FLY_APP_NAME": "app"}, "fly secrets set SUPERVISOR_TOKEN"),
        ("", {"SUPERVISOR_TOKEN": "hunter2"}, "16 or more"),
        ('token = "hunter2hunter2hunter2"', {}, "Set SUPERVISOR_TOKEN"),
        ('[agent]\nuser = "no-such-user"', {}, "no-such-user"),
        ('[agent]\nuser = "root"', {}, "root"),
    ],
)
def test_an_unsafe_start_is_refused(launch, settings, env, named):
    supervisor = launch(settings, env=env)
    assert supervisor.exit_code() == 2
    assert named in supervisor.log
    assert "hunter2" not in supervisor.log


def test_local_mode_has_no_links(launch):
    assert "SUPERVISOR_TOKEN" in launch().ready().refusal("view_link", port=3000)


def test_another_machine_asks_for_one_replay_of_what_can_be_replayed(launch, closing):
    view = closing(WebSocketView())
    arguments = ("--host", "127.0.0.1", "--port", "0")
    home, away = (
        launch(
            env={**ENV, "FLY_APP_NAME": "app", "FLY_MACHINE_ID": name}, arguments=arguments
        ).ready()
        for name in ("home", "away")
    )
    link = home.call("view_link", port=view.port)
    assert link["url"].startswith(f"https://app.fly.dev:{view.port}/?")
    cookie = b"Cookie: supervisor_link_%d=%b" % (view.port, secret_of(link))

    sent_on = ask(away, view.port, cookie, method=b"POST", body=bytes(1_000_000))
    assert (sent_on.get("fly-replay"), sent_on.get("supervisor-machine")) == (
        REPLAY.encode(),
        b"away",
    )
    with (
        pytest.raises(InvalidStatus) as refused,
        view.connect(away, "/?" + link["url"].partition("?")[2]),
    ):
        pass
    assert refused.value.response.headers["fly-replay"] == REPLAY
    for code, answer in {
        "machine_gone": ask(away, view.port, cookie, b"Fly-Replay-Src: instance=x"),
        "replay_too_large": ask(away, view.port, cookie, b"Content-Length: 1000001"),
        "unauthorized": ask(away, view.port, cookie.replace(b".home.", b".evil.")),
    }.items():
        assert (answer.code, answer.get("fly-replay")) == (code, None)
    assert ask(away, view.port, cookie, b"Fly-Replay-Failed: instance=home").code == "machine_gone"
    assert view.requests == []
    assert ask(away, None, cookie).get("fly-replay") is None
