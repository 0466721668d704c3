"""The agent of `--preset demo`, and `supervisor.Client` as a program would drive it."""

import contextlib
import itertools

import pytest

from supervisor.client import Client, Refused, ToolError, Unreachable
from tests.support.running import closed_port, eventually


def test_it_serves_the_page_and_nothing_beside_it(start_demo):
    demo = start_demo()
    ident = demo.client.start("say <b>hello</b>")
    demo.answer("teal", "allow", "allow")
    assert demo.client.wait(ident)["value"].endswith("To see it, run `supervisor console`.")
    eventually(lambda: demo.client.get("/status")["views"])
    assert "say &lt;b&gt;hello" in demo.supervisor.http.get("/").text
    assert demo.supervisor.http.get("/supervisor.toml").status_code == 404
    ident = demo.client.start("again")
    demo.answer("teal", "allow")
    assert "served on port" in demo.client.wait(ident)["value"]
    assert len(demo.client.get("/status")["views"]) == 1


def test_a_denial_writes_nothing(preset):
    ident = preset.client.start("hello")
    preset.answer("decline", "deny")
    assert "wrote nothing" in preset.client.wait(ident)["value"]
    assert not preset.page.exists()


def test_a_cancel_closes_the_question(preset):
    ident = preset.client.start("hello")
    preset.question()
    preset.client.cancel(ident)
    assert preset.client.questions() == []
    with pytest.raises(ToolError, match="cancelled"):
        preset.client.wait(ident)


def test_a_file_that_changed_during_the_question_is_asked_about_again(preset):
    preset.client.start("hello")
    preset.answer("teal")
    first = preset.question()
    preset.page.parent.mkdir(exist_ok=True)
    preset.page.write_text("my own work\n")
    preset.client.answer(first["id"], "allow")
    assert "-my own work" in preset.question()["detail"]
    assert preset.page.read_text() == "my own work\n"


def test_a_link_is_not_written_through(preset, tmp_path):
    preset.page.parent.mkdir(exist_ok=True)
    preset.page.symlink_to(tmp_path / "elsewhere")
    ident = preset.client.start("hello")
    preset.answer("teal")
    assert "leave it alone" in preset.client.wait(ident)["value"]


def test_events_and_the_conversation_go_on_across_a_restart(start_demo):
    demo, outages = start_demo(), []
    demo.client.call("conversation_set", {"mode": "plan"})
    demo.client.run("before")
    with contextlib.closing(demo.client.events(on_outage=outages.append)) as events:
        seen = [next(events)]
        demo.supervisor.process.kill()
        demo.supervisor.exit_code()
        client = start_demo(arguments=["--port", str(demo.supervisor.port)]).client
        assert 'you asked: "before"' in client.run("after")["value"]
        stored = list(client.events(follow=False))
        assert [*seen, *itertools.islice(events, len(stored) - 1)] == stored
    assert outages == [True, False]


def test_events_give_up_on_a_supervisor_that_stays_away(start_demo):
    demo = start_demo()
    demo.client.start("hello")
    next(events := demo.client.events(reconnect_seconds=0))
    demo.supervisor.process.kill()
    with pytest.raises(Unreachable):
        list(events)


def test_a_refusal_has_its_status_and_code(preset):
    with pytest.raises(Refused) as refusal:
        preset.client.get("/nothing")
    assert (refusal.value.status, refusal.value.code) == (404, "not_found")


def test_events_do_not_wait_for_a_supervisor_that_was_never_there():
    with Client(f"localhost:{closed_port()}") as client, pytest.raises(Unreachable):
        next(client.events(reconnect_seconds=3600))
