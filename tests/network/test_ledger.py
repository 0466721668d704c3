"""Which hosts each interaction reached."""

import pytest

from supervisor.gateway.network.file import open_network_file
from supervisor.gateway.network.ledger import Ledger
from supervisor.journal.events import NOWHERE, Origin
from supervisor.runtime.errors import StorageError
from supervisor.settings.network import Host
from tests.support.running import eventually
from tests.support.wire import request

FIRST, SECOND = Origin("main", 0), Origin("other", 1)


@pytest.fixture
def net(guarded, site):
    net = guarded(site.authority, otherwise="deny")
    net.running.append(FIRST)
    return net


@pytest.fixture
def file(tmp_path, closing):
    return closing(open_network_file(tmp_path))


def test_allowed_and_refused_connections_are_counted_and_outlast_a_restart(net, guarded, site):
    for authority in (site.authority, "unknown.test", site.authority):
        net.get(authority).read()
    net.close()
    assert guarded().counted(0) == [
        ("site.test", site.port, True, 2, False),
        ("unknown.test", 80, False, 1, False),
    ]


def test_a_connection_among_several_interactions_is_shared_by_each(net, site):
    net.running.append(SECOND)
    net.get(site.authority).read()
    assert net.counted(0) == net.counted(1) == [("site.test", site.port, True, 1, True)]


def test_a_question_among_several_interactions_belongs_to_none(guarded):
    (net := guarded()).running += [FIRST, SECOND]
    net.connect("unknown.test:443")
    assert net.answer("deny").origin == NOWHERE


def test_a_connection_that_still_waits_when_we_stop_counts_as_refused(guarded):
    (net := guarded()).running.append(FIRST)
    net.connect("unknown.test:443")
    eventually(net.questions)
    net.close()
    assert guarded().counted(0) == [("unknown.test", 443, False, 1, False)]


def test_a_services_connection_is_shared(net, site):
    net.get(site.authority, net.guard.proxy.shared_port).read()
    assert net.counted(0) == [("site.test", site.port, True, 1, True)]


def test_a_kept_connection_counts_for_a_later_interaction_only_if_it_is_used(net, site):
    (wire := net.connect(site.authority)).head()
    net.running[:] = [SECOND]
    assert net.counted(1) == []
    for _ in range(2):
        wire.ask(request())
    assert net.counted(1) == [("site.test", site.port, True, 1, True)]


@pytest.mark.anyio
async def test_a_flood_of_refusals_is_summed_up_and_hides_no_allowed_host(file):
    ledger = Ledger(file)
    for number in range(500):
        ledger.count(0, Host(f"{number}.test", 443), allowed=False, shared=False)
    ledger.count(0, Host("real.test", 443), allowed=True, shared=False)
    *refused, others, allowed = await ledger.of_interaction(0)
    assert (len(refused), others["host"], others["connections"]) == (200, "*", 300)
    assert allowed["host"] == "real.test"


@pytest.mark.anyio
async def test_the_oldest_interactions_lose_their_counts_visibly(file):
    ledger = Ledger(file, most_rows=2)
    for number in range(3):
        ledger.count(number, Host("a.test", 443), allowed=True, shared=False)
    rows = [row for number in range(3) for row in await ledger.of_interaction(number)]
    assert [row.get("pruned") or row["host"] for row in rows] == [True, "a.test", "a.test"]


@pytest.mark.anyio
async def test_counts_wait_out_a_full_disk(file, monkeypatch):
    def full(*arguments, **options):
        raise StorageError("The disk is full.")

    (ledger := Ledger(file)).count(0, Host("a.test", 443), allowed=True, shared=False)
    with monkeypatch.context() as patched:
        patched.setattr(file, "write_now", full)
        (meanwhile,) = await ledger.of_interaction(0)
    assert await ledger.of_interaction(0) == await Ledger(file).of_interaction(0) == [meanwhile]
