"""Asking about unknown hosts, and how long each answer holds."""

import pytest

from supervisor.features.network.answers import MAX_QUESTIONS
from supervisor.journal.events import Origin
from supervisor.protocol import forwarding as proxy
from supervisor.runtime.database import Database
from supervisor.runtime.errors import StorageError, SupervisorError
from tests.support.running import eventually


def answered(net, authority, option):
    wire = net.connect(authority)
    net.answer(option)
    return wire


def test_many_connections_make_one_question_and_no_look_up_until_it_is_allowed(guarded, site):
    net = guarded()
    wires = [net.get(site.authority) for _ in range(30)]
    (question,) = eventually(net.questions)
    assert (question.kind, list(question.options)) == ("host", ["allow", "deny", "always"])
    assert site.authority in question.title
    assert net.lookups == []
    net.answer("allow")
    assert {wire.read().body for wire in wires} == {b"ok"}


def test_one_answer_covers_ports_80_and_443_and_no_other(guarded):
    net = guarded()
    wires = [net.connect(f"missing.test:{port}") for port in (80, 443)]
    net.answer("allow")
    assert [wire.read().status for wire in wires] == [502, 502]
    net.connect("missing.test:22")
    assert "missing.test:22" in net.answer("deny").title


def test_silence_denies_and_the_next_connection_asks_again(guarded, site):
    net = guarded(ttl=0.05)
    for _ in range(2):
        refusal = net.connect(site.authority).read()
        assert (refusal.status, b"nobody answered" in refusal.body) == (403, True)
    assert net.lookups == []


@pytest.mark.parametrize(("option", "status"), [("allow", 200), ("always", 200), ("deny", 403)])
def test_a_client_that_gives_up_does_not_lose_the_answer(guarded, site, option, status):
    net = guarded()
    net.work_on(Origin("main", 0))
    net.connect(site.authority).close()
    eventually(lambda: net.counted(0))
    net.answer(option)
    assert net.connect(site.authority).head().status == status


@pytest.mark.parametrize(("option", "seconds"), [("allow", 3600), ("deny", 300)])
def test_an_answer_other_than_always_runs_out(guarded, site, option, seconds):
    answered(net := guarded(), site.authority, option).head()
    net.skipped = seconds - 30
    assert site.authority in net.hosts()
    net.skipped = seconds
    assert site.authority not in net.hosts()
    net.connect(site.authority)
    assert eventually(net.questions)


@pytest.mark.parametrize(("option", "status"), [("always", 200), ("allow", 403)])
def test_only_always_outlasts_a_restart(guarded, site, option, status):
    answered(net := guarded(), site.authority, option).head()
    net.close()
    assert guarded(otherwise="deny").connect(site.authority).head().status == status


def test_revoking_ends_open_connections_and_outlasts_a_restart(guarded, site):
    (wire := answered(net := guarded(), site.authority, "always")).head()
    assert net.hosts()[site.authority]["by"] == "owner"
    net.revoke(site.authority.upper())
    assert wire.until_closed() == b""
    net.close()
    assert guarded(otherwise="deny").connect(site.authority).head().status == 403


def test_revoking_a_denial_lets_the_agent_ask_again(guarded, site):
    answered(net := guarded(), site.authority, "deny").read()
    net.revoke(site.authority)
    assert answered(net, site.authority, "allow").head().status == 200


@pytest.mark.parametrize(
    ("host", "why"),
    [("a.test", "Take it out there"), ("*.b.test", "Take it out there"), ("?", "No answer about")],
)
def test_what_is_no_answer_cannot_be_revoked(guarded, host, why):
    with pytest.raises(SupervisorError, match=why):
        guarded("a.test", "*.b.test").revoke(host)


def test_an_always_that_cannot_be_stored_is_an_error_and_the_question_stays(
    guarded, site, monkeypatch
):
    def full(*arguments, **options):
        raise StorageError("The disk is full.")

    wire = (net := guarded()).connect(site.authority)
    monkeypatch.setattr(Database, "write_now", full)
    with pytest.raises(StorageError):
        net.answer("always")
    net.answer("allow")
    assert wire.head().status == 200


def test_a_flood_of_hosts_is_bounded_and_allowed_hosts_still_work(guarded, site):
    net = guarded(site.authority)
    for number in range(MAX_QUESTIONS):
        net.connect(f"{number}.flood.test:443")
    eventually(lambda: len(net.questions()) == MAX_QUESTIONS)
    assert {net.connect(f"{number}.more.test:443").read().status for number in range(30)} == {403}
    assert net.get(site.authority).read().status == 200
    assert (len(net.questions()), net.lookups) == (MAX_QUESTIONS, ["site.test"])


def test_connections_that_wait_leave_room_for_others(guarded, monkeypatch):
    monkeypatch.setattr(proxy, "_MAX_CONNECTIONS", 4)
    (net := guarded()).connect("unknown.test:443")
    eventually(net.questions)
    assert b"too many connections wait" in net.connect("unknown.test:443").read().body
