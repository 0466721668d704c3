"""Which hosts each interaction reached."""

import pytest

from supervisor.journal.actions import MAX_OF_A_KIND, Action
from supervisor.journal.events import Origin
from supervisor.journal.service import Journal
from supervisor.settings.model import Settings
from tests.support.running import eventually
from tests.support.wire import request

FIRST, SECOND = Origin("main", 0), Origin("other", 1)


@pytest.fixture
def net(guarded, site):
    net = guarded(site.authority, otherwise="deny")
    net.work_on(FIRST)
    return net


def test_allowed_and_refused_connections_are_counted_and_outlast_a_restart(net, guarded, site):
    for authority in (site.authority, "unknown.test", site.authority):
        net.get(authority).read()
    net.close()
    assert guarded().counted(0) == [
        ("site.test", site.port, True, 2, False),
        ("unknown.test", 80, False, 1, False),
    ]


def test_a_connection_counts_for_its_own_conversations_interaction_alone(net, site):
    net.work_on(FIRST, SECOND)
    net.get(site.authority, net.other_port).read()
    assert (net.counted(0), net.counted(1)) == ([], [("site.test", site.port, True, 1, False)])


def test_a_question_belongs_to_the_interaction_whose_agent_connects(guarded):
    (net := guarded()).work_on(FIRST, SECOND)
    net.connect("unknown.test:443", net.other_port)
    assert net.answer("deny").origin == SECOND


def test_a_services_question_belongs_to_its_conversation_and_to_no_interaction(guarded):
    (net := guarded()).work_on(FIRST)
    net.connect("unknown.test:443", net.service_port)
    assert net.answer("deny").origin == Origin("main")


def test_a_connection_that_still_waits_when_we_stop_counts_as_refused(guarded):
    (net := guarded()).work_on(FIRST)
    net.connect("unknown.test:443")
    eventually(net.questions)
    net.close()
    assert guarded().counted(0) == [("unknown.test", 443, False, 1, False)]


def test_a_services_connection_is_shared(net, site):
    net.get(site.authority, net.service_port).read()
    assert net.counted(0) == [("site.test", site.port, True, 1, True)]


def test_a_kept_connection_counts_for_a_later_interaction_only_if_it_is_used(net, site):
    (wire := net.connect(site.authority)).head()
    net.work_on(Origin("main", 1))
    assert net.counted(1) == []
    for _ in range(2):
        wire.ask(request())
    assert net.counted(1) == [("site.test", site.port, True, 1, False)]


@pytest.mark.anyio
async def test_a_flood_of_refusals_is_summed_up_and_hides_no_allowed_host(tmp_path, closing):
    actions = closing(Journal(Settings(state_dir=tmp_path))).actions
    hosts = [(Action.REFUSED_HOST, f"{number}.test") for number in range(MAX_OF_A_KIND + 300)]
    for kind, host in [*hosts, (Action.HOST, "real.test")]:
        actions.note(FIRST, kind, host, {"host": host}, connections=1)
    await actions.flush()
    *refused, others, allowed = (await actions.of_interaction(0)).hosts()
    assert (len(refused), others["host"], others["connections"]) == (MAX_OF_A_KIND, "*", 300)
    assert allowed["host"] == "real.test"
